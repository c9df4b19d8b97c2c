//! Which cases a run measures, and how many rounds each gets next.

use std::collections::HashMap;

use primfleet_analysis::{
    model::Policy,
    rule::{Evidence, wanted_rounds},
};
use primfleet_proto::{
    ListedCase,
    journal::{PlannedCase, Spec, Wave},
};
use regex::Regex;

use super::run::Run;
use crate::tune::grid;

/// A case that only one side has is checked and timed, but there is nothing to decide.
const ONE_SIDED_ROUNDS: u32 = 3;

/// Matches the two listings by case id, in head's order, with removed cases last.
pub fn select(
    spec: &Spec,
    base: &[ListedCase],
    head: &[ListedCase],
    policy: impl Fn(&str) -> Policy,
) -> Result<Vec<PlannedCase>, regex::Error> {
    let (in_base, in_head) = (by_id(base), by_id(head));
    let pairs: Vec<(&str, &str)> = if !spec.cases.is_empty() {
        spec.cases.iter().map(|pair| (pair.base.as_str(), pair.head.as_str())).collect()
    } else if spec.grid {
        let rows = grid::rows(head, &Regex::new(&spec.filter)?);
        let inputs = rows.iter().flat_map(|row| &row.inputs);
        let listed = inputs.filter_map(|input| in_head.get(input.as_str()));
        listed.map(|case| (case.case.as_str(), case.case.as_str())).collect()
    } else {
        let filter = Regex::new(&spec.filter)?;
        let removed = base.iter().filter(|case| !in_head.contains_key(case.case.as_str()));
        let wanted = head.iter().chain(removed);
        let wanted = wanted.filter(|case| case.candidate.is_none() && filter.is_match(&case.case));
        wanted.map(|case| (case.case.as_str(), case.case.as_str())).collect()
    };
    let planned = pairs.into_iter().map(|(base, head)| {
        let Policy { resolution, smallest_effect, max_rounds } = policy(head);
        let max_rounds = Some(spec.fixed_rounds).filter(|&fixed| fixed > 0).or(max_rounds);
        let base = in_base.get(base).map(|&case| case.clone());
        let head = in_head.get(head).map(|&case| case.clone());
        PlannedCase { base, head, resolution, smallest_effect, max_rounds }
    });
    Ok(planned.filter(|case| case.base.is_some() || case.head.is_some()).collect())
}

fn by_id(cases: &[ListedCase]) -> HashMap<&str, &ListedCase> {
    cases.iter().map(|case| (case.case.as_str(), case)).collect()
}

impl Run {
    /// A platform's part of the run's false-alarm budget.
    pub fn share(&self, target: usize) -> f64 {
        1.0 / (self.targets.len() * self.targets[target].lanes.len()) as f64
    }

    /// The rounds to add to a platform whose planned rounds are all in.
    pub fn next_wave(&self, target: usize, platform: usize) -> Wave {
        let plan = &self.targets[target].cases;
        let states = &self.targets[target].lanes[platform].cases;
        let fixed = self.spec.fixed_rounds;
        let mut wanted = vec![if fixed > 0 { fixed } else { ONE_SIDED_ROUNDS }; plan.len()];
        if fixed == 0 {
            let timed: Vec<_> = (0..plan.len())
                .filter(|&i| !states[i].closed && plan[i].base.is_some() && plan[i].head.is_some())
                .map(|i| (i, states[i].pairs()))
                .collect();
            let evidence: Vec<_> = timed
                .iter()
                .map(|(i, rounds)| Evidence { policy: policy(&plan[*i]), rounds })
                .collect();
            for ((i, _), rounds) in timed.iter().zip(wanted_rounds(&evidence, self.share(target))) {
                wanted[*i] = rounds;
            }
        }
        let growing = (0..plan.len())
            .filter(|&i| !states[i].closed && wanted[i] as usize > states[i].rounds.len());
        let (cases, rounds) = growing.map(|i| (i as u32, wanted[i])).unzip();
        Wave { platform: platform as u32, cases, rounds }
    }
}

pub fn policy(case: &PlannedCase) -> Policy {
    let PlannedCase { resolution, smallest_effect, max_rounds, .. } = *case;
    Policy { resolution, smallest_effect, max_rounds }
}
