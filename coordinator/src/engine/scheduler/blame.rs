//! Tells a device's faults from those of the commit or of the coordinator.
//!
//! A failure alone says nothing of whose it is. It counts against a device only once another device
//! has done the same work.

use primfleet_model::{Millis, Side};
use primfleet_proto::{
    NodeFault,
    journal::{ShardGrant, grant::Work},
};

use super::{
    ArchRunId, Scheduler,
    run::{ArchRun, Site},
};

/// After this many faults in a row a device leaves a run's work to the others. Once every device has
/// had one, and they add up to this many, the work is given up.
const FAULTS_TO_GIVE_UP: u32 = 3;
/// For how many lease terms it leaves the work to the others.
const TERMS_LEFT_OUT: u64 = 10;
/// A probe has at most this many cases.
const PROBE_CASES: usize = 16;

/// A device's node faults in one architecture's part of a run, since it last did any of that work.
pub struct Faults {
    count: u32,
    last: Millis,
    /// How many of them were not the coordinator's, and the reason of the last of those.
    own_count: u32,
    reason: String,
    /// What it first failed at. A shard keeps only the cases that no other device has run since.
    work: Work,
    /// Those of that shard's cases that have passed elsewhere.
    passed: Vec<u32>,
}

impl Faults {
    /// Whether they began in building this side, or in listing its cases.
    pub fn concern(&self, side: Side) -> bool {
        matches!(self.work, Work::Build(own) | Work::List(own) if own == i32::from(side))
    }

    /// Takes in work that another device has done. Returns whether that completes what failed here.
    fn note_done(&mut self, done: &Work, passed: &[u32]) -> bool {
        match (&mut self.work, done) {
            (Work::Shard(own), Work::Shard(done)) if own.platform == done.platform => {
                self.passed.extend(passed.iter().filter(|case| own.cases.contains(case)));
                own.cases.retain(|case| done.cases.binary_search(case).is_err());
                own.cases.is_empty()
            }
            (own, done) => own == done,
        }
    }
}

impl Scheduler {
    fn arch_run_mut(&mut self, (id, index): ArchRunId) -> &mut ArchRun {
        &mut self.runs.get_mut(&id).expect("leases belong to known runs").archs[index]
    }

    pub(super) fn node_fault(&mut self, at: ArchRunId, site: &Site, work: Work, fault: NodeFault) {
        let NodeFault { reason, coordinator_failed } = fault;
        tracing::warn!(device = site.device.id, hostname = site.hostname, reason, "node fault");
        let first = Faults {
            count: 0,
            last: 0,
            own_count: 0,
            reason: String::new(),
            work,
            passed: Vec::new(),
        };
        let now = self.now;
        if !coordinator_failed {
            self.arch_run_mut(at).ever_faulted.insert(site.device.id.clone());
        }
        let faults = self.arch_run_mut(at).faults.entry(site.device.id.clone()).or_insert(first);
        (faults.count, faults.last) = (faults.count + 1, now);
        if !coordinator_failed {
            (faults.own_count, faults.reason) = (faults.own_count + 1, reason.clone());
        }
        let arch_run = self.arch_run(at);
        let count: u32 = arch_run.faults.values().map(|faults| faults.count).sum();
        if count >= FAULTS_TO_GIVE_UP && self.all_have_faulted(arch_run, site) {
            let message = format!("no device could do the work; on {}: {reason}", site.hostname);
            self.give_up(at, message);
        }
    }

    /// A device has done `work`, which counts against the others that could not. Of a shard, `work`
    /// has the cases that were run, and `passed` those that ended well.
    pub(super) fn note_done(&mut self, at: ArchRunId, site: &Site, work: &Work, passed: &[u32]) {
        let faults = &mut self.arch_run_mut(at).faults;
        faults.remove(&site.device.id);
        let shown = Vec::from_iter(faults.extract_if(.., |_, it| it.note_done(work, passed)));
        // If this device has failed too, the work fails now and then wherever it runs.
        if self.arch_run(at).ever_faulted.contains(&site.device.id) {
            return;
        }
        for (device, Faults { own_count, reason, work, passed, .. }) in shown {
            let reason = format!("{reason}; {} could do that work", site.device.id);
            match work {
                Work::Shard(shard) if !passed.is_empty() => {
                    self.blame_for_cases(at, &device, own_count, &reason, shard.platform, &passed);
                }
                Work::Build(_) => self.blame_for_build(&device, own_count, &reason),
                _ => {}
            }
        }
    }

    /// `cases` failed on the device and passed on another, so they become its probe.
    pub(super) fn blame_for_cases(
        &mut self,
        at: ArchRunId,
        device: &str,
        strikes: u32,
        reason: &str,
        platform: u32,
        cases: &[u32],
    ) {
        let cases = cases.iter().copied().take(PROBE_CASES).collect();
        let probe =
            self.lease_of(at, &Work::Shard(ShardGrant { platform, cases, ..Default::default() }));
        self.fleet.strike(device, strikes, reason, Some(probe));
    }

    /// A build uses no GPU, so its failure counts only against a builder.
    pub(super) fn blame_for_build(&mut self, device: &str, strikes: u32, reason: &str) {
        if self.fleet.devices().any(|(_, it)| it.id == device && it.builds_only) {
            self.fleet.strike(device, strikes, reason, None);
        }
    }

    /// Whether a device has failed so often that the run goes on as if it were not there.
    pub(super) fn is_left_out(&self, arch_run: &ArchRun, device: &str) -> bool {
        arch_run.faults.get(device).is_some_and(|faults| {
            faults.count >= FAULTS_TO_GIVE_UP
                && self.now < faults.last + TERMS_LEFT_OUT * self.settings.lease_ms
        })
    }

    /// After a node fault, the others get their turn first, unless none of them takes it.
    pub(super) fn sits_out(&self, arch_run: &ArchRun, site: &Site) -> bool {
        let Some(faults) = arch_run.faults.get(&site.device.id) else { return false };
        let is_others_turn =
            !arch_run.grants.is_empty() || self.now < faults.last + self.settings.lease_ms;
        self.is_left_out(arch_run, &site.device.id)
            || (is_others_turn && !self.all_have_faulted(arch_run, site))
    }

    /// Whether every device that could do the work of `site` has had a fault since it last did any.
    fn all_have_faulted(&self, arch_run: &ArchRun, site: &Site) -> bool {
        let platform_run = arch_run
            .platforms
            .iter()
            .find(|platform_run| platform_run.has(&site.device))
            .filter(|_| arch_run.is_built());
        let is_building = arch_run.unbuilt().next().is_some();
        let mut able = self.workers(arch_run).filter(|(agent, device)| match platform_run {
            Some(platform_run) => platform_run.has(device),
            None if is_building => arch_run.toolchain.as_ref() == Some(&agent.info.toolchain),
            None => !device.builds_only,
        });
        able.all(|(_, device)| arch_run.faults.contains_key(&device.id))
    }
}
