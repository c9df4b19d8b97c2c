//! What the scheduler says of runs and devices.

use std::collections::{BTreeMap, BTreeSet};

use primfleet_model::{ArchStatus, DeviceState, DeviceStatus, RunId, RunState, RunStatus};
use primfleet_proto::journal::device_record::Withdrawn;

use super::{
    ArchRunId, Scheduler,
    describe::Stage,
    platform_run::PlatformRun,
    run::{ArchRun, Site, built_side, listed_side},
};

impl Scheduler {
    /// Of the runs that are not finished.
    pub fn run_statuses(&self) -> BTreeMap<RunId, RunStatus> {
        self.runs
            .keys()
            .chain(self.retired.keys())
            .filter_map(|&id| Some((id, self.run_status(id)?)))
            .collect()
    }

    /// `None` for a run that is finished, or unknown.
    pub fn run_status(&self, id: RunId) -> Option<RunStatus> {
        let Some(run) = self.runs.get(&id) else {
            return self.retired.get(&id).map(|retired| retired.status.clone());
        };
        let archs: Vec<_> =
            (0..run.archs.len()).map(|index| self.arch_status((id, index))).collect();
        let state =
            archs.iter().map(|arch| arch.state).filter(|&it| it != RunState::Finished).max();
        let seconds_left = run
            .archs
            .iter()
            .filter(|arch_run| !arch_run.is_finished())
            .try_fold(0.0, |most, arch_run| {
                self.seconds_left(arch_run).map(|seconds| f64::max(most, seconds))
            });
        let platforms = run.archs.iter().flat_map(|arch_run| &arch_run.platforms);
        Some(RunStatus {
            device_seconds: platforms
                .fold(0.0, |sum, platform_run| sum + platform_run.busy_ms as f64 / 1e3),
            state: state.unwrap_or(RunState::Reporting),
            archs,
            problems: run.problems(),
            notes: run.notes(),
            seconds_left,
            ..run.spec.status(id)
        })
    }

    pub(super) fn seconds_left(&self, arch_run: &ArchRun) -> Option<f64> {
        let platforms = arch_run.platforms.iter().map(|platform_run| {
            platform_run.seconds_left() / self.peers(arch_run, platform_run).len() as f64
        });
        let measured = arch_run.platforms.iter().any(|platform_run| platform_run.done > 0);
        platforms.reduce(f64::max).filter(|seconds| measured && seconds.is_finite())
    }

    fn arch_status(&self, at: ArchRunId) -> ArchStatus {
        let arch_run = self.arch_run(at);
        let leases = || arch_run.grants.keys().filter_map(|&lease| self.leases.get(lease));
        let builds = leases().filter(|held| held.build.is_some());
        let mut wait_seconds =
            builds.filter_map(|held| self.build_seconds_left(held)).reduce(f64::max);
        let building = arch_run.grants.values().filter_map(|grant| {
            let side = built_side(grant)?.name();
            Some(format!("{side} on {}", Site::of(grant).hostname))
        });
        let building = building.collect::<Vec<_>>().join(", ");
        let is_only_describing =
            |it: &PlatformRun| it.description.stage == Stage::Leased && it.leased == 0;
        let (state, detail) = if arch_run.is_finished() {
            (RunState::Finished, String::new())
        } else if !building.is_empty() {
            (RunState::Building, building)
        } else if arch_run.platforms.iter().any(is_only_describing) {
            (RunState::Measuring, "finding out which cases changed".into())
        } else if arch_run.grants.values().any(|grant| listed_side(grant).is_some()) {
            (RunState::Measuring, "listing the cases".into())
        } else if !arch_run.grants.is_empty() {
            (RunState::Measuring, String::new())
        } else if let Some(why_waiting) = self.why_waiting(arch_run) {
            (RunState::Waiting, why_waiting)
        } else if arch_run.platforms.iter().any(|platform_run| platform_run.done > 0) {
            (RunState::Measuring, String::new())
        } else {
            let detail;
            (detail, wait_seconds) = self.queue_status(at);
            (RunState::Waiting, detail)
        };
        let sum = |count: fn(&PlatformRun) -> usize| {
            arch_run.platforms.iter().map(count).sum::<usize>() as u64
        };
        ArchStatus {
            build_output: leases().map(|held| &held.output).max().cloned().unwrap_or_default(),
            wait_seconds,
            arch: arch_run.arch.clone(),
            state,
            detail,
            cases: sum(|platform_run| platform_run.cases.len()),
            rounds_done: sum(|platform_run| platform_run.done),
            rounds_planned: sum(|platform_run| {
                platform_run.done + platform_run.leased + platform_run.waiting
            }),
        }
    }

