//! `coordinator serve`.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Result, ensure};
use clap::Args;
use primfleet_model::ExitStatus;
use primfleet_suites::parse_size;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::{
    options::{DEFAULT_DATA, DEFAULT_PORT, Global},
    wait::Interrupts,
};
use crate::{
    api::server::Server,
    engine::{Configuration, Limits, Runs},
    slurm::SlurmStarter,
    workflows::{bisect::Bisector, nightly::Nightly, storage::Storage},
};

/// How often the configuration's file is read.
const RELOAD: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Serve {
    /// The address to listen on; any but loopback needs `coordinator access init` first
    #[arg(long, value_name = "ADDR", default_value_t = (Ipv4Addr::LOCALHOST, DEFAULT_PORT).into())]
    listen: SocketAddr,
    /// Holds the database, the artifacts and every run's reports
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA)]
    data: PathBuf,
    /// How long an agent may be silent before its work goes elsewhere [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    lease_timeout: Option<Duration>,
    /// The most bytes of artifacts to keep [default: 50GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    artifact_cache: Option<u64>,
    /// Delete a run's raw samples after this long, such as 30days [default: never]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    keep_samples: Option<Duration>,
    /// Delete all of a run but its verdicts, summary and history after this long [default: never]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    keep_reports: Option<Duration>,
}

impl Serve {
    pub(super) async fn run(self, global: &Global) -> Result<ExitStatus> {
        let default = Limits::default();
        let limits = Limits {
            lease: self.lease_timeout.unwrap_or(default.lease),
            artifact_bytes: self.artifact_cache.unwrap_or(default.artifact_bytes),
            keep_samples: self.keep_samples,
            keep_reports: self.keep_reports,
        };
        let sensible = Duration::from_secs(1)..=Duration::from_secs(24 * 3600);
        ensure!(sensible.contains(&limits.lease), "--lease-timeout must be between 1s and 24h");
        let mut interrupts = Interrupts::new()?;
        let hangups = signal(SignalKind::hangup())?;
        let runs =
            Runs::open(&self.data, Configuration::of_file(global.config_file().into())?, limits)?;
        let mut server = Server::start(runs.clone(), self.listen)?;
        server.spawn(SlurmStarter(runs.clone()).run(server.url.clone()));
        server.spawn(follow_configuration(runs.clone(), hangups));
        server.spawn(Bisector { runs: runs.clone() }.resume());
        server.spawn(Storage(runs.clone()).retain());
        server.spawn(Nightly { runs }.run());
        tracing::info!(url = server.url, "listening");
        tokio::select! {
            failure = server.failure() => failure?,
            () = interrupts.next() => tracing::info!("stopping; unfinished runs resume at the next start"),
        }
        Ok(ExitStatus::Passed)
    }
}

async fn follow_configuration(runs: Runs, mut hangups: Signal) {
    loop {
        let _ = tokio::time::timeout(RELOAD, hangups.recv()).await;
        if let Err(error) = runs.reload().await {
            tracing::error!("cannot reload the configuration: {error:#}");
        }
    }
}
