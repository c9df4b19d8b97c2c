//! Printing for people and for programs.

use std::io::{self, Write};

use anyhow::Result;
use chrono::{DateTime, Local};
use comfy_table::{Table, presets};
use primfleet_model::{
    ArchStatus, CaseKey, Culprit, Millis, RunState, RunStatus,
    format::{count, printable, rough_duration},
};
use serde::Serialize;

use super::options::Global;

/// How many of a culprit's cases are shown. `--json` has all.
const CASES: usize = 10;

/// Prints `value` as JSON under `--json`, and otherwise `text`.
pub fn show(global: &Global, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
    let text =
        if global.json { serde_json::to_string(value)? } else { printable(text().trim_end()) };
    match writeln!(io::stdout(), "{text}") {
        // The reader, such as `head`, has all that it wants, and the exit status must still be true.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

pub fn warn(text: &str) {
    eprintln!("warning: {}", printable(text));
}

pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().for_each(|column| {
        column.set_padding((0, 2));
    });
    table.trim_fmt()
}

/// Where a run stands, on one line.
pub fn progress_text(run: &RunStatus) -> String {
    let mut parts: Vec<String> = match run.exit_status {
        Some(exit_status) => {
            let verdicts = run.verdicts.iter().map(|(verdict, count)| format!("{count} {verdict}"));
            [format!("finished with exit status {}", exit_status.code())]
                .into_iter()
                .chain(verdicts)
                .collect()
        }
        None if !run.report_delay.is_empty() => {
            vec![format!("its report is delayed: {}", run.report_delay)]
        }
        None if run.state == RunState::Reporting => vec!["writing the report".into()],
        None => run.archs.iter().map(arch_text).collect(),
    };
    if let Some(seconds) = run.seconds_left.filter(|_| run.state == RunState::Measuring) {
        parts.push(format!("about {} left", rough_duration(seconds)));
    }
    parts.join("; ")
}

fn arch_text(status: &ArchStatus) -> String {
    let ArchStatus { arch, state, cases, rounds_done, rounds_planned, build_output, .. } = status;
    let detail = match status.wait_seconds {
        Some(seconds) => format!("{}, about {} more", status.detail, rough_duration(seconds)),
        None => status.detail.clone(),
    };
    match state {
        RunState::Measuring if detail.is_empty() => {
            let cases = count(*cases as usize, "case");
            format!("{arch}: {rounds_done} of {rounds_planned} rounds of {cases}")
        }
        RunState::Building if !build_output.is_empty() => {
            format!("{arch}: {state} {detail}: {build_output}")
        }
        RunState::Waiting | RunState::Measuring => format!("{arch}: {detail}"),
        _ => format!("{arch}: {state} {detail}").trim_end().to_owned(),
    }
}

pub fn culprit_text(culprit: &Culprit) -> String {
    let shown = culprit.cases.iter().take(CASES).map(|effect| {
        let CaseKey { case, platform } = &effect.key;
        format!("\n  {:>8}  {case} [{}]", effect.text(), platform.arch)
    });
    let more = culprit.cases.len().checked_sub(CASES).filter(|&more| more > 0);
    let more = more.map(|more| format!("\n  and {more} more"));
    culprit.text() + &shown.chain(more).collect::<String>()
}

/// In this machine's time zone, with a `strftime` format.
pub fn local_time(unix_ms: Millis, format: &str) -> String {
    let time = DateTime::from_timestamp_millis(unix_ms as i64).unwrap_or_default();
    time.with_timezone(&Local).format(format).to_string()
}
