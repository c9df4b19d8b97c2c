//! Waits for a run, with its progress on standard error.

use std::{
    io::{self, IsTerminal},
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use primfleet_proto::{RunRequest, RunStatus};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::{
    connect::{Session, is_unreachable},
    output::printable,
    status::{problem_text, progress_text},
};
use crate::refusal::Refusal;

const POLL: Duration = Duration::from_millis(200);
/// How long a coordinator may be away, as for a restart, before the wait is given up.
pub const PATIENCE: Duration = Duration::from_secs(600);
/// How often a log, as opposed to a terminal, is told of progress within one state.
const LOG_INTERVAL: Duration = Duration::from_secs(15);

/// SIGINT and SIGTERM.
pub struct Interrupts([Signal; 2]);

impl Interrupts {
    pub fn new() -> Result<Interrupts> {
        Ok(Interrupts([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    pub async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    }
}

/// An interrupt cancels a local run, which nothing would carry on, and leaves a fleet's running.
pub async fn follow(session: &Session, run: &str) -> Result<RunStatus> {
    let mut interrupts = Interrupts::new()?;
    let mut runs = session.runs();
    let request = || RunRequest { run: run.to_owned() };
    let mut progress = Progress::default();
    let (mut answered, mut problems_told) = (Instant::now(), Vec::new());
    loop {
        match runs.get_run(request()).await.map(tonic::Response::into_inner) {
            Ok(status) if status.exit_status.is_some() => return Ok(status),
            Ok(status) => {
                answered = Instant::now();
                // The last problem comes with the verdicts, a moment later.
                for problem in status.problems.iter().filter(|_| status.state != "reporting") {
                    if !problems_told.contains(problem) {
                        progress.interject(&problem_text(problem));
                        problems_told.push(problem.clone());
                    }
                }
                let phase = status
                    .archs
                    .iter()
                    .map(|arch| format!("{}{}", arch.state, arch.detail))
                    .collect();
                progress.update(phase, &progress_text(&status));
            }
            Err(error) if is_unreachable(&error) && answered.elapsed() < PATIENCE => {
                progress.update("away".into(), "waiting for the coordinator to come back");
            }
            Err(error) => return Err(error.into()),
        }
        let interrupted = tokio::time::timeout(POLL, interrupts.next()).await.is_ok();
        if interrupted && session.server.is_none() {
            bail!(Refusal::NotNow(format!(
                "interrupted; run {run} goes on, unless you `coordinator cancel {run}`"
            )));
        }
        if interrupted || session.agent_has_ended() {
            runs.cancel(request()).await?;
        }
    }
}

/// One line that is rewritten on a terminal, and a few lines elsewhere.
#[derive(Default)]
pub struct Progress {
    phase: String,
    logged: Option<Instant>,
}

impl Progress {
    /// A log gets the line when `phase` changes, and now and then besides.
    pub fn update(&mut self, phase: String, line: &str) {
        let line = printable(line);
        if io::stderr().is_terminal() {
            // Wrapping is off while the line is written, so that it can be erased whole.
            eprint!("\r\x1b[K\x1b[?7l{line}\x1b[?7h");
        } else if phase != self.phase || self.logged.is_none_or(|at| at.elapsed() > LOG_INTERVAL) {
            eprintln!("{line}");
            (self.phase, self.logged) = (phase, Some(Instant::now()));
        }
    }

    /// Prints text that stays.
    pub fn interject(&self, text: &str) {
        erase_line();
        eprintln!("{}", printable(text));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        erase_line();
    }
}

fn erase_line() {
    if io::stderr().is_terminal() {
        eprint!("\r\x1b[K");
    }
}
