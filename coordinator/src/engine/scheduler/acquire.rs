//! Finds work for an idle device.

use primfleet_proto::{
    Build, Lease, Shard, Side,
    journal::{Grant, ShardGrant, SideBuilt, fact::Kind, grant::Work},
    lease,
};
use rand::Rng;

use super::{
    ArchRunId, Environment, Scheduler, UnknownAgent,
    describe::Stage,
    fleet::Agent,
    platform_run::PlatformRun,
    run::{ArchRun, BuildState, Site},
    shard::{self, Peer},
};

impl Scheduler {
    /// The device has just asked for work: it is alive, and runs none of its leases.
    pub fn idle(&mut self, agent: &str, device: &str) -> Result<(), UnknownAgent> {
        self.fleet.touch(agent, self.now)?;
        let info = &self.fleet.agent(agent).ok_or(UnknownAgent)?.info;
        info.devices.iter().find(|offered| offered.id == device).ok_or(UnknownAgent)?;
        self.leases.mark_idle(agent, &info.hostname, device);
        Ok(())
    }

    /// Leases the most urgent work that the device can do: runs that someone waits for first, and
    /// the oldest among equals.
    pub fn acquire(
        &mut self,
        agent: &str,
        device: &str,
        environment: &impl Environment,
    ) -> Option<Lease> {
        let info = &self.fleet.agent(agent).filter(|agent| agent.online)?.info;
        let device = info.devices.iter().find(|offered| offered.id == device)?;
        let mut queue: Vec<ArchRunId> = self
            .open_archs()
            .filter(|(_, arch_run)| arch_run.arch == device.arch)
            .map(|(at, _)| at)
            .collect();
        queue.sort_by_key(|at| self.runs[&at.0].spec.background);
        let awaited = queue.first().is_some_and(|at| !self.runs[&at.0].spec.background);
        queue.retain(|&at| self.arch_run(at).has_work());
        if queue.is_empty()
            || !self.fleet.in_service(&device.id)
            || self.leases.blocks(&info.hostname, device)
        {
            return None;
        }
        let toolchain = info.toolchain.clone();
        let site = Site {
            agent: agent.to_owned(),
            hostname: info.hostname.clone(),
            device: device.clone(),
        };

        for at in queue {
            if self.sits_out(self.arch_run(at), &site) {
                continue;
            }
            // A long build would take the node from the run that someone waits for.
            let may_build = !(awaited && self.runs[&at.0].spec.background);
            if let Some(side) =
                self.next_build(at, &site, &toolchain, environment).filter(|_| may_build)
            {
                // The node's other devices come here too as they finish, so it empties.
                let node_is_idle = self.leases.running_on(&site.hostname).next().is_none();
                return node_is_idle.then(|| self.grant(at, &site, Work::Build(side.into())));
            }
            self.plan(at, environment);
            if let Some(platform) = self.next_description(at, &site) {
                return Some(self.grant(at, &site, Work::Describe(platform)));
            }
            if let Some(shard) = self.next_shard(at, &site) {
                return Some(self.grant(at, &site, Work::Shard(shard)));
            }
        }
        None
    }

    /// After a node fault, the others get their turn first, unless none of them takes it.
    fn sits_out(&self, arch_run: &ArchRun, site: &Site) -> bool {
        let faults = &arch_run.faults;
        faults.devices.contains(&site.device.id)
            && (!arch_run.grants.is_empty() || self.now < faults.last + self.settings.lease_ms)
            && !self.all_have_faulted(arch_run, site)
    }

    /// Whether every device that could do the work of `site` has had a fault since the last progress.
    pub(super) fn all_have_faulted(&self, arch_run: &ArchRun, site: &Site) -> bool {
        let platform_run = arch_run
            .platforms
            .iter()
            .find(|platform_run| platform_run.has(&site.device))
            .filter(|_| arch_run.is_built());
        let mut able =
            self.fleet.available(&arch_run.arch).filter(|(agent, device)| match platform_run {
                Some(platform_run) => platform_run.has(device),
                None => arch_run.toolchain.as_ref() == Some(&agent.info.toolchain),
            });
        able.all(|(_, device)| arch_run.faults.devices.contains(&device.id))
    }

    /// The agents that can build an architecture with its toolchain.
    pub(super) fn builders(&self, arch_run: &ArchRun) -> impl Iterator<Item = &Agent> {
        let agents = self.fleet.available(&arch_run.arch).map(|(agent, _)| agent);
        agents.filter(|agent| arch_run.toolchain.as_ref() == Some(&agent.info.toolchain))
    }

