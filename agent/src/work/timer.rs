//! Following a running process from case to case, and deciding when to stop it.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use primfleet_proto::CaseResult;
use primfleet_suites::Launch;
use prost::Message;

use super::hang::{CaseTime, HangLimit};

/// A process that writes more than this is killed, before it fills the disk.
pub const OUTPUT_BYTES: u64 = 1 << 30;
/// After reading the results, the agent leaves them alone for this many times as long as that took.
/// So it uses at most 1% of a core while it measures.
const REST_FACTOR: u32 = 100;
/// This much new output is read whatever that costs.
const UNREAD_BYTES: u64 = 64 << 20;

/// What is left of a shard's limits.
#[derive(Clone, Copy)]
pub struct Allowance {
    pub until: Instant,
    /// Of encoded results.
    pub bytes: usize,
}

/// Why a process must be killed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Overrun {
    Hang(HangLimit),
    Output,
    /// The shard's allowance is used up, and a case has just ended. It is no failure.
    Allowance,
}

/// Gives each case its time limit afresh, and notes how long each took.
pub struct CaseTimer<'a> {
    launch: &'a Launch,
    limit_of: &'a dyn Fn(&str) -> HangLimit,
    allowance: Option<Allowance>,
    limit: HangLimit,
    deadline: Instant,
    output: Output,
    started: Instant,
    /// The last moment at which `finished` is known to have been up to date.
    current_at: Instant,
    /// The running case began no earlier than this.
    case_started: Instant,
    /// When results were first and last seen to arrive.
    reported: Option<(Instant, Instant)>,
    finished: HashMap<String, CaseTime>,
}

/// How far the process's output has grown, and how much of it has been read.
struct Output {
    bytes: u64,
    grew_at: Instant,
    read_bytes: u64,
    next_read: Instant,
}

impl<'a> CaseTimer<'a> {
    /// Call it just before the process starts.
    pub fn new(
        launch: &'a Launch,
        limit_of: &'a dyn Fn(&str) -> HangLimit,
        allowance: Option<Allowance>,
    ) -> Self {
        let (now, limit) = (Instant::now(), limit_of(&launch.cases[0]));
        CaseTimer {
            launch,
            limit_of,
            allowance,
            limit,
            deadline: now + limit.duration,
            output: Output { bytes: 0, grew_at: now, read_bytes: 0, next_read: now },
            started: now,
            current_at: now,
            case_started: now,
            reported: None,
            finished: HashMap::new(),
        }
    }

    /// How long the running case has left.
    pub fn check(&mut self, now: Instant) -> Result<Duration, Overrun> {
        let bytes = self.launch.bytes_written();
        if bytes > OUTPUT_BYTES {
            return Err(Overrun::Output);
        }
        if bytes != self.output.bytes {
            (self.output.bytes, self.output.grew_at) = (bytes, now);
        }
        let unread = bytes.abs_diff(self.output.read_bytes);
        let is_late = self.allowance.is_some_and(|allowance| now >= allowance.until);
        let is_due = now >= self.output.next_read || is_late || unread > UNREAD_BYTES;
        if now >= self.deadline || (unread > 0 && is_due) {
            let results = self.launch.read().map(|progress| progress.results).unwrap_or_default();
            self.output.read_bytes = bytes;
            self.output.next_read = now + now.elapsed() * REST_FACTOR;
            if self.note(&results, now) && self.finished.len() < self.launch.cases.len() {
                let bytes: usize = results.iter().map(Message::encoded_len).sum();
                if is_late || self.allowance.is_some_and(|allowance| bytes > allowance.bytes) {
                    return Err(Overrun::Allowance);
                }
            }
        } else if unread == 0 {
            self.current_at = now;
        }
        if now >= self.deadline {
            return Err(Overrun::Hang(self.limit));
        }
        Ok(self.deadline.saturating_duration_since(Instant::now()))
    }

    /// How many cases it has seen end.
    pub fn finished(&self) -> usize {
        self.finished.len()
    }

