//! Random fleets under random faults. Whatever happens, every case must end exactly once, no
//! acknowledged result may be lost, and no refused one may count. Nobody restores a device: each
//! must return by itself once it works, and none may be quarantined that has had no fault of its own.

use std::collections::{BTreeMap, BTreeSet};

use primfleet_analysis::{Analysis, Verdict};
use primfleet_proto::{
    Lease, NodeFault, RegisterRequest, Side, Status,
    complete_request::Outcome,
    journal::{Spec, fact::Kind},
    lease::Work,
};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{
    rig::{LEASE_MS, Rig, node, spec},
    rules::built_commit,
};
use crate::engine::scheduler::{Millis, RunId};

const SCHEDULES: u64 = 10_000;
const THREADS: u64 = 4;
const STEP_MS: Millis = LEASE_MS / 6;
/// Faults stop after this many steps, and the runs must end within the rest.
const STEPS_WITH_FAULTS: u32 = 60;
const STEPS: u32 = 600;
const FAULT: &str = "the work failed";
const ARCHS: [&str; 2] = ["gfx90a", "gfx942"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    AgentKilled,
    AgentStalled,
    AgentLeft,
    CoordinatorKilled,
    KilledBeforeCommit,
    RequestLost,
    AnswerLost,
    OnNode,
    DeviceDown,
    TransferFailed,
    Quarantined,
    ArtifactLost,
    LateOutcomeRefused,
}

struct Agent {
    info: RegisterRequest,
    registered: bool,
    silent_until: Millis,
    /// By device.
    running: Vec<Option<Lease>>,
    /// Survives a kill.
    spool: Vec<(u64, Outcome)>,
}

impl Agent {
    fn held(&self) -> Vec<u64> {
        self.running
            .iter()
            .flatten()
            .map(|lease| lease.id)
            .chain(self.spool.iter().map(|(id, _)| *id))
            .collect()
    }
}

struct World<'a> {
    rig: Rig,
    rng: ChaCha8Rng,
    fault_rate: f64,
    /// Shards whose outcome the scheduler accepted and committed, whether or not the agent heard.
    acknowledged: BTreeSet<u64>,
    /// By device: until when it can do nothing. Every device that has had a fault of its own is here.
    down_until: BTreeMap<String, Millis>,
    /// The leases that quarantined devices were given.
    probes: BTreeSet<u64>,
    seen: &'a mut BTreeMap<Fault, u64>,
}

