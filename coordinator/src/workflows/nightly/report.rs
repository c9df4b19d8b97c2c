//! The end of a night: its culprits go into its findings, its reports and its webhook.

use std::collections::BTreeMap;

use anyhow::Result;
use primfleet_analysis::{Analysis, files, report};
use primfleet_model::{
    CaseKey, Culprit, Effect, ExitStatus, Finding, FindingState, Millis, Night, Verdict, Waiver,
    format::count,
};

use super::{
    HELD_UP, Nightly, findings, finish,
    waived::{self, Step},
};
use crate::{
    engine::{StoredNight, wall_clock},
    workflows::{bisect::Bisector, gate::waivers},
};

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
        let mut analyses = Vec::new();
        for &run in status.runs.iter().chain(&status.reference_runs) {
            analyses.push(self.runs.outcome_with_times(run).await?);
        }
        self.add_waivers_of_culprits(status, &mut analyses[status.runs.len()..]).await?;
        self.record_culprits(status, &analyses).await?;
        let (id, findings) = (status.night, self.findings(&status.suite, None).await?);
        let (mut reopened, mut has_failed) = (0, false);
        for analysis in &mut analyses {
            let recorded = self.recorded(analysis, &findings).await?;
            reopened += waived::revise(analysis, &recorded, id);
            has_failed |= recorded.iter().any(|(&case, findings)| {
                analysis.verdicts[case].fails_run && findings.iter().any(|it| it.night == id)
            });
        }
        // A reference that cannot be compared tonight waits for another night, so its run fails this
        // one only by a new finding.
        let own = &analyses[..status.runs.len()];
        let exit_statuses =
            own.iter().map(Analysis::exit_status).chain(has_failed.then_some(ExitStatus::Failed));
        let exit_status = exit_statuses.max().unwrap_or_default();
        let (accepted, opened): (Vec<&Finding>, Vec<&Finding>) =
            findings.iter().filter(|it| it.night == id).partition(|it| waived::is_waived(it));
        if !accepted.is_empty() {
            let accepted = count(accepted.len(), "finding");
            status.notes.push(format!("Accepted under a waiver: {accepted}."));
        }
        if reopened > 0 {
            status.notes.push(format!(
                "Opened in spite of a waiver, which does not cover the culprit: {}.",
                count(reopened, "finding")
            ));
        }
        let open = Vec::from_iter(findings.iter().filter(|it| it.state == FindingState::Open));
        status.opened = opened.len() as u32;
        status.open = open.len() as u32;

        let counts = format!(
            "Night {id}: findings opened {}, closed {}, open {}.",
            status.opened, status.closed, status.open
        );
        let open = Vec::from_iter(open.into_iter().cloned());
        let told = Night { exit_status: Some(exit_status), ..status.clone() };
        let mut summary = None;
        for (&run, analysis) in status.runs.iter().chain(&status.reference_runs).zip(analyses) {
            let (night, open, folder) = (told.clone(), open.clone(), self.runs.folder(run).await?);
            let write = move || -> Result<String> {
                report::write_nightly(&analysis, &night, &open, &folder)?;
                Ok(std::fs::read_to_string(folder.join(files::SUMMARY))?)
            };
            summary.get_or_insert(tokio::task::spawn_blocking(write).await??);
        }

        let format = self.webhook_format(&status.suite);
        let culprits =
            status.culprits.iter().map(|it| format!("Culprit: {}: {}", it.text(), it.worst_text()));
        let notes: Vec<String> = [counts].into_iter().chain(culprits).collect();
        finish(&mut night, exit_status, format, &summary.unwrap_or_default());
        let saved = self.runs.transact(move |store| {
            for &run in &night.status.runs {
                if let Some(mut status) = store.finished_run(run)? {
                    status.notes.extend(notes.iter().cloned());
                    store.finish_run(status)?;
                }
            }
            store.change_schedule(&night.status.suite, |record| {
                if record.last.starts_with(HELD_UP) {
                    record.last = format!("finished night {id}");
                }
            })?;
            store.save_night(&night)
        });
        saved.await?;
        tracing::info!(night = id, "night finished");
        Ok(())
    }

    /// A run against references spans too many commits to look all of their waivers up beforehand.
    async fn add_waivers_of_culprits(&self, night: &Night, runs: &mut [Analysis]) -> Result<()> {
        if runs.is_empty() {
            return Ok(());
        }
        for culprit in night.culprits.iter().filter(|it| it.change.is_empty()) {
            let merged = waivers::merged(
                &self.runs,
                &night.suite,
                &culprit.good_commit,
                culprit.on_branch(),
            )
            .await?;
            runs.iter_mut().for_each(|run| run.data.info.gate.waivers.extend(merged.clone()));
        }
        Ok(())
    }

    /// Gives a night's findings their culprits, and accepts or opens each by its culprits' waivers.
    async fn record_culprits(&self, night: &Night, runs: &[Analysis]) -> Result<()> {
        let (_, repository) = self.runs.suite(&night.suite)?;
        let culprits =
            Vec::from_iter(night.culprits.iter().filter(|culprit| culprit.change.is_empty()));
        let mut ranges = Vec::new();
        for culprit in &culprits {
            ranges.push(
                repository.first_parents(Some(&culprit.good_commit), culprit.on_branch()).await?,
            );
        }
        let mut blame = BTreeMap::<CaseKey, Blame>::new();
        let mut steps = BTreeMap::<&CaseKey, Vec<Step>>::new();
        for (&culprit, commits) in culprits.iter().zip(&ranges) {
            for Effect { key, change, .. } in &culprit.cases {
                let cause = Culprit { cases: Vec::new(), ..culprit.clone() };
                blame.entry(key.clone()).or_default().culprits.push(cause);
                steps.entry(key).or_default().push(Step { commits, change: *change });
            }
        }
        for analysis in
            runs.iter().filter(|it| it.data.info.base_commit != it.data.info.head_commit)
        {
            for (key, row) in analysis.rows().filter(|(_, row)| row.verdict == Verdict::Regressed) {
                if let (Some(blame), Some(total)) = (blame.get_mut(&key), row.worsening()) {
                    let waivers = waived::of_case(analysis, row.case);
                    let allowing = waived::allowing(total, &steps[&key], &waivers);
                    blame.waivers = allowing.into_iter().flatten().cloned().collect();
                }
            }
        }

        let (suite, night, now) = (night.suite.clone(), night.night, wall_clock());
        let recorded = self.runs.transact(move |store| {
            let findings = store.findings(Some(&suite), None)?.into_iter();
            for mut finding in findings.filter(|it| it.night == night && !it.blames_toolchain()) {
                if let Some(blame) = blame.get(&finding.effect.key) {
                    blame.apply(&mut finding, now);
                    store.save_finding(&finding)?;
                }
            }
            Ok(())
        });
        recorded.await
    }
}

/// What bisection found of one case.
#[derive(Default)]
struct Blame {
    /// Oldest first.
    culprits: Vec<Culprit>,
    /// Empty unless they cover all of the culprits.
    waivers: Vec<Waiver>,
}

impl Blame {
    fn apply(&self, finding: &mut Finding, now: Millis) {
        finding.good_commit.clone_from(&self.culprits[0].good_commit);
        findings::blame(finding, &Vec::from_iter(&self.culprits));
        // A person may have decided on it during the bisection.
        if !finding.by.is_empty()
            || (finding.state != FindingState::Open && !waived::is_waived(finding))
        {
            return;
        }
        if self.waivers.is_empty() {
            waived::reopen(finding);
        } else {
            waived::accept(finding, &Vec::from_iter(&self.waivers));
            finding.closed_unix_ms.get_or_insert(now);
        }
    }
}
