//! The start of a night: which commits it compares, on which architectures.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use primfleet_model::{CaseKey, FindingState, Gate, Night, Origin, checked_archs};
use primfleet_proto::{
    Wire,
    journal::{ScheduleRecord, Spec},
};

use super::{Nightly, references::follow_up};
use crate::{
    engine::{Scope, absence_notes, wall_clock},
    error::RequestError,
    workflows::{gate::waivers, outcome::exact_cases},
};

/// The rounds that a broken case must pass to count as fixed. A failure in one process of ten is
/// missed once in 200 nights.
const ROUNDS_IF_BROKEN: u32 = 50;

/// The runs of a night.
#[derive(Default)]
struct Plan {
    runs: Vec<Spec>,
    rechecks: Vec<Spec>,
    notes: Vec<String>,
}

impl Nightly {
    /// Starts a night, or gives the one under way; `None` if the tip needs none. `by_hand` is
    /// absent for a scheduled night, and otherwise a revision to compare with, or empty.
    pub async fn begin(&self, suite: &str, by_hand: Option<&str>) -> Result<Option<Night>> {
        self.runs.reload().await?;
        let suite = &self.config(suite)?.0;
        let (_, repository) = self.runs.suite(suite)?;
        let (name, scheduled) = (suite.to_owned(), by_hand.is_none());
        repository.fetch().await?;
        let tip = repository.tip().await?;
        let before = self.runs.read(move |store| store.schedule(&name)).await?;
        let plan = self.plan_night(suite, &tip, &before, by_hand).await?;

        let (suite, now) = (suite.to_owned(), wall_clock());
        let begin = self.runs.transact(move |store| {
            if let Some(night) = store.unfinished_night(&suite)? {
                return Ok(Some(night.status));
            }
            if store.schedule(&suite)?.measured != before.measured {
                bail!(RequestError::NotNow("another night has just ended: try again".into()));
            }
            let mut night = store.new_night(&suite, now)?;
            let last = if !plan.runs.is_empty() {
                format!("started night {}", night.status.night)
            } else if before.unbuildable.values().any(|commit| *commit == tip) {
                format!("skipped {tip:.12}, which does not build")
            } else {
                format!("skipped {tip:.12}, which is already measured")
            };
            store.change_schedule(&suite, |record| {
                if scheduled {
                    (record.served_unix_ms, record.last) = (now, last);
                } else if !plan.runs.is_empty() {
                    record.last = format!("{last} by hand");
                }
            })?;
            if plan.runs.is_empty() {
                return Ok(None);
            }
            let mut submit = |specs: Vec<Spec>| -> Result<Vec<u64>> {
                specs.into_iter().map(|spec| store.submit(spec)).collect()
            };
            (night.status.runs, night.status.rechecks) =
                (submit(plan.runs)?, submit(plan.rechecks)?);
            (night.status.head_commit, night.status.notes) = (tip, plan.notes);
            store.save_night(&night)?;
            Ok(Some(night.status))
        });
        begin.await
    }

