//! Gathers a run's measurements and logs from its journal, as that is replayed.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use primfleet_analysis::{
    BrokenCase, FailureLog, FailureLogs,
    model::{
        InvocationInfo, Measurement, MeasurementList, PlannedCase, PlatformInfo, RunData, RunInfo,
    },
};
use primfleet_model::{Gate, RunId, Side, Status, Waiver};
use primfleet_proto::{
    Built, Invocation, ListedCase, Wire,
    journal::{Fact, ShardResult, fact::Kind},
};

use super::scheduler::{
    Run,
    planned::{self, Listed},
    results::{ShardCaseResult, case_results},
    run::{Site, granted_shard},
};

/// The most logs that are held until the verdicts say which of them matter.
const MOST_LOGS: usize = 2000;

#[derive(Default)]
pub struct Assembly {
    /// Until [`Assembly::finish`], `case` counts on from its platform's entry in `first_cases`.
    measurements: MeasurementList,
    /// By architecture and platform. Each gets its numbers when it is first measured.
    first_cases: HashMap<(usize, usize), usize>,
    cases: usize,
    logs: FailureLogs,
    /// A case has one log for each architecture, side and way of failing.
    logged: HashSet<(usize, Side, Status, usize)>,
}

impl Assembly {
    /// `run` is the state before `fact`.
    pub fn visit(&mut self, run: &Run, fact: &Fact) {
        if let Some(Kind::Measured(result)) = &fact.kind {
            self.add(run, fact.target as usize, result);
        }
    }

    fn add(&mut self, run: &Run, arch: usize, result: &ShardResult) {
        let arch_run = &run.archs[arch];
        let grant = &arch_run.grants[&result.lease];
        let (site, Some(shard)) = (Site::of(grant), granted_shard(grant)) else { return };
        let info = |invocation: &Invocation| InvocationInfo {
            device: site.device.id.clone(),
            hostname: site.hostname.clone(),
            driver: site.device.driver.clone(),
            started_unix_ms: invocation.started_unix_ms,
            first: (invocation.side() == Side::Head) == shard.head_first,
            sensors: invocation.sensors.unwrap_or_default(),
        };
        let infos: Vec<_> = result.invocations.iter().map(info).map(Arc::new).collect();
        let results = case_results(&arch_run.cases, shard, &result.invocations, &result.retried);
        for own in results.chunk_by(|a, b| a.invocation == b.invocation) {
            self.add_log(
                arch,
                &arch_run.cases,
                &site,
                own,
                &result.invocations[own[0].invocation].log,
            );
        }
        let first_case =
            *self.first_cases.entry((arch, shard.platform as usize)).or_insert_with(|| {
                self.cases += arch_run.cases.len();
                self.cases - arch_run.cases.len()
            });
        let mut reasons = HashMap::<&str, Arc<str>>::new();
        for each in results {
            let (case, round) = (first_case + each.case, each.round as u32);
            let (invocation, result) = (infos[each.invocation].clone(), each.result.clone());
            self.measurements.push(Measurement {
                discarded: each
                    .discarded
                    .map(|it| reasons.entry(it).or_insert_with(|| it.into()).clone()),
                ..Measurement::new(case, each.side, round, invocation, result)
            });
        }
    }

    /// Those so far, in the order that the run's data will have.
    pub fn measurements_mut(&mut self) -> &mut [Measurement] {
        &mut self.measurements.all
    }

    /// `results` are those of one invocation, which printed `log`.
    fn add_log(
        &mut self,
        arch: usize,
        plan: &[planned::PlannedCase],
        site: &Site,
        results: &[ShardCaseResult],
        log: &str,
    ) {
        let side = results[0].side;
        let broken = results.iter().filter(|each| {
            let status = each.result.status();
            status.is_broken() && self.logged.insert((arch, side, status, each.case))
        });
        let cases = Vec::from_iter(broken.map(|each| BrokenCase {
            case: listed(&plan[each.case]).case,
            status: each.result.status().name().into(),
            message: each.result.message.clone(),
        }));
        if cases.is_empty() {
            return;
        }
        if self.logs.logs.len() == MOST_LOGS {
            self.logs.left_out += 1;
            return;
        }
        self.logs.logs.push(FailureLog {
            side: side.name().into(),
            arch: site.device.arch.clone(),
            hostname: site.hostname.clone(),
            device: site.device.id.clone(),
            cases,
            log: log.to_owned(),
        });
    }

