//! Keeps each case's reference up to date, and chooses the cases that a night compares with theirs.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use primfleet_model::{
    CaseKey, Finding, FindingState, Gate, Millis, ProblemKind, Reference, ReferenceReason, Verdict,
    format::count,
};
use primfleet_proto::{Wire, journal::Spec};

use super::{Nightly, assess::Finished};
use crate::{
    engine::{StoredNight, compile_filter},
    workflows::outcome::{Outcome, exact_cases, requested_rows},
};

/// Direct comparisons are planned for this part of the night's own rounds, or for this many if that is
/// more. The cases that are left over wait for a later night.
const PART_OF_ROUNDS: f64 = 0.12;
const LEAST_ROUNDS: u32 = 1000;
/// Each reference costs a run, and perhaps a build.
const MOST_COMMITS: usize = 4;
/// Together they get this part of the night's own device time for cases in doubt, and at least this long.
const PART_OF_TIME: f64 = 0.03;
const LEAST_BUDGET_MS: Millis = 30_000;
/// Together they get this part of one run's false-alarm budget.
const SHARE: f64 = 0.8;
const PURPOSE: &str = "Against references";

/// A suite's references, as people's decisions have left them.
pub struct References {
    by_key: BTreeMap<CaseKey, Reference>,
    /// The cases that an open finding has measured every night anyway.
    with_findings: BTreeSet<CaseKey>,
}

/// A case that may have left its reference.
struct Doubt {
    urgency: (bool, f64),
    key: CaseKey,
    rounds: u32,
}

impl References {
    pub fn new(stored: Vec<Reference>, findings: &[Finding]) -> References {
        let mut by_key = BTreeMap::from_iter(stored.into_iter().map(|it| (it.key(), it)));
        for finding in findings {
            if let Some(reference) = by_key.get_mut(&finding.effect.key) {
                reference.follow(finding);
            }
        }
        let open =
            findings.iter().filter(|it| it.state == FindingState::Open && !it.blames_toolchain());
        References { by_key, with_findings: open.map(|it| it.effect.key.clone()).collect() }
    }

    pub fn into_vec(self) -> Vec<Reference> {
        self.by_key.into_values().collect()
    }

    /// Where a rename was declared after the night that saw it, the new id has begun afresh. It gets the
    /// older reference of the old id.
    fn follow_late_renames(&mut self, Finished { spec, analysis, .. }: &Finished) {
        let renames = spec.renames();
        let tonight = BTreeSet::from_iter(analysis.rows().map(|(key, _)| key));
        let gone = Vec::from_iter(self.by_key.keys().filter(|it| !tonight.contains(it)).cloned());
        for old in gone {
            let with_id = |case| CaseKey { case, platform: old.platform.clone() };
            let is_fresh = |new: &CaseKey| {
                tonight.contains(new)
                    && self.by_key.get(new).is_some_and(|it| {
                        it.reason == ReferenceReason::First && it.night >= self.by_key[&old].night
                    })
            };
            let new = renames.later_ids(&old.case).into_iter().map(with_id).find(is_fresh);
            if let Some(new) = new
                && let Some(known) = self.by_key.remove(&old)
            {
                let mut reference = Reference { case: new.case.clone(), ..known };
                reference.lose_track();
                // An open finding takes the new id only once tonight has measured it.
                if self.with_findings.contains(&old) {
                    self.with_findings.insert(new.clone());
                }
                self.by_key.insert(new, reference);
            }
        }
    }

    /// Takes in a night's run against the night before.
    fn add_night(&mut self, Finished { spec, analysis, .. }: &Finished, night: u64) -> Vec<Doubt> {
        let (base, tip, outcome) =
            (&spec.base_commit, &spec.head_commit, Outcome::of(analysis, spec));
        let mut doubts = Vec::new();
        // After a problem, the next night compares the same commits again.
        for (key, row) in
            analysis.rows().filter(|(key, _)| outcome.problem(&key.platform.arch).is_none())
        {
            let case = &analysis.data.cases[row.case];
            let old_key = case
                .renamed_from
                .clone()
                .map(|case| CaseKey { case, platform: key.platform.clone() });
            let has_finding =
                [&key].into_iter().chain(&old_key).any(|it| self.with_findings.contains(it));
            let mut reference = match self
                .by_key
                .remove(old_key.as_ref().unwrap_or(&key))
                .or_else(|| self.by_key.remove(&key))
            {
                Some(known) => Reference { case: key.case.clone(), ..known },
                None if row.base_ns.is_some() => Reference::first(key.clone(), base, night),
                None if row.head_ns.is_some() => Reference::first(key.clone(), tip, night),
                None => continue,
            };
            // A case that is gone keeps its reference, for the night on which it is back.
            reference.add_night(row, case.policy, [base, tip], night, has_finding);
            let is_new_finding = row.is_worse() && base != tip;
            if let Some(urgency) = reference.urgency(case.policy)
                && row.head_ns.is_some()
                && reference.commit != *tip
                && !has_finding
                && !is_new_finding
            {
                doubts.push(Doubt { urgency, key: key.clone(), rounds: row.rounds });
            }
            self.by_key.insert(key, reference);
        }
        doubts
    }

