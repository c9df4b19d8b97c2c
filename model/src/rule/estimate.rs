//! Robust estimates of a time and of a change, and their intervals.

use std::{array, sync::OnceLock};

use statrs::distribution::{ContinuousCDF, StudentsT};

use super::{COVERAGE, Pair};
use crate::stats::{median, quantile, sorted};

/// A value is an outlier when it is further from the median than both of these: a number of robust
/// standard deviations, and a log ratio.
const OUTLIER_DEVIATIONS: f64 = 3.0;
const OUTLIER_RATIO: f64 = 0.04;
/// The standard deviation of normal noise, in median absolute deviations.
const DEVIATION_PER_MAD: f64 = 1.4826;
/// No device repeats itself better than this, however well a few rounds happen to agree.
const LEAST_DEVIATION: f64 = 0.001;
/// A gap between samples that is wider than both of these leads to an outlier, and is no tick.
const COARSEST_TICK_NS: f64 = 2500.0;
const COARSEST_TICK_RATIO: f64 = 0.02;
/// Quantiles for more degrees of freedom hardly differ, and are smaller.
const MOST_FREEDOM: usize = 200;

/// The time of an invocation: the median of its positive, finite samples.
///
/// Where samples tie with the median, those above and below it move it by a fraction of the timer's
/// tick, so that a coarse timer still shows a change smaller than its tick.
pub fn invocation_time(samples_ns: &[f64]) -> Option<f64> {
    let samples = usable(samples_ns);
    let middle = quantile(&samples, 0.5)?;
    let below = samples.partition_point(|&sample| sample < middle);
    let above = samples.len() - samples.partition_point(|&sample| sample <= middle);
    let coarsest = f64::max(COARSEST_TICK_NS, COARSEST_TICK_RATIO * middle).min(middle);
    let tick = smallest_gap(&samples).filter(|&gap| gap <= coarsest).unwrap_or(0.0);
    Some(middle + tick * (above as f64 - below as f64) / samples.len() as f64)
}

/// The interquartile range of an invocation's samples, as a log ratio.
pub fn invocation_spread(samples_ns: &[f64]) -> Option<f64> {
    let samples = usable(samples_ns);
    Some((quantile(&samples, 0.75)? / quantile(&samples, 0.25)?).ln())
}

fn usable(samples_ns: &[f64]) -> Vec<f64> {
    sorted(samples_ns.iter().copied().filter(|sample| sample.is_finite() && *sample > 0.0))
}

fn smallest_gap(sorted: &[f64]) -> Option<f64> {
    sorted.windows(2).map(|pair| pair[1] - pair[0]).filter(|&gap| gap > 0.0).min_by(f64::total_cmp)
}

/// The variance that rounding adds to one side's log times, if they tie as a coarse timer's do.
fn rounding_variance(logs: impl IntoIterator<Item = f64>) -> f64 {
    let logs = sorted(logs);
    let tied = logs.windows(2).any(|pair| pair[0] == pair[1]);
    // A gap wider than this is an outlier, not a tick.
    let tick = smallest_gap(&logs).filter(|&gap| tied && gap < 0.25).unwrap_or(0.0);
    tick * tick / 12.0
}

/// A kind of look, which sets the chance of missing that each end of an interval is given.
#[derive(Clone, Copy)]
pub(super) enum Look {
    /// One of the six looks up to 30 rounds. As in Pocock's design, successive looks share most of
    /// their rounds, so all of them together miss less often than the sum of their chances.
    Early,
    Late,
    Only,
}

impl Look {
    fn quantile(self, freedom: f64) -> f64 {
        static TABLE: OnceLock<[[OnceLock<f64>; MOST_FREEDOM]; 3]> = OnceLock::new();
        let chance = match self {
            Look::Early => 0.0115,
            Look::Late => 0.001,
            Look::Only => 0.025,
        };
        let table = TABLE.get_or_init(|| array::from_fn(|_| array::from_fn(|_| OnceLock::new())));
        let freedom = (freedom as usize).clamp(1, MOST_FREEDOM);
        *table[self as usize][freedom - 1]
            .get_or_init(|| student(freedom as f64).inverse_cdf(1.0 - chance))
    }
}

/// An interval of [`COVERAGE`] for a mean of log ratios that is looked at once, as changes.
pub fn interval_of_mean(centre: f64, error: f64, freedom: f64) -> (f64, f64) {
    let half = student(freedom).inverse_cdf((1.0 + COVERAGE) / 2.0) * error;
    ((centre - half).exp_m1(), (centre + half).exp_m1())
}

fn student(freedom: f64) -> StudentsT {
    StudentsT::new(0.0, 1.0, freedom.max(1.0)).expect("the degrees of freedom are positive")
}

/// A mean of logarithms, with its standard error.
#[derive(Clone, Copy, Debug)]
pub(super) struct Estimate {
    pub centre: f64,
    pub error: f64,
    pub count: u32,
    freedom: f64,
}

