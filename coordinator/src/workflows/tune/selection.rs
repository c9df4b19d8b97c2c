//! One row's way from its search, through the confirmation, to a decision. It sees only numbers.

use primfleet_model::{
    Policy, Verdict,
    rule::{Evidence, Pair, Timing, decide},
};

use super::search::{Cell, DEFAULT, Exclusion, Search};

/// The rounds of each look at the winner. The looks share no round, and split the false-alarm budget.
const LOOKS: [u32; 2] = [5, 10];

pub struct Selection {
    pub search: Search,
    policy: Policy,
    looks: Vec<Look>,
}

/// What fresh paired rounds said of a challenger's score.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Look {
    pub candidate: usize,
    pub rounds: u32,
    pub timing: Timing,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Measure(Vec<Cell>),
    /// Run the default as base and `candidate` as head, on every input.
    Confirm {
        candidate: usize,
        rounds: u32,
    },
    Done(Decision),
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    Tuned(Look),
    /// The search's winner was not ahead by the smallest effect, or was not confirmed.
    Tie(Option<Look>),
    /// Every challenger has an exclusion.
    NoChallenger,
    /// There is nothing to confirm a winner against.
    NoDefault(Exclusion),
}

impl Selection {
    pub fn new(search: Search, policy: Policy) -> Selection {
        Selection { search, policy, looks: Vec::new() }
    }

    /// The default must have been measured on every input, or excluded.
    pub fn next(&self) -> Step {
        let cells = self.search.wanted();
        if !cells.is_empty() {
            return Step::Measure(cells);
        }
        if let Some(exclusion) = self.search.exclusion(DEFAULT) {
            return Step::Done(Decision::NoDefault(exclusion.clone()));
        }
        let Some(candidate) = self.search.winner() else {
            return Step::Done(Decision::NoChallenger);
        };
        let looks: Vec<&Look> =
            self.looks.iter().filter(|look| look.candidate == candidate).collect();
        let promising = match looks.last() {
            Some(&&look) if look.timing.verdict == Verdict::Improved => {
                return Step::Done(Decision::Tuned(look));
            }
            Some(look) => look.timing.change.is_some_and(|c| c <= -self.policy.resolution),
            None => (self.search.score(candidate).zip(self.search.score(DEFAULT))).is_some_and(
                |(own, default)| (own - default).exp_m1() < -self.policy.smallest_effect,
            ),
        };
        match LOOKS.get(looks.len()) {
            Some(&rounds) if promising => Step::Confirm { candidate, rounds },
            _ => Step::Done(Decision::Tie(looks.last().map(|&&look| look))),
        }
    }

    /// Takes in a confirmation. Each pair holds the two scores of a round.
    pub fn confirm(&mut self, candidate: usize, pairs: &[Pair]) {
        let rounds = pairs.len() as u32;
        let policy = Policy { max_rounds: Some(rounds), ..self.policy };
        let timing = decide(&[Evidence { policy, rounds: pairs }], 1.0 / LOOKS.len() as f64)[0];
        self.looks.push(Look { candidate, rounds, timing });
    }
}
