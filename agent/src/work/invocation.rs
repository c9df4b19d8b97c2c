//! One process of one artifact, with its time limit and its sensors.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    os::unix::process::ExitStatusExt,
    path::Path,
    process::ExitStatus,
    time::{Duration, Instant, SystemTime},
};

use anyhow::Context;
use nix::sys::signal::Signal;
use primfleet_proto::{CaseResult, Invocation, ListedCase, Status, limits::LOG_BYTES};
use primfleet_suites::{HarnessError, Inputs, Launch};

use super::{Job, Setback, search::Attempted, time_limit};
use crate::{
    health::Watch,
    process::{self, End},
    store::Artifact,
};

/// A process that writes more than this is killed, before it fills the disk.
pub const OUTPUT_BYTES: u64 = 1 << 30;

impl Job<'_> {
    /// Runs as many of `cases`, which share a binary, as one process can take.
    pub(super) fn invoke(
        &self,
        artifact: &Artifact,
        cases: &[ListedCase],
        inputs: Inputs,
    ) -> Result<Attempted, Setback> {
        let binary = &cases[0].binary;
        let scratch = self.node.store.scratch()?;
        let launch = match self.binary(binary).run(cases, inputs, scratch.path()) {
            Ok(launch) => launch,
            Err(HarnessError::Scratch(error)) => return Err(error.into()),
            Err(error) => {
                let blame = (Status::Failed, error.to_string());
                let cases = cases.iter().map(|listed| listed.case.clone()).collect();
                let invocation = Invocation { started_unix_ms: unix_ms(), ..Default::default() };
                return Ok(Attempted { cases, invocation, blame });
            }
        };
        let mut command = artifact.command(binary, self.device)?;
        command.args(&launch.args);
        let stdout = File::create(&launch.stdout).context("cannot make a scratch file")?;

        let limit = time_limit(self.recipe.case_timeout_ms);
        let mut watch = Watch::begin(&*self.device.probe);
        let (started_unix_ms, started) = (unix_ms(), Instant::now());
        let mut timer = CaseTimer::new(&launch, limit);
        let ended = process::supervise(command, Some(stdout), self.stop, |group| {
            watch.tick(group);
            timer.is_running()
        });
        let ended = ended.with_context(|| format!("cannot run `{binary}`"))?;
        let duration_ms = started.elapsed().as_millis() as u64;
        let sensors = Some(watch.end());

        let progress = launch.read().context("cannot read the results")?;
        let blame = match ended.end {
            End::Stopped => return Err(Setback::HandBack),
            End::Overran if launch.bytes_written() > OUTPUT_BYTES => {
                (Status::Failed, format!("wrote more than {} GiB", OUTPUT_BYTES >> 30))
            }
            End::Overran => {
                (Status::Hung, format!("did not finish in {}", humantime::format_duration(limit)))
            }
            End::Exited(status) if !status.success() => {
                let said = ended.log.lines().rfind(|line| !line.trim().is_empty());
                let said = said.map(|line| format!(": {line:.300}")).unwrap_or_default();
                (Status::Crashed, format!("the process {}{said}", describe(status)))
            }
            End::Exited(_) => {
                let silent = || "the process ended without a result for this case".into();
                (Status::Failed, progress.damage.unwrap_or_else(silent))
            }
        };
        let results = progress.results;
        let is_broken = |result: &CaseResult| result.status().is_broken();
        let mut log = String::new();
        if !ended.succeeded() || results.len() < launch.cases.len() || results.iter().any(is_broken)
        {
            if self.stop.is_cancelled() {
                return Err(Setback::HandBack);
            }
            log = whole_log(&launch.stdout, &ended.log);
            self.check_disk(&ended.log)?;
        }
        let invocation = Invocation {
            results,
            started_unix_ms,
            duration_ms,
            sensors,
            log,
            ..Default::default()
        };
        Ok(Attempted { cases: launch.cases, invocation, blame })
    }
}

/// Gives each case the time limit afresh. Results are parsed only when the time seems to be up, so
/// that the agent stays off the processor while it measures.
struct CaseTimer<'a> {
    launch: &'a Launch,
    limit: Duration,
    deadline: Instant,
    finished: usize,
    bytes: u64,
    last_written: Instant,
}

impl<'a> CaseTimer<'a> {
    fn new(launch: &'a Launch, limit: Duration) -> Self {
        let now = Instant::now();
        CaseTimer { launch, limit, deadline: now + limit, finished: 0, bytes: 0, last_written: now }
    }

    fn is_running(&mut self) -> bool {
        let (now, bytes) = (Instant::now(), self.launch.bytes_written());
        if bytes != self.bytes {
            (self.bytes, self.last_written) = (bytes, now);
        }
        if now >= self.deadline {
            let finished = self.launch.read().map_or(0, |progress| progress.results.len());
            if finished > self.finished {
                (self.finished, self.deadline) = (finished, self.last_written + self.limit);
            }
        }
        now < self.deadline && bytes <= OUTPUT_BYTES
    }
}

/// Completes "the process ...".
pub fn describe(status: ExitStatus) -> String {
    match (status.code(), status.signal().map(Signal::try_from)) {
        (Some(code), _) => format!("exited with status {code}"),
        (_, Some(Ok(signal))) => format!("was killed by {signal}"),
        _ => format!("ended with {status}"),
    }
}

/// The end of a process's standard output, which is in a file, and then its standard error.
pub fn whole_log(stdout: &Path, stderr: &str) -> String {
    let read_end = || {
        let (mut file, mut bytes) = (File::open(stdout)?, Vec::new());
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LOG_BYTES as u64 / 16)))?;
        file.read_to_end(&mut bytes)?;
        io::Result::Ok(bytes)
    };
    let both = String::from_utf8_lossy(&read_end().unwrap_or_default()).into_owned() + stderr;
    process::end_of(&both).to_owned()
}

fn unix_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}