impl World<'_> {
    fn happens(&mut self, fault: Fault, weight: f64) -> bool {
        let happens = self.rng.random_bool(self.fault_rate * weight);
        *self.seen.entry(fault).or_default() += u64::from(happens);
        happens
    }

    /// One call over the network. Returns what was committed, and whether the agent hears of it.
    fn call<T>(&mut self, request: impl FnOnce(&mut Rig) -> T) -> Option<(T, bool)> {
        if self.happens(Fault::RequestLost, 1.0) {
            return None;
        }
        let answer = request(&mut self.rig);
        if self.happens(Fault::KilledBeforeCommit, 0.1) {
            self.rig.restart();
            return None;
        }
        self.rig.commit();
        Some((answer, !self.happens(Fault::AnswerLost, 1.0)))
    }

    fn step(&mut self, agent: &mut Agent) {
        let now = self.rig.scheduler.now();
        if now < agent.silent_until {
            return;
        }
        let name = agent.info.agent.clone();
        let left = self.happens(Fault::AgentLeft, 0.3);
        if left {
            self.call(|rig| rig.scheduler.leave(&name));
        }
        if left || self.happens(Fault::AgentKilled, 0.5) {
            agent.running.fill(None);
            agent.registered = false;
        } else if !self.happens(Fault::AgentStalled, 0.5) {
            return self.work(agent, &name);
        }
        agent.silent_until = now + self.rng.random_range(0..2 * LEASE_MS);
    }

    fn work(&mut self, agent: &mut Agent, name: &str) {
        let held = agent.held();
        if !agent.registered {
            let request = RegisterRequest { held, ..agent.info.clone() };
            agent.registered =
                self.call(|rig| rig.scheduler.register(request)).is_some_and(|(_, heard)| heard);
            return;
        }
        // A stalled agent may finish and report before its next heartbeat tells it to stop.
        for device in 0..agent.running.len() {
            if let Some(lease) = agent.running[device].take_if(|_| self.rng.random_bool(0.7)) {
                agent.spool.push((lease.id, self.outcome(&agent.info.devices[device].id, &lease)));
            }
        }
        agent.spool.retain(|(lease, outcome)| !self.deliver(name, *lease, outcome));
        match self.call(|rig| rig.scheduler.heartbeat(name, &agent.held())) {
            Some((Ok(revoked), true)) => {
                agent
                    .running
                    .iter_mut()
                    .for_each(|slot| drop(slot.take_if(|lease| revoked.contains(&lease.id))));
            }
            Some((Err(_), true)) => return agent.registered = false,
            _ => {}
        }
        for (slot, device) in
            agent.running.iter_mut().zip(&agent.info.devices).filter(|(slot, _)| slot.is_none())
        {
            let offer = self.call(|rig| {
                rig.scheduler.idle(name, &device.id).ok()?;
                rig.scheduler.acquire(name, &device.id, &rig.disk)
            });
            *slot = offer.filter(|(_, heard)| *heard).and_then(|(lease, _)| lease);
            if let Some(lease) = slot
                && self.is_quarantined(&device.id)
            {
                self.probes.insert(lease.id);
            }
        }
    }

    fn is_quarantined(&self, device: &str) -> bool {
        self.rig.scheduler.fleet.quarantined().any(|record| record.device == device)
    }

    /// Returns whether the agent may forget the outcome.
    fn deliver(&mut self, agent: &str, lease: u64, outcome: &Outcome) -> bool {
        let Some((accepted, heard)) =
            self.call(|rig| rig.scheduler.complete(agent, lease, outcome.clone(), &rig.disk))
        else {
            return false;
        };
        if accepted && matches!(outcome, Outcome::Measured(_)) && !self.probes.contains(&lease) {
            assert!(self.acknowledged.insert(lease), "lease {lease} was accepted twice");
        }
        *self.seen.entry(Fault::LateOutcomeRefused).or_default() +=
            u64::from(!accepted && !self.acknowledged.contains(&lease));
        heard
    }

    /// At head, case 0 is slower and case 1 is wrong. The commit `huge` exhausts any node's memory.
    fn outcome(&mut self, device: &str, lease: &Lease) -> Outcome {
        let fault = |coordinator_failed| {
            Outcome::NodeFault(NodeFault { reason: FAULT.into(), coordinator_failed })
        };
        let now = self.rig.scheduler.now();
        if self.happens(Fault::DeviceDown, 0.35) {
            self.down_until.insert(device.into(), now + self.rng.random_range(0..5 * LEASE_MS));
        }
        if self.happens(Fault::OnNode, 0.2)
            || self.down_until.get(device).is_some_and(|&until| now < until)
        {
            self.down_until.entry(device.into()).or_default();
            return fault(false);
        }
        if self.happens(Fault::TransferFailed, 0.2) {
            return fault(true);
        }
        if built_commit(lease) == Some("huge") {
            return fault(false);
        }
        if let Some(Work::Shard(shard)) = &lease.work
            && self.happens(Fault::ArtifactLost, 0.2)
        {
            self.rig.scheduler.artifact_lost(&shard.base_artifact);
            self.rig.disk.builds.retain(|_, built| built.artifact != shard.base_artifact);
            self.rig.commit();
        }
        self.rig.outcome(lease, |side, case| {
            let time = 1000.0 + self.rng.random_range(-0.5..0.5);
            match (side, case) {
                (Side::Head, "case0") => (Status::Ok, 1.5 * time),
                (Side::Head, "case1") => (Status::Wrong, 0.0),
                _ => (Status::Ok, time),
            }
        })
    }

    /// Returns the leases that the run's measurements came from.
    fn check(&self, run: RunId) -> BTreeSet<u64> {
        let endings = self
            .rig
            .disk
            .facts
            .iter()
            .filter(|(id, fact)| *id == run && matches!(fact.kind, Some(Kind::Ended(_))));
        assert_eq!(endings.count(), 1, "run {run}: {:?}", self.rig.scheduler.run_status(run));
        let analysis = Analysis::of(self.rig.data(run));
        let data = &analysis.data;
        // Three node faults in a row on a lone device end its part of the run, by design.
        assert!(
            data.info.problems.iter().all(|problem| problem.message.contains(FAULT)),
            "{:?}",
            data.info.problems
        );
        let whole = data.info.problems.is_empty();

        let mut rounds: BTreeMap<(usize, u32), Vec<(Side, u64)>> = BTreeMap::new();
        for m in data.measurements.iter().filter(|m| m.discarded.is_none()) {
            rounds
                .entry((m.case, m.round))
                .or_default()
                .push((m.side, m.invocation.started_unix_ms));
        }
        for (round, sides) in &rounds {
            let lease = sides[0].1;
            assert_eq!(
                sides,
                &[(Side::Base, lease), (Side::Head, lease)],
                "round {round:?} is doubled or split"
            );
        }
        if whole {
            assert_eq!(data.cases.len(), self.rig.cases * data.info.platforms.len());
            for (index, (case, row)) in data.cases.iter().zip(&analysis.verdicts).enumerate() {
                let expected = match case.case.as_str() {
                    "case0" => Verdict::Regressed,
                    "case1" => Verdict::Broken,
                    _ => Verdict::Unchanged,
                };
                assert_eq!(row.verdict, expected, "{}: {}", case.case, row.reason);
                let numbers =
                    rounds.keys().filter(|(case, _)| *case == index).map(|(_, round)| *round);
                assert!(
                    expected == Verdict::Broken || numbers.eq(0..row.rounds),
                    "{} lacks a round",
                    case.case
                );
            }
        }
        data.measurements.iter().map(|m| m.invocation.started_unix_ms).collect()
    }
}

