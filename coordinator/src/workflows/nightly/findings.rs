//! Findings: opened by a night, measured by the nights after it, and closed by a fix or a person.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use primfleet_analysis::Analysis;
use primfleet_model::{
    CaseKey, Culprit, Effect, Finding, FindingState, Millis, RunId, Verdict, VerdictRow,
};
use primfleet_proto::journal::Spec;

use super::{Nightly, waived};
use crate::workflows::outcome::{Outcome, Reading, requested_rows};

/// The cases that are worse at head, but for those that are `recorded` already. The caller numbers and
/// dates them.
///
/// A waived one is accepted until its culprits are known. A muted one is open, or it would be
/// forgotten when its mute ends.
pub fn of_run(run: RunId, analysis: &Analysis, recorded: &Recorded) -> Vec<Finding> {
    let info = &analysis.data.info;
    let new =
        analysis.rows().filter(|(_, row)| row.is_worse() && !recorded.contains_key(&row.case));
    let finding = |(key, row): (CaseKey, &VerdictRow)| {
        let effect = Effect::of(key, row);
        let mut finding = Finding {
            suite: info.suite.clone(),
            size: info.size,
            seed: info.seed,
            base_commit: info.base_commit.clone(),
            head_commit: info.head_commit.clone(),
            good_commit: info.base_commit.clone(),
            run,
            last_run: run,
            last_verdict: row.verdict,
            last_change: effect.change,
            effect,
            ..Finding::default()
        };
        if row.waiver.is_some() {
            let waivers = waived::of_case(analysis, row.case).into_iter();
            let widest = waivers.max_by(|a, b| a.up_to.total_cmp(&b.up_to));
            waived::accept(&mut finding, widest.as_slice());
        }
        finding
    };
    new.map(finding).collect()
}

/// Gives a finding its culprits, oldest first.
pub fn blame(finding: &mut Finding, culprits: &[&Culprit]) {
    finding.culprits = culprits.iter().map(|culprit| culprit.name()).collect();
    finding.causes =
        culprits.iter().map(|&it| Culprit { cases: Vec::new(), ..it.clone() }).collect();
}

/// By the index of a case that is worse in a run: the findings that record that, oldest first.
pub type Recorded<'a> = BTreeMap<usize, Vec<&'a Finding>>;

/// A finding records a case if it is from the same base or tip, as after a night that was cut short.
/// Otherwise several may do so together, if their culprits are among the run's `commits`.
fn recorded<'a>(analysis: &Analysis, known: &'a [Finding], commits: &[String]) -> Recorded<'a> {
    let info = &analysis.data.info;
    let mut by_key = BTreeMap::<&CaseKey, Vec<&Finding>>::new();
    // What a toolchain did is no part of what a commit does.
    for finding in
        known.iter().filter(|it| !it.blames_toolchain() || it.run.to_string() == info.run)
    {
        by_key.entry(&finding.effect.key).or_default().push(finding);
    }
    let is_alike =
        |it: &Finding| it.base_commit == info.base_commit || it.head_commit == info.head_commit;
    let is_within = |it: &&Finding| {
        matches!(it.state, FindingState::Open | FindingState::Accepted)
            && it.blamed().iter().all(|culprit| commits.iter().any(|it| it == culprit.on_branch()))
    };
    let worse = analysis.rows().filter(|(_, row)| row.is_worse());
    let recorded = worse.filter_map(|(key, row)| {
        let margin = analysis.data.cases[row.case].policy.smallest_effect;
        let own = by_key.get(&key)?.iter().copied();
        if let Some(alike) = own.clone().rfind(|it| is_alike(it) && accounts_for(it, row, margin)) {
            return Some((row.case, vec![alike]));
        }
        let within = Vec::from_iter(own.filter(is_within));
        add_up_to(&within, row, margin).then_some((row.case, within))
    });
    recorded.collect()
}

/// Whether what `findings` found is all that `row` shows, give or take `margin` for each.
fn add_up_to(findings: &[&Finding], row: &VerdictRow, margin: f64) -> bool {
    let changes = findings.iter().map(|it| it.effect.change);
    if row.verdict != Verdict::Regressed {
        return changes.into_iter().any(|change| change.is_none());
    }
    let found = changes.flatten().map(|change| (change + margin).ln_1p()).reduce(|a, b| a + b);
    let least = row.metric_change.or(row.change_low).or(row.change);
    least.zip(found).is_some_and(|(least, found)| least.ln_1p() <= found)
}

