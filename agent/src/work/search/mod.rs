//! Getting one result for every case out of a binary that may die or hang on the way, and recording
//! each death against the case that caused it.

#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};

use primfleet_proto::{Invocation, ListedCase, Status};

use super::{
    invocation::{Attempted, Death},
    sticky::{HarmlessErrors, is_device_fault},
};

/// The cases of one binary on one side of a round.
pub struct Search {
    /// Those without a result, the next to run first.
    pending: Vec<ListedCase>,
    next: Next,
    /// Whether a process has died with some results written. If so the binary reports each case as
    /// it ends, and the first case without a result is always the culprit.
    reports_as_it_goes: bool,
    /// `None` for a runner that recovers from a device fault by itself.
    harmless: Option<HarmlessErrors>,
    unexplained: Vec<UnexplainedDeath>,
}

/// Which of the pending cases the next process runs.
#[derive(Clone, Copy, PartialEq)]
enum Next {
    All,
    /// The first, in which the last process crashed.
    Retry,
    /// The first, which is the last of some failures that may be due to a sticky error.
    LastDoubtful,
    /// The first, after a process that reported nothing. This goes on while they die.
    FirstSuspect,
    /// All, since the first suspect passed and the death is still unexplained.
    OtherSuspects,
    /// Half of this many, which include one that kills the process.
    Half(usize),
}

/// A process that died before it had reported anything.
struct UnexplainedDeath {
    /// Its place among the round's invocations.
    invocation: usize,
    suspects: HashSet<String>,
    death: Death,
}

impl Search {
    pub fn new(cases: Vec<ListedCase>, has_sticky_errors: bool) -> Self {
        Search {
            pending: cases,
            next: Next::All,
            reports_as_it_goes: false,
            harmless: has_sticky_errors.then(HarmlessErrors::default),
            unexplained: Vec::new(),
        }
    }

    pub fn pending(&self) -> &[ListedCase] {
        &self.pending
    }

    /// The cases for the next process. None, once every wanted case has a result.
    pub fn next_cases(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<ListedCase> {
        let count = match self.next {
            Next::All | Next::OtherSuspects => usize::MAX,
            Next::Retry | Next::LastDoubtful | Next::FirstSuspect => 1,
            Next::Half(suspects) => suspects.div_ceil(2),
        };
        self.pending.iter().filter(|listed| is_wanted(&listed.case)).take(count).cloned().collect()
    }

    /// Appends a process's invocation to those of the round, with its failures.
    pub fn note(&mut self, attempted: Attempted, invocations: &mut Vec<Invocation>) {
        let Attempted { cases, mut invocation, death, .. } = attempted;
        let reported: HashSet<_> = invocation.results.iter().map(|result| &result.case).collect();
        let running = cases.iter().find(|case| !reported.contains(case));
        let last = invocation.results.last().map(|result| result.case.clone());
        let device_fault = invocation.results.iter().rev();
        let device_fault = device_fault
            .take_while(|result| result.status() == Status::Failed)
            .filter(|result| is_device_fault(result))
            .last()
            .map(|result| result.case.clone());
        let doubtful = self.set_aside_doubtful(&mut invocation);

        let mut first = None;
        self.next = match (death, running, device_fault) {
            (None, _, None) if doubtful.len() > 1 => {
                first = doubtful.last();
                Next::LastDoubtful
            }
            (None, ..) => self.after_success(cases.len()),
            (Some(death), None, _) => {
                let last = last.unwrap_or_default();
                invocation.failures.push(death.blame(&last, " after its last result"));
                self.after_success(cases.len())
            }
            (Some(death), Some(_), Some(faulted)) => {
                invocation.failures.push(death.blame(&faulted, " after this case's device fault"));
                Next::All
            }
            (Some(death), Some(case), None) => {
                first = Some(case);
                self.reports_as_it_goes |= last.is_some();
                self.blame(death, case, &cases, &mut invocation, invocations)
            }
        };
        self.requeue(&cases, first, &invocation);
        invocations.push(invocation);
    }

    fn set_aside_doubtful(&mut self, invocation: &mut Invocation) -> Vec<String> {
        let Some(harmless) = &mut self.harmless else { return Vec::new() };
        if let (Next::LastDoubtful, [alone]) = (self.next, &invocation.results[..]) {
            harmless.note_alone(alone);
        }
        harmless.set_aside_doubtful(invocation)
    }

    fn after_success(&self, ran: usize) -> Next {
        match self.next {
            Next::FirstSuspect if !self.unexplained.is_empty() => Next::OtherSuspects,
            Next::Half(suspects) if suspects > ran => Next::Half(suspects - ran),
            _ => Next::All,
        }
    }

    /// Records a death in `case`, the first of the process's `cases` without a result.
    fn blame(
        &mut self,
        death: Death,
        case: &str,
        cases: &[String],
        invocation: &mut Invocation,
        earlier: &mut [Invocation],
    ) -> Next {
        if cases.len() > 1 && !self.reports_as_it_goes {
            let when = " before any result, so the cause may be another case of the same process";
            invocation.failures.push(death.blame(case, when));
            let suspects = cases.iter().cloned().collect();
            self.unexplained.push(UnexplainedDeath { invocation: earlier.len(), suspects, death });
            return match self.next {
                Next::OtherSuspects | Next::Half(_) => Next::Half(cases.len()),
                _ => Next::FirstSuspect,
            };
        }
        for explained in self.unexplained.extract_if(.., |earlier| earlier.suspects.contains(case))
        {
            earlier[explained.invocation].failures = vec![explained.death.blame(case, "")];
        }
        // A crash may be the work of an earlier case, and is cheap to try again. A hang is not.
        if cases.len() > 1 && death.status != Status::Hung {
            invocation.failures.push(death.blame(case, ""));
            return Next::Retry;
        }
        invocation.results.push(death.blame(case, ""));
        if self.next == Next::FirstSuspect { Next::FirstSuspect } else { Next::All }
    }

    /// Removes the cases that now have a result. Of the others, `first` goes first, and then those
    /// that the process had `taken`, in its order.
    fn requeue(&mut self, taken: &[String], first: Option<&String>, invocation: &Invocation) {
        let done: HashSet<_> = invocation.results.iter().map(|result| &result.case).collect();
        self.pending.retain(|listed| !done.contains(&listed.case));
        let places: HashMap<_, usize> = taken.iter().zip(0..).collect();
        self.pending.sort_by_cached_key(|listed| {
            (Some(&listed.case) != first, places.get(&listed.case).copied().unwrap_or(usize::MAX))
        });
    }
}
