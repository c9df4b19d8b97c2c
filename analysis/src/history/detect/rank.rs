//! Whether two stretches of a series differ, judged by ranks, so that an outlier weighs no more
//! than any other point and the noise may have any shape.

use std::ops::Range;

use super::{SHORTEST_LEVEL, SMALLEST_STEP, noise::Noise};

/// Up to this many points on the smaller side, the normal tail is far too cautious.
const FEW: usize = 30;
/// Scores fitted to the noise are used only with this many points a side.
const MANY: usize = 10;
/// Brief excursions have this part of the false-alarm budget; lasting steps have the rest.
const EXCURSION_SHARE: f64 = 0.1;

/// The stretch of a series that differs most from the rest of it.
pub struct Split {
    pub inside: Range<usize>,
    /// The log of the chance that noise sets this very stretch so far apart.
    pub ln_tail: f64,
    /// The log of the number of stretches that were tried, in effect.
    pub ln_tries: f64,
}

impl Split {
    pub fn ln_p(&self) -> f64 {
        self.ln_tail + self.ln_tries
    }
}

/// Tries every lasting step, and excursions that come back, which no single cut would show.
pub fn best_split(values: &[f64]) -> Option<Split> {
    let n = values.len();
    if n < 2 * SHORTEST_LEVEL {
        return None;
    }
    let sums = rank_sums(values);
    let excess = |inside: &Range<usize>| (sums[inside.end] - sums[inside.start]).abs();
    let z = |inside: &Range<usize>| excess(inside) / deviation(inside.len(), n);
    let strongest = |a: &Range<usize>, b: &Range<usize>| z(a).total_cmp(&z(b));
    let split = |inside: Range<usize>, ln_tries| Split {
        ln_tail: ln_tail_of(values, &inside, excess(&inside)),
        inside,
        ln_tries,
    };

    // A short level cannot reach a high z however far it lies, so the ends are tried apart.
    let cuts = SHORTEST_LEVEL..=n - SHORTEST_LEVEL;
    let near_an_end = cuts.clone().filter(|&cut| cut.min(n - cut) <= 3 * SHORTEST_LEVEL);
    let steps = (cuts.map(|cut| cut..n).max_by(strongest).into_iter())
        .chain(near_an_end.map(|cut| cut..n))
        .map(|inside| split(inside, ln_cuts_tried(n) - (1.0 - EXCURSION_SHARE).ln()));

    let scores = fitted_scores(values);
    let fitted = (MANY..=n.saturating_sub(MANY))
        .map(|cut| (cut, scores.z(cut)))
        .max_by(|a, b| a.1.total_cmp(&b.1));
    let fitted = fitted.map(|(cut, z)| Split {
        inside: cut..n,
        ln_tail: ln_normal_tail(z) + 2f64.ln(),
        ln_tries: ln_cuts_tried(n),
    });

    let lengths = std::iter::successors(Some(SHORTEST_LEVEL), |length| Some(length + length / 3));
    let excursions =
        lengths.take_while(|length| length + 2 * SHORTEST_LEVEL <= n).filter_map(|length| {
            let starts = SHORTEST_LEVEL..=n - SHORTEST_LEVEL - length;
            let found = starts
                .map(|start| start..start + length)
                .max_by(|a, b| excess(a).total_cmp(&excess(b)))?;
            Some(split(found, (4.0 * n as f64 / EXCURSION_SHARE).ln()))
        });
    steps.chain(fitted).chain(excursions).min_by(|a, b| a.ln_p().total_cmp(&b.ln_p()))
}

/// The log of the chance that noise sets the points from `cut` on so far from those before.
pub fn ln_tail_at(values: &[f64], cut: usize) -> f64 {
    let by_ranks = ln_tail_of(values, &(cut..values.len()), rank_sums(values)[cut].abs());
    if cut.min(values.len() - cut) < MANY {
        return by_ranks;
    }
    by_ranks.min(ln_normal_tail(fitted_scores(values).z(cut)) + 2f64.ln())
}

/// Running sums of scores that have mean 0 and variance 1.
struct Scores(Vec<f64>);

impl Scores {
    fn z(&self, cut: usize) -> f64 {
        let n = self.0.len() - 1;
        self.0[cut].abs() / (cut as f64 * (n - cut) as f64 / (n - 1) as f64).sqrt()
    }
}

