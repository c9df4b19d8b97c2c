//! The steps that a run takes by itself: planning, new waves, time limits, its end.

use primfleet_proto::{
    Side,
    journal::{Plan, Platform, SideFailed, Stop, fact::Kind},
};

use super::{At, Environment, Millis, Scheduler, plan, run::BuildState};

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
        for at in self.open_targets().map(|(at, _)| at).collect::<Vec<_>>() {
            if let Some(message) = self.reason_to_give_up(at, environment) {
                self.stop(at, Stop { message, no_cases: false });
            } else {
                self.confirm_lone_build_failures(at);
                self.settle(at);
            }
        }
    }

    fn reason_to_give_up(&self, at: At, environment: &impl Environment) -> Option<String> {
        let (spec, target) = (&self.runs[&at.0].spec, self.target(at));
        if self.now >= spec.deadline_unix_ms {
            let cause = self.obstacle(target).map(|obstacle| format!(": {obstacle}"));
            return Some(format!("the run reached its deadline{}", cause.unwrap_or_default()));
        }
        let hopeless = self.now >= spec.submitted_unix_ms + UNKNOWN_ARCH_MS
            && !environment.starts_agents(&target.arch)
            && !self.fleet.devices().any(|(_, device)| device.arch == target.arch);
        hopeless.then(|| self.obstacle(target)).flatten()
    }

    /// A failed build stands once no other node is left to try it.
    pub(super) fn confirm_lone_build_failures(&mut self, at: At) {
        for side in [Side::Head, Side::Base] {
            let target = self.target(at);
            if let BuildState::Doubted(site, failure) = target.build(side)
                && !self.leases.is_building(&self.runs[&at.0].build_key(at.1, side))
                && self.builders(target).all(|agent| agent.info.hostname == site.hostname)
            {
                let (failure, place) = (Some(failure.clone()), site.to_place());
                let fact = SideFailed { side: side.into(), failure, place, confirmed: true };
                self.decide(at, Kind::BuildFailed(fact));
            }
        }
    }

    /// Plans a target once both sides are built, on the platforms that are available then.
    pub(super) fn plan(&mut self, at: At, environment: &impl Environment) {
        let (run, target) = (&self.runs[&at.0], self.target(at));
        if !target.is_built() || !target.lanes.is_empty() || target.is_finished() {
            return;
        }
        let mut platforms: Vec<Platform> = Vec::new();
        for (_, device) in self.fleet.available(&target.arch) {
            let platform =
                Platform { model: device.model.clone(), partition: device.partition.clone() };
            if !platforms.contains(&platform) {
                platforms.push(platform);
            }
        }
        if platforms.is_empty() {
            return;
        }
        let [base, head] = [Side::Base, Side::Head]
            .map(|side| target.built(side).map_or(&[][..], |built| &built.cases));
        let kind =
            match plan::select(&run.spec, base, head, |case| environment.policy(run.suite(), case))
            {
                Ok(cases) if !cases.is_empty() => Kind::Planned(Plan { platforms, cases }),
                Ok(_) => Kind::Stopped(match head.first() {
                    Some(example) => Stop {
                        message: format!(
                            "the filter `{}` matches none of the {} cases, which look like `{}`",
                            run.spec.filter,
                            head.len(),
                            example.case
                        ),
                        no_cases: true,
                    },
                    None => Stop { message: "the suite lists no cases".into(), no_cases: false },
                }),
                Err(error) => Kind::Stopped(Stop { message: error.to_string(), no_cases: true }),
            };
        self.decide(at, kind);
        self.settle(at);
    }

    /// Starts the next wave of each platform that is idle, and ends what is finished.
    pub(super) fn settle(&mut self, at: At) {
        for platform in 0..self.target(at).lanes.len() {
            let (target, run) = (self.target(at), &self.runs[&at.0]);
            let lane = &target.lanes[platform];
            if !target.is_finished() && !lane.finished && lane.waiting + lane.leased == 0 {
                let wave = run.next_wave(at.1, platform);
                self.decide(at, Kind::Wave(wave));
            }
        }
        if self.target(at).is_finished() {
            self.release_all(at);
            let run = &self.runs[&at.0];
            if run.ended.is_none() && run.targets.iter().all(|target| target.is_finished()) {
                self.decide(at, Kind::Ended(self.now));
            }
        }
    }
}
