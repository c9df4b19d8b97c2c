//! Kernels that real compilers built, held against what the vendors' own tools say. Nothing is run.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use primfleet_model::{KernelRow, KernelState};
use primfleet_suites::binaries::{Diffs, Kernel, compare_files, file_digest, kernels};
use regex::Regex;
use tempfile::TempDir;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/toolchains");
const HIPCC: &str = "hipcc -O3 -std=c++17 --offload-arch=gfx90a -x hip primitives.hip";
const CLANG: &str = "clang++-19 -x hip -O3 -nogpuinc -nogpulib -no-hip-rt -cuid=tables \
    --offload-compress -Wl,--unresolved-symbols=ignore-all tables.cu";
const NVCC: &str = "nvcc -O3 --cudart none -Xlinker --unresolved-symbols=ignore-all tables.cu";

/// Both streams of a command whose words have no spaces.
fn run(words: &str, last: &Path) -> String {
    let mut words = words.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    let output =
        command.args(words).arg(last).current_dir(SOURCES).env("HIP_PLATFORM", "amd").output();
    let output = output.unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success(), "{command:?}: {text}");
    text
}

struct Built {
    path: PathBuf,
    log: String,
    _folder: TempDir,
}

fn build(compiler: &str, flags: &str) -> Built {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("program");
    Built { log: run(&format!("{compiler} {flags} -o"), &path), path, _folder: folder }
}

impl Built {
    fn kernels(&self) -> Vec<Kernel> {
        kernels(&fs::read(&self.path).unwrap()).unwrap()
    }

    fn changes_to(&self, head: &Built) -> Vec<KernelRow> {
        let rows = compare_files(&self.path, &head.path, Diffs::With).unwrap();
        rows.into_iter().filter(KernelRow::differs).collect()
    }
}

/// The first number after `label`, in the part of `text` that follows `heading`.
fn figure(text: &str, heading: &str, label: &str) -> u64 {
    let part = text.split_once(heading).unwrap_or_else(|| panic!("no {heading} in {text}")).1;
    let pattern = Regex::new(&format!(r"{}\s*(\d+)", regex::escape(label))).unwrap();
    pattern.captures(part).unwrap_or_else(|| panic!("no {label} in {part}"))[1].parse().unwrap()
}

/// The edits of `tables.cu`.
fn each_edit_lists_its_own_kernel(compiler: &str) {
    let base = build(compiler, "");
    for (edit, kernel, state) in [
        ("-DFACTOR=77", "scale", KernelState::Changed),
        ("-DENTRY=55", "look_up", KernelState::Changed),
        ("-DLEAF=9", "call", KernelState::Changed),
        ("-DADDED", "added", KernelState::Added),
    ] {
        let head = build(compiler, edit);
        let changes = base.changes_to(&head);
        let told = Vec::from_iter(changes.iter().map(|row| (&*row.kernel, row.state)));
        assert_eq!(told, [(kernel, state)], "{compiler} {edit}");
        assert_ne!(file_digest(&base.path).unwrap(), file_digest(&head.path).unwrap());
        if kernel == "scale" {
            let diff = changes[0].diff.as_deref().expect("a disassembler is installed");
            assert!(
                diff.lines().any(|line| line.starts_with('+') && line.contains("0x4d")),
                "{diff}"
            );
        }
    }
}

#[test]
#[ignore = "needs hipcc, librocprim-dev and llvm-19"]
fn rocprim_s_kernels_agree_with_llvm_and_an_edit_lists_only_its_own() {
    let base = build(HIPCC, "");
    let object = build(HIPCC, "--cuda-device-only --no-gpu-bundle-output -c");
    let notes = run("llvm-readelf-19 --notes", &object.path);
    let listed = Vec::from_iter(notes.split("  - .agpr_count").skip(1));
    let found = base.kernels();
    assert!(found.len() > 4 && found.len() == listed.len(), "{} of {}", found.len(), listed.len());
    for Kernel { symbol, resources, .. } in &found {
        let own = listed.iter().find(|part| part.contains(&format!(" {symbol}.kd\n"))).unwrap();
        let labels = [
            ".vgpr_count:",
            ".group_segment_fixed_size:",
            ".private_segment_fixed_size:",
            ".vgpr_spill_count:",
        ];
        let ours = [
            resources.registers.into(),
            resources.shared_bytes,
            resources.scratch_bytes,
            resources.spills.unwrap().into(),
        ];
        assert_eq!(ours, labels.map(|label| figure(own, "", label)), "{symbol}");
    }

    let [edited] = &base.changes_to(&build(HIPCC, "-DFACTOR=77"))[..] else {
        panic!("not one change")
    };
    assert!(edited.kernel.contains("Scale") && edited.state == KernelState::Changed, "{edited:?}");
    assert!(edited.short_name.len() < 80 && edited.diff.is_some(), "{edited:?}");

    let [added] = &base.changes_to(&build(HIPCC, "-DADDED"))[..] else { panic!("not one change") };
    assert!(added.kernel.contains("short") && added.state == KernelState::Added, "{added:?}");

    let tuned = base.changes_to(&build(HIPCC, "-DITEMS=16"));
    let paired = Vec::from_iter(tuned.iter().filter(|row| row.state == KernelState::Changed));
    assert!(tuned.iter().all(|row| row.kernel.contains("reduce")), "{tuned:#?}");
    assert!(paired.iter().any(|row| row.name_change.as_deref() == Some("4 to 16")), "{tuned:#?}");
}

