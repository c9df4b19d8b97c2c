//! `coordinator disk`, `prune` and `backup`.

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use clap::Args;
use primfleet_model::{
    Disk, ExitStatus,
    format::{count, rough_size},
};
use primfleet_proto::{DiskRequest, PruneRequest, Wire, histories_client::HistoriesClient};
use serde_json::json;

use super::{
    connect::{Location, Needs},
    options::{DEFAULT_DATA, Global},
    output::{show, table},
    start::check_flags_known,
};
use crate::engine::back_up;

#[derive(Args)]
pub struct Show {
    #[command(flatten)]
    location: Location,
}

impl Show {
    pub(super) async fn run(self, global: &Global) -> Result<ExitStatus> {
        let session = self.location.connect(global, Needs::Reading).await?;
        let mut client = HistoriesClient::new(session.connection.clone());
        let disk = Disk::from_wire(client.get_disk(DiskRequest {}).await?.into_inner());
        show(global, &disk, || {
            let rows = disk.parts.iter().cloned();
            let rows = rows.map(|it| [it.part, it.suite, rough_size(it.bytes), it.limit]);
            format!("{}\n\n{}", table(["part", "suite", "size", "limit"], rows), disk.summary())
        })?;
        Ok(ExitStatus::Passed)
    }
}

#[derive(Args)]
pub struct Backup {
    /// The data directory; a coordinator may be using it
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA)]
    data: PathBuf,
    /// A new folder; `serve --data` takes it as it is
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

impl Backup {
    pub(super) fn run(self, global: &Global) -> Result<ExitStatus> {
        let bytes = back_up(&self.data, &self.out)?;
        let out = self.out.display().to_string();
        show(global, &json!({ "out": out, "bytes": bytes }), || {
            format!("backed up {} to {out}", rough_size(bytes))
        })?;
        Ok(ExitStatus::Passed)
    }
}

#[derive(Args)]
pub struct Prune {
    /// Only runs submitted at least this long ago, such as 90days
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    older_than: Duration,
    /// Only this suite's runs
    #[arg(long, value_name = "NAME")]
    suite: Option<String>,
    /// Also delete their pages, results and logs; verdicts, summaries and history stay
    #[arg(long)]
    reports: bool,
    /// Say what would go, and delete nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    location: Location,
}

impl Prune {
    pub(super) async fn run(self, global: &Global) -> Result<ExitStatus> {
        let session = self.location.connect(global, Needs::Writing).await?;
        let request = PruneRequest {
            suite: self.suite.unwrap_or_default(),
            older_than_ms: self.older_than.as_millis().try_into().unwrap_or(u64::MAX),
            dry_run: self.dry_run,
            reports: self.reports,
        };
        if self.reports {
            check_flags_known(&session, &request.suite, &["--reports"], "deleted").await?;
        }
        let mut client = HistoriesClient::new(session.connection.clone());
        let pruned = client.prune_samples(request).await?.into_inner();
        show(global, &pruned, || {
            let verb = if self.dry_run { "would delete" } else { "deleted" };
            let (runs, size) =
                (count(pruned.runs as usize, "run"), pruned.bytes as f64 / f64::from(1 << 20));
            let what = if self.reports { "raw samples and reports" } else { "raw samples" };
            format!("{verb} the {what} of {runs}: {size:.1} MiB")
        })?;
        Ok(ExitStatus::Passed)
    }
}
