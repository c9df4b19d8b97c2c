//! A night's runs, and what they found.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use serde::Serialize;
use strum::{Display, EnumString, IntoStaticStr};

use crate::{
    Culprit, Effect, ExitStatus, Millis, RunId, Verdict,
    format::{change_range, count, list, percent},
};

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
    /// The tip against the references of cases that may have left them; and, after a change of
    /// toolchain, last night's artifact against the same commit rebuilt.
    pub reference_runs: Vec<RunId>,
}

impl Night {
    pub const WEBHOOK_PENDING: &str = "pending";
    pub const WEBHOOK_DELIVERED: &str = "delivered";

    /// How `Night 12 ...` goes on.
    pub fn outcome(&self) -> &'static str {
        match self.exit_status {
            None => "is under way",
            Some(ExitStatus::Passed) => "passed",
            _ if !self.unbuildable.is_empty() => "does not build",
            Some(ExitStatus::Failed) => "failed",
            _ => "is incomplete",
        }
    }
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
    /// The run that found it.
    pub run: RunId,
    /// One for each of `culprits`, without its cases.
    pub causes: Vec<Culprit>,
    /// Who last accepted it, or undid that.
    pub by: String,
    /// Set if later nights compare with this artifact, which an earlier toolchain built.
    pub good_artifact: String,
}

impl Finding {
    /// Whether a change in how the suite is built or run is to blame, as opposed to a commit.
    pub fn blames_toolchain(&self) -> bool {
        !self.good_artifact.is_empty()
    }

    /// `open`, or `accepted by ann: needed for a fix`.
    pub fn state_text(&self) -> String {
        let by = match (self.by.as_str(), self.state) {
            ("", _) | (_, FindingState::Fixed | FindingState::Removed) => String::new(),
            (by, FindingState::Open) => format!(" again, by {by}"),
            (by, FindingState::Accepted) => format!(" by {by}"),
        };
        let colon = if self.reason.is_empty() { "" } else { ": " };
        format!("{}{by}{colon}{}", self.state, self.reason)
    }

    /// Its causes; or, where bisection named none, the commits that its night compared.
    pub fn blamed(&self) -> Vec<Culprit> {
        if !self.causes.is_empty() {
            return self.causes.clone();
        }
        let (good_commit, commit) = (self.base_commit.clone(), self.head_commit.clone());
        vec![Culprit {
            good_commit,
            commit,
            reason: Culprit::NOT_BISECTED.into(),
            ..Culprit::default()
        }]
    }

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

/// Findings under each culprit that they have, the newest culprit first.
pub fn by_culprit<'a>(
    findings: impl IntoIterator<Item = &'a Finding>,
) -> Vec<(Culprit, Vec<&'a Finding>)> {
    let mut groups = BTreeMap::<String, (Culprit, Vec<&Finding>)>::new();
    for finding in findings {
        for culprit in finding.blamed() {
            groups.entry(culprit.name()).or_insert((culprit, Vec::new())).1.push(finding);
        }
    }
    let mut groups = Vec::from_iter(groups.into_values());
    for (_, findings) in &mut groups {
        findings.sort_by(|a, b| b.effect.severity().total_cmp(&a.effect.severity()));
    }
    groups.sort_by_key(|(_, findings)| Reverse(findings.iter().map(|it| it.finding).min()));
    groups
}

/// `3 cases on gfx942 and gfx90a, +4.0 to +9.1%`
pub fn extent(findings: &[&Finding]) -> String {
    let cases = BTreeSet::from_iter(findings.iter().map(|it| &it.effect.key.case));
    let archs = BTreeSet::from_iter(findings.iter().map(|it| &it.effect.key.platform.arch));
    let mut parts =
        vec![format!("{} on {}", count(cases.len(), "case"), list(&Vec::from_iter(archs), "and"))];
    parts.extend(change_range(findings.iter().filter_map(|it| it.effect.change)));
    if findings.iter().any(|it| it.effect.change.is_none()) {
        parts.push("broken".into());
    }
    parts.join(", ")
}
