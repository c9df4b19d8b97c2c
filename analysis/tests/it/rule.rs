//! The rule's promises, on seeded noise of known kinds.

use primfleet_analysis::{
    Verdict,
    model::Policy,
    rule::{COVERAGE, Evidence, FALSE_ALARMS, Pair, decide, wanted_rounds},
};
use proptest::{collection::vec, option, prelude::*, test_runner::RngSeed};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::{StandardNormal, StudentT};

use crate::simulation::{self, Outcome, Tally, pair, ratio};

/// Given whether the invocation is the second of its round, the logarithm of its time.
type Noise = fn(&mut ChaCha8Rng, bool) -> f64;

fn normal(random: &mut ChaCha8Rng) -> f64 {
    random.sample(StandardNormal)
}

const QUIET: Noise = |random, _| 0.003 * normal(random);
const NOISES: [(&str, Noise); 5] = [
    ("normal", |random, _| 0.0125 * normal(random)),
    ("heavy tails", |random, _| 0.008 * random.sample(StudentT::new(2.0).unwrap())),
    ("two speeds", |random, _| {
        0.003 * normal(random) + if random.random_bool(0.3) { 0.3 } else { 0.0 }
    }),
    ("drift", |random, second| 0.005 * normal(random) + if second { 0.015 } else { 0.0 }),
    ("tied times", |random, _| 0.03 * (0.5 * normal(random)).round()),
];

/// One shard: all cases share each round's order.
fn run(
    seed: u64,
    cases: usize,
    policy: Policy,
    noise: Noise,
    change: impl Fn(usize) -> f64,
) -> Outcome {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let orders: u128 = random.random();
    simulation::run(cases, policy, 1.0, |case, round| {
        let [first, second] = [false, true].map(|second| 1e5 * noise(&mut random, second).exp());
        pair(first, second, orders >> round & 1 == 1, change(case))
    })
}

fn tally(runs: u64, cases: usize, noise: Noise, change: f64) -> Tally {
    let one =
        |seed| Tally::of(run(seed, cases, Policy::default(), noise, |_| change).cases(|_| change));
    (0..runs).map(one).sum()
}

#[test]
fn no_kind_of_noise_raises_false_alarms() {
    let worst: Noise = |_, second| if second { 0.2 } else { 0.0 };
    for (name, noise) in NOISES.into_iter().chain([("the second always slower", worst)]) {
        let tally = tally(500, 4, noise, 0.0);
        assert!(ratio(tally.runs_with_false_alarm, tally.runs) <= FALSE_ALARMS, "{name}");
    }
}

#[test]
fn intervals_hold_their_coverage_wherever_the_rule_stops() {
    for (name, noise) in NOISES {
        for change in [0.0, 0.01, 0.02, -0.02, 0.1] {
            let tally = tally(300, 1, noise, change);
            assert!(
                ratio(tally.covered, tally.cases) >= COVERAGE,
                "{name}, {change}: {}",
                tally.covered
            );
            if change.abs() == 0.02 {
                // One end's 5%, and two standard errors of a count among 300.
                assert!(
                    ratio(tally.unchanged, tally.cases) <= 0.075,
                    "{name}, {change}: {}",
                    tally.unchanged
                );
            }
        }
    }
}

#[test]
fn intervals_hold_at_all_looks_at_once() {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let holds_throughout = |_: &u32| {
        let rounds: Vec<Pair> =
            (0..100).map(|_| pair(1.0, (0.02 * normal(&mut random)).exp(), false, 0.0)).collect();
        let looks = [5, 7, 10, 14, 20, 30, 45, 67, 100]
            .map(|n| Evidence { policy: Policy::default(), rounds: &rounds[..n] });
        decide(&looks, 1.0)
            .iter()
            .all(|finding| finding.interval.is_some_and(|(low, high)| low < 0.0 && 0.0 < high))
    };
    let held = (0..3000).filter(holds_throughout).count();
    assert!(ratio(held, 3000) >= COVERAGE, "{held}");
}

#[test]
fn quiet_cases_end_unchanged_after_a_few_rounds() {
    let outcome = run(1, 300, Policy::default(), QUIET, |_| 0.0);
    let tally = Tally::of(outcome.cases(|_| 0.0));
    assert_eq!(tally.unchanged, 300);
    assert!(ratio(tally.rounds, 300) < 5.5 && outcome.waves <= 3);
}

