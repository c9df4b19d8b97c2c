//! The commit at which a case was last known to be good, and what the nights have seen since.
//!
//! A night compares its tip only with the night before. So each case's changes are added up, and the
//! sum never goes below zero, as in a CUSUM chart. A sum that grows, or a night that cannot rule out a
//! slowdown, leads to a direct comparison with the reference. Only that can open a finding.

use serde::Serialize;
use strum::{Display, EnumString, IntoStaticStr};

use crate::{CaseKey, Finding, FindingState, Platform, Policy, Verdict, VerdictRow};

/// The part of a case's resolution at which its sum is worth a direct comparison.
const SUSPECT: f64 = 0.75;
/// About how many standard errors a verdict's interval reaches to each side.
const INTERVAL_ERRORS: f64 = 2.4;

/// Why a reference is where it is.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Display, EnumString, IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ReferenceReason {
    /// A night first measured the case there.
    #[default]
    First,
    Improved,
    Accepted,
    /// The one before is lost, no longer builds, or no longer runs the case.
    Unusable,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Reference {
    pub case: String,
    pub arch: String,
    pub model: String,
    pub partition: String,
    pub commit: String,
    pub reason: ReferenceReason,
    /// The night that put it there.
    pub night: u64,
    /// For `Accepted`: the finding, and where the reference was before.
    pub finding: u64,
    pub previous_commit: String,
    /// The sum, as a logarithm of head time / base time, and its variance.
    pub slowdown: f64,
    pub variance: f64,
    /// The last commit that the sum takes in.
    pub summed_to: String,
    /// Some night since the last direct comparison could not rule out a slowdown.
    pub uncleared: bool,
    /// Why it was at `previous_commit`, and since which night.
    pub previous_reason: ReferenceReason,
    pub previous_night: u64,
}

impl Reference {
    pub fn first(CaseKey { case, platform }: CaseKey, commit: &str, night: u64) -> Reference {
        let Platform { arch, model, partition } = platform;
        let (commit, summed_to) = (commit.to_owned(), commit.to_owned());
        Reference { case, arch, model, partition, commit, summed_to, night, ..Reference::default() }
    }

    pub fn key(&self) -> CaseKey {
        let (arch, model, partition) =
            (self.arch.clone(), self.model.clone(), self.partition.clone());
        CaseKey { case: self.case.clone(), platform: Platform { arch, model, partition } }
    }

    pub fn move_to(&mut self, commit: &str, reason: ReferenceReason, night: u64) {
        *self = Reference { reason, ..Reference::first(self.key(), commit, night) };
    }

    /// Takes in a night's comparison of `tip` with `base`. While the case `has_finding`, a speed-up may
    /// be only part of a fix.
    pub fn add_night(
        &mut self,
        row: &VerdictRow,
        policy: Policy,
        [base, tip]: [&str; 2],
        night: u64,
        has_finding: bool,
    ) {
        if self.summed_to == tip {
            return;
        }
        // The commits between the two were never compared.
        if self.summed_to != base {
            self.lose_track();
        }
        self.summed_to = tip.to_owned();
        let Some((change, high, variance)) = estimate(row) else { return self.lose_track() };
        let is_past_reference = !self.uncleared && !has_finding && self.slowdown + high < 0.0;
        if row.verdict == Verdict::Improved && is_past_reference {
            return self.move_to(tip, ReferenceReason::Improved, night);
        }
        self.slowdown = (self.slowdown + change).max(0.0);
        self.variance += variance;
        self.uncleared |= high >= policy.resolution.ln_1p() || row.verdict == Verdict::Improved;
    }

    /// Takes in a direct comparison of `tip` with the reference.
    pub fn add_direct(&mut self, row: &VerdictRow, policy: Policy, tip: &str, night: u64) {
        match (row.verdict, estimate(row)) {
            (Verdict::Improved, _) => self.move_to(tip, ReferenceReason::Improved, night),
            (_, Some((change, high, variance))) => {
                (self.slowdown, self.variance) = (change.max(0.0), variance);
                self.uncleared = high >= policy.resolution.ln_1p();
            }
            // Head has a time, and it cannot be compared with any of the reference's.
            _ if row.head_ns.is_some() && (row.base_ns.is_none() || row.rounds > 1) => {
                self.move_to(tip, ReferenceReason::Unusable, night);
            }
            _ => {}
        }
    }

    /// Follows what people have decided of one of the case's findings. Doing so again changes nothing.
    pub fn follow(&mut self, finding: &Finding) {
        let is_accepted = finding.state == FindingState::Accepted;
        if self.finding == finding.finding && !is_accepted {
            self.commit = std::mem::take(&mut self.previous_commit);
            (self.reason, self.night) = (self.previous_reason, self.previous_night);
            (self.finding, self.previous_reason, self.previous_night) = Default::default();
            let of_time = finding.effect.change.filter(|_| finding.effect.metric.is_none());
            self.slowdown += of_time.map_or(0.0, f64::ln_1p);
            self.lose_track();
        } else if is_accepted
            && finding.night >= self.night
            && finding.finding > self.finding
            && !finding.blames_toolchain()
            // A broken case has no time there to compare with.
            && finding.effect.change.is_some()
        {
            let before = self.clone();
            self.move_to(&finding.head_commit, ReferenceReason::Accepted, finding.night);
            (self.finding, self.previous_commit) = (finding.finding, before.commit);
            (self.previous_reason, self.previous_night) = (before.reason, before.night);
            // The case may have got slower still while the finding was open.
            if before.summed_to != finding.head_commit {
                self.summed_to = before.summed_to;
                self.lose_track();
            }
        }
    }

