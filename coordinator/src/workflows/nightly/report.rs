//! The end of a night: its culprits go into its findings, its reports and its webhook.

use std::collections::BTreeMap;

use anyhow::Result;
use primfleet_analysis::{
    files,
    report::{self, Section},
};
use primfleet_model::{CaseKey, Culprit, ExitStatus, Finding, FindingState, format::count};

use super::{Nightly, finish};
use crate::{
    engine::{Store, StoredNight},
    workflows::bisect::Bisector,
};

/// Further open findings are only counted.
const LISTED: usize = 200;

impl Nightly {
    pub(super) async fn report_night(&self, mut night: StoredNight) -> Result<()> {
        let status = &mut night.status;
        for &id in &status.bisections {
            let bisection = Bisector { runs: self.runs.clone() }.bisect(id).await;
            status.notes.extend(bisection.notes);
            let skipped = bisection.unbuildable.iter();
            status.notes.extend(skipped.map(|commit| format!("{commit:.12} does not build.")));
            if !bisection.stopped.is_empty() {
                status.notes.push(format!("Bisection {id} stopped early: {}.", bisection.stopped));
            } else if bisection.culprits.is_empty() {
                status.notes.push("A second comparison did not confirm the findings.".into());
            }
            status.culprits.extend(bisection.culprits);
        }
        let (suite, id, culprits) = (status.suite.clone(), status.night, status.culprits.clone());
        let findings =
            self.runs.transact(move |store| record_culprits(store, &suite, id, &culprits)).await?;
        let (open, closed): (Vec<Finding>, Vec<Finding>) =
            findings.into_iter().partition(|finding| finding.state == FindingState::Open);
        let is_waived =
            |finding: &&Finding| finding.night == id && !finding.waived_commits.is_empty();
        let (waived, reopened) =
            (closed.iter().filter(is_waived).count(), open.iter().filter(is_waived).count());
        if waived > 0 {
            status.notes.push(format!("Accepted under a waiver: {}.", count(waived, "finding")));
        }
        if reopened > 0 {
            status.notes.push(format!(
                "Opened in spite of a waiver, whose change is not the culprit: {}.",
                count(reopened, "finding")
            ));
            status.opened += reopened as u32;
            night.runs_exit_status = night.runs_exit_status.max(ExitStatus::Failed);
        }
        status.open = open.len() as u32;

        let culprits: Vec<String> = status.culprits.iter().map(culprit_line).collect();
        let counts = format!(
            "Night {id}: findings opened {}, closed {}, open {}.",
            status.opened, status.closed, status.open
        );
        let earlier: Vec<_> = open.iter().filter(|finding| finding.night != id).collect();
        let more = (earlier.len() > LISTED).then(|| format!("and {} more", earlier.len() - LISTED));
        let earlier = earlier.into_iter().take(LISTED).map(finding_line).chain(more).collect();
        let sections = [
            Section { title: "Culprits", lines: culprits.clone() },
            Section { title: "Still open from earlier nights", lines: earlier },
            Section {
                title: "Nightly",
                lines: [vec![counts.clone()], status.notes.clone()].concat(),
            },
        ];
        let mut summary = None;
        for &run in &status.runs {
            let (analysis, folder) =
                (self.runs.outcome_with_times(run).await?, self.runs.folder(run).await?);
            let sections = sections.clone();
            let write = move || -> Result<String> {
                report::write_nightly(&analysis, &sections, &folder)?;
                Ok(std::fs::read_to_string(folder.join(files::SUMMARY))?)
            };
            summary.get_or_insert(tokio::task::spawn_blocking(write).await??);
        }

        let announced = self.config(&status.suite)?.1.webhook.is_some();
        let summary = announced.then(|| summary.unwrap_or_default());
        let exit_status = night.runs_exit_status;
        finish(&mut night, exit_status, summary.as_deref());
        let notes = culprits.iter().map(|culprit| format!("Culprit: {culprit}"));
        let notes: Vec<String> = [counts].into_iter().chain(notes).collect();
        let saved = self.runs.transact(move |store| {
            for &run in &night.status.runs {
                if let Some(mut status) = store.finished_run(run)? {
                    status.notes.extend(notes.iter().cloned());
                    store.finish_run(status)?;
                }
            }
            store.save_night(&night)
        });
        saved.await?;
        tracing::info!(night = id, "night finished");
        Ok(())
    }
}

/// Gives a night's findings their culprits. Returns them, with the suite's other open findings.
fn record_culprits(
    store: &Store,
    suite: &str,
    night: u64,
    culprits: &[Culprit],
) -> Result<Vec<Finding>> {
    // Oldest first.
    let mut by_case = BTreeMap::<&CaseKey, Vec<&Culprit>>::new();
    for culprit in culprits {
        for effect in &culprit.cases {
            by_case.entry(&effect.key).or_default().push(culprit);
        }
    }
    let mut findings = store.findings(Some(suite), None)?;
    findings.retain(|finding| finding.night == night || finding.state == FindingState::Open);
    for finding in findings.iter_mut().filter(|finding| finding.night == night) {
        let Some(own) = by_case.get(&finding.effect.key) else { continue };
        finding.good_commit = own[0].good_commit.clone();
        finding.culprits = own.iter().map(|culprit| culprit.name()).collect();
        // A waiver is for one change, and must not hide what another commit did to the same case.
        let waived = &finding.waived_commits;
        if !waived.is_empty()
            && own.iter().any(|it| it.commits == 1 && !waived.contains(&it.commit))
        {
            (finding.state, finding.closed_unix_ms) = (FindingState::Open, None);
            finding.reason.clear();
        }
        store.save_finding(finding)?;
    }
    Ok(findings)
}

fn culprit_line(culprit: &Culprit) -> String {
    let worst = culprit.cases.first().cloned().unwrap_or_default();
    let others = match culprit.cases.len() {
        0 | 1 => String::new(),
        all => format!(", and {} more", all - 1),
    };
    let CaseKey { case, platform } = &worst.key;
    format!("{}: {case} on {} {}{others}", culprit.text(), platform.arch, worst.text())
}

fn finding_line(finding: &Finding) -> String {
    let CaseKey { case, platform } = &finding.effect.key;
    let culprits = finding.culprits.iter().map(|culprit| format!(", culprit {culprit}"));
    format!(
        "Finding {}: {case} on {}, {} against {:.12} in run {}{}",
        finding.finding,
        platform.arch,
        finding.last_text(),
        finding.good_commit,
        finding.last_run,
        culprits.collect::<String>()
    )
}
