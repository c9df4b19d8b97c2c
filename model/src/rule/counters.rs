//! Gated counters. One without noise is compared exactly, and any other as times are.

use super::{Pair, timing::Wanted};
use crate::{Better, Metric, Policy, Verdict};

/// A counter that takes one of two values at random passes for an exact one that changed in about one
/// of 4^n cases after n rounds. So an exact change must hold for this many.
const EXACT_ROUNDS: u32 = 15;

/// A gated counter of one case.
#[derive(Clone, Debug)]
pub struct CounterRounds<'a> {
    pub metric: &'a Metric,
    /// At base and at head, for each round in which both report it.
    pub values: Vec<(f64, f64)>,
}

/// Whether a side's values show no noise. A lone value shows that only by being a whole number.
pub fn is_exact(values: &[f64]) -> bool {
    match values {
        [] => false,
        [only] => only.fract() == 0.0,
        [first, rest @ ..] => rest.iter().all(|value| value == first),
    }
}

impl CounterRounds<'_> {
    /// The values as if they were times: positive, and larger at head if head is worse.
    ///
    /// If any is zero or negative, all are raised by one amount, which treats the sides alike.
    pub fn pairs(&self) -> Vec<Pair> {
        let all = || self.values.iter().flat_map(|&(base, head)| [base, head]);
        let least = all().fold(f64::INFINITY, f64::min);
        let typical = all().map(f64::abs).sum::<f64>() / (2 * self.values.len()) as f64;
        let raise = if least > 0.0 { 0.0 } else { typical.max(f64::MIN_POSITIVE) - least };
        let pair = |&(base, head): &(f64, f64)| match self.metric.better {
            Better::Lower => Pair { base_ns: base + raise, head_ns: head + raise },
            Better::Higher => Pair { base_ns: head + raise, head_ns: base + raise },
        };
        self.values.iter().map(pair).collect()
    }

    /// The case's policy, with a tolerance in place of the smallest effect.
    pub fn policy(&self, of_case: Policy) -> Policy {
        match self.metric.tolerance {
            0.0 => of_case,
            tolerance => Policy {
                smallest_effect: tolerance,
                resolution: of_case.resolution.max(2.0 * tolerance),
                ..of_case
            },
        }
    }

    /// Takes what the rule makes of [`Self::pairs`], and overrides that if the counter is exact.
    pub(super) fn assess(
        &self,
        policy: Policy,
        noisy: Verdict,
        wanted: Wanted,
    ) -> (Verdict, Wanted) {
        let (base, head): (Vec<f64>, Vec<f64>) = self.values.iter().copied().unzip();
        if !(is_exact(&base) && is_exact(&head)) {
            return (noisy, wanted);
        }
        let verdict = self.metric.compare_exactly(base[0], head[0]);
        let needed = match verdict {
            Verdict::Unchanged => 0,
            _ => EXACT_ROUNDS.min(policy.max_rounds.unwrap_or(u32::MAX)),
        };
        match self.values.len() as u32 {
            done if done < needed => (Verdict::Inconclusive, Wanted::exactly(needed)),
            done => (verdict, Wanted::exactly(done)),
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::{
        Status,
        rule::{CaseRounds, Round, Tally, assess},
    };

    /// The verdict of a case whose time is steady, once the rule wants no more rounds.
    fn verdict(better: Better, tolerance: f64, mut draw: impl FnMut() -> (f64, f64)) -> Verdict {
        let metric = Metric { name: "n".into(), better, tolerance };
        let side = Tally::of(Status::Ok, Some(1000.0), true);
        let mut counters = [CounterRounds { metric: &metric, values: Vec::new() }];
        loop {
            let rounds = vec![Round { base: side, head: side }; counters[0].values.len()];
            let case = CaseRounds {
                policy: Policy::default(),
                in_base: true,
                in_head: true,
                comparable: true,
                rounds: &rounds,
                counters: &counters,
            };
            let assessment = assess(&[case], 1.0).remove(0);
            if assessment.more_rounds == 0 {
                return assessment.counters[0].unwrap();
            }
            counters[0].values.extend((0..assessment.more_rounds).map(|_| draw()));
        }
    }

    #[test]
    fn an_exact_counter_fails_on_the_least_change() {
        assert_eq!(verdict(Better::Lower, 0.0, || (1e6, 1e6 + 1.0)), Verdict::Regressed);
        assert_eq!(verdict(Better::Lower, 0.0, || (0.0, 0.0)), Verdict::Unchanged);
        assert_eq!(verdict(Better::Higher, 0.0, || (0.0, 3.0)), Verdict::Improved);
    }

    #[test]
    fn a_noisy_counter_goes_by_the_rule() {
        let mut random = ChaCha8Rng::seed_from_u64(1);
        let mut with = |better, tolerance, factor: f64| {
            let mut noisy = || 100.0 + random.random_range(-1.0..1.0);
            verdict(better, tolerance, || (noisy(), factor * noisy()))
        };
        assert_eq!(with(Better::Lower, 0.0, 1.0), Verdict::Unchanged);
        assert_eq!(with(Better::Lower, 0.0, 1.05), Verdict::Regressed);
        assert_eq!(with(Better::Higher, 0.0, 0.95), Verdict::Regressed);
        assert_eq!(with(Better::Lower, 0.1, 1.05), Verdict::Unchanged);
    }

    #[test]
    fn a_counter_that_is_zero_or_one_at_random_seldom_fails() {
        let mut random = ChaCha8Rng::seed_from_u64(2);
        let mut coin = || f64::from(u8::from(random.random_bool(0.5)));
        let runs = (0..1000).map(|_| verdict(Better::Lower, 0.0, || (coin(), coin())));
        assert!(runs.filter(|&verdict| verdict == Verdict::Regressed).count() <= 8);
    }
}
