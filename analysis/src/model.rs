//! A run's measurements, as the coordinator hands them over and as parquet stores them.

use std::collections::{BTreeMap, HashMap};

use primfleet_model::{CaseKey, Gate, KernelRow, Metric, Origin, Rename, Side, format};
pub use primfleet_model::{Platform, Policy, Problem, ProblemKind};
use serde::{Deserialize, Serialize};

use crate::FailureLogs;
pub use crate::measurement::{InvocationInfo, Measurement, MeasurementList, Reported};

/// Everything that is known of one run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunData {
    pub info: RunInfo,
    /// Every case that was meant to be measured, whether or not it was.
    pub cases: Vec<PlannedCase>,
    pub measurements: Vec<Measurement>,
    pub logs: FailureLogs,
    /// The most telling first.
    pub kernels: Vec<KernelRow>,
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
    /// Empty for a side without one.
    pub base_variant: String,
    pub head_variant: String,
    /// The sides are equal under the suite's `paths`, so nothing was built.
    pub same_source: bool,
    /// What the run is for, where that is not what its origin says.
    pub purpose: String,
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
    pub origin: Origin,
    pub gate: Gate,
    /// The suite's, when the run was submitted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub renames: Vec<Rename>,
    /// What the suite gates besides time.
    pub metrics: Vec<Metric>,
    /// The names of those that could not be checked.
    pub unchecked_metrics: Vec<String>,
    /// The whole run's first, if any case was compared.
    pub geomeans: Vec<GeoMean>,
}

/// The geometric mean of head time / base time, over a run, a platform or a family.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GeoMean {
    /// An index into [`RunInfo::platforms`].
    pub platform_index: Option<usize>,
    pub family: Option<String>,
    /// With those that were skipped as the same code, which count as no change.
    pub cases: usize,
    /// The mean, less 1.
    pub change: f64,
    /// Absent if a case has fewer than two rounds.
    pub change_low: Option<f64>,
    pub change_high: Option<f64>,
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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PlatformInfo {
    pub platform: Platform,
    /// This platform's part of the run's false-alarm budget. The parts sum to at most 1.
    pub share: f64,
    /// Head's, and base's too unless `base_toolchain` is set.
    pub toolchain: String,
    pub base_toolchain: Option<String>,
    /// Only a builder offers it: its cases are binaries, whose kernels alone were compared.
    pub untimed: bool,
    /// Hashes. Where they are equal, the run gauges the fleet's noise.
    pub base_artifact: String,
    pub head_artifact: String,
    /// The host names of the nodes that built them.
    pub base_builder: String,
    pub head_builder: String,
    /// Set if the run's base does not build for this platform, and an ancestor took its place.
    pub fallback_base: Option<String>,
}

/// A case on a platform.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PlannedCase {
    pub case: String,
    /// An index into [`RunInfo::platforms`].
    pub platform: usize,
    pub parameters: Parameters,
    pub in_base: bool,
    pub in_head: bool,
    pub policy: Policy,
    /// Its id at base, if a declared rename was followed.
    pub renamed_from: Option<String>,
    /// Relative to the checkout; empty for a case from a result file.
    pub binary: String,
    /// Whether it was skipped, since both sides run the same code on the same input.
    pub same_code: bool,
    /// The number, in the `kernel_sets` of [`RunData::kernels`], of the kernels that it may launch.
    pub kernel_set: Option<u32>,
}

/// A case's parameters, sorted by name. A map of so few entries would take five times the memory.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Parameters(Box<[(String, String)]>);

impl From<BTreeMap<String, String>> for Parameters {
    fn from(map: BTreeMap<String, String>) -> Parameters {
        let mut pairs = Vec::with_capacity(map.len());
        pairs.extend(map);
        Parameters(pairs.into())
    }
}

impl Parameters {
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&String, &String)> + Clone {
        self.0.iter().map(|(name, value)| (name, value))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.iter().map(|(name, _)| name)
    }

    pub fn get(&self, name: &str) -> Option<&String> {
        self.iter().find(|(own, _)| *own == name).map(|(_, value)| value)
    }
}

impl Serialize for Parameters {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl RunInfo {
    pub fn is_cut_short(&self) -> bool {
        self.problems.iter().any(|problem| problem.kind == ProblemKind::Incomplete)
    }

    /// Empty for a side without one.
    pub fn variant(&self, side: Side) -> &str {
        if side == Side::Base { &self.base_variant } else { &self.head_variant }
    }

    /// Base and head, as [`format::sides`] writes them.
    pub fn sides(&self) -> [String; 2] {
        format::sides([&self.base_commit, &self.head_commit], Side::BOTH.map(|it| self.variant(it)))
    }

    pub fn toolchain(&self, side: Side, platform: usize) -> &str {
        let info = &self.platforms[platform];
        info.base_toolchain.as_ref().filter(|_| side == Side::Base).unwrap_or(&info.toolchain)
    }

    /// A side's commit on the platform with this index.
    pub fn commit(&self, side: Side, platform: usize) -> &str {
        match side {
            Side::Base => {
                self.platforms[platform].fallback_base.as_ref().unwrap_or(&self.base_commit)
            }
            _ => &self.head_commit,
        }
    }
}

impl PlannedCase {
    /// Its id, and its id at base if that differs.
    pub fn ids(&self) -> Vec<&str> {
        [&*self.case].into_iter().chain(self.renamed_from.as_deref()).collect()
    }
}

impl RunData {
    pub fn key(&self, case: usize) -> CaseKey {
        CaseKey { case: self.cases[case].case.clone(), platform: self.platform_of(case).clone() }
    }

    /// The platform of the case with this index.
    pub fn platform_of(&self, case: usize) -> &Platform {
        &self.info.platforms[self.cases[case].platform].platform
    }

    /// Drops the other cases, with their measurements.
    pub fn retain_cases(&mut self, is_wanted: impl Fn(&PlannedCase) -> bool) {
        let mut numbers = 0..;
        let places = Vec::from_iter(
            self.cases.iter().map(|it| if is_wanted(it) { numbers.next() } else { None }),
        );
        self.cases.retain(is_wanted);
        self.measurements
            .retain_mut(|each| places[each.case].map(|place| each.case = place).is_some());
    }

    /// The kernels of each set, the most telling first.
    pub fn kernel_sets(&self) -> HashMap<u32, Vec<&KernelRow>> {
        let mut sets = HashMap::<u32, Vec<_>>::new();
        for kernel in &self.kernels {
            kernel.kernel_sets.iter().for_each(|&set| sets.entry(set).or_default().push(kernel));
        }
        sets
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
