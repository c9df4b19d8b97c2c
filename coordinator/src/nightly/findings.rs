//! Findings: opened by a night, measured by the nights after it, and closed by a fix or a person.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use primfleet_analysis::{Analysis, Verdict, VerdictRow};
use primfleet_proto::{AcceptRequest, Finding, journal::Spec};

use super::wall_clock;
use crate::{
    bisect::outcome::{CaseOn, Course, Outcome, Reading},
    coordinator::Coordinator,
    refusal::Refusal,
    scheduler::Millis,
};

pub const OPEN: &str = "open";
const FIXED: &str = "fixed";
const REMOVED: &str = "removed";
const ACCEPTED: &str = "accepted";

const LONGEST_REASON: usize = 1000;
/// Git's own least abbreviation.
const SHORTEST_HASH: usize = 4;

pub fn case_of(finding: &Finding) -> CaseOn {
    CaseOn::of_effect(&finding.effect.clone().unwrap_or_default())
}

/// The cases that fail a run, but for those that `known` has from the same base or tip, as after
/// a night that was cut short. The caller numbers and dates them.
pub fn of_run(run: u64, Analysis { data, verdicts }: &Analysis, known: &[Finding]) -> Vec<Finding> {
    let info = &data.info;
    let repeats = known.iter().filter(|finding| {
        [OPEN, ACCEPTED].contains(&finding.state.as_str())
            && (finding.base_commit == info.base_commit || finding.head_commit == info.head_commit)
    });
    let repeats: BTreeSet<CaseOn> = repeats.map(case_of).collect();
    // What differs between a commit and itself is the fleet's noise.
    let failing =
        verdicts.iter().filter(|row| row.fails_run() && info.base_commit != info.head_commit);
    let new = failing.filter_map(|row| {
        let on = Some(CaseOn::of_row(data, row)).filter(|on| !repeats.contains(on))?;
        let change = row.change.filter(|_| row.verdict == Verdict::Regressed);
        Some(Finding {
            suite: info.suite.clone(),
            effect: Some(on.effect(change)),
            size: info.size,
            seed: info.seed,
            base_commit: info.base_commit.clone(),
            head_commit: info.head_commit.clone(),
            good_commit: info.base_commit.clone(),
            state: OPEN.into(),
            last_run: run,
            last_verdict: row.verdict.name().into(),
            last_change: change,
            ..Finding::default()
        })
    });
    new.collect()
}

/// A run of a night's tip against the last good commit of some findings.
pub struct Recheck {
    run: u64,
    spec: Spec,
    cases: BTreeSet<String>,
    outcome: Outcome,
    rows: BTreeMap<CaseOn, VerdictRow>,
}

impl Recheck {
    pub fn new(run: u64, mut spec: Spec, analysis: &Analysis) -> Recheck {
        let rows = analysis.verdicts.iter();
        Recheck {
            run,
            cases: spec.cases.drain(..).map(|pair| pair.head).collect(),
            spec,
            outcome: Outcome::of(analysis),
            rows: rows.map(|row| (CaseOn::of_row(&analysis.data, row), row.clone())).collect(),
        }
    }

    /// Does nothing to a finding that the run did not measure.
    pub fn apply(&self, finding: &mut Finding, now: Millis) {
        let spec = &self.spec;
        if (&finding.good_commit, finding.size, finding.seed)
            != (&spec.base_commit, spec.size, spec.seed)
        {
            return;
        }
        let on = case_of(finding);
        let arch = &on.platform.arch;
        if !self.cases.contains(&on.case)
            || !spec.archs.contains(arch)
            || self.outcome.course(arch) != Course::Complete
        {
            return;
        }
        let row = self.rows.get(&on);
        if row.is_none() && self.outcome.reading(&on) != Some(Reading::Absent) {
            return;
        }
        let found = finding.effect.as_ref().and_then(|effect| effect.change);
        let verdict = row.map_or(Verdict::Removed, |row| row.verdict);
        finding.state = row.map_or(REMOVED, |row| state_after(found, row)).into();
        finding.closed_unix_ms = (finding.state != OPEN).then_some(now);
        (finding.last_run, finding.last_verdict) = (self.run, verdict.name().into());
        finding.last_change = row.and_then(|row| row.change);
        // A case that works again, but slowly, is from now on a slowdown to be ruled out.
        if found.is_none() && verdict == Verdict::Regressed {
            finding.effect = Some(on.effect(finding.last_change));
        }
    }
}

