//! What a finished run says to a bisection or a nightly: the commits' doing apart from the fleet's.

use std::collections::{BTreeMap, BTreeSet};

use primfleet_analysis::{
    Analysis, Verdict, VerdictRow,
    model::{Platform, ProblemKind, RunData},
};
use primfleet_proto::Effect;

/// A case on a platform.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CaseOn {
    pub case: String,
    pub platform: Platform,
}

impl CaseOn {
    pub fn of_row(data: &RunData, row: &VerdictRow) -> CaseOn {
        let platform = data.platform_of(row.case).clone();
        CaseOn { case: data.cases[row.case].case.clone(), platform }
    }

    pub fn of_effect(effect: &Effect) -> CaseOn {
        let Effect { case, arch, model, partition, .. } = effect.clone();
        CaseOn { case, platform: Platform { arch, model, partition } }
    }

    /// `change` is `None` for a case that broke.
    pub fn effect(&self, change: Option<f64>) -> Effect {
        let Platform { arch, model, partition } = self.platform.clone();
        let verdict = if change.is_some() { Verdict::Regressed } else { Verdict::Broken };
        let verdict = verdict.name().into();
        Effect { case: self.case.clone(), arch, model, partition, verdict, change }
    }
}

/// How a run went on one architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Course {
    HeadDoesNotBuild,
    BaseDoesNotBuild,
    /// Cancelled, past its deadline or without agents, which says nothing of the commits.
    Incomplete,
    Complete,
}

/// What a run says of a case. The figures are logarithms of head time / base time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reading {
    Slower(f64),
    /// Broken at head alone; `new` if base lacks the case.
    Broke {
        new: bool,
    },
    StillBroken,
    NoWorse(f64),
    /// Head has a time, and base has none.
    Works,
    Unclear(Option<f64>),
    /// Head does not build, lacks the case, or skips it.
    Absent,
}

impl Reading {
    fn of(row: &VerdictRow) -> Reading {
        let change = row.change.map(f64::ln_1p);
        match row.verdict {
            Verdict::Regressed => Reading::Slower(change.unwrap_or_default()),
            Verdict::Improved | Verdict::Unchanged => Reading::NoWorse(change.unwrap_or_default()),
            Verdict::Broken if row.broken_in_base => Reading::StillBroken,
            Verdict::Broken => Reading::Broke { new: row.base_ns.is_none() },
            Verdict::Fixed | Verdict::New if row.head_ns.is_some() => Reading::Works,
            Verdict::Fixed | Verdict::New | Verdict::Inconclusive => Reading::Unclear(change),
            Verdict::Removed | Verdict::Unsupported => Reading::Absent,
        }
    }

    pub fn is_worse(self) -> bool {
        matches!(self, Reading::Slower(_) | Reading::Broke { .. })
    }

    pub fn slowdown(self) -> f64 {
        match self {
            Reading::Slower(by) | Reading::NoWorse(by) | Reading::Unclear(Some(by)) => by,
            _ => 0.0,
        }
    }
}

#[derive(Debug, Default)]
pub struct Outcome {
    /// By architecture, with the empty name for the whole run.
    pub troubles: Vec<(String, Course)>,
    pub platforms: BTreeSet<Platform>,
    pub readings: BTreeMap<CaseOn, Reading>,
}

impl Outcome {
    pub fn of(Analysis { data, verdicts }: &Analysis) -> Outcome {
        let troubles = data.info.problems.iter().filter_map(|problem| {
            let course = match problem.kind {
                ProblemKind::HeadDoesNotBuild => Course::HeadDoesNotBuild,
                ProblemKind::BaseDoesNotBuild => Course::BaseDoesNotBuild,
                ProblemKind::Incomplete => Course::Incomplete,
                // Neither commit has any of the cases.
                ProblemKind::BadInput => return None,
            };
            Some((problem.arch.clone(), course))
        });
        let readings = verdicts.iter().map(|row| (CaseOn::of_row(data, row), Reading::of(row)));
        Outcome {
            troubles: troubles.collect(),
            platforms: data.info.platforms.iter().map(|info| info.platform.clone()).collect(),
            readings: readings.collect(),
        }
    }

    pub fn course(&self, arch: &str) -> Course {
        let own = self.troubles.iter().filter(|(on, _)| on.is_empty() || on == arch);
        own.map(|&(_, course)| course).min().unwrap_or(Course::Complete)
    }

    /// For a case that the run was asked for. `None` if its platform took no part.
    pub fn reading(&self, on: &CaseOn) -> Option<Reading> {
        let others_did = self.platforms.iter().any(|platform| platform.arch == on.platform.arch);
        let left_out = others_did && !self.platforms.contains(&on.platform);
        self.readings.get(on).copied().or((!left_out).then_some(Reading::Absent))
    }
}
