//! Which of a night's findings its waivers cover.
//!
//! A night's run spans many changes, and applies all of their waivers to the sum. Bisection tells
//! the changes apart, so each culprit is then held to the waivers of its own commits.

use primfleet_analysis::Analysis;
use primfleet_model::{Finding, FindingState, Waiver};

use super::overlap::Recorded;

/// One culprit's part in a finding.
pub struct Step<'a> {
    /// One commit of the branch, or a range that bisection could not narrow.
    pub commits: &'a [String],
    /// `None` for a case that broke.
    pub change: Option<f64>,
}

/// The waivers of a run that name the case with this index.
pub fn of_case(analysis: &Analysis, case: usize) -> Vec<&Waiver> {
    let ids = analysis.data.cases[case].ids();
    analysis.data.info.gate.waivers.iter().filter(|waiver| waiver.covers(&ids)).collect()
}

/// Whether a waiver accepted it, as opposed to a person.
pub fn is_waived(finding: &Finding) -> bool {
    finding.state == FindingState::Accepted && !finding.waived_commits.is_empty()
}

pub fn accept(finding: &mut Finding, waivers: &[&Waiver]) {
    finding.state = FindingState::Accepted;
    finding.reason = Vec::from_iter(waivers.iter().map(|waiver| waiver.text())).join("; ");
    finding.waived_commits = waivers.iter().flat_map(|waiver| waiver.commits.clone()).collect();
}

pub fn reopen(finding: &mut Finding) {
    (finding.state, finding.closed_unix_ms) = (FindingState::Open, None);
    finding.reason.clear();
    finding.waived_commits.clear();
}

/// The waivers that between them allow a slowdown of `total`, made of `steps`; `None` if they do not.
pub fn allowing<'a>(total: f64, steps: &[Step], waivers: &[&'a Waiver]) -> Option<Vec<&'a Waiver>> {
    // Each waiver in use, with the ratio of times that its steps make: a rebased change can be
    // several culprits, which share its allowance.
    let mut used: Vec<(&Waiver, f64)> = Vec::new();
    for step in steps {
        let own = waivers.iter().filter(|it| it.commits.iter().any(|c| step.commits.contains(c)));
        let widest = *own.max_by(|a, b| a.up_to.total_cmp(&b.up_to))?;
        let ratio = 1.0 + step.change?;
        match used.iter_mut().find(|(waiver, _)| *waiver == widest) {
            Some((_, so_far)) => *so_far *= ratio,
            None => used.push((widest, ratio)),
        }
    }
    let each_fits = used.iter().all(|(waiver, ratio)| *ratio <= 1.0 + waiver.up_to);
    // A search that stopped early may have missed a step.
    let all_fit = 1.0 + total <= used.iter().map(|(waiver, _)| 1.0 + waiver.up_to).product();
    (each_fits && all_fit).then(|| used.into_iter().map(|(waiver, _)| waiver).collect())
}

/// Makes the rows of a run of `night` agree with their findings on what is waived or accepted. Returns
/// how many lose a waiver.
pub fn revise(analysis: &mut Analysis, recorded: &Recorded, night: u64) -> usize {
    let mut lost = 0;
    for (&case, findings) in recorded {
        let row = &mut analysis.verdicts[case];
        let reasons = || Vec::from_iter(findings.iter().map(|it| it.reason.as_str())).join("; ");
        let was_accepted = |it: &&Finding| it.state == FindingState::Accepted && it.night < night;
        if row.waiver.is_some() {
            if findings.iter().any(|it| it.state == FindingState::Open) {
                (row.waiver, row.fails_run) = (None, !row.muted);
                row.reason += "; but that waiver does not cover the culprit";
                lost += 1;
            }
        } else if findings.iter().all(|it| is_waived(it)) {
            (row.waiver, row.fails_run) = (Some(reasons()), false);
            row.reason += "; but each culprit is within its own waiver";
        } else if findings.iter().all(was_accepted) {
            (row.waiver, row.fails_run) = (Some(reasons()), false);
            row.reason += "; but an earlier night found that, and it was accepted";
        }
    }
    lost
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Commits are letters. Each waiver and each step is some commits and an amount.
    fn is_allowed(total: f64, steps: &[(&str, f64)], waivers: &[(&str, f64)]) -> bool {
        let commits = |letters: &str| Vec::from_iter(letters.chars().map(String::from));
        let waivers = waivers.iter().map(|&(letters, up_to)| Waiver {
            commits: commits(letters),
            up_to,
            ..Waiver::default()
        });
        let ranges = Vec::from_iter(steps.iter().map(|(letters, _)| commits(letters)));
        let steps =
            ranges.iter().zip(steps).map(|(commits, step)| Step { commits, change: Some(step.1) });
        allowing(total, &Vec::from_iter(steps), &Vec::from_iter(&Vec::from_iter(waivers))).is_some()
    }

    #[test]
    fn each_culprit_is_held_to_the_waivers_of_its_own_commits() {
        let two_steps = [("a", 0.08), ("b", 0.08)];
        assert!(is_allowed(0.166, &two_steps, &[("a", 0.1), ("b", 0.1)]));
        assert!(!is_allowed(0.166, &two_steps, &[("a", 0.2)]));
        assert!(!is_allowed(0.166, &two_steps, &[("ab", 0.1)]));
        assert!(!is_allowed(0.3, &[("a", 0.3)], &[("a", 0.03), ("b", 0.5)]));
        assert!(!is_allowed(0.12, &[("a", 0.08)], &[("a", 0.1), ("b", 0.5)]));
        assert!(is_allowed(0.08, &[("abc", 0.08)], &[("a", 0.1)]));
        assert!(!is_allowed(0.08, &[("bc", 0.08)], &[("a", 0.1)]));
    }
}
