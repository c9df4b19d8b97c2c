//! The coordinator's shared state, and the questions that can be asked of it.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use primfleet_analysis::{Analysis, history::Dataset};
use primfleet_proto::RunStatus;
use primfleet_suites::config::{Config, Suite};
use tokio::sync::watch;

use crate::{
    artifacts::Artifacts,
    dispatcher::{Dispatcher, Surroundings},
    git::Repository,
    refusal::Refusal,
    scheduler::{RunId, Settings},
    store::Store,
};

/// Another process has the data directory.
#[derive(Debug, thiserror::Error)]
#[error("another coordinator is using {}", .0.display())]
pub struct InUse(PathBuf);

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// How long a lease, or an agent, lasts without a heartbeat.
    pub lease: Duration,
    pub artifact_bytes: u64,
}

impl Default for Limits {
    fn default() -> Limits {
        Limits { lease: Duration::from_secs(60), artifact_bytes: 50 << 30 }
    }
}

pub struct Coordinator {
    pub data: PathBuf,
    pub config: Arc<Config>,
    pub dispatcher: Dispatcher,
    pub artifacts: Arc<Artifacts>,
    pub dataset: Dataset,
    repositories: BTreeMap<String, Repository>,
    reader: Arc<Mutex<Store>>,
    /// Changes whenever a run finishes.
    pub finished: watch::Sender<()>,
    /// Why an ended run's report could not be written. It is tried again.
    pub report_failures: Mutex<HashMap<RunId, String>>,
    _lock: File,
}

impl Coordinator {
    /// Opens a data directory, or creates it, and resumes its runs.
    pub fn open(data: &Path, config: Config, limits: Limits) -> Result<Arc<Coordinator>> {
        let data = std::path::absolute(data)?;
        let lock = lock(&data)?;
        let config = Arc::new(config);
        let store = Store::open(&database(&data))?;
        let artifacts = Arc::new(Artifacts::open(&data.join("artifacts"), limits.artifact_bytes)?);
        let outside = Surroundings { store, config: config.clone(), artifacts: artifacts.clone() };
        let dispatcher =
            Dispatcher::start(Settings { lease_ms: limits.lease.as_millis() as u64 }, outside)?;
        let mirrors = data.join("mirrors");
        let repositories = config
            .suites
            .iter()
            .map(|(name, suite)| (name.clone(), Repository::new(suite, &mirrors)));
        Ok(Arc::new(Coordinator {
            dataset: Dataset::open(&data.join("dataset"))?,
            repositories: repositories.collect(),
            reader: Arc::new(Mutex::new(Store::open(&database(&data))?)),
            data,
            config,
            dispatcher,
            artifacts,
            finished: watch::Sender::new(()),
            report_failures: Mutex::default(),
            _lock: lock,
        }))
    }

    /// A configured suite and its repository. The name may be empty where there is one suite.
    pub fn suite(&self, name: &str) -> Result<(&Suite, &Repository)> {
        let suite = self
            .config
            .suite(Some(name).filter(|name| !name.is_empty()))
            .map_err(Refusal::bad_input)?;
        Ok((suite, &self.repositories[&suite.name]))
    }

    pub async fn status(&self, run: RunId) -> Result<RunStatus> {
        let unfinished = self.dispatcher.unfinished.borrow().get(&run).cloned();
        let status = match unfinished {
            None => self.read(move |store| store.finished_run(run)).await?,
            unfinished => unfinished,
        };
        Ok(status.ok_or_else(|| Refusal::NotFound(format!("there is no run {run}")))?)
    }

    /// The unfinished runs, then the last `finished` of the others; each newest first.
    pub async fn statuses(&self, finished: u32) -> Result<Vec<RunStatus>> {
        let mut runs: Vec<_> =
            self.dispatcher.unfinished.borrow().values().rev().cloned().collect();
        let finished = self.read(move |store| store.finished_runs(finished)).await?;
        runs.retain(|run| finished.iter().all(|other| other.run != run.run));
        Ok([runs, finished].concat())
    }

    /// Reads what is committed, without waiting for the dispatcher.
    async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let reader = self.reader.clone();
        tokio::task::spawn_blocking(move || query(&reader.lock().expect("no holder panics")))
            .await?
    }

    /// The folder that holds a finished run's parquet files and reports.
    pub async fn run_folder(&self, run: RunId) -> Result<PathBuf> {
        let status = self.status(run).await?;
        if status.exit_status.is_none() {
            bail!(Refusal::NotNow(format!("run {run} is still {}", status.state)));
        }
        Ok(self.dataset.run_dir(&status.suite, &status.run))
    }

    /// Waits for a run to finish, and reads its results and verdicts, without its samples.
    pub async fn outcome(&self, run: RunId) -> Result<Analysis> {
        let mut finished = self.finished.subscribe();
        while self.status(run).await?.exit_status.is_none() {
            finished.changed().await?;
        }
        let folder = self.run_folder(run).await?;
        Ok(tokio::task::spawn_blocking(move || Analysis::read_results(&folder)).await??)
    }
}

pub fn database(data: &Path) -> PathBuf {
    data.join("primfleet.db")
}

/// Reads a run's name, as people type it.
pub fn run_id(name: &str) -> Result<RunId> {
    let id = name.trim().trim_start_matches('#').parse::<u32>();
    Ok(id.map_err(|_| Refusal::BadInput(format!("`{name:.80}` is not a run number")))?.into())
}

pub fn create_data(data: &Path) -> Result<()> {
    if !data.exists() {
        fs::create_dir_all(data).with_context(|| format!("cannot create {}", data.display()))?;
        // The default directory is inside the user's checkout.
        fs::write(data.join(".gitignore"), "*\n")?;
    }
    Ok(())
}

fn lock(data: &Path) -> Result<File> {
    create_data(data)?;
    let lock = File::create(data.join("lock"))
        .with_context(|| format!("cannot write in {}", data.display()))?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => bail!(InUse(data.to_owned())),
        locked => locked?,
    }
    Ok(lock)
}
