//! The one loop in which a command waits, with its progress on standard error.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use futures::future::{select_all, try_join_all};
use indicatif::{ProgressBar, ProgressStyle};
use primfleet_model::{
    RunId, RunState, RunStatus,
    format::{one_line, printable},
};
use primfleet_proto::FetchRequest;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tonic::Status;

use super::{
    connect::{Session, is_unreachable},
    output::progress_text,
};
use crate::error::RequestError;

const POLL: Duration = Duration::from_millis(200);
const FETCH_POLL: Duration = Duration::from_secs(1);
/// How long a coordinator may be away, as for a restart, before the wait is given up.
const PATIENCE: Duration = Duration::from_secs(600);
/// How often a log, as opposed to a terminal, is told of progress; and told again if there is none.
const LOG_INTERVAL: Duration = Duration::from_secs(15);
const LOG_REMINDER: Duration = Duration::from_secs(300);

pub enum Stage<T> {
    Done(T),
    /// The runs that it waits for, each with a label, which may be empty.
    Running(Vec<(String, RunStatus)>),
    /// What is going on, where that is no run.
    Busy(String),
}

/// Why a wait ended early.
#[derive(Clone, Copy, Debug, strum::Display)]
pub enum Stopped {
    #[strum(to_string = "interrupted")]
    Interrupted,
    #[strum(to_string = "the local agent has ended")]
    AgentEnded,
}

/// Asks until the answer is done, or the wait is stopped. It cancels nothing.
pub async fn wait<T>(
    session: &Session,
    mut ask: impl AsyncFnMut() -> Result<Stage<T>, Status>,
) -> Result<Result<T, Stopped>> {
    let (mut interrupts, mut progress) = (Interrupts::new()?, Progress::new());
    let mut answered = Instant::now();
    loop {
        let stage = tokio::select! {
            stage = ask() => stage,
            () = interrupts.next() => return Ok(Err(Stopped::Interrupted)),
        };
        if stage.is_ok() {
            answered = Instant::now();
        }
        match stage {
            Ok(Stage::Done(done)) => return Ok(Ok(done)),
            Ok(Stage::Running(runs)) => progress.show_runs(&runs),
            Ok(Stage::Busy(what)) => progress.show(&what, &what),
            Err(error) if is_unreachable(&error) && answered.elapsed() < PATIENCE => {
                progress.show("away", "waiting for the coordinator to come back");
            }
            Err(error) => return Err(error.into()),
        }
        if tokio::time::timeout(POLL, interrupts.next()).await.is_ok() {
            return Ok(Err(Stopped::Interrupted));
        }
        if session.agent_has_ended() {
            return Ok(Err(Stopped::AgentEnded));
        }
    }
}

/// Waits for runs to finish. If the wait is stopped, runs that this command `owns` are cancelled, and
/// still reported; any others go on.
pub async fn for_runs(session: &Session, runs: &[RunId], owns: bool) -> Result<Vec<RunStatus>> {
    let label = |run: RunId| if runs.len() == 1 { String::new() } else { format!("run {run}: ") };
    let ask = async || {
        let mut all = try_join_all(runs.iter().map(|&run| session.ask_after(run, owns))).await?;
        if all.iter().all(|status| status.state == RunState::Finished) {
            return Ok(Stage::Done(all));
        }
        all.retain(|status| status.state != RunState::Finished);
        Ok(Stage::Running(all.into_iter().map(|status| (label(status.run), status)).collect()))
    };
    loop {
        match wait(session, &ask).await? {
            Ok(finished) => return Ok(finished),
            Err(_) if owns => {
                drop(try_join_all(runs.iter().map(|&run| session.cancel(run))).await?)
            }
            Err(why) => {
                let each = runs
                    .iter()
                    .map(|run| format!("run {run} goes on, unless you `coordinator cancel {run}`"));
                bail!(RequestError::NotNow(format!("{why}; {}", Vec::from_iter(each).join("; "))))
            }
        }
    }
}

