//! Getting one result for every case out of a binary that may die or hang on the way.

use std::collections::HashSet;

use primfleet_proto::{CaseResult, Invocation, ListedCase, Status};

/// What came of one process.
pub struct Attempted {
    /// The cases that it was to run, in its order.
    pub cases: Vec<String>,
    /// With results for those that it finished.
    pub invocation: Invocation,
    /// What to say of a case that it did not finish, if that case is to blame.
    pub blame: (Status, String),
}

struct Batch {
    cases: Vec<ListedCase>,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Ordinary,
    /// One case, which has been in a process that died. Only such a case is ever blamed.
    Suspect,
    /// What was left of a process that died having finished nothing.
    Fruitless,
}

/// Runs `cases`, which share a binary, in as few processes as its deaths allow.
pub fn run_all<E>(
    cases: Vec<ListedCase>,
    mut invoke: impl FnMut(&[ListedCase]) -> Result<Attempted, E>,
) -> Result<Vec<Invocation>, E> {
    let mut invocations = Vec::new();
    let mut stack = vec![Batch { cases, kind: Kind::Ordinary }];
    while let Some(Batch { cases, kind }) = stack.pop() {
        if cases.is_empty() {
            continue;
        }
        let Attempted { cases: taken, mut invocation, blame } = invoke(&cases)?;
        let finished: HashSet<&String> =
            invocation.results.iter().map(|result| &result.case).collect();
        let first_unfinished = taken.iter().find(|case| !finished.contains(case));
        let was_taken: HashSet<&String> = taken.iter().collect();
        let (mut unfinished, untaken): (Vec<_>, Vec<_>) = cases
            .into_iter()
            .filter(|listed| !finished.contains(&listed.case))
            .partition(|listed| was_taken.contains(&listed.case));
        let fruitless = finished.is_empty();

        stack.push(Batch { cases: untaken, kind: Kind::Ordinary });
        match first_unfinished {
            None => {}
            Some(case) if kind == Kind::Suspect => {
                let (status, message) = (blame.0.into(), blame.1);
                invocation.results.push(CaseResult {
                    case: case.clone(),
                    status,
                    message,
                    ..Default::default()
                });
            }
            // This binary may report only at its end, so the killer can be anywhere: halve.
            Some(_) if kind == Kind::Fruitless && fruitless => {
                let second = unfinished.split_off(unfinished.len() / 2);
                stack.extend([after_fruitless(second), after_fruitless(unfinished)]);
            }
            Some(case) => {
                let (suspect, rest) =
                    unfinished.into_iter().partition(|listed| listed.case == *case);
                let kind = if fruitless { Kind::Fruitless } else { Kind::Ordinary };
                stack.push(Batch { cases: rest, kind });
                stack.push(Batch { cases: suspect, kind: Kind::Suspect });
            }
        }
        invocations.push(invocation);
    }
    Ok(invocations)
}

fn after_fruitless(cases: Vec<ListedCase>) -> Batch {
    let kind = if cases.len() == 1 { Kind::Suspect } else { Kind::Fruitless };
    Batch { cases, kind }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::StdRng};

    use super::*;

    /// A binary with cases named 0, 1, 2 and so on.
    struct Model {
        killers: Vec<bool>,
        /// Whether it reports each case as it ends, or all at the end.
        streams: bool,
        /// The most cases on one command line.
        takes: usize,
    }

    impl Model {
        fn run(&self) -> Vec<Invocation> {
            let listed = |at: usize| ListedCase { case: at.to_string(), ..Default::default() };
            run_all((0..self.killers.len()).map(listed).collect(), |cases| self.invoke(cases))
                .unwrap()
        }

        fn invoke(&self, cases: &[ListedCase]) -> Result<Attempted, ()> {
            let cases: Vec<_> =
                cases.iter().take(self.takes).map(|listed| listed.case.clone()).collect();
            let survives = |case: &&String| !self.killers[case.parse::<usize>().unwrap()];
            let ok = |case: &String| CaseResult {
                case: case.clone(),
                status: Status::Ok.into(),
                ..Default::default()
            };
            let mut results: Vec<_> = cases.iter().take_while(survives).map(ok).collect();
            if !self.streams && results.len() < cases.len() {
                results.clear();
            }
            let invocation = Invocation { results, ..Default::default() };
            Ok(Attempted { cases, invocation, blame: (Status::Crashed, String::new()) })
        }
    }

    #[test]
    fn every_case_gets_one_result_and_exactly_the_killers_are_blamed() {
        let mut random = StdRng::seed_from_u64(5);
        for _ in 0..500 {
            let share = [0.0, 0.05, 0.5, 1.0][random.random_range(0..4)];
            let killers =
                (0..random.random_range(0..40)).map(|_| random.random_bool(share)).collect();
            let model =
                Model { killers, streams: random.random(), takes: random.random_range(1..50) };
            let invocations = model.run();
            let results = invocations.iter().flat_map(|invocation| &invocation.results);
            let mut found: Vec<(usize, bool)> = results
                .map(|result| (result.case.parse().unwrap(), result.status().is_broken()))
                .collect();
            found.sort();
            assert_eq!(found, Vec::from_iter(model.killers.iter().copied().enumerate()));
            assert!(invocations.len() <= 3 * model.killers.len());
        }
    }

    #[test]
    fn one_killer_costs_few_processes() {
        let killers: Vec<bool> = (0..256).map(|at| at == 200).collect();
        assert_eq!(Model { killers: killers.clone(), streams: true, takes: 256 }.run().len(), 3);
        assert!(Model { killers, streams: false, takes: 256 }.run().len() <= 20);
    }
}
