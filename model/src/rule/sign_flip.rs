//! The sign-flip test: an exact randomisation test for paired rounds.
//!
//! If the sides are the same code, the coin that orders a round only chooses which of the round's
//! two times is called head. So each log ratio is as likely to have had the other sign, whatever
//! the noise, the drift or the timer.

/// Sizes are clipped at this quantile, or at this many medians if that is less, so that a wild round
/// is one vote among many.
const CLIP_QUANTILE: f64 = 0.85;
const CLIP_MEDIANS: f64 = 2.5;
/// Sizes are rounded up to this many steps. That loses little power, and no exactness.
const STEPS: f64 = 32.0;

/// One-sided: the chance that fair coins give the positive side at least as much weight as it has.
pub(super) fn p_value(ratios: &[f64]) -> f64 {
    let mut sizes: Vec<f64> = ratios.iter().map(|d| d.abs()).filter(|&size| size > 0.0).collect();
    sizes.sort_by(f64::total_cmp);
    let Some(last) = sizes.len().checked_sub(1) else { return 1.0 };
    let clip = sizes[(CLIP_QUANTILE * last as f64) as usize].min(CLIP_MEDIANS * sizes[last / 2]);
    let score = |size: f64| (STEPS * (size / clip).min(1.0)).ceil() as usize;
    let against: usize = ratios.iter().filter(|&&d| d < 0.0).map(|d| score(-d)).sum();

    // `chances[sum]` is the chance that the scores so far that fall on the negative side have that sum.
    let mut chances = vec![0.0; against + 1];
    chances[0] = 1.0;
    for score in sizes.into_iter().map(score) {
        for sum in (0..=against).rev() {
            let if_negative = if sum >= score { chances[sum - score] } else { 0.0 };
            chances[sum] = (chances[sum] + if_negative) / 2.0;
        }
    }
    chances.iter().sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_sizes_give_the_binomial_tail() {
        assert_eq!(p_value(&[0.1; 8]), 1.0 / 256.0);
        assert_eq!(p_value(&[0.1, 0.1, -0.1, 0.1, 0.1, 0.1]), 7.0 / 64.0);
        assert_eq!(p_value(&[-0.1; 3]), 1.0);
    }

    #[test]
    fn ties_are_no_evidence() {
        assert_eq!(p_value(&[0.0; 20]), 1.0);
        assert_eq!(p_value(&[0.0, 0.0, 0.3, 0.0]), 0.5);
    }

    #[test]
    fn a_wild_round_is_one_vote() {
        let mut ratios = [0.05; 20];
        ratios[3] = -2.0;
        assert_eq!(p_value(&ratios), 21.0 / f64::from(1 << 20));
    }
}
