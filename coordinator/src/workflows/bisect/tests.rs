//! The search against simulated histories whose culprits are known.

use std::collections::BTreeSet;

use primfleet_model::Platform;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use primfleet_model::{CaseKey, ProblemKind};

use super::{
    case_bisection::{Limit, Span},
    search::{Comparison, Search},
};
use crate::workflows::outcome::{Outcome, Reading};

const SEEDS: u64 = 300;

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// The logarithm of the time.
    Takes(f64),
    Broken,
    Missing,
}

/// Each case's state at each commit.
#[derive(Default)]
struct World {
    cases: Vec<(CaseKey, Vec<State>)>,
    unbuildable: BTreeSet<usize>,
}

fn on(case: &str, arch: &str) -> CaseKey {
    CaseKey { case: case.into(), platform: Platform { arch: arch.into(), ..Platform::default() } }
}

/// Commits 0 to `bad`, each of `steps` being 10% slower than its parent.
fn stepping(bad: usize, steps: &[usize]) -> Vec<State> {
    let level = |at| steps.iter().filter(|&&step| step <= at).count() as f64 * 0.1;
    (0..=bad).map(|at| State::Takes(level(at))).collect()
}

impl World {
    fn of(states: Vec<State>) -> World {
        World { cases: vec![(on("x", "a"), states)], ..World::default() }
    }

    fn compare(&self, asked: &Comparison) -> Outcome {
        let mut outcome = Outcome::default();
        assert!(!self.unbuildable.contains(&asked.span.base));
        if self.unbuildable.contains(&asked.span.head) {
            outcome.problems.push((String::new(), ProblemKind::HeadDoesNotBuild));
            return outcome;
        }
        for (on, states) in &self.cases {
            let reading = match (states[asked.span.base], states[asked.span.head]) {
                (State::Missing, State::Missing) => continue,
                (_, State::Missing) => Reading::Absent,
                (State::Broken, State::Broken) => Reading::StillBroken,
                (base, State::Broken) => Reading::Broke { new: base == State::Missing },
                (State::Takes(a), State::Takes(b)) if b - a >= 0.01 => Reading::Slower(b - a),
                (State::Takes(a), State::Takes(b)) => Reading::NoWorse(b - a),
                (_, State::Takes(_)) => Reading::Works,
            };
            if asked.archs.contains(&on.platform.arch)
                && (asked.cases.is_empty() || asked.cases.contains(&on.case))
            {
                outcome.readings.insert(on.clone(), reading);
            }
        }
        outcome
    }

    /// Searches to the end or the budget, with each outcome passed through `disturb`.
    fn search_with(
        &self,
        budget: usize,
        mut disturb: impl FnMut(&Comparison, &mut Outcome),
    ) -> (Search, Vec<Comparison>) {
        let archs = BTreeSet::from_iter(self.cases.iter().map(|(on, _)| on.platform.arch.clone()));
        let mut search = Search::new(self.cases[0].1.len() - 1, &Vec::from_iter(archs));
        let mut made = Vec::new();
        while let Some(next) = search.next().filter(|_| made.len() < budget) {
            let mut outcome = self.compare(&next);
            disturb(&next, &mut outcome);
            search.learn(&next, &outcome);
            made.push(next);
            assert!(made.len() < 2000, "the search does not end");
        }
        (search, made)
    }

    fn search(&self) -> (Search, Vec<Comparison>) {
        self.search_with(usize::MAX, |_, _| {})
    }
}

/// Each suspect of a case as its first commit, its last, and its limit.
fn found(search: &Search, case: &str) -> Vec<(usize, usize, Limit)> {
    let suspects = search.suspects().into_iter().filter(|(on, _)| on.case == case);
    suspects.map(|(_, each)| (each.span.base + 1, each.span.head, each.limit)).collect()
}

fn seeded() -> impl Iterator<Item = ChaCha8Rng> {
    (0..SEEDS).map(ChaCha8Rng::seed_from_u64)
}

#[test]
fn one_step_takes_a_comparison_for_each_halving_and_two_more() {
    for bad in 1..=64usize {
        for step in 1..=bad {
            let (search, made) = World::of(stepping(bad, &[step])).search();
            assert_eq!(found(&search, "x"), [(step, step, Limit::OneCommit)]);
            assert!(made.len() <= bad.next_power_of_two().ilog2() as usize + 2);
            assert_eq!(made[0].span, Span { base: 0, head: bad });
            assert!(made.iter().any(|each| each.span == Span { base: step - 1, head: step }));
        }
    }
}

#[test]
fn ends_that_do_not_differ_end_the_search() {
    let (search, made) = World::of(stepping(20, &[])).search();
    assert_eq!((search.suspects().len(), made.len()), (0, 1));
}

#[test]
fn every_step_of_every_case_is_found_as_narrowly_as_the_commits_allow() {
    for mut rng in seeded() {
        let bad = rng.random_range(2..80);
        let mut some = |most: usize, last: usize| -> BTreeSet<usize> {
            (0..rng.random_range(0..=most)).map(|_| rng.random_range(1..=last)).collect()
        };
        let mut world = World { unbuildable: some(12, bad - 1), ..World::default() };
        let mut expected = Vec::new();
        for (case, arch) in [("x", "a"), ("y", "a"), ("z", "b")] {
            let (steps, missing, broken) = (some(3, bad), some(3, bad - 1), some(3, bad - 1));
            let mut states = stepping(bad, &Vec::from_iter(steps.clone()));
            missing.iter().for_each(|&at| states[at] = State::Missing);
            broken.iter().for_each(|&at| states[at] = State::Broken);
            let usable = |at: &usize| {
                matches!(states[*at], State::Takes(_)) && !world.unbuildable.contains(at)
            };
            let ranges = steps.iter().map(|&step| {
                let first = (0..step).rfind(usable).unwrap() + 1;
                let last = (step..).find(usable).unwrap();
                (first, last, if first == last { Limit::OneCommit } else { Limit::Unmeasurable })
            });
            expected.push((case, Vec::from_iter(BTreeSet::from_iter(ranges))));
            world.cases.push((on(case, arch), states));
        }
        let (search, _) = world.search();
        for (case, ranges) in expected {
            assert_eq!(found(&search, case), ranges);
        }
    }
}

