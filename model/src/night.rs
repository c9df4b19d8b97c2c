//! A night's runs, and what they found.

use serde::Serialize;
use strum::{Display, EnumString, IntoStaticStr};

use crate::{Culprit, Effect, ExitStatus, Millis, RunId, Verdict, format::percent};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Display, EnumString, IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum NightState {
    #[default]
    Measuring,
    Bisecting,
    Finished,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Night {
    pub night: u64,
    pub suite: String,
    /// Empty for a night that could not start.
    pub head_commit: String,
    pub started_unix_ms: Millis,
    pub state: NightState,
    /// The tip against each architecture's last nightly commit. The first has the night's report.
    pub runs: Vec<RunId>,
    /// The tip against the last good commits of open findings.
    pub rechecks: Vec<RunId>,
    pub bisections: Vec<u64>,
    /// The architectures for which the tip does not build.
    pub unbuildable: Vec<String>,
    /// Counts of findings: opened and closed by this night, and open after it.
    pub opened: u32,
    pub closed: u32,
    pub open: u32,
    pub culprits: Vec<Culprit>,
    pub notes: Vec<String>,
    /// Set once the night is finished.
    pub exit_status: Option<ExitStatus>,
    /// Empty without a webhook; else `pending`, `delivered`, or how the last attempt failed.
    pub webhook: String,
}

impl Night {
    pub const WEBHOOK_PENDING: &str = "pending";
    pub const WEBHOOK_DELIVERED: &str = "delivered";
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Display, EnumString, IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum FindingState {
    #[default]
    Open,
    Fixed,
    /// The case is gone.
    Removed,
    Accepted,
}

/// A case that a night found worse on a platform.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Finding {
    pub finding: u64,
    pub suite: String,
    /// As the night found it.
    pub effect: Effect,
    pub size: Option<u64>,
    pub seed: Option<u32>,
    pub night: u64,
    /// What that night compared.
    pub base_commit: String,
    pub head_commit: String,
    /// What each later night compares its tip with.
    pub good_commit: String,
    /// Each a [`Culprit::name`].
    pub culprits: Vec<String>,
    pub state: FindingState,
    /// Why it was accepted.
    pub reason: String,
    /// The last run that measured it, and what that said.
    pub last_run: RunId,
    pub last_verdict: Verdict,
    pub last_change: Option<f64>,
    pub opened_unix_ms: Millis,
    pub closed_unix_ms: Option<Millis>,
    /// If a waiver accepted it: the commits that brought the waived change in.
    pub waived_commits: Vec<String>,
}

impl Finding {
    /// `regressed +4.0%`
    pub fn last_text(&self) -> String {
        match self.last_change {
            Some(change) => format!("{} {}", self.last_verdict, percent(change)),
            None => self.last_verdict.to_string(),
        }
    }
}

/// When a suite's nights start.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Schedule {
    pub suite: String,
    /// A cron expression.
    pub schedule: String,
    pub time_zone: String,
    /// In the past while a night is owed. Absent if the schedule names no further time.
    pub due_unix_ms: Option<Millis>,
    /// What came of the last time that was due, or of a later start by hand.
    pub last: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct NightList {
    pub schedules: Vec<Schedule>,
    /// Newest first.
    pub nights: Vec<Night>,
}
