//! One process of one artifact, with its time limit and its sensors.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    os::unix::process::ExitStatusExt,
    path::Path,
    process::ExitStatus,
    time::{Instant, SystemTime},
};

use anyhow::Context;
use nix::sys::signal::Signal;
use primfleet_proto::{CaseResult, Invocation, ListedCase, Status, limits::LOG_BYTES};
use primfleet_suites::{HarnessError, Inputs, cause_of_death};

use super::{
    Job, WorkError,
    hang::{CaseTime, HangLimit, in_milliseconds},
    timer::{Allowance, CaseTimer, OUTPUT_BYTES, Overrun},
};
use crate::{
    health::Watch,
    process::{self, End},
    store::Artifact,
};

/// What came of one process.
#[derive(Default)]
pub struct Attempted {
    /// The cases that it was to run, in its order.
    pub cases: Vec<String>,
    /// With results for those that it finished.
    pub invocation: Invocation,
    /// `None` if it finished its cases and ended well, or was stopped at the shard's limit.
    pub death: Option<Death>,
    pub times: HashMap<String, CaseTime>,
    /// Whether a native runner said, with exit status 3 and no result, that it can use no device.
    pub found_no_device: bool,
}

/// How a process ended badly.
#[derive(Clone, Debug)]
pub struct Death {
    pub status: Status,
    /// Such as "the process was killed by SIGSEGV".
    pub event: String,
    /// The error that it printed, or which time limit applied.
    pub detail: Option<String>,
}

impl Death {
    /// `when` continues the event, as " after its last result" does.
    pub fn blame(&self, case: &str, when: &str) -> CaseResult {
        let message = match &self.detail {
            Some(detail) => format!("{}{when}: {detail}", self.event),
            None => format!("{}{when}", self.event),
        };
        CaseResult { case: case.into(), status: self.status.into(), message, ..Default::default() }
    }

    fn failed(event: String) -> Self {
        Death { status: Status::Failed, event, detail: None }
    }

    fn hung(limit: HangLimit, at_exit: bool) -> Self {
        let what = if at_exit { "the process did not exit" } else { "did not finish" };
        let event = format!("{what} in {}", in_milliseconds(limit.duration));
        Death { status: Status::Hung, event, detail: Some(limit.explain()) }
    }
}

