//! Drives the rule as the coordinator does, on times that a closure makes up.

use std::iter::Sum;

use primfleet_analysis::{
    Verdict,
    model::Policy,
    rule::{Evidence, Finding, Pair, decide, wanted_rounds},
};

pub struct Outcome {
    pub findings: Vec<Finding>,
    pub rounds: Vec<usize>,
    pub waves: usize,
}

/// Runs one platform's cases to their end. `measure` is given a case and a round.
pub fn run(
    cases: usize,
    policy: Policy,
    share: f64,
    mut measure: impl FnMut(usize, usize) -> Pair,
) -> Outcome {
    let mut pairs: Vec<Vec<Pair>> = vec![Vec::new(); cases];
    let mut waves = 0;
    loop {
        let evidence: Vec<Evidence> =
            pairs.iter().map(|rounds| Evidence { policy, rounds }).collect();
        let wanted = wanted_rounds(&evidence, share);
        if wanted.iter().zip(&pairs).all(|(&wanted, rounds)| wanted as usize == rounds.len()) {
            return Outcome {
                findings: decide(&evidence, share),
                rounds: pairs.iter().map(Vec::len).collect(),
                waves,
            };
        }
        for (case, rounds) in pairs.iter_mut().enumerate() {
            assert!(wanted[case] as usize >= rounds.len());
            rounds.extend((rounds.len()..wanted[case] as usize).map(|round| measure(case, round)));
        }
        waves += 1;
    }
}

/// The round in which `first` ran before `second`, and head's time is multiplied by `1 + change`.
pub fn pair(first: f64, second: f64, head_first: bool, change: f64) -> Pair {
    let (base_ns, head_ns) = if head_first { (second, first) } else { (first, second) };
    Pair { base_ns, head_ns: head_ns * (1.0 + change) }
}

/// Counts over runs. A case is planted if it truly changed.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub runs: usize,
    pub runs_with_false_alarm: usize,
    pub cases: usize,
    pub rounds: usize,
    pub unchanged: usize,
    pub covered: usize,
    pub planted: usize,
    pub found: usize,
    pub called_unchanged: usize,
}

impl Tally {
    /// Of one run, given each case's finding, rounds and true change.
    pub fn of<'a>(cases: impl IntoIterator<Item = (&'a Finding, usize, f64)>) -> Tally {
        let mut tally = Tally { runs: 1, ..Tally::default() };
        for (finding, rounds, change) in cases {
            let (regressed, unchanged) =
                (finding.verdict == Verdict::Regressed, finding.verdict == Verdict::Unchanged);
            tally.runs_with_false_alarm |= usize::from(regressed && change == 0.0);
            tally.cases += 1;
            tally.rounds += rounds;
            tally.unchanged += usize::from(unchanged);
            tally.covered += usize::from(
                finding.interval.is_some_and(|(low, high)| (low..=high).contains(&change)),
            );
            tally.planted += usize::from(change != 0.0);
            tally.found += usize::from(change != 0.0 && regressed);
            tally.called_unchanged += usize::from(change != 0.0 && unchanged);
        }
        tally
    }
}

impl Outcome {
    pub fn cases(
        &self,
        change: impl Fn(usize) -> f64,
    ) -> impl Iterator<Item = (&Finding, usize, f64)> {
        self.findings
            .iter()
            .enumerate()
            .map(move |(case, finding)| (finding, self.rounds[case], change(case)))
    }
}

impl Sum for Tally {
    fn sum<I: Iterator<Item = Tally>>(tallies: I) -> Tally {
        tallies.fold(Tally::default(), |a, b| Tally {
            runs: a.runs + b.runs,
            runs_with_false_alarm: a.runs_with_false_alarm + b.runs_with_false_alarm,
            cases: a.cases + b.cases,
            rounds: a.rounds + b.rounds,
            unchanged: a.unchanged + b.unchanged,
            covered: a.covered + b.covered,
            planted: a.planted + b.planted,
            found: a.found + b.found,
            called_unchanged: a.called_unchanged + b.called_unchanged,
        })
    }
}

pub fn ratio(part: usize, whole: usize) -> f64 {
    part as f64 / whole as f64
}
