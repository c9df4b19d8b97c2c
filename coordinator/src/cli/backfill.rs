//! `coordinator backfill` and `coordinator exclude`, which change what history has to read.

use anyhow::Result;
use clap::Args;
use primfleet_model::{
    ExitStatus, RunState, RunStatus,
    format::{count, one_line},
};
use primfleet_proto::{BackfillRequest, ExcludeRequest, histories_client::HistoriesClient};
use serde_json::json;

use super::{
    connect::{Location, Needs, Session},
    options::{Author, Global, Scope},
    output::show,
    wait::{self, Stage},
};

#[derive(Args)]
pub struct Backfill {
    /// The oldest revision to measure
    #[arg(long, value_name = "REV")]
    from: String,
    /// The newest revision to measure
    #[arg(long, value_name = "REV")]
    to: String,
    /// Measure only every Nth commit, and both ends
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    every: u32,
    /// Only the cases whose id this regular expression is found in [default: the nightly's]
    #[arg(long, value_name = "REGEX")]
    filter: Option<String>,
    #[command(flatten)]
    scope: Scope,
    /// Wait for the runs to finish; --local always does
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    location: Location,
}

impl Backfill {
    pub(super) async fn run(self, global: &Global) -> Result<ExitStatus> {
        let session = self.location.connect(global, Needs::Agent).await?;
        let outcome = self.backfill(&session).await;
        let (runs, notes) = session.close(outcome).await?;
        let has_failed = |run: &&RunStatus| run.exit_status.is_some() && !run.problems.is_empty();
        let failed: Vec<&RunStatus> = runs.iter().filter(has_failed).collect();
        show(global, &json!({ "runs": runs, "notes": notes }), || {
            let mut lines = Vec::from_iter(notes.iter().map(|note| format!("note: {note}")));
            for run in &failed {
                let problem = run.problems[0].text();
                let problem = problem.lines().next().unwrap_or_default();
                lines.push(one_line(&format!(
                    "run {}, of {:.12}: {problem}",
                    run.run, run.head_commit
                )));
            }
            let all = count(runs.len(), "run");
            lines.push(match &runs[..] {
                [] => "nothing is left to measure".into(),
                _ if self.waits() => {
                    format!("{} of {all} finished with no problem", runs.len() - failed.len())
                }
                _ => format!(
                    "queued {all}: see `coordinator status`, or repeat the command with --wait"
                ),
            });
            lines.join("\n")
        })?;
        // A filter may match nothing at an old commit alone.
        let is_bad_input = |run: &RunStatus| run.exit_status == Some(ExitStatus::BadInput);
        Ok(match failed[..] {
            [] => ExitStatus::Passed,
            _ if runs.iter().all(is_bad_input) => ExitStatus::BadInput,
            _ => ExitStatus::Incomplete,
        })
    }

    fn waits(&self) -> bool {
        self.wait || self.location.local
    }

    async fn backfill(&self, session: &Session) -> Result<(Vec<RunStatus>, Vec<String>)> {
        let ends = self.scope.request(&self.to, &self.from, self.filter.as_deref().unwrap_or(""));
        let suite = ends.suite.clone();
        let mut client = HistoriesClient::new(session.connection.clone());
        let request = BackfillRequest { ends: Some(ends), every: self.every };
        let started =
            wait::while_fetching(session, &suite, client.backfill(request)).await?.into_inner();
        let mut statuses = Vec::new();
        if !self.waits() {
            for &run in &started.runs {
                statuses.push(session.status(run).await?);
            }
            return Ok((statuses, started.notes));
        }
        // Only the first unfinished run is asked after, since there may be hundreds.
        wait::for_resumable(session, "the backfill", async || {
            while let Some(&run) = started.runs.get(statuses.len()) {
                let status = session.status(run).await?;
                if status.state != RunState::Finished {
                    let label =
                        format!("{} of {}, run {run}: ", statuses.len() + 1, started.runs.len());
                    return Ok(Stage::Running(vec![(label, status)]));
                }
                statuses.push(status);
            }
            Ok(Stage::Done(()))
        })
        .await?;
        Ok((statuses, started.notes))
    }
}

#[derive(Args)]
pub struct Exclude {
    /// The run's number
    run: String,
    /// Why its times cannot be trusted; history shows this
    #[arg(long, value_name = "TEXT", required_unless_present = "undo")]
    reason: Option<String>,
    /// Put the run back in the history
    #[arg(long, conflicts_with = "reason")]
    undo: bool,
    #[command(flatten)]
    author: Author,
    #[command(flatten)]
    location: Location,
}

impl Exclude {
    pub(super) async fn run(self, global: &Global) -> Result<ExitStatus> {
        let session = self.location.connect(global, Needs::Writing).await?;
        let request = ExcludeRequest {
            run: self.run,
            reason: self.reason.unwrap_or_default(),
            by: self.author.name(),
            undo: self.undo,
        };
        let mut client = HistoriesClient::new(session.connection.clone());
        let run = client.exclude_run(request).await?.into_inner().run;
        show(global, &json!({ "run": run.to_string(), "excluded": !self.undo }), || {
            match self.undo {
                true => format!("run {run} is in the history again"),
                false => format!(
                    "history leaves out run {run}, until `coordinator exclude {run} --undo`"
                ),
            }
        })?;
        Ok(ExitStatus::Passed)
    }
}
