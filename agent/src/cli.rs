//! The `agent` command.

use std::{
    env, io, io::Write, ops::RangeInclusive, path::PathBuf, process::ExitCode, time::Duration,
};

use anyhow::Context;
use clap::{CommandFactory, Parser};
use primfleet_suites::parse_size;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::{Endpoint, Options, logging, sandbox};

/// Bad usage, or a setting that the agent cannot work with.
const UNUSABLE: u8 = 2;
/// The sandbox could not be tried, since the disk is full. A Slurm job must not go without it for that.
const NO_ROOM: u8 = 3;

/// Offers this node's GPUs to a primfleet coordinator: builds suites and measures them.
#[derive(Debug, Parser)]
#[command(name = "agent", version)]
struct Arguments {
    /// The coordinator to work for
    #[arg(long, value_name = "URL", env = "PRIMFLEET_COORDINATOR")]
    #[arg(required_unless_present = "completions")]
    coordinator: Option<String>,
    /// The agent's id, caches and spool [default: ~/.local/state/primfleet/agent-HOSTNAME]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    #[command(flatten)]
    endpoint: Endpoint,
    /// Offer one software Vulkan device, even if the node has GPUs
    #[arg(long, env = "PRIMFLEET_SOFTWARE", value_parser = clap::builder::FalseyValueParser::new())]
    software: bool,
    /// Offer only devices of these architectures, and exit if there is none
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    arch: Vec<String>,
    /// Measure nothing, and build for the architectures of --arch in place of their GPU nodes
    #[arg(long, requires = "arch")]
    build_only: bool,
    /// Run builds and binaries under bubblewrap, where they see only their own folders and device
    #[arg(long)]
    sandbox: bool,
    /// Also let the sandbox read this file or folder; may be repeated
    #[arg(long, value_name = "PATH", requires = "sandbox")]
    sandbox_show: Vec<PathBuf>,
    /// Let every sandboxed build write this folder, and so affect later builds; may be repeated
    #[arg(long, value_name = "DIR", requires = "sandbox")]
    sandbox_share: Vec<PathBuf>,
    /// Where sys and dev are, for trying the agent on a copy of a node's sysfs
    #[arg(long, value_name = "DIR", default_value = "/", hide = true)]
    system_root: PathBuf,
    /// Exit after this long without work, such as 5m
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    idle_exit: Option<Duration>,
    /// The Slurm job that runs this agent
    #[arg(long, value_name = "ID", env = "SLURM_JOB_ID")]
    slurm_job: Option<String>,
    /// A shell command whose output names the toolchain, in place of the compilers' versions
    #[arg(long, value_name = "COMMAND")]
    toolchain_command: Option<String>,
    /// The most disk for artifacts and their compiled kernels [default: 20GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    artifact_cache: Option<u64>,
    /// The most disk for build trees [default: 100GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    build_cache: Option<u64>,
    /// How long work waits for room on a full disk before it goes elsewhere [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    disk_wait: Option<Duration>,
    /// The temperatures, in °C, within which a round starts [default: 0-80]
    #[arg(long, value_name = "LOW-HIGH", value_parser = parse_band)]
    temperature: Option<RangeInclusive<f64>>,
    /// The longest wait for an idle device within that band [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    health_wait: Option<Duration>,
    /// How often a throttled or shared round is done again [default: 2]
    #[arg(long, value_name = "N")]
    redos: Option<u32>,
    /// Log one JSON object a line
    #[arg(long, visible_alias = "log-json")]
    json: bool,
    /// Print a completion script and exit
    #[arg(long, value_name = "SHELL")]
    completions: Option<clap_complete::Shell>,
}

/// Runs the `agent` command with this process's arguments.
pub fn main() -> ExitCode {
    if env::args_os().skip(1).eq([sandbox::init::FLAG]) {
        let ran = sandbox::init::run().inspect_err(|error| eprintln!("agent: {error}"));
        return ran.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let arguments = Arguments::parse();
    if let Some(shell) = arguments.completions {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Arguments::command(), "agent", &mut script);
        return io::stdout().write_all(&script).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    logging::init(arguments.json, "info");
    match arguments.options().and_then(run_until_signalled) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::from(if error.is::<sandbox::NoRoom>() { NO_ROOM } else { UNUSABLE })
        }
    }
}

#[tokio::main(worker_threads = 2)]
async fn run_until_signalled(options: Options) -> anyhow::Result<()> {
    let stop = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signals, stop) = (signal(kind)?, stop.clone());
        tokio::spawn(async move {
            signals.recv().await;
            stop.cancel();
        });
    }
    crate::run(options, stop).await
}

impl Arguments {
    fn options(self) -> anyhow::Result<Options> {
        let data = self.data.map_or_else(default_data, Ok)?;
        let mut options = Options::new(self.coordinator.unwrap_or_default(), data);
        options.endpoint = self.endpoint;
        options.software = self.software;
        options.archs = self.arch;
        options.build_only = self.build_only;
        options.sandbox = self.sandbox;
        options.sandbox_show = self.sandbox_show;
        options.sandbox_share = self.sandbox_share;
        options.system_root = self.system_root;
        options.idle_exit = self.idle_exit;
        options.slurm_job = self.slurm_job;
        options.toolchain_command = self.toolchain_command;
        options.artifact_cache = self.artifact_cache.unwrap_or(options.artifact_cache);
        options.build_cache = self.build_cache.unwrap_or(options.build_cache);
        options.disk_wait = self.disk_wait.unwrap_or(options.disk_wait);
        options.health.celsius = self.temperature.unwrap_or(options.health.celsius);
        options.health.wait = self.health_wait.unwrap_or(options.health.wait);
        options.health.redos = self.redos.unwrap_or(options.health.redos);
        Ok(options)
    }
}

/// Named after the host, because a cluster's nodes often share their home directories.
fn default_data() -> anyhow::Result<PathBuf> {
    let state = env::var_os("XDG_STATE_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
    let state = state.or_else(|| Some(env::home_dir()?.join(".local/state")));
    let state = state.context("there is no home directory: give --data")?;
    Ok(state.join("primfleet").join(format!("agent-{}", crate::devices::hostname())))
}

fn parse_band(text: &str) -> Result<RangeInclusive<f64>, String> {
    let ends = text.split_once('-');
    let band =
        ends.and_then(|(low, high)| Some(low.trim().parse().ok()?..=high.trim().parse().ok()?));
    band.filter(|band| !band.is_empty())
        .ok_or("expected the lower temperature first, as in 30-80".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_defaults_in_the_help_are_the_real_ones() {
        let command = Arguments::command();
        let mut spelt_out = vec!["agent".to_owned(), "--coordinator=u".into(), "--data=d".into()];
        let bare = Arguments::parse_from(&spelt_out).options().unwrap();
        for argument in command.get_arguments().filter(|argument| argument.get_id() != "data") {
            let help = argument.get_help().unwrap().to_string();
            if let Some((_, default)) = help.split_once("[default: ") {
                let flag = argument.get_long().unwrap();
                spelt_out.push(format!("--{flag}={}", default.trim_end_matches(']')));
            }
        }
        assert_eq!(spelt_out.len(), 9);
        let explicit = Arguments::parse_from(spelt_out).options().unwrap();
        assert_eq!(format!("{bare:?}"), format!("{explicit:?}"));
    }

    #[test]
    fn a_band_needs_two_ordered_ends() {
        assert_eq!(parse_band("45.5 - 60"), Ok(45.5..=60.0));
        for text in ["60", "80-30", "nan-80", "-"] {
            assert!(parse_band(text).is_err(), "{text}");
        }
    }
}