    /// The most urgent cases that fit into `rounds`, by the commit to compare them with.
    fn choose(&self, mut doubts: Vec<Doubt>, mut rounds: u32) -> BTreeMap<String, Vec<CaseKey>> {
        doubts.sort_by(|a, b| {
            b.urgency.0.cmp(&a.urgency.0).then(b.urgency.1.total_cmp(&a.urgency.1))
        });
        let mut chosen = BTreeMap::<String, Vec<CaseKey>>::new();
        for doubt in doubts {
            let commit = &self.by_key[&doubt.key].commit;
            if doubt.rounds <= rounds
                && (chosen.len() < MOST_COMMITS || chosen.contains_key(commit))
            {
                rounds -= doubt.rounds;
                chosen.entry(commit.clone()).or_default().push(doubt.key);
            }
        }
        chosen
    }

    /// Takes in a run of the tip against a reference. Returns notes on references that are given up.
    pub fn add_direct(
        &mut self,
        Finished { spec, analysis, .. }: &Finished,
        night: u64,
    ) -> Vec<String> {
        let (commit, outcome) = (&spec.base_commit, Outcome::of(analysis, spec));
        let mut unusable = 0;
        for (key, row) in requested_rows(analysis, spec) {
            if let Some(reference) = self.by_key.get_mut(&key).filter(|it| it.commit == *commit)
                && (outcome.problem(&key.platform.arch).is_none()
                    || row.verdict != Verdict::Inconclusive)
            {
                reference.add_direct(
                    row,
                    analysis.data.cases[row.case].policy,
                    &spec.head_commit,
                    night,
                );
                let has_moved = reference.commit != *commit;
                unusable += usize::from(has_moved && reference.reason == ReferenceReason::Unusable);
            }
        }
        let does_not_build =
            |arch: &str| outcome.problem(arch) == Some(ProblemKind::BaseDoesNotBuild);
        let unbuilt = self.give_up(commit, &spec.head_commit, night, does_not_build);
        let unusable = (unusable > 0).then(|| count(unusable, "case"));
        let note = |(cases, why): (Option<String>, &str)| {
            Some(format!("{commit:.12} {why}, so the tip is the new reference of {}.", cases?))
        };
        let causes = [(unbuilt, "no longer builds"), (unusable, "gives no time to compare with")];
        causes.into_iter().filter_map(note).collect()
    }

    /// Moves the references at `commit` to the tip. Returns how many there are, if any.
    fn give_up(
        &mut self,
        commit: &str,
        tip: &str,
        night: u64,
        on: impl Fn(&str) -> bool,
    ) -> Option<String> {
        let lost = self.by_key.values_mut().filter(|it| it.commit == commit && on(&it.arch));
        let moved =
            lost.map(|reference| reference.move_to(tip, ReferenceReason::Unusable, night)).count();
        (moved > 0).then(|| count(moved, "case"))
    }

    /// Whether a run against `commit` is a run against this case's reference.
    pub fn is_at(&self, key: &CaseKey, commit: &str) -> bool {
        self.by_key.get(key).is_some_and(|it| it.commit == commit)
            && !self.with_findings.contains(key)
    }

    /// A finding is fixed against its own good commit, which may be slower than the reference.
    pub fn note_closed(&mut self, key: &CaseKey) {
        self.by_key.get_mut(key).into_iter().for_each(Reference::lose_track);
    }
}

