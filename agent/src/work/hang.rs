//! How long a case may take before it counts as hung.
//!
//! The first hang of a run gets the whole `case_timeout`. After that the limit is scaled from the
//! time that the case is known to take, so that many hangs do not cost many timeouts.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

/// A scaled limit is at least `case_timeout` divided by this, and this many times the case's time.
const SCALE: u32 = 10;
/// Times are taken by polling, so they can be too long by this much. That part is not scaled.
const POLLING_ERROR: Duration = Duration::from_millis(100);
/// How many artifacts' times a device keeps.
const ARTIFACTS_KEPT: usize = 16;

/// Upper bounds on the wall time of a case that ran to its end.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CaseTime {
    pub own: Duration,
    /// What its process took to start and to exit, where that is not part of `own`.
    pub process: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HangLimit {
    pub duration: Duration,
    case_timeout: Duration,
    /// The other side's time, if the limit was scaled from it.
    scaled_from: Option<Duration>,
}

impl HangLimit {
    pub fn full(case_timeout: Duration) -> Self {
        HangLimit { duration: case_timeout, case_timeout, scaled_from: None }
    }

    /// `own` is the time that this side took in an earlier round. It can only raise the limit.
    pub fn scaled(case_timeout: Duration, other: CaseTime, own: Option<CaseTime>) -> Self {
        let allowed = |time: CaseTime| {
            (time.own.saturating_sub(POLLING_ERROR) * SCALE).max((time.own + time.process) * 2)
        };
        let duration =
            allowed(other).max(allowed(own.unwrap_or_default())).max(case_timeout / SCALE);
        if duration >= case_timeout {
            return HangLimit::full(case_timeout);
        }
        HangLimit { duration, case_timeout, scaled_from: Some(other.own) }
    }

    /// Which limit this is, and why it applied.
    pub fn explain(&self) -> String {
        let Some(other) = self.scaled_from else {
            return "that is the whole `case_timeout`".into();
        };
        format!(
            "a case has already hung for the whole `case_timeout` of {}, so this limit is scaled \
             from the other side's time of at most {}",
            in_milliseconds(self.case_timeout),
            in_milliseconds(other)
        )
    }
}

/// A duration for people to read, rounded up.
pub fn in_milliseconds(duration: Duration) -> humantime::FormattedDuration {
    humantime::format_duration(Duration::from_millis(duration.as_micros().div_ceil(1000) as u64))
}

/// The latest times of one artifact's cases on one device.
#[derive(Clone, Default)]
pub struct CaseTimes(Arc<Mutex<HashMap<String, CaseTime>>>);

impl CaseTimes {
    pub fn get(&self, case: &str) -> Option<CaseTime> {
        self.lock().get(case).copied()
    }

    /// `None` for a case that hung, failed or was skipped, which says nothing of its time.
    pub fn set(&self, case: &str, time: Option<CaseTime>) {
        match time {
            Some(time) => self.lock().insert(case.to_owned(), time),
            None => self.lock().remove(case),
        };
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, CaseTime>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What a case's time depends on, besides the device.
#[derive(PartialEq)]
pub struct Workload {
    pub artifact: String,
    pub args: Vec<String>,
    pub size: Option<u64>,
}

/// One device's case times from earlier shards, for the side that goes first in a round.
#[derive(Default)]
pub struct RecentTimes(VecDeque<(Workload, CaseTimes)>);

impl RecentTimes {
    pub fn of(&mut self, workload: Workload) -> CaseTimes {
        let known = self.0.iter().position(|(known, _)| *known == workload);
        let times = known.and_then(|at| self.0.remove(at)).map(|(_, times)| times);
        let times = times.unwrap_or_default();
        self.0.push_front((workload, times.clone()));
        self.0.truncate(ARTIFACTS_KEPT);
        times
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scaled_limit_lies_between_a_tenth_of_the_timeout_and_all_of_it() {
        let time = |own, process| CaseTime {
            own: Duration::from_secs(own),
            process: Duration::from_secs(process),
        };
        let timeout = Duration::from_secs(300);
        let limit = |other, own| HangLimit::scaled(timeout, other, own).duration.as_secs();
        assert_eq!(limit(time(1, 1), None), 30);
        assert_eq!(limit(time(10, 1), None), 99);
        assert_eq!(limit(time(1, 40), None), 82, "a slow start is allowed for");
        assert_eq!(limit(time(1, 1), Some(time(20, 1))), 199, "this side has been slow before");
        assert_eq!(HangLimit::scaled(timeout, time(40, 1), None), HangLimit::full(timeout));
    }
}