#[test]
#[ignore = "needs clang-19, lld-19 and llvm-19"]
fn compressed_bundles_agree_with_clang_and_an_edit_lists_only_its_own() {
    for (arch, waves) in [("gfx908", 10.0), ("gfx942", 8.0), ("gfx1100", 16.0), ("gfx1201", 16.0)] {
        let compiler = format!("{CLANG} --offload-arch={arch}");
        let built = build(&compiler, "-Rpass-analysis=kernel-resource-usage");
        assert!(fs::read(&built.path).unwrap().windows(4).any(|bytes| bytes == b"CCOB"));
        let found = built.kernels();
        assert_eq!(found.len(), 8);
        assert!(
            found.iter().any(|kernel| kernel.resources.spills > Some(0))
                || arch.starts_with("gfx1")
        );
        for Kernel { symbol, resources, .. } in &found {
            let said = |label| figure(&built.log, &format!("Function Name: {symbol} "), label);
            let ours = [
                resources.shared_bytes,
                resources.scratch_bytes,
                resources.spills.unwrap().into(),
                (resources.occupancy.unwrap() * waves).round() as u64,
            ];
            let labels = [
                "LDS Size [bytes/block]:",
                "ScratchSize [bytes/lane]:",
                "VGPRs Spill:",
                "Occupancy [waves/SIMD]:",
            ];
            assert_eq!(ours, labels.map(said), "{arch} {symbol}");
            assert!(u64::from(resources.registers) >= said(" VGPRs:"), "{arch} {symbol}");
        }
        each_edit_lists_its_own_kernel(&compiler);
    }
}

#[test]
#[ignore = "needs nvcc, cuobjdump and nvdisasm"]
fn fat_binaries_agree_with_cuobjdump_and_an_edit_lists_only_its_own() {
    for compression in ["none", "speed", "size"] {
        let everything = if compression == "none" { "" } else { "-Xfatbin -compress-all" };
        let built = build(NVCC, &format!("-arch=sm_90 --compress-mode {compression} {everything}"));
        let (found, usage) = (built.kernels(), run("cuobjdump -res-usage", &built.path));
        assert_eq!(found.len(), 8);
        assert!(found.iter().any(|kernel| kernel.resources.scratch_bytes > 0));
        for Kernel { symbol, resources, .. } in &found {
            let said = |label| figure(&usage, &format!("Function {symbol}:"), label);
            let ours =
                [resources.registers.into(), resources.scratch_bytes, resources.shared_bytes];
            assert_eq!(ours, ["REG:", "STACK:", "SHARED:"].map(said), "{compression} {symbol}");
        }
    }
    for flags in ["-arch=sm_80", "-arch=sm_90", "-arch=sm_100"] {
        each_edit_lists_its_own_kernel(&format!("{NVCC} {flags}"));
    }
    for output in ["", "-c"] {
        let apart = |edit| build(NVCC, &format!("-arch=sm_90 -rdc=true {output} {edit}"));
        let changes = apart("").changes_to(&apart("-DLEAF=9"));
        assert_eq!(Vec::from_iter(changes.iter().map(|row| &*row.kernel)), ["call"], "{output}");
    }
}

#[test]
fn build_ids_and_debug_information_do_not_change_a_program_s_digest() {
    let folder = TempDir::new().unwrap();
    let digest = |text: &str, flags: &str| {
        let source = folder.path().join("main.c");
        fs::write(&source, text).unwrap();
        file_digest(&build(&format!("cc -O1 {}", source.display()), flags).path).unwrap()
    };
    let program = "int main(int count, char** words) { return count * 3; }";
    let base = digest(program, "-g -Wl,--build-id=0x11111111");
    assert_eq!(
        base,
        digest(&format!("// A comment.\n\n{program}"), "-g -Wl,--build-id=0x22222222")
    );
    assert_eq!(base, digest(program, "-Wl,--build-id=0x33333333"));
    assert_ne!(base, digest(&program.replace('3', "5"), "-g -Wl,--build-id=0x11111111"));
}
