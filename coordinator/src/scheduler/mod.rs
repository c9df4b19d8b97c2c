//! Decides which device does what. Pure: it is handed the time and the random source, and what
//! must outlast the process comes out as [`Record`]s.
//!
//! A run changes only by applying a [`Fact`], and each fact is also a record. So a restart replays
//! the stored facts and is back where it was, leases included.

mod acquire;
mod advance;
mod complete;
mod costs;
mod fleet;
mod lane;
mod leases;
mod plan;
mod progress;
pub mod run;
mod shard;
#[cfg(test)]
pub mod tests;

use std::collections::BTreeMap;

use primfleet_analysis::model::Policy;
use primfleet_proto::{
    Built, RegisterRequest,
    journal::{AgentRecord, DeviceRecord, Fact, Spec, Stop, fact::Kind},
};
use rand_chacha::ChaCha8Rng;

use self::{fleet::Fleet, leases::Leases, run::Run};
pub use self::{plan::policy, progress::spec_status};

pub type RunId = u64;
/// Milliseconds since the Unix epoch.
pub type Millis = u64;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// How long a lease, or an agent, lasts without a heartbeat.
    pub lease_ms: Millis,
}

/// What the scheduler looks up outside itself.
pub trait Environment {
    /// An earlier build whose artifact is still at hand.
    fn cached_build(&self, key: &str) -> Option<Built>;
    fn policy(&self, suite: &str, case: &str) -> Policy;
    /// Whether agents for this architecture are started when work waits.
    fn starts_agents(&self, arch: &str) -> bool;
}

/// Something to store before anyone is told of it.
#[derive(Clone, Debug)]
pub enum Record {
    Fact(RunId, Fact),
    Agent(AgentRecord),
    AgentForgotten(String),
    Device(DeviceRecord),
    Build { key: String, built: Built },
}

/// The problem of a run that someone stopped.
pub const CANCELLED: &str = "the run was cancelled";

/// The agent has not registered, or has been given up on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnknownAgent;

pub struct Scheduler {
    settings: Settings,
    rng: ChaCha8Rng,
    now: Millis,
    fleet: Fleet,
    /// Unfinished runs, oldest first.
    runs: BTreeMap<RunId, Run>,
    leases: Leases,
    records: Vec<Record>,
    /// By architecture: what holds up the agents that are being started for it.
    pub starter_notes: BTreeMap<String, String>,
}

impl Scheduler {
    /// Agents that were online, and open leases, get a full term from `now`.
    pub fn restore(
        settings: Settings,
        rng: ChaCha8Rng,
        now: Millis,
        agents: Vec<AgentRecord>,
        devices: Vec<DeviceRecord>,
        runs: BTreeMap<RunId, Run>,
    ) -> Scheduler {
        let mut leases = Leases::default();
        for (&id, run) in &runs {
            for (index, target) in run.targets.iter().enumerate() {
                for grant in target.grants.values() {
                    let build = run.granted_build(index, grant);
                    leases.insert((id, index), grant, build, now + settings.lease_ms);
                }
            }
        }
        let fleet = Fleet::restore(agents, devices, now);
        Scheduler {
            settings,
            rng,
            now,
            fleet,
            runs,
            leases,
            records: Vec::new(),
            starter_notes: BTreeMap::new(),
        }
    }

    /// Moves the clock on. Nothing expires until [`Scheduler::tick`].
    pub fn set_time(&mut self, now: Millis) {
        self.now = now;
    }

    pub fn now(&self) -> Millis {
        self.now
    }

    /// What has changed since the last call.
    pub fn take_records(&mut self) -> Vec<Record> {
        self.records.append(&mut self.fleet.records);
        std::mem::take(&mut self.records)
    }

    /// The caller stores the spec.
    pub fn submit(&mut self, id: RunId, spec: Spec) {
        self.runs.insert(id, Run::new(spec));
    }

    /// Ends a run with what it has. Does nothing to one that has ended.
    pub fn cancel(&mut self, id: RunId) {
        self.stop_run(id, CANCELLED);
    }

