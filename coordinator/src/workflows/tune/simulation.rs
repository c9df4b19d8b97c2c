//! The selection on synthetic landscapes, whose true scores are known.

use primfleet_model::tuning::CandidateStatus;
use primfleet_model::{Policy, rule::Pair};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{
    search::{Cell, DEFAULT, Exclusion, Search},
    selection::{Decision, Selection, Step},
};

const EXHAUSTIVE_ROUNDS: usize = 5;

struct Landscape {
    /// By candidate and input: the logarithm of the true time.
    times: Vec<Vec<f64>>,
    /// The input on which a candidate has an exclusion.
    exclusions: Vec<Option<usize>>,
    /// The standard deviation of an invocation.
    noise: f64,
    rng: ChaCha8Rng,
}

struct Played {
    decision: Decision,
    measurements: usize,
    stages: usize,
}

impl Landscape {
    /// A rough bowl over 5 x 15 settings for each input. The inputs' best settings lie apart.
    fn bowls(seed: u64, inputs: usize, noise: f64) -> Landscape {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let centre: [f64; 2] = rng.random();
        let bowls: Vec<_> = (0..inputs)
            .map(|_| {
                let best = centre.map(|at| at + rng.random_range(-0.2..0.2));
                (best, rng.random_range(0.2..1.5), rng.random_range(10.0..11.0))
            })
            .collect();
        let mut times: Vec<Vec<f64>> = Vec::new();
        for at in (0..75).map(|n| [f64::from(n % 5) / 4.0, f64::from(n / 5) / 14.0]) {
            let rough = rng.random_range(0.0..0.08);
            let time = |&(best, steep, floor): &([f64; 2], f64, f64)| {
                let distance = (at[0] - best[0]).powi(2) + (at[1] - best[1]).powi(2);
                floor + steep * distance + rough + rng.random_range(0.0..0.02)
            };
            times.push(bowls.iter().map(time).collect());
        }
        times.insert(DEFAULT, times[rng.random_range(0..75)].clone());
        Landscape { exclusions: vec![None; times.len()], times, noise, rng }
    }

    fn score(&self, candidate: usize) -> f64 {
        self.times[candidate].iter().sum::<f64>() / self.times[candidate].len() as f64
    }

    /// How much slower than the best sound candidate the table is after the decision.
    fn regret(&self, decision: &Decision) -> f64 {
        let sound = (0..self.times.len()).filter(|&candidate| self.exclusions[candidate].is_none());
        let best = sound.map(|candidate| self.score(candidate)).fold(f64::INFINITY, f64::min);
        let chosen = if let Decision::Tuned(look) = decision { look.candidate } else { DEFAULT };
        (self.score(chosen) - best).exp_m1()
    }

    fn jitter(&mut self) -> f64 {
        self.noise * ((0..12).map(|_| self.rng.random::<f64>()).sum::<f64>() - 6.0)
    }

    fn measure(&mut self, search: &mut Search, cell: Cell) {
        if self.exclusions[cell.candidate] == Some(cell.input) {
            search.exclude(
                cell.candidate,
                Exclusion { kind: CandidateStatus::Wrong, message: String::new() },
            );
        } else {
            search.record(cell, self.times[cell.candidate][cell.input] + self.jitter());
        }
    }

    fn play(&mut self, exhaustive: bool) -> Played {
        let inputs = self.times[DEFAULT].len();
        let mut search = Search::new(self.times.len(), inputs, exhaustive);
        (0..inputs).for_each(|input| self.measure(&mut search, Cell { candidate: DEFAULT, input }));
        let mut selection = Selection::new(search, Policy::default());
        let mut measurements = inputs;
        for stages in 1..100 {
            match selection.next() {
                Step::Measure(cells) => {
                    let mut distinct = cells.clone();
                    distinct.sort();
                    distinct.dedup();
                    assert_eq!(distinct.len(), cells.len(), "a run cannot hold a case twice");
                    assert!(
                        cells
                            .iter()
                            .all(|cell| selection.search.exclusion(cell.candidate).is_none())
                    );
                    for cell in cells.repeat(if exhaustive { EXHAUSTIVE_ROUNDS } else { 1 }) {
                        self.measure(&mut selection.search, cell);
                        measurements += 1;
                    }
                }
                Step::Confirm { candidate, rounds } => {
                    let mut score = |candidate| {
                        let noise = (0..inputs).map(|_| self.jitter()).sum::<f64>();
                        (self.score(candidate) + noise / inputs as f64).exp()
                    };
                    let pair = |_| Pair { base_ns: score(DEFAULT), head_ns: score(candidate) };
                    selection.confirm(candidate, &(0..rounds).map(pair).collect::<Vec<_>>());
                    measurements += 2 * inputs * rounds as usize;
                }
                Step::Done(decision) => return Played { decision, measurements, stages },
            }
        }
        panic!("the selection does not end");
    }
}