/// Scores each point by which flank of its mode it lies on. Plain ranks mostly say which mode it
/// is in, which hides a step smaller than the distance between modes. The scores take no account
/// of the points' order, so the test stays valid.
fn fitted_scores(values: &[f64]) -> Scores {
    let noise = Noise::of(values.to_vec(), SMALLEST_STEP);
    let scores: Vec<f64> =
        values.iter().map(|&value| noise.ln_odds(value, SMALLEST_STEP, -SMALLEST_STEP)).collect();
    let ranks = centred_ranks(&scores);
    let deviation = (super::squares(&ranks) / ranks.len() as f64).sqrt().max(1e-9);
    Scores(super::running_sums(ranks.into_iter().map(|rank| rank / deviation)))
}

/// One-sided. Sampford's upper bound, within 2% from z = 2 on.
fn ln_normal_tail(z: f64) -> f64 {
    (4.0 / (3.0 * z + (z * z + 8.0).sqrt()) / std::f64::consts::TAU.sqrt()).ln() - z * z / 2.0
}

/// Neighbouring cuts share nearly all their points, so a scan amounts to few independent tests.
pub fn ln_cuts_tried(n: usize) -> f64 {
    (8.0 * (n as f64).ln()).min((n + 1).saturating_sub(2 * SHORTEST_LEVEL).max(1) as f64).ln()
}

/// Ranks less their mean. Equal values share a rank.
pub fn centred_ranks(values: &[f64]) -> Vec<f64> {
    let mut sorted: Vec<(f64, usize)> = values.iter().copied().zip(0..).collect();
    sorted.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let mut ranks = vec![0.0; values.len()];
    let mut below = 0;
    for tied in sorted.chunk_by(|a, b| a.0 == b.0) {
        let rank = below as f64 + (tied.len() as f64 - values.len() as f64) / 2.0;
        tied.iter().for_each(|&(_, index)| ranks[index] = rank);
        below += tied.len();
    }
    ranks
}

fn rank_sums(values: &[f64]) -> Vec<f64> {
    super::running_sums(centred_ranks(values).into_iter())
}

/// The standard deviation of the sum of `m` ranks among `n`.
fn deviation(m: usize, n: usize) -> f64 {
    (m as f64 * (n - m) as f64 * (n + 1) as f64 / 12.0).sqrt()
}

/// Two-sided. `excess` is how far the rank sum of `inside` lies from its mean.
fn ln_tail_of(values: &[f64], inside: &Range<usize>, excess: f64) -> f64 {
    let n = values.len();
    let m = inside.len().min(n - inside.len());
    let z = excess / deviation(m, n);
    let mut one_sided = ln_normal_tail(z);
    let inversions = (m * (n - m)) as f64 / 2.0 - excess;
    if m <= FEW && z > 2.5 {
        one_sided = one_sided.min(ln_chernoff(m, n, inversions));
    }
    let by_ranks = (one_sided + 2f64.ln()).min(0.0);
    if inversions == 0.0 { by_ranks.min(ln_tail_of_gap(values, inside)) } else { by_ranks }
}

/// Chernoff's bound on Mann and Whitney's U, from its generating function. Exact at U = 0.
fn ln_chernoff(m: usize, n: usize, inversions: f64) -> f64 {
    let bound = |ln_t: f64| {
        let t = ln_t.exp();
        let factor = |i: usize| {
            let (small, large) = (i as f64, (n - m + i) as f64);
            (-t * large).exp_m1() / (-t * small).exp_m1() * small / large
        };
        t * inversions + (1..=m).map(factor).product::<f64>().ln()
    };
    let (mut low, mut high) = (-(n as f64).ln() - 2.0, 3.0);
    for _ in 0..10 {
        let middle = (low + high) / 2.0;
        if bound(middle) < bound(middle + 1e-3) { high = middle } else { low = middle }
    }
    bound(high)
}

/// Ranks cannot tell a wide gap from a narrow one, which leaves a short history blind. Where the
/// two sides lie well apart with nothing between them, this bounds Student's tail instead.
fn ln_tail_of_gap(values: &[f64], inside: &Range<usize>) -> f64 {
    let outside = [&values[..inside.start], &values[inside.end..]].concat();
    let [a, b] = [&values[inside.clone()], &outside[..]].map(|side| {
        let low = side.iter().copied().fold(f64::INFINITY, f64::min);
        let high = side.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        (low, high, super::squares(side))
    });
    let gap = (a.0 - b.1).max(b.0 - a.1);
    let (within, freedom) = (a.2 + b.2, (values.len() - 2) as f64);
    if gap < 4.0 * (within / freedom).sqrt() {
        return 0.0;
    }
    freedom / 2.0 * (within / super::squares(values)).max(1e-12).ln()
}
