//! `coordinator tune`.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail};
use clap::Args;
use futures::FutureExt;
use primfleet_model::{
    ExitStatus, RunState,
    format::printable,
    tuning::{CandidateStatus, Purpose, RowOutcome, Settings, TuneReport, TuneStage, TunedRow},
};
use primfleet_proto::{
    TuneRequest, Wire, limits::MESSAGE_BYTES, tune_event::Event, tuning_client::TuningClient,
};
use tonic::Status;

use super::{
    connect::{Location, Needs, Session},
    options::{Global, Scope},
    output::{show, table},
    wait::{Stage, wait},
};
use crate::{
    error::RequestError,
    workflows::tune::{self, MOST_EXHAUSTIVE_ROUNDS},
};

/// The table that `kernels` is built with, and the one that is written where that is not at hand.
const BUILT_IN_TABLE: &str = "kernels/tuning.toml";
const OTHER_TABLE: &str = "tuning.toml";

#[derive(Args)]
pub struct Tune {
    /// The revision whose kernels to tune
    #[arg(long, value_name = "REV")]
    commit: String,
    /// Tune each family and types that has a case whose id this regular expression is found in
    #[arg(long, value_name = "REGEX")]
    filter: String,
    #[command(flatten)]
    scope: Scope,
    /// The tuning table to update [default: kernels/tuning.toml if it exists, or else tuning.toml]
    #[arg(long, value_name = "FILE")]
    table: Option<PathBuf>,
    /// Drop no configuration early: measure every configuration on every input
    #[arg(long)]
    exhaustive: bool,
    /// How many times --exhaustive measures each
    #[arg(long, value_name = "N", default_value_t = 5, requires = "exhaustive",
          value_parser = clap::value_parser!(u32).range(1..=i64::from(MOST_EXHAUSTIVE_ROUNDS)))]
    rounds: u32,
    #[command(flatten)]
    location: Location,
}

impl Tune {
    pub(super) async fn run(self, global: &Global) -> Result<ExitStatus> {
        let at_hand = if Path::new(BUILT_IN_TABLE).exists() { BUILT_IN_TABLE } else { OTHER_TABLE };
        let path = self.table.as_deref().unwrap_or(Path::new(at_hand));
        tune::table::check(path)?;
        let request = TuneRequest {
            scope: Some(self.scope.request(&self.commit, "", &self.filter)),
            exhaustive_rounds: if self.exhaustive { self.rounds } else { 0 },
        };
        let session = self.location.connect(global, Needs::Agent).await?;
        let outcome = follow(&session, request).await;
        let report = session.close(outcome).await?;

        // The winners are shown first, so that they are not lost if the table cannot be written.
        show(global, &report, || text(&report))?;
        report.problems.iter().for_each(|p| eprintln!("{}", printable(&p.text())));
        let winners: Vec<_> =
            report.rows.iter().filter(|row| row.outcome == RowOutcome::Tuned).collect();
        if !winners.is_empty() {
            tune::table::update(path, &winners)?;
        }
        eprintln!("{}: {} of {} rows written", path.display(), winners.len(), report.rows.len());
        Ok(report.exit_status)
    }
}

/// Waits for the report, with the progress of each architecture's stage on standard error.
async fn follow(session: &Session, request: TuneRequest) -> Result<TuneReport> {
    let mut client =
        TuningClient::new(session.connection.clone()).max_decoding_message_size(MESSAGE_BYTES);
    let mut events = client.tune(request).await?.into_inner();
    let mut stages: BTreeMap<String, TuneStage> = BTreeMap::new();
    let ask = async || {
        while let Some(event) = events.message().now_or_never() {
            match event?.ok_or_else(|| Status::aborted("the tuning ended early"))?.event {
                Some(Event::Report(report)) => return Ok(Stage::Done(Wire::from_wire(report))),
                Some(Event::Stage(stage)) => {
                    drop(stages.insert(stage.arch.clone(), Wire::from_wire(stage)))
                }
                None => {}
            }
        }
        let mut running = Vec::new();
        for TuneStage { run, purpose, .. } in stages.values() {
            running.push((format!("run {run} ({purpose}) "), session.status(*run).await?));
        }
        running.retain(|(_, status)| status.state != RunState::Finished);
        Ok(Stage::Running(running))
    };
    if let Ok(report) = wait(session, ask).await? {
        return Ok(report);
    }
    // A local coordinator ends with this process, and would resume these runs at its next start.
    for stage in stages.values() {
        session.cancel(stage.run).await?;
    }
    bail!(RequestError::NotNow("the tuning was stopped, and the table is as it was".into()))
}

fn text(report: &TuneReport) -> String {
    if report.rows.is_empty() {
        return "Nothing was tuned.".into();
    }
    let header = ["ARCH", "FAMILY", "TYPES", "OUTCOME", "BEST OF THE GRID", "CHANGE", "GRID"];
    let mut text = table(header, report.rows.iter().map(cells)) + "\n\n";
    for row in &report.rows {
        let name = format!("{} {} {}", row.arch, row.family, row.types);
        if row.outcome != RowOutcome::Tuned {
            text += &format!("{name}: {}\n", row.reason);
        }
        let mut wrong = row
            .standings
            .iter()
            .skip(1)
            .filter(|standing| standing.status == CandidateStatus::Wrong);
        if let Some(first) = wrong.next() {
            let (count, example) = (1 + wrong.count(), settings(&first.config));
            text += &format!("{name}: wrong results from {count} of the grid, such as {example}\n");
        }
    }
    let seconds = |counted: fn(&TuneStage) -> bool| {
        report.stages.iter().filter(|s| counted(s)).fold(0.0, |sum, s| sum + s.device_seconds)
    };
    text + &format!(
        "Device time: {:.1} s, of which {:.1} s to confirm; {} measurements in {} runs",
        seconds(|_| true),
        seconds(|stage| stage.purpose == Purpose::Confirm),
        report.stages.iter().map(|stage| stage.measurements).sum::<u64>(),
        report.stages.len()
    )
}

fn cells(row: &TunedRow) -> [String; 7] {
    let change = match [row.change, row.change_low, row.change_high].map(|c| Some(c? * 100.0)) {
        [Some(change), Some(low), Some(high)] => format!("{change:+.1}% ({low:+.1} to {high:+.1})"),
        _ => String::new(),
    };
    let counts = CandidateStatus::ALL.iter().map(|&status| {
        let count = row.standings.iter().skip(1).filter(|s| s.status == status).count();
        (count > 0).then(|| format!("{count} {status}"))
    });
    let grid = counts.flatten().collect::<Vec<_>>().join(", ");
    let [arch, family, types, outcome] =
        [&row.arch, &row.family, &row.types, &row.outcome.to_string()].map(String::clone);
    [arch, family, types, outcome, settings(&row.config), change, grid]
}

fn settings(config: &Settings) -> String {
    config.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(" ")
}