    /// The time of each of the final `results`. `exited` is when the process ended of itself.
    pub fn times(
        mut self,
        results: &[CaseResult],
        exited: Option<Instant>,
    ) -> HashMap<String, CaseTime> {
        self.note(results, exited.unwrap_or_else(Instant::now));
        if let Some((exited, (_, last))) = exited.zip(self.reported) {
            let exit = exited.saturating_duration_since(last);
            self.finished.values_mut().for_each(|time| time.process += exit);
        }
        self.finished
    }

    /// Takes in the results as they stand at `now`. Returns whether any is new.
    fn note(&mut self, results: &[CaseResult], now: Instant) -> bool {
        let before = self.finished.len();
        let time = CaseTime {
            own: now.saturating_duration_since(self.case_started),
            process: self.reported.map_or(Duration::ZERO, |(first, _)| first - self.started),
        };
        for result in results {
            if !self.finished.contains_key(&result.case) {
                self.finished.insert(result.case.clone(), time);
            }
        }
        let has_progressed = self.finished.len() > before;
        if has_progressed {
            self.reported = Some((self.reported.map_or(now, |(first, _)| first), now));
            self.case_started = self.current_at;
            // After its last case, a process has that case's limit again to exit in.
            let cases = &self.launch.cases;
            let running = cases.iter().find(|case| !self.finished.contains_key(*case));
            self.limit = (self.limit_of)(running.unwrap_or(&cases[cases.len() - 1]));
            self.deadline = self.output.grew_at + self.limit.duration;
        }
        self.current_at = now;
        has_progressed
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, io::Write};

    use primfleet_proto::ListedCase;
    use primfleet_suites::{Binary, Harness};
    use tempfile::TempDir;

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    /// A native runner's launch, of the cases `a`, `b` and `c`.
    fn launch() -> (Launch, TempDir) {
        let scratch = tempfile::tempdir().unwrap();
        let cases =
            ["a", "b", "c"].map(|case| ListedCase { case: case.into(), ..Default::default() });
        let binary = Binary { harness: Harness::Native, path: "runner", args: &[] };
        (binary.run(&cases, Default::default(), scratch.path()).unwrap(), scratch)
    }

    fn report(launch: &Launch, case: &str) {
        let mut stdout =
            fs::File::options().create(true).append(true).open(&launch.stdout).unwrap();
        writeln!(stdout, r#"{{"case":"{case}","status":"ok","samples_ns":[1]}}"#).unwrap();
    }

    #[test]
    fn each_case_and_the_exit_have_the_time_limit_to_themselves() {
        let (launch, _scratch) = launch();
        let limit = HangLimit::full(3 * HOUR);
        let limit_of = |_: &str| limit;
        let mut timer = CaseTimer::new(&launch, &limit_of, None);
        let started = timer.started;
        for (case, hours) in [("a", 2), ("b", 4), ("c", 6)] {
            assert!(timer.check(started + (hours - 1) * HOUR).is_ok());
            report(&launch, case);
            assert!(timer.check(started + hours * HOUR).is_ok());
        }
        assert!(timer.check(started + 8 * HOUR).is_ok());
        assert_eq!(timer.check(started + 9 * HOUR), Err(Overrun::Hang(limit)));
        let times = timer.times(&[], None);
        assert_eq!(times["a"], CaseTime { own: 2 * HOUR, process: Duration::ZERO });
        assert_eq!(times["c"], CaseTime { own: 3 * HOUR, process: 2 * HOUR });
    }

    #[test]
    fn a_spent_allowance_stops_a_process_only_between_cases() {
        let (launch, _scratch) = launch();
        let limit_of = |_: &str| HangLimit::full(3 * HOUR);
        let allowance = Allowance { until: Instant::now(), bytes: usize::MAX };
        let mut timer = CaseTimer::new(&launch, &limit_of, Some(allowance));
        assert!(timer.check(timer.started + HOUR).is_ok());
        report(&launch, "a");
        assert_eq!(timer.check(timer.started + 2 * HOUR), Err(Overrun::Allowance));
    }
}
