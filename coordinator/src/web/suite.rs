//! A suite's open findings and its history.

use axum::{
    extract::{Path, Query, State},
    http::header,
    response::{Html, IntoResponse},
};
use maud::{Markup, html};
use primfleet_proto::Finding;
use serde::Deserialize;
use tokio::sync::Semaphore;

use super::{
    Page, REPORT_POLICY, Shared,
    parts::{document, run_link, table, time},
};

/// A history reads every run of its suite, so readers take turns.
static HISTORIES: Semaphore = Semaphore::const_new(1);

pub async fn page(State(coordinator): Shared, Path(name): Path<String>) -> Page {
    let name = &coordinator.suite(&name)?.0.name;
    let findings = coordinator.open_findings(name).await?;
    let body = html! {
        header.(if findings.is_empty() { "" } else { "fail" }) {
            h1 { "Suite " (name) }
            p.soft { "The history plots each case along the suite's branch, with its steps." }
            form.controls action={ "/suites/" (name) "/history" } {
                input type="search" name="filter" aria-label="Filter"
                    placeholder="A regular expression for case ids; empty for all";
                button { "Show the history" }
            }
        }
        section #findings {
            h2 { "Open findings" }
            (table(
                &["Finding", "Opened", "Case", "Platform", "Found", "Last measured", "Culprit"],
                findings.iter().rev().map(finding_row),
                "No nightly run has a finding that is still open.",
            ))
        }
    };
    Ok(Html(document(name, false, body)).into_response())
}

fn finding_row(finding: &Finding) -> Markup {
    let effect = finding.effect.clone().unwrap_or_default();
    html! {
        td { (finding.finding) }
        td.when { (time(finding.opened_unix_ms)) }
        td.name { (effect.case) }
        td { (effect.arch) " " span.soft { (effect.model) " " (effect.partition) } }
        td { (verdict(&effect.verdict, effect.change)) }
        td {
            (verdict(&finding.last_verdict, finding.last_change)) " "
            (run_link(&finding.last_run.to_string()))
        }
        td {
            @for culprit in &finding.culprits {
                @let ends = Vec::from_iter(culprit.split("..").map(|hash| format!("{hash:.12}")));
                div title=(culprit) { code { (ends.join("..")) } }
            }
        }
    }
}

fn verdict(name: &str, change: Option<f64>) -> Markup {
    html! {
        span.tag.(name) { (name) @if let Some(change) = change { (format!(" {:+.1}%", 100.0 * change)) } }
    }
}

#[derive(Deserialize)]
pub struct Cases {
    #[serde(default)]
    filter: String,
}

pub async fn history(
    State(coordinator): Shared,
    Path(name): Path<String>,
    Query(cases): Query<Cases>,
) -> Page {
    // As a task, it keeps its turn to the end even if the reader goes away.
    let turn = HISTORIES.acquire().await?;
    let page = tokio::spawn(async move {
        let _turn = turn;
        let history = coordinator.history(&name, &cases.filter).await?;
        anyhow::Ok(tokio::task::spawn_blocking(move || history.html()).await?)
    });
    Ok(([(header::CONTENT_SECURITY_POLICY, REPORT_POLICY)], Html(page.await??)).into_response())
}
