//! A whole matrix, simulated from the recorded noise and from worse, with the default policy.
//!
//! Each shard is a copy of the recorded cases. Its round is two consecutive invocations from anywhere
//! in the recording, so its cases share their order and whatever a process does to all of them.

use primfleet_analysis::{
    model::Policy,
    rule::{COVERAGE, Pair, invocation_time},
};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StudentT;
use rayon::prelude::*;

use crate::{
    Missed, missed, percent,
    recording::Recording,
    simulation::{self, Tally, ratio},
    table,
};

const PLATFORMS: usize = 4;
const CASES: usize = 1131;
const MOST_ROUNDS: usize = 100;
const UNCHANGED_RUNS: u64 = 400;
const SLOWED_RUNS: u64 = 40;
/// In a slowed run, each case has this chance of being slower by `SLOWDOWN`.
const SLOWED_PART: f64 = 0.01;
const SLOWDOWN: f64 = 0.02;
const TICK_NS: f64 = 1000.0;

#[derive(Clone, Copy, PartialEq)]
enum Noise {
    Recorded,
    HeavyTails,
    TwoSpeeds,
    Drift,
    CoarseTimer,
}

const NOISES: [(Noise, &str); 5] = [
    (Noise::Recorded, "As recorded"),
    (Noise::HeavyTails, "Heavy tails: plus 0.5% x t(2)"),
    (Noise::TwoSpeeds, "One process in ten 30% slower"),
    (Noise::Drift, "Drift: 1% slower with each invocation"),
    (Noise::CoarseTimer, "A timer with a tick of 1 us"),
];

pub fn report(recording: &Recording) -> Missed {
    let mut table = table(&[
        "Noise",
        "Unchanged runs with an alarm",
        "Finds 2%",
        "Calls 2% `unchanged`",
        "Intervals that hold the truth",
        "Mean rounds",
    ]);
    let mut misses = Missed::new();
    for (noise, name) in NOISES {
        let times = [0.0, SLOWDOWN].map(|change| times(recording, noise, change));
        let tally = |seeds: std::ops::Range<u64>, slowed_part| -> Tally {
            seeds.into_par_iter().map(|seed| run(&times, noise, seed, slowed_part)).sum()
        };
        let none = tally(0..UNCHANGED_RUNS, 0.0);
        let some = tally(UNCHANGED_RUNS..UNCHANGED_RUNS + SLOWED_RUNS, SLOWED_PART);
        table.add_row([
            name.into(),
            format!("{} of {}", none.runs_with_false_alarm, none.runs),
            percent(some.found, some.planted),
            percent(some.called_unchanged, some.planted),
            percent(some.covered, some.cases),
            format!("{:.1}", ratio(some.rounds, some.cases)),
        ]);
        let found = ratio(some.found, some.planted);
        let targets = [
            (
                "at most 1% of unchanged runs have an alarm",
                ratio(none.runs_with_false_alarm, none.runs) <= 0.01,
            ),
            ("intervals hold their coverage", ratio(some.covered, some.cases) >= COVERAGE),
            ("75% of 2% slowdowns are found", noise != Noise::Recorded || found >= 0.75),
        ];
        misses.extend(missed(name, &targets));
    }
    println!("Simulation of {PLATFORMS} platforms x {CASES} cases\n\n{table}\n");
    misses
}

/// Invocation times, by case and then by invocation. A timer rounds after the change, not before.
fn times(recording: &Recording, noise: Noise, change: f64) -> Vec<Vec<f64>> {
    let mut random = ChaCha8Rng::seed_from_u64(change.to_bits());
    let mut read = |sample: f64| match noise {
        // A call starts anywhere within a tick.
        Noise::CoarseTimer => (sample / TICK_NS + random.random::<f64>()).floor() * TICK_NS,
        _ => sample,
    };
    let mut time = |samples: &Vec<f64>| {
        invocation_time(
            &samples.iter().map(|sample| read(sample * (1.0 + change))).collect::<Vec<_>>(),
        )
    };
    recording.iter().map(|case| case.iter().filter_map(&mut time).collect()).collect()
}

fn run([plain, slowed]: &[Vec<Vec<f64>>; 2], noise: Noise, seed: u64, slowed_part: f64) -> Tally {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let heavy = StudentT::new(2.0).expect("2 is positive");
    let platform = |_| {
        let is_slowed: Vec<bool> = (0..CASES).map(|_| random.random_bool(slowed_part)).collect();
        let shard_rounds: Vec<(usize, bool)> = (0..CASES.div_ceil(plain.len()) * MOST_ROUNDS)
            .map(|_| (random.random_range(0..plain[0].len() - 1), random.random()))
            .collect();
        let outcome =
            simulation::run(CASES, Policy::default(), 1.0 / PLATFORMS as f64, |case, round| {
                let (start, head_first) = shard_rounds[case / plain.len() * MOST_ROUNDS + round];
                let mut time = |times: &[Vec<f64>], second: bool| {
                    let factor = match noise {
                        Noise::HeavyTails => f64::exp(0.005 * random.sample::<f64, _>(heavy)),
                        Noise::TwoSpeeds if random.random_bool(0.1) => 1.3,
                        Noise::Drift => 1.01f64.powi(2 * round as i32 + i32::from(second)),
                        _ => 1.0,
                    };
                    times[case % plain.len()][start + usize::from(second)] * factor
                };
                let head = if is_slowed[case] { slowed } else { plain };
                Pair { base_ns: time(plain, head_first), head_ns: time(head, !head_first) }
            });
        Tally::of(outcome.cases(|case| if is_slowed[case] { SLOWDOWN } else { 0.0 }))
    };
    let all: Tally = (0..PLATFORMS).map(platform).sum();
    Tally { runs: 1, runs_with_false_alarm: all.runs_with_false_alarm.min(1), ..all }
}
