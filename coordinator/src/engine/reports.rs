//! Sees to it that each ended run gets its report, and that none holds up another.

use std::{
    collections::HashSet,
    convert::Infallible,
    fs::{self, File},
    future::pending,
    io::Write,
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, ensure};
use backon::{ExponentialBuilder, Retryable};
use primfleet_analysis::files;
use primfleet_model::{RunId, RunState, RunStatus};
use tokio::{
    sync::{Mutex, Semaphore},
    task::JoinSet,
    time::sleep,
};

use super::{
    finish::finish,
    state::{ReportDelay, State},
};
use crate::error::is_disk_full;

/// Reports are written one at a time, which bounds the memory. But this many may go on beside the
/// others, once they have taken this long.
const MOST_SLOW: usize = 2;
const SLOW: Duration = Duration::from_secs(10);
const LONGEST_RETRY: Duration = Duration::from_secs(20);
/// A report is not tried again once the coordinator has stopped this often while writing it.
const MOST_INTERRUPTIONS: u64 = 3;
/// Before that, each time adds this long a pause, in which other work goes on and it can be cancelled.
const PAUSE_AFTER_INTERRUPTION: Duration = Duration::from_secs(3);

struct Writer {
    state: Arc<State>,
    turn: Mutex<()>,
    slow: Semaphore,
}

/// Call it at the start, before any request is served.
pub(super) fn note_interrupted(state: &State) {
    let Ok(dispatcher) = state.dispatcher() else { return };
    for status in dispatcher.unfinished.borrow().values() {
        if status.state == RunState::Reporting && Attempts::of(state, status).count() > 0 {
            state.set_report_delay(status.run, Some(ReportDelay::Interrupted));
        }
    }
}

pub(super) async fn write_reports(state: Arc<State>) {
    let Ok(mut ended) = state.dispatcher().map(|it| it.ended.clone()) else { return };
    let writer =
        Arc::new(Writer { state, turn: Mutex::default(), slow: Semaphore::new(MOST_SLOW) });
    let (mut started, mut tasks) = (HashSet::new(), JoinSet::new());
    loop {
        let runs = ended.borrow_and_update().clone();
        started.retain(|run| runs.contains(run));
        for run in runs.into_iter().filter(|&run| started.insert(run)) {
            tasks.spawn(writer.clone().write_until_done(run));
        }
        while tasks.try_join_next().is_some() {}
        if ended.changed().await.is_err() {
            return;
        }
    }
}

/// Finishes a run without its report, if that is in trouble which room on the disk will not cure.
pub(super) async fn give_up(state: &State, run: RunId) -> Result<()> {
    let Some(delay @ (ReportDelay::Interrupted | ReportDelay::Failed(_))) = state.report_delay(run)
    else {
        return Ok(());
    };
    if let Some(status) = state.inspect(move |scheduler| scheduler.run_status(run)).await? {
        // Verdicts of an attempt that failed later would disagree with the run's status.
        let folder = state.dataset.run_dir(&status.suite, &run.to_string());
        let _ = files::remove(&folder.join(files::VERDICTS));
        let mut status =
            status.without_report(format!("it was cancelled without a report: {delay}"));
        status.problems.last_mut().into_iter().for_each(|problem| problem.cancelled = true);
        store(state, status).await?;
    }
    Ok(())
}

impl Writer {
    async fn write_until_done(self: Arc<Self>, run: RunId) {
        let state = &self.state;
        let pauses = ExponentialBuilder::new().with_max_delay(LONGEST_RETRY).without_max_times();
        let note = |error: &anyhow::Error, _| {
            let cause = format!("{error:#}");
            tracing::error!(run, "cannot write the report: {cause}");
            let kind =
                if is_disk_full(error) { ReportDelay::DiskFull } else { ReportDelay::Failed };
            state.set_report_delay(run, Some(kind(cause)));
        };
        let _ = (|| self.write(run)).retry(pauses).notify(note).await;
        state.set_report_delay(run, None);
        let Ok(dispatcher) = state.dispatcher() else { return };
        while dispatcher.call(|core| core.store().trim_journals()).await.unwrap_or(false) {}
    }

    async fn write(&self, run: RunId) -> Result<()> {
        let state = &self.state;
        // There is none once it has been given up.
        let status = || state.inspect(move |scheduler| scheduler.run_status(run));
        let Some(attempts) = status().await?.map(|it| Attempts::of(state, &it)) else {
            return Ok(());
        };
        let interruptions = attempts.count();
        ensure!(
            interruptions < MOST_INTERRUPTIONS,
            "the coordinator stopped {interruptions} times while writing it, perhaps for lack of memory; \
             delete {} to try again, or cancel the run",
            attempts.0.display()
        );
        sleep(PAUSE_AFTER_INTERRUPTION * interruptions as u32).await;

        let turn = self.turn.lock().await;
        let Some(status) = status().await? else { return Ok(()) };
        let make_way = async {
            sleep(SLOW).await;
            let _slow = self.slow.acquire().await;
            drop(turn);
            pending::<Infallible>().await
        };
        let retired = state.dispatcher()?.change(move |scheduler| scheduler.retire(run)).await?;
        let (data, dataset) = (state.data.clone(), state.dataset.clone());
        let artifacts = state.writer()?.artifacts.clone();
        let written = tokio::task::spawn_blocking(move || {
            drop(retired);
            let _counted = attempts.begin()?;
            finish(&data, &dataset, &artifacts, status)
        });
        let status = tokio::select! {
            written = written => written??,
            never = make_way => match never {},
        };
        tracing::info!(run, exit_status = status.exit_status.map(|it| it.code()), "run finished");
        // The files are whole, so a full disk is no reason to write them again.
        let pauses = ExponentialBuilder::new().with_max_delay(LONGEST_RETRY).without_max_times();
        let note = |error: &anyhow::Error, _| {
            state.set_report_delay(run, Some(ReportDelay::DiskFull(format!("{error:#}"))));
        };
        (|| store(state, status.clone())).retry(pauses).when(is_disk_full).notify(note).await
    }
}

async fn store(state: &State, status: RunStatus) -> Result<()> {
    let run = status.run;
    let stored = state.dispatcher()?.call(move |core| {
        core.scheduler.forget(run);
        core.store().finish_run(status)
    });
    stored.await?;
    state.set_report_delay(run, None);
    Ok(())
}

/// A file in a run's folder, with a byte for each attempt at its report that has not returned.
struct Attempts(PathBuf);

/// An attempt that is under way. However it returns, it has not stopped the coordinator.
struct Counted(PathBuf);

impl Attempts {
    fn of(state: &State, status: &RunStatus) -> Attempts {
        let folder = state.dataset.run_dir(&status.suite, &status.run.to_string());
        Attempts(folder.join("report-attempts"))
    }

    fn count(&self) -> u64 {
        fs::metadata(&self.0).map_or(0, |file| file.len())
    }

    fn begin(self) -> Result<Counted> {
        let Attempts(path) = self;
        let add = || {
            fs::create_dir_all(path.parent().unwrap_or(&path))?;
            File::options().create(true).append(true).open(&path)?.write_all(b".")
        };
        add().map_err(|cause| primfleet_analysis::Error::Io { path: path.clone(), cause })?;
        Ok(Counted(path))
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        let _ = files::remove(&self.0);
    }
}
