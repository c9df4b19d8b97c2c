//! How long a case may take before it counts as hung.
//!
//! Until several different cases have hung in a run, each gets the whole `case_timeout`. After that
//! the limit is scaled from known times, so that many hangs do not cost many timeouts.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use primfleet_proto::limits::HUNG_CASES;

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

impl CaseTime {
    /// A bound on both.
    pub fn max(self, other: CaseTime) -> CaseTime {
        CaseTime { own: self.own.max(other.own), process: self.process.max(other.process) }
    }

    fn allowed(self) -> Duration {
        (self.own.saturating_sub(POLLING_ERROR) * SCALE).max((self.own + self.process) * 2)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HangLimit {
    pub duration: Duration,
    case_timeout: Duration,
    basis: Basis,
}

/// What a limit was taken from.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Basis {
    CaseTimeout,
    /// The case's time on the other side.
    OtherSide(Duration),
    /// The time of the slowest case of the same binary.
    SlowestCase(Duration),
    /// No case of the binary has a time.
    Floor,
}

impl HangLimit {
    pub fn full(case_timeout: Duration) -> Self {
        HangLimit { duration: case_timeout, case_timeout, basis: Basis::CaseTimeout }
    }

    /// `own` is the time that this side took in an earlier round. It can only raise the limit.
    pub fn scaled(case_timeout: Duration, other: CaseTime, own: Option<CaseTime>) -> Self {
        let allowed = other.allowed().max(own.unwrap_or_default().allowed());
        HangLimit::shortened(case_timeout, allowed, Basis::OtherSide(other.own))
    }

    /// For a case that has no time on either side. `slowest` is of the other cases of its binary.
    pub fn untimed(case_timeout: Duration, slowest: Option<CaseTime>) -> Self {
        let basis = slowest.map_or(Basis::Floor, |time| Basis::SlowestCase(time.own));
        HangLimit::shortened(case_timeout, slowest.unwrap_or_default().allowed(), basis)
    }

    fn shortened(case_timeout: Duration, allowed: Duration, basis: Basis) -> Self {
        let duration = allowed.max(case_timeout / SCALE);
        if duration >= case_timeout {
            return HangLimit::full(case_timeout);
        }
        HangLimit { duration, case_timeout, basis }
    }

    /// Which limit this is, and why it applied.
    pub fn explain(&self) -> String {
        let how = match self.basis {
            Basis::CaseTimeout => return "that is the whole `case_timeout`".into(),
            Basis::OtherSide(time) => {
                format!("scaled from the other side's time of at most {}", in_milliseconds(time))
            }
            Basis::SlowestCase(time) => format!(
                "scaled from the slowest case of its binary, at most {}, as this case has no time \
                 on either side",
                in_milliseconds(time)
            ),
            Basis::Floor => "a tenth of that, as no case of its binary has a time".into(),
        };
        format!(
            "{HUNG_CASES} cases have already hung for the whole `case_timeout` of {}, so this limit \
             is {how}",
            in_milliseconds(self.case_timeout)
        )
    }
}

/// A duration for people to read, rounded up.
pub fn in_milliseconds(duration: Duration) -> humantime::FormattedDuration {
    humantime::format_duration(Duration::from_millis(duration.as_micros().div_ceil(1000) as u64))
}

/// The latest times of one artifact's cases on one device.
#[derive(Clone, Default)]
pub struct CaseTimes(Arc<Mutex<HashMap<String, TimedCase>>>);

struct TimedCase {
    binary: String,
    time: CaseTime,
}

impl CaseTimes {
    pub fn get(&self, case: &str) -> Option<CaseTime> {
        self.lock().get(case).map(|timed| timed.time)
    }

    /// A bound on the times of a binary's cases, if any has one.
    pub fn slowest(&self, binary: &str) -> Option<CaseTime> {
        let cases = self.lock();
        let own = cases.values().filter(|timed| timed.binary == binary);
        own.map(|timed| timed.time).reduce(CaseTime::max)
    }

    /// `None` for a case that hung, failed or was skipped, which says nothing of its time.
    pub fn set(&self, binary: &str, case: &str, time: Option<CaseTime>) {
        match time {
            Some(time) => {
                self.lock().insert(case.into(), TimedCase { binary: binary.into(), time })
            }
            None => self.lock().remove(case),
        };
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, TimedCase>> {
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

    #[test]
    fn a_case_with_no_time_is_limited_by_the_slowest_of_its_own_binary() {
        let times = CaseTimes::default();
        for (binary, case, own) in [("a", "a1", 1), ("a", "a2", 10), ("b", "b1", 40)] {
            let time = CaseTime { own: Duration::from_secs(own), process: Duration::ZERO };
            times.set(binary, case, Some(time));
        }
        let limit = |binary| HangLimit::untimed(Duration::from_secs(300), times.slowest(binary));
        assert_eq!(["a", "b", "c"].map(|binary| limit(binary).duration.as_secs()), [99, 300, 30]);
        assert!(limit("a").explain().contains("slowest case of its binary, at most 10s"));
        assert!(limit("c").explain().ends_with("no case of its binary has a time"));
    }
}
