//! The state of one run, as a fold over its facts.

use std::collections::{BTreeMap, BTreeSet};

use primfleet_proto::{
    BuildFailed, Built, Device, Recipe, Side,
    journal::{Fact, Grant, Place, PlannedCase, ShardGrant, Spec, Stop, fact::Kind, grant::Work},
};
use prost::Message;
use sha2::{Digest, Sha256};

use super::{Millis, lane::Lane};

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
    Built(Built),
    Failed(BuildFailed),
}

/// One architecture's part of a run.
pub struct Target {
    pub arch: String,
    pub toolchain: Option<String>,
    base: BuildState,
    head: BuildState,
    pub cases: Vec<PlannedCase>,
    /// One for each platform; empty until the run is planned.
    pub lanes: Vec<Lane>,
    pub grants: BTreeMap<u64, Grant>,
    pub stop: Option<Stop>,
    /// Node faults since the last progress. Not stored: a restart forgives them.
    pub faults: Faults,
}

#[derive(Default)]
pub struct Faults {
    pub devices: BTreeSet<String>,
    pub count: u32,
    pub last: Millis,
}

pub struct Run {
    pub spec: Spec,
    pub targets: Vec<Target>,
    pub ended: Option<Millis>,
}

impl Run {
    pub fn new(spec: Spec) -> Run {
        let base =
            if spec.base_commit.is_empty() { BuildState::Absent } else { BuildState::Needed };
        let targets = spec.archs.iter().map(|arch| Target {
            arch: arch.clone(),
            toolchain: None,
            base: base.clone(),
            head: BuildState::Needed,
            cases: Vec::new(),
            lanes: Vec::new(),
            grants: BTreeMap::new(),
            stop: None,
            faults: Faults::default(),
        });
        Run { targets: targets.collect(), spec, ended: None }
    }

    pub fn apply(&mut self, fact: &Fact) {
        match &fact.kind {
            Some(Kind::Ended(at)) => self.ended = Some(*at),
            Some(kind) => self.targets[fact.target as usize].apply(kind),
            None => {}
        }
    }

    pub fn suite(&self) -> &str {
        self.spec.recipe.as_ref().map_or("", |recipe| &recipe.suite)
    }

    pub fn commit(&self, side: Side) -> &str {
        if side == Side::Base { &self.spec.base_commit } else { &self.spec.head_commit }
    }

    /// Equal for builds that yield the same artifact and the same list of cases.
    pub fn build_key(&self, target: usize, side: Side) -> String {
        let target = &self.targets[target];
        let recipe = self.spec.recipe.clone().unwrap_or_default();
        let recipe = Recipe { build_timeout_ms: 0, case_timeout_ms: 0, ..recipe };
        let toolchain = target.toolchain.as_deref().unwrap_or_default();
        let rest =
            [self.commit(side), &target.arch, toolchain, &self.spec.grid.to_string()].join("\0");
        let hash = Sha256::new().chain_update(recipe.encode_length_delimited_to_vec());
        hex::encode(hash.chain_update(rest).finalize())
    }

    pub fn granted_build(&self, target: usize, grant: &Grant) -> Option<String> {
        built_side(grant).map(|side| self.build_key(target, side))
    }
}

impl Target {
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

    /// The side's hash, or nothing if it is not built.
    pub fn artifact(&self, side: Side) -> &str {
        self.built(side).map_or("", |built| &built.artifact)
    }

    pub fn artifacts(&self) -> impl Iterator<Item = &str> {
        [Side::Base, Side::Head].map(|side| self.artifact(side)).into_iter()
    }

    /// Head comes first: if it does not build, base does not matter.
    pub fn unbuilt(&self) -> impl Iterator<Item = Side> {
        [Side::Head, Side::Base].into_iter().filter(|&side| {
            matches!(self.build(side), BuildState::Needed | BuildState::Doubted(..))
        })
    }

    pub fn is_built(&self) -> bool {
        matches!(self.head, BuildState::Built(_))
            && matches!(self.base, BuildState::Built(_) | BuildState::Absent)
    }

    pub fn is_finished(&self) -> bool {
        let unbuildable = matches!(
            (&self.head, &self.base),
            (BuildState::Failed(_), _) | (BuildState::Built(_), BuildState::Failed(_))
        );
        let measured = !self.lanes.is_empty() && self.lanes.iter().all(|lane| lane.finished);
        self.stop.is_some() || unbuildable || measured
    }

    fn apply(&mut self, kind: &Kind) {
        match kind {
            Kind::Pinned(toolchain) => {
                self.toolchain = Some(toolchain.clone());
                self.unbuild(|state| !matches!(state, BuildState::Absent));
            }
            Kind::ArtifactLost(hash) => self.unbuild(
                |state| matches!(state, BuildState::Built(built) if built.artifact == *hash),
            ),
            Kind::Built(fact) => {
                *self.build_mut(fact.side()) =
                    BuildState::Built(fact.built.clone().unwrap_or_default());
            }
            Kind::BuildFailed(fact) => {
                let failure = fact.failure.clone().unwrap_or_default();
                *self.build_mut(fact.side()) = if fact.confirmed {
                    BuildState::Failed(failure)
                } else {
                    BuildState::Doubted(Box::new(fact.place.clone().into()), failure)
                };
            }
            Kind::Planned(plan) => {
                self.cases = plan.cases.clone();
                let lanes = plan.platforms.iter().map(|platform| Lane::new(platform, &plan.cases));
                self.lanes = lanes.collect();
                // The plan now holds what is needed of the listings, which are large.
                for state in [&mut self.base, &mut self.head] {
                    if let BuildState::Built(built) = state {
                        built.cases = Vec::new();
                    }
                }
            }
            Kind::Wave(wave) => self.lanes[wave.platform as usize].add_wave(wave),
            Kind::Leased(grant) => {
                if let Some(shard) = granted_shard(grant) {
                    self.lanes[shard.platform as usize].lease(shard, &Site::of(grant).device.id);
                }
                self.grants.insert(grant.lease, grant.clone());
            }
            Kind::Released(lease) => {
                if let Some(shard) = self.grants.remove(lease).as_ref().and_then(granted_shard) {
                    self.lanes[shard.platform as usize].release(shard);
                }
            }
            Kind::Measured(result) => {
                if let Some(grant) = self.grants.remove(&result.lease)
                    && let Some(shard) = granted_shard(&grant)
                {
                    let lane = &mut self.lanes[shard.platform as usize];
                    lane.record(&self.cases, shard, &Site::of(&grant), result);
                }
            }
            Kind::Stopped(stop) => self.stop = Some(stop.clone()),
            Kind::Ended(_) => {}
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

pub fn granted_shard(grant: &Grant) -> Option<&ShardGrant> {
    match &grant.work {
        Some(Work::Shard(shard)) => Some(shard),
        _ => None,
    }
}