    /// Runs that have ended and await their report.
    pub fn ended(&self) -> impl Iterator<Item = RunId> {
        self.runs.iter().filter(|(_, run)| run.ended.is_some()).map(|(&id, _)| id)
    }

    /// Drops a run whose report is stored.
    pub fn forget(&mut self, id: RunId) {
        self.runs.remove(&id);
    }

    /// Returns how often the agent is to send a heartbeat.
    pub fn register(&mut self, mut request: RegisterRequest) -> Millis {
        let held = std::mem::take(&mut request.held);
        for lease in self.leases.of_agent(&request.agent) {
            if !held.contains(&lease) {
                self.release(lease);
            }
        }
        self.leases.renew(&request.agent, &held, self.now + self.settings.lease_ms);
        self.fleet.register(request, self.now);
        self.settings.lease_ms / 6
    }

    /// Returns those of `held` that the agent no longer holds.
    pub fn heartbeat(&mut self, agent: &str, held: &[u64]) -> Result<Vec<u64>, UnknownAgent> {
        self.fleet.touch(agent, self.now)?;
        Ok(self.leases.renew(agent, held, self.now + self.settings.lease_ms))
    }

    pub fn leave(&mut self, agent: &str) {
        for lease in self.leases.of_agent(agent) {
            self.release(lease);
        }
        self.fleet.set_offline(agent, self.now);
    }

    /// Drains or restores the devices that go by `name`, and returns their ids.
    pub fn set_drained(&mut self, name: &str, reason: Option<&str>) -> Vec<String> {
        self.fleet.set_drained(name, reason)
    }

    /// The artifact is gone or damaged: runs that need it have it built again.
    pub fn artifact_lost(&mut self, artifact: &str) {
        let needing: Vec<_> = self
            .open_targets()
            .filter(|(_, target)| target.artifacts().any(|hash| hash == artifact))
            .map(|(at, _)| at)
            .collect();
        for at in needing {
            self.decide(at, Kind::ArtifactLost(artifact.to_owned()));
        }
    }

    pub fn artifacts_in_use(&self) -> Vec<String> {
        let artifacts = self.open_targets().flat_map(|(_, target)| target.artifacts());
        artifacts.map(str::to_owned).collect()
    }

    /// The spec and commit of an open build lease.
    pub fn leased_commit(&self, lease: u64) -> Option<(&Spec, &str)> {
        let (id, index) = self.leases.get(lease)?.at;
        let run = &self.runs[&id];
        let side = run::built_side(&run.targets[index].grants[&lease])?;
        Some((&run.spec, run.commit(side)))
    }

    fn open_targets(&self) -> impl Iterator<Item = (At, &run::Target)> {
        self.runs.iter().flat_map(|(&id, run)| {
            let targets = run.targets.iter().enumerate();
            targets.filter(|(_, target)| !target.is_finished()).map(move |(i, t)| ((id, i), t))
        })
    }

    fn target(&self, (id, index): At) -> &run::Target {
        &self.runs[&id].targets[index]
    }

    /// The one way in which a run changes.
    fn decide(&mut self, (id, index): At, kind: Kind) {
        let fact = Fact { target: index as u32, kind: Some(kind) };
        self.runs.get_mut(&id).expect("decisions are about known runs").apply(&fact);
        self.records.push(Record::Fact(id, fact));
    }

    fn release(&mut self, lease: u64) {
        if let Some(held) = self.leases.remove(lease) {
            self.decide(held.at, Kind::Released(lease));
        }
    }

    fn release_all(&mut self, at: At) {
        let leases: Vec<u64> = self.target(at).grants.keys().copied().collect();
        leases.into_iter().for_each(|lease| self.release(lease));
    }

    fn stop(&mut self, at: At, stop: Stop) {
        self.decide(at, Kind::Stopped(stop));
        self.settle(at);
    }

    fn stop_run(&mut self, id: RunId, message: &str) {
        let open: Vec<At> = self.open_targets().map(|(at, _)| at).filter(|at| at.0 == id).collect();
        for at in open {
            self.stop(at, Stop { message: message.to_owned(), no_cases: false });
        }
    }
}

/// A run, and the index of one of its targets.
type At = (RunId, usize);
