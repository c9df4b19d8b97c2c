//! What the rounds say about one case on one platform.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Regressed,
    Improved,
    /// A change as large as the resolution is ruled out.
    Unchanged,
    Inconclusive,
    /// Wrong, failed, crashed or hung at head.
    Broken,
    Fixed,
    New,
    Removed,
    Unsupported,
}

impl Verdict {
    pub const ALL: [Verdict; 9] = [
        Verdict::Regressed,
        Verdict::Improved,
        Verdict::Unchanged,
        Verdict::Inconclusive,
        Verdict::Broken,
        Verdict::Fixed,
        Verdict::New,
        Verdict::Removed,
        Verdict::Unsupported,
    ];

    /// The spelling in columns, JSON and reports.
    pub fn name(self) -> &'static str {
        match self {
            Verdict::Regressed => "regressed",
            Verdict::Improved => "improved",
            Verdict::Unchanged => "unchanged",
            Verdict::Inconclusive => "inconclusive",
            Verdict::Broken => "broken",
            Verdict::Fixed => "fixed",
            Verdict::New => "new",
            Verdict::Removed => "removed",
            Verdict::Unsupported => "unsupported",
        }
    }

    pub fn from_name(name: &str) -> Option<Verdict> {
        Verdict::ALL.into_iter().find(|verdict| verdict.name() == name)
    }
}

/// A verdict with the figures behind it.
#[derive(Clone, Debug, PartialEq)]
pub struct VerdictRow {
    /// An index into [`RunData::cases`](crate::model::RunData::cases).
    pub case: usize,
    pub verdict: Verdict,
    pub reason: String,
    /// Head time / base time - 1.
    pub change: Option<f64>,
    /// An interval of [`COVERAGE`](crate::rule::COVERAGE) for the change. Absent with too few rounds.
    pub change_low: Option<f64>,
    pub change_high: Option<f64>,
    /// The median over each side's invocations.
    pub base_ns: Option<f64>,
    pub head_ns: Option<f64>,
    /// Rounds that count. Zero for a case that was never run.
    pub rounds: u32,
    /// Whether base failed too: then `broken` is not the head commit's doing.
    pub broken_in_base: bool,
}

impl VerdictRow {
    /// Whether the case regressed or newly broke.
    pub fn fails_run(&self) -> bool {
        self.verdict == Verdict::Regressed
            || self.verdict == Verdict::Broken && !self.broken_in_base
    }
}
