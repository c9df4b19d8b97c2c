//! The state of one run, as a fold over its facts.

use std::collections::{BTreeMap, BTreeSet};

use primfleet_model::Millis;
use primfleet_proto::{
    BuildFailed, Built, Device, Recipe, Side,
    journal::{Fact, Grant, Place, ShardGrant, Spec, Stop, fact::Kind, grant::Work},
};
use prost::Message;
use sha2::{Digest, Sha256};

use super::{
    blame::Faults,
    describe::Stage,
    planned::{self, Listed, PlannedCase},
    platform_run::PlatformRun,
};

/// Where a lease runs.
#[derive(Clone, Debug, PartialEq)]
pub struct Site {
    pub agent: String,
    pub hostname: String,
    pub device: Device,
}

impl Site {
    pub fn of(grant: &Grant) -> Site {
        Site::from(grant.place.clone())
    }

    pub fn to_place(&self) -> Option<Place> {
        let Site { agent, hostname, device } = self.clone();
        Some(Place { agent, hostname, device: Some(device) })
    }
}

impl From<Option<Place>> for Site {
    fn from(place: Option<Place>) -> Site {
        let Place { agent, hostname, device } = place.unwrap_or_default();
        Site { agent, hostname, device: device.unwrap_or_default() }
    }
}

#[derive(Clone, Debug)]
pub enum BuildState {
    /// The run has no such side.
    Absent,
    Needed,
    /// It failed on one node, and another is to try.
    Doubted(Box<Site>, BuildFailed),
    /// A builder made it, and a device has yet to list its cases. That may have failed on one node.
    Unlisted(Built, Option<(Box<Site>, BuildFailed)>),
    Built(Built),
    Failed(BuildFailed),
}

impl BuildState {
    /// Where it failed and how, while another node is to try.
    pub fn doubt(&self) -> Option<(&Site, &BuildFailed)> {
        match self {
            BuildState::Doubted(site, failure) | BuildState::Unlisted(_, Some((site, failure))) => {
                Some((site, failure))
            }
            _ => None,
        }
    }

    /// Its artifact, listed or not.
    pub fn made(&self) -> Option<&Built> {
        match self {
            BuildState::Built(built) | BuildState::Unlisted(built, _) => Some(built),
            _ => None,
        }
    }
}

/// One architecture's part of a run.
pub struct ArchRun {
    pub arch: String,
    pub toolchain: Option<String>,
    base: BuildState,
    head: BuildState,
    /// Until the run is planned: the cases that base and head have listed.
    listings: [Vec<Listed>; 2],
    /// The ancestor that stands in for a base that does not build.
    pub fallback_base: Option<String>,
    /// Only a builder offers the architecture, so nothing is timed.
    pub untimed: bool,
    /// Whether only agents that know variants can do its work.
    pub needs_variants: bool,
    /// Whether a side has had to be built again.
    pub has_rebuilt: bool,
    pub unmatched_policies: Vec<String>,
    pub cases: Vec<PlannedCase>,
    /// One for each platform; empty until the run is planned.
    pub platforms: Vec<PlatformRun>,
    pub grants: BTreeMap<u64, Grant>,
    pub stop: Option<Stop>,
    /// By device. Not stored: a restart forgives them.
    pub faults: BTreeMap<String, Faults>,
    /// The devices that have had a fault of their own. Not stored either.
    pub ever_faulted: BTreeSet<String>,
}

pub struct Run {
    pub spec: Spec,
    pub archs: Vec<ArchRun>,
    pub ended: Option<Millis>,
    /// When it was submitted, and when its submitter last asked after it. Both are by the scheduler's
    /// clock, which may differ from the one that dated the spec. Not stored.
    pub submitted: Millis,
    pub attended: Millis,
}

impl Run {
    pub fn new(spec: Spec) -> Run {
        let base =
            if spec.base_commit.is_empty() { BuildState::Absent } else { BuildState::Needed };
        let archs = spec.archs.iter().map(|arch| ArchRun {
            arch: arch.clone(),
            toolchain: None,
            base: base.clone(),
            head: BuildState::Needed,
            listings: Default::default(),
            fallback_base: None,
            untimed: false,
            needs_variants: spec.needs_variants(),
            has_rebuilt: false,
            unmatched_policies: Vec::new(),
            cases: Vec::new(),
            platforms: Vec::new(),
            grants: BTreeMap::new(),
            stop: None,
            faults: BTreeMap::new(),
            ever_faulted: BTreeSet::new(),
        });
        let mut archs = Vec::from_iter(archs);
        if let Some(built) = &spec.base_built {
            let fact = Kind::Built(planned::side_built(Side::Base, built.clone()));
            archs.iter_mut().for_each(|arch_run| arch_run.apply(&spec, &fact));
        }
        let submitted = spec.submitted_unix_ms;
        Run { archs, submitted, attended: submitted, spec, ended: None }
    }

