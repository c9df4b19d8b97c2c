//! The outcome of a search for each kernel's best configuration.

use std::collections::BTreeMap;

use serde::Serialize;
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use crate::{ExitStatus, Problem, RunId};

/// A kernel's settings, each with a TOML literal.
pub type Settings = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct TuneReport {
    pub commit: String,
    pub rows: Vec<TunedRow>,
    pub stages: Vec<TuneStage>,
    pub problems: Vec<Problem>,
    pub exit_status: ExitStatus,
}

/// One run of a tuning.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct TuneStage {
    pub arch: String,
    #[serde(serialize_with = "crate::run::as_text")]
    pub run: RunId,
    pub purpose: Purpose,
    /// The rest are set once the run has ended. Cases in invocations, on both sides.
    pub measurements: u64,
    pub device_seconds: f64,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Display, EnumString, IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Purpose {
    #[default]
    Default,
    Search,
    Confirm,
}

/// The outcome for the row `[arch.family."types"]` of the tuning table.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct TunedRow {
    pub arch: String,
    pub family: String,
    pub types: String,
    pub outcome: RowOutcome,
    pub reason: String,
    /// The best of the grid.
    pub config: Settings,
    /// Its score over the default's, less 1, in the confirmation; absent if there was none.
    pub change: Option<f64>,
    pub change_low: Option<f64>,
    pub change_high: Option<f64>,
    pub rounds: u32,
    /// The default cases that a score is taken over.
    pub inputs: Vec<String>,
    /// The default, whose `config` is empty, and then the grid.
    pub standings: Vec<Standing>,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Display, EnumString, IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RowOutcome {
    /// Only such a row belongs in the table.
    Tuned,
    Kept,
    #[default]
    Undecided,
}

/// How one candidate configuration did.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Standing {
    pub config: Settings,
    pub status: CandidateStatus,
    pub message: String,
    /// The geometric mean of its times on all inputs, in the search.
    pub score_ns: Option<f64>,
    pub inputs_measured: u32,
}

/// Best first.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CandidateStatus {
    Scored,
    /// It fell too far behind to be run on every input.
    #[default]
    Dropped,
    Unsupported,
    Failed,
    Wrong,
}

impl CandidateStatus {
    pub const ALL: &[CandidateStatus] = Self::VARIANTS;
}
