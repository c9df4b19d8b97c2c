//! Splits a platform's false-alarm budget among its cases (weighted Bonferroni), and each case's among
//! its looks (alpha spending). A *sweep* is a run of first rounds that all have the same sign.
//!
//! The split depends only on the sizes of the rounds' log ratios. Where nothing changed, the coin
//! flips decide their signs and not their sizes, so no split can favour a false alarm.

use super::{
    Evidence, FIRST_LOOK, sign_flip,
    timing::{LAST_OPTIONAL_LOOK, SUSPECT_CAP},
};

/// Later looks each have half as many rounds again.
const EARLY_LOOKS: [u32; 6] = [FIRST_LOOK, 7, 10, 14, 20, 30];
/// Before this look, little but a clean sweep could be significant.
const FIRST_TEST: u32 = 14;
/// The weight of a case whose sides hardly differ, against 1 for one that may have changed.
const LEAST_WEIGHT: f64 = 0.01;
/// A case whose sides differ by this much in all of its first rounds has [`LARGE_WEIGHT`].
const LARGE_RATIO: f64 = 0.05;
const LARGE_WEIGHT: f64 = 8.0;
/// The part of a case's level that goes to a clean sweep of its first rounds.
const SWEEP_PART: f64 = 0.1;
const LARGE_SWEEP_PART: f64 = 0.5;
/// The part of the rest that is kept for the look at the cap, where the subtlest changes end up.
const LAST_LOOK_PART: f64 = 0.85;
/// Where a policy sets no cap, this part comes out of that one, for the optional looks past it.
const OPTIONAL_LOOKS_PART: f64 = 0.15;

pub(super) fn next_look(rounds: u32) -> u32 {
    looks().find(|&look| look > rounds).unwrap_or(u32::MAX)
}

fn looks() -> impl Iterator<Item = u32> {
    let [early @ .., last] = EARLY_LOOKS;
    early.into_iter().chain(std::iter::successors(Some(last), |look| look.checked_add(look / 2)))
}

/// One case's part of the budget, in each direction.
pub(super) struct Budget {
    pub level: f64,
    pub cap: u32,
    /// Whether optional rounds may go past the cap.
    pub is_open_ended: bool,
    /// This many first rounds, all on one side, are significant.
    pub sweep: u32,
    /// What the sweep leaves of the level.
    for_looks: f64,
}

pub(super) fn split(cases: &[Evidence], level: f64) -> Vec<Budget> {
    let weights: Vec<f64> = cases.iter().map(weight).collect();
    let total: f64 = weights.iter().sum();
    let budget = |(case, &weight): (&Evidence, &f64)| {
        let sweep_part = if weight == LARGE_WEIGHT { LARGE_SWEEP_PART } else { SWEEP_PART };
        Budget::new(level * weight / total, sweep_part, case.policy.max_rounds)
    };
    cases.iter().zip(&weights).map(budget).collect()
}

fn weight(case: &Evidence) -> f64 {
    let first = &case.rounds[..case.rounds.len().min(FIRST_LOOK as usize)];
    let sizes = || first.iter().map(|pair| pair.log_ratio().abs());
    if first.is_empty() {
        LEAST_WEIGHT
    } else if sizes().all(|size| size >= LARGE_RATIO.max(case.policy.smallest_effect)) {
        LARGE_WEIGHT
    } else {
        let typical = sizes().sum::<f64>() / first.len() as f64;
        let telling = (2.0 * case.policy.smallest_effect).max(f64::MIN_POSITIVE);
        (typical / telling).powi(2).clamp(LEAST_WEIGHT, 1.0)
    }
}

fn chance_of_sweep(rounds: u32) -> f64 {
    (-f64::from(rounds)).exp2()
}

impl Budget {
    fn new(level: f64, sweep_part: f64, max_rounds: Option<u32>) -> Budget {
        let cap = max_rounds.unwrap_or(SUSPECT_CAP).max(1);
        let sweep = (-(level * sweep_part).log2()).ceil() as u32;
        let for_looks = if sweep < cap { level * (1.0 - sweep_part) } else { level };
        Budget { level, cap, is_open_ended: max_rounds.is_none(), sweep, for_looks }
    }

    /// Whether the cap allows enough coin flips to reach the level at all.
    pub fn sign_flips_can_decide(&self) -> bool {
        chance_of_sweep(self.cap) <= self.level
    }

    /// Whether the log ratios lean to the positive side more than coin flips can explain.
    pub fn is_significant(&self, ratios: &[f64]) -> bool {
        let first = |rounds: u32| ratios.get(..rounds as usize);
        let swept = first(self.sweep).is_some_and(|first| first.iter().all(|&d| d > 0.0));
        swept
            || self.levels().any(|(look, level)| {
                first(look).is_some_and(|first| sign_flip::p_value(first) <= level)
            })
    }

    /// Each look with its level. With the sweep's chance, they sum to at most the case's level.
    fn levels(&self) -> impl Iterator<Item = (u32, f64)> {
        let left = self.for_looks;
        let before_cap =
            || looks().skip_while(|&look| look < FIRST_TEST).take_while(|&look| look < self.cap);
        let (each, last) = match before_cap().count() {
            0 => (0.0, left),
            count => (left * (1.0 - LAST_LOOK_PART) / count as f64, left * LAST_LOOK_PART),
        };
        let (reserved, end) = match self.is_open_ended {
            true => (left * OPTIONAL_LOOKS_PART, LAST_OPTIONAL_LOOK),
            false => (0.0, 0),
        };
        let past_cap =
            move || looks().take_while(move |&look| look <= end).filter(|&look| look > self.cap);
        let each_past = reserved / past_cap().count().max(1) as f64;
        (before_cap().map(move |look| (look, each)))
            .chain([(self.cap, last - reserved)])
            .chain(past_cap().map(move |look| (look, each_past)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_sign_patterns_together_stay_within_the_level() {
        let sizes = [3., 1., 4., 1., 5., 9., 2., 6., 5., 3., 5., 80., 0., 7., 9.];
        for (level, sweep_part, cap) in
            [(0.008, 0.5, 15), (0.05, 0.1, 12), (0.002, 0.1, 12), (0.03, 0.5, 11)]
        {
            let budget = Budget::new(level, sweep_part, Some(cap));
            let alarms = (0..1u32 << cap).filter(|signs| {
                let signed =
                    |i: u32| sizes[i as usize] * if signs >> i & 1 == 1 { 1.0 } else { -1.0 };
                budget.is_significant(&(0..cap).map(signed).collect::<Vec<_>>())
            });
            let chance = alarms.count() as f64 * chance_of_sweep(cap);
            assert!(level / 3.0 < chance && chance <= level, "{chance} for a level of {level}");
        }
    }

    #[test]
    fn the_optional_looks_are_paid_for_out_of_the_same_level() {
        let budget = Budget::new(0.001, 0.1, None);
        let spent: f64 = budget.levels().map(|(_, level)| level).sum();
        assert!(spent + chance_of_sweep(budget.sweep) <= budget.level);
        assert_eq!(budget.levels().last().map(|(look, _)| look), Some(LAST_OPTIONAL_LOOK));
        let capped = Budget::new(0.001, 0.1, Some(100));
        assert_eq!(capped.levels().last().map(|(look, _)| look), Some(100));
    }
}
