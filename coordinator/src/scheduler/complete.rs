//! Takes in the outcome of a lease, and tells a commit's fault from a node's.

use std::collections::{BTreeMap, HashSet};

use primfleet_analysis::rule::invocation_time;
use primfleet_proto::{
    BuildFailed, Built, Invocation, Side, Status,
    complete_request::Outcome,
    journal::{ShardGrant, ShardResult, SideBuilt, SideFailed, Stop, fact::Kind},
};

use super::{
    At, Environment, Record, Scheduler,
    lane::{Counted, is_broken},
    run::{BuildState, Faults, Site, Target, built_side, granted_shard},
    shard::is_second_opinion,
};

/// Node faults in a row, on every device that could do the work, after which it is given up.
const FAULTS_TO_GIVE_UP: u32 = 3;

impl Scheduler {
    /// Returns whether the lease was open. An outcome that comes late, or twice, changes nothing.
    pub fn complete(
        &mut self,
        agent: &str,
        lease: u64,
        outcome: Outcome,
        environment: &impl Environment,
    ) -> bool {
        let Some(held) = self.leases.get(lease).filter(|held| held.site.agent == agent) else {
            return false;
        };
        let (at, site) = (held.at, held.site.clone());
        let grant = self.target(at).grants[&lease].clone();
        match (outcome, built_side(&grant), granted_shard(&grant)) {
            (Outcome::Measured(measured), _, Some(shard)) => {
                match check(self.target(at), shard, measured.invocations) {
                    Ok(invocations) => self.measured(at, &site, lease, shard, invocations),
                    Err(reason) => self.node_fault(at, &site, lease, &reason),
                }
            }
            (Outcome::Built(built), Some(side), _) => {
                self.release(lease);
                self.built(at, &site, side, built);
                self.plan(at, environment);
            }
            (Outcome::BuildFailed(failure), Some(side), _) => {
                self.release(lease);
                self.build_failed(at, &site, side, failure);
            }
            (Outcome::HandedBack(_), ..) => self.release(lease),
            (Outcome::NodeFault(fault), ..) => self.node_fault(at, &site, lease, &fault.reason),
            _ => self.node_fault(
                at,
                &site,
                lease,
                "the agent answered with the wrong kind of outcome",
            ),
        }
        self.settle(at);
        true
    }

    fn faults(&mut self, (id, index): At) -> &mut Faults {
        &mut self.runs.get_mut(&id).expect("leases belong to known runs").targets[index].faults
    }

    fn built(&mut self, at: At, site: &Site, side: Side, built: Built) {
        let target = self.target(at);
        let toolchain = self.fleet.agent(&site.agent).map(|agent| &agent.info.toolchain);
        if toolchain != target.toolchain.as_ref() {
            return; // The node was upgraded while it built.
        }
        if let BuildState::Doubted(other, _) = target.build(side) {
            let device = other.device.id.clone();
            self.fleet.strike(&device, &format!("a build failed that {} could do", site.hostname));
        }
        *self.faults(at) = Faults::default();
        let key = self.runs[&at.0].build_key(at.1, side);
        self.records.push(Record::Build { key, built: built.clone() });
        self.decide(at, Kind::Built(SideBuilt { side: side.into(), built: Some(built) }));
    }

    fn build_failed(&mut self, at: At, site: &Site, side: Side, failure: BuildFailed) {
        let confirmed = matches!(self.target(at).build(side), BuildState::Doubted(..));
        let fact = SideFailed {
            side: side.into(),
            failure: Some(failure),
            place: site.to_place(),
            confirmed,
        };
        self.decide(at, Kind::BuildFailed(fact));
        self.confirm_lone_build_failures(at);
    }

