//! What a night's runs mean: the next night's bases, findings opened and closed, and what to bisect.

use std::collections::BTreeSet;

use anyhow::Result;
use primfleet_analysis::Analysis;
use primfleet_proto::{
    Finding,
    journal::{ScheduleRecord, Spec},
};

use super::{
    BISECTING,
    findings::{self, OPEN, Recheck},
    store::StoredNight,
    wall_clock,
};
use crate::{
    bisect::{
        exact_cases,
        outcome::{Course, Outcome},
    },
    coordinator::Coordinator,
};

/// Exit statuses, in the order in which they apply.
const SEVERITY: [u8; 3] = [2, 1, 3];

impl Coordinator {
    /// Waits for a night's runs, and takes it to its bisections.
    pub(super) async fn assess(&self, mut night: StoredNight) -> Result<()> {
        let suite = night.status.suite.clone();
        let (_, nightly) = self.nightly(&suite)?;
        let runs = self.finished(&night.status.runs).await?;
        let mut rechecks = Vec::new();
        for (run, spec, analysis) in self.finished(&night.status.rechecks).await? {
            let problems = analysis.data.info.problems.iter();
            let notes = problems.map(|p| format!("Run {run}, of open findings: {}", p.message));
            night.status.notes.extend(notes.filter(|_| analysis.exit_status() == 3));
            rechecks.push(Recheck::new(run, spec, &analysis));
        }
        let name = suite.clone();
        let known = self.dispatcher.call(move |core| core.store().findings(Some(&name), None));
        let known = known.await?;

        let (mut opened, mut to_bisect, mut courses) = (Vec::new(), Vec::new(), Vec::new());
        for (run, spec, analysis) in &runs {
            let new = findings::of_run(*run, analysis, &known);
            to_bisect.extend((!new.is_empty()).then(|| narrowed(spec, &new)));
            opened.extend(new);
            let outcome = Outcome::of(analysis);
            // A filter that matches nothing has measured nothing.
            for arch in spec.archs.iter().filter(|_| analysis.exit_status() != 2) {
                courses.push((arch.clone(), spec.base_commit.clone(), outcome.course(arch)));
            }
            let problems = analysis.data.info.problems.iter();
            night.status.notes.extend(problems.map(|p| format!("{}: {}", p.arch, p.message)));
        }
        let has = |status: &u8| runs.iter().any(|(.., run)| run.exit_status() == *status);
        night.rest.runs_exit_status = SEVERITY.into_iter().find(has).unwrap_or(0).into();

        let (mut bisections, mut budget) = (Vec::new(), nightly.bisect_budget);
        for (left, ends) in (1..=to_bisect.len() as u32).rev().zip(to_bisect) {
            let share = budget.div_ceil(left);
            budget -= share;
            match self.plan_bisection(ends, share).await {
                _ if share == 0 => {}
                Ok(bisection) => bisections.push(bisection),
                Err(error) => night.status.notes.push(format!("Not bisected: {error:#}")),
            }
        }

        let now = wall_clock();
        let commit = self.dispatcher.call(move |core| {
            let (store, status) = (core.store(), &mut night.status);
            store.change_schedule(&suite, |record| {
                for (arch, base, course) in courses {
                    let builds = advance(record, &arch, &base, &status.head_commit, course);
                    status.unbuildable.extend((!builds).then_some(arch));
                }
            })?;
            for mut finding in store.findings(Some(&suite), Some(OPEN))? {
                rechecks.iter().for_each(|recheck| recheck.apply(&mut finding, now));
                status.closed += u32::from(finding.state != OPEN);
                store.save_finding(&finding)?;
            }
            status.opened = opened.len() as u32;
            for (finding, new) in (store.next_id("findings")?..).zip(opened) {
                let night = status.night;
                store.save_finding(&Finding { finding, night, opened_unix_ms: now, ..new })?;
            }
            for bisection in bisections {
                status.bisections.push(store.insert_bisection("", bisection)?.bisection);
            }
            status.state = BISECTING.into();
            store.save_night(&night)
        });
        commit.await
    }

    async fn finished(&self, runs: &[u64]) -> Result<Vec<(u64, Spec, Analysis)>> {
        let mut finished = Vec::new();
        for &run in runs {
            let spec = self.dispatcher.call(move |core| core.store().spec(run)).await?;
            finished.push((run, spec, self.outcome(run).await?));
        }
        Ok(finished)
    }
}

/// A run like `spec`, on just the cases and architectures of `findings`.
fn narrowed(spec: &Spec, findings: &[Finding]) -> Spec {
    let effects = || findings.iter().filter_map(|finding| finding.effect.as_ref());
    let archs: BTreeSet<_> = effects().map(|effect| effect.arch.clone()).collect();
    let cases: BTreeSet<_> = effects().map(|effect| effect.case.clone()).collect();
    Spec { archs: archs.into_iter().collect(), cases: exact_cases(cases), ..spec.clone() }
}

/// Settles an architecture's next base. Returns false if the tip does not build.
fn advance(record: &mut ScheduleRecord, arch: &str, base: &str, tip: &str, how: Course) -> bool {
    let unbuildable =
        how == Course::HeadDoesNotBuild || (how == Course::BaseDoesNotBuild && base == tip);
    if unbuildable {
        record.unbuildable.insert(arch.into(), tip.into());
    } else if how == Course::Complete {
        record.measured.insert(arch.into(), tip.into());
        record.unbuildable.remove(arch);
    } else if how == Course::BaseDoesNotBuild {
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
        for (course, next_base, builds) in [
            (Course::Complete, Some("tip"), true),
            (Course::Incomplete, Some("old"), true),
            (Course::HeadDoesNotBuild, Some("old"), false),
            (Course::BaseDoesNotBuild, None, true),
        ] {
            let measured = ["a", "b"].map(|arch| (arch.into(), "old".into())).into();
            let mut record = ScheduleRecord { measured, ..ScheduleRecord::default() };
            assert_eq!(advance(&mut record, "a", "old", "tip", course), builds);
            assert_eq!(record.measured.get("a").map(String::as_str), next_base);
            assert_eq!(record.unbuildable.contains_key("a"), !builds);
            assert_eq!(record.measured["b"], "old");
        }
    }
}
