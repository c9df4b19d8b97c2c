//! The end of a night: its culprits go into its findings, its reports and its webhook.

use std::collections::BTreeSet;

use anyhow::Result;
use primfleet_analysis::{Analysis, files, report};
use primfleet_model::{ExitStatus, Finding, FindingState, Night, format::count};

use super::{HELD_UP, Nightly, finish, overlap, waived};
use crate::{
    engine::StoredNight,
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
        let (id, known) = (status.night, self.findings(&status.suite, None).await?);
        let earlier = known.iter().filter(|it| it.night < id);
        overlap::drop_known_culprits(&mut status.culprits, earlier);
        let (mut analyses, mut ranges) = (Vec::new(), Vec::new());
        for &run in status.runs.iter().chain(&status.reference_runs) {
            let analysis = self.runs.outcome_with_times(run).await?;
            ranges.push(self.range(&analysis.data.info).await?);
            analyses.push(analysis);
        }
        self.add_waivers_of_culprits(status, &mut analyses[status.runs.len()..]).await?;
        self.record_culprits(status, &analyses, &ranges, &known).await?;
        let findings = self.findings(&status.suite, None).await?;
        let (mut reopened, mut has_failed, mut seen_again) = (0, false, BTreeSet::new());
        for (at, (analysis, range)) in analyses.iter_mut().zip(&ranges).enumerate() {
            let recorded = overlap::recorded(analysis, &findings, range);
            reopened += waived::revise(analysis, &recorded, id);
            let failing = recorded.iter().filter(|&(&case, _)| analysis.verdicts[case].fails_run);
            for finding in failing.flat_map(|(_, findings)| findings) {
                if finding.night == id {
                    has_failed = true;
                } else if at < status.runs.len() && finding.state == FindingState::Open {
                    seen_again.insert(finding.finding);
                }
            }
        }
        if !seen_again.is_empty() {
            status.notes.push(format!(
                "The tip is worse than the base by {} of earlier nights, which `coordinator findings` \
                 lists.",
                count(seen_again.len(), "open finding")
            ));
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
}
