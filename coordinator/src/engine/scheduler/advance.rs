//! The steps that a run takes by itself: planning, new waves, time limits, its end.

use primfleet_model::{Millis, Side};
use primfleet_proto::journal::{Plan, Platform, Stop, Wave, fact::Kind};

use super::{ArchRunId, Environment, Scheduler, describe::Stage, plan, run::BuildState};

/// How long a run waits for an architecture that no agent has ever offered: enough for an agent
/// that was started with the submission, and no more, since it is most often a typing mistake.
const UNKNOWN_ARCH_MS: Millis = 5000;

impl Scheduler {
    /// Expires leases, agents and runs. Call it a few times in each lease term.
    pub fn tick(&mut self, environment: &impl Environment) {
        for lease in self.leases.expired(self.now) {
            tracing::warn!(lease, "lease expired");
            self.release(lease);
        }
        self.fleet.expire(self.now, self.settings.lease_ms);
        self.review_quarantines();
        let unattended = self.runs.iter().filter(|(_, run)| {
            run.spec.cancel_if_unattended && run.attended + self.settings.lease_ms < self.now
        });
        for id in unattended.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.cancel_because(
                id,
                "the run was cancelled, since its submitter no longer waits for it",
            );
        }
        for at in self.open_archs().map(|(at, _)| at).collect::<Vec<_>>() {
            if self.has_only_optional_rounds(at) && self.is_out_of_time_or_devices(at) {
                self.end_optional_rounds(at);
            } else if let Some(message) = self.reason_to_give_up(at, environment) {
                self.give_up(at, message);
            } else {
                self.confirm_lone_build_failures(at);
                self.stop_waiting_for_a_device(at, environment);
                self.settle(at);
            }
        }
    }

    /// Whether all that is left is paid for by the time budget. Without it, the run is still complete.
    fn has_only_optional_rounds(&self, at: ArchRunId) -> bool {
        let platforms = &self.arch_run(at).platforms;
        !platforms.is_empty()
            && platforms.iter().all(|it| {
                (it.finished || it.budget_end_ms.is_some()) && it.description.stage == Stage::Done
            })
    }

    fn is_out_of_time_or_devices(&self, at: ArchRunId) -> bool {
        self.now >= self.runs[&at.0].deadline() || self.why_waiting(self.arch_run(at)).is_some()
    }

    fn end_optional_rounds(&mut self, at: ArchRunId) {
        self.release_all(at);
        for platform in 0..self.arch_run(at).platforms.len() as u32 {
            self.decide(at, Kind::Wave(Wave { platform, ..Wave::default() }));
        }
        self.settle(at);
    }

    fn reason_to_give_up(&self, at: ArchRunId, environment: &impl Environment) -> Option<String> {
        let (run, arch_run) = (&self.runs[&at.0], self.arch_run(at));
        if self.now >= run.deadline() {
            let cause = self.why_waiting(arch_run).map(|cause| format!(": {cause}"));
            return Some(format!("the run reached its deadline{}", cause.unwrap_or_default()));
        }
        let is_unknown = !self.fleet.devices().any(|(_, device)| device.arch == arch_run.arch);
        // A run that names no architecture would have left this one out. One that needs it says so.
        let is_missing = arch_run.toolchain.is_none()
            && run
                .spec
                .gate
                .as_ref()
                .is_some_and(|gate| gate.required_archs.contains(&arch_run.arch));
        let hopeless = self.now >= run.submitted + UNKNOWN_ARCH_MS
            && !environment.starts_agents(&arch_run.arch)
            && (is_unknown || is_missing);
        hopeless.then(|| self.why_waiting(arch_run)).flatten()
    }

    /// Goes on without a device, once the sides are built and none can be expected. A run that needs
    /// the architecture does not wait for a device that is away, just as it would not without a builder.
    fn stop_waiting_for_a_device(&mut self, at: ArchRunId, environment: &impl Environment) {
        let (spec, arch_run) = (&self.runs[&at.0].spec, self.arch_run(at));
        let arch = &arch_run.arch;
        if !arch_run.untimed
            && arch_run.platforms.is_empty()
            && arch_run.unbuilt().next().is_none()
            && self.now >= self.runs[&at.0].submitted + UNKNOWN_ARCH_MS
            && !environment.starts_agents(arch)
            && self.fleet.available(arch).all(|(_, device)| device.builds_only)
            && (!self.knows_a_device(arch) || spec.gate().required_archs.contains(arch))
        {
            self.decide(at, Kind::Untimed(true));
        }
        if self.arch_run(at).untimed {
            self.plan(at, environment);
        }
    }

    /// Plans an architecture once both sides are built, on the platforms that are available then.
    pub(super) fn plan(&mut self, at: ArchRunId, environment: &impl Environment) {
        let (run, arch_run) = (&self.runs[&at.0], self.arch_run(at));
        if !arch_run.is_built() || !arch_run.platforms.is_empty() || arch_run.is_finished() {
            return;
        }
        let listing = |side| arch_run.listing(side);
        if arch_run.untimed {
            let cases =
                plan::binaries(listing(Side::Base), listing(Side::Head).unwrap_or_default());
            let platforms = vec![Platform::default()];
            self.decide(at, Kind::Planned(Plan { platforms, cases, ..Plan::default() }));
            return self.settle(at);
        }
        let mut platforms: Vec<Platform> = Vec::new();
        for (_, device) in self.devices_for(arch_run) {
            let platform =
                Platform { model: device.model.clone(), partition: device.partition.clone() };
            if !platforms.contains(&platform) {
                platforms.push(platform);
            }
        }
        if platforms.is_empty() {
            return;
        }
        let [base, head] = Side::BOTH.map(|side| listing(side).unwrap_or_default());
        let suite = environment.suite(run.spec.suite());
        let policy = |case: &str| suite.map(|suite| suite.full_policy(case)).unwrap_or_default();
        let stopped =
            |message, no_cases| Kind::Stopped(Stop { message, no_cases, cancelled: false });
        let kind = match (plan::select(&run.spec, base, head, policy), head.first()) {
            (Ok(cases), _) if !cases.is_empty() => {
                let ids: Vec<&str> = head.iter().map(|listed| &*listed.case).collect();
                let unmatched = suite.map(|suite| suite.unmatched_policies(&ids));
                Kind::Planned(Plan {
                    platforms,
                    cases,
                    unmatched_policies: unmatched.unwrap_or_default(),
                })
            }
            (Ok(_), Some(example)) => {
                let (filter, count, example) = (&run.spec.filter, head.len(), &example.case);
                let message = format!(
                    "the filter `{filter}` matches none of the {count} cases, which look like `{example}`"
                );
                stopped(message, true)
            }
            (Ok(_), None) => stopped("the suite lists no cases".into(), false),
            (Err(error), _) => stopped(error.to_string(), true),
        };
        self.decide(at, kind);
        self.settle(at);
    }

    /// Starts the next wave of each platform that is idle, and ends what is finished.
    pub(super) fn settle(&mut self, at: ArchRunId) {
        let arch_run = self.arch_run(at);
        if let (BuildState::Built(_), BuildState::Failed(_), None) =
            (arch_run.build(Side::Head), arch_run.build(Side::Base), &arch_run.stop)
            && let Some(ancestor) = self.runs[&at.0].next_fallback(at.1)
        {
            self.decide(at, Kind::BaseReplaced(ancestor.clone()));
        }
        for platform in 0..self.arch_run(at).platforms.len() {
            let (arch_run, run) = (self.arch_run(at), &self.runs[&at.0]);
            let platform_run = &arch_run.platforms[platform];
            // Its description may show that a case needs no rounds.
            let is_ready =
                !run.spec.skips_same_code() || platform_run.description.stage == Stage::Done;
            if !arch_run.is_finished()
                && !platform_run.finished
                && is_ready
                && platform_run.waiting + platform_run.leased == 0
            {
                let wave = run.next_wave(at.1, platform);
                self.decide(at, Kind::Wave(wave));
            }
        }
        if self.arch_run(at).is_finished() {
            self.release_all(at);
            self.note_measuring_time(at);
            let run = &self.runs[&at.0];
            if run.ended.is_none() && run.archs.iter().all(|arch_run| arch_run.is_finished()) {
                let ended = run.spec.submitted_unix_ms + self.now.saturating_sub(run.submitted);
                self.decide(at, Kind::Ended(ended));
            }
        }
    }
}
