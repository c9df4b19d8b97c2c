//! How many rounds each case gets next.
//!
//! First a platform gets every round that the rule asks for. Then its time budget pays for further
//! rounds of the cases that are still in doubt.

use std::{borrow::Cow, collections::HashSet};

use primfleet_model::{
    Millis, Origin,
    format::family,
    rule::{self, Assessment, CaseRounds, CounterRounds, Health, Round},
};
use primfleet_proto::journal::Wave;

use super::{
    planned::PlannedCase,
    platform_run::{CaseState, PlatformRun},
    run::Run,
};

/// The default budget is this many times what the rule's own rounds took, within these limits.
const BUDGET_FACTOR: u64 = 10;
const LEAST_BUDGET_MS: Millis = 30_000;
const LARGEST_BUDGET_MS: Millis = 300_000;

impl Run {
    /// A platform's part of the run's false-alarm budget.
    pub fn share(&self, arch: usize) -> f64 {
        self.spec.share.unwrap_or(1.0)
            / (self.archs.len() * self.archs[arch].platforms.len()) as f64
    }

    /// The rounds to add to a platform whose planned rounds are all in.
    pub fn next_wave(&self, arch: usize, platform: usize) -> Wave {
        let platform_run = &self.archs[arch].platforms[platform];
        let states = &platform_run.cases;
        let (more, budget_left_ms) = match self.spec.fixed_rounds {
            _ if self.spec.origin() == Origin::Check => {
                (one_of_each(&self.archs[arch].cases, states), None)
            }
            0 => self.rounds_by_rule(platform_run, &self.assess(arch, states)),
            fixed => (states.iter().map(|state| fixed - state.slots.len() as u32).collect(), None),
        };
        let growing = (0..states.len()).filter(|&case| more[case] > 0);
        let (cases, rounds) =
            growing.map(|case| (case as u32, states[case].slots.len() as u32 + more[case])).unzip();
        Wave { platform: platform as u32, cases, rounds, budget_left_ms }
    }

    fn assess(&self, arch: usize, states: &[CaseState]) -> Vec<Assessment> {
        let metrics = self.spec.metrics();
        let evidence = states.iter().map(|state| {
            let counters = metrics.iter().zip(&state.counters).map(|(metric, values)| {
                CounterRounds { metric, values: values.values().copied().collect() }
            });
            (rounds_that_ran(state), Vec::from_iter(counters))
        });
        let evidence = Vec::from_iter(evidence);
        let cases = self.archs[arch].cases.iter().zip(states).zip(&evidence);
        let cases = cases.map(|((case, state), (rounds, counters))| CaseRounds {
            policy: case.policy,
            in_base: case.base.is_some(),
            in_head: case.head.is_some(),
            comparable: state.methods.agree() && !state.same_code,
            rounds,
            counters,
        });
        rule::assess(&cases.collect::<Vec<_>>(), self.share(arch))
    }

    /// Also returns what is left of the budget, if that pays for the rounds.
    fn rounds_by_rule(
        &self,
        platform_run: &PlatformRun,
        assessments: &[Assessment],
    ) -> (Vec<u32>, Option<Millis>) {
        let required = required_rounds(assessments, platform_run, self.spec.least_rounds);
        if required.iter().any(|&more| more > 0) {
            return (required, None);
        }
        let before = platform_run.busy_before_budget_ms.unwrap_or(platform_run.busy_ms);
        let default =
            before.saturating_mul(BUDGET_FACTOR).clamp(LEAST_BUDGET_MS, LARGEST_BUDGET_MS);
        let budget = self.spec.budget_ms.unwrap_or(default);
        let left = budget.saturating_sub(platform_run.busy_ms - before);
        (optional_rounds(assessments, platform_run, left), Some(left))
    }
}

/// Dropped slots are no rounds, and the report never sees them.
fn rounds_that_ran(state: &CaseState) -> Cow<'_, [Round]> {
    let has_run = |round: &Round| *round != Round::default();
    match state.rounds.iter().all(has_run) {
        true => Cow::Borrowed(&state.rounds),
        false => state.rounds.iter().copied().filter(has_run).collect(),
    }
}

/// One round of the first case of each binary, or of each family of commands.
fn one_of_each(cases: &[PlannedCase], states: &[CaseState]) -> Vec<u32> {
    let mut seen = HashSet::new();
    let rounds = cases.iter().zip(states).map(|(case, state)| {
        let group = case.head.as_ref().map(|it| match &*it.binary {
            "" => family(&it.case),
            binary => binary,
        });
        u32::from(seen.insert(group) && state.slots.is_empty())
    });
    rounds.collect()
}

/// What the rule asks for each case, and as many rounds for the neighbours that it needs. Once the
/// budget is in use, only failures can demand rounds.
fn required_rounds(
    assessments: &[Assessment],
    platform_run: &PlatformRun,
    least_rounds: u32,
) -> Vec<u32> {
    let states = &platform_run.cases;
    let asked = |assessment: &Assessment| match platform_run.busy_before_budget_ms {
        None => assessment.more_rounds,
        Some(_) => assessment.rounds_for_failures,
    };
    let own = assessments.iter().zip(states).map(|(assessment, state)| {
        let least = if assessment.health == Health::Works { least_rounds } else { 0 };
        asked(assessment).max(least.saturating_sub(state.slots.len() as u32))
    });
    let mut more: Vec<u32> = own.collect();
    for (assessment, state) in assessments.iter().zip(states).filter(|(it, _)| it.needs_neighbours)
    {
        for &neighbour in state.neighbours.iter() {
            if matches!(assessments[neighbour].health, Health::Works | Health::New) {
                more[neighbour] = more[neighbour].max(asked(assessment));
            }
        }
    }
    more
}

/// Takes cases to their next looks while the time lasts: those that seem to have changed first, and
/// then the cheapest.
fn optional_rounds(
    assessments: &[Assessment],
    platform_run: &PlatformRun,
    left_ms: Millis,
) -> Vec<u32> {
    let cost_ms = |case: usize| {
        1e3 * platform_run.costs.of(case) * f64::from(assessments[case].optional_rounds)
    };
    let is_suspect = |case: usize| assessments[case].timing.is_some_and(|timing| timing.suspect);
    let mut in_doubt = Vec::from_iter((0..assessments.len()).filter(|&case| cost_ms(case) > 0.0));
    in_doubt.sort_by(|&a, &b| {
        is_suspect(b).cmp(&is_suspect(a)).then(cost_ms(a).total_cmp(&cost_ms(b)))
    });
    let (mut more, mut left_ms) = (vec![0; assessments.len()], left_ms as f64);
    for case in in_doubt {
        if cost_ms(case) <= left_ms {
            left_ms -= cost_ms(case);
            more[case] = assessments[case].optional_rounds;
        }
    }
    more
}
