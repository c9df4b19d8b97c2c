//! What a night's runs mean: the next night's bases, findings opened and closed, and what to bisect.

use std::collections::BTreeSet;

use anyhow::Result;
use primfleet_analysis::Analysis;
use primfleet_model::{
    CaseKey, ExitStatus, Finding, FindingState, NightState, ProblemKind, RunId, Verdict,
};
use primfleet_proto::journal::{ScheduleRecord, Spec};

use super::{
    Nightly,
    findings::{self, Recheck},
    overlap::{self, Recorded},
    toolchain,
};
use crate::{
    engine::{StoredNight, wall_clock},
    workflows::{
        bisect::Bisector,
        outcome::{Outcome, exact_cases},
    },
};

/// A run that has finished.
pub struct Finished {
    pub run: RunId,
    pub spec: Spec,
    pub analysis: Analysis,
}

impl Nightly {
    /// Waits for a night's runs, and takes it to its bisections.
    pub(super) async fn assess(&self, mut night: StoredNight) -> Result<()> {
        let suite = night.status.suite.clone();
        // A reload may have removed the nightly meanwhile.
        let bisect_budget = self.config(&suite).map_or(0, |(_, nightly)| nightly.bisect_budget);
        let runs = self.finished(&night.status.runs).await?;
        let rows = runs.iter().flat_map(|run| run.analysis.rows());
        let failing: BTreeSet<_> =
            rows.filter(|(_, row)| row.head_failures > 0).map(|(key, _)| key).collect();
        let with_new_cases = runs.iter().flat_map(|run| run.analysis.rows());
        let with_new_cases: BTreeSet<_> = with_new_cases
            .filter(|(_, row)| row.verdict == Verdict::New)
            .map(|(key, _)| key.platform)
            .collect();
        let mut rechecks = Vec::new();
        for Finished { run, spec, analysis } in self.finished(&night.status.rechecks).await? {
            if analysis.exit_status() == ExitStatus::Incomplete {
                let problems = analysis.data.info.problems.iter();
                night.status.notes.extend(
                    problems.map(|p| format!("Run {run}, of open findings: {}", p.message)),
                );
            }
            rechecks.push(Recheck::new(
                run,
                spec,
                self.range(&analysis.data.info).await?,
                &analysis,
            ));
        }
        let name = suite.clone();
        let known = self.runs.read(move |store| store.findings(Some(&name), None));
        let known = known.await?;

        let (mut found, mut to_bisect, mut arch_outcomes) =
            (Vec::<Finding>::new(), Vec::new(), Vec::new());
        // A run against a base from further back is the first, and adds only what the others lack.
        for Finished { run, spec, analysis } in runs.iter().rev() {
            let so_far = [&known[..], &found].concat();
            let range = self.range(&analysis.data.info).await?;
            // Waived ones are bisected too, since another commit of the night may be their cause.
            let mut new =
                findings::of_run(*run, analysis, &overlap::recorded(analysis, &so_far, &range));
            new.iter_mut().for_each(|finding| range.take_off_known(finding, &so_far));
            // What differs between a commit and itself is the fleet's noise.
            new.retain(|_| spec.base_commit != spec.head_commit);
            if !new.is_empty() {
                to_bisect.push(narrowed(spec, &new));
            }
            found.extend(new);
            // A filter that matches nothing has measured nothing.
            if analysis.exit_status() != ExitStatus::BadInput {
                let outcome = Outcome::of(analysis, spec);
                let of_arch = |arch: &String| {
                    let info =
                        analysis.data.info.platforms.iter().find(|it| it.platform.arch == *arch);
                    let artifact = info.map(|info| info.head_artifact.clone()).unwrap_or_default();
                    (arch.clone(), spec.base_commit.clone(), outcome.problem(arch), artifact)
                };
                arch_outcomes.extend(spec.archs.iter().map(of_arch));
            }
            let problems = analysis.data.info.problems.iter();
            night.status.notes.extend(problems.map(|p| format!("{}: {}", p.arch, p.message)));
        }

        let mut references = self.stored_references(&suite).await?;
        for finished in self.finished(&night.status.reference_runs).await? {
            let Finished { run, spec, analysis } = &finished;
            let mut new = findings::of_run(*run, analysis, &Recorded::new());
            if let Some(built) = &spec.base_built {
                // A repeated run also has its cases on platforms where they were settled.
                new.retain(|new| {
                    !known.iter().any(|it| {
                        it.good_artifact == built.artifact && it.effect.key == new.effect.key
                    })
                });
                let culprit =
                    toolchain::culprit(&finished, new.iter().map(|it| it.effect.clone()).collect());
                for finding in &mut new {
                    finding.good_artifact.clone_from(&built.artifact);
                    findings::blame(finding, &[&culprit]);
                }
                night.status.culprits.extend(Some(culprit).filter(|_| !new.is_empty()));
            } else {
                // The run also has these cases on the architecture's other platforms.
                let is_known = |key: &CaseKey| {
                    found.iter().any(|it: &Finding| it.effect.key == *key && !it.blames_toolchain())
                };
                new = Vec::from_iter(
                    new.iter()
                        .filter(|it| {
                            references.is_at(&it.effect.key, &spec.base_commit)
                                && !is_known(&it.effect.key)
                        })
                        .cloned(),
                );
                night.status.notes.extend(references.add_direct(&finished, night.status.night));
                if !new.is_empty() {
                    to_bisect.push(narrowed(spec, &new));
                }
            }
            found.extend(new);
            let problems = analysis
                .data
                .info
                .problems
                .iter()
                .filter(|it| it.kind != ProblemKind::BaseDoesNotBuild);
            night
                .status
                .notes
                .extend(problems.map(|p| format!("Run {run}, on {}: {}", p.arch, p.message)));
        }

        let bisector = Bisector { runs: self.runs.clone() };
        let (mut bisections, mut budget) = (Vec::new(), bisect_budget);
        for (left, ends) in (1..=to_bisect.len() as u32).rev().zip(to_bisect) {
            let share = budget.div_ceil(left);
            budget -= share;
            match bisector.plan(ends, share).await {
                _ if share == 0 => {}
                Ok(bisection) => bisections.push(bisection),
                Err(error) => night.status.notes.push(format!("Not bisected: {error:#}")),
            }
        }

        let now = wall_clock();
        let commit = self.runs.transact(move |store| {
            let status = &mut night.status;
            store.change_schedule(&suite, |record| {
                for (arch, base, problem, artifact) in arch_outcomes {
                    if problem.is_none() {
                        record.artifacts.insert(arch.clone(), artifact);
                    }
                    if !advance(record, &arch, &base, &status.head_commit, problem) {
                        status.unbuildable.push(arch);
                    }
                }
            })?;
            for mut finding in store.findings(Some(&suite), Some(FindingState::Open))? {
                let was_gone = finding.last_verdict == Verdict::Removed;
                for recheck in &rechecks {
                    recheck.apply(&mut finding, &known, &rechecks, &failing, now);
                }
                // Its case may be among the new ones, under another id.
                if finding.state == FindingState::Removed && (was_gone || with_new_cases.contains(&finding.effect.key.platform)) {
                    (finding.state, finding.closed_unix_ms) = (FindingState::Open, None);
                    status.notes.push(format!(
                        "The case of finding {} went as new ones came. If it was renamed, give the suite \
                         that rename; if not, accept the finding.",
                        finding.finding
                    ));
                }
                if finding.state != FindingState::Open {
                    status.closed += 1;
                    references.note_closed(&finding.effect.key);
                }
                store.save_finding(&finding)?;
            }
            for new in found {
                let is_open = new.state == FindingState::Open;
                status.opened += u32::from(is_open);
                let closed_unix_ms = (!is_open).then_some(now);
                store.insert_finding(Finding {
                    night: status.night,
                    opened_unix_ms: now,
                    closed_unix_ms,
                    ..new
                })?;
            }
            for bisection in bisections {
                status.bisections.push(store.insert_bisection("", bisection)?.bisection);
            }
            status.state = NightState::Bisecting;
            store.save_references(&suite, references.into_vec())?;
            store.save_night(&night)
        });
        commit.await
    }

