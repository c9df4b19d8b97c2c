//! What the scheduler says of runs and devices.

use std::collections::{BTreeMap, BTreeSet};

use primfleet_analysis::model::{Problem, ProblemKind};
use primfleet_proto::{
    ArchStatus, DeviceStatus, RunProblem, RunStatus, Side,
    journal::{Spec, device_record::Withdrawn},
};

use super::{
    RunId, Scheduler,
    run::{BuildState, Run, Site, Target, built_side},
};

impl Scheduler {
    pub fn run_ids(&self) -> impl DoubleEndedIterator<Item = RunId> {
        self.runs.keys().copied()
    }

    /// `None` for a run that is finished, or unknown.
    pub fn run_status(&self, id: RunId) -> Option<RunStatus> {
        let run = self.runs.get(&id)?;
        let archs: Vec<_> = run.targets.iter().map(|target| self.arch_status(target)).collect();
        let state = ["measuring", "building", "waiting"]
            .into_iter()
            .find(|state| archs.iter().any(|arch| arch.state == *state));
        let seconds_left = run
            .targets
            .iter()
            .filter(|target| !target.is_finished())
            .try_fold(0.0, |most, target| {
                self.seconds_left(target).map(|seconds| f64::max(most, seconds))
            });
        let lanes = run.targets.iter().flat_map(|target| &target.lanes);
        Some(RunStatus {
            device_seconds: lanes.fold(0.0, |sum, lane| sum + lane.busy_ms as f64 / 1e3),
            state: state.unwrap_or("reporting").into(),
            archs,
            problems: run.problems().into_iter().map(problem_status).collect(),
            seconds_left,
            ..spec_status(id, &run.spec)
        })
    }

    fn seconds_left(&self, target: &Target) -> Option<f64> {
        let lanes = target
            .lanes
            .iter()
            .map(|lane| lane.seconds_left() / self.peers(target, lane).len() as f64);
        let measured = target.lanes.iter().any(|lane| lane.done > 0);
        lanes.reduce(f64::max).filter(|seconds| measured && seconds.is_finite())
    }

    fn arch_status(&self, target: &Target) -> ArchStatus {
        let building = target.grants.values().filter_map(|grant| {
            let side = if built_side(grant)? == Side::Base { "base" } else { "head" };
            Some(format!("{side} on {}", Site::of(grant).hostname))
        });
        let building = building.collect::<Vec<_>>().join(", ");
        let (state, detail) = if target.is_finished() {
            ("finished", String::new())
        } else if !building.is_empty() {
            ("building", building)
        } else if !target.grants.is_empty() {
            ("measuring", String::new())
        } else if let Some(obstacle) = self.obstacle(target) {
            ("waiting", obstacle)
        } else if target.lanes.iter().any(|lane| lane.done > 0) {
            ("measuring", String::new())
        } else {
            ("waiting", "queued for a free device".into())
        };
        let sum = |count: fn(&super::lane::Lane) -> usize| {
            target.lanes.iter().map(count).sum::<usize>() as u64
        };
        ArchStatus {
            arch: target.arch.clone(),
            state: state.into(),
            detail,
            cases: sum(|lane| lane.cases.len()),
            rounds_done: sum(|lane| lane.done),
            rounds_planned: sum(|lane| lane.done + lane.leased + lane.waiting),
        }
    }

    /// Why no device can take a target's work, if none can.
    pub(super) fn obstacle(&self, target: &Target) -> Option<String> {
        let arch = &target.arch;
        if self.fleet.available(arch).next().is_some() {
            let stranded =
                |lane: &&super::lane::Lane| !lane.finished && self.peers(target, lane).is_empty();
            let platform = &target.lanes.iter().find(stranded)?.platform;
            let name = format!("{} {}", platform.model, platform.partition);
            return Some(format!("no agent for {arch} has a {} in service", name.trim_end()));
        }
        if let Some(note) = self.starter_notes.get(arch) {
            return Some(format!("no agent for {arch} yet; {note}"));
        }
        let mut known = self.fleet.devices().filter(|(_, device)| device.arch == *arch).peekable();
        Some(if known.peek().is_none() {
            let others = Vec::from_iter(self.archs().0).join(", ");
            format!(
                "no agent for {arch} (the fleet has {})",
                if others.is_empty() { "none" } else { &others }
            )
        } else if known.any(|(agent, _)| agent.online) {
            format!("every {arch} device is drained or quarantined; see `coordinator agents`")
        } else {
            format!("no agent for {arch} is online")
        })
    }

    pub fn has_agent(&self) -> bool {
        self.fleet.agents().any(|agent| agent.online)
    }