#[test]
fn a_large_change_takes_two_waves() {
    for (cases, change, verdict, rounds) in [
        (1, 0.3, Verdict::Regressed, 8),
        (1, -0.3, Verdict::Improved, 8),
        (300, 0.3, Verdict::Regressed, 10),
    ] {
        let outcome =
            run(2, cases, Policy::default(), QUIET, |case| if case == 0 { change } else { 0.0 });
        assert_eq!(
            (outcome.findings[0].verdict, outcome.rounds[0], outcome.waves),
            (verdict, rounds, 2)
        );
    }
}

#[test]
fn wild_rounds_do_not_hide_a_small_slowdown() {
    let wild: Noise =
        |random, _| 0.003 * normal(random) + if random.random_bool(0.1) { 0.3 } else { 0.0 };
    let tally = tally(10, 20, wild, 0.02);
    assert!(ratio(tally.found, tally.planted) >= 0.8, "{}", tally.found);
}

#[test]
fn the_policy_says_what_counts() {
    let verdict = |policy, change| {
        run(3, 1, policy, |random, _| 0.0005 * normal(random), |_| change).findings[0].verdict
    };
    let default = Policy::default();
    assert_eq!(verdict(default, 0.015), Verdict::Regressed);
    assert_eq!(verdict(default, 0.006), Verdict::Unchanged);
    assert_eq!(verdict(Policy { smallest_effect: 0.003, ..default }, 0.006), Verdict::Regressed);
    assert_eq!(verdict(Policy { resolution: 0.005, ..default }, 0.006), Verdict::Inconclusive);
    assert_eq!(
        verdict(Policy { resolution: 0.2, smallest_effect: 0.1, ..default }, 0.05),
        Verdict::Unchanged
    );
}

#[test]
fn a_cap_too_low_for_coin_flips_still_finds_a_large_change() {
    let policy = Policy { max_rounds: Some(5), ..Policy::default() };
    let outcome = run(4, 50, policy, QUIET, |case| if case == 0 { 0.3 } else { 0.0 });
    assert_eq!(outcome.findings[0].verdict, Verdict::Regressed);
    assert!(outcome.findings[1..].iter().all(|finding| finding.verdict == Verdict::Unchanged));
}

#[test]
fn only_suspects_go_past_thirty_rounds() {
    let outcome = run(
        5,
        200,
        Policy::default(),
        |random, _| 0.02 * normal(random),
        |case| if case < 20 { 0.02 } else { 0.0 },
    );
    let long = |rounds: &[usize]| rounds.iter().filter(|&&rounds| rounds > 30).count();
    assert!(
        long(&outcome.rounds[..20]) >= 5 && long(&outcome.rounds[20..]) <= 5,
        "{:?}",
        outcome.rounds
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_times_end_within_the_cap_and_mirror_when_the_sides_swap(
        times in vec((1u32..40, 1u32..40), 100),
        factor in prop_oneof![Just(1.0), 0.1..10.0],
        max_rounds in option::of(1u32..100),
        smallest_effect in prop_oneof![Just(0.0), 0.0..0.1],
    ) {
        let policy = Policy { max_rounds, smallest_effect, ..Policy::default() };
        let rounds: Vec<Pair> =
            times.iter().map(|&(base, head)| pair(base.into(), head.into(), false, factor - 1.0)).collect();
        let outcome = simulation::run(1, policy, 1.0, |_, round| rounds[round]);
        let (finding, rounds) = (outcome.findings[0], &rounds[..outcome.rounds[0]]);
        prop_assert!(rounds.len() as u32 <= max_rounds.unwrap_or(100));
        if let (Some(change), Some((low, high))) = (finding.change, finding.interval) {
            prop_assert!(low <= change && change <= high);
        }

        let swapped: Vec<Pair> = rounds.iter().map(|round| pair(round.base_ns, round.head_ns, true, 0.0)).collect();
        let mirrored = decide(&[Evidence { policy, rounds: &swapped }], 1.0)[0];
        if smallest_effect == 0.0 {
            prop_assert_eq!(finding.verdict == Verdict::Regressed, mirrored.verdict == Verdict::Improved);
        }
        prop_assert_eq!(wanted_rounds(&[Evidence { policy, rounds: &[] }], 1.0), [max_rounds.unwrap_or(5).min(5)]);
    }
}