fn simulate(seed: u64, seen: &mut BTreeMap<Fault, u64>) {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let archs = &ARCHS[..rng.random_range(1..=2)];
    let mut rig = Rig::new(!seed, rng.random_range(1..=5));
    let mut agents = Vec::new();
    for n in 0..rng.random_range(archs.len()..=4) {
        let mut info = node(&format!("node{n}"), archs[n % archs.len()], rng.random_range(1..=2));
        if rng.random_bool(0.3) {
            info.devices.iter_mut().for_each(|device| device.package = "package".into());
        }
        rig.scheduler.register(info.clone());
        let running = vec![None; info.devices.len()];
        agents.push(Agent { info, registered: true, silent_until: 0, running, spool: Vec::new() });
    }
    rig.commit();
    let mut runs =
        vec![rig.submit(Spec { background: rng.random(), ..spec("base", "head", archs) })];
    if rng.random_bool(0.3) {
        runs.push(rig.submit(spec("base", "other", archs)));
    }
    if rng.random_bool(0.1) {
        runs.push(rig.submit(spec("base", "huge", archs)));
    }
    let fault_rate = rng.random_range(0.01..0.2);
    let (acknowledged, down_until, probes) = Default::default();
    let mut world = World { rig, rng, fault_rate, acknowledged, down_until, probes, seen };
    let mut quarantined = BTreeSet::new();

    for step in 0..STEPS {
        let now_quarantined = Vec::from_iter(world.rig.scheduler.fleet.quarantined());
        if now_quarantined.is_empty() && runs.iter().all(|&run| world.rig.has_ended(run)) {
            break;
        }
        quarantined.extend(now_quarantined.into_iter().map(|record| record.device.clone()));
        if step == STEPS_WITH_FAULTS {
            world.fault_rate = 0.0;
        }
        if world.happens(Fault::CoordinatorKilled, 0.5) {
            world.rig.restart();
        }
        agents.iter_mut().for_each(|agent| world.step(agent));
        world.rig.advance(STEP_MS);
    }
    for device in quarantined {
        assert!(world.down_until.contains_key(&device), "{device} was healthy");
        assert!(!world.is_quarantined(&device), "{device} has not returned");
        *world.seen.entry(Fault::Quarantined).or_default() += 1;
    }
    let kept: BTreeSet<u64> = runs.iter().flat_map(|&run| world.check(run)).collect();
    assert_eq!(kept, world.acknowledged);
}

/// Runs every [`THREADS`]th schedule from `first` on, and counts the faults.
fn simulate_share(first: u64) -> BTreeMap<Fault, u64> {
    let mut seen = BTreeMap::new();
    for seed in (first..SCHEDULES).step_by(THREADS as usize) {
        let simulation = std::panic::AssertUnwindSafe(|| simulate(seed, &mut seen));
        assert!(std::panic::catch_unwind(simulation).is_ok(), "fault schedule {seed} failed");
    }
    seen
}

#[test]
fn every_case_ends_exactly_once_and_no_acknowledged_result_is_lost() {
    let shares = (0..THREADS).map(|first| std::thread::spawn(move || simulate_share(first)));
    let mut seen = BTreeMap::<Fault, u64>::new();
    for share in Vec::from_iter(shares) {
        for (fault, count) in share.join().unwrap() {
            *seen.entry(fault).or_default() += count;
        }
    }
    println!("{SCHEDULES} fault schedules: {seen:?}");
    // A quarantine takes three faults of one device, each of whose work another device then does.
    let least = |fault| if fault == Fault::Quarantined { 500 } else { 1000 };
    assert!(
        seen.len() == 13 && seen.iter().all(|(&fault, &count)| count > least(fault)),
        "some fault is too rare: {seen:?}"
    );
}
