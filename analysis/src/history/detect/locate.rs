//! Where between two levels a step lies.

use super::{SHORTEST_LEVEL, noise::Noise, running_sums, shift};

/// Places this much less likely than the best are not considered.
const NEGLIGIBLE: f64 = 1e-6;

/// Each place that the step near `cut` may have, with its likelihood relative to the best.
pub fn places(values: &[f64], cut: usize) -> Vec<(usize, f64)> {
    let (before, after) = values.split_at(cut);
    let size = shift(before, after);
    let noise = Noise::of(
        before.iter().copied().chain(after.iter().map(|value| value - size)).collect(),
        size.abs() / 8.0,
    );
    let for_before = running_sums(values.iter().map(|&value| noise.ln_odds(value, 0.0, size)));
    let cuts = SHORTEST_LEVEL..=values.len() - SHORTEST_LEVEL;
    let best = for_before[cuts.clone()].iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let likely = cuts.filter(|&cut| for_before[cut] - best > NEGLIGIBLE.ln());
    likely.map(|cut| (cut, (for_before[cut] - best).exp())).collect()
}

pub fn likeliest(values: &[f64], cut: usize) -> usize {
    places(values, cut).into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).map_or(cut, |(at, _)| at)
}

/// A step whose place is still open.
pub struct Unplaced<'a> {
    /// The commit of each point of its series.
    pub commits: &'a [u32],
    /// As [`places`] gives them.
    pub places: Vec<(usize, f64)>,
}

/// How readily a step stands alone, against joining one other step at a place as likely.
const ALONE: f64 = 0.1;

/// Chooses each step's place, preferring commits where other series step too: noise would
/// otherwise scatter one event's cases over the commits around it.
pub fn together(steps: &[Unplaced], commits: usize) -> Vec<usize> {
    let mut beliefs: Vec<Vec<f64>> =
        steps.iter().map(|step| vec![0.0; step.places.len()]).collect();
    let mut support = vec![0.0; commits];
    for round in 0..12 {
        for (step, belief) in steps.iter().zip(&mut beliefs) {
            let weight = |(&(at, likelihood), own): (&(usize, f64), &f64)| {
                // A series that skipped some commits may have stepped at any of them.
                let gap = step.commits[at - 1] as usize + 1..=step.commits[at] as usize;
                let others = if round == 0 { 0.0 } else { support[gap].iter().sum::<f64>() - own };
                likelihood * (others.max(0.0) + ALONE)
            };
            let weights: Vec<f64> = step.places.iter().zip(&*belief).map(weight).collect();
            let total: f64 = weights.iter().sum();
            for ((&(at, _), own), weight) in step.places.iter().zip(belief).zip(weights) {
                support[step.commits[at] as usize] += weight / total - *own;
                *own = weight / total;
            }
        }
    }
    let choose = |(step, belief): (&Unplaced, &Vec<f64>)| {
        let best = (0..belief.len()).max_by(|&a, &b| belief[a].total_cmp(&belief[b]));
        step.places[best.expect("the likeliest place is never negligible")].0
    };
    steps.iter().zip(&beliefs).map(choose).collect()
}
