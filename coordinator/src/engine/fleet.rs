//! The engine as agents, and those who look after them, see it.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, bail};
use primfleet_model::{DeviceStatus, Millis};
use primfleet_proto::{HandedBack, Lease, RegisterRequest, complete_request::Outcome};
use tokio::{process::Child, task::block_in_place};

use super::{
    artifacts::Artifacts,
    memory,
    scheduler::{LeasedBuild, Scheduler, UnknownAgent},
    state::State,
    store::Store,
};
use crate::error::RequestError;

/// How long a request for work waits for some.
const LONG_POLL: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Fleet(Arc<State>);

/// What the runs need of the fleet at one moment.
pub struct Demand {
    pub now: Millis,
    /// For each architecture with unfinished work: how many more devices that could keep busy.
    pub devices: BTreeMap<String, usize>,
    /// The Slurm jobs whose agents are known.
    pub registered_jobs: HashSet<String>,
}

impl Fleet {
    pub(super) fn new(state: Arc<State>) -> Fleet {
        Fleet(state)
    }

    /// Returns how often the agent is to send a heartbeat.
    pub async fn register(&self, agent: RegisterRequest) -> Result<Millis> {
        self.0.dispatcher()?.change(|scheduler| scheduler.register(agent)).await
    }

    /// Renews the leases that are `held`, and returns those of them that the agent has lost.
    pub async fn heartbeat(
        &self,
        agent: String,
        held: Vec<u64>,
        build_output: BTreeMap<u64, String>,
    ) -> Result<Vec<u64>> {
        let renewed = self.0.dispatcher()?.change(move |scheduler| {
            scheduler.note_build_output(&agent, build_output);
            scheduler.heartbeat(&agent, &held)
        });
        Ok(renewed.await?.map_err(register_again)?)
    }

    /// Waits a few seconds for work for an idle device.
    pub async fn acquire(&self, agent: String, device: String) -> Result<Option<Lease>> {
        let offer = self.0.dispatcher()?.call_bulk(move |core| {
            core.scheduler.idle(&agent, &device).map_err(register_again)?;
            Ok(core.wait_for_work(agent, device))
        });
        let mut offer = offer.await?;
        Ok(match tokio::time::timeout(LONG_POLL, &mut offer).await {
            Ok(lease) => lease.ok(),
            Err(_) => {
                // A lease may have come just now. One that comes later is taken back.
                offer.close();
                offer.try_recv().ok()
            }
        })
    }

    /// Returns whether the lease was open.
    pub async fn complete(&self, agent: String, lease: u64, outcome: Outcome) -> Result<bool> {
        let outcome = match outcome {
            Outcome::Built(built) if !self.artifacts()?.touch(&built.artifact) => {
                // An agent that has it cached would list its cases again and again.
                self.artifact_lost(built.artifact).await?;
                Outcome::HandedBack(HandedBack {})
            }
            outcome => outcome,
        };
        let has_listing = matches!(outcome, Outcome::Built(_));
        let completed = self.0.dispatcher()?.call_bulk(move |core| {
            let accepted = core.scheduler.complete(&agent, lease, outcome, &core.resources);
            if has_listing {
                memory::release();
            }
            Ok(accepted)
        });
        completed.await
    }

    pub async fn leave(&self, agent: String) -> Result<()> {
        self.0.dispatcher()?.change(move |scheduler| scheduler.leave(&agent)).await
    }

    pub async fn has_agent(&self) -> Result<bool> {
        self.0.inspect(Scheduler::has_agent).await
    }

    pub async fn devices(&self) -> Result<Vec<DeviceStatus>> {
        self.0.inspect(Scheduler::device_statuses).await
    }

    /// Drains the devices that go by `name`, or with no reason restores them.
    pub async fn set_drained(
        &self,
        name: String,
        reason: Option<String>,
    ) -> Result<Vec<DeviceStatus>> {
        let changed = self.0.dispatcher()?.call(move |core| {
            let ids = core.scheduler.set_drained(&name, reason.as_deref());
            if ids.is_empty() {
                bail!(RequestError::NotFound(format!(
                    "no device, agent or host is called `{name:.80}`"
                )));
            }
            let mut devices = core.scheduler.device_statuses();
            devices.retain(|status| ids.contains(&status.device));
            Ok(devices)
        });
        changed.await
    }

    pub async fn demand(&self) -> Result<Demand> {
        let demand = |scheduler: &Scheduler| Demand {
            now: scheduler.now(),
            devices: scheduler.demand(),
            registered_jobs: scheduler
                .device_statuses()
                .into_iter()
                .map(|it| it.slurm_job)
                .collect(),
        };
        self.0.inspect(demand).await
    }

    /// Says, by architecture, what delays the agents that are being started for it.
    pub async fn set_start_delays(&self, delays: BTreeMap<String, String>) -> Result<()> {
        self.0.dispatcher()?.change(|scheduler| scheduler.start_delays = delays).await
    }

    /// A process that writes the commit of an open build lease as a git pack; or, if `submodule` is
    /// not empty, the submodule that those paths lead to.
    pub async fn pack_source(&self, lease: u64, submodule: &[String]) -> Result<Child> {
        let LeasedBuild { recipe, commit, .. } = self.leased_build(lease).await?;
        let (_, repository) = self.0.suite(&recipe.suite)?;
        if submodule.is_empty() {
            return repository.pack(&commit, &recipe.sparse).await;
        }
        let (repository, commit) = repository.submodule(&commit, submodule).await?;
        repository.pack(&commit, &[]).await
    }

    /// Adds to the output of an open build lease.
    pub async fn append_log(&self, lease: u64, offset: u64, data: &[u8]) -> Result<()> {
        let LeasedBuild { run, arch, side, recipe, .. } = self.leased_build(lease).await?;
        let logs = self.0.build_logs(&recipe.suite, run);
        block_in_place(|| logs.write(&arch, side, lease, offset, data))
    }

    async fn leased_build(&self, lease: u64) -> Result<LeasedBuild> {
        let leased = self.0.inspect(move |scheduler| scheduler.leased_build(lease)).await?;
        Ok(leased.ok_or(RequestError::NotFound("no such build lease".into()))?)
    }

    pub fn artifacts(&self) -> Result<&Artifacts> {
        Ok(&self.0.writer()?.artifacts)
    }

    /// Deletes artifacts that no run needs, until the rest are within the size limit.
    pub async fn evict_artifacts(&self) -> Result<()> {
        let mut in_use = self.0.inspect(Scheduler::artifacts_in_use).await?;
        in_use.extend(self.0.read(Store::artifacts_of_nights).await?);
        let evicted = block_in_place(|| self.artifacts()?.evict(&in_use))?;
        let forgotten = self
            .0
            .dispatcher()?
            .call(move |core| evicted.iter().try_for_each(|hash| core.store().forget_builds(hash)));
        forgotten.await
    }

    /// The artifact is gone or damaged: runs that need it have it built again.
    pub async fn artifact_lost(&self, hash: String) -> Result<()> {
        let forgotten = self.0.dispatcher()?.call(move |core| {
            core.scheduler.artifact_lost(&hash);
            core.store().forget_builds(&hash)
        });
        forgotten.await
    }
}

fn register_again(_: UnknownAgent) -> RequestError {
    RequestError::NotFound(
        "the coordinator does not know this agent or device: register again".into(),
    )
}
