//! One run's page: its progress or its files, and the logs of what failed.

use axum::{
    extract::{Path, State},
    response::{Html, IntoResponse},
};
use maud::{Markup, html};
use primfleet_analysis::{FailureLog, FailureLogs, files::RUN_FILES};
use primfleet_model::{Problem, RunStatus, format::utc_time};

use super::{
    Page, Shared, culprit,
    parts::{document, outcome, progress, purpose, verdicts},
};
use crate::{engine::run_id, workflows::nightly::Nightly};

/// How many of an invocation's broken cases are named. The report has them all.
const MOST_CASES: usize = 20;
/// Up to this many logs are shown unfolded.
const FEW_LOGS: usize = 3;

pub async fn page(State(runs): Shared, Path(run): Path<String>) -> Page {
    let id = run_id(&run)?;
    let mut run = runs.status(id).await?;
    let live = run.exit_status.is_none();
    let (files, failures) = if live {
        Default::default()
    } else {
        let folder = runs.folder(id).await?;
        let files = RUN_FILES.into_iter().filter(|name| folder.join(name).exists()).collect();
        let logs = tokio::task::spawn_blocking(move || FailureLogs::read(&folder)).await?;
        (files, logs.map_err(|error| run.notes.push(error.to_string())).unwrap_or_default())
    };
    // A suite that is no longer configured still has its runs.
    let mut findings =
        Nightly { runs: runs.clone() }.findings(&run.suite, None).await.unwrap_or_default();
    findings.retain(|it| {
        it.run == id || it.last_run == id || it.causes.iter().any(|cause| cause.run == id)
    });
    let body = html! {
        (heading(&run, files))
        @if !run.report_delay.is_empty() {
            section.unknown { h2 { "The report cannot be written yet" } p { (run.report_delay) } }
        }
        @if !findings.is_empty() { section #culprits { h2 { "Culprits" } (culprit::lines(&findings)) } }
        @if live {
            section { h2 { "Progress" } @for arch in &run.archs { (progress(arch)) } }
        }
        @if !run.problems.is_empty() {
            section #problems { h2 { "Problems" } @for each in &run.problems { (problem(each)) } }
        }
        @if !failures.logs.is_empty() {
            section #failures {
                h2 { "Cases that broke" }
                @for each in &failures.logs { (failure(each, failures.logs.len() <= FEW_LOGS)) }
                @if failures.left_out > 0 {
                    p.soft { "Logs that were not kept: " (failures.left_out) }
                }
            }
        }
    };
    Ok(Html(document(&format!("Run {}", run.run), live, body)).into_response())
}

fn heading(run: &RunStatus, files: Vec<&str>) -> Markup {
    let (word, tone) = outcome(run);
    let link = |name: &str| format!("/runs/{}/{name}", run.run);
    html! {
        header.(tone) {
            h1 { "Run " (run.run) ": " (word) }
            @if let Some(purpose) = purpose(run) { p { span.tag { (purpose) } } }
            p.lead { (run.head_subject) }
            p { (verdicts(run)) }
            dl.facts {
                dt { "Suite" } dd { a href={ "/suites/" (run.suite) } { (run.suite) } }
                dt { "Head" } dd { code { (run.head_commit) } " " (run.head_variant) }
                @if !run.base_commit.is_empty() { dt { "Base" } dd { code { (run.base_commit) } " " (run.base_variant) } }
                dt { "Submitted" } dd { (utc_time(run.submitted_unix_ms)) ", by " code { (run.origin) } }
                @if !files.is_empty() {
                    dt { "Files" }
                    dd { @for name in &files { a href=(link(name)) { (name) } " \u{2002}" } }
                }
            }
            @for note in &run.notes { p.note { (note) } }
            @if files.contains(&"report.html") {
                .counts { a.info href=(link("report.html")) { b { "Open the report" } } }
            }
        }
    }
}

fn problem(problem: &Problem) -> Markup {
    html! {
        .failure {
            @if !problem.arch.is_empty() { span.tag { (problem.arch) } " " }
            (problem.message)
            @if !problem.log.is_empty() { (log(&problem.log)) }
        }
    }
}

fn failure(failure: &FailureLog, unfolded: bool) -> Markup {
    let FailureLog { side, arch, hostname, device, cases, log: text } = failure;
    html! {
        .failure {
            p { b { (side) } " on " (arch) span.soft { " · " (hostname) " · " (device) } }
            @for broken in cases.iter().take(MOST_CASES) {
                p {
                    span.tag.broken { (broken.status) } " "
                    code { (broken.case) } " " span.soft { (broken.message) }
                }
            }
            @if cases.len() > MOST_CASES { p.soft { "and " (cases.len() - MOST_CASES) " more" } }
            @if !text.is_empty() { details open[unfolded] { summary { "Log" } (log(text)) } }
        }
    }
}

/// The box starts scrolled to the end, where the cause is.
fn log(text: &str) -> Markup {
    html! { pre.log { span { (text) } } }
}
