//! A run's measurements, as the coordinator hands them over and as parquet stores them.

use std::{collections::BTreeMap, sync::Arc};

use primfleet_proto::{CaseResult, Sensors, Side, Status};
use serde::{Deserialize, Serialize};

use crate::rule::invocation_time;

/// Everything that is known of one run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunData {
    pub info: RunInfo,
    /// Every case that was meant to be measured, whether or not it was.
    pub cases: Vec<PlannedCase>,
    pub measurements: Vec<Measurement>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunInfo {
    pub run: String,
    pub suite: String,
    pub base_commit: String,
    pub head_commit: String,
    /// The first line of the head commit's message.
    pub head_subject: String,
    /// The requested size in bytes; `None` leaves each case its default.
    pub size: Option<u64>,
    pub seed: Option<u32>,
    pub started_unix_ms: u64,
    pub finished_unix_ms: u64,
    pub pairing: Pairing,
    pub platforms: Vec<PlatformInfo>,
    /// What kept part of the run from happening.
    pub problems: Vec<Problem>,
    /// Remarks for the reader that do not bear on the exit status.
    pub notes: Vec<String>,
}

/// How the two sides' invocations relate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pairing {
    /// Rounds were scheduled by the adaptive rule.
    #[default]
    Adaptive,
    /// The nth files of the two sides form a round, and their number was fixed beforehand.
    Files,
    /// The sides were measured at different times.
    Unpaired,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Platform {
    pub arch: String,
    pub model: String,
    /// Empty where the device has no partition mode.
    pub partition: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PlatformInfo {
    pub platform: Platform,
    /// This platform's part of the run's false-alarm budget. The parts sum to at most 1.
    pub share: f64,
    pub toolchain: String,
    /// Hashes. Where they are equal, the run gauges the fleet's noise.
    pub base_artifact: String,
    pub head_artifact: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    pub kind: ProblemKind,
    /// Empty if it concerns the whole run.
    pub arch: String,
    pub message: String,
    /// The end of the output that goes with it.
    pub log: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProblemKind {
    /// The submission cannot be carried out, as when its filter matches nothing.
    BadInput,
    HeadDoesNotBuild,
    BaseDoesNotBuild,
    /// Cancelled, past its deadline, or without agents.
    Incomplete,
}

/// What counts as a change for one case, and how long to look for it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    /// `unchanged` rules out a change this large.
    pub resolution: f64,
    /// A smaller change is never `regressed` or `improved`.
    pub smallest_effect: f64,
    /// `None` leaves the cap to the rule.
    pub max_rounds: Option<u32>,
}

impl Default for Policy {
    fn default() -> Self {
        Policy { resolution: 0.02, smallest_effect: 0.01, max_rounds: None }
    }
}

/// A case on a platform.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PlannedCase {
    pub case: String,
    /// An index into [`RunInfo::platforms`].
    pub platform: usize,
    pub parameters: BTreeMap<String, String>,
    pub in_base: bool,
    pub in_head: bool,
    pub policy: Policy,
}

/// A case in an invocation.
#[derive(Clone, Debug, PartialEq)]
pub struct Measurement {
    /// An index into [`RunData::cases`].
    pub case: usize,
    pub side: Side,
    /// Counts from 0 for each case.
    pub round: u32,
    pub invocation: Arc<InvocationInfo>,
    pub result: CaseResult,
    /// Why it is no evidence, if it is not: its round was done again.
    pub discarded: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct InvocationInfo {
    pub device: String,
    pub hostname: String,
    pub driver: String,
    pub started_unix_ms: u64,
    /// Whether this side ran before the other in its round.
    pub first: bool,
    pub sensors: Sensors,
}

impl RunData {
    /// The platform of the case with this index.
    pub fn platform_of(&self, case: usize) -> &Platform {
        &self.info.platforms[self.cases[case].platform].platform
    }

    /// Each case's measurements in round order, with the discarded ones.
    pub fn measurements_by_case(&self) -> Vec<Vec<&Measurement>> {
        let mut by_case = vec![Vec::new(); self.cases.len()];
        for measurement in &self.measurements {
            by_case[measurement.case].push(measurement);
        }
        by_case.iter_mut().for_each(|case| case.sort_by_key(|measurement| measurement.round));
        by_case
    }
}

impl Measurement {
    /// The [`invocation_time`] of a case that ended well.
    pub fn time_ns(&self) -> Option<f64> {
        invocation_time(&self.result.samples_ns).filter(|_| self.result.status() == Status::Ok)
    }

    pub fn bytes_per_second(&self) -> Option<f64> {
        Some(self.result.bytes? * 1e9 / self.time_ns()?)
    }

    pub fn items_per_second(&self) -> Option<f64> {
        Some(self.result.items? * 1e9 / self.time_ns()?)
    }
}