#[test]
fn only_the_affected_cases_and_architectures_are_measured() {
    let cases = [("x", "a", &[5][..]), ("x", "b", &[]), ("x", "c", &[5]), ("y", "a", &[])];
    let cases = cases.map(|(case, arch, steps)| (on(case, arch), stepping(16, steps)));
    let (_, made) = World { cases: cases.into(), ..World::default() }.search();
    assert!(made[1..].iter().all(|each| each.cases == ["x"] && each.archs == ["a", "c"]));
}

#[test]
fn a_break_is_found_whatever_the_times_do() {
    for (at, added) in (1..=20).flat_map(|at| [(at, 0), (at, at / 2), (at, at)]) {
        let mut states = stepping(20, &[2, 9]);
        states[at..].fill(State::Broken);
        states[..added].fill(State::Missing);
        assert_eq!(found(&World::of(states).search().0, "x"), [(at, at, Limit::OneCommit)]);
    }
}

#[test]
fn a_slowdown_that_was_undone_does_not_hide_the_one_that_stayed() {
    for mut rng in seeded() {
        let [made, undone, stayed] = [0; 3].map(|_| rng.random_range(1..=32));
        if [made, undone].contains(&stayed) {
            continue;
        }
        let mut states = stepping(32, &[stayed]);
        for state in states.iter_mut().take(undone).skip(made) {
            if let State::Takes(level) = state {
                *level += 0.4;
            }
        }
        let found = found(&World::of(states).search().0, "x");
        assert!(found.contains(&(stayed, stayed, Limit::OneCommit)), "{made} {undone} {stayed}");
        assert!(found.iter().all(|(_, last, _)| [made, stayed].contains(last)));
    }
}

#[test]
fn a_gradual_slowdown_is_a_range() {
    let states = (0..=4).map(|at| State::Takes(f64::from(at) * 0.003)).collect();
    assert_eq!(found(&World::of(states).search().0, "x"), [(1, 4, Limit::Diffuse)]);
}

#[test]
fn a_long_unbuildable_stretch_is_left_quickly() {
    let world = World { unbuildable: (300..700).collect(), ..World::of(stepping(1000, &[100])) };
    let (search, made) = world.search();
    assert_eq!(found(&search, "x"), [(100, 100, Limit::OneCommit)]);
    assert!(made.len() <= 13, "{}", made.len());
}

#[test]
fn doubt_and_a_spent_budget_widen_the_answer_but_never_move_it() {
    let mut exact = 0;
    for mut rng in seeded() {
        let (step, budget) = (rng.random_range(1..=40), rng.random_range(1..30));
        let world = World::of(stepping(40, &[step]));
        let (search, _) = world.search_with(budget, |asked, outcome| {
            for reading in outcome.readings.values_mut().filter(|_| !asked.cases.is_empty()) {
                if rng.random_bool(0.3) {
                    let seeming = reading.slowdown() + rng.random_range(-0.02..0.02);
                    *reading = Reading::Unclear(rng.random_bool(0.8).then_some(seeming));
                }
            }
        });
        let found = found(&search, "x");
        assert!(matches!(found[..], [(first, last, _)] if (first..=last).contains(&step)));
        exact += u64::from(found[0].2 == Limit::OneCommit);
    }
    assert!(exact > SEEDS / 3, "{exact}");
}

#[test]
fn a_missed_step_blames_no_other_commit() {
    let (search, _) = World::of(stepping(16, &[3])).search_with(99, |asked, outcome| {
        if asked.span == (Span { base: 0, head: 8 }) {
            outcome.readings.insert(on("x", "a"), Reading::NoWorse(0.0));
        }
    });
    assert_eq!(found(&search, "x"), [(1, 16, Limit::Diffuse)]);
}

#[test]
fn a_failure_of_the_fleet_is_tried_again_and_marks_no_commit() {
    for trouble in [ProblemKind::Incomplete, ProblemKind::BaseDoesNotBuild] {
        let mut fails = true;
        let (search, _) = World::of(stepping(32, &[16])).search_with(99, |_, outcome| {
            fails = !fails;
            if fails {
                *outcome = Outcome { problems: vec![("a".into(), trouble)], ..Outcome::default() };
            }
        });
        assert_eq!(found(&search, "x"), [(16, 16, Limit::OneCommit)]);
        assert!(search.unbuildable().is_empty());
    }
}

#[test]
fn an_architecture_that_keeps_failing_is_given_up_alone() {
    let cases = vec![(on("x", "a"), stepping(8, &[3])), (on("y", "b"), stepping(8, &[6]))];
    let world = World { cases, ..World::default() };
    let (mut search, _) = world.search_with(99, |asked, outcome| {
        outcome
            .problems
            .extend((!asked.cases.is_empty()).then(|| ("b".into(), ProblemKind::Incomplete)))
    });
    assert_eq!(found(&search, "x"), [(3, 3, Limit::OneCommit)]);
    assert_eq!(found(&search, "y"), [(1, 8, Limit::Unfinished)]);
    assert_eq!(search.abandoned(), ["b"]);
    search.forgive();
    assert_eq!(search.next().unwrap().archs, ["b"]);
}
