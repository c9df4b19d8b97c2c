//! The rules that ours is set beside. Other systems' are written from their documentation.

use primfleet_analysis::rule::invocation_time;
use statrs::{
    distribution::{ContinuousCDF, Normal, StudentsT},
    statistics::{Data, OrderStatistics, Statistics},
};

use crate::files;

/// One case's samples, by invocation. The nth invocations of the sides form a round.
pub struct Sides {
    pub base: Vec<Vec<f64>>,
    pub head: Vec<Vec<f64>>,
}

/// For each case: whether it is called slower, and the rounds that this took.
type Rule = fn(&[Sides]) -> Vec<(bool, usize)>;

pub const RULES: [(&str, Rule); 9] = [
    ("primfleet, one file a side", |cases| files::compare(cases, 1)),
    ("primfleet, 3 files a side", |cases| files::compare(cases, 3)),
    ("primfleet, 10 files a side", |cases| files::compare(cases, 10)),
    ("rocPRIM's CI: worse by 2%", |cases| each(cases, 1, worse_by_two_percent)),
    ("NVBench legacy", |cases| each(cases, 1, beyond_the_smaller_deviation)),
    ("Google Benchmark's U test", |cases| each(cases, 5, mann_whitney)),
    ("NVBench robust, gap only", |cases| each(cases, 5, interval_gap)),
    ("t test, Benjamini-Hochberg", welch_with_false_discovery_rate),
    ("Sequential paired t, Bonferroni", sequential_paired_t),
];

/// Applies a rule to the pooled samples of each case's first rounds.
fn each(
    cases: &[Sides],
    rounds: usize,
    slower: fn(Vec<f64>, Vec<f64>) -> bool,
) -> Vec<(bool, usize)> {
    cases
        .iter()
        .map(|case| (slower(case.base[..rounds].concat(), case.head[..rounds].concat()), rounds))
        .collect()
}

fn worse_by_two_percent(base: Vec<f64>, head: Vec<f64>) -> bool {
    Data::new(head).median() > 1.02 * Data::new(base).median()
}

fn beyond_the_smaller_deviation(base: Vec<f64>, head: Vec<f64>) -> bool {
    let noise = |samples: &[f64]| samples.std_dev() / samples.mean();
    noise(&base).min(noise(&head)) < head.mean() / base.mean() - 1.0
}

/// Two-sided at 0.05, by the normal approximation.
fn mann_whitney(base: Vec<f64>, head: Vec<f64>) -> bool {
    let wins = |h: &f64| base.iter().map(|b| i32::from(h > b) - i32::from(h < b)).sum::<i32>();
    let (m, n) = (base.len() as f64, head.len() as f64);
    let z =
        f64::from(head.iter().map(wins).sum::<i32>()) / 2.0 / (m * n * (m + n + 1.0) / 12.0).sqrt();
    Normal::standard().sf(z) < 0.025
}

fn interval_gap(base: Vec<f64>, head: Vec<f64>) -> bool {
    Statistics::min(head) >= 1.005 * Data::new(base).upper_quartile()
}

fn log_times(invocations: &[Vec<f64>]) -> Vec<f64> {
    invocations.iter().filter_map(|samples| invocation_time(samples)).map(f64::ln).collect()
}

fn upper_tail(t: f64, freedom: f64) -> f64 {
    StudentsT::new(0.0, 1.0, freedom)
        .map_or(1.0, |student| if t.is_nan() { 1.0 } else { student.sf(t) })
}

/// Ten invocations a side, two-sided, at a false discovery rate of 0.05.
fn welch_with_false_discovery_rate(cases: &[Sides]) -> Vec<(bool, usize)> {
    let test = |case: &Sides| {
        let (base, head) = (log_times(&case.base[..10]), log_times(&case.head[..10]));
        let (a, b) = ((&base).variance() / 10.0, (&head).variance() / 10.0);
        let t = (head.mean() - base.mean()) / (a + b).sqrt();
        (2.0 * upper_tail(t.abs(), 9.0 * (a + b).powi(2) / (a * a + b * b)), t > 0.0)
    };
    let tests: Vec<(f64, bool)> = cases.iter().map(test).collect();
    let mut chances: Vec<f64> = tests.iter().map(|test| test.0).collect();
    chances.sort_by(f64::total_cmp);
    let passes =
        |&(rank, &chance): &(usize, &f64)| chance <= 0.05 * (rank + 1) as f64 / cases.len() as f64;
    let limit = chances.iter().enumerate().rfind(passes).map_or(-1.0, |(_, &chance)| chance);
    tests.into_iter().map(|(chance, slower)| (slower && chance <= limit, 10)).collect()
}

/// 0.05 is split evenly over cases, looks and directions. A case stops once a 2% slowdown is ruled out.
fn sequential_paired_t(cases: &[Sides]) -> Vec<(bool, usize)> {
    const LOOKS: [usize; 5] = [5, 10, 15, 20, 30];
    let level = 0.025 / (LOOKS.len() * cases.len()) as f64;
    let test = |case: &Sides| {
        let ratios: Vec<f64> =
            log_times(&case.head).iter().zip(log_times(&case.base)).map(|(h, b)| h - b).collect();
        let stop = |rounds: usize| {
            let (seen, freedom) = (&ratios[..rounds], rounds as f64 - 1.0);
            let (mean, error) = (seen.mean(), seen.std_dev() / (rounds as f64).sqrt());
            let slower = upper_tail(mean / error, freedom) <= level;
            (slower || upper_tail((1.02f64.ln() - mean) / error, freedom) <= 0.005)
                .then_some((slower, rounds))
        };
        LOOKS.into_iter().find_map(stop).unwrap_or((false, 30))
    };
    cases.iter().map(test).collect()
}
