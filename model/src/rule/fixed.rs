//! Compares times from invocations that the rule did not schedule: result files, and two stored runs.
//! No coin ordered them, so significance rests on Student's t or on an allowance.

use super::{
    Basis, Pair, Timing,
    estimate::{Estimate, Look},
    timing::verdict,
};
use crate::{Policy, Verdict, stats::median};

/// How much two processes of the same code are assumed to differ at most, beyond the spread of
/// their samples, where there are too few of them to measure it.
pub const ALLOWANCE: f64 = 0.10;
/// How much the same code is assumed to drift at most between two runs.
pub const DRIFT: f64 = 0.02;

pub struct Test {
    pub policy: Policy,
    /// The case's chance of a false alarm, in each direction.
    pub level: f64,
    /// The typical interquartile range of an invocation's samples, as a log ratio.
    pub spread: f64,
}

impl Test {
    /// Files may have been made in turns, or one side after the other. The paired test suits the first
    /// and Welch's, with twice the degrees of freedom, the second, so each gets half of the level.
    pub fn paired(&self, rounds: &[Pair]) -> Timing {
        let ratios: Vec<f64> = rounds.iter().map(Pair::log_ratio).collect();
        let Some(range) = extremes(&ratios) else { return Timing::open(None) };
        let (base_ns, head_ns): (Vec<f64>, Vec<f64>) =
            rounds.iter().map(|pair| (pair.base_ns, pair.head_ns)).unzip();
        let estimates = [Estimate::of_rounds(rounds), Estimate::of_sides(&base_ns, &head_ns)];
        let measured = estimates
            .iter()
            .flatten()
            .map(|estimate| self.by_student(estimate, 0.0, self.level / 2.0));
        first_change(measured.chain([self.by_allowance(median(ratios), range)]))
    }

    pub fn unpaired(&self, base_ns: &[f64], head_ns: &[f64]) -> Timing {
        let (Some(base), Some(head)) = (extremes(base_ns), extremes(head_ns)) else {
            return Timing::open(None);
        };
        let centre = (median(head_ns.iter().copied()) / median(base_ns.iter().copied())).ln();
        let range = ((head.0 / base.1).ln(), (head.1 / base.0).ln());
        let estimate = Estimate::of_sides(base_ns, head_ns);
        let measured =
            estimate.iter().map(|estimate| self.by_student(estimate, DRIFT.ln_1p(), self.level));
        first_change(measured.chain([self.by_allowance(centre, range)]))
    }

    fn by_student(&self, estimate: &Estimate, margin: f64, level: f64) -> Timing {
        Timing::of(estimate, Look::Only, self.policy, Basis::Student, || {
            estimate.tail_beyond(margin) <= level
        })
    }

    /// Invocations that disagree widen the allowance by half of their range.
    fn by_allowance(&self, centre: f64, (least, most): (f64, f64)) -> Timing {
        let reach = ALLOWANCE.ln_1p() + self.spread + (most - least) / 2.0;
        let (change, low, high) =
            (centre.exp_m1(), (least - reach).exp_m1(), (most + reach).exp_m1());
        Timing {
            verdict: verdict(change, (low, high), self.policy, || low > 0.0 || high < 0.0),
            interval: Some((low, high)),
            basis: Basis::Allowance,
            ..Timing::open(Some(change))
        }
    }
}

/// The first result that shows a change, or else the first of all. Student's t can say little with two or
/// three invocations a side: without the allowance after it, they would find less than one does.
fn first_change(mut timings: impl Iterator<Item = Timing> + Clone) -> Timing {
    let changed =
        |timing: &Timing| matches!(timing.verdict, Verdict::Regressed | Verdict::Improved);
    timings.clone().find(changed).or_else(|| timings.next()).unwrap_or(Timing::open(None))
}

fn extremes(values: &[f64]) -> Option<(f64, f64)> {
    Some((values.iter().copied().reduce(f64::min)?, values.iter().copied().reduce(f64::max)?))
}
