//! A scheduler with a stand-in for its database, and the messages that agents would send it.

use std::collections::{BTreeMap, HashMap};

use primfleet_analysis::model::RunData;
use primfleet_model::{Millis, RunId};
use primfleet_proto::{
    Built, CaseResult, Device, Invocation, Lease, ListedCase, Measured, Recipe, RegisterRequest,
    Side, Status,
    complete_request::Outcome,
    journal::{AgentRecord, DeviceRecord, Fact, Spec},
    lease::Work,
};
use primfleet_suites::config::Suite;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use crate::engine::{
    Assembly,
    scheduler::{Environment, Record, Run, Scheduler, Settings},
};

pub const LEASE_MS: Millis = 60_000;
const SETTINGS: Settings = Settings { lease_ms: LEASE_MS };

#[derive(Default)]
pub struct Disk {
    specs: BTreeMap<RunId, Spec>,
    pub facts: Vec<(RunId, Fact)>,
    agents: BTreeMap<String, AgentRecord>,
    devices: BTreeMap<String, DeviceRecord>,
    pub builds: HashMap<String, Built>,
}

impl Environment for Disk {
    fn cached_build(&self, key: &str) -> Option<Built> {
        self.builds.get(key).cloned()
    }

    fn suite(&self, _: &str) -> Option<&Suite> {
        None
    }

    fn starts_agents(&self, _: &str) -> bool {
        false
    }
}

impl Disk {
    fn replay(&self, id: RunId, mut visit: impl FnMut(&Run, &Fact)) -> Run {
        let mut run = Run::new(self.specs[&id].clone());
        for (_, fact) in self.facts.iter().filter(|(run, _)| *run == id) {
            visit(&run, fact);
            run.apply(fact);
        }
        run
    }
}

pub struct Rig {
    pub scheduler: Scheduler,
    pub disk: Disk,
    /// How many cases every commit has.
    pub cases: usize,
    seed: u64,
}

impl Rig {
    pub fn new(seed: u64, cases: usize) -> Rig {
        let rng = ChaCha8Rng::seed_from_u64(seed);
        let scheduler = Scheduler::restore(SETTINGS, rng, 1, vec![], vec![], BTreeMap::new());
        Rig { scheduler, disk: Disk::default(), cases, seed }
    }

    pub fn commit(&mut self) {
        for record in self.scheduler.take_records() {
            match record {
                Record::Fact(run, fact) => self.disk.facts.push((run, fact)),
                Record::Agent(agent) => {
                    self.disk
                        .agents
                        .insert(agent.registration.as_ref().unwrap().agent.clone(), agent);
                }
                Record::AgentForgotten(id) => drop(self.disk.agents.remove(&id)),
                Record::Device(device) => {
                    drop(self.disk.devices.insert(device.device.clone(), *device))
                }
                Record::Build { key, encoded, .. } => {
                    self.disk.builds.insert(key, prost::Message::decode(&*encoded).unwrap());
                }
            }
        }
    }

    /// Loses whatever was not committed.
    pub fn restart(&mut self) {
        self.seed = self.seed.wrapping_mul(31).wrapping_add(1 << 40);
        let runs =
            self.disk.specs.keys().map(|&id| (id, self.disk.replay(id, |_, _| {}))).collect();
        let (agents, devices) =
            (self.disk.agents.values().cloned(), self.disk.devices.values().cloned());
        let rng = ChaCha8Rng::seed_from_u64(self.seed);
        self.scheduler = Scheduler::restore(
            SETTINGS,
            rng,
            self.scheduler.now(),
            agents.collect(),
            devices.collect(),
            runs,
        );
    }

    pub fn submit(&mut self, spec: Spec) -> RunId {
        let id = self.disk.specs.len() as RunId + 1;
        self.disk.specs.insert(id, spec.clone());
        self.scheduler.submit(id, spec);
        id
    }

    pub fn advance(&mut self, millis: Millis) {
        self.scheduler.set_time(self.scheduler.now() + millis);
        self.scheduler.tick(&self.disk);
        self.commit();
    }

    pub fn has_ended(&self, run: RunId) -> bool {
        self.scheduler.ended().any(|id| id == run)
    }

    /// What the run's parquet files would hold.
    pub fn data(&self, id: RunId) -> RunData {
        let mut assembly = Assembly::default();
        let run = self.disk.replay(id, |run, fact| assembly.visit(run, fact));
        assembly.finish(id, &run)
    }

    /// A build that succeeds, or a shard whose results `result` gives.
    pub fn outcome(
        &self,
        lease: &Lease,
        mut result: impl FnMut(Side, &str) -> (Status, f64),
    ) -> Outcome {
        match lease.work.as_ref().unwrap() {
            Work::Build(build) => {
                let cases = (0..self.cases)
                    .map(|n| ListedCase { case: format!("case{n}"), ..Default::default() });
                Outcome::Built(Built {
                    artifact: format!("artifact of {}", build.commit),
                    cases: cases.collect(),
                    ..Default::default()
                })
            }
            Work::List(_) => unreachable!("no agent builds only"),
            Work::Describe(_) => unreachable!("no case is listed as describable"),
            Work::Shard(shard) => {
                let sides = [(Side::Base, &shard.base_cases), (Side::Head, &shard.head_cases)];
                let invocations = sides.map(|(side, cases)| {
                    let results = cases.iter().map(|listed| {
                        let (status, time) = result(side, &listed.case);
                        let samples_ns = if status == Status::Ok { vec![time] } else { vec![] };
                        CaseResult {
                            case: listed.case.clone(),
                            status: status.into(),
                            samples_ns,
                            ..Default::default()
                        }
                    });
                    Invocation {
                        side: side.into(),
                        results: results.collect(),
                        // Lets a test tell which lease a measurement came from.
                        started_unix_ms: lease.id,
                        duration_ms: 1000 * cases.len() as u64,
                        ..Default::default()
                    }
                });
                Outcome::Measured(Measured { invocations: invocations.into() })
            }
        }
    }
}

pub fn spec(base: &str, head: &str, archs: &[&str]) -> Spec {
    Spec {
        recipe: Some(Recipe { suite: "suite".into(), ..Default::default() }),
        base_commit: base.into(),
        head_commit: head.into(),
        archs: archs.iter().map(|arch| arch.to_string()).collect(),
        deadline_unix_ms: u64::MAX,
        ..Default::default()
    }
}

/// An agent on a host of the same name, whose devices are `NAME.0`, `NAME.1` and so on.
pub fn node(name: &str, arch: &str, devices: usize) -> RegisterRequest {
    let device = |n| Device {
        id: format!("{name}.{n}"),
        arch: arch.into(),
        driver: "1".into(),
        ..Default::default()
    };
    RegisterRequest {
        agent: name.into(),
        hostname: name.into(),
        devices: (0..devices).map(device).collect(),
        toolchain: "cc 1".into(),
        ..Default::default()
    }
}