impl Nightly {
    /// Waits for a night's own runs, and submits those that follow from them.
    pub(super) async fn start_reference_runs(&self, mut night: StoredNight) -> Result<()> {
        let (suite, id, tip) =
            (night.status.suite.clone(), night.status.night, night.status.head_commit.clone());
        let (_, repository) = self.runs.suite(&suite)?;
        let runs = self.finished(&night.status.runs).await?;
        let mut references = self.stored_references(&suite).await?;
        runs.iter().for_each(|run| references.follow_late_renames(run));
        // After `--base`, two runs can have the same cases. The later one is against the last night.
        let mut doubts =
            Vec::from_iter(runs.iter().rev().flat_map(|run| references.add_night(run, id)));
        doubts.sort_by(|a, b| a.key.cmp(&b.key));
        doubts.dedup_by(|a, b| a.key == b.key);

        let (mut rounds, mut seconds, mut specs) = (0, 0.0, Vec::new());
        for run in runs.iter().rev() {
            rounds += run.analysis.verdicts.iter().map(|row| row.rounds).sum::<u32>();
            seconds += self.runs.status(run.run).await?.device_seconds;
            for new in self.toolchain_runs(run, &mut night.status.notes).await? {
                if specs.iter().all(|spec: &Spec| spec.archs != new.archs) {
                    specs.push(new);
                }
            }
        }
        specs.extend(self.repeated_toolchain_runs(&suite, &mut night.status.notes).await?);
        let was_cancelled =
            runs.iter().any(|it| it.analysis.data.info.problems.iter().any(|it| it.cancelled));
        let (in_doubt, rounds) =
            (doubts.len(), LEAST_ROUNDS.max((PART_OF_ROUNDS * f64::from(rounds)) as u32));
        let chosen = references.choose(doubts, if was_cancelled { 0 } else { rounds });
        let waiting = in_doubt - chosen.values().map(Vec::len).sum::<usize>();
        if waiting > 0 {
            let cases = count(waiting, "case");
            night.status.notes.push(format!(
                "In doubt, and to be compared with their references on a later night: {cases}."
            ));
        }
        let budget_ms = LEAST_BUDGET_MS.max((1e3 * PART_OF_TIME * seconds) as Millis);
        for (commit, keys) in &chosen {
            if repository.resolve(commit).await.is_err() {
                let cases = references.give_up(commit, &tip, id, |_| true).unwrap_or_default();
                night.status.notes.push(format!("The repository has lost {commit:.12}, so the tip is the new reference of {cases}."));
                continue;
            }
            // A run has one list of cases, and each architecture has its own doubts.
            for arch in BTreeSet::from_iter(keys.iter().map(|key| &key.platform.arch)) {
                let cases = keys
                    .iter()
                    .filter(|key| key.platform.arch == *arch)
                    .map(|key| key.case.clone());
                let model = &runs[0].spec;
                let spec = Spec {
                    base_commit: commit.clone(),
                    archs: vec![arch.clone()],
                    cases: exact_cases(BTreeSet::from_iter(cases)),
                    skip_same_code: true,
                    purpose: PURPOSE.into(),
                    ..follow_up(model, "These cases may have left their reference, which is base.")
                };
                specs.push(self.runs.with_sources(spec).await?);
            }
        }

        let parts = specs.len();
        let start = self.runs.transact(move |store| {
            for mut spec in specs {
                spec.share = Some(SHARE / parts as f64);
                if spec.base_built.is_none() {
                    spec.budget_ms =
                        Some(spec.budget_ms.unwrap_or(Millis::MAX).min(budget_ms / parts as u64));
                }
                night.status.reference_runs.push(store.submit(spec)?);
            }
            night.has_reference_runs = true;
            store.save_references(&suite, references.into_vec())?;
            store.save_night(&night)
        });
        start.await
    }

    pub(super) async fn stored_references(&self, suite: &str) -> Result<References> {
        let suite = suite.to_owned();
        let read = self.runs.read(move |store| {
            Ok(References::new(store.references(&suite)?, &store.findings(Some(&suite), None)?))
        });
        read.await
    }

    /// Of the cases whose id holds a match of `filter`.
    pub async fn references(&self, suite: &str, filter: &str) -> Result<Vec<Reference>> {
        let (filter, (suite, _)) = (compile_filter(filter)?, self.runs.suite(suite)?);
        let mut references = self.stored_references(&suite.name).await?.into_vec();
        references.retain(|reference| filter.is_match(&reference.case));
        Ok(references)
    }
}

/// A run like a night's own, with its mutes but not its waivers.
pub fn follow_up(model: &Spec, note: &str) -> Spec {
    Spec {
        notes: vec![note.to_owned()],
        gate: Some(Gate { mutes: model.gate().mutes, ..Gate::default() }.into_wire()),
        absent_archs: Vec::new(),
        ..model.clone()
    }
}