/// An open finding is measured again, whatever becomes of its case. An accepted one is not, so it
/// accounts only for what was accepted, give or take `margin`.
fn accounts_for(finding: &Finding, row: &VerdictRow, margin: f64) -> bool {
    match finding.state {
        FindingState::Open => true,
        FindingState::Accepted => add_up_to(&[finding], row, margin),
        FindingState::Fixed | FindingState::Removed => false,
    }
}

/// A run of a night's tip against the last good commit of some findings.
pub struct Recheck {
    run: RunId,
    spec: Spec,
    cases: BTreeSet<String>,
    outcome: Outcome,
    /// By a finding's key: the case's id at the tip, and its verdict.
    rows: BTreeMap<CaseKey, (String, VerdictRow)>,
}

impl Recheck {
    pub fn new(run: RunId, spec: Spec, analysis: &Analysis) -> Recheck {
        let with_id = |row: &VerdictRow| (analysis.data.cases[row.case].case.clone(), row.clone());
        Recheck {
            run,
            cases: spec.cases.iter().map(|pair| pair.head.clone()).collect(),
            outcome: Outcome::of(analysis, &spec),
            rows: requested_rows(analysis, &spec)
                .into_iter()
                .map(|(key, row)| (key, with_id(row)))
                .collect(),
            spec,
        }
    }

    /// Does nothing to a finding that the run did not measure. `failing` is what failed at the tip in
    /// the night's run of the whole suite.
    pub fn apply(
        &self,
        finding: &mut Finding,
        known: &[Finding],
        failing: &BTreeSet<CaseKey>,
        now: Millis,
    ) {
        let spec = &self.spec;
        let artifact = spec.base_built.as_ref().map_or("", |built| &built.artifact);
        if (&finding.good_commit, finding.size, finding.seed, &*finding.good_artifact)
            != (&spec.base_commit, spec.size, spec.seed, artifact)
        {
            return;
        }
        let key = &finding.effect.key;
        let arch = &key.platform.arch;
        if !self.cases.contains(&key.case)
            || !spec.archs.contains(arch)
            || self.outcome.problem(arch).is_some()
        {
            return;
        }
        let found = finding.effect.change;
        match self.rows.get(key) {
            Some((id, row)) => {
                finding.effect.key.case.clone_from(id);
                // It passes alone, but its failure needs another case in the same process.
                if found.is_none()
                    && row.head_failures == 0
                    && failing.contains(&finding.effect.key)
                {
                    return;
                }
                finding.state = match finding.effect.metric {
                    Some(_) if matches!(row.verdict, Verdict::Unchanged | Verdict::Improved) => {
                        FindingState::Fixed
                    }
                    _ if is_left_with_accepted(finding, row, known) => FindingState::Fixed,
                    _ => state_after(found, row),
                };
                (finding.last_verdict, finding.last_change) = (row.verdict, row.worsening());
                // A case that works again, but slowly, is from now on a slowdown to be ruled out.
                if found.is_none() && row.verdict == Verdict::Regressed {
                    finding.effect = Effect::of(finding.effect.key.clone(), row);
                }
            }
            None if self.outcome.reading(key) == Some(Reading::Absent) => {
                finding.state = FindingState::Removed;
                (finding.last_verdict, finding.last_change) = (Verdict::Removed, None);
            }
            None => return,
        }
        finding.last_run = self.run;
        finding.closed_unix_ms = (finding.state != FindingState::Open).then_some(now);
    }
}

/// Whether slowdowns that came after the finding, and were accepted, are all that `row` shows. What is
/// left without them must be less than half of what was found.
fn is_left_with_accepted(finding: &Finding, row: &VerdictRow, known: &[Finding]) -> bool {
    let later = known.iter().filter(|it| {
        it.state == FindingState::Accepted
            && it.night > finding.night
            && it.base_commit != finding.base_commit
            && it.effect.key == finding.effect.key
            && it.effect.metric.is_none()
            && !it.blames_toolchain()
    });
    let accepted: f64 = later.filter_map(|it| it.effect.change).map(f64::ln_1p).sum();
    let is_of_time = finding.effect.metric.is_none() && row.metric_change.is_none();
    let (Some(found), Some(high)) = (finding.effect.change, row.change_high) else { return false };
    is_of_time && accepted > 0.0 && high.ln_1p() - accepted < found.ln_1p() / 2.0
}

