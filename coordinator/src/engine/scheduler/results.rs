//! Matches the results of a shard with its cases and rounds.

use std::collections::HashMap;

use primfleet_model::{Side, Status, rule::Round};
use primfleet_proto::{CaseResult, Invocation, journal::ShardGrant};

use super::planned::PlannedCase;

const RETRIED: &str = "the round was done again";
const NOT_THE_RESULT: &str = "a failure of the process, beside the case's result";

/// One case in one process of a shard.
pub struct ShardCaseResult<'a> {
    /// Indices into the plan, the case's rounds, and the shard's invocations.
    pub case: usize,
    pub round: usize,
    pub invocation: usize,
    pub side: Side,
    pub result: &'a CaseResult,
    /// Why it is not the round's result, if it is not.
    pub discarded: Option<&'a str>,
}

/// A shard's cases, each with its round.
pub fn items(shard: &ShardGrant) -> impl Iterator<Item = (usize, usize)> {
    shard.cases.iter().zip(&shard.rounds).map(|(&case, &round)| (case as usize, round as usize))
}

/// Every result and failure that the agent sent. `retried` is ascending.
pub fn case_results<'a>(
    plan: &[PlannedCase],
    shard: &ShardGrant,
    invocations: &'a [Invocation],
    retried: &[u32],
) -> Vec<ShardCaseResult<'a>> {
    // In tuning, one default case is the base of several.
    let mut places: HashMap<(Side, &str), Vec<(usize, usize)>> = HashMap::new();
    for (case, round) in items(shard) {
        for (side, listed) in [(Side::Base, &plan[case].base), (Side::Head, &plan[case].head)] {
            if let Some(listed) = listed {
                places.entry((side, &listed.case)).or_default().push((case, round));
            }
        }
    }
    let mut all = Vec::new();
    for (invocation, sent) in invocations.iter().enumerate() {
        let side = sent.side();
        let by_agent = Some(sent.discarded.as_str()).filter(|reason| !reason.is_empty());
        let places_of = |result: &CaseResult| {
            places.get(&(side, result.case.as_str())).cloned().unwrap_or_default()
        };
        // A failure after the last result is the whole process's. The sides may end in different
        // cases, so it goes against one that they share, where it meets the other side's, and
        // if possible one that no mute hides.
        let finished = sent.results.iter().flat_map(places_of);
        let shared =
            finished.filter(|&(case, _)| plan[case].base.is_some() && plan[case].head.is_some());
        let last_shared = shared.max_by_key(|&(case, _)| (!plan[case].muted, case));
        let ended_well = |case: &str| {
            sent.results.iter().any(|result| result.case == case && !result.status().is_broken())
        };
        let failure_places = |failure: &CaseResult| match last_shared {
            Some(place) if failure.status() != Status::Wrong && ended_well(&failure.case) => {
                vec![place]
            }
            _ => places_of(failure),
        };
        let results = sent.results.iter().map(|result| (result, places_of(result), by_agent));
        let failures =
            sent.failures.iter().map(|it| (it, failure_places(it), Some(NOT_THE_RESULT)));
        for (result, places, reason) in results.chain(failures) {
            for (case, round) in places {
                let is_retried = retried.binary_search(&(case as u32)).is_ok();
                let discarded = reason.or(is_retried.then_some(RETRIED));
                all.push(ShardCaseResult { case, round, invocation, side, result, discarded });
            }
        }
    }
    all
}

/// What each case did in this one shard.
pub fn rounds(results: &[ShardCaseResult]) -> HashMap<usize, Round> {
    let mut rounds: HashMap<usize, Round> = HashMap::new();
    for each in results {
        *rounds.entry(each.case).or_default().side_mut(each.side) +=
            each.result.tally(each.discarded.is_none());
    }
    rounds
}

/// Whether the case has a result on each side that lists it.
pub fn is_complete(case: &PlannedCase, round: &Round) -> bool {
    (case.base.is_none() || round.base.results > 0)
        && (case.head.is_none() || round.head.results > 0)
}

/// Whether the case failed, with no time, on each side that lists it. That may be the device's doing.
pub fn fails_everywhere(case: &PlannedCase, round: &Round) -> bool {
    let [base, head] = [round.base, round.head].map(|side| side.failures > 0 && !side.is_timed());
    (case.base.is_none() || base) && (case.head.is_none() || head)
}

/// Whether each side that lists the case skipped it. So would a device that lacks the memory.
pub fn is_skipped_everywhere(case: &PlannedCase, round: &Round) -> bool {
    (case.base.is_none() || round.base.only_skips())
        && (case.head.is_none() || round.head.only_skips())
}

/// Whether the case has a time, and no failure, on each side that lists it.
pub fn passes(case: &PlannedCase, round: &Round) -> bool {
    let [base, head] = [round.base, round.head].map(|side| side.failures == 0 && side.is_timed());
    (case.base.is_none() || base) && (case.head.is_none() || head)
}
