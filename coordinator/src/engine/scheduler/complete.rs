//! Takes in the outcome of a lease.

use std::collections::{BTreeMap, HashSet};

use primfleet_model::{Side, Status, rule::invocation_time};
use primfleet_proto::{
    Invocation, NodeFault,
    complete_request::Outcome,
    journal::{ShardGrant, ShardResult, fact::Kind, grant::Work},
};

use super::{
    ArchRunId, Environment, Scheduler,
    planned::Listed,
    results,
    run::{ArchRun, Site, built_side, listed_side},
    shard::is_confirmed,
};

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
        let (at, site, took_ms) =
            (held.at, held.site.clone(), self.now.saturating_sub(held.started));
        let Some(at) = at else {
            self.leases.remove(lease);
            self.probed(&site.device.id, &outcome);
            return true;
        };
        let grant = self.arch_run(at).grants[&lease].clone();
        let side = built_side(&grant).or(listed_side(&grant));
        let work = grant.work.expect("a grant has work");
        let wrong = |reason| Some(NodeFault { reason, coordinator_failed: false });
        if !matches!(outcome, Outcome::Measured(_)) {
            self.release(lease);
        }
        let mut fault = None;
        match (outcome, side, &work) {
            (Outcome::Described(described), _, Work::Describe(platform)) => {
                self.note_done(at, &site, &work, &[]);
                self.described(at, *platform, described);
            }
            (Outcome::Measured(measured), _, Work::Shard(shard)) => {
                match check(self.arch_run(at), shard, measured.invocations) {
                    Ok(invocations) => self.measured(at, &site, lease, shard, invocations),
                    Err(reason) => fault = wrong(reason),
                }
            }
            (Outcome::Built(built), Some(side), _) => {
                self.note_done(at, &site, &work, &[]);
                match work {
                    Work::List(_) => self.listed(at, &site, side, built),
                    _ => self.built(at, &site, side, built, took_ms),
                }
                self.plan(at, environment);
            }
            (Outcome::BuildFailed(failure), Some(side), _) => {
                self.build_failed(at, &site, side, failure)
            }
            (Outcome::HandedBack(_), ..) => {}
            (Outcome::NodeFault(told), ..) => fault = Some(told),
            _ => fault = wrong("the agent answered with the wrong kind of outcome".into()),
        }
        if let Some(fault) = fault {
            self.release(lease);
            self.node_fault(at, &site, work, fault);
        }
        self.settle(at);
        true
    }

    /// A round is done again if the shard ended before it, or if every side failed or skipped in it.
    /// In that case the device may be at fault, so it stands only once another has confirmed it. A
    /// failure of one side is evidence for the rule, like a time.
    fn measured(
        &mut self,
        at: ArchRunId,
        site: &Site,
        lease: u64,
        shard: &ShardGrant,
        invocations: Vec<Invocation>,
    ) {
        let arch_run = self.arch_run(at);
        let platform_run = &arch_run.platforms[shard.platform as usize];
        let rounds =
            results::rounds(&results::case_results(&arch_run.cases, shard, &invocations, &[]));
        let is_proven = platform_run.proven.contains(&site.device.id)
            || rounds.values().any(|round| round.base.is_timed() || round.head.is_timed());
        let mut peers = None;
        let (mut retried, mut clean) = (Vec::new(), true);
        let (mut ran, mut passed) = (Vec::new(), Vec::new());
        // By lease: its device, and the cases that failed there and have passed here.
        let mut blamed = BTreeMap::<u64, (String, Vec<u32>)>::new();
        for &case in &shard.cases {
            let (state, planned) =
                (&platform_run.cases[case as usize], &arch_run.cases[case as usize]);
            let round = rounds.get(&(case as usize)).copied().unwrap_or_default();
            if !results::is_complete(planned, &round) {
                retried.push(case);
                continue;
            }
            ran.push(case);
            let has_failed = results::fails_everywhere(planned, &round);
            if has_failed || results::is_skipped_everywhere(planned, &round) {
                let peers = peers.get_or_insert_with(|| self.peers(arch_run, platform_run));
                let here = (site.hostname.as_str(), &site.device);
                // A failure is worth repeating even on the same device, and a skip is not.
                if (has_failed || peers.len() > 1) && !is_confirmed(state, here, is_proven, peers) {
                    retried.push(case);
                }
                clean &= !has_failed;
            } else if results::passes(planned, &round) {
                passed.push(case);
                let accusing =
                    state.suspicions.iter().filter(|it| !it.cleared && !it.among_flaky_cases);
                // A case of one side alone may simply be flaky.
                for earlier in accusing
                    .filter(|it| it.site.device.id != site.device.id && round.pair().is_some())
                {
                    let device = earlier.site.device.id.clone();
                    blamed.entry(earlier.lease).or_insert((device, Vec::new())).1.push(case);
                }
            }
        }
        for (device, cases) in blamed.into_values() {
            let listed = self.arch_run(at).cases[cases[0] as usize].head.as_ref();
            let (name, here) = (listed.map_or("", |it| &it.case), &site.device.id);
            let reason = format!("`{name}` had no time on either side, and passed on {here}");
            self.blame_for_cases(at, &device, 1, &reason, shard.platform, &cases);
        }
        if clean && !passed.is_empty() {
            self.fleet.clear_strikes(&site.device.id);
        }
        let done = ShardGrant { platform: shard.platform, cases: ran, ..ShardGrant::default() };
        self.note_done(at, site, &Work::Shard(done), &passed);
        self.leases.remove(lease);
        self.decide(at, Kind::Measured(ShardResult { lease, invocations, retried }));
    }
}

/// Holds an agent to the contract: no side has two counted results for a case, and some case has
/// all of its results.
fn check(
    arch_run: &ArchRun,
    shard: &ShardGrant,
    mut invocations: Vec<Invocation>,
) -> Result<Vec<Invocation>, String> {
    let mut expected = HashSet::new();
    for case in shard.cases.iter().map(|&case| &arch_run.cases[case as usize]) {
        expected.extend(case.base.iter().map(|listed| (Side::Base, &*listed.case)));
        expected.extend(case.head.iter().map(|listed| (Side::Head, &*listed.case)));
    }
    for invocation in invocations.iter().filter(|invocation| invocation.discarded.is_empty()) {
        for result in &invocation.results {
            if !expected.remove(&(invocation.side(), result.case.as_str())) {
                return Err(format!("the agent sent a result too many for `{}`", result.case));
            }
        }
    }
    let is_whole = |&case: &u32| {
        let case = &arch_run.cases[case as usize];
        let lacks = |side, listed: &Option<Listed>| {
            listed.as_ref().is_some_and(|listed| expected.contains(&(side, &*listed.case)))
        };
        !lacks(Side::Base, &case.base) && !lacks(Side::Head, &case.head)
    };
    if let Some((_, case)) = expected.iter().min()
        && !shard.cases.iter().any(is_whole)
    {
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