/// `found` is the finding's change, or `None` for a broken case.
fn state_after(found: Option<f64>, row: &VerdictRow) -> FindingState {
    // `unchanged` rules out only the resolution, and a finding can be smaller than that.
    let is_ruled_out = |found| row.change_high.is_some_and(|high| high < found);
    match (row.verdict, found) {
        (Verdict::Removed, _) => FindingState::Removed,
        (Verdict::Regressed | Verdict::Broken, _) => FindingState::Open,
        (Verdict::Unchanged | Verdict::Improved, Some(found)) if is_ruled_out(found) => {
            FindingState::Fixed
        }
        (_, None) if row.head_ns.is_some() && (row.head_failures == 0 || row.base_failures > 0) => {
            FindingState::Fixed
        }
        _ => FindingState::Open,
    }
}

impl Nightly {
    /// Which of a run's worse cases the `known` findings have already.
    pub(super) async fn recorded<'a>(
        &self,
        analysis: &Analysis,
        known: &'a [Finding],
    ) -> Result<Recorded<'a>> {
        if !analysis.verdicts.iter().any(VerdictRow::is_worse) {
            return Ok(Recorded::new());
        }
        let info = &analysis.data.info;
        let (_, repository) = self.runs.suite(&info.suite)?;
        // The repository may have lost the base.
        let commits = repository.first_parents(Some(&info.base_commit), &info.head_commit).await;
        Ok(recorded(analysis, known, &commits.unwrap_or_default()))
    }

    /// Oldest first. An empty name means every suite.
    pub async fn findings(&self, suite: &str, state: Option<FindingState>) -> Result<Vec<Finding>> {
        let suite = self.runs.suite_or_all(suite)?;
        let read = self.runs.read(move |store| {
            let mut findings = store.findings(suite.as_deref(), state)?;
            // The first release kept a finding's run and its culprits' subjects only with its night.
            for finding in findings.iter_mut().filter(|finding| finding.run == 0) {
                let night = store.night(finding.night)?.status;
                finding.run = night.runs.first().copied().unwrap_or(finding.last_run);
                let own = night.culprits.iter().filter(|it| finding.culprits.contains(&it.name()));
                let own = Vec::from_iter(own);
                blame(finding, &own);
            }
            Ok(findings)
        });
        read.await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_accepted_finding_accounts_for_nothing_worse() {
        let effect = Effect::new(CaseKey::default(), Some(0.05));
        let accepted = Finding { state: FindingState::Accepted, effect, ..Finding::default() };
        let row =
            |verdict, low| VerdictRow { verdict, change_low: Some(low), ..Default::default() };
        assert!(accounts_for(&accepted, &row(Verdict::Regressed, 0.052), 0.005));
        assert!(!accounts_for(&accepted, &row(Verdict::Regressed, 0.07), 0.005));
        assert!(!accounts_for(&accepted, &row(Verdict::Broken, 0.0), 0.005));
    }

    #[test]
    fn a_finding_closes_only_on_evidence() {
        let after = |found, verdict, change_high, head_ns| {
            let row = VerdictRow {
                verdict,
                change_high,
                base_ns: Some(1.0),
                head_ns,
                ..Default::default()
            };
            state_after(found, &row)
        };
        let (slower, timed) = (Some(0.015), Some(1.0));
        assert_eq!(after(slower, Verdict::Unchanged, Some(0.004), timed), FindingState::Fixed);
        assert_eq!(after(slower, Verdict::Unchanged, Some(0.019), timed), FindingState::Open);
        assert_eq!(after(slower, Verdict::Inconclusive, Some(0.01), timed), FindingState::Open);
        assert_eq!(after(slower, Verdict::Broken, None, None), FindingState::Open);
        assert_eq!(after(None, Verdict::Inconclusive, Some(0.1), timed), FindingState::Fixed);
        assert_eq!(after(None, Verdict::Regressed, Some(0.1), timed), FindingState::Open);
        assert_eq!(after(None, Verdict::Unsupported, None, None), FindingState::Open);
        assert_eq!(after(None, Verdict::Removed, None, None), FindingState::Removed);
    }
}
