//! Numbers that a case has besides its time: its counters, and its kernels' resources.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr};

use crate::{Status, Verdict, format::figure};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, EnumString, IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Better {
    #[default]
    Lower,
    Higher,
}

/// A counter or a kernel's resource that fails a run if it gets worse.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Metric {
    pub name: String,
    pub better: Better,
    /// How much worse it may get. 0.05 is 5%.
    pub tolerance: f64,
}

impl Metric {
    /// How much worse head is, as a part of base; negative if it is better. Any move away from zero
    /// counts as 100%.
    pub fn worsening(&self, base: f64, head: f64) -> f64 {
        let rise = match head - base {
            0.0 => 0.0,
            rise if base == 0.0 => rise.signum(),
            rise => rise / base.abs(),
        };
        if self.better == Better::Lower { rise } else { -rise }
    }

    /// For values that have no noise. No tolerance covers a move away from zero.
    pub fn compare_exactly(&self, base: f64, head: f64) -> Verdict {
        let worsening = self.worsening(base, head);
        // The margin keeps rounding from failing a change of exactly the tolerance.
        if worsening == 0.0 || (base != 0.0 && worsening.abs() <= self.tolerance * (1.0 + 1e-9)) {
            Verdict::Unchanged
        } else if worsening > 0.0 {
            Verdict::Regressed
        } else {
            Verdict::Improved
        }
    }
}

/// A metric of a case on a platform. JSON and parquet use these names.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct MetricRow {
    /// An index into the run's cases.
    #[serde(skip)]
    pub case: usize,
    pub metric: String,
    /// For a counter, the median of the side's invocations.
    pub base: Option<f64>,
    pub head: Option<f64>,
    /// Head / base - 1. Absent where base is zero and head is not.
    pub change: Option<f64>,
    /// Absent for a counter that the suite does not gate.
    pub verdict: Option<Verdict>,
    /// Whether the sides differ by more than their own invocations do.
    pub differs: bool,
    /// For a resource: the kernel whose values these are.
    pub kernel: Option<String>,
}

impl MetricRow {
    pub fn new(case: usize, metric: &str, base: Option<f64>, head: Option<f64>) -> MetricRow {
        let change = base.zip(head).map(|(base, head)| match head - base {
            0.0 => 0.0,
            rise => rise / base.abs(),
        });
        let change = change.filter(|change| change.is_finite());
        MetricRow { case, metric: metric.to_owned(), base, head, change, ..MetricRow::default() }
    }

    /// `spills 0 to 12 in scan_kernel`
    pub fn text(&self) -> String {
        let [base, head] = [self.base, self.head].map(|value| value.map_or("none".into(), figure));
        let place = self.kernel.as_ref().map(|kernel| format!(" in {kernel}"));
        format!("{} {base} to {head}{}", self.metric, place.unwrap_or_default())
    }
}

/// The detail of this name, if the case ended well and the detail is a finite number.
pub fn counter(status: Status, details: &BTreeMap<String, String>, name: &str) -> Option<f64> {
    let value: f64 = details.get(name)?.trim().parse().ok()?;
    (status == Status::Ok && value.is_finite()).then_some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exact_values_are_held_to_the_tolerance_in_the_worse_direction() {
        use {Better::*, Verdict::*};
        for (better, tolerance, base, head, verdict) in [
            (Lower, 0.0, 1e9, 1e9 + 1.0, Regressed),
            (Lower, 0.0, 0.0, 0.0, Unchanged),
            (Lower, 0.1, 30.0, 33.0, Unchanged),
            (Lower, 0.1, 30.0, 34.0, Regressed),
            (Lower, 5.0, 0.0, 1.0, Regressed),
            (Lower, 0.0, -4.0, -3.0, Regressed),
            (Higher, 0.0, 1.0, 0.75, Regressed),
            (Higher, 0.0, 0.0, 2.0, Improved),
        ] {
            let metric = Metric { name: "n".into(), better, tolerance };
            assert_eq!(metric.compare_exactly(base, head), verdict, "{metric:?} {base} {head}");
        }
    }
}
