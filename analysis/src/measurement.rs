//! A case in an invocation. A large run has a million of these, so they share what they can.

use std::{collections::BTreeMap, sync::Arc};

use primfleet_model::{
    Side, Status, counter,
    rule::{Tally, invocation_time},
};
use primfleet_proto::{CaseResult, Sensors};
use smallvec::SmallVec;

#[derive(Clone, Debug, PartialEq)]
pub struct Measurement {
    /// An index into [`RunData::cases`](crate::model::RunData::cases).
    pub case: usize,
    pub side: Side,
    /// Counts from 0 for each case.
    pub round: u32,
    pub invocation: Arc<InvocationInfo>,
    pub result: Arc<Reported>,
    pub samples_ns: SmallVec<[f64; 1]>,
    pub copy_bytes_per_second: Option<f64>,
    /// Why it is not its round's result, if it is not. Its time is then unused; a failure still counts.
    pub discarded: Option<Arc<str>>,
}

/// The fields of a [`CaseResult`] that are usually the same in every round.
#[derive(Clone, Debug, PartialEq)]
pub struct Reported {
    pub status: Status,
    pub message: String,
    pub protocol: u32,
    pub method: String,
    pub size: u64,
    pub items: Option<f64>,
    pub bytes: Option<f64>,
    pub bytes_moved: Option<f64>,
    pub path: String,
    pub details: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct InvocationInfo {
    pub device: String,
    pub hostname: String,
    pub driver: String,
    pub started_unix_ms: u64,
    /// Whether this side ran before the other in its round.
    pub first: bool,
    pub sensors: Sensors,
}

impl Measurement {
    /// One that counts.
    pub fn new(
        case: usize,
        side: Side,
        round: u32,
        invocation: Arc<InvocationInfo>,
        result: CaseResult,
    ) -> Measurement {
        let status = result.status();
        let CaseResult {
            case: _,
            status: _,
            samples_ns,
            copy_bytes_per_second,
            message,
            protocol,
            method,
            size,
            items,
            bytes,
            bytes_moved,
            path,
            details,
        } = result;
        let reported = Reported {
            status,
            message,
            protocol,
            method,
            size,
            items,
            bytes,
            bytes_moved,
            path,
            details,
        };
        Measurement {
            case,
            side,
            round,
            invocation,
            result: Arc::new(reported),
            samples_ns: SmallVec::from_slice(&samples_ns),
            copy_bytes_per_second,
            discarded: None,
        }
    }

    /// Changes this measurement alone.
    pub fn result_mut(&mut self) -> &mut Reported {
        Arc::make_mut(&mut self.result)
    }

    /// Leaves its time as its only sample, which is all that the adaptive rule and the reports need.
    pub fn drop_samples(&mut self) {
        self.samples_ns = SmallVec::from_iter(self.time_ns());
    }

    pub fn tally(&self) -> Tally {
        Tally::of(self.result.status, invocation_time(&self.samples_ns), self.discarded.is_none())
    }

    /// The [`invocation_time`] of a case that ended well.
    pub fn time_ns(&self) -> Option<f64> {
        invocation_time(&self.samples_ns).filter(|_| self.result.status == Status::Ok)
    }

    pub fn bytes_per_second(&self) -> Option<f64> {
        Some(self.result.bytes? * 1e9 / self.time_ns()?)
    }

    pub fn items_per_second(&self) -> Option<f64> {
        Some(self.result.items? * 1e9 / self.time_ns()?)
    }
}

impl Reported {
    pub fn counter(&self, name: &str) -> Option<f64> {
        counter(self.status, &self.details, name)
    }
}

/// Gathers measurements, and lets those that reported the same share it.
#[derive(Default)]
pub struct MeasurementList {
    pub all: Vec<Measurement>,
    /// By case: what base and head last reported.
    last: Vec<[Option<Arc<Reported>>; 2]>,
}

impl MeasurementList {
    pub fn push(&mut self, mut new: Measurement) {
        self.last.resize(self.last.len().max(new.case + 1), [None, None]);
        let of_case = &mut self.last[new.case];
        let mut likely = of_case.iter().flatten().chain(self.all.last().map(|it| &it.result));
        if let Some(same) = likely.find(|it| **it == new.result) {
            new.result = same.clone();
        }
        of_case[usize::from(new.side == Side::Head)] = Some(new.result.clone());
        self.all.push(new);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_equal_results_are_shared() {
        let mut list = MeasurementList::default();
        let sizes =
            [(0, Side::Base, 1), (1, Side::Base, 2), (0, Side::Head, 3), (1, Side::Head, 2)];
        for (round, (case, side, size)) in (0..2).flat_map(|round| sizes.map(|it| (round, it))) {
            let result = CaseResult { size, ..CaseResult::default() };
            list.push(Measurement::new(case, side, round, Arc::default(), result));
        }
        let found = list.all.iter().map(|it| (it.result.size, Arc::as_ptr(&it.result)));
        assert_eq!(std::collections::HashSet::<_>::from_iter(found).len(), 3);
        list.all[1].result_mut().size = 9;
        assert!(list.all.iter().map(|it| it.result.size).eq([1, 9, 3, 2, 1, 2, 3, 2]));
    }
}
