//! Lets a quarantined device return by itself.
//!
//! Its probe is some of the cases that failed on it and passed on another device. A probe belongs to
//! no run, so a device that is still at fault can spoil no result.

use primfleet_model::{Millis, Side, Status};
use primfleet_proto::{Lease, complete_request::Outcome, lease::Work};

use super::{Scheduler, run::Site};

const PASSES_TO_RETURN: u32 = 3;
/// The pause before a probe is one lease term, and doubles this often as probes fail.
const MOST_DOUBLINGS: u32 = 6;
/// A probe that has failed this often may have stopped working anywhere, as after an upgrade.
const FAILURES_TO_DROP: u32 = 24;

/// Where a quarantined device stands. Not stored: a restart begins its pause again.
pub struct Probing {
    due: Millis,
    passes: u32,
}

impl Scheduler {
    /// Plans each quarantined device's next probe. One that has none returns on probation then.
    pub(super) fn review_quarantines(&mut self) {
        let quarantined =
            Vec::from_iter(self.fleet.quarantined().map(|record| {
                (record.device.clone(), record.failed_probes, record.probe.is_some())
            }));
        self.probing.retain(|device, _| quarantined.iter().any(|(other, ..)| other == device));
        for (device, failed_probes, has_probe) in quarantined {
            let due = self.now + (self.settings.lease_ms << failed_probes.min(MOST_DOUBLINGS));
            let probing = self.probing.entry(device.clone()).or_insert(Probing { due, passes: 0 });
            if !has_probe && self.now >= probing.due {
                self.probing.remove(&device);
                self.fleet.return_on_probation(&device);
            }
        }
    }

    pub(super) fn next_probe(&mut self, site: &Site) -> Option<Lease> {
        let device = &site.device.id;
        self.probing.get(device).filter(|it| self.now >= it.due && !self.leases.blocks(site))?;
        let probe = self.fleet.quarantined().find(|it| it.device == *device)?.probe.clone()?;
        // For a lease that expires or is handed back.
        self.probing.get_mut(device)?.due = self.now + self.settings.lease_ms;
        let id = self.new_lease_id();
        self.leases.insert(id, None, site.clone(), None, self.now, self.settings.lease_ms);
        Some(Lease { id, ..probe })
    }

    pub(super) fn probed(&mut self, device: &str, outcome: &Outcome) {
        let record = self.fleet.quarantined().find(|it| it.device == device);
        let (Some(record), Some(probing)) = (record, self.probing.get_mut(device)) else { return };
        match outcome {
            Outcome::HandedBack(_) => {}
            Outcome::NodeFault(fault) if fault.coordinator_failed => {}
            _ if record.probe.as_ref().is_some_and(|probe| has_passed(probe, outcome)) => {
                *probing = Probing { due: self.now, passes: probing.passes + 1 };
                if probing.passes == PASSES_TO_RETURN {
                    self.probing.remove(device);
                    self.fleet.return_to_service(device);
                }
            }
            _ => {
                tracing::warn!(device, "probe failed");
                let is_last = (record.failed_probes + 1).is_multiple_of(FAILURES_TO_DROP);
                self.probing.remove(device);
                self.fleet.note_failed_probe(device, is_last);
            }
        }
    }
}

/// Whether each case ended well on each side, with no failure on the way.
fn has_passed(probe: &Lease, outcome: &Outcome) -> bool {
    let (Some(Work::Shard(shard)), Outcome::Measured(measured)) = (&probe.work, outcome) else {
        return false;
    };
    let all = || measured.invocations.iter();
    let is_clean = all().all(|it| {
        it.failures.is_empty() && it.results.iter().all(|result| result.status() == Status::Ok)
    });
    let sides = [(Side::Base, &shard.base_cases), (Side::Head, &shard.head_cases)];
    let is_whole = sides.into_iter().all(|(side, cases)| {
        let results = || all().filter(|it| it.side() == side).flat_map(|it| &it.results);
        cases.iter().all(|listed| results().any(|result| result.case == listed.case))
    });
    is_clean && is_whole
}
