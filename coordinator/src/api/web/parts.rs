//! What the pages have in common. maud escapes all text; only the style sheets are exempt.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use primfleet_analysis::STYLE;
use primfleet_model::{ArchStatus, ExitStatus, RunState, RunStatus};

const REFRESH_SECONDS: u32 = 10;

/// A `live` page loads itself again and again.
pub fn document(title: &str, live: bool, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                @if live { meta http-equiv="refresh" content=(REFRESH_SECONDS); }
                link rel="icon" href="data:,";
                title { (title) " · primfleet" }
                style { (PreEscaped(STYLE)) (PreEscaped(include_str!("style.css"))) }
            }
            body {
                main {
                    nav {
                        b { a href="/" { "primfleet" } }
                        a href="/#queue" { "Queue" }
                        a href="/#runs" { "Runs" }
                        a href="/#suites" { "Suites" }
                        a href="/#agents" { "Agents" }
                        a href="/metrics" { "Metrics" }
                    }
                    (body)
                    footer { "primfleet " (env!("CARGO_PKG_VERSION")) " · times are UTC" }
                }
            }
        }
    };
    page.into_string()
}

/// A table, or `empty` if there are no rows.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Markup>, empty: &str) -> Markup {
    let rows = Vec::from_iter(rows);
    html! {
        @if rows.is_empty() {
            p.soft { (empty) }
        } @else {
            .scroll { table {
                thead { tr { @for name in header { th { (name) } } } }
                tbody { @for row in rows { tr { (row) } } }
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
        Some(ExitStatus::Passed) => ("passed", "pass"),
        Some(ExitStatus::Failed) => ("failed", "fail"),
        Some(ExitStatus::BadInput) => ("bad input", "unknown"),
        Some(ExitStatus::Incomplete) => ("incomplete", "unknown"),
    }
}

pub fn verdicts(run: &RunStatus) -> Markup {
    html! {
        @for (verdict, count) in &run.verdicts { span.tag.(verdict) { (count) " " (verdict) } " " }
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
                @if !arch.build_output.is_empty() { ": " code { (arch.build_output) } }
            }
        }
    }
}
