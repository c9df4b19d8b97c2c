//! The recording as it was made: consecutive invocations form a round, with their sides drawn at random.

use primfleet_analysis::{model::Policy, rule::invocation_time};
use rand::{Rng, SeedableRng, seq::index};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use crate::{
    Missed, missed,
    peers::{RULES, Sides},
    percent,
    recording::Recording,
    simulation::{self, Tally, ratio},
    table,
};

const ROUNDS: usize = 30;
const SLOWED: usize = 5;
const RUNS: u64 = 4000;
/// The peers' rules work on samples, which takes longer.
const PEER_RUNS: u64 = 400;
/// The slowdown of each experiment, and whether it is in every case.
const EXPERIMENTS: [(f64, bool); 4] = [(0.0, false), (0.02, false), (0.05, false), (0.03, true)];

/// What chance decides in one run.
struct Draw {
    changes: Vec<f64>,
    /// By case, then by round.
    head_first: Vec<[bool; ROUNDS]>,
}

impl Draw {
    fn new(seed: u64, cases: usize, (change, everywhere): (f64, bool), one_shard: bool) -> Draw {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let mut changes = vec![if everywhere { change } else { 0.0 }; cases];
        index::sample(&mut random, cases, SLOWED)
            .into_iter()
            .for_each(|case| changes[case] = change);
        let shared = random.random();
        Draw {
            changes,
            head_first: (0..cases)
                .map(|_| if one_shard { shared } else { random.random() })
                .collect(),
        }
    }
}

pub fn report(recording: &Recording) -> Missed {
    let times: Vec<Vec<f64>> = recording
        .iter()
        .map(|case| case.iter().filter_map(|samples| invocation_time(samples)).collect())
        .collect();
    let mut table = table(&[
        "Rule",
        "Unchanged runs with an alarm",
        "Finds 2%",
        "Finds 5%",
        "Finds 3% in every case",
        "Mean rounds: unchanged, 2%, 5%",
    ]);
    let mut row = |name: &str, [none, two, five, all]: [Tally; 4]| {
        let rounds =
            [none, two, five].map(|tally| format!("{:.1}", ratio(tally.rounds, tally.cases)));
        let found = [two, five, all].map(|tally| percent(tally.found, tally.planted));
        let alarms = percent(none.runs_with_false_alarm, none.runs);
        table
            .add_row([name.to_owned(), alarms].into_iter().chain(found).chain([rounds.join(", ")]));
    };

    let (mut misses, mut remarks) = (Missed::new(), String::new());
    for (name, one_shard) in
        [("primfleet, one shard", true), ("primfleet, a shard for each case", false)]
    {
        let tallies = EXPERIMENTS.map(|experiment| ours(&times, experiment, one_shard));
        row(name, tallies);
        misses.extend(targets(name, tallies));
        let [none, two, ..] = tallies;
        remarks += &format!(
            "{name}: calls {} of 2% slowdowns and {} of unchanged cases `unchanged`; {} of intervals hold the truth\n",
            percent(two.called_unchanged, two.planted),
            percent(none.unchanged, none.cases),
            percent(two.covered, two.cases),
        );
    }
    let theirs = EXPERIMENTS.map(|experiment| peers(recording, experiment));
    for (index, (name, _)) in RULES.into_iter().enumerate() {
        row(name, theirs.each_ref().map(|tallies| tallies[index]));
    }
    println!(
        "Replay of {} cases: {RUNS} runs for each figure, {PEER_RUNS} for files and peers\n\n{table}\n\n{remarks}",
        times.len()
    );
    misses
}

fn targets(name: &str, [none, two, five, all]: [Tally; 4]) -> Missed {
    let found = |tally: Tally| ratio(tally.found, tally.planted);
    missed(
        name,
        &[
            (
                "at most 1% of unchanged runs have an alarm",
                ratio(none.runs_with_false_alarm, none.runs) <= 0.01,
            ),
            ("80% of 2% slowdowns are found", found(two) >= 0.80),
            ("96% of 5% slowdowns are found", found(five) >= 0.96),
            ("85% are found when every case is 3% slower", found(all) >= 0.85),
            (
                "at most 4% of 2% slowdowns are `unchanged`",
                ratio(two.called_unchanged, two.planted) <= 0.04,
            ),
            (
                "at most 13 rounds a case",
                [none, two, five].iter().all(|t| ratio(t.rounds, t.cases) <= 13.0),
            ),
        ],
    )
}

fn ours(times: &[Vec<f64>], experiment: (f64, bool), one_shard: bool) -> Tally {
    let policy = Policy { max_rounds: Some(ROUNDS as u32), ..Policy::default() };
    let run = |seed| {
        let Draw { changes, head_first } = Draw::new(seed, times.len(), experiment, one_shard);
        let outcome = simulation::run(times.len(), policy, 1.0, |case, round| {
            let (first, second) = (times[case][2 * round], times[case][2 * round + 1]);
            simulation::pair(first, second, head_first[case][round], changes[case])
        });
        Tally::of(outcome.cases(|case| changes[case]))
    };
    (0..RUNS).into_par_iter().map(run).sum()
}

fn peers(recording: &Recording, experiment: (f64, bool)) -> [Tally; RULES.len()] {
    let run = |seed| {
        let Draw { changes, head_first } = Draw::new(seed, recording.len(), experiment, true);
        // Rules that use only the first rounds would otherwise see the same invocations in every run.
        let start = seed as usize % ROUNDS;
        let side = |case: usize, head: bool, factor: f64| -> Vec<Vec<f64>> {
            let invocation =
                |round: usize| 2 * round + usize::from(head != head_first[case][round]);
            let samples = |round| {
                recording[case][invocation(round)].iter().map(|time| time * factor).collect()
            };
            (start..ROUNDS).chain(0..start).map(samples).collect()
        };
        let sides = |case| Sides {
            base: side(case, false, 1.0),
            head: side(case, true, 1.0 + changes[case]),
        };
        let cases: Vec<Sides> = (0..recording.len()).map(sides).collect();
        RULES.map(|(_, rule)| {
            let mut tally = Tally { runs: 1, cases: cases.len(), ..Tally::default() };
            for ((slower, rounds), &change) in rule(&cases).into_iter().zip(&changes) {
                tally.runs_with_false_alarm |= usize::from(slower && change == 0.0);
                tally.planted += usize::from(change != 0.0);
                tally.found += usize::from(slower && change != 0.0);
                tally.rounds += rounds;
            }
            tally
        })
    };
    // A rayon worker that waits for polars takes up more runs meanwhile, all on its own stack.
    let seeds = Vec::from_iter(0..PEER_RUNS);
    let batches = seeds.chunks(rayon::current_num_threads());
    let runs: Vec<_> =
        batches.flat_map(|seeds| seeds.par_iter().copied().map(run).collect::<Vec<_>>()).collect();
    std::array::from_fn(|rule| runs.iter().map(|tallies| tallies[rule]).sum())
}