    /// The sum no longer says where the case is, so it comes early among the direct comparisons.
    pub fn lose_track(&mut self) {
        (self.uncleared, self.variance) = (true, self.variance + 1.0);
    }

    /// `None` if the case needs no direct comparison. The greatest goes first: sums that are significant,
    /// and then the others by how far they may be.
    pub fn urgency(&self, policy: Policy) -> Option<(bool, f64)> {
        let is_suspect = self.slowdown >= SUSPECT * policy.resolution.ln_1p();
        let error = self.variance.sqrt();
        let how_far = (self.slowdown + error) / policy.resolution;
        (is_suspect || self.uncleared)
            .then_some((is_suspect && self.slowdown >= 2.0 * error, how_far))
    }
}

/// The logarithm of a row's change, the upper end of its interval, and its variance.
fn estimate(row: &VerdictRow) -> Option<(f64, f64, f64)> {
    if row.same_code {
        return Some((0.0, 0.0, 0.0));
    }
    let [change, low, high] = [row.change?, row.change_low?, row.change_high?].map(f64::ln_1p);
    let variance = ((high - low) / 2.0 / INTERVAL_ERRORS).powi(2);
    variance.is_finite().then_some((change, high, variance))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(verdict: Verdict, change: f64, reach: f64) -> VerdictRow {
        let (change_low, change_high) = (Some(change - reach), Some(change + reach));
        VerdictRow {
            verdict,
            change: Some(change),
            change_low,
            change_high,
            ..VerdictRow::default()
        }
    }

    /// Night n compares commit n with commit n - 1.
    fn after(nights: &[VerdictRow]) -> Reference {
        let mut reference = Reference::first(CaseKey::default(), "0", 0);
        for (night, row) in (1..).zip(nights) {
            let commits = [night - 1, night].map(|number: u64| number.to_string());
            reference.add_night(row, Policy::default(), [&commits[0], &commits[1]], night, false);
        }
        reference
    }

    fn is_wanted(reference: &Reference) -> bool {
        reference.urgency(Policy::default()).is_some()
    }

    #[test]
    fn creep_of_any_rate_is_compared_before_it_reaches_the_resolution() {
        for rate in [0.0001, 0.001, 0.007] {
            let nights = |total: f64| {
                vec![row(Verdict::Unchanged, rate, 0.003); (total / rate).ceil() as usize]
            };
            assert!(!is_wanted(&after(&nights(0.007))), "{rate}");
            assert!(is_wanted(&after(&nights(0.016))), "{rate}");
            assert_eq!(after(&nights(0.016)).commit, "0");
        }
    }

    #[test]
    fn only_a_direct_comparison_clears_a_night_in_doubt() {
        let quiet = row(Verdict::Unchanged, 0.0, 0.003);
        let mut reference =
            after(&[row(Verdict::Inconclusive, -0.01, 0.1), quiet.clone(), quiet.clone()]);
        assert!(is_wanted(&reference));
        reference.add_direct(&quiet, Policy::default(), "3", 3);
        assert_eq!((is_wanted(&reference), reference.commit.as_str()), (false, "0"));
        reference.add_night(&quiet, Policy::default(), ["7", "8"], 4, false);
        assert!(is_wanted(&reference), "commits 4 to 7 were never compared");
    }

    #[test]
    fn a_speed_up_moves_it_only_past_what_has_been_lost() {
        let faster = row(Verdict::Improved, -0.012, 0.001);
        assert_eq!(after(std::slice::from_ref(&faster)).commit, "1");
        assert_eq!(after(&[row(Verdict::Regressed, 0.1, 0.001), faster]).commit, "0");
    }

    #[test]
    fn undoing_an_acceptance_brings_back_the_reason_the_night_and_the_slowdown() {
        let nights = [row(Verdict::Improved, -0.1, 0.001), row(Verdict::Regressed, 0.1, 0.001)];
        let before = after(&nights);
        let mut finding =
            Finding { finding: 1, night: 2, head_commit: "2".into(), ..Finding::default() };
        finding.effect.change = Some(0.1);
        let mut reference = before.clone();
        for state in [FindingState::Accepted, FindingState::Open] {
            reference.follow(&Finding { state, ..finding.clone() });
        }
        let shown = |it: Reference| (it.commit, it.reason, it.night, it.slowdown);
        assert_eq!(before.reason, ReferenceReason::Improved);
        assert_eq!(shown(reference), shown(before));
    }

    #[test]
    fn an_acceptance_moves_it_and_undoing_that_moves_it_back() {
        let mut reference = after(&[row(Verdict::Regressed, 0.1, 0.001)]);
        let state = FindingState::Accepted;
        let mut finding =
            Finding { finding: 1, night: 1, head_commit: "1".into(), state, ..Finding::default() };
        reference.follow(&finding);
        assert_eq!(reference.commit, "0", "the finding is of a broken case");
        finding.effect.change = Some(0.1);
        for (state, commit, wanted) in
            [(state, "1", false), (FindingState::Open, "0", true), (state, "1", false)]
        {
            finding.state = state;
            reference.follow(&finding);
            reference.follow(&finding);
            assert_eq!((reference.commit.as_str(), is_wanted(&reference)), (commit, wanted));
        }
    }
}
