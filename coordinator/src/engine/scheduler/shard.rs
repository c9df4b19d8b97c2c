//! Cuts the next shard for a device.
//!
//! Shards are cut on demand, large while much is left and smaller towards the end of a wave, so
//! that devices finish together. A device gets the cases that it ran before, where it can: a case's
//! first invocation on a device pays for compilation and verification.

use std::collections::BTreeSet;

use primfleet_proto::Device;

use super::platform_run::{CaseState, PlatformRun, Slot};

/// The longest that a shard should take, in seconds. It bounds how long urgent work waits, and how
/// much a fault loses.
const LONGEST_SHARD: f64 = 60.0;
/// The agent ends a shard early if its results grow too large for one message.
const MOST_CASES: usize = 1000;
/// On how many devices at most a case that has no time anywhere is tried.
const MOST_OPINIONS: usize = 4;

/// After how many milliseconds an agent is to end a shard with what it has. A shard that goes as
/// planned never gets there, and one hang does not either.
pub fn time_limit_ms(case_timeout_ms: u64) -> u64 {
    2 * case_timeout_ms.max(LONGEST_SHARD as u64 * 1000)
}

/// A device that can take a platform's work, with its host name.
pub type Peer<'a> = (&'a str, &'a Device);

/// Returns cases, ascending, and the round of each. `peers` includes `me`.
pub fn cut(platform_run: &PlatformRun, me: Peer, peers: &[Peer]) -> Vec<(usize, usize)> {
    // This runs for every lease, over every case of the wave, so it reads only what it must.
    let waiting =
        || platform_run.wave.iter().copied().filter(|&case| platform_run.cases[case].waiting > 0);
    let (one_round, all_rounds) = waiting().fold((0.0, 0.0), |(one, all), case| {
        let cost = platform_run.costs.of(case);
        (one + cost, all + cost * platform_run.cases[case].waiting as f64)
    });
    let floor = platform_run.costs.shard_floor();
    let budget = match peers.len() {
        0 | 1 => LONGEST_SHARD,
        n => (f64::min(one_round, all_rounds / 2.0) / n as f64).clamp(floor, LONGEST_SHARD),
    };

    let (mut shard, mut spent) = (BTreeSet::new(), 0.0);
    let mut take = |wanted: &dyn Fn(Option<usize>) -> bool| {
        for case in waiting() {
            let (state, cost) = (&platform_run.cases[case], platform_run.costs.of(case));
            // The margin keeps rounding from leaving the last case of an even share behind.
            let fits =
                shard.is_empty() || (spent + cost <= budget * 1.001 && shard.len() < MOST_CASES);
            if fits && wanted(state.home) && may_run(state, me, peers) {
                shard.insert(case);
                spent += cost;
            }
        }
        spent
    };
    let mine = platform_run.homes.get(&me.1.id).copied();
    take(&|home| home.is_some() && home == mine);
    // A shard of only a few of its own cases would be mostly start-up.
    if take(&|home| home.is_none()) <= f64::max(floor, budget / 4.0) {
        take(&|home| home.is_some() && home != mine);
    }
    // Cases that shared a process with a failure stay together, since it may take them all.
    let mut groups = BTreeSet::new();
    for case in waiting() {
        let group = &platform_run.cases[case].neighbours;
        if groups.insert(group.as_ptr()) && group.iter().any(|case| shard.contains(case)) {
            let room = MOST_CASES.saturating_sub(shard.len());
            let ready = group.iter().filter(|&case| {
                let state = &platform_run.cases[*case];
                !shard.contains(case) && state.waiting > 0 && may_run(state, me, peers)
            });
            shard.extend(Vec::from_iter(ready.take(room)));
        }
    }
    let with_round = |case: usize| {
        let slots = &platform_run.cases[case].slots;
        Some((case, slots.iter().position(|&slot| slot == Slot::Waiting)?))
    };
    shard.into_iter().filter_map(with_round).collect()
}

/// A case under suspicion runs one round at a time, away from where it failed.
fn may_run(state: &CaseState, me: Peer, peers: &[Peer]) -> bool {
    let in_doubt = state.suspicions.iter().any(|suspicion| !suspicion.cleared);
    let busy = in_doubt && state.count(Slot::Leased) > 0;
    !busy && is_second_opinion(state, me, peers)
}

/// Whether a case that has no time on this device either is the commit's doing. Unless the device
/// `is_proven` by some other time in the run, it may be bad too, and a few more are asked.
pub fn is_confirmed(state: &CaseState, me: Peer, is_proven: bool, peers: &[Peer]) -> bool {
    let has_tried =
        |id: &String| *id == me.1.id || state.suspicions.iter().any(|it| it.site.device.id == *id);
    let is_enough = is_proven
        || state.suspicions.len() + 1 >= MOST_OPINIONS
        || peers.iter().all(|(_, device)| has_tried(&device.id));
    !state.suspicions.is_empty() && is_second_opinion(state, me, peers) && is_enough
}

/// Whether no available device is further than this one from where the case has failed: another
/// node is best, then another device, and on a platform of one device that device will do.
fn is_second_opinion(state: &CaseState, me: Peer, peers: &[Peer]) -> bool {
    let distance = |(hostname, device): Peer| {
        let sites = || state.suspicions.iter().map(|suspicion| &suspicion.site);
        (
            sites().all(|site| site.hostname != hostname),
            sites().all(|site| site.device.id != device.id),
        )
    };
    state.suspicions.is_empty() || peers.iter().all(|&peer| distance(peer) <= distance(me))
}