    /// By the scheduler's clock.
    pub fn deadline(&self) -> Millis {
        let allowed = self.spec.deadline_unix_ms.saturating_sub(self.spec.submitted_unix_ms);
        self.submitted.saturating_add(allowed)
    }

    pub fn apply(&mut self, fact: &Fact) {
        match &fact.kind {
            Some(Kind::Ended(at)) => self.ended = Some(*at),
            Some(kind) => self.archs[fact.target as usize].apply(&self.spec, kind),
            None => {}
        }
    }

    /// A side's commit on the architecture with this index.
    pub fn commit(&self, arch: usize, side: Side) -> &str {
        match side {
            Side::Base => self.archs[arch].fallback_base.as_ref().unwrap_or(&self.spec.base_commit),
            _ => &self.spec.head_commit,
        }
    }

    /// The base of every architecture, or else the one that was asked for.
    pub fn common_base(&self) -> &str {
        let bases: BTreeSet<&str> =
            (0..self.archs.len()).map(|at| self.commit(at, Side::Base)).collect();
        bases.first().filter(|_| bases.len() == 1).unwrap_or(&self.spec.base_commit.as_str())
    }

    /// The ancestor to try next if an architecture's base does not build.
    pub fn next_fallback(&self, arch: usize) -> Option<&String> {
        let mut ancestors = self.spec.fallback_bases.iter();
        if let Some(tried) = &self.archs[arch].fallback_base {
            ancestors.find(|ancestor| *ancestor == tried);
        }
        ancestors.next()
    }

    /// Equal for builds that yield the same artifact and the same list of cases.
    pub fn build_key(&self, arch: usize, side: Side) -> String {
        let arch_run = &self.archs[arch];
        let recipe = self.spec.recipe_of(side).cloned().unwrap_or_default();
        let recipe = Recipe { build_timeout_ms: 0, case_timeout_ms: 0, ..recipe };
        let toolchain = arch_run.toolchain.as_deref().unwrap_or_default();
        let source = self.spec.source(self.commit(arch, side));
        let rest = [source, &arch_run.arch, toolchain, &self.spec.grid.to_string()].join("\0");
        let hash = Sha256::new().chain_update(recipe.encode_length_delimited_to_vec());
        hex::encode(hash.chain_update(rest).finalize())
    }

    /// Its sides' artifacts, and the code objects that its descriptions refer to.
    pub fn artifacts(&self) -> impl Iterator<Item = &str> {
        let platforms = self.archs.iter().flat_map(|arch_run| &arch_run.platforms);
        let objects = platforms.map(|platform_run| platform_run.description.objects.as_str());
        self.archs.iter().flat_map(ArchRun::artifacts).chain(objects)
    }

    pub fn granted_build(&self, arch: usize, grant: &Grant) -> Option<String> {
        built_side(grant).map(|side| self.build_key(arch, side))
    }
}

impl ArchRun {
    pub fn build(&self, side: Side) -> &BuildState {
        if side == Side::Base { &self.base } else { &self.head }
    }

    fn build_mut(&mut self, side: Side) -> &mut BuildState {
        if side == Side::Base { &mut self.base } else { &mut self.head }
    }

    pub fn built(&self, side: Side) -> Option<&Built> {
        match self.build(side) {
            BuildState::Built(built) => Some(built),
            _ => None,
        }
    }

    /// The cases of a side that is built, until the run is planned.
    pub fn listing(&self, side: Side) -> Option<&[Listed]> {
        self.built(side)?;
        Some(&self.listings[usize::from(side == Side::Head)])
    }

    /// The side's hash, or nothing if it is not built.
    pub fn artifact(&self, side: Side) -> &str {
        self.build(side).made().map_or("", |built| &built.artifact)
    }

    pub fn artifacts(&self) -> impl Iterator<Item = &str> {
        [Side::Base, Side::Head].map(|side| self.artifact(side)).into_iter()
    }

    /// Head comes first, since its failure is the news. Base is built even then, to tell whose fault
    /// that is.
    pub fn unbuilt(&self) -> impl Iterator<Item = Side> {
        [Side::Head, Side::Base].into_iter().filter(|&side| {
            matches!(self.build(side), BuildState::Needed | BuildState::Doubted(..))
        })
    }

    pub fn unlisted(&self) -> impl Iterator<Item = Side> {
        let is_unlisted = |side: &Side| matches!(self.build(*side), BuildState::Unlisted(..));
        [Side::Head, Side::Base].into_iter().filter(is_unlisted)
    }

    pub fn is_built(&self) -> bool {
        matches!(self.head, BuildState::Built(_))
            && matches!(self.base, BuildState::Built(_) | BuildState::Absent)
    }

    pub fn is_finished(&self) -> bool {
        let unbuildable = match (&self.head, &self.base) {
            (BuildState::Failed(_), BuildState::Built(_) | BuildState::Absent)
            | (BuildState::Built(_) | BuildState::Failed(_), BuildState::Failed(_)) => true,
            // If base cannot list its cases either, the configuration is at fault and not head.
            (BuildState::Failed(failure), BuildState::Unlisted(..)) => !failure.configuration,
            _ => false,
        };
        let measured =
            !self.platforms.is_empty() && self.platforms.iter().all(PlatformRun::is_finished);
        self.stop.is_some() || unbuildable || measured
    }