/// Awaits a request for which the coordinator may have to fetch, and shows how that goes.
pub async fn while_fetching<T>(
    session: &Session,
    suite: &str,
    request: impl Future<Output = T>,
) -> T {
    let show = async {
        let mut progress = Progress::new();
        loop {
            tokio::time::sleep(FETCH_POLL).await;
            let fetch = session.sources().get_fetch(FetchRequest { suite: suite.to_owned() }).await;
            if let Some(line) =
                fetch.ok().map(|it| it.into_inner().progress).filter(|it| !it.is_empty())
            {
                progress.show("fetching", &format!("the coordinator is fetching: {line}"));
            }
        }
    };
    tokio::select! {
        answer = request => answer,
        never = show => never,
    }
}

/// Waits for something that the same command would wait for again, such as `bisection 3`.
pub async fn for_resumable<T>(
    session: &Session,
    what: &str,
    ask: impl AsyncFnMut() -> Result<Stage<T>, Status>,
) -> Result<T> {
    match wait(session, ask).await? {
        Ok(done) => Ok(done),
        Err(why) if session.is_coordinator() => {
            bail!(RequestError::NotNow(format!("{why}; repeat the command to resume {what}")))
        }
        Err(why) => bail!(RequestError::NotNow(format!(
            "{why}; {what} goes on, and the same command waits for it again"
        ))),
    }
}

/// The stage of something that has come to `step`, and waits for `run` if it has one.
pub async fn step<T>(
    session: &Session,
    step: String,
    run: Option<RunId>,
) -> Result<Stage<T>, Status> {
    let Some(run) = run else { return Ok(Stage::Busy(step)) };
    let status = session.status(run).await?;
    let [base, head] = status.sides();
    Ok(Stage::Running(vec![(format!("{step}, run {run}: {head} against {base}: "), status)]))
}

/// SIGINT and SIGTERM.
pub struct Interrupts(Vec<Signal>);

impl Interrupts {
    pub fn new() -> Result<Interrupts> {
        Ok(Interrupts(vec![signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    pub async fn next(&mut self) {
        select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
}

/// One line that is rewritten on a terminal, and a few lines in a log.
struct Progress {
    bar: ProgressBar,
    /// The last that a log was told, and when.
    phase: String,
    line: String,
    logged: Instant,
    problems_told: Vec<String>,
}

impl Progress {
    fn new() -> Progress {
        let style = ProgressStyle::with_template("{spinner} {elapsed:>3} {wide_msg}");
        Progress {
            bar: ProgressBar::new_spinner().with_style(style.expect("the template is valid")),
            phase: String::new(),
            line: String::new(),
            logged: Instant::now(),
            problems_told: Vec::new(),
        }
    }

    fn show_runs(&mut self, runs: &[(String, RunStatus)]) {
        let (mut phase, mut lines) = (String::new(), Vec::new());
        for (label, run) in runs {
            // The last problem comes with the verdicts, a moment later.
            for problem in run.problems.iter().filter(|_| run.state < RunState::Reporting) {
                self.tell_once(printable(&problem.text()));
            }
            phase.extend([label.as_str(), &run.report_delay]);
            phase.extend(run.archs.iter().map(|arch| format!("{}{}", arch.state, arch.detail)));
            lines.push(format!("{label}{}", progress_text(run)));
        }
        self.show(&phase, &lines.join("; "));
    }

    fn tell_once(&mut self, text: String) {
        if !self.problems_told.contains(&text) {
            self.bar.suspend(|| eprintln!("{text}"));
            self.problems_told.push(text);
        }
    }

    /// A log gets the line when `phase` changes, and now and then besides.
    fn show(&mut self, phase: &str, line: &str) {
        let line = one_line(line);
        if !self.bar.is_hidden() {
            return self.bar.set_message(line);
        }
        let pause = if line == self.line { LOG_REMINDER } else { LOG_INTERVAL };
        if !line.is_empty() && (phase != self.phase || self.logged.elapsed() > pause) {
            eprintln!("{line}");
            (self.phase, self.line, self.logged) = (phase.to_owned(), line, Instant::now());
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
