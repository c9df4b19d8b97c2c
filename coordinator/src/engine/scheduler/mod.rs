//! Decides which device does what. Pure: it is handed the time and the random source, and what
//! must outlast the process comes out as [`Record`]s.
//!
//! A run changes only by applying a [`Fact`], and each fact is also a record. So a restart replays
//! the stored facts and is back where it was, leases included.

mod acquire;
mod advance;
mod blame;
mod builds;
mod complete;
mod costs;
mod describe;
mod fleet;
mod leases;
mod plan;
pub(super) mod planned;
mod platform_run;
mod probes;
mod problems;
mod progress;
mod queue;
pub(super) mod results;
pub(super) mod run;
mod shard;
#[cfg(test)]
pub mod tests;
mod waves;

use std::collections::BTreeMap;

use primfleet_model::{Millis, RunId, RunStatus, Side};
use primfleet_proto::{
    Built, Recipe, RegisterRequest,
    journal::{AgentRecord, DeviceRecord, Fact, Spec, Stop, fact::Kind},
};
use primfleet_suites::config::Suite;
use rand_chacha::ChaCha8Rng;

pub use self::run::Run;
use self::{fleet::Fleet, leases::Leases, probes::Probing, queue::Durations};

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// How long a lease, or an agent, lasts without a heartbeat.
    pub lease_ms: Millis,
}

/// What the scheduler looks up outside itself.
pub trait Environment {
    /// An earlier build whose artifact is still at hand.
    fn cached_build(&self, key: &str) -> Option<Built>;
    /// The suite as it is configured now.
    fn suite(&self, name: &str) -> Option<&Suite>;
    /// Whether agents for this architecture are started when work waits.
    fn starts_agents(&self, arch: &str) -> bool;
}

/// Something to store before anyone is told of it.
#[derive(Clone, Debug)]
pub enum Record {
    Fact(RunId, Fact),
    Agent(AgentRecord),
    AgentForgotten(String),
    Device(Box<DeviceRecord>),
    /// A [`Built`], for the cache.
    Build {
        key: String,
        artifact: String,
        encoded: Vec<u8>,
    },
}

/// The agent has not registered, or has been given up on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnknownAgent;

/// What an open build lease is for.
pub struct LeasedBuild {
    pub run: RunId,
    pub arch: String,
    pub side: Side,
    pub recipe: Recipe,
    pub commit: String,
}

/// All that the scheduler keeps of a run whose report is being written.
struct Retired {
    status: RunStatus,
    artifacts: Vec<String>,
}

pub struct Scheduler {
    settings: Settings,
    rng: ChaCha8Rng,
    now: Millis,
    fleet: Fleet,
    /// Unfinished runs, oldest first.
    runs: BTreeMap<RunId, Run>,
    /// Those that have ended, while their reports are written.
    retired: BTreeMap<RunId, Retired>,
    leases: Leases,
    /// By quarantined device.
    probing: BTreeMap<String, Probing>,
    records: Vec<Record>,
    /// By suite and architecture. Not stored.
    durations: BTreeMap<(String, String), Durations>,
    /// By architecture: what delays the agents that are being started for it.
    pub start_delays: BTreeMap<String, String>,
}