    pub fn finish(self, id: RunId, run: &Run) -> RunData {
        let spec = &run.spec;
        let info = RunInfo {
            run: id.to_string(),
            suite: spec.suite().to_owned(),
            base_commit: run.common_base().to_owned(),
            head_commit: spec.head_commit.clone(),
            head_subject: spec.head_subject.clone(),
            base_variant: spec.variant(Side::Base).to_owned(),
            head_variant: spec.variant(Side::Head).to_owned(),
            same_source: spec.same_source,
            purpose: spec.purpose.clone(),
            size: spec.size,
            seed: spec.seed,
            started_unix_ms: spec.submitted_unix_ms,
            finished_unix_ms: run.ended.unwrap_or_default(),
            problems: run.problems(),
            notes: run.notes(),
            origin: spec.origin(),
            gate: gate(run),
            renames: Wire::from_wire(spec.renames.clone()),
            metrics: spec.metrics(),
            ..RunInfo::default()
        };
        let (measurements, mut numbers) = (self.measurements.all, vec![0; self.cases]);
        let mut data = RunData { info, measurements, logs: self.logs, ..RunData::default() };
        for (index, arch_run) in run.archs.iter().enumerate() {
            let [base, head] =
                Side::BOTH.map(|side| arch_run.built(side).cloned().unwrap_or_default());
            data.info.notes.extend(unknown_environment(&arch_run.arch, &base, &head));
            let toolchain = |built: &Built| match built.toolchain.as_str() {
                "" => arch_run.toolchain.clone().unwrap_or_default(),
                own => own.to_owned(),
            };
            let own_base = run.commit(index, Side::Base);
            for (number, platform_run) in arch_run.platforms.iter().enumerate() {
                let (platform, first_case) = (data.info.platforms.len(), data.cases.len());
                data.info.platforms.push(PlatformInfo {
                    platform: platform_run.platform.clone(),
                    share: run.share(index),
                    base_toolchain: Some(toolchain(&base))
                        .filter(|it| !base.artifact.is_empty() && *it != toolchain(&head)),
                    toolchain: toolchain(&head),
                    untimed: arch_run.untimed,
                    base_artifact: base.artifact.clone(),
                    head_artifact: head.artifact.clone(),
                    base_builder: base.builder.clone(),
                    head_builder: head.builder.clone(),
                    fallback_base: (own_base != spec.base_commit).then(|| own_base.to_owned()),
                });
                let cases = arch_run.cases.iter().zip(&platform_run.cases);
                data.cases
                    .extend(cases.map(|(case, state)| planned(case, platform, state.same_code)));
                if let Some(&first) = self.first_cases.get(&(index, number)) {
                    let own = numbers[first..].iter_mut().zip(first_case..data.cases.len());
                    own.for_each(|(number, case)| *number = case);
                }
            }
        }
        data.measurements.iter_mut().for_each(|it| it.case = numbers[it.case]);
        data
    }
}

/// A note for two different artifacts, if either was built by an agent of an earlier release. Such
/// an agent does not record its environment.
fn unknown_environment(arch: &str, base: &Built, head: &Built) -> Option<String> {
    if base.artifact.is_empty() || head.artifact.is_empty() || base.artifact == head.artifact {
        return None;
    }
    let sides = match (base.environment.is_empty(), head.environment.is_empty()) {
        (true, true) => "base and head were",
        (true, false) => "base was",
        (false, true) => "head was",
        (false, false) => return None,
    };
    Some(format!(
        "For {arch}, {sides} built by an older agent, in an unknown environment: a change may be that \
         of a variable such as CXXFLAGS. Upgrade the agents and submit with --rebuild."
    ))
}

/// The run's gate, with the waivers of the commits that every architecture passed over for an older
/// base: head has those changes, and that base does not.
fn gate(run: &Run) -> Gate {
    let spec = &run.spec;
    let is_a_base =
        |commit: &String| (0..run.archs.len()).any(|at| run.commit(at, Side::Base) == commit);
    let candidates = [&spec.base_commit].into_iter().chain(&spec.fallback_bases);
    let passed_over: Vec<&String> = candidates.take_while(|commit| !is_a_base(commit)).collect();
    let mut waivers: Vec<Waiver> = Wire::from_wire(spec.fallback_waivers.clone());
    waivers.retain(|waiver| waiver.commits.iter().any(|commit| passed_over.contains(&commit)));
    let mut gate = spec.gate();
    gate.waivers.extend(waivers);
    gate
}

/// A case goes by what head calls it.
fn listed(case: &planned::PlannedCase) -> ListedCase {
    case.head.as_ref().or(case.base.as_ref()).map(Listed::whole).unwrap_or_default()
}

fn planned(case: &planned::PlannedCase, platform: usize, same_code: bool) -> PlannedCase {
    let listed = listed(case);
    let other_id = case.base.as_ref().map(|base| &*base.case).filter(|id| *id != listed.case);
    PlannedCase {
        // In tuning, base runs the default configuration of the same case.
        renamed_from: other_id.filter(|_| listed.candidate.is_none()).map(str::to_owned),
        case: listed.case,
        platform,
        parameters: listed.parameters.into(),
        in_base: case.base.is_some(),
        in_head: case.head.is_some(),
        policy: case.policy,
        binary: listed.binary,
        same_code,
        kernel_set: None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_build_with_no_recorded_environment_is_pointed_out() {
        let old = |artifact: &str| Built { artifact: artifact.into(), ..Built::default() };
        let new =
            |artifact| Built { environment: [("A".into(), "1".into())].into(), ..old(artifact) };
        let note = |base, head| unknown_environment("gfx942", &base, &head).unwrap_or_default();
        assert!(
            note(old("a"), old("b"))
                .starts_with("For gfx942, base and head were built by an older")
        );
        assert!(note(old("a"), new("b")).starts_with("For gfx942, base was built by an older"));
        assert_eq!(note(new("a"), new("b")), "");
        assert_eq!(note(old("a"), old("a")), "", "equal artifacts cannot differ by their builds");
        assert_eq!(note(Built::default(), new("b")), "", "a run may have no base");
    }
}