/// `found` is the finding's change, or `None` for a broken case.
fn state_after(found: Option<f64>, row: &VerdictRow) -> &'static str {
    // `unchanged` rules out only the resolution, and a finding can be smaller than that.
    let is_ruled_out = |found| row.change_high.is_some_and(|high| high < found);
    match (row.verdict, found) {
        (Verdict::Removed, _) => REMOVED,
        (Verdict::Regressed | Verdict::Broken, _) => OPEN,
        (Verdict::Unchanged | Verdict::Improved, Some(found)) if is_ruled_out(found) => FIXED,
        (_, None) if row.head_ns.is_some() => FIXED,
        _ => OPEN,
    }
}

impl Coordinator {
    /// Oldest first. An empty name means every suite.
    pub async fn open_findings(&self, suite: &str) -> Result<Vec<Finding>> {
        self.findings(suite, Some(OPEN)).await
    }

    pub async fn findings(&self, suite: &str, state: Option<&'static str>) -> Result<Vec<Finding>> {
        let suite = self.suite_or_all(suite)?;
        self.dispatcher.call(move |core| core.store().findings(suite.as_deref(), state)).await
    }

    /// Closes all of the findings, or none.
    pub async fn accept(&self, request: AcceptRequest) -> Result<Vec<Finding>> {
        let reason = request.reason.trim().to_owned();
        if reason.is_empty() || reason.chars().count() > LONGEST_REASON {
            bail!(Refusal::BadInput(format!("give a reason, of 1 to {LONGEST_REASON} characters")));
        }
        let (ids, hash) = (request.findings, request.culprit.trim().to_lowercase());
        if ids.is_empty() == hash.is_empty() {
            bail!(Refusal::bad_input("name either findings or a culprit"));
        }
        let now = wall_clock();
        let accept = self.dispatcher.call(move |core| {
            let store = core.store();
            let mut findings: Vec<Finding> = if ids.is_empty() {
                of_culprit(store.findings(None, Some(OPEN))?, &hash)?
            } else {
                let ids = BTreeSet::from_iter(ids).into_iter();
                ids.map(|id| store.finding(id)).collect::<Result<_>>()?
            };
            if let Some(Finding { finding, state, .. }) = findings.iter().find(|f| f.state != OPEN)
            {
                bail!(Refusal::BadInput(format!("finding {finding} is already {state}")));
            }
            for finding in &mut findings {
                (finding.state, finding.reason) = (ACCEPTED.into(), reason.clone());
                finding.closed_unix_ms = Some(now);
                store.save_finding(finding)?;
            }
            Ok(findings)
        });
        accept.await
    }
}

/// The findings whose only culprit is the commit, or the range that ends at it. One that has
/// another culprit too is not explained by accepting this one.
fn of_culprit(mut findings: Vec<Finding>, hash: &str) -> Result<Vec<Finding>> {
    let last = |finding: &Finding| match &finding.culprits[..] {
        [only] => only.rsplit("..").next().map(str::to_owned),
        _ => None,
    };
    findings.retain(|finding| last(finding).is_some_and(|commit| commit.starts_with(hash)));
    let commits: BTreeSet<_> = findings.iter().map(last).collect();
    if hash.len() < SHORTEST_HASH || commits.len() > 1 {
        bail!(Refusal::BadInput(format!("`{hash}` is too short to name one culprit")));
    }
    if findings.is_empty() {
        bail!(Refusal::NotFound(format!("no open finding has `{hash:.80}` as its only culprit")));
    }
    Ok(findings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finding_closes_only_on_evidence() {
        let after = |found, verdict, change_high, head_ns| {
            let row = VerdictRow {
                case: 0,
                verdict,
                reason: String::new(),
                change: None,
                change_low: None,
                change_high,
                base_ns: Some(1.0),
                head_ns,
                rounds: 5,
                broken_in_base: false,
            };
            state_after(found, &row)
        };
        let (slower, timed) = (Some(0.015), Some(1.0));
        assert_eq!(after(slower, Verdict::Unchanged, Some(0.004), timed), FIXED);
        assert_eq!(after(slower, Verdict::Unchanged, Some(0.019), timed), OPEN);
        assert_eq!(after(slower, Verdict::Inconclusive, Some(0.01), timed), OPEN);
        assert_eq!(after(slower, Verdict::Broken, None, None), OPEN);
        assert_eq!(after(None, Verdict::Inconclusive, Some(0.1), timed), FIXED);
        assert_eq!(after(None, Verdict::Regressed, Some(0.1), timed), OPEN);
        assert_eq!(after(None, Verdict::Unsupported, None, None), OPEN);
        assert_eq!(after(None, Verdict::Removed, None, None), REMOVED);
    }
}
