//! The shape of a series' noise. Real timings have several modes and far outliers, and a bell
//! curve would both miss small steps and misplace them.

const BUMPS: usize = 12;

/// A density made of bumps at the quantiles, each Student's t with three degrees of freedom.
pub struct Noise {
    /// Each bump's centre and the inverse of its width.
    bumps: [(f64, f64); BUMPS],
}

impl Noise {
    /// No bump is narrower than `finest`.
    pub fn of(mut values: Vec<f64>, finest: f64) -> Noise {
        values.sort_unstable_by(f64::total_cmp);
        let quantiles: [f64; BUMPS] =
            std::array::from_fn(|bump| values[(2 * bump + 1) * values.len() / (2 * BUMPS)]);
        let bumps = quantiles.map(|centre| {
            let mut distances = quantiles.map(|other| (other - centre).abs());
            distances.sort_unstable_by(f64::total_cmp);
            (centre, 1.0 / distances[BUMPS / 4].max(finest).max(1e-9))
        });
        Noise { bumps }
    }

    /// The log of the odds that `value` came from this noise moved by `from`, not by `to`.
    pub fn ln_odds(&self, value: f64, from: f64, to: f64) -> f64 {
        (self.density(value - from) / self.density(value - to)).ln()
    }

    /// Up to a constant.
    fn density(&self, value: f64) -> f64 {
        let bump = |&(centre, sharpness): &(f64, f64)| {
            let distance = (value - centre) * sharpness;
            let spread = 3.0 + distance * distance;
            sharpness / (spread * spread)
        };
        self.bumps.iter().map(bump).sum()
    }
}
