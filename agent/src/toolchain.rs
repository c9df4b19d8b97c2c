//! The line that says what a node builds with.

use std::{env, process::Command, time::Duration};

use anyhow::{Context, ensure};
use tokio_util::sync::CancellationToken;

use crate::{
    environment::Environment,
    process::{self, End},
};

const LIMIT: Duration = Duration::from_secs(60);
const LINE_CHARS: usize = 2000;

/// The compilers, and then the variables that steer them.
pub fn describe(custom: Option<&str>, stop: &CancellationToken) -> anyhow::Result<String> {
    let mut parts = vec![compilers(custom, stop)?];
    parts.extend(Environment::of_agent().compiler_settings());
    Ok(parts.join("; "))
}

/// The output of `custom`, or else the version of each compiler that is installed.
fn compilers(custom: Option<&str>, stop: &CancellationToken) -> anyhow::Result<String> {
    let mut parts = Vec::new();
    if let Some(script) = custom {
        let output = output(process::shell(script), stop)?;
        parts.push(output.with_context(|| format!("the toolchain command `{script}` failed"))?);
    } else {
        let or = |variable, default: &str| env::var(variable).unwrap_or_else(|_| default.into());
        let compilers = [
            ("rustc", vec!["rustc".to_owned()]),
            ("cc", vec![or("CC", "cc")]),
            ("c++", vec![or("CXX", "c++")]),
            ("hipcc", vec!["hipcc".into(), or("ROCM_PATH", "/opt/rocm") + "/bin/hipcc"]),
            ("nvcc", vec!["nvcc".into(), or("CUDA_PATH", "/usr/local/cuda") + "/bin/nvcc"]),
        ];
        for (name, places) in compilers {
            // Through a shell, since `CC` may be `ccache gcc`.
            let asks: Vec<_> = places.iter().map(|place| format!("{place} --version")).collect();
            let script = format!("exec 2>/dev/null; {}", asks.join(" || "));
            if let Some(output) = output(process::shell(&script), stop)? {
                parts.push(format!("{name}: {}", version_in(&output)));
            }
        }
    }
    let line = parts.join("; ").split_whitespace().collect::<Vec<_>>().join(" ");
    Ok(line.chars().take(LINE_CHARS).collect())
}

/// `None` if the command fails, as it does for a compiler that is not installed.
fn output(mut command: Command, stop: &CancellationToken) -> anyhow::Result<Option<String>> {
    // Away from any project, whose files could choose another Rust toolchain.
    command.current_dir("/").env("LC_ALL", "C");
    let ended = process::run(command, None, LIMIT, stop)?;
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
