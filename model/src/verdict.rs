//! What the rounds say about one case on one platform.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr};

/// In the order in which they matter to a reviewer. Every list of verdicts follows it.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    /// Wrong, failed, crashed or hung at head.
    Broken,
    Regressed,
    #[default]
    Inconclusive,
    Improved,
    Fixed,
    /// A change as large as the resolution is ruled out.
    Unchanged,
    New,
    Removed,
    Unsupported,
}

impl Verdict {
    pub const ALL: [Verdict; 9] = *<Self as strum::VariantArray>::VARIANTS.as_array().unwrap();

    /// The spelling in columns, JSON and reports.
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn from_name(name: &str) -> Option<Verdict> {
        name.parse().ok()
    }
}

/// A verdict with the figures behind it. JSON and parquet use these names.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct VerdictRow {
    /// An index into the run's cases.
    #[serde(skip)]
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
    /// Whether the case does not work at base: then `broken` is not the head commit's doing.
    pub broken_in_base: bool,
    /// Whether this row makes the exit status 1.
    pub fails_run: bool,
    /// How many of each side's processes failed in this case, those that were run again included.
    pub base_failures: u32,
    pub head_failures: u32,
    /// The reason of the waiver that covers this slowdown.
    pub waiver: Option<String>,
    pub muted: bool,
    /// Whether it got no rounds because both sides run the same code on the same input.
    pub same_code: bool,
    /// The gated metric that regressed most, unless the time regressed by more.
    pub metric: Option<String>,
    /// How much worse that metric got. See [`Metric::worsening`](crate::Metric::worsening).
    pub metric_change: Option<f64>,
    /// Whether any of its metrics, gated or not, differs between the sides.
    pub metrics_differ: bool,
}

impl VerdictRow {
    /// What a waiver is held to: the change of the metric, if one is named, or else of the time.
    pub fn worsening(&self) -> Option<f64> {
        self.metric_change.or(self.change)
    }

    /// Whether head has a time, or is known to need none.
    pub fn is_checked(&self) -> bool {
        self.head_ns.is_some() || self.same_code
    }

    /// Whether head is slower than base, broke the case, or skips it though base runs it. That fails
    /// the run unless it is waived or muted.
    pub fn is_worse(&self) -> bool {
        match self.verdict {
            Verdict::Regressed => true,
            Verdict::Broken => !self.broken_in_base,
            Verdict::Unsupported => self.base_ns.is_some(),
            _ => false,
        }
    }

    /// Whether the case failed at times, and its verdict does not say so.
    pub fn is_flaky(&self) -> bool {
        let told = matches!(self.verdict, Verdict::Broken | Verdict::Fixed | Verdict::Removed);
        self.base_failures + self.head_failures > 0 && !told
    }
}
