//! One row's way from its race, through the confirmation, to a decision. It sees only numbers.

use primfleet_analysis::{
    Verdict,
    model::Policy,
    rule::{Evidence, Finding, Pair, decide},
};

use super::race::{Cell, DEFAULT, Fault, Race};

/// The rounds of each look at the winner. The looks share no round, and split the false-alarm budget.
const LOOKS: [u32; 2] = [5, 10];

pub struct Contest {
    pub race: Race,
    policy: Policy,
    looks: Vec<Look>,
}

/// What fresh paired rounds said of a challenger's score.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Look {
    pub entrant: usize,
    pub rounds: u32,
    pub finding: Finding,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Measure(Vec<Cell>),
    /// Run the default as base and `entrant` as head, on every input.
    Confirm {
        entrant: usize,
        rounds: u32,
    },
    Done(Decision),
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    Tuned(Look),
    /// The race's winner was not ahead by the smallest effect, or was not confirmed.
    Tie(Option<Look>),
    /// Every challenger has a fault.
    NoChallenger,
    /// There is nothing to confirm a winner against.
    NoDefault(Fault),
}

impl Contest {
    pub fn new(race: Race, policy: Policy) -> Contest {
        Contest { race, policy, looks: Vec::new() }
    }

    /// The default must have been measured on every input, or excluded.
    pub fn next(&self) -> Step {
        let cells = self.race.wanted();
        if !cells.is_empty() {
            return Step::Measure(cells);
        }
        if let Some(fault) = self.race.fault(DEFAULT) {
            return Step::Done(Decision::NoDefault(fault.clone()));
        }
        let Some(entrant) = self.race.winner() else { return Step::Done(Decision::NoChallenger) };
        let looks: Vec<&Look> = self.looks.iter().filter(|look| look.entrant == entrant).collect();
        let promising = match looks.last() {
            Some(&&look) if look.finding.verdict == Verdict::Improved => {
                return Step::Done(Decision::Tuned(look));
            }
            Some(look) => look.finding.change.is_some_and(|c| c <= -self.policy.resolution),
            None => (self.race.score(entrant).zip(self.race.score(DEFAULT))).is_some_and(
                |(own, default)| (own - default).exp_m1() < -self.policy.smallest_effect,
            ),
        };
        match LOOKS.get(looks.len()) {
            Some(&rounds) if promising => Step::Confirm { entrant, rounds },
            _ => Step::Done(Decision::Tie(looks.last().map(|&&look| look))),
        }
    }

    /// Takes in a confirmation. Each pair holds the two scores of a round.
    pub fn confirm(&mut self, entrant: usize, pairs: &[Pair]) {
        let rounds = pairs.len() as u32;
        let policy = Policy { max_rounds: Some(rounds), ..self.policy };
        let finding = decide(&[Evidence { policy, rounds: pairs }], 1.0 / LOOKS.len() as f64)[0];
        self.looks.push(Look { entrant, rounds, finding });
    }
}
