//! What the engine's handles share.

use std::{
    collections::{BTreeMap, HashMap},
    fs::File,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result};
use primfleet_analysis::history::Dataset;
use primfleet_model::RunId;
use primfleet_suites::config::{Config, Suite};
use tokio::sync::watch;

use super::{
    artifacts::Artifacts,
    data_dir,
    dispatcher::{Dispatcher, Resources},
    git::Repository,
    scheduler::{Scheduler, Settings},
    store::Store,
    wall_clock,
};
use crate::error::RequestError;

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

impl Limits {
    fn settings(self) -> Settings {
        Settings { lease_ms: self.lease.as_millis() as u64 }
    }
}

pub struct State {
    pub data: PathBuf,
    pub config: Arc<Config>,
    pub dataset: Dataset,
    repositories: BTreeMap<String, Repository>,
    reader: Arc<Mutex<Store>>,
    /// Absent where the directory was opened only to be read.
    pub writer: Option<Writer>,
    /// Changes whenever a run finishes.
    pub finished: watch::Sender<()>,
    /// Why an ended run's report could not be written. It is tried again.
    pub report_errors: Mutex<HashMap<RunId, String>>,
}

pub struct Writer {
    pub dispatcher: Dispatcher,
    pub artifacts: Arc<Artifacts>,
    _lock: File,
}

impl State {
    pub fn open(data: &Path, config: Config, limits: Limits) -> Result<State> {
        let (lock, config) = (data_dir::lock(data)?, Arc::new(config));
        let store = Store::open(&data_dir::database(data))?;
        let folder = data_dir::artifacts(&std::path::absolute(data)?);
        let artifacts = Arc::new(Artifacts::open(&folder, limits.artifact_bytes)?);
        let resources = Resources { store, config: config.clone(), artifacts: artifacts.clone() };
        let dispatcher = Dispatcher::start(limits.settings(), resources)?;
        State::new(data, config, Some(Writer { dispatcher, artifacts, _lock: lock }))
    }

    pub fn new(data: &Path, config: Arc<Config>, writer: Option<Writer>) -> Result<State> {
        let data = std::path::absolute(data)?;
        let mirrors = data.join("mirrors");
        let suites = config.suites.iter();
        let repositories =
            suites.map(|(name, suite)| (name.clone(), Repository::new(suite, &mirrors)));
        Ok(State {
            dataset: Dataset::open(&data.join("dataset"))?,
            repositories: repositories.collect(),
            reader: Arc::new(Mutex::new(Store::open_read_only(&data_dir::database(&data))?)),
            data,
            config,
            writer,
            finished: watch::Sender::new(()),
            report_errors: Mutex::default(),
        })
    }

    pub fn writer(&self) -> Result<&Writer> {
        self.writer.as_ref().context("the data directory is open only for reading")
    }

    pub fn dispatcher(&self) -> Result<&Dispatcher> {
        Ok(&self.writer()?.dispatcher)
    }

    pub fn suite(&self, name: &str) -> Result<(&Suite, &Repository)> {
        let name = Some(name).filter(|name| !name.is_empty());
        let suite = self.config.suite(name).map_err(RequestError::bad_input)?;
        Ok((suite, &self.repositories[&suite.name]))
    }

    /// Reads what is committed, without waiting for the dispatcher.
    pub async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let reader = self.reader.clone();
        tokio::task::spawn_blocking(move || query(&reader.lock().expect("no holder panics")))
            .await?
    }

    /// Does nothing where the directory was opened only to be read.
    pub fn checkpoint(&self) -> Result<()> {
        if self.writer.is_none() {
            return Ok(());
        }
        self.reader.lock().expect("no holder panics").checkpoint()
    }

    /// Looks at the running scheduler; or, where there is none, at what the journal says of it.
    pub async fn inspect<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Scheduler) -> T + Send + 'static,
    ) -> Result<T> {
        match &self.writer {
            Some(writer) => writer.dispatcher.call(|core| Ok(look(&core.scheduler))).await,
            None => {
                let settings = Limits::default().settings();
                self.read(move |store| Ok(look(&store.scheduler(settings, wall_clock())?))).await
            }
        }
    }
}
