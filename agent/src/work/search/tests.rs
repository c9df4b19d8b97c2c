use primfleet_proto::CaseResult;
use rand::{Rng, SeedableRng, rngs::StdRng};

use super::*;

/// What a case does.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Act {
    Pass,
    Crash,
    Hang,
    /// Reports an error, and harms nothing.
    Fail,
    /// Reports this error, as does every later case of the process.
    Poison(&'static str),
}

const ILLEGAL: Act = Act::Poison("an illegal memory access was encountered");

/// A binary with cases named 0, 1, 2 and so on.
struct Model {
    acts: Vec<Act>,
    /// Whether it reports each case as it ends, or all at the end.
    streams: bool,
    /// The most cases on one command line.
    takes: usize,
}

impl Model {
    fn of(count: usize, act: impl Fn(usize) -> Act) -> Self {
        Model { acts: (0..count).map(act).collect(), streams: true, takes: usize::MAX }
    }

    fn run(&self) -> Vec<Invocation> {
        let listed = |at: usize| ListedCase { case: at.to_string(), ..Default::default() };
        let mut search = Search::new((0..self.acts.len()).map(listed).collect(), true);
        let mut invocations = Vec::new();
        while !search.pending().is_empty() {
            search.note(self.invoke(&search.next_cases(|_| true)), &mut invocations);
        }
        invocations
    }

    fn invoke(&self, cases: &[ListedCase]) -> Attempted {
        let mut chosen: Vec<_> = cases.iter().map(|listed| number(&listed.case)).collect();
        chosen.sort();
        chosen.truncate(self.takes);
        let mut attempted = Attempted::default();
        attempted.cases.extend(chosen.iter().map(usize::to_string));
        let mut poison = None;
        for at in chosen {
            let (status, message) = match (poison, self.acts[at]) {
                (Some(error), _) | (None, Act::Poison(error)) => {
                    poison = Some(error);
                    (Status::Failed, error.to_owned())
                }
                (None, Act::Pass) => (Status::Ok, String::new()),
                (None, Act::Fail) => (Status::Failed, format!("tile {at} is too large")),
                (None, act) => {
                    let status = if act == Act::Hang { Status::Hung } else { Status::Crashed };
                    attempted.death = Some(Death { status, event: "died".into(), detail: None });
                    break;
                }
            };
            let (case, status) = (at.to_string(), status.into());
            let result = CaseResult { case, status, message, ..Default::default() };
            attempted.invocation.results.push(result);
        }
        if attempted.death.is_some() && !self.streams {
            attempted.invocation.results.clear();
        }
        attempted
    }

    /// Each case has one result, and every failure is held against a case that does not pass.
    fn assert_judged_rightly(&self) -> usize {
        let invocations = self.run();
        let results = invocations.iter().flat_map(|invocation| &invocation.results);
        let mut found: Vec<_> =
            results.map(|result| (number(&result.case), result.status() == Status::Ok)).collect();
        found.sort();
        let expected = self.acts.iter().map(|act| *act == Act::Pass).enumerate();
        assert_eq!(found, Vec::from_iter(expected), "{:?}", self.acts);
        for failure in invocations.iter().flat_map(|invocation| &invocation.failures) {
            assert_ne!(self.acts[number(&failure.case)], Act::Pass, "{:?}", self.acts);
        }
        invocations.len()
    }
}

fn number(case: &str) -> usize {
    case.parse().unwrap()
}

#[test]
fn every_case_gets_one_result_and_only_the_guilty_are_blamed() {
    let mut random = StdRng::seed_from_u64(5);
    for _ in 0..500 {
        let share = [0.0, 0.05, 0.5, 1.0][random.random_range(0..4)];
        let mut acts = vec![Act::Pass; random.random_range(0..40)];
        for act in &mut acts {
            if random.random_bool(share) {
                *act = [Act::Crash, Act::Hang, Act::Fail, ILLEGAL][random.random_range(0..4)];
            }
        }
        let model = Model { acts, streams: true, takes: random.random_range(1..50) };
        assert!(model.assert_judged_rightly() <= 2 * model.acts.len());
    }
}

#[test]
fn a_binary_that_reports_only_at_its_end_is_bisected() {
    let mut random = StdRng::seed_from_u64(6);
    for _ in 0..300 {
        let mut model = Model { streams: false, ..Model::of(40, |_| Act::Pass) };
        for _ in 0..random.random_range(1..20) {
            model.acts[random.random_range(0..40)] = Act::Crash;
        }
        assert!(model.assert_judged_rightly() <= 3 * model.acts.len());
    }
}

#[test]
fn failures_cost_few_processes() {
    let only = |act| Model::of(256, |at| if at == 200 { act } else { Act::Pass });
    assert_eq!(only(Act::Crash).assert_judged_rightly(), 3);
    assert_eq!(only(Act::Hang).assert_judged_rightly(), 2);
    assert_eq!(only(ILLEGAL).assert_judged_rightly(), 2);
    assert_eq!(only(Act::Poison("the kernel went wrong")).assert_judged_rightly(), 3);
    assert!(Model { streams: false, ..only(Act::Crash) }.assert_judged_rightly() <= 14);
    assert_eq!(Model::of(40, |_| Act::Hang).assert_judged_rightly(), 41);

    let grid = Model::of(256, |at| if at % 16 > 9 { Act::Fail } else { Act::Pass });
    assert_eq!(grid.assert_judged_rightly(), 1);
    assert_eq!(Model::of(96, |_| Act::Fail).assert_judged_rightly(), 3);
}

#[test]
fn a_failure_that_is_run_again_stays_on_record() {
    let invocations = Model::of(3, |at| if at == 0 { Act::Pass } else { Act::Fail }).run();
    assert_eq!(Vec::from_iter(invocations[0].failures.iter().map(|one| &one.case)), ["2"]);
    assert_eq!(invocations[1].results[0].case, "2");
}
