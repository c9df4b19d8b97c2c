//! How many samples a case takes. The rule sees only numbers.

use anyhow::Result;

use super::timer::{Batch, LARGEST_BATCH, Order};

/// Sampling stops when the median's 95% interval is within this share of it.
const PRECISION: f64 = 0.004;
/// However noisy a case is, it stops after this much device time, or this many samples.
const BUDGET_NS: f64 = 20e6;
const MOST_SAMPLES: usize = 160;
/// Samples that span less than this may all fall in one lull, and the clock's steps may make them equal.
const SHORTEST_SPAN_NS: f64 = 1e6;
/// Batches in a row without a hidden launch, after which exposed ones are taken as they are.
const PATIENCE: usize = 5;

#[derive(Debug)]
pub struct Samples {
    pub times_ns: Vec<f64>,
    /// Whether the times may include waits for the host.
    pub exposed: bool,
}

/// Warms up with one launch, then takes batches until there are [`enough`] samples.
pub fn sample(mut batch: impl FnMut(Order) -> Result<Batch>) -> Result<Samples> {
    let warm_up = batch(Order::ONE)?;
    let guess = warm_up.samples.iter().chain(&warm_up.exposed).sum::<f64>();
    let mut samples = Samples { times_ns: Vec::new(), exposed: false };
    let (mut fruitless, mut hold) = (0, 0);
    while !enough(&samples.times_ns) {
        let batch = batch(Order { count: next_batch(&samples.times_ns, guess), hold })?;
        if !batch.exposed.is_empty() {
            hold += 2;
        }
        fruitless = if batch.samples.is_empty() { fruitless + 1 } else { 0 };
        samples.exposed |= fruitless >= PATIENCE;
        samples.times_ns.extend(batch.samples);
        if samples.exposed {
            samples.times_ns.extend(batch.exposed);
        }
    }
    Ok(samples)
}

fn enough(samples: &[f64]) -> bool {
    let (count, span) = (samples.len(), samples.iter().sum::<f64>());
    let precise = count >= 2
        && (span >= SHORTEST_SPAN_NS || count >= LARGEST_BATCH)
        && half_width(samples) <= PRECISION * median(samples);
    precise || count >= MOST_SAMPLES || (count >= 3 && span >= BUDGET_NS)
}

/// At first enough for the shortest span, then half as many again, within the budget.
fn next_batch(samples: &[f64], guess_ns: f64) -> usize {
    let wanted = match samples.len() {
        0 => (1.2 * SHORTEST_SPAN_NS / guess_ns).max(2.0),
        count => (count as f64 / 2.0).min(BUDGET_NS / median(samples) - count as f64),
    };
    (wanted.ceil() as usize).clamp(1, LARGEST_BATCH)
}

pub fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
}

/// Half of the median's 95% interval, were the noise normal.
fn half_width(samples: &[f64]) -> f64 {
    /// Student's t for 1 to 7 degrees of freedom.
    const T: [f64; 7] = [12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36];
    /// A median's standard error over a mean's, and a standard deviation over a median deviation.
    const MEDIAN_ERROR: f64 = 1.2533;
    const MEDIAN_DEVIATION: f64 = 1.4826;
    let (count, middle) = (samples.len() as f64, median(samples));
    let deviations: Vec<f64> = samples.iter().map(|sample| (sample - middle).abs()).collect();
    let spread = match T.get(samples.len() - 2) {
        Some(t) => t * (deviations.iter().map(|d| d * d).sum::<f64>() / (count - 1.0)).sqrt(),
        // With more samples a stray one moves the median little, and should not prolong the case.
        None => (2.0 + 3.0 / count) * MEDIAN_DEVIATION * median(&deviations),
    };
    MEDIAN_ERROR * spread / count.sqrt()
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    /// Samples of a kernel whose times are near normal, with this relative deviation.
    fn simulate(time_ns: f64, noise: f64, seed: u64) -> Vec<f64> {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let mut draw =
            || time_ns * (1.0 + noise * (0..12).map(|_| random.random::<f64>() - 0.5).sum::<f64>());
        let batch = |Order { count, .. }| {
            Ok(Batch { samples: (0..count).map(|_| draw()).collect(), exposed: vec![] })
        };
        sample(batch).unwrap().times_ns
    }

    #[test]
    fn quiet_cases_stop_early_and_noisy_ones_within_the_budget() {
        assert_eq!(simulate(5e6, 0.0, 1).len(), 2);
        assert_eq!(simulate(100e3, 0.0, 1).len(), 12);
        assert_eq!(simulate(50e6, 0.1, 1).len(), 3);
        assert!(
            (MOST_SAMPLES..MOST_SAMPLES + LARGEST_BATCH).contains(&simulate(5e3, 0.1, 1).len())
        );
        assert!(simulate(1e6, 0.1, 1).iter().sum::<f64>() < BUDGET_NS + 2e6);
    }

    #[test]
    fn the_median_is_steady_when_samples_vary_by_a_percent() {
        let errors =
            (0..200).map(|seed| (median(&simulate(100e3, 0.01, seed)) / 100e3 - 1.0).powi(2));
        let deviation = (errors.sum::<f64>() / 200.0).sqrt();
        assert!(deviation < 0.003, "{deviation}");
    }

    #[test]
    fn exposed_launches_count_only_when_none_can_be_hidden() {
        let mixed = sample(|Order { count, .. }| {
            Ok(Batch { samples: vec![1e6; count], exposed: vec![9e6] })
        });
        assert_eq!(
            format!("{:?}", mixed.unwrap()),
            "Samples { times_ns: [1000000.0, 1000000.0], exposed: false }"
        );
        let never =
            sample(|Order { count, .. }| Ok(Batch { samples: vec![], exposed: vec![9e6; count] }))
                .unwrap();
        assert!(never.exposed && never.times_ns == [9e6, 9e6]);
    }
}