    /// Takes what it can from the cache, and returns a side that this node should build.
    fn next_build(
        &mut self,
        at: ArchRunId,
        site: &Site,
        toolchain: &str,
        environment: &impl Environment,
    ) -> Option<Side> {
        self.arch_run(at).unbuilt().next()?;
        if self.builders(self.arch_run(at)).next().is_none() {
            // Both sides must have one toolchain, so a side built with one that is gone is built again.
            self.release_all(at);
            self.decide(at, Kind::Pinned(toolchain.to_owned()));
        }
        let mut wanted = None;
        for side in self.arch_run(at).unbuilt().collect::<Vec<_>>() {
            let key = self.runs[&at.0].build_key(at.1, side);
            if self.leases.is_building(&key) {
                continue;
            }
            if !self.runs[&at.0].spec.rebuild
                && let Some(built) = environment.cached_build(&key)
            {
                self.decide(at, Kind::Built(SideBuilt { side: side.into(), built: Some(built) }));
                continue;
            }
            let arch_run = self.arch_run(at);
            let failed_here = matches!(arch_run.build(side), BuildState::Doubted(other, _) if other.hostname == site.hostname);
            if !failed_here && arch_run.toolchain.as_deref() == Some(toolchain) {
                wanted = wanted.or(Some(side));
            }
        }
        self.settle(at);
        wanted.filter(|_| !self.arch_run(at).is_finished())
    }

    fn next_shard(&mut self, at: ArchRunId, site: &Site) -> Option<ShardGrant> {
        let arch_run = self.arch_run(at);
        let platform =
            arch_run.platforms.iter().position(|platform_run| platform_run.has(&site.device))?;
        let platform_run = &arch_run.platforms[platform];
        if platform_run.waiting == 0 || !arch_run.is_built() || arch_run.is_finished() {
            return None;
        }
        let items = shard::cut(
            platform_run,
            (&site.hostname, &site.device),
            &self.peers(arch_run, platform_run),
        );
        let (cases, rounds) =
            items.iter().map(|&(case, round)| (case as u32, round as u32)).unzip();
        let platform = platform as u32;
        (!items.is_empty()).then(|| ShardGrant {
            platform,
            cases,
            rounds,
            head_first: self.rng.random(),
        })
    }

    pub(super) fn peers<'a>(
        &'a self,
        arch_run: &'a ArchRun,
        platform_run: &PlatformRun,
    ) -> Vec<Peer<'a>> {
        let devices =
            self.fleet.available(&arch_run.arch).filter(|(_, device)| platform_run.has(device));
        devices.map(|(agent, device)| (agent.info.hostname.as_str(), device)).collect()
    }

    fn grant(&mut self, at: ArchRunId, site: &Site, work: Work) -> Lease {
        // Random, so that an outcome spooled for another database can never pass for this one's.
        let id = self.rng.random_range(1..1 << 53);
        let (run, arch_run) = (&self.runs[&at.0], self.arch_run(at));
        let described = match &work {
            Work::Build(side) => {
                let commit = run.commit(at.1, Side::try_from(*side).unwrap_or_default()).to_owned();
                lease::Work::Build(Build { commit, grid: run.spec.grid, clean: run.spec.rebuild })
            }
            Work::Describe(platform) => {
                lease::Work::Describe(self.description_lease(at, *platform))
            }
            Work::Shard(shard) => {
                let cases = || shard.cases.iter().map(|&case| &arch_run.cases[case as usize]);
                let mut base_cases: Vec<_> = cases().filter_map(|case| case.base.clone()).collect();
                // In tuning, several cases are compared with one default case.
                let mut seen = std::collections::HashSet::new();
                base_cases.retain(|case| seen.insert(case.case.clone()));
                lease::Work::Shard(Shard {
                    base_artifact: arch_run.artifact(Side::Base).to_owned(),
                    head_artifact: arch_run.artifact(Side::Head).to_owned(),
                    head_first: shard.head_first,
                    base_cases,
                    head_cases: cases().filter_map(|case| case.head.clone()).collect(),
                    size: run.spec.size,
                    seed: run.spec.seed,
                    time_limit_ms: shard::time_limit_ms(
                        run.spec.recipe.as_ref().map_or(0, |recipe| recipe.case_timeout_ms),
                    ),
                    hung_cases: arch_run.platforms[shard.platform as usize].hung_cases.clone(),
                })
            }
        };
        let lease = Lease { id, recipe: run.spec.recipe.clone(), work: Some(described) };
        let grant = Grant { lease: id, place: site.to_place(), work: Some(work) };
        let build = run.granted_build(at.1, &grant);
        self.leases.insert(at, &grant, build, self.now + self.settings.lease_ms);
        self.decide(at, Kind::Leased(grant));
        lease
    }
}

impl ArchRun {
    /// Whether anything is left to lease.
    pub(super) fn has_work(&self) -> bool {
        !self.is_built()
            || self.platforms.is_empty()
            || self
                .platforms
                .iter()
                .any(|it| it.waiting > 0 || it.description.stage == Stage::Needed)
    }
}
