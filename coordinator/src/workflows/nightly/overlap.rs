//! What a comparison shows that other findings have already.
//!
//! A run against an older commit spans the culprits of earlier findings. Each slowdown is to have one
//! finding, of its own size and with its own culprits.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use primfleet_analysis::{Analysis, model::RunInfo};
use primfleet_model::{CaseKey, Culprit, Finding, FindingState, Verdict, VerdictRow};

use super::Nightly;

/// The commits of the branch that a run's head has and its base lacks.
pub struct Range {
    base: String,
    /// Oldest first.
    commits: Vec<String>,
}

impl Nightly {
    /// It is empty if the repository has lost the base.
    pub(super) async fn range(&self, run: &RunInfo) -> Result<Range> {
        let (_, repository) = self.runs.suite(&run.suite)?;
        let commits = repository.first_parents(Some(&run.base_commit), &run.head_commit).await;
        Ok(Range { base: run.base_commit.clone(), commits: commits.unwrap_or_default() })
    }
}

impl Range {
    pub fn position(&self, commit: &str) -> Option<usize> {
        self.commits.iter().position(|it| it == commit)
    }

    /// Whether `commit` is the base, or in the range.
    pub fn reaches(&self, commit: &str) -> bool {
        commit == self.base || self.position(commit).is_some()
    }

    /// Whether every commit that may be the culprit is in the range.
    fn holds(&self, culprit: &Culprit) -> bool {
        let is_one_step = culprit.reason.is_empty() || !culprit.merge.is_empty();
        self.position(culprit.on_branch()).is_some()
            && (is_one_step || self.reaches(&culprit.good_commit))
    }

    /// The logarithm of the ratio of times that those of `findings` make which lie wholly in the range.
    pub fn log_slowdown<'a>(
        &self,
        key: &CaseKey,
        findings: impl Iterator<Item = &'a Finding>,
    ) -> f64 {
        let own = findings.filter(|it| {
            it.effect.key == *key
                && it.effect.metric.is_none()
                && !it.blames_toolchain()
                && it.blamed().iter().all(|culprit| self.holds(culprit))
        });
        own.filter_map(|it| it.effect.change).map(f64::ln_1p).sum()
    }

    /// Leaves a new finding the part of its slowdown that no `known` finding has.
    pub fn take_off_known(&self, new: &mut Finding, known: &[Finding]) {
        let others = self.log_slowdown(&new.effect.key, known.iter().filter(|it| stands(it)));
        if let (Some(change), None) = (&mut new.effect.change, &new.effect.metric)
            && others > 0.0
        {
            *change = (change.ln_1p() - others).exp_m1();
        }
    }
}

/// Whether its slowdown is still there.
fn stands(finding: &Finding) -> bool {
    matches!(finding.state, FindingState::Open | FindingState::Accepted)
}

/// Leaves each commit only the cases that it is not yet blamed for, by `earlier` findings or by a
/// culprit before it. One that is left with none goes.
pub fn drop_known_culprits<'a>(
    culprits: &mut Vec<Culprit>,
    earlier: impl Iterator<Item = &'a Finding>,
) {
    let mut blamed = BTreeSet::new();
    for finding in earlier.filter(|it| stands(it)) {
        blamed.extend(finding.culprits.iter().map(|it| (it.clone(), finding.effect.key.clone())));
    }
    culprits.retain_mut(|culprit| {
        let name = culprit.name();
        if culprit.change.is_empty() {
            culprit.cases.retain(|effect| blamed.insert((name.clone(), effect.key.clone())));
        }
        !culprit.cases.is_empty()
    });
}

/// By the index of a case that is worse in a run: the findings that record that, oldest first.
pub type Recorded<'a> = BTreeMap<usize, Vec<&'a Finding>>;

/// A finding records a case if it is from the same base, as after a night that was cut short, or from
/// an earlier base to the same tip. Otherwise several may do so together, if their culprits are in
/// the run's `range`.
pub fn recorded<'a>(analysis: &Analysis, known: &'a [Finding], range: &Range) -> Recorded<'a> {
    let info = &analysis.data.info;
    let mut by_key = BTreeMap::<&CaseKey, Vec<&Finding>>::new();
    // What a toolchain did is no part of what a commit does.
    for finding in
        known.iter().filter(|it| !it.blames_toolchain() || it.run.to_string() == info.run)
    {
        by_key.entry(&finding.effect.key).or_default().push(finding);
    }
    let is_alike = |it: &Finding| {
        it.base_commit == info.base_commit
            || (it.head_commit == info.head_commit && range.position(&it.base_commit).is_none())
    };
    let is_within = |it: &&Finding| {
        stands(it)
            && it.blamed().iter().all(|culprit| range.position(culprit.on_branch()).is_some())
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

#[cfg(test)]
mod tests {
    use primfleet_model::Effect;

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
}
