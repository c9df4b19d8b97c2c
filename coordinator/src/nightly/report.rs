//! The end of a night: its culprits go into its findings, its reports and its webhook.

use std::collections::BTreeMap;

use anyhow::Result;
use primfleet_analysis::report::{self, Section};
use primfleet_proto::{Culprit, Finding};

use super::{
    findings::{OPEN, case_of},
    store::StoredNight,
};
use crate::{
    bisect::{culprit_name, describe, effect_text, outcome::CaseOn},
    coordinator::Coordinator,
};

/// Further open findings are only counted.
const LISTED: usize = 200;

impl Coordinator {
    pub(super) async fn report_night(&self, mut night: StoredNight) -> Result<()> {
        let status = &mut night.status;
        for &id in &status.bisections {
            let bisection = self.bisect(id).await;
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
        let open = self.dispatcher.call(move |core| {
            let mut findings = core.store().findings(Some(&suite), Some(OPEN))?;
            let by_case = by_case(&culprits);
            for finding in findings.iter_mut().filter(|finding| finding.night == id) {
                let Some(own) = by_case.get(&case_of(finding)) else { continue };
                finding.good_commit = own[0].good_commit.clone();
                finding.culprits = own.iter().map(|culprit| culprit_name(culprit)).collect();
                core.store().save_finding(finding)?;
            }
            Ok(findings)
        });
        let open = open.await?;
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
            let (analysis, folder) = (self.outcome(run).await?, self.run_folder(run).await?);
            let sections = sections.clone();
            let write = move || -> Result<String> {
                report::write_nightly(&analysis, &sections, &folder)?;
                Ok(std::fs::read_to_string(folder.join("summary.md"))?)
            };
            summary.get_or_insert(tokio::task::spawn_blocking(write).await??);
        }

        let announced = self.nightly(&status.suite)?.1.webhook.is_some();
        let summary = announced.then(|| summary.unwrap_or_default());
        night.finish(night.rest.runs_exit_status, summary.as_deref());
        let notes = culprits.iter().map(|culprit| format!("Culprit: {culprit}"));
        let notes: Vec<String> = [counts].into_iter().chain(notes).collect();
        let finish = self.dispatcher.call(move |core| {
            for &run in &night.status.runs {
                if let Some(mut status) = core.store().finished_run(run)? {
                    status.notes.extend(notes.iter().cloned());
                    core.store().finish_run(run, &status)?;
                }
            }
            core.store().save_night(&night)
        });
        finish.await?;
        tracing::info!(night = id, "night finished");
        Ok(())
    }
}

/// Each case's culprits, oldest first.
fn by_case(culprits: &[Culprit]) -> BTreeMap<CaseOn, Vec<&Culprit>> {
    let mut by_case = BTreeMap::<_, Vec<_>>::new();
    for culprit in culprits {
        for effect in &culprit.cases {
            by_case.entry(CaseOn::of_effect(effect)).or_default().push(culprit);
        }
    }
    by_case
}

fn culprit_line(culprit: &Culprit) -> String {
    let worst = culprit.cases.first().cloned().unwrap_or_default();
    let others = match culprit.cases.len() {
        0 | 1 => String::new(),
        all => format!(", and {} more", all - 1),
    };
    let (commit, effect) = (describe(culprit), effect_text(&worst));
    format!("{commit}: {} on {} {effect}{others}", worst.case, worst.arch)
}

fn finding_line(finding: &Finding) -> String {
    let CaseOn { case, platform } = case_of(finding);
    let change = finding.last_change.map(|change| format!(" {:+.1}%", change * 100.0));
    let culprits = finding.culprits.iter().map(|culprit| format!(", culprit {culprit}"));
    format!(
        "Finding {}: {case} on {}, {}{} against {:.12} in run {}{}",
        finding.finding,
        platform.arch,
        finding.last_verdict,
        change.unwrap_or_default(),
        finding.good_commit,
        finding.last_run,
        culprits.collect::<String>()
    )
}