    pub(super) async fn finished(&self, runs: &[RunId]) -> Result<Vec<Finished>> {
        let mut finished = Vec::new();
        for &run in runs {
            let spec = self.runs.spec_of(run).await?;
            finished.push(Finished { run, spec, analysis: self.runs.outcome(run).await? });
        }
        Ok(finished)
    }
}

/// A run like `spec`, on just the cases and architectures of `findings`.
fn narrowed(spec: &Spec, findings: &[Finding]) -> Spec {
    let keys = || findings.iter().map(|finding| &finding.effect.key);
    let archs: BTreeSet<_> = keys().map(|key| key.platform.arch.clone()).collect();
    let cases: BTreeSet<_> = keys().map(|key| key.case.clone()).collect();
    // A run against references has little time for doubts, and a bisection needs the usual amount.
    let budget_ms = spec.budget_ms.filter(|_| spec.share.is_none());
    Spec {
        archs: archs.into_iter().collect(),
        cases: exact_cases(cases),
        budget_ms,
        ..spec.clone()
    }
}

/// Settles an architecture's next base. Returns false if the tip does not build.
fn advance(
    record: &mut ScheduleRecord,
    arch: &str,
    base: &str,
    tip: &str,
    problem: Option<ProblemKind>,
) -> bool {
    let unbuildable = problem == Some(ProblemKind::HeadDoesNotBuild)
        || (problem == Some(ProblemKind::BaseDoesNotBuild) && base == tip);
    if unbuildable {
        record.unbuildable.insert(arch.into(), tip.into());
    } else if problem.is_none() {
        record.measured.insert(arch.into(), tip.into());
        record.unbuildable.remove(arch);
    } else if problem == Some(ProblemKind::BaseDoesNotBuild) {
        // As after a change of toolchain. The architecture starts afresh, as on a first night.
        record.measured.retain(|on, commit| on != arch || commit != base);
    }
    !unbuildable
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_measured_tip_becomes_the_base() {
        for (problem, next_base, builds) in [
            (None, Some("tip"), true),
            (Some(ProblemKind::Incomplete), Some("old"), true),
            (Some(ProblemKind::HeadDoesNotBuild), Some("old"), false),
            (Some(ProblemKind::BaseDoesNotBuild), None, true),
        ] {
            let measured = ["a", "b"].map(|arch| (arch.into(), "old".into())).into();
            let mut record = ScheduleRecord { measured, ..ScheduleRecord::default() };
            assert_eq!(advance(&mut record, "a", "old", "tip", problem), builds);
            assert_eq!(record.measured.get("a").map(String::as_str), next_base);
            assert_eq!(record.unbuildable.contains_key("a"), !builds);
            assert_eq!(record.measured["b"], "old");
        }
    }
}