impl Scheduler {
    /// Agents that were online, open leases and waiting submitters get a full term from `now`.
    pub fn restore(
        settings: Settings,
        rng: ChaCha8Rng,
        now: Millis,
        agents: Vec<AgentRecord>,
        devices: Vec<DeviceRecord>,
        mut runs: BTreeMap<RunId, Run>,
    ) -> Scheduler {
        let mut leases = Leases::default();
        for (&id, run) in &mut runs {
            // The clock may have been ahead when it was submitted.
            (run.submitted, run.attended) = (run.submitted.min(now), now);
            for (index, arch_run) in run.archs.iter().enumerate() {
                for grant in arch_run.grants.values() {
                    let build = run.granted_build(index, grant);
                    leases.insert(
                        grant.lease,
                        Some((id, index)),
                        run::Site::of(grant),
                        build,
                        now,
                        settings.lease_ms,
                    );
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
            retired: BTreeMap::new(),
            leases,
            probing: BTreeMap::new(),
            records: Vec::new(),
            durations: BTreeMap::new(),
            start_delays: BTreeMap::new(),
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

    /// Cancels the runs that this one supersedes. The caller stores the spec.
    pub fn submit(&mut self, id: RunId, spec: Spec) {
        let key = |spec: &Spec| (spec.suite().to_owned(), spec.supersede_key.clone());
        let superseded = self.runs.iter().filter(|(_, run)| key(&run.spec) == key(&spec));
        let superseded: Vec<RunId> = superseded.map(|(&earlier, _)| earlier).collect();
        if !spec.supersede_key.is_empty() {
            for earlier in superseded {
                self.cancel_because(earlier, &format!("the run was superseded by run {id}"));
            }
        }
        let (same_source, submitted_unix_ms) = (spec.same_source, spec.submitted_unix_ms);
        self.runs.insert(id, Run { submitted: self.now, attended: self.now, ..Run::new(spec) });
        if same_source {
            self.decide((id, 0), Kind::Ended(submitted_unix_ms));
        }
    }

    /// Ends a run with what it has. Does nothing to one that has ended.
    pub fn cancel(&mut self, id: RunId) {
        self.cancel_because(id, "the run was cancelled");
    }

    /// The run's submitter still waits for it.
    pub fn attend(&mut self, id: RunId) {
        if let Some(run) = self.runs.get_mut(&id) {
            run.attended = self.now;
        }
    }

    /// Runs that have ended and await their report.
    pub fn ended(&self) -> impl Iterator<Item = RunId> {
        let ended = self.runs.iter().filter(|(_, run)| run.ended.is_some());
        self.retired.keys().chain(ended.map(|(id, _)| id)).copied()
    }

    /// Gives up the cases and rounds of a run that has ended, since its report needs the memory. The
    /// caller drops them.
    pub fn retire(&mut self, id: RunId) -> Option<Run> {
        let run = self.runs.get(&id).filter(|run| run.ended.is_some())?;
        let artifacts = run.artifacts().map(str::to_owned).collect();
        self.retired.insert(id, Retired { status: self.run_status(id)?, artifacts });
        self.runs.remove(&id)
    }

    /// Drops a run whose report is stored.
    pub fn forget(&mut self, id: RunId) {
        self.runs.remove(&id);
        self.retired.remove(&id);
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

    /// Keeps, by lease, the last line that each of an agent's builds has printed.
    pub fn note_build_output(&mut self, agent: &str, output: BTreeMap<u64, String>) {
        for (lease, line) in output {
            self.leases.note_output(agent, lease, &line);
        }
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
        self.fleet.drop_probes_of(artifact);
        let needing: Vec<_> = self
            .open_archs()
            .filter(|(_, arch_run)| arch_run.artifacts().any(|hash| hash == artifact))
            .map(|(at, _)| at)
            .collect();
        for at in needing {
            if self.runs[&at.0].spec.base_built.as_ref().is_some_and(|it| it.artifact == artifact) {
                self.give_up(
                    at,
                    "base is an earlier toolchain's artifact, which is gone or damaged".into(),
                );
            } else {
                self.decide(at, Kind::ArtifactLost(artifact.to_owned()));
            }
        }
    }

    /// A run's report reads its artifacts, so they are in use until that is stored.
    pub fn artifacts_in_use(&self) -> Vec<String> {
        let retired = self.retired.values().flat_map(|it| &it.artifacts).map(String::as_str);
        let of_probes = self.fleet.probe_artifacts().map(|(_, hash)| hash);
        let of_runs = self.runs.values().flat_map(Run::artifacts);
        of_runs.chain(retired).chain(of_probes).map(str::to_owned).collect()
    }

    pub fn leased_build(&self, lease: u64) -> Option<LeasedBuild> {
        let (id, index) = self.leases.get(lease)?.at?;
        let run = &self.runs[&id];
        let side = run::built_side(&run.archs[index].grants[&lease])?;
        Some(LeasedBuild {
            run: id,
            arch: run.archs[index].arch.clone(),
            side,
            recipe: run.spec.recipe_of(side)?.clone(),
            commit: run.commit(index, side).to_owned(),
        })
    }

    fn open_archs(&self) -> impl Iterator<Item = (ArchRunId, &run::ArchRun)> {
        self.runs.iter().flat_map(|(&id, run)| {
            let archs = run.archs.iter().enumerate();
            archs.filter(|(_, arch_run)| !arch_run.is_finished()).map(move |(i, t)| ((id, i), t))
        })
    }

    fn arch_run(&self, (id, index): ArchRunId) -> &run::ArchRun {
        &self.runs[&id].archs[index]
    }

    /// The one way in which a run changes.
    fn decide(&mut self, (id, index): ArchRunId, kind: Kind) {
        let fact = Fact { target: index as u32, kind: Some(kind) };
        self.runs.get_mut(&id).expect("decisions are about known runs").apply(&fact);
        self.records.push(Record::Fact(id, fact));
    }

    fn release(&mut self, lease: u64) {
        if let Some(at) = self.leases.remove(lease).and_then(|held| held.at) {
            self.decide(at, Kind::Released(lease));
        }
    }

    fn release_all(&mut self, at: ArchRunId) {
        let leases: Vec<u64> = self.arch_run(at).grants.keys().copied().collect();
        leases.into_iter().for_each(|lease| self.release(lease));
    }

    fn stop(&mut self, at: ArchRunId, stop: Stop) {
        self.decide(at, Kind::Stopped(stop));
        self.settle(at);
    }

    fn give_up(&mut self, at: ArchRunId, message: String) {
        self.stop(at, Stop { message, ..Stop::default() });
    }

    fn cancel_because(&mut self, id: RunId, message: &str) {
        let open: Vec<ArchRunId> =
            self.open_archs().map(|(at, _)| at).filter(|at| at.0 == id).collect();
        for at in open {
            self.stop(at, Stop { message: message.to_owned(), no_cases: false, cancelled: true });
        }
    }
}

/// A run, and the index of one of its architectures.
type ArchRunId = (RunId, usize);
