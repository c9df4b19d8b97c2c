//! Random items whose sums do not depend on how they are grouped.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::element::{Element, Field, f16};

/// Integers have random bits. Floats are the differences of random whole numbers, so the sum of
/// any consecutive ones is again such a difference, and fits the type with a bit to spare.
pub fn exactly_summable<T: Element>(seed: u64, count: usize) -> Vec<T> {
    let layout = T::LAYOUT;
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let mut levels = [0i64; 2];
    let mut field_bits = |index: usize| -> u128 {
        let field = layout.field(index);
        let Some(precision) = field.precision() else {
            return random.random::<u128>() >> (128 - 8 * field.size());
        };
        let level = random.random_range(0..1i64 << (precision - 1));
        let step = level - std::mem::replace(&mut levels[index], level);
        match field {
            Field::F16 => f16::from_i64(step).bits(),
            Field::F32 => f32::from_i64(step).bits(),
            _ => f64::from_i64(step).bits(),
        }
    };
    let mut item = || {
        let fields = (0..layout.field_count())
            .map(|index| field_bits(index) << (32 * layout.field_word(index)));
        T::from_low_bits(fields.sum())
    };
    (0..count).map(|_| item()).collect()
}
