//! The rule: when a case has had enough rounds, and what they say. It sees only numbers.
//! `docs/method.md` gives the argument.
//!
//! The scheduler and the report both call [`assess`], so they cannot disagree about which rounds
//! count. It weighs a case's failures first, and then the times of the cases that work on both sides.

mod budget;
mod estimate;
mod failures;
pub mod fixed;
mod rounds;
mod sign_flip;
mod timing;

pub use estimate::{invocation_spread, invocation_time};
pub use failures::Health;
pub use rounds::{CaseRounds, Pair, Round, Tally, TimingMethods};
pub use timing::{Basis, Evidence, Timing, decide, wanted_rounds};

/// The most that a run of unchanged code risks any significant slowdown or rise in failures by chance,
/// and likewise any `improved`. Wrong output and the failures of a new case need no significance.
pub const FALSE_ALARMS: f64 = 0.008;
/// The least chance that an interval holds the true change, whenever its rounds stopped.
pub const COVERAGE: f64 = 0.90;
/// The part of a platform's false-alarm budget that goes to failures, once there are any to compare.
const FAILURE_PART: f64 = 0.25;
/// Rounds after which a case is first looked at.
const FIRST_LOOK: u32 = 5;

/// What the rule makes of one case.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Assessment {
    pub health: Health,
    /// Set if the case works on both sides and their times can be compared.
    pub timing: Option<Timing>,
    /// How many more rounds it should have before the next look. Zero when it is finished.
    pub more_rounds: u32,
    /// Whether those rounds should include the cases that shared the process in which head failed.
    pub needs_neighbours: bool,
}

/// Assesses the cases of one platform, whose part of the run's false-alarm budget is `share`.
///
/// Call it first with no rounds, then each time that the rounds it asked for are in. The order within
/// every round must be a fresh, fair coin flip, which the cases of a shard may share.
pub fn assess(cases: &[CaseRounds], share: f64) -> Vec<Assessment> {
    let failures = failures::compare(cases, FALSE_ALARMS * share * FAILURE_PART);
    let timing_share = if failures.spent_budget { share * (1.0 - FAILURE_PART) } else { share };
    let mut assessments = failures.cases;

    let timed: Vec<(usize, Vec<Pair>)> = (0..cases.len())
        .filter(|&index| assessments[index].health == Health::Works && cases[index].comparable)
        .map(|index| (index, cases[index].pairs()))
        .collect();
    let evidence: Vec<Evidence> = (timed.iter())
        .map(|(index, pairs)| Evidence { policy: cases[*index].policy, rounds: pairs })
        .collect();
    for ((index, pairs), (timing, wanted)) in
        timed.iter().zip(timing::assess(&evidence, timing_share))
    {
        let assessment = &mut assessments[*index];
        assessment.timing = Some(timing);
        let untimed_rounds = cases[*index].rounds.len() - pairs.len();
        if untimed_rounds < failures::MOST_ROUNDS as usize {
            assessment.more_rounds = assessment.more_rounds.max(wanted - pairs.len() as u32);
        }
    }
    assessments
}

/// The health of cases whose rounds the rule did not schedule, and cannot add to.
pub fn health_of_fixed(cases: &[CaseRounds], share: f64) -> Vec<Health> {
    failures::compare_fixed(cases, FALSE_ALARMS * share * FAILURE_PART)
}
