//! What one round of each case is expected to take on a platform, in seconds.

/// The guess for an average case before anything is measured.
const FIRST_GUESS: f64 = 0.2;
/// No shard is cut smaller than it takes to start its processes twice, or than this.
const LARGEST_FLOOR: f64 = 2.0;

pub struct Costs {
    /// The suite's own guesses, scaled to a mean of 1.
    weights: Vec<f64>,
    measured: Vec<Option<f64>>,
    /// Seconds for a weight of 1.
    scale: f64,
    /// The least time that any shard spent outside its samples: a bound on the start-up time.
    startup: f64,
}

impl Costs {
    /// A guess of 0 means that there is none.
    pub fn new(guesses: &[f64]) -> Costs {
        let usable = |guess: f64| guess.is_finite() && guess > 0.0;
        let given: Vec<f64> = guesses.iter().copied().filter(|&guess| usable(guess)).collect();
        let mean = given.iter().sum::<f64>() / given.len() as f64;
        Costs {
            weights: guesses.iter().map(|&g| if usable(g) { g / mean } else { 1.0 }).collect(),
            measured: vec![None; guesses.len()],
            scale: FIRST_GUESS,
            startup: f64::INFINITY,
        }
    }

    pub fn of(&self, case: usize) -> f64 {
        self.measured[case].unwrap_or(self.weights[case] * self.scale)
    }

    pub fn shard_floor(&self) -> f64 {
        if self.startup.is_finite() { (2.0 * self.startup).min(LARGEST_FLOOR) } else { 0.0 }
    }

    /// Learns from a shard that took `seconds`, given the sum of each case's samples. The time
    /// outside samples is known only for the shard as a whole, so its cases share it evenly.
    pub fn observe(&mut self, sampled: &[(usize, f64)], seconds: f64) {
        let in_samples: f64 = sampled.iter().map(|(_, time)| time).sum();
        let outside = (seconds - in_samples).max(0.0);
        self.startup = self.startup.min(outside);
        let each = (outside - self.shard_floor() / 4.0) / sampled.len() as f64;
        // Some harnesses report times that add up to more than the process took.
        let real = if in_samples > seconds { seconds / in_samples } else { 1.0 };
        for &(case, time) in sampled {
            self.measured[case] = Some((time * real + each).max(1e-4));
        }
        let weight: f64 = sampled.iter().map(|&(case, _)| self.weights[case]).sum();
        let shard = sampled.iter().map(|&(case, _)| self.of(case)).sum::<f64>();
        self.scale += (shard / weight - self.scale) * (sampled.len() as f64 / 16.0).min(0.5);
    }
}
