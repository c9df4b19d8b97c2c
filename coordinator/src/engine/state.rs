//! What the engine's handles share.

use std::{
    collections::HashMap,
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
    build_logs::BuildLogs,
    configuration::Configuration,
    data_dir,
    dispatcher::{Dispatcher, Resources},
    git::{Mirrors, Repository},
    memory, recovery,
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
    /// How long a run's samples are kept, and how long its reports. `None` is for ever.
    pub keep_samples: Option<Duration>,
    pub keep_reports: Option<Duration>,
}

impl Default for Limits {
    fn default() -> Limits {
        Limits {
            lease: Duration::from_secs(60),
            artifact_bytes: 50 << 30,
            keep_samples: None,
            keep_reports: None,
        }
    }
}

impl Limits {
    fn settings(self) -> Settings {
        Settings { lease_ms: self.lease.as_millis() as u64 }
    }
}

pub struct State {
    pub data: PathBuf,
    pub configuration: Configuration,
    pub dataset: Dataset,
    mirrors: Arc<Mirrors>,
    reader: Arc<Mutex<Store>>,
    /// Absent where the directory was opened only to be read.
    pub writer: Option<Writer>,
    /// Its receivers are told whenever a run finishes, too.
    pub report_delays: watch::Sender<HashMap<RunId, ReportDelay>>,
}

/// Why an ended run's report is not written yet. It is tried again.
#[derive(Clone, Debug, PartialEq, strum::Display)]
pub enum ReportDelay {
    #[strum(to_string = "it waits for room on the coordinator's disk: {0}")]
    DiskFull(String),
    #[strum(to_string = "the coordinator stopped while writing it")]
    Interrupted,
    #[strum(to_string = "{0}")]
    Failed(String),
}

pub struct Writer {
    pub dispatcher: Dispatcher,
    pub artifacts: Arc<Artifacts>,
    pub limits: Limits,
    _lock: File,
}

impl State {
    pub fn open(data: &Path, configuration: Configuration, limits: Limits) -> Result<State> {
        let lock = data_dir::lock(data)?;
        memory::configure();
        let config = configuration.look(|it| it.with_removed.clone());
        let store = Store::open(&data_dir::database(data))?;
        recovery::recover(&store, &Dataset::open(&data.join(data_dir::DATASET))?)?;
        let _ = std::fs::remove_dir_all(data_dir::unpacked(data));
        let folder = data_dir::artifacts(&std::path::absolute(data)?);
        let artifacts = Arc::new(Artifacts::open(&folder, limits.artifact_bytes)?);
        let resources = Resources { store, config, artifacts: artifacts.clone() };
        let dispatcher = Dispatcher::start(limits.settings(), resources)?;
        State::new(data, configuration, Some(Writer { dispatcher, artifacts, limits, _lock: lock }))
    }

    pub fn new(data: &Path, configuration: Configuration, writer: Option<Writer>) -> Result<State> {
        let data = std::path::absolute(data)?;
        Ok(State {
            dataset: Dataset::open(&data.join(data_dir::DATASET))?,
            mirrors: Arc::new(Mirrors::new(data.join("mirrors"))),
            reader: Arc::new(Mutex::new(Store::open_read_only(&data_dir::database(&data))?)),
            data,
            configuration,
            writer,
            report_delays: watch::Sender::default(),
        })
    }

    pub fn writer(&self) -> Result<&Writer> {
        self.writer.as_ref().context("the data directory is open only for reading")
    }

    pub fn dispatcher(&self) -> Result<&Dispatcher> {
        Ok(&self.writer()?.dispatcher)
    }

    pub fn report_delay(&self, run: RunId) -> Option<ReportDelay> {
        self.report_delays.borrow().get(&run).cloned()
    }

    pub fn set_report_delay(&self, run: RunId, delay: Option<ReportDelay>) {
        self.report_delays.send_modify(|delays| match delay {
            Some(delay) => drop(delays.insert(run, delay)),
            None => drop(delays.remove(&run)),
        });
    }

    pub fn config(&self) -> Arc<Config> {
        self.configuration.look(|it| it.current.clone())
    }

    pub async fn reload(&self) -> Result<()> {
        if !self.configuration.reload() {
            return Ok(());
        }
        let config = self.configuration.look(|it| it.with_removed.clone());
        let replace = self.dispatcher()?.call(move |core| {
            core.resources.config = config;
            Ok(())
        });
        replace.await
    }

    /// It also finds a suite that a reload has removed.
    pub fn suite(&self, name: &str) -> Result<(Arc<Suite>, Repository)> {
        let suite = self.configuration.look(|it| match it.with_removed.suites.get(name) {
            Some(suite) => Ok(suite.clone()),
            None => it.current.suite(Some(name).filter(|name| !name.is_empty())).cloned(),
        });
        let suite = suite.map_err(RequestError::bad_input)?;
        let uploads = self.data.join("uploads");
        Ok((suite.clone(), Repository::new(suite, self.mirrors.clone(), &uploads)))
    }

    pub fn build_logs(&self, suite: &str, run: RunId) -> BuildLogs {
        BuildLogs::of(&self.dataset.run_dir(suite, &run.to_string()))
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
