//! Has native runners say what their cases would run: once on each platform, since that depends on
//! the device.

use primfleet_proto::{
    Described, Shard, Side,
    journal::{self, fact::Kind},
};

use super::{
    ArchRunId, Scheduler,
    planned::{Listed, PlannedCase},
    run::Site,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    Needed,
    Leased,
    #[default]
    Done,
}

#[derive(Default)]
pub struct Description {
    pub stage: Stage,
    /// Indices into the plan.
    pub cases: Vec<usize>,
    /// As in [`Described`].
    pub objects: String,
    pub problem: String,
}

impl Description {
    pub fn of(plan: &[PlannedCase]) -> Description {
        let is_wanted = |case: &PlannedCase| case.describable && !case.same_code;
        let cases = Vec::from_iter((0..plan.len()).filter(|&case| is_wanted(&plan[case])));
        let stage = if cases.is_empty() { Stage::Done } else { Stage::Needed };
        Description { stage, cases, ..Description::default() }
    }
}

impl Scheduler {
    /// The index of the device's platform, if the device should describe its cases now.
    pub(super) fn next_description(&mut self, at: ArchRunId, site: &Site) -> Option<u32> {
        let arch_run = self.arch_run(at);
        let platform = arch_run.platforms.iter().position(|it| it.has(&site.device))?;
        let platform_run = &arch_run.platforms[platform];
        if platform_run.description.stage != Stage::Needed
            || !arch_run.is_built()
            || arch_run.is_finished()
        {
            return None;
        }
        if self.fleet.agent(&site.agent)?.info.describes {
            return Some(platform as u32);
        }
        let can_describe = (self.devices_for(arch_run))
            .any(|(agent, device)| agent.info.describes && platform_run.has(device));
        if !can_describe {
            let problem = "its agents are too old".to_owned();
            self.described(at, platform as u32, Described { problem, ..Described::default() });
            self.settle(at);
        }
        None
    }

    pub(super) fn description_lease(&self, at: ArchRunId, platform: u32) -> Shard {
        let (spec, arch_run) = (&self.runs[&at.0].spec, self.arch_run(at));
        let chosen = &arch_run.platforms[platform as usize].description.cases;
        let cases = || chosen.iter().map(|&case| &arch_run.cases[case]);
        Shard {
            base_artifact: arch_run.artifact(Side::Base).to_owned(),
            head_artifact: arch_run.artifact(Side::Head).to_owned(),
            base_cases: cases().filter_map(|case| case.base.as_ref().map(Listed::whole)).collect(),
            head_cases: cases().filter_map(|case| case.head.as_ref().map(Listed::whole)).collect(),
            size: spec.size,
            seed: spec.seed,
            ..Shard::default()
        }
    }

    pub(super) fn described(&mut self, at: ArchRunId, platform: u32, mut described: Described) {
        let wanted = self.arch_run(at).platforms[platform as usize].description.cases.len();
        if described.problem.is_empty()
            && [described.base.len(), described.head.len()] != [wanted; 2]
        {
            described.problem = "the agent did not describe each case once".into();
        }
        if !described.problem.is_empty() {
            described = Described { problem: described.problem, ..Described::default() };
        }
        let fact = journal::Description { platform, described: Some(described) };
        self.decide(at, Kind::Described(fact));
    }
}
