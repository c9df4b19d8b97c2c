//! What a run waits behind, and about how long.

use primfleet_model::{Millis, format::list};

use super::{ArchRunId, Scheduler, leases::Held, run::built_side};

/// How many of the runs ahead are named.
const NAMED: usize = 3;

/// What a suite's last build, and its last measuring, took on an architecture.
#[derive(Clone, Copy, Default)]
pub struct Durations {
    pub build: Option<Millis>,
    pub measuring: Option<Millis>,
}

impl Scheduler {
    pub(super) fn durations_mut(&mut self, at: ArchRunId) -> &mut Durations {
        let key = self.durations_key(at);
        self.durations.entry(key).or_default()
    }

    fn durations(&self, at: ArchRunId) -> Durations {
        self.durations.get(&self.durations_key(at)).copied().unwrap_or_default()
    }

    fn durations_key(&self, at: ArchRunId) -> (String, String) {
        (self.runs[&at.0].spec.suite().to_owned(), self.arch_run(at).arch.clone())
    }

    /// Notes how long a finished architecture was measured, for the runs that will wait behind its like.
    pub(super) fn note_measuring_time(&mut self, at: ArchRunId) {
        let arch_run = self.arch_run(at);
        let platforms = arch_run.platforms.iter().filter(|it| it.finished && it.done > 0);
        let each = platforms.map(|it| it.busy_ms / self.peers(arch_run, it).len().max(1) as u64);
        if let Some(longest) = each.max() {
            self.durations_mut(at).measuring = Some(longest);
        }
    }

    /// For an architecture that has devices in service but no lease: what it waits for, and for how
    /// many seconds, if there is anything to judge by.
    pub(super) fn queue_status(&self, at: ArchRunId) -> (String, Option<f64>) {
        let (run, arch_run) = (&self.runs[&at.0], self.arch_run(at));
        let shared =
            arch_run.unbuilt().find_map(|side| self.leases.building(&run.build_key(at.1, side)));
        if let Some(held @ Held { at: Some((other, _)), .. }) = shared {
            let what =
                format!("waiting for the same build of run {other} on {}", held.site.hostname);
            return (what, self.build_seconds_left(held));
        }
        let needs_builder = arch_run.unbuilt().any(|side| self.is_for_a_builder(arch_run, side));
        let urgency = |at: ArchRunId| (self.runs[&at.0].spec.background, at.0);
        let (mut ahead, mut seconds) = (Vec::new(), Some(0.0));
        for (other, its) in
            self.open_archs().filter(|(other, its)| *other != at && its.arch == arch_run.arch)
        {
            let is_before = urgency(other) < urgency(at);
            let leases = its.grants.keys().filter_map(|&lease| self.leases.get(lease));
            let building = leases
                .filter(|it| it.build.is_some() && it.site.device.builds_only == needs_builder);
            let mut parts = Vec::from_iter(building.map(|held| self.build_seconds_left(held)));
            if is_before {
                let is_started =
                    |side| its.grants.values().any(|grant| built_side(grant) == Some(side));
                let unstarted = its.unbuilt().filter(|&side| !is_started(side));
                let in_the_way =
                    unstarted.filter(|&side| self.is_for_a_builder(its, side) == needs_builder);
                parts.extend(in_the_way.map(|_| seconds_of(self.durations(other).build)));
                if !needs_builder {
                    parts.push(
                        self.seconds_left(its).or(seconds_of(self.durations(other).measuring)),
                    );
                }
            }
            if !parts.is_empty() {
                ahead.push(other.0.to_string());
                seconds = parts.into_iter().chain([seconds]).sum();
            }
        }
        let what = if needs_builder { "queued for a builder" } else { "queued for a free device" };
        let noun = if ahead.len() == 1 { "run" } else { "runs" };
        if ahead.len() > NAMED {
            let others = ahead.split_off(NAMED).len();
            ahead.push(format!("{others} more"));
        }
        match ahead[..] {
            [] => (what.to_owned(), None),
            _ => (format!("{what}, behind {noun} {}", list(&ahead, "and")), seconds),
        }
    }

    /// `None` once it has taken longer than the last one.
    pub(super) fn build_seconds_left(&self, held: &Held) -> Option<f64> {
        seconds_of(
            self.durations(held.at?).build?.checked_sub(self.now.saturating_sub(held.started)),
        )
    }
}

/// A build of an earlier release has no duration, and so gives 0.
fn seconds_of(millis: Option<Millis>) -> Option<f64> {
    millis.filter(|&millis| millis > 0).map(|millis| millis as f64 / 1e3)
}
