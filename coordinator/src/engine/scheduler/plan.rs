//! Which cases a run measures, and how many rounds each gets next.

use std::collections::{HashMap, HashSet};

use primfleet_model::{
    CaseIndex, Policy,
    rule::{self, Assessment, CaseRounds, Health, Round},
};
use primfleet_proto::{
    ListedCase,
    journal::{PlannedCase, Spec, Wave},
};
use regex::{Regex, RegexSet};

use super::{platform_run::CaseState, run::Run};
use crate::engine::grid;

/// The id of a case at base and at head. One that a side does not list means that it lacks the case.
type Ids<'a> = (&'a str, &'a str);

/// Matches the two listings by case id and by the suite's renames, in head's order, with removed
/// cases last.
pub fn select(
    spec: &Spec,
    base: &[ListedCase],
    head: &[ListedCase],
    policy: impl Fn(&str) -> Policy,
) -> Result<Vec<PlannedCase>, regex::Error> {
    let (in_base, in_head) = (by_id(base), by_id(head));
    let pairs: Vec<Ids> = if !spec.grid {
        comparisons(spec, base, head)?
    } else if spec.cases.is_empty() {
        let rows = grid::rows(head, &Regex::new(&spec.filter)?);
        let inputs = rows.iter().flat_map(|row| &row.inputs);
        let listed = inputs.filter_map(|input| in_head.get(input.as_str()));
        listed.map(|case| (case.case.as_str(), case.case.as_str())).collect()
    } else {
        spec.cases.iter().map(|pair| (pair.base.as_str(), pair.head.as_str())).collect()
    };
    let mutes = RegexSet::new(spec.gate().mutes.iter().map(|mute| &mute.cases))?;
    let planned = pairs.into_iter().map(|(base, head)| {
        let Policy { resolution, smallest_effect, max_rounds } = policy(head);
        let max_rounds = Some(spec.fixed_rounds).filter(|&fixed| fixed > 0).or(max_rounds);
        let muted = mutes.is_match(head) || mutes.is_match(base);
        let base = in_base.get(base).map(|&case| case.clone());
        let head = in_head.get(head).map(|&case| case.clone());
        PlannedCase { base, head, resolution, smallest_effect, max_rounds, muted }
    });
    Ok(planned.filter(|case| case.base.is_some() || case.head.is_some()).collect())
}

/// The cases of a run that is no tuning: those that it names, or else those that its filter matches.
fn comparisons<'a>(
    spec: &Spec,
    base: &'a [ListedCase],
    head: &'a [ListedCase],
) -> Result<Vec<Ids<'a>>, regex::Error> {
    let [base, head] = [base, head].map(|listing| {
        let ordinary = listing.iter().filter(|listed| listed.candidate.is_none());
        ordinary.map(|listed| listed.case.as_str()).collect::<Vec<_>>()
    });
    let renames = spec.renames();
    let old_ids = renames.pairs(&base, &head);
    let mut all: Vec<Ids> = head.iter().map(|&id| (*old_ids.get(id).unwrap_or(&id), id)).collect();
    let kept: HashSet<&str> = all.iter().map(|&(base, _)| base).collect();
    all.extend(base.iter().filter(|&id| !kept.contains(id)).map(|&id| (id, id)));

    if spec.cases.is_empty() {
        let filter = Regex::new(&spec.filter)?;
        all.retain(|(base, head)| filter.is_match(head) || filter.is_match(base));
    } else {
        // A finding or a bisection knows a case by its id at some other commit.
        let index = CaseIndex::new(&renames, all.iter().map(|&(_, head)| head));
        let named: HashSet<&str> =
            spec.cases.iter().filter_map(|pair| index.find(&pair.head)).collect();
        all.retain(|(_, head)| named.contains(head));
    }
    Ok(all)
}

fn by_id(cases: &[ListedCase]) -> HashMap<&str, &ListedCase> {
    cases.iter().map(|case| (case.case.as_str(), case)).collect()
}

impl Run {
    /// A platform's part of the run's false-alarm budget.
    pub fn share(&self, arch: usize) -> f64 {
        1.0 / (self.archs.len() * self.archs[arch].platforms.len()) as f64
    }

    /// The rounds to add to a platform whose planned rounds are all in.
    pub fn next_wave(&self, arch: usize, platform: usize) -> Wave {
        let (plan, states) = (&self.archs[arch].cases, &self.archs[arch].platforms[platform].cases);
        let more: Vec<u32> = match self.spec.fixed_rounds {
            0 => {
                // Dropped slots are no rounds, and the report never sees them.
                let ran = |round: &&Round| **round != Round::default();
                let rounds: Vec<Vec<Round>> = states
                    .iter()
                    .map(|state| state.rounds.iter().filter(ran).copied().collect())
                    .collect();
                let cases = plan.iter().zip(states).zip(&rounds).map(|((case, state), rounds)| {
                    CaseRounds {
                        policy: case.policy(),
                        in_base: case.base.is_some(),
                        in_head: case.head.is_some(),
                        comparable: state.methods.agree(),
                        rounds,
                    }
                });
                let assessments = rule::assess(&cases.collect::<Vec<_>>(), self.share(arch));
                more_rounds(&assessments, states, self.spec.least_rounds)
            }
            fixed => states.iter().map(|state| fixed - state.slots.len() as u32).collect(),
        };
        let growing = (0..plan.len()).filter(|&case| more[case] > 0);
        let (cases, rounds) =
            growing.map(|case| (case as u32, states[case].slots.len() as u32 + more[case])).unzip();
        Wave { platform: platform as u32, cases, rounds }
    }
}

/// What the rule asks for each case, and as many rounds for the neighbours that it needs.
fn more_rounds(assessments: &[Assessment], states: &[CaseState], least_rounds: u32) -> Vec<u32> {
    let own = assessments.iter().zip(states).map(|(assessment, state)| {
        let least = if assessment.health == Health::Works { least_rounds } else { 0 };
        assessment.more_rounds.max(least.saturating_sub(state.slots.len() as u32))
    });
    let mut more: Vec<u32> = own.collect();
    for (assessment, state) in assessments.iter().zip(states).filter(|(it, _)| it.needs_neighbours)
    {
        for &neighbour in state.neighbours.iter() {
            if matches!(assessments[neighbour].health, Health::Works | Health::New) {
                more[neighbour] = more[neighbour].max(assessment.more_rounds);
            }
        }
    }
    more
}