    fn apply(&mut self, spec: &Spec, kind: &Kind) {
        match kind {
            Kind::Pinned(toolchain) => {
                self.toolchain = Some(toolchain.clone());
                self.head = BuildState::Needed;
                if !spec.base_commit.is_empty() && spec.base_built.is_none() {
                    self.base = BuildState::Needed;
                }
            }
            Kind::ArtifactLost(hash) => {
                self.has_rebuilt = true;
                self.unbuild(|state| state.made().is_some_and(|built| built.artifact == *hash));
            }
            Kind::Built(fact) => {
                self.faults.retain(|_, faults| !faults.concern(fact.side()));
                self.listings[usize::from(fact.side() == Side::Head)] = planned::listing(fact);
                let built = fact.built.clone().unwrap_or_default();
                *self.build_mut(fact.side()) = match built.unlisted && !self.untimed {
                    true => BuildState::Unlisted(built, None),
                    false => BuildState::Built(built),
                };
            }
            Kind::BuildFailed(fact) => {
                self.faults.retain(|_, faults| !(fact.confirmed && faults.concern(fact.side())));
                let failure = fact.failure.clone().unwrap_or_default();
                let site = Box::new(fact.place.clone().into());
                match self.build_mut(fact.side()) {
                    state if fact.confirmed => *state = BuildState::Failed(failure),
                    BuildState::Unlisted(_, doubt) => *doubt = Some((site, failure)),
                    state => *state = BuildState::Doubted(site, failure),
                }
            }
            Kind::Untimed(_) => {
                self.untimed = true;
                for state in [&mut self.base, &mut self.head] {
                    if let BuildState::Unlisted(built, _) = state {
                        *state = BuildState::Built(std::mem::take(built));
                    }
                }
            }
            Kind::BaseReplaced(ancestor) => {
                (self.fallback_base, self.base) = (Some(ancestor.clone()), BuildState::Needed);
            }
            Kind::Planned(plan) => {
                self.unmatched_policies = plan.unmatched_policies.clone();
                let listings = std::mem::take(&mut self.listings);
                self.cases = plan.cases.iter().map(|it| PlannedCase::new(it, &listings)).collect();
                drop(listings);
                let platforms = plan
                    .platforms
                    .iter()
                    .map(|platform| PlatformRun::new(spec, &self.arch, platform, &self.cases));
                self.platforms = platforms.collect();
                self.platforms.iter_mut().for_each(|it| it.finished = self.untimed);
            }
            Kind::Wave(wave) => self.platforms[wave.platform as usize].add_wave(wave),
            Kind::Leased(grant) => {
                if let Some(shard) = granted_shard(grant) {
                    self.platforms[shard.platform as usize]
                        .lease(shard, &Site::of(grant).device.id);
                }
                self.set_description(grant, Stage::Leased);
                self.grants.insert(grant.lease, grant.clone());
            }
            Kind::Released(lease) => {
                let Some(grant) = self.grants.remove(lease) else { return };
                if let Some(shard) = granted_shard(&grant) {
                    self.platforms[shard.platform as usize].release(shard);
                }
                self.set_description(&grant, Stage::Needed);
            }
            Kind::Described(fact) => {
                let described = fact.described.clone().unwrap_or_default();
                self.platforms[fact.platform as usize].describe(spec, &described);
            }
            Kind::Measured(result) => {
                if let Some(grant) = self.grants.remove(&result.lease)
                    && let Some(shard) = granted_shard(&grant)
                {
                    let platform_run = &mut self.platforms[shard.platform as usize];
                    platform_run.record(spec, &self.cases, shard, &Site::of(&grant), result);
                }
            }
            Kind::Stopped(stop) => self.stop = Some(stop.clone()),
            Kind::Ended(_) => {}
        }
    }

    fn set_description(&mut self, grant: &Grant, stage: Stage) {
        if let Some(Work::Describe(platform)) = grant.work {
            self.platforms[platform as usize].description.stage = stage;
        }
    }

    fn unbuild(&mut self, stale: impl Fn(&BuildState) -> bool) {
        for state in [&mut self.base, &mut self.head] {
            if stale(state) {
                *state = BuildState::Needed;
            }
        }
    }
}

pub fn built_side(grant: &Grant) -> Option<Side> {
    match grant.work {
        Some(Work::Build(side)) => Side::try_from(side).ok(),
        _ => None,
    }
}

pub fn listed_side(grant: &Grant) -> Option<Side> {
    match grant.work {
        Some(Work::List(side)) => Side::try_from(side).ok(),
        _ => None,
    }
}

pub fn granted_shard(grant: &Grant) -> Option<&ShardGrant> {
    match &grant.work {
        Some(Work::Shard(shard)) => Some(shard),
        _ => None,
    }
}
