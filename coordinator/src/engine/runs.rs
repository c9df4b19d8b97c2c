//! The one door to the engine.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Result, bail};
use primfleet_analysis::{Analysis, files, history::Dataset, model::RunData};
use primfleet_model::{RunId, RunState, RunStatus, Side};
use primfleet_proto::journal::Spec;
use primfleet_suites::config::{Config, Suite};

use super::{
    Configuration, Fleet, Limits, LogPart, ReportDelay, Repository, Scope, Store, Transaction,
    data_dir, finish, reports, scheduler::Scheduler, state::State, submission,
};
use crate::error::RequestError;

/// Submits runs, waits for them, and reads what came of them. Clones share one engine.
#[derive(Clone)]
pub struct Runs(Arc<State>);

impl Runs {
    /// Opens a data directory, or creates it, and resumes its runs. Someone must then drive
    /// [`Runs::write_reports`].
    pub fn open(data: &Path, config: impl Into<Configuration>, limits: Limits) -> Result<Runs> {
        let state = State::open(data, config.into(), limits)?;
        reports::note_interrupted(&state);
        Ok(Runs(Arc::new(state)))
    }

    /// Starts no scheduler and takes no lock, so a coordinator may be using the directory.
    pub fn open_read_only(data: &Path, config: Config) -> Result<Runs> {
        Ok(Runs(Arc::new(State::new(data, config.into(), None)?)))
    }

    pub fn fleet(&self) -> Fleet {
        Fleet::new(self.0.clone())
    }

    pub fn data_dir(&self) -> &Path {
        &self.0.data
    }

    /// `None` where the directory was opened only to be read.
    pub fn limits(&self) -> Option<Limits> {
        self.0.writer.as_ref().map(|writer| writer.limits)
    }

    pub fn config(&self) -> Arc<Config> {
        self.0.config()
    }

    /// Reads the configuration's file again, if there is one. A file with an error changes nothing.
    pub async fn reload(&self) -> Result<()> {
        self.0.reload().await
    }

    pub fn dataset(&self) -> &Dataset {
        &self.0.dataset
    }

    /// A configured suite and its repository. The name may be empty where there is one suite.
    pub fn suite(&self, name: &str) -> Result<(Arc<Suite>, Repository)> {
        self.0.suite(name)
    }

    /// A configured suite's name, or `None` for an empty one.
    pub fn suite_or_all(&self, name: &str) -> Result<Option<String>> {
        Ok(if name.is_empty() { None } else { Some(self.suite(name)?.0.name.clone()) })
    }

    /// Checks a request and resolves its revisions. Each workflow adjusts the spec before it submits it.
    pub async fn spec(&self, scope: Scope) -> Result<Spec> {
        submission::spec(&self.0, scope).await
    }

    /// What a run was submitted as.
    pub async fn spec_of(&self, run: RunId) -> Result<Spec> {
        self.read(move |store| store.spec(run)).await
    }

    /// Sets [`Spec::sources`], for a spec whose commits have changed.
    pub async fn with_sources(&self, spec: Spec) -> Result<Spec> {
        let (_, repository) = self.suite(spec.suite())?;
        let sources = repository.sources(&[&spec.base_commit, &spec.head_commit]).await?;
        Ok(Spec { sources, ..spec })
    }

    /// The architectures of a run that names none, and the known ones that are left out.
    pub async fn default_archs(&self, suite: &Suite) -> Result<(Vec<String>, Vec<String>)> {
        submission::default_archs(&self.0, suite, false).await
    }

    pub async fn submit(&self, spec: Spec) -> Result<RunId> {
        self.transact(|transaction| transaction.submit(spec)).await
    }

    /// Ends a run with what it has. Does nothing to one that has ended, unless its report cannot be
    /// written: that is then given up.
    pub async fn cancel(&self, run: RunId) -> Result<()> {
        reports::give_up(&self.0, run).await?;
        self.0.dispatcher()?.change(move |scheduler| scheduler.cancel(run)).await
    }

    /// Says that someone still waits for a run which is to be cancelled otherwise.
    pub async fn attend(&self, run: RunId) -> Result<()> {
        self.0.dispatcher()?.change(move |scheduler| scheduler.attend(run)).await
    }

    pub async fn status(&self, run: RunId) -> Result<RunStatus> {
        let finished = || self.read(move |store| store.finished_run(run));
        let unfinished = match &self.0.writer {
            Some(writer) => writer.dispatcher.unfinished.borrow().get(&run).cloned(),
            // A replay of the journal is costly, and a finished run needs none.
            None if finished().await?.is_some() => None,
            None => self.0.inspect(move |scheduler| scheduler.run_status(run)).await?,
        };
        let status = match unfinished {
            Some(status) => Some(self.with_report_delay(status)),
            None => finished().await?,
        };
        Ok(status.ok_or_else(|| RequestError::NotFound(format!("there is no run {run}")))?)
    }

    /// The unfinished runs, then the last `finished` of the others; each newest first.
    pub async fn statuses(&self, finished: u32) -> Result<Vec<RunStatus>> {
        let unfinished = match &self.0.writer {
            Some(writer) => writer.dispatcher.unfinished.borrow().clone(),
            None => self.0.inspect(Scheduler::run_statuses).await?,
        };
        let finished = self.read(move |store| store.finished_runs(finished)).await?;
        let unfinished =
            unfinished.into_values().rev().map(|status| self.with_report_delay(status));
        let unfinished = unfinished.filter(|run| finished.iter().all(|other| other.run != run.run));
        Ok([unfinished.collect(), finished].concat())
    }

    fn with_report_delay(&self, status: RunStatus) -> RunStatus {
        let delay = self.0.report_delay(status.run);
        RunStatus { report_delay: delay.map(|it| it.to_string()).unwrap_or_default(), ..status }
    }

