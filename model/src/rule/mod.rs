//! The rule: when a case has had enough rounds, and what they say. It sees only numbers.
//! `docs/method.md` gives the argument.
//!
//! The scheduler and the report both call [`assess`], so they cannot disagree about which rounds
//! count. It weighs a case's failures first, and then the times and the gated counters of the cases
//! that work on both sides.

mod budget;
mod counters;
mod estimate;
mod failures;
pub mod fixed;
mod rounds;
mod sign_flip;
mod timing;

pub use counters::{CounterRounds, is_exact};
pub use estimate::{interval_of_mean, invocation_spread, invocation_time};
pub use failures::Health;
pub use rounds::{CaseRounds, Pair, Round, Tally, TimingMethods};
pub use timing::{Basis, Evidence, LAST_OPTIONAL_LOOK, Timing, decide, wanted_rounds};

use crate::Verdict;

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
#[derive(Clone, Debug, PartialEq)]
pub struct Assessment {
    pub health: Health,
    /// Set if the case works on both sides and their times can be compared.
    pub timing: Option<Timing>,
    /// For each of its gated counters: the verdict, if it works and both sides report the counter.
    pub counters: Vec<Option<Verdict>>,
    /// How many more rounds it should have before the next look. Zero when it is finished.
    pub more_rounds: u32,
    /// How many of those its failures alone would ask for.
    pub rounds_for_failures: u32,
    /// How many more it should have if there is time to spare, which it may want though it is finished.
    pub optional_rounds: u32,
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

    // Each timed case has a series for its times, and one for each gated counter that it reports.
    let mut series: Vec<(usize, Option<usize>, Vec<Pair>)> = Vec::new();
    for (index, case) in cases.iter().enumerate() {
        if assessments[index].health == Health::Works && case.comparable {
            series.push((index, None, case.pairs()));
            let reported = case.counters.iter().enumerate().filter(|(_, it)| !it.values.is_empty());
            series.extend(reported.map(|(at, counter)| (index, Some(at), counter.pairs())));
        }
    }
    let evidence: Vec<Evidence> = (series.iter())
        .map(|(index, counter, pairs)| {
            let CaseRounds { policy, counters, .. } = cases[*index];
            let policy = counter.map_or(policy, |at| counters[at].policy(policy));
            Evidence { policy, rounds: pairs }
        })
        .collect();
    for ((index, counter, pairs), (timing, mut wanted)) in
        series.iter().zip(timing::assess(&evidence, timing_share))
    {
        let (case, assessment) = (&cases[*index], &mut assessments[*index]);
        match *counter {
            None => assessment.timing = Some(timing),
            Some(at) => {
                let verdict;
                (verdict, wanted) = case.counters[at].assess(case.policy, timing.verdict, wanted);
                assessment.counters[at] = Some(verdict);
            }
        }
        let (done, lacking) = (pairs.len() as u32, case.rounds.len().saturating_sub(pairs.len()));
        if lacking < failures::MOST_ROUNDS as usize {
            assessment.more_rounds = assessment.more_rounds.max(wanted.rounds - done);
            assessment.optional_rounds =
                assessment.optional_rounds.max(wanted.with_time_to_spare - done);
        }
    }
    assessments
}

/// The health of cases whose rounds the rule did not schedule, and cannot add to.
pub fn health_of_fixed(cases: &[CaseRounds], share: f64) -> Vec<Health> {
    failures::compare_fixed(cases, FALSE_ALARMS * share * FAILURE_PART)
}