    async fn plan_night(
        &self,
        suite: &str,
        tip: &str,
        record: &ScheduleRecord,
        by_hand: Option<&str>,
    ) -> Result<Plan> {
        let (_, nightly) = self.config(suite)?;
        let (configured, repository) = self.runs.suite(suite)?;
        let chosen = by_hand.filter(|base| !base.is_empty());
        let mut like_tip = BTreeSet::from([tip]);
        for commit in
            BTreeSet::from_iter(record.measured.values().chain(record.unbuildable.values()))
        {
            // The repository may have lost it.
            let sources = repository.sources(&[commit, tip]).await.unwrap_or_default();
            if !sources.is_empty() && sources.get(commit) == sources.get(tip) {
                like_tip.insert(commit);
            }
        }
        let is_wanted = |arch: &String| {
            let is_tip = |commits: &BTreeMap<_, String>| {
                commits.get(arch).is_some_and(|commit| like_tip.contains(commit.as_str()))
            };
            let failed = is_tip(&record.unbuildable) && by_hand.is_none();
            chosen.is_some() || !(is_tip(&record.measured) || failed)
        };
        let (archs, absent_archs) = match checked_archs(&nightly.arch)
            .map_err(RequestError::BadInput)?
        {
            named if !named.is_empty() => (named, Vec::new()),
            _ => match self.runs.default_archs(&configured).await {
                // A fleet that is away matters only if there is something to measure.
                Err(_) if !record.measured.is_empty() && !record.measured.keys().any(is_wanted) => {
                    return Ok(Plan::default());
                }
                found => found?,
            },
        };
        let archs: Vec<String> = archs.into_iter().filter(is_wanted).collect();

        // An architecture that missed a night has an older base, so that no commit goes unjudged.
        let (mut by_base, mut also) =
            (BTreeMap::<&str, Vec<String>>::new(), BTreeMap::<_, Vec<_>>::new());
        let further_back = match chosen {
            Some(base) => {
                repository.first_parents(Some(&repository.resolve(base).await?), tip).await?
            }
            None => Vec::new(),
        };
        for arch in &archs {
            let mut last = record.measured.get(arch).map_or(tip, String::as_str);
            if repository.resolve(last).await.is_err() {
                last = tip;
            }
            by_base.entry(chosen.unwrap_or(last)).or_default().push(arch.clone());
            // Over a longer range, an earlier slowdown or speed-up could hide what the new commits do.
            if last != tip && further_back.iter().any(|commit| commit == last) {
                also.entry(last).or_default().push(arch.clone());
            }
        }
        let mut plan = Plan { notes: absence_notes(&absent_archs), ..Plan::default() };
        for (base, archs) in by_base.into_iter().chain(also) {
            let scope = Scope {
                suite: suite.to_owned(),
                commit: tip.to_owned(),
                base: base.to_owned(),
                archs,
                ..Scope::default()
            };
            let spec = self.runs.spec(scope.or_nightly(&nightly)).await?;
            let waivers = waivers::merged(&self.runs, suite, &spec.base_commit, tip).await?;
            let gate = Some(Gate { waivers, ..spec.gate() }.into_wire());
            let (origin, absent_archs) = (Origin::Nightly.into(), absent_archs.clone());
            plan.runs.push(Spec { origin, background: true, gate, absent_archs, ..spec });
        }
        plan.runs.sort_by_key(|spec| std::cmp::Reverse(spec.archs.len()));
        if let Some(first) = plan.runs.first().cloned() {
            self.plan_rechecks(suite, &archs, &first, &mut plan).await?;
        }
        Ok(plan)
    }

    /// One run for the open findings that share a last good commit and their inputs. Broken
    /// cases get a longer one of their own.
    async fn plan_rechecks(
        &self,
        suite: &str,
        archs: &[String],
        model: &Spec,
        plan: &mut Plan,
    ) -> Result<()> {
        let (_, repository) = self.runs.suite(suite)?;
        let mut groups = BTreeMap::<_, (BTreeSet<String>, BTreeSet<String>)>::new();
        for finding in self.findings(suite, Some(FindingState::Open)).await? {
            let least_rounds = if finding.effect.change.is_none() { ROUNDS_IF_BROKEN } else { 0 };
            let is_of_toolchain = finding.blames_toolchain();
            let CaseKey { case, platform } = finding.effect.key;
            if archs.contains(&platform.arch) {
                // What a toolchain has made slower is compared with the artifact of the run that found it.
                let first_run = is_of_toolchain.then_some(finding.run);
                let key =
                    (finding.good_commit, finding.size, finding.seed, least_rounds, first_run);
                let (archs, cases) = groups.entry(key).or_default();
                archs.insert(platform.arch);
                cases.insert(case);
            }
        }
        for ((good, size, seed, least_rounds, first_run), (archs, cases)) in groups {
            if repository.resolve(&good).await.is_err() {
                plan.notes.push(format!(
                    "The repository has lost {good:.12}, so the findings that are measured \
                     against it can only be accepted."
                ));
                continue;
            }
            let first = match first_run {
                Some(run) => match self.runs.spec_of(run).await {
                    Ok(spec) => spec,
                    Err(error) => {
                        plan.notes.push(format!(
                            "The findings of run {run} can only be accepted: {error:#}."
                        ));
                        continue;
                    }
                },
                None => Spec::default(),
            };
            let recheck = Spec {
                base_commit: good,
                base_built: first.base_built,
                base_recipe: first.base_recipe,
                archs: archs.into_iter().collect(),
                cases: exact_cases(cases),
                size,
                seed,
                least_rounds,
                purpose: "Open findings".into(),
                ..follow_up(model, "Open findings, measured against their last good commit.")
            };
            plan.rechecks.push(self.runs.with_sources(recheck).await?);
        }
        Ok(())
    }
}
