//! Diffs of kernels' instructions, by the vendor's disassembler if one is installed.

use std::{
    env, fs,
    io::{Read, Seek},
    path::PathBuf,
    process::{Command, Stdio},
    sync::LazyLock,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use primfleet_model::{KernelState, format::count};
use regex::Regex;
use similar::TextDiff;
use tempfile::NamedTempFile;

use super::{Compared, Located, containers, map};

const MOST_DIFFS: usize = 12;
const DIFF_LINES: usize = 600;
const LISTING_BYTES: u64 = 16 << 20;
/// For all the diffs of one comparison.
const TIME_LIMIT: Duration = Duration::from_secs(30);

/// Gives the first few changed kernels their diffs. One that cannot be disassembled gets none.
pub(super) fn add_diffs(compared: &mut [Compared]) {
    let deadline = Instant::now() + TIME_LIMIT;
    let changed = compared.iter_mut().filter(|it| it.row.state == KernelState::Changed);
    for Compared { row, base, head } in changed.take(MOST_DIFFS) {
        let Some((base, head)) = base.as_ref().zip(head.as_ref()) else { continue };
        let (old, new) = rayon::join(|| listing(base, deadline), || listing(head, deadline));
        let (Ok(old), Ok(new)) = (old, new) else { continue };
        let diff = TextDiff::configure().deadline(deadline).diff_lines(&old, &new);
        let diff = diff.unified_diff().header("base", "head").to_string();
        let mut lines: Vec<String> = diff.lines().map(|line| format!("{line:.200}")).collect();
        if lines.len() > DIFF_LINES {
            let rest = lines.split_off(DIFF_LINES).len();
            lines.push(format!("... and {}", count(rest, "more line")));
        }
        row.diff = (!lines.is_empty()).then(|| lines.join("\n"));
    }
}

/// A kernel's instructions, one a line, without their addresses and encodings.
fn listing(Located { path, kernel }: &Located, deadline: Instant) -> Result<String> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_.$".contains(&byte);
    ensure!(kernel.symbol.bytes().all(is_plain), "a disassembler could misread this name");
    let is_nvidia = kernel.arch.starts_with("sm_");
    let tools = if is_nvidia { installed("cuobjdump") } else { installed("llvm-objdump") };
    ensure!(!tools.is_empty() && Instant::now() < deadline, "there is no disassembler, or no time");

    let (object, mut number) = (NamedTempFile::with_suffix(".cubin")?, 0);
    containers::each_entry(&map(path)?, &mut |entry| {
        if entry.is_code_object() && number == kernel.object {
            fs::write(&object, entry.bytes)?;
        }
        number += usize::from(entry.is_code_object());
        Ok(())
    })?;
    let disassemble = |tool: &PathBuf| {
        let mut command = Command::new(tool);
        match is_nvidia {
            true => command.args(["-sass", "-fun", &kernel.symbol]),
            false => command
                .args(["--no-leading-addr", &format!("--disassemble-symbols={}", kernel.symbol)]),
        };
        let listing = instructions(&output(command.arg(object.path()), deadline).ok()?);
        (!listing.is_empty()).then_some(listing)
    };
    // An older LLVM does not know a newer architecture.
    tools.iter().find_map(disassemble).context("no disassembler could read it")
}

/// The programs of this name, or of this name and a version, where ROCm and CUDA keep them and on
/// the `PATH`. In each folder the newest comes first.
fn installed(name: &str) -> Vec<PathBuf> {
    let root =
        |variable: &str, usual: &str| PathBuf::from(env::var_os(variable).unwrap_or(usual.into()));
    let vendors = [
        root("ROCM_PATH", "/opt/rocm").join("llvm/bin"),
        root("CUDA_PATH", "/usr/local/cuda").join("bin"),
    ];
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = vendors.into_iter().chain(env::split_paths(&path).filter(|it| it.is_absolute()));
    let names =
        || (14..40).rev().map(|version| format!("{name}-{version}")).chain([name.to_owned()]);
    let all = folders.flat_map(|folder| names().map(move |name| folder.join(name)));
    all.filter(|program| program.is_file()).collect()
}

fn output(command: &mut Command, deadline: Instant) -> Result<String> {
    let mut file = tempfile::tempfile()?;
    let mut child =
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(Stdio::null()).spawn()?;
    while child.try_wait()?.is_none() && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(5));
    }
    child.kill()?;
    ensure!(child.wait()?.success(), "the disassembler failed");
    let mut text = String::new();
    file.rewind()?;
    file.take(LISTING_BYTES).read_to_string(&mut text)?;
    Ok(text)
}

fn instructions(output: &str) -> String {
    // cuobjdump's `/*0010*/ NOP ; /* ENCODING */`, or llvm-objdump's `s_nop 0 // ADDRESS: ENCODING`.
    static INSTRUCTION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?m)^[ \t]+(?:/\*[0-9a-f]+\*/[ \t]+(.+?)[ \t]*;|(\S.*?)[ \t]*// [0-9A-F]+:)")
            .expect("the pattern is valid")
    });
    INSTRUCTION.captures_iter(output).flat_map(|found| [found.extract::<1>().1[0], "\n"]).collect()
}