impl Estimate {
    /// Of the log ratio. `None` with fewer than two rounds.
    pub fn of_rounds(rounds: &[Pair]) -> Option<Estimate> {
        let rounding = rounding_variance(rounds.iter().map(|pair| pair.base_ns.ln()))
            + rounding_variance(rounds.iter().map(|pair| pair.head_ns.ln()));
        Estimate::of(&rounds.iter().map(Pair::log_ratio).collect::<Vec<_>>(), rounding)
    }

    /// Of the log ratio of two independent sets of times, by Welch's method.
    pub fn of_sides(base_ns: &[f64], head_ns: &[f64]) -> Option<Estimate> {
        let side = |times: &[f64]| {
            let logs: Vec<f64> = times.iter().map(|time| time.ln()).collect();
            Estimate::of(&logs, rounding_variance(logs.iter().copied()))
        };
        let (base, head) = (side(base_ns)?, side(head_ns)?);
        let error = base.error.hypot(head.error);
        Some(Estimate {
            centre: head.centre - base.centre,
            error,
            count: base.count.min(head.count),
            freedom: error.powi(4)
                / (base.error.powi(4) / base.freedom + head.error.powi(4) / head.freedom),
        })
    }

    /// The mean with outliers pulled in, and Huber's standard error for it. With no outliers, these
    /// are the plain mean and its standard error.
    fn of(values: &[f64], least_variance: f64) -> Option<Estimate> {
        if values.len() < 2 {
            return None;
        }
        let count = values.len() as f64;
        let middle = median(values.iter().copied());
        let deviation =
            DEVIATION_PER_MAD * median(values.iter().map(|value| (value - middle).abs()));
        let reach = (OUTLIER_DEVIATIONS * deviation).max(OUTLIER_RATIO);
        let inliers = values.iter().filter(|value| (*value - middle).abs() <= reach).count() as f64;
        let offsets = || values.iter().map(|value| (value - middle).clamp(-reach, reach));
        let offset = offsets().sum::<f64>() / count;
        let variance = offsets().map(|value| (value - offset).powi(2)).sum::<f64>() / (count - 1.0);
        let variance = variance.max(least_variance).max(LEAST_DEVIATION.powi(2));
        Some(Estimate {
            centre: middle + offset,
            error: (variance / count).sqrt() * count / inliers,
            count: values.len() as u32,
            freedom: (inliers - 1.0).max(1.0),
        })
    }

    /// The estimate if further rounds are like those so far.
    pub fn projected_to(&self, count: u32) -> Estimate {
        let growth = f64::from(count) / f64::from(self.count);
        Estimate {
            error: self.error / growth.sqrt(),
            count,
            freedom: f64::from(count) - 1.0,
            ..*self
        }
    }

    pub fn half_width(&self, look: Look) -> f64 {
        look.quantile(self.freedom) * self.error
    }

    /// As changes, not logarithms.
    pub fn interval(&self, look: Look) -> (f64, f64) {
        let half = self.half_width(look);
        ((self.centre - half).exp_m1(), (self.centre + half).exp_m1())
    }

    /// The one-sided chance of a centre this far from zero, if the truth is no further than `margin`.
    pub fn tail_beyond(&self, margin: f64) -> f64 {
        student(self.freedom).sf((self.centre.abs() - margin) / self.error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_invocation_takes_its_median() {
        assert_eq!(invocation_time(&[3.0, 900.0, 1.8]), Some(3.0));
        assert_eq!(invocation_time(&[4.0, 1.0, 2.0, 3.0]), Some(2.5));
        assert_eq!(invocation_time(&[f64::NAN, 0.0, -1.0, f64::INFINITY, 7.0]), Some(7.0));
        assert_eq!(invocation_time(&[f64::NAN, 0.0]), None);
        assert_eq!(invocation_time(&[100.0, 100.0, 100.0, 9000.0]), Some(100.0));
    }

    #[test]
    fn tied_samples_show_a_fraction_of_a_tick() {
        assert_eq!(invocation_time(&[1000.0, 1000.0, 1000.0, 1100.0]), Some(1025.0));
        assert_eq!(invocation_time(&[1000.0, 1000.0, 1000.0, 1100.0, 9000.0]), Some(1040.0));
    }

    #[test]
    fn the_gap_to_an_outlier_is_no_tick() {
        assert_eq!(invocation_time(&[1e6, 1e6, 2e6]), Some(1e6));
        assert_eq!(invocation_time(&[1e5, 1e5, 1e5, 1e5, 1.5e5]), Some(1e5));
    }

    #[test]
    fn without_outliers_the_interval_is_students() {
        // Mean 0.02, standard deviation 0.015811, t(0.975, 4) = 2.7764.
        let estimate = Estimate::of(&[0.0, 0.01, 0.02, 0.03, 0.04], 0.0).unwrap();
        assert!((estimate.centre - 0.02).abs() < 1e-12);
        assert!((estimate.half_width(Look::Only) - 0.019632).abs() < 1e-6);
    }

    #[test]
    fn tied_rounds_are_no_more_exact_than_the_tick() {
        let pair = |ns| Pair { base_ns: ns, head_ns: ns };
        let rounds = [pair(1000.0), pair(1000.0), pair(1100.0), pair(1000.0), pair(1000.0)];
        assert!(Estimate::of_rounds(&rounds).unwrap().half_width(Look::Early) > 0.02);
    }
}
