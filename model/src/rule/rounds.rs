//! What a case's processes did, round by round, and which of those rounds count for timing.

use std::ops::AddAssign;

use super::CounterRounds;
use crate::{Policy, Side, Status};

/// What one side's processes did in a case: in one process, in one round, or in all rounds.
/// Tallies add up field by field.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    /// The time of the process that counts, if it ended well. A round has at most one such process.
    pub time_ns: Option<f64>,
    /// Results that count, good or bad.
    pub results: u32,
    /// Results that count and say that the case was skipped.
    pub skips: u32,
    /// Processes in which the case failed in any way, whether or not they count.
    pub failures: u32,
    /// Those of the failures that were wrong output, crashes and hangs.
    pub wrong: u32,
    pub crashes: u32,
    pub hangs: u32,
}

impl Tally {
    /// One process. If it does not count, as when the device was disturbed or the case was run
    /// again, its time is set aside; its failure never is.
    pub fn of(status: Status, time_ns: Option<f64>, counts: bool) -> Tally {
        let has_no_time = status == Status::Ok && time_ns.is_none();
        Tally {
            time_ns: time_ns.filter(|_| counts && status == Status::Ok),
            results: counts.into(),
            skips: (counts && status == Status::Unsupported).into(),
            failures: (status.is_broken() || (counts && has_no_time)).into(),
            wrong: (status == Status::Wrong).into(),
            crashes: (status == Status::Crashed).into(),
            hangs: (status == Status::Hung).into(),
        }
    }

    pub fn is_timed(&self) -> bool {
        self.time_ns.is_some()
    }

    pub(super) fn is_clean(&self) -> bool {
        self.failures + self.skips == 0
    }

    pub fn only_skips(&self) -> bool {
        self.skips > 0 && self.failures == 0 && !self.is_timed()
    }

    /// Whether the side has no time, and has been tried often enough that none is to be expected.
    /// Hangs are the dearest to repeat.
    pub fn never_works(&self) -> bool {
        !self.is_timed() && (self.hangs >= 2 || self.failures >= 4 || self.only_skips())
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Tally) {
        self.time_ns = self.time_ns.or(other.time_ns);
        self.results += other.results;
        self.skips += other.skips;
        self.failures += other.failures;
        self.wrong += other.wrong;
        self.crashes += other.crashes;
        self.hangs += other.hangs;
    }
}

/// Both sides of a case, back to back on one device. It includes any attempt that was done again.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Round {
    pub base: Tally,
    pub head: Tally,
}

impl Round {
    pub fn side(&self, side: Side) -> &Tally {
        if side == Side::Base { &self.base } else { &self.head }
    }

    pub fn side_mut(&mut self, side: Side) -> &mut Tally {
        if side == Side::Base { &mut self.base } else { &mut self.head }
    }

    /// A round counts for timing if both sides have a time.
    pub fn pair(&self) -> Option<Pair> {
        Some(Pair { base_ns: self.base.time_ns?, head_ns: self.head.time_ns? })
    }

    pub fn total<'a>(rounds: impl IntoIterator<Item = &'a Round>) -> Round {
        let mut total = Round::default();
        for round in rounds {
            total.base += round.base;
            total.head += round.head;
        }
        total
    }
}

/// The two invocation times of a round, each positive and finite.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pair {
    pub base_ns: f64,
    pub head_ns: f64,
}

impl Pair {
    pub(super) fn log_ratio(&self) -> f64 {
        // A difference of logarithms, so that swapping the sides changes the sign and nothing else.
        self.head_ns.ln() - self.base_ns.ln()
    }
}

/// Whether all of a case's times were taken by one method and at one size.
#[derive(Clone, Debug, Default)]
pub struct TimingMethods {
    method: Option<String>,
    size: Option<u64>,
    differ: bool,
}

impl TimingMethods {
    /// For each result that counts. A size of 0 is one that the harness does not state.
    pub fn add(&mut self, status: Status, method: &str, size: u64) {
        if status != Status::Ok {
            return;
        }
        self.differ |= self.method.get_or_insert_with(|| method.to_owned()) != method;
        self.differ |= size > 0 && *self.size.get_or_insert(size) != size;
    }

    pub fn agree(&self) -> bool {
        !self.differ
    }
}

/// All that the rule is told of a case on a platform.
#[derive(Clone, Copy, Debug)]
pub struct CaseRounds<'a> {
    pub policy: Policy,
    pub in_base: bool,
    pub in_head: bool,
    /// False if the [`TimingMethods`] differ, or if the case is skipped as the same code.
    pub comparable: bool,
    /// In round order.
    pub rounds: &'a [Round],
    /// One for each metric that the suite gates.
    pub counters: &'a [CounterRounds<'a>],
}

impl CaseRounds<'_> {
    pub fn pairs(&self) -> Vec<Pair> {
        self.rounds.iter().filter_map(Round::pair).collect()
    }
}
