//! The line that says what a node builds with.

use std::time::Duration;

use anyhow::{Context, ensure};
use tokio_util::sync::CancellationToken;

use crate::{
    environment::Environment,
    process::{self, End, Process},
};

const LIMIT: Duration = Duration::from_secs(60);
const LINE_CHARS: usize = 2000;

/// The compilers, and then the variables that steer them.
pub fn describe(custom: Option<&str>, stop: &CancellationToken) -> anyhow::Result<String> {
    Ok(line(compilers(custom, stop)?, &Environment::of_agent()))
}

pub fn line(compilers: String, environment: &Environment) -> String {
    [vec![compilers], environment.compiler_settings()].concat().join("; ")
}

/// The output of `custom`, or else the version of each compiler that is installed.
fn compilers(custom: Option<&str>, stop: &CancellationToken) -> anyhow::Result<String> {
    let Some(script) = custom else { return installed(shell, stop) };
    let output = output(shell(script)?, stop)?;
    Ok(one_line(&output.with_context(|| format!("the toolchain command `{script}` failed"))?))
}

/// Runs away from any project, whose files could choose another Rust toolchain.
pub fn shell(script: &str) -> anyhow::Result<Process> {
    let mut command = process::shell(script);
    command.current_dir("/");
    Ok(command.into())
}

/// The version of each compiler that a script which is run by `shell` finds.
pub fn installed(
    shell: impl Fn(&str) -> anyhow::Result<Process>,
    stop: &CancellationToken,
) -> anyhow::Result<String> {
    // `CC` is not quoted, since it may be `ccache gcc`.
    let compilers = [
        ("rustc", "rustc --version"),
        ("cc", "${CC-cc} --version"),
        ("c++", "${CXX-c++} --version"),
        ("hipcc", "hipcc --version || ${ROCM_PATH-/opt/rocm}/bin/hipcc --version"),
        ("nvcc", "nvcc --version || ${CUDA_PATH-/usr/local/cuda}/bin/nvcc --version"),
    ];
    let mut parts = Vec::new();
    for (name, script) in compilers {
        if let Some(output) = output(shell(&format!("exec 2>/dev/null; {script}"))?, stop)? {
            parts.push(format!("{name}: {}", version_in(&output)));
        }
    }
    Ok(one_line(&parts.join("; ")))
}

fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(LINE_CHARS).collect()
}

/// `None` if the command fails, as it does for a compiler that is not installed.
fn output(mut process: Process, stop: &CancellationToken) -> anyhow::Result<Option<String>> {
    process.command.env("LC_ALL", "C");
    let ended = process::run(process, None, LIMIT, stop)?;
    ensure!(matches!(ended.end, End::Exited(_)), "a compiler did not say its version in time");
    Ok(ended.succeeded().then_some(ended.log))
}

/// The first line that holds a dotted number: nvcc's first lines are its name and copyright.
fn version_in(output: &str) -> &str {
    let dotted = |bytes: &[u8]| matches!(bytes, [b'0'..=b'9', b'.', b'0'..=b'9']);
    output.lines().find(|line| line.as_bytes().windows(3).any(dotted)).unwrap_or(output)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_is_found_below_a_banner() {
        let output =
            "nvcc: a compiler driver\nCopyright 2005-2025\ntools, release 12.8, V12.8.93\n";
        assert_eq!(version_in(output), "tools, release 12.8, V12.8.93");
    }

    #[test]
    fn a_custom_command_gives_one_line_or_an_error() {
        let stop = CancellationToken::new();
        assert_eq!(compilers(Some("echo rocm; echo ' 6.3'"), &stop).unwrap(), "rocm 6.3");
        assert!(compilers(Some("false"), &stop).unwrap_err().to_string().contains("failed"));
    }
}
