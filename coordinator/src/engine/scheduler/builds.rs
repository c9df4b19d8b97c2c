//! Who builds a side and lists its cases, and what comes of that.

use primfleet_model::Side;
use primfleet_proto::{
    BuildFailed, Built, Device,
    journal::{SideFailed, fact::Kind},
};
use prost::Message;

use super::{
    ArchRunId, Environment, Record, Scheduler,
    fleet::Agent,
    planned::side_built,
    run::{ArchRun, BuildState, Site, listed_side},
};

impl Scheduler {
    /// The devices and builders that can be given an architecture's work.
    pub(super) fn workers<'a>(
        &'a self,
        arch_run: &'a ArchRun,
    ) -> impl Iterator<Item = (&'a Agent, &'a Device)> {
        let available = self.fleet.available(&arch_run.arch);
        available.filter(|(agent, device)| {
            (agent.info.knows_variants || !arch_run.needs_variants)
                && !self.is_left_out(arch_run, &device.id)
        })
    }

    /// Those of them that measure.
    pub(super) fn devices_for<'a>(
        &'a self,
        arch_run: &'a ArchRun,
    ) -> impl Iterator<Item = (&'a Agent, &'a Device)> {
        self.workers(arch_run).filter(|(_, device)| !device.builds_only)
    }

    /// Those of them that have the architecture's toolchain.
    pub(super) fn able_to_build<'a>(
        &'a self,
        arch_run: &'a ArchRun,
    ) -> impl Iterator<Item = (&'a Agent, &'a Device)> {
        let workers = self.workers(arch_run);
        workers.filter(|(agent, _)| arch_run.toolchain.as_ref() == Some(&agent.info.toolchain))
    }

    /// A builder that will build the side, so that no node with devices need do so.
    pub(super) fn builder_for<'a>(
        &'a self,
        arch_run: &'a ArchRun,
        side: Side,
    ) -> Option<&'a Agent> {
        let is_pinned = self.able_to_build(arch_run).next().is_some();
        let failed_on = arch_run.build(side).doubt().map(|(site, _)| &site.hostname);
        let builder = self.workers(arch_run).find(|(agent, device)| {
            device.builds_only
                && (!is_pinned || arch_run.toolchain.as_ref() == Some(&agent.info.toolchain))
                && failed_on != Some(&agent.info.hostname)
                && !arch_run.faults.contains_key(&device.id)
        });
        builder.map(|(agent, _)| agent)
    }

    pub(super) fn is_for_a_builder(&self, arch_run: &ArchRun, side: Side) -> bool {
        self.builder_for(arch_run, side).is_some()
    }

    /// Takes what it can from the cache, and returns a side that this node should build.
    pub(super) fn next_build(
        &mut self,
        at: ArchRunId,
        site: &Site,
        toolchain: &str,
        environment: &impl Environment,
    ) -> Option<Side> {
        let first = self.arch_run(at).unbuilt().next()?;
        if self.able_to_build(self.arch_run(at)).next().is_none() {
            // The builder may be busy, and its cached builds are of use at once.
            let builder =
                self.builder_for(self.arch_run(at), first).filter(|_| !site.device.builds_only);
            let pinned = builder.map_or(toolchain, |builder| &builder.info.toolchain).to_owned();
            // Both sides must have one toolchain, so a side built with one that is gone is built again.
            self.release_all(at);
            self.decide(at, Kind::Pinned(pinned));
        }
        let mut wanted = None;
        for side in self.arch_run(at).unbuilt().collect::<Vec<_>>() {
            let key = self.runs[&at.0].build_key(at.1, side);
            if self.leases.building(&key).is_some() {
                continue;
            }
            if !self.runs[&at.0].spec.rebuild
                && let Some(built) = environment.cached_build(&key)
                && self.side_with_other_compilers(at, side, &built).is_none()
            {
                self.durations_mut(at).build.get_or_insert(built.duration_ms);
                self.decide(at, Kind::Built(side_built(side, built)));
                continue;
            }
            let arch_run = self.arch_run(at);
            if !has_failed_on(arch_run, side, site)
                && arch_run.toolchain.as_deref() == Some(toolchain)
                && (site.device.builds_only || !self.is_for_a_builder(arch_run, side))
            {
                wanted = wanted.or(Some(side));
            }
        }
        self.settle(at);
        wanted.filter(|_| !self.arch_run(at).is_finished())
    }

    /// A side whose cases this device should list.
    pub(super) fn next_listing(&self, at: ArchRunId, site: &Site) -> Option<Side> {
        let arch_run = self.arch_run(at);
        let can_list =
            self.fleet.agent(&site.agent)?.info.knows_variants && !arch_run.is_finished();
        let is_wanted =
            |side: &Side| !is_listing(arch_run, *side) && !has_failed_on(arch_run, *side, site);
        arch_run.unlisted().find(is_wanted).filter(|_| can_list)
    }

    /// The other side, if it was made behind the same `env` and `wrapper` as `built`, but by other
    /// compilers. That happens to a cached build when a container's image is upgraded.
    fn side_with_other_compilers(
        &self,
        at: ArchRunId,
        side: Side,
        built: &Built,
    ) -> Option<&Built> {
        let other = if side == Side::Base { Side::Head } else { Side::Base };
        let other = self.arch_run(at).build(other).made()?;
        let differs = other.toolchain != built.toolchain && other.artifact != built.artifact;
        let spec = &self.runs[&at.0].spec;
        (differs && spec.sides_run_alike() && spec.base_built.is_none()).then_some(other)
    }

    /// `took_ms` is how long the lease was held.
    pub(super) fn built(
        &mut self,
        at: ArchRunId,
        site: &Site,
        side: Side,
        built: Built,
        took_ms: u64,
    ) {
        let arch_run = self.arch_run(at);
        let toolchain = self.fleet.agent(&site.agent).map(|agent| &agent.info.toolchain);
        if toolchain != arch_run.toolchain.as_ref() {
            return; // The node was upgraded while it built.
        }
        if let Some(stale) = self.side_with_other_compilers(at, side, &built)
            && !arch_run.has_rebuilt
        {
            self.decide(at, Kind::ArtifactLost(stale.artifact.clone()));
        }
        self.durations_mut(at).build = Some(took_ms);
        let (builder, commit) =
            (site.hostname.clone(), self.runs[&at.0].commit(at.1, side).to_owned());
        self.keep(at, site, side, Built { builder, commit, duration_ms: took_ms, ..built });
    }

    pub(super) fn listed(&mut self, at: ArchRunId, site: &Site, side: Side, listed: Built) {
        // Its artifact may have been lost meanwhile.
        if let BuildState::Unlisted(built, _) = self.arch_run(at).build(side) {
            let Built { cases, warnings, .. } = listed;
            self.keep(at, site, side, Built { cases, warnings, unlisted: false, ..built.clone() });
        }
    }

    fn keep(&mut self, at: ArchRunId, site: &Site, side: Side, built: Built) {
        // A source that could not be fetched is no fault of the node.
        if let Some((other, failure)) = self.arch_run(at).build(side).doubt()
            && !failure.source_incomplete
        {
            let device = other.device.id.clone();
            self.blame_for_build(
                &device,
                1,
                &format!("a build failed that {} could do", site.hostname),
            );
        }
        if site.device.builds_only {
            self.fleet.clear_strikes(&site.device.id);
        }
        let key = self.runs[&at.0].build_key(at.1, side);
        let (artifact, encoded) = (built.artifact.clone(), built.encode_to_vec());
        self.records.push(Record::Build { key, artifact, encoded });
        self.decide(at, Kind::Built(side_built(side, built)));
    }

    pub(super) fn build_failed(
        &mut self,
        at: ArchRunId,
        site: &Site,
        side: Side,
        failure: BuildFailed,
    ) {
        let confirmed = self.arch_run(at).build(side).doubt().is_some();
        let (failure, place) = (Some(failure), site.to_place());
        self.decide(
            at,
            Kind::BuildFailed(SideFailed { side: side.into(), failure, place, confirmed }),
        );
        self.confirm_lone_build_failures(at);
    }

    /// A failed build or listing stands once no other node is left to try it.
    pub(super) fn confirm_lone_build_failures(&mut self, at: ArchRunId) {
        for side in [Side::Head, Side::Base] {
            let arch_run = self.arch_run(at);
            let Some((site, failure)) = arch_run.build(side).doubt() else { continue };
            let is_elsewhere = |(agent, _): (&Agent, _)| agent.info.hostname != site.hostname;
            let has_another_try = if arch_run.unlisted().any(|it| it == side) {
                let mut listers =
                    self.devices_for(arch_run).filter(|(it, _)| it.info.knows_variants);
                is_listing(arch_run, side) || listers.any(is_elsewhere)
            } else {
                self.leases.building(&self.runs[&at.0].build_key(at.1, side)).is_some()
                    || self.able_to_build(arch_run).any(is_elsewhere)
            };
            if !has_another_try {
                let (failure, place) = (Some(failure.clone()), site.to_place());
                let fact = SideFailed { side: side.into(), failure, place, confirmed: true };
                self.decide(at, Kind::BuildFailed(fact));
            }
        }
    }
}

fn has_failed_on(arch_run: &ArchRun, side: Side, site: &Site) -> bool {
    arch_run.build(side).doubt().is_some_and(|(other, _)| other.hostname == site.hostname)
}

fn is_listing(arch_run: &ArchRun, side: Side) -> bool {
    arch_run.grants.values().any(|grant| listed_side(grant) == Some(side))
}
