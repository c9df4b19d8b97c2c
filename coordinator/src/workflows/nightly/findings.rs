//! Findings: opened by a night, measured by the nights after it, and closed by a fix or a person.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use primfleet_analysis::Analysis;
use primfleet_model::{
    CaseKey, Culprit, Effect, Finding, FindingState, Millis, RunId, Verdict, VerdictRow,
};
use primfleet_proto::journal::Spec;

use super::{
    Nightly,
    overlap::{Range, Recorded},
    waived,
};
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
    finding.causes = culprits.iter().copied().map(without_cases).collect();
}

/// A culprit as a finding keeps it.
pub fn without_cases(culprit: &Culprit) -> Culprit {
    Culprit { cases: Vec::new(), ..culprit.clone() }
}

/// A run of a night's tip against the last good commit of some findings.
pub struct Recheck {
    run: RunId,
    spec: Spec,
    range: Range,
    cases: BTreeSet<String>,
    outcome: Outcome,
    /// By a finding's key: the case's id at the tip, and its verdict.
    rows: BTreeMap<CaseKey, (String, VerdictRow)>,
}

impl Recheck {
    pub fn new(run: RunId, spec: Spec, range: Range, analysis: &Analysis) -> Recheck {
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
            range,
        }
    }

    /// Does nothing to a finding that the run did not measure. `failing` is what failed at the tip in
    /// the night's run of the whole suite, and `all` are the night's rechecks.
    pub fn apply(
        &self,
        finding: &mut Finding,
        known: &[Finding],
        all: &[Recheck],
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
                    _ if self.is_left_with_others(finding, row, known, all) => FindingState::Fixed,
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

    /// Whether slowdowns with other causes are all that `row` shows. What is left without them must
    /// be less than half of what was found, either way: if `row` shows much less, one of them has
    /// been undone.
    fn is_left_with_others(
        &self,
        finding: &Finding,
        row: &VerdictRow,
        known: &[Finding],
        all: &[Recheck],
    ) -> bool {
        // Findings from one base can count the same slowdown.
        let accepted = known.iter().filter(|it| {
            it.state == FindingState::Accepted
                && (it.base_commit != finding.base_commit || finding.blames_toolchain())
        });
        let mut others = self.range.log_slowdown(&finding.effect.key, accepted);
        if finding.blames_toolchain() {
            // Both sides of a commit's recheck have one toolchain, so it shows only what commits did.
            let of_commits = all.iter().filter(|it| {
                it.spec.base_built.is_none()
                    && (it.spec.size, it.spec.seed) == (finding.size, finding.seed)
                    && self.range.reaches(&it.spec.base_commit)
            });
            let rows = of_commits.filter_map(|it| it.rows.get(&finding.effect.key));
            let least = rows.filter_map(|(_, row)| row.change_low).map(f64::ln_1p);
            others = least.fold(others, f64::max);
        }
        let is_of_time = finding.effect.metric.is_none() && row.metric_change.is_none();
        let (Some(found), Some(high)) = (finding.effect.change, row.change_high) else {
            return false;
        };
        is_of_time && others > 0.0 && (high.ln_1p() - others).abs() < found.ln_1p() / 2.0
    }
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