    /// Why no device can take an architecture's work, if none can.
    pub(super) fn why_waiting(&self, arch_run: &ArchRun) -> Option<String> {
        let arch = &arch_run.arch;
        if arch_run.unbuilt().next().is_some() && self.workers(arch_run).next().is_some() {
            return None;
        }
        let mut devices =
            self.fleet.available(arch).filter(|(_, device)| !device.builds_only).peekable();
        if devices.peek().is_some() {
            if (arch_run.needs_variants || arch_run.unlisted().next().is_some())
                && devices.all(|(agent, _)| !agent.info.knows_variants)
            {
                return Some(format!(
                    "the agents for {arch} are too old for this run: upgrade them"
                ));
            }
            let stranded = |platform_run: &&PlatformRun| {
                !platform_run.is_finished() && self.peers(arch_run, platform_run).is_empty()
            };
            let platform = &arch_run.platforms.iter().find(stranded)?.platform;
            let name = format!("{} {}", platform.model, platform.partition);
            return Some(format!("no agent for {arch} has a {} in service", name.trim_end()));
        }
        if let Some(note) = self.start_delays.get(arch) {
            return Some(format!("no agent for {arch} yet; {note}"));
        }
        let mut known = self.fleet.devices().filter(|(_, it)| it.arch == *arch && !it.builds_only);
        Some(if self.builder_only_archs().contains(arch) {
            format!("only a builder offers {arch}")
        } else if !self.knows_a_device(arch) {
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

    /// Whether a device that measures, online or not, has this architecture.
    pub(super) fn knows_a_device(&self, arch: &str) -> bool {
        self.fleet.devices().any(|(_, device)| device.arch == arch && !device.builds_only)
    }

    /// The architectures that can be measured, and the known ones that cannot.
    pub fn archs(&self) -> (BTreeSet<String>, BTreeSet<String>) {
        let devices = self.fleet.devices().filter(|(_, device)| !device.builds_only);
        let known: BTreeSet<&String> = devices.map(|(_, device)| &device.arch).collect();
        known
            .into_iter()
            .cloned()
            .partition(|arch| self.fleet.available(arch).any(|(_, it)| !it.builds_only))
    }

    /// The architectures that a builder in service offers, and that no known device has.
    pub fn builder_only_archs(&self) -> BTreeSet<String> {
        let builders = self.fleet.devices().filter(|(_, device)| device.builds_only);
        let archs = builders.map(|(_, device)| &device.arch);
        let is_wanted = |arch: &&String| {
            !self.knows_a_device(arch) && self.fleet.available(arch).next().is_some()
        };
        archs.filter(is_wanted).cloned().collect()
    }

    /// For each architecture with unfinished work: how many more devices that could keep busy.
    pub fn demand(&self) -> BTreeMap<String, usize> {
        let mut demand = BTreeMap::new();
        for (_, arch_run) in self.open_archs() {
            let wanted = if arch_run.is_built() && !arch_run.platforms.is_empty() {
                let needed = |it: &PlatformRun| {
                    it.waiting + usize::from(it.description.stage == Stage::Needed)
                };
                arch_run.platforms.iter().map(needed).sum()
            } else if arch_run.unbuilt().any(|side| self.is_for_a_builder(arch_run, side)) {
                0
            } else {
                arch_run.unbuilt().count().max(1).saturating_sub(arch_run.grants.len())
            };
            *demand.entry(arch_run.arch.clone()).or_default() += wanted;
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
            let remark = match agent.info.gpu_problem.as_str() {
                "" => standing.driver_note,
                problem => problem.to_owned(),
            };
            let (state, reason) = match (standing.withdrawn, work) {
                (Some(Withdrawn::Drained(reason)), _) => (DeviceState::Drained, reason),
                (Some(Withdrawn::Quarantined(reason)), _) => match standing.failed_probes {
                    0 => (DeviceState::Quarantined, reason),
                    failed => (
                        DeviceState::Quarantined,
                        format!("{reason}; failed probes since: {failed}"),
                    ),
                },
                _ if !agent.online => (DeviceState::Offline, remark),
                (_, Some(held)) if held.build.is_some() => (DeviceState::Building, remark),
                (_, Some(_)) => (DeviceState::Measuring, remark),
                (_, None) => (DeviceState::Idle, remark),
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
                state,
                reason,
                run: work.and_then(|held| Some(held.at?.0.to_string())).unwrap_or_default(),
                slurm_job: agent.info.slurm_job.clone(),
                builds_only: device.builds_only,
            }
        });
        statuses.collect()
    }
}
