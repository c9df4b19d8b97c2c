//! Finds work for an idle device.

use primfleet_model::Millis;
use primfleet_proto::{
    Build, Lease, List, Shard, Side,
    journal::{Grant, ShardGrant, fact::Kind, grant::Work},
    lease,
};
use rand::Rng;

use super::{
    ArchRunId, Environment, Scheduler, UnknownAgent,
    describe::Stage,
    planned::Listed,
    platform_run::PlatformRun,
    run::{ArchRun, Site},
    shard::{self, Peer},
};

/// A node's devices wait to build for work that is up to this old. Older work may be stuck.
const LONGEST_EMPTYING_MS: Millis = 5 * 60_000;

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
        let site = Site {
            agent: agent.to_owned(),
            hostname: info.hostname.clone(),
            device: device.clone(),
        };
        if !self.fleet.in_service(&device.id) {
            return self.next_probe(&site);
        }
        let mut queue: Vec<ArchRunId> = self
            .open_archs()
            .filter(|(_, arch_run)| arch_run.arch == device.arch && arch_run.has_work())
            .filter(|(_, arch_run)| info.knows_variants || !arch_run.needs_variants)
            .map(|(at, _)| at)
            .collect();
        queue.sort_by_key(|at| self.runs[&at.0].spec.background);
        if queue.is_empty() || self.leases.blocks(&site) {
            return None;
        }
        let toolchain = info.toolchain.clone();

        for at in queue {
            if self.sits_out(self.arch_run(at), &site) {
                continue;
            }
            // A long build would take the node from the run that someone waits for.
            if let Some(side) = self.next_build(at, &site, &toolchain, environment)
                && !(self.runs[&at.0].spec.background && self.is_awaited(&site))
            {
                match self.leases.running_beside(&site).map(|held| held.started).min() {
                    None => return Some(self.grant(at, &site, Work::Build(side.into()))),
                    // The node's other devices come here too as they finish, so it empties.
                    Some(started) if self.now < started + LONGEST_EMPTYING_MS => return None,
                    Some(_) => {}
                }
            }
            self.plan(at, environment);
            if site.device.builds_only {
                continue;
            }
            if let Some(side) = self.next_listing(at, &site) {
                return Some(self.grant(at, &site, Work::List(side.into())));
            }
            if let Some(platform) = self.next_description(at, &site) {
                return Some(self.grant(at, &site, Work::Describe(platform)));
            }
            if let Some(shard) = self.next_shard(at, &site) {
                return Some(self.grant(at, &site, Work::Shard(shard)));
            }
        }
        None
    }

    /// Whether a run that someone waits for may soon have work for this device. One that is stuck
    /// has none.
    fn is_awaited(&self, site: &Site) -> bool {
        self.open_archs().any(|(at, arch_run)| {
            let mut platforms = arch_run.platforms.iter();
            !self.runs[&at.0].spec.background
                && arch_run.arch == site.device.arch
                && self.devices_for(arch_run).any(|(_, device)| device.id == site.device.id)
                && (platforms.len() == 0
                    || platforms.any(|it| it.has(&site.device) && !it.is_finished()))
                && self.why_waiting(arch_run).is_none()
        })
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
        let devices = self.devices_for(arch_run).filter(|(_, device)| platform_run.has(device));
        devices.map(|(agent, device)| (agent.info.hostname.as_str(), device)).collect()
    }

    fn grant(&mut self, at: ArchRunId, site: &Site, work: Work) -> Lease {
        let lease = Lease { id: self.new_lease_id(), ..self.lease_of(at, &work) };
        let grant = Grant { lease: lease.id, place: site.to_place(), work: Some(work) };
        let (build, term) = (self.runs[&at.0].granted_build(at.1, &grant), self.settings.lease_ms);
        self.leases.insert(lease.id, Some(at), site.clone(), build, self.now, term);
        self.decide(at, Kind::Leased(grant));
        lease
    }

    /// Random, so that an outcome spooled for another database can never pass for this one's.
    pub(super) fn new_lease_id(&mut self) -> u64 {
        self.rng.random_range(1..1 << 53)
    }

    /// What an agent is told of some work. It has no id yet.
    pub(super) fn lease_of(&self, at: ArchRunId, work: &Work) -> Lease {
        let (run, arch_run) = (&self.runs[&at.0], self.arch_run(at));
        let own_side = match *work {
            Work::Build(side) | Work::List(side) => Side::try_from(side).ok(),
            Work::Describe(_) | Work::Shard(_) => None,
        };
        let side = own_side.unwrap_or(Side::Head);
        let described = match work {
            Work::Build(_) => {
                let commit = run.commit(at.1, side).to_owned();
                lease::Work::Build(Build { commit, grid: run.spec.grid, clean: run.spec.rebuild })
            }
            Work::List(_) => {
                let built = arch_run.build(side).made().cloned();
                lease::Work::List(List { built, grid: run.spec.grid })
            }
            Work::Describe(platform) => {
                lease::Work::Describe(self.description_lease(at, *platform))
            }
            Work::Shard(shard) => {
                let cases = || shard.cases.iter().map(|&case| &arch_run.cases[case as usize]);
                let mut base_cases: Vec<_> =
                    cases().filter_map(|case| case.base.as_ref().map(Listed::whole)).collect();
                // In tuning, several cases are compared with one default case.
                let mut seen = std::collections::HashSet::new();
                base_cases.retain(|case| seen.insert(case.case.clone()));
                lease::Work::Shard(Shard {
                    base_artifact: arch_run.artifact(Side::Base).to_owned(),
                    head_artifact: arch_run.artifact(Side::Head).to_owned(),
                    head_first: shard.head_first,
                    base_cases,
                    head_cases: cases()
                        .filter_map(|case| case.head.as_ref().map(Listed::whole))
                        .collect(),
                    size: run.spec.size,
                    seed: run.spec.seed,
                    time_limit_ms: shard::time_limit_ms(
                        run.spec.recipe.as_ref().map_or(0, |recipe| recipe.case_timeout_ms),
                    ),
                    hung_cases: arch_run.platforms[shard.platform as usize].hung_cases.clone(),
                })
            }
        };
        Lease {
            id: 0,
            recipe: run.spec.recipe_of(side).cloned(),
            base_recipe: run.spec.base_recipe.clone().filter(|_| own_side.is_none()),
            work: Some(described),
        }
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
