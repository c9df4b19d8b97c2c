//! What the pages have in common. maud escapes all text; only the style sheets are exempt.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use primfleet_analysis::STYLE;
use primfleet_model::{
    ArchStatus, ExitStatus, Origin, RunState, RunStatus, format::rough_duration,
};

/// A `live` page keeps itself up to date.
pub fn document(title: &str, live: bool, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                @if live { script src="/live.js" defer {} }
                link rel="icon" href="data:,";
                title { (title) " · primfleet" }
                style { (PreEscaped(STYLE)) (PreEscaped(include_str!("style.css"))) }
            }
            body {
                main {
                    nav {
                        b { a href="/" { "primfleet" } }
                        a href="/#suites" { "Suites" }
                        a href="/#queue" { "Queue" }
                        a href="/#runs" { "Runs" }
                        a href="/#agents" { "Agents" }
                        a href="/disk" { "Disk" }
                        a href="/metrics" { "Metrics" }
                    }
                    p.note #stale hidden { "The coordinator does not answer, so this page may be out of date." }
                    (body)
                    footer { "primfleet " (env!("CARGO_PKG_VERSION")) " · times are UTC" }
                }
            }
        }
    };
    page.into_string()
}

/// A table, or `empty` if there are no rows. Each row is a `tr`.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Markup>, empty: &str) -> Markup {
    let rows = Vec::from_iter(rows);
    html! {
        @if rows.is_empty() {
            p.soft { (empty) }
        } @else {
            .scroll { table.stacked {
                thead { tr { @for name in header { th { (name) } } } }
                tbody { @for row in rows { (row) } }
            } }
        }
    }
}

pub fn run_link(run: impl std::fmt::Display) -> Markup {
    let run = run.to_string();
    html! { a href={ "/runs/" (run) } { "#" (run) } }
}

/// A word for where a run stands, and the class that colours it.
pub fn outcome(run: &RunStatus) -> (&str, &'static str) {
    match run.exit_status {
        None if run.state == RunState::Waiting => (run.state.into(), "unchanged"),
        None => (run.state.into(), "info"),
        Some(ExitStatus::Passed) if !run.absent_archs.is_empty() => ("passed in part", "unknown"),
        Some(ExitStatus::Passed) => ("passed", "pass"),
        // Such a run looks at what is known already, and its commit is not on trial.
        Some(ExitStatus::Failed) if is_step(run) => ("worse", "unchanged"),
        Some(ExitStatus::Failed) => ("failed", "fail"),
        Some(ExitStatus::BadInput) => ("bad input", "unknown"),
        Some(ExitStatus::Incomplete) => ("incomplete", "unknown"),
    }
}

fn is_step(run: &RunStatus) -> bool {
    run.origin == Origin::Bisect || (run.origin == Origin::Nightly && !run.purpose.is_empty())
}

/// What a run is, unless it is an ordinary submission.
pub fn purpose(run: &RunStatus) -> Option<String> {
    match (run.purpose.as_str(), run.origin) {
        ("", Origin::Submit) => None,
        ("", origin) => Some(origin.to_string()),
        (purpose, _) => Some(purpose.to_owned()),
    }
}

/// Text as one value of an address's query.
pub fn query(value: &str) -> String {
    utf8_percent_encode(value, NON_ALPHANUMERIC).to_string()
}

pub fn verdicts(run: &RunStatus) -> Markup {
    html! {
        @for (verdict, count) in &run.verdicts { span.tag.(verdict) { (count) " " (verdict) } " " }
        @for arch in &run.absent_archs { span.tag.unknown { "left out " (arch) } " " }
    }
}

pub fn progress(arch: &ArchStatus) -> Markup {
    html! {
        .progress {
            b { (arch.arch) }
            progress max=(arch.rounds_planned.max(1)) value=(arch.rounds_done) {}
            span.soft {
                @if arch.rounds_planned > 0 {
                    (arch.rounds_done) " of " (arch.rounds_planned) " rounds "
                } @else if arch.state != RunState::Waiting {
                    (arch.state) " "
                }
                (arch.detail)
                @if let Some(seconds) = arch.wait_seconds { ", about " (rough_duration(seconds)) " more" }
                @if !arch.build_output.is_empty() { ": " code { (arch.build_output) } }
            }
        }
    }
}