    fn node_fault(&mut self, at: At, site: &Site, lease: u64, reason: &str) {
        tracing::warn!(device = site.device.id, hostname = site.hostname, reason, "node fault");
        self.release(lease);
        let now = self.now;
        let faults = self.faults(at);
        faults.last = now;
        faults.devices.insert(site.device.id.clone());
        faults.count += 1;
        if faults.count < FAULTS_TO_GIVE_UP || !self.all_have_faulted(self.target(at), site) {
            return self.fleet.strike(&site.device.id, reason);
        }
        // What fails everywhere is no evidence against any one device.
        for device in std::mem::take(self.faults(at)).devices {
            self.fleet.clear_strikes(&device);
        }
        let message = format!("no device could do the work; on {}: {reason}", site.hostname);
        self.stop(at, Stop { message, no_cases: false });
    }

    /// A failure counts once the same side has failed twice, the second time as far from the first
    /// as the fleet allows. Until then its round is done again.
    fn measured(
        &mut self,
        at: At,
        site: &Site,
        lease: u64,
        shard: &ShardGrant,
        invocations: Vec<Invocation>,
    ) {
        let target = self.target(at);
        let lane = &target.lanes[shard.platform as usize];
        let counted = Counted::of(&invocations);
        let mut peers = None;
        let (mut retried, mut clean) = (Vec::new(), true);
        let mut blamed = BTreeMap::new();
        for &case in &shard.cases {
            let (state, planned) = (&lane.cases[case as usize], &target.cases[case as usize]);
            let [base, head] = counted.sides(planned).map(is_broken);
            if base || head {
                clean = false;
                let peers = peers.get_or_insert_with(|| self.peers(target, lane));
                let repeated = (!base || state.suspicions.iter().any(|earlier| earlier.base))
                    && (!head || state.suspicions.iter().any(|earlier| earlier.head));
                if !(repeated && is_second_opinion(state, (&site.hostname, &site.device), peers)) {
                    retried.push(case);
                }
                continue;
            }
            // A failure of one side may be a race in that commit, so only both accuse the device.
            for earlier in state.suspicions.iter().filter(|s| !s.cleared && s.base && s.head) {
                if earlier.site.device.id != site.device.id {
                    let name = planned.head.as_ref().map_or("", |listed| &listed.case);
                    let reason =
                        format!("`{name}` failed on both sides, and passed on {}", site.device.id);
                    blamed.insert(earlier.lease, (earlier.site.device.id.clone(), reason));
                }
            }
        }
        for (device, reason) in blamed.values() {
            self.fleet.strike(device, reason);
        }
        if clean {
            self.fleet.clear_strikes(&site.device.id);
        }
        *self.faults(at) = Faults::default();
        self.leases.remove(lease);
        self.decide(at, Kind::Measured(ShardResult { lease, invocations, retried }));
    }
}

/// Holds an agent to the contract: each side has one counted result for each of its cases.
fn check(
    target: &Target,
    shard: &ShardGrant,
    mut invocations: Vec<Invocation>,
) -> Result<Vec<Invocation>, String> {
    let mut expected = HashSet::new();
    for case in shard.cases.iter().map(|&case| &target.cases[case as usize]) {
        expected.extend(case.base.iter().map(|listed| (Side::Base, listed.case.as_str())));
        expected.extend(case.head.iter().map(|listed| (Side::Head, listed.case.as_str())));
    }
    for invocation in invocations.iter().filter(|invocation| invocation.discarded.is_empty()) {
        for result in &invocation.results {
            if !expected.remove(&(invocation.side(), result.case.as_str())) {
                return Err(format!("the agent sent a result too many for `{}`", result.case));
            }
        }
    }
    if let Some((_, case)) = expected.into_iter().min() {
        return Err(format!("the agent sent no result for `{case}`"));
    }
    for result in invocations.iter_mut().flat_map(|invocation| &mut invocation.results) {
        if result.status() == Status::Ok && invocation_time(&result.samples_ns).is_none() {
            result.set_status(Status::Failed);
            result.message = "the case reported no usable time".into();
            result.samples_ns.clear();
        }
    }
    Ok(invocations)
}