#[test]
fn the_race_comes_close_to_the_best_for_a_quarter_of_the_measurements() {
    const LANDSCAPES: u64 = 200;
    for (inputs, noise) in [(2, 0.005), (7, 0.005), (2, 0.01), (7, 0.01)] {
        let [search, exhaustive] = [false, true].map(|exhaustive| {
            let (mut close, mut measurements, mut stages) = (0, 0, 0);
            for seed in 0..LANDSCAPES {
                let mut landscape = Landscape::bowls(seed, inputs, noise);
                let played = landscape.play(exhaustive);
                close += u64::from(landscape.regret(&played.decision) <= 0.02);
                measurements += played.measurements;
                stages += played.stages;
            }
            (close, measurements as f64, stages as f64 / LANDSCAPES as f64)
        });
        println!(
            "{inputs} inputs, noise {noise}: within 2% in {} of {LANDSCAPES} (exhaustive: {}), \
             with {:.0}% of the measurements, in {:.1} stages",
            search.0,
            exhaustive.0,
            100.0 * search.1 / exhaustive.1,
            search.2
        );
        assert!(search.0 >= LANDSCAPES * 95 / 100);
        assert!(search.1 <= exhaustive.1 / 4.0);
    }
}

#[test]
fn an_candidate_with_a_fault_never_wins_however_fast() {
    for seed in 0..200 {
        let inputs = 1 + seed as usize % 7;
        let mut landscape = Landscape::bowls(seed, inputs, 0.005);
        let share = [0.1, 0.5, 1.0][seed as usize % 3];
        for candidate in 1..landscape.times.len() {
            if landscape.rng.random_bool(share) {
                landscape.exclusions[candidate] = Some(landscape.rng.random_range(0..inputs));
                landscape.times[candidate].iter_mut().for_each(|time| *time -= 1.0);
            }
        }
        let decision = landscape.play(seed % 2 == 0).decision;
        if let Decision::Tuned(look) = &decision {
            assert_eq!(landscape.exclusions[look.candidate], None, "seed {seed}");
        }
        assert_eq!(decision == Decision::NoChallenger, share == 1.0, "seed {seed}");
        assert!(landscape.regret(&decision) < 0.06, "seed {seed}");
    }
}

#[test]
fn the_luckiest_of_equals_seldom_displaces_the_default() {
    let displaced = (0..300).filter(|&seed| {
        let mut landscape = Landscape::bowls(seed, 2, 0.03);
        landscape.times = vec![landscape.times[DEFAULT].clone(); 30];
        matches!(landscape.play(false).decision, Decision::Tuned(_))
    });
    // The bound is 0.8%, or 2.4 of 300. The search alone would displace it nearly every time.
    assert!(displaced.count() <= 6);
}

#[test]
fn the_score_is_over_all_inputs_and_not_the_probe() {
    let mut landscape = Landscape::bowls(0, 2, 0.002);
    // Ten win the probe, which is the second input, and lose more on the first.
    landscape.times =
        [vec![vec![10.0, 11.0]], vec![vec![10.5, 10.7]; 10], vec![vec![9.9, 10.9]]].concat();
    let decision = landscape.play(false).decision;
    assert!(matches!(decision, Decision::Tuned(look) if look.candidate == 11), "{decision:?}");
}

#[test]
fn nothing_is_confirmed_against_a_default_with_a_fault() {
    let mut landscape = Landscape::bowls(0, 2, 0.002);
    landscape.exclusions[DEFAULT] = Some(1);
    assert!(matches!(landscape.play(false).decision, Decision::NoDefault(_)));
}
