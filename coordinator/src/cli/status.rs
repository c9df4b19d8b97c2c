//! `coordinator status` and `coordinator cancel`.

use std::time::Duration;

use anyhow::Result;
use chrono::{DateTime, Local};
use clap::Args;
use primfleet_proto::{ArchStatus, ListRunsRequest, RunProblem, RunRequest, RunStatus};

use super::{
    Global,
    connect::{Location, Needs},
    exit,
    output::{show, table},
};

/// How much of a failed build's log is shown. `--json` and the report have more.
const LOG_LINES: usize = 25;

#[derive(Args)]
pub struct Show {
    run: Option<String>,
    /// How many finished runs to list
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=1000))]
    limit: u32,
    #[command(flatten)]
    location: Location,
}

impl Show {
    pub(super) async fn run(self, global: &Global) -> Result<u8> {
        let session = self.location.connect(global, Needs::Stored).await?;
        if let Some(run) = self.run {
            let status = session.runs().get_run(RunRequest { run }).await?.into_inner();
            show(global, &status, || run_text(&status))?;
        } else {
            let runs = session
                .runs()
                .list_runs(ListRunsRequest { limit: self.limit })
                .await?
                .into_inner()
                .runs;
            show(global, &runs, || list_text(&runs))?;
        }
        Ok(exit::OK)
    }
}

#[derive(Args)]
pub struct Cancel {
    run: String,
    #[command(flatten)]
    location: Location,
}

impl Cancel {
    pub(super) async fn run(self, global: &Global) -> Result<u8> {
        let session = self.location.connect(global, Needs::Stored).await?;
        let status = session.runs().cancel(RunRequest { run: self.run }).await?.into_inner();
        show(global, &status, || run_text(&status))?;
        Ok(exit::OK)
    }
}

fn list_text(runs: &[RunStatus]) -> String {
    if runs.is_empty() {
        return "no runs".into();
    }
    let rows = runs.iter().map(|run| {
        let submitted =
            DateTime::from_timestamp_millis(run.submitted_unix_ms as i64).unwrap_or_default();
        [
            run.run.clone(),
            submitted.with_timezone(&Local).format("%F %R").to_string(),
            run.origin.clone(),
            run.suite.clone(),
            format!("{:.12}", run.head_commit),
            format!("{:.12}", run.base_commit),
            progress_text(run),
        ]
    });
    table(["run", "submitted", "origin", "suite", "head", "base", "state"], rows)
}

fn run_text(run: &RunStatus) -> String {
    let mut lines = vec![
        format!("run {} of suite {}: {}", run.run, run.suite, progress_text(run)),
        format!("head {} {}", run.head_commit, run.head_subject),
        format!("base {}", run.base_commit),
    ];
    lines.extend(run.notes.iter().cloned());
    lines.extend(run.problems.iter().map(problem_text));
    lines.join("\n")
}

/// Where a run stands, on one line.
pub fn progress_text(run: &RunStatus) -> String {
    let mut parts: Vec<String> = match run.exit_status {
        Some(exit_status) => {
            let verdicts = run.verdicts.iter().map(|(verdict, count)| format!("{count} {verdict}"));
            [format!("finished with exit status {exit_status}")]
                .into_iter()
                .chain(verdicts)
                .collect()
        }
        None if run.state == "reporting" => vec!["writing the report".into()],
        None => run.archs.iter().map(arch_text).collect(),
    };
    if let Some(seconds) = run.seconds_left.filter(|_| run.state == "measuring") {
        let rounded =
            if seconds < 120.0 { seconds.ceil() } else { (seconds / 60.0).round() * 60.0 };
        parts.push(format!(
            "about {} left",
            humantime::format_duration(Duration::from_secs(rounded as u64))
        ));
    }
    parts.join("; ")
}

fn arch_text(status: &ArchStatus) -> String {
    let ArchStatus { arch, state, detail, cases, rounds_done, rounds_planned } = status;
    match state.as_str() {
        "measuring" => format!("{arch}: {rounds_done} of {rounds_planned} rounds of {cases} cases"),
        "waiting" => format!("{arch}: {detail}"),
        _ => format!("{arch}: {state} {detail}").trim_end().to_owned(),
    }
}

pub fn problem_text(problem: &RunProblem) -> String {
    let log: Vec<&str> = problem.log.lines().collect();
    let end = log[log.len().saturating_sub(LOG_LINES)..].iter().map(|line| format!("\n  | {line}"));
    format!("{}: {}{}", problem.arch, problem.message, end.collect::<String>())
}