impl Job<'_> {
    /// Runs as many of `cases`, which share a binary, as one process can take.
    pub(super) fn invoke(
        &self,
        artifact: &Artifact,
        cases: &[ListedCase],
        inputs: Inputs,
        limit_of: &dyn Fn(&str) -> HangLimit,
        allowance: Option<Allowance>,
    ) -> Result<Attempted, WorkError> {
        let binary = &cases[0].binary;
        let scratch = self.node.store.scratch()?;
        let launch = match self.binary(binary).run(cases, inputs, scratch.path()) {
            Ok(launch) => launch,
            Err(HarnessError::Scratch(error)) => return Err(error.into()),
            Err(error) => {
                return Ok(Attempted {
                    cases: cases.iter().map(|listed| listed.case.clone()).collect(),
                    invocation: Invocation { started_unix_ms: unix_ms(), ..Default::default() },
                    death: Some(Death::failed(error.to_string())),
                    ..Default::default()
                });
            }
        };
        let command = self.process(artifact, binary, &launch.args, scratch.path())?;
        let stdout = File::create(&launch.stdout).context("cannot make a scratch file")?;

        let mut watch = Watch::begin(&*self.device.probe);
        let (started_unix_ms, started) = (unix_ms(), Instant::now());
        let mut timer = CaseTimer::new(&launch, limit_of, allowance);
        let mut overrun = None;
        let ended = self.supervise(command, Some(stdout), |running| {
            watch.tick(running);
            timer.check(Instant::now()).inspect_err(|why| overrun = Some(*why)).ok()
        });
        let ended = ended.with_context(|| format!("cannot run `{binary}`"))?;
        let duration_ms = started.elapsed().as_millis() as u64;
        let sensors = Some(watch.end());

        let progress = match ended.succeeded() {
            true => launch.read_after_success(ended.at - ended.started, &ended.log),
            false => launch.read(),
        };
        let progress = progress.context("cannot read the results")?;
        let mut results = progress.results;
        let has_finished = results.len() == launch.cases.len();
        let has_failures = results.iter().any(|result| result.status().is_broken());
        let stdout = end_of_file(&launch.stdout);
        let mut death = match (ended.end, overrun) {
            (End::Stopped, _) => return Err(WorkError::HandBack),
            (End::Overran, Some(Overrun::Output)) => {
                Some(Death::failed(format!("wrote more than {} GiB", OUTPUT_BYTES >> 30)))
            }
            // A case that ended just as it was being killed did not hang.
            (End::Overran, Some(Overrun::Hang(limit))) if results.len() <= timer.finished() => {
                Some(Death::hung(limit, has_finished))
            }
            (End::Overran, _) => None,
            (End::Exited(status), _) if has_finished && is_expected(status, has_failures) => None,
            (End::Exited(status), _) if status.success() => {
                let silent = || "the process ended without a result for this case".into();
                let death = Death::failed(progress.damage.unwrap_or_else(silent));
                Some(Death { detail: cause_of_death(&stdout, &ended.log), ..death })
            }
            (End::Exited(status), _) => Some(Death {
                status: Status::Crashed,
                event: format!("the process {}", describe(status)),
                detail: cause_of_death(&stdout, &ended.log),
            }),
        };
        let mut log = String::new();
        if death.is_some() || has_failures {
            if self.stop.is_cancelled() {
                return Err(WorkError::HandBack);
            }
            log = whole_log(&stdout, &ended.log);
            self.check_disk(&log)?;
            results.iter().try_for_each(|result| self.check_disk(&result.message))?;
            let failed = results.iter_mut().filter(|result| result.status().is_broken());
            let messages = failed.map(|result| &mut result.message);
            for message in messages.chain(death.as_mut().map(|death| &mut death.event)) {
                *message += &self.advice_on_failure(artifact, binary, &format!("{message}\n{log}"));
            }
        }
        let times = timer.times(&results, matches!(ended.end, End::Exited(_)).then_some(ended.at));
        let found_no_device = self.harness == primfleet_suites::Harness::Native
            && results.is_empty()
            && matches!(ended.end, End::Exited(status) if status.code() == Some(3));
        let invocation = Invocation {
            results,
            started_unix_ms,
            duration_ms,
            sensors,
            log,
            ..Default::default()
        };
        Ok(Attempted { cases: launch.cases, invocation, death, times, found_no_device })
    }
}

/// A binary may exit with an error because a case failed. A wrapper script reports its child's
/// signal as 128 plus the number, and that is never expected.
fn is_expected(status: ExitStatus, has_failures: bool) -> bool {
    status.success()
        || (has_failures && status.code().is_some_and(|code| !(129..160).contains(&code)))
}

/// Completes "the process ...".
pub fn describe(status: ExitStatus) -> String {
    match (status.code(), status.signal().map(Signal::try_from)) {
        (Some(code), _) => format!("exited with status {code}"),
        (_, Some(Ok(signal))) => format!("was killed by {signal}"),
        _ => format!("ended with {status}"),
    }
}

/// The last whole lines of a process's standard output.
pub fn end_of_file(stdout: &Path) -> String {
    let read_end = || {
        let (mut file, mut bytes) = (File::open(stdout)?, Vec::new());
        let start = file.metadata()?.len().saturating_sub(LOG_BYTES as u64 / 16);
        file.seek(SeekFrom::Start(start))?;
        file.read_to_end(&mut bytes)?;
        if start > 0 {
            let cut_line = bytes.iter().position(|&byte| byte == b'\n').map_or(0, |at| at + 1);
            bytes.drain(..cut_line);
        }
        io::Result::Ok(bytes)
    };
    String::from_utf8_lossy(&read_end().unwrap_or_default()).into_owned()
}

pub fn whole_log(stdout: &str, stderr: &str) -> String {
    process::end_of(&format!("{stdout}{stderr}"), LOG_BYTES).to_owned()
}

fn unix_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}