    /// The architectures that can be given work, and the known ones that cannot.
    pub fn archs(&self) -> (BTreeSet<String>, BTreeSet<String>) {
        let known: BTreeSet<&String> =
            self.fleet.devices().map(|(_, device)| &device.arch).collect();
        known.into_iter().cloned().partition(|arch| self.fleet.available(arch).next().is_some())
    }

    /// Whether any run has work left for the architecture, waiting or not.
    pub fn needs(&self, arch: &str) -> bool {
        self.open_targets().any(|(_, target)| target.arch == arch)
    }

    /// How many more devices each architecture's waiting work could keep busy.
    pub fn demand(&self) -> BTreeMap<String, usize> {
        let mut demand = BTreeMap::new();
        for (_, target) in self.open_targets() {
            let wanted = if target.is_built() && !target.lanes.is_empty() {
                target.lanes.iter().map(|lane| lane.waiting).sum()
            } else {
                target.unbuilt().count().max(1).saturating_sub(target.grants.len())
            };
            if wanted > 0 {
                *demand.entry(target.arch.clone()).or_default() += wanted;
            }
        }
        demand
    }

    pub fn device_statuses(&self) -> Vec<DeviceStatus> {
        let statuses = self.fleet.devices().map(|(agent, device)| {
            let standing = self.fleet.standing(&device.id).cloned().unwrap_or_default();
            let mut running = self.leases.running_on(&agent.info.hostname);
            let work = running.find(|held| {
                held.site.device.id == device.id && held.site.agent == agent.info.agent
            });
            let (state, reason) = match (standing.withdrawn, work) {
                (Some(Withdrawn::Drained(reason)), _) => ("drained", reason),
                (Some(Withdrawn::Quarantined(reason)), _) => ("quarantined", reason),
                _ if !agent.online => ("offline", standing.driver_note),
                (_, Some(held)) if held.build.is_some() => ("building", standing.driver_note),
                (_, Some(_)) => ("measuring", standing.driver_note),
                (_, None) => ("idle", standing.driver_note),
            };
            DeviceStatus {
                device: device.id.clone(),
                agent: agent.info.agent.clone(),
                hostname: agent.info.hostname.clone(),
                arch: device.arch.clone(),
                model: device.model.clone(),
                partition: device.partition.clone(),
                driver: device.driver.clone(),
                toolchain: agent.info.toolchain.clone(),
                state: state.into(),
                reason,
                run: work.map(|held| held.at.0.to_string()).unwrap_or_default(),
                slurm_job: agent.info.slurm_job.clone(),
            }
        });
        statuses.collect()
    }
}

impl Run {
    pub fn problems(&self) -> Vec<Problem> {
        // Architectures can list different cases, so a filter is wrong only if it matches on none.
        let matched = self.targets.iter().any(|target| !target.cases.is_empty());
        let mut problems = Vec::new();
        for target in &self.targets {
            let mut add = |kind, message, log: &str| {
                problems.push(Problem {
                    kind,
                    arch: target.arch.clone(),
                    message,
                    log: log.to_owned(),
                });
            };
            for (side, name, kind) in [
                (Side::Head, "head", ProblemKind::HeadDoesNotBuild),
                (Side::Base, "base", ProblemKind::BaseDoesNotBuild),
            ] {
                if let BuildState::Failed(failure) = target.build(side) {
                    let message = format!(
                        "{name} {:.12} does not build: {}",
                        self.commit(side),
                        failure.reason
                    );
                    add(kind, message, &failure.log);
                }
            }
            match &target.stop {
                Some(stop) if !stop.no_cases => {
                    add(ProblemKind::Incomplete, stop.message.clone(), "")
                }
                Some(stop) if !matched => add(ProblemKind::BadInput, stop.message.clone(), ""),
                _ => {}
            }
        }
        problems
    }
}

fn problem_status(Problem { arch, message, log, .. }: Problem) -> RunProblem {
    RunProblem { arch, message, log }
}

/// The part of a run's status that never changes.
pub fn spec_status(id: RunId, spec: &Spec) -> RunStatus {
    RunStatus {
        run: id.to_string(),
        suite: spec.recipe.as_ref().map(|recipe| recipe.suite.clone()).unwrap_or_default(),
        base_commit: spec.base_commit.clone(),
        head_commit: spec.head_commit.clone(),
        head_subject: spec.head_subject.clone(),
        origin: spec.origin().as_str_name().trim_start_matches("ORIGIN_").to_lowercase(),
        submitted_unix_ms: spec.submitted_unix_ms,
        notes: spec.notes.clone(),
        ..Default::default()
    }
}