    /// An error if the run's report cannot be written, for a cause that will not pass by itself.
    pub fn check_report(&self, run: RunId) -> Result<()> {
        if let Some(ReportDelay::Failed(cause)) = self.0.report_delay(run) {
            bail!(RequestError::NotNow(format!(
                "the results of run {run} are kept, but its report cannot be written yet: {cause}"
            )));
        }
        Ok(())
    }

    /// Waits for a run to finish.
    pub async fn wait(&self, run: RunId) -> Result<RunStatus> {
        let mut finished = self.0.report_delays.subscribe();
        loop {
            self.check_report(run)?;
            let status = self.status(run).await?;
            if status.state == RunState::Finished {
                return Ok(status);
            }
            finished.changed().await?;
        }
    }

    /// Waits for a run to finish, and reads its verdicts without its measurements.
    pub async fn outcome(&self, run: RunId) -> Result<Analysis> {
        self.wait_and_read(run, Analysis::read_verdicts).await
    }

    /// As [`Runs::outcome`], with the time of each invocation.
    pub async fn outcome_with_times(&self, run: RunId) -> Result<Analysis> {
        self.wait_and_read(run, Analysis::read_results).await
    }

    async fn wait_and_read(
        &self,
        run: RunId,
        read: fn(&Path) -> Result<Analysis, primfleet_analysis::Error>,
    ) -> Result<Analysis> {
        self.wait(run).await?;
        let folder = self.report_folder(run).await?;
        Ok(tokio::task::spawn_blocking(move || read(&folder)).await??)
    }

    /// The folder that holds a finished run's parquet files and reports.
    pub async fn folder(&self, run: RunId) -> Result<PathBuf> {
        let status = self.status(run).await?;
        if status.state != RunState::Finished {
            bail!(RequestError::NotNow(format!("run {run} is still {}", status.state)));
        }
        Ok(self.0.dataset.run_dir(&status.suite, &run.to_string()))
    }

    /// As [`Runs::folder`], but an error that says why if it holds no verdicts.
    pub async fn report_folder(&self, run: RunId) -> Result<PathBuf> {
        let folder = self.folder(run).await?;
        if !folder.join(files::VERDICTS).exists() {
            let status = self.status(run).await?;
            let because = |cause: &str| format!("run {run} has no verdicts: {cause}");
            bail!(match status.problems.last().filter(|it| it.arch.is_empty()) {
                Some(problem) => RequestError::NoReport(because(&problem.message)),
                None => RequestError::NotNow(because("its files are gone from the dataset")),
            });
        }
        Ok(folder)
    }

    /// What a run's builds have printed, past `offsets`.
    pub async fn logs(&self, run: RunId, offsets: BTreeMap<String, u64>) -> Result<Vec<LogPart>> {
        let logs = self.0.build_logs(&self.status(run).await?.suite, run);
        tokio::task::spawn_blocking(move || logs.read(&offsets)).await?
    }

    /// The files of a finished run's artifacts, by architecture and side. With no `archs`, of all.
    pub async fn artifacts(
        &self,
        run: RunId,
        archs: &[String],
    ) -> Result<BTreeMap<(String, Side), PathBuf>> {
        self.folder(run).await?;
        let mut found = BTreeMap::new();
        for info in self.outcome(run).await?.data.info.platforms {
            let arch = info.platform.arch;
            for (side, hash) in Side::BOTH.into_iter().zip([info.base_artifact, info.head_artifact])
            {
                if hash.is_empty() || !(archs.is_empty() || archs.contains(&arch)) {
                    continue;
                }
                let path = data_dir::artifacts(&self.0.data).join(hash);
                if !path.exists() {
                    bail!(RequestError::NotFound(format!(
                        "the artifact of {} for {arch} has left the cache: submit the commit again",
                        side.name()
                    )));
                }
                found.insert((arch.clone(), side), path);
            }
        }
        let lacking = archs.iter().find(|&arch| found.keys().all(|(built, _)| built != arch));
        if found.is_empty() || lacking.is_some() {
            let which = lacking.map(|arch| format!(" for {arch}")).unwrap_or_default();
            bail!(RequestError::NotFound(format!("run {run} measured no artifact{which}")));
        }
        Ok(found)
    }

    /// Judges measurements that were made elsewhere, writes them into the dataset, and completes
    /// their run's status.
    pub async fn publish(&self, data: RunData, status: RunStatus) -> Result<RunStatus> {
        let dataset = self.0.dataset.clone();
        tokio::task::spawn_blocking(move || finish::publish(&dataset, data, status)).await?
    }

    /// Reports runs as they end. It never returns.
    pub async fn write_reports(self) {
        reports::write_reports(self.0).await;
    }

    /// Whether the scheduler answers, and no report waits to be written again.
    pub async fn is_healthy(&self) -> bool {
        self.0.inspect(|_| ()).await.is_ok() && self.0.report_delays.borrow().is_empty()
    }

    /// Leaves all that is committed in the database's own file, for whoever copies it. It blocks.
    pub fn checkpoint(&self) -> Result<()> {
        self.0.checkpoint()
    }

    /// Reads records that are committed.
    pub async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.0.read(query).await
    }

    /// Changes records and submits runs in one step, and returns once that is on disk. `change` must
    /// be quick, since everything else waits for it, and must make its checks before it writes.
    pub async fn transact<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Transaction) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.0.dispatcher()?.call(|core| change(&mut core.transaction())).await
    }
}

/// Reads a run's number, as people type it.
pub fn run_id(name: &str) -> Result<RunId> {
    let id = name.trim().trim_start_matches('#').parse::<u32>();
    Ok(id.map_err(|_| RequestError::BadInput(format!("`{name:.80}` is not a run number")))?.into())
}
