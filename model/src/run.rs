//! Where a run stands, and what keeps it from its answer.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, Serializer};
use strum::{Display, EnumString, FromRepr, IntoStaticStr};

use crate::{ExitStatus, Millis, Verdict};

pub type RunId = u64;

/// What a suite is called, among its variants, when none of them is applied.
pub const DEFAULT_VARIANT: &str = "default";

/// What started a run. The numbers are those of the journal.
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
    Deserialize,
    Display,
    EnumString,
    FromRepr,
    IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[repr(i32)]
pub enum Origin {
    #[default]
    Submit = 0,
    Nightly = 1,
    Bisect = 2,
    Tune = 3,
    Import = 4,
    Try = 5,
    Check = 6,
    Backfill = 7,
}

/// Which cases a run measures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Display, EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Measure {
    #[default]
    All,
    /// All but those that provably run the same code on the same input on both sides.
    Changed,
}

/// In the order in which a run goes through them. An architecture is never `Reporting`.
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
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RunState {
    #[default]
    Waiting,
    Building,
    Measuring,
    Reporting,
    Finished,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct RunStatus {
    #[serde(serialize_with = "as_text")]
    pub run: RunId,
    pub suite: String,
    pub base_commit: String,
    pub head_commit: String,
    pub head_subject: String,
    pub origin: Origin,
    pub state: RunState,
    pub submitted_unix_ms: Millis,
    pub archs: Vec<ArchStatus>,
    pub problems: Vec<Problem>,
    pub notes: Vec<String>,
    /// For the rounds planned so far; cases in doubt can add more.
    pub seconds_left: Option<f64>,
    /// Set once the run is finished.
    pub exit_status: Option<ExitStatus>,
    /// How many cases have each verdict, for those that occur.
    pub verdicts: BTreeMap<Verdict, u64>,
    /// How long its invocations have held devices.
    pub device_seconds: f64,
    /// Empty for a side without one.
    pub base_variant: String,
    pub head_variant: String,
    /// What it is for, where that is not what its origin says.
    pub purpose: String,
    /// The known architectures that it left out, for lack of a device.
    pub absent_archs: Vec<String>,
    /// Why its report is not written yet, if something is in the way.
    pub report_delay: String,
}

impl RunStatus {
    /// This run, finished with no verdicts, since its report can never be written.
    pub fn without_report(mut self, cause: String) -> RunStatus {
        self.problems.push(Problem::new(ProblemKind::Incomplete, "", cause));
        let exit_status = Some(ExitStatus::Incomplete);
        RunStatus { state: RunState::Finished, exit_status, seconds_left: None, ..self }
    }

    /// Base and head, as [`sides`](crate::format::sides) writes them.
    pub fn sides(&self) -> [String; 2] {
        let variants = [self.base_variant.as_str(), self.head_variant.as_str()];
        crate::format::sides([&self.base_commit, &self.head_commit], variants)
    }
}

/// A run's number is a string in JSON.
pub(crate) fn as_text<S: Serializer>(run: &RunId, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(run)
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct ArchStatus {
    pub arch: String,
    pub state: RunState,
    /// What it waits for or is doing.
    pub detail: String,
    pub cases: u64,
    /// Rounds, summed over cases.
    pub rounds_done: u64,
    pub rounds_planned: u64,
    /// The last line that a build has printed, while one is under way.
    pub build_output: String,
    /// About how long it will go on waiting, or building.
    pub wait_seconds: Option<f64>,
}

/// Something that kept part of a run from happening.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    pub kind: ProblemKind,
    /// Empty if it concerns the whole run.
    pub arch: String,
    pub message: String,
    /// The end of the output that goes with it.
    pub log: String,
    /// Whether the run is incomplete because someone stopped it.
    #[serde(default)]
    pub cancelled: bool,
}

/// Where an architecture has several, the least says most about its commits.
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
    Deserialize,
    EnumString,
    IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ProblemKind {
    HeadDoesNotBuild,
    BaseDoesNotBuild,
    /// Cancelled, past its deadline, or without agents, which says nothing of the commits.
    #[default]
    Incomplete,
    /// The submission cannot be carried out, as when its filter matches nothing.
    BadInput,
}

impl Problem {
    pub fn new(kind: ProblemKind, arch: &str, message: impl Into<String>) -> Problem {
        Problem { kind, arch: arch.to_owned(), message: message.into(), ..Problem::default() }
    }

    /// `Head does not build on gfx942`
    pub fn title(&self) -> String {
        let what = match self.kind {
            ProblemKind::BadInput => "Bad input",
            ProblemKind::HeadDoesNotBuild => "Head does not build",
            ProblemKind::BaseDoesNotBuild => "Base does not build",
            ProblemKind::Incomplete => "Incomplete",
        };
        if self.arch.is_empty() { what.to_owned() } else { format!("{what} on {}", self.arch) }
    }

    /// What this problem, one of `all`, means for its run. A head that does not build is at fault
    /// only if base is not known to fail on the same architecture.
    pub fn exit_status(&self, all: &[Problem]) -> ExitStatus {
        let base_fails = |other: &Problem| {
            other.kind == ProblemKind::BaseDoesNotBuild && other.arch == self.arch
        };
        match self.kind {
            ProblemKind::BadInput => ExitStatus::BadInput,
            ProblemKind::HeadDoesNotBuild if !all.iter().any(base_fails) => ExitStatus::Failed,
            _ => ExitStatus::Incomplete,
        }
    }

    /// The title and the message, and under them the last lines of the log, unless the message
    /// quotes all of it.
    pub fn text(&self) -> String {
        let heading = crate::format::one_line(&format!("{}: {}", self.title(), self.message));
        if self.message.contains(self.log.trim()) {
            return heading;
        }
        heading + &crate::format::quoted_log(&self.log)
    }
}
