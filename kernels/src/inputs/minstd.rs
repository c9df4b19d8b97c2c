//! `std::minstd_rand`, and the draws that libstdc++'s distributions make from it.

const MULTIPLIER: u64 = 48_271;
const MODULUS: u64 = (1 << 31) - 1;
/// How many different values the engine gives: 1 to `MODULUS - 1`.
const VALUES: u32 = MODULUS as u32 - 1;

/// The engine behind rocPRIM's benchmark inputs.
#[derive(Debug, Clone)]
pub struct Minstd(u64);

impl Minstd {
    pub fn new(seed: u32) -> Self {
        Minstd((u64::from(seed) % MODULUS).max(1))
    }

    /// The next value less the smallest: 0 to `VALUES - 1`.
    #[inline]
    fn draw(&mut self) -> u32 {
        // 2^31 is 1 modulo 2^31 - 1, so the high bits fold onto the low ones.
        let product = self.0 * MULTIPLIER;
        let folded = (product & MODULUS) + (product >> 31);
        self.0 = if folded >= MODULUS { folded - MODULUS } else { folded };
        self.0 as u32 - 1
    }

    /// Integers from `low` to `high`, both included and less than 2^31 - 2 apart.
    pub fn integers(mut self, low: u32, high: u32) -> impl Iterator<Item = u32> {
        let choices = high - low + 1;
        let bucket = VALUES / choices;
        let draws = std::iter::repeat_with(move || self.draw() / bucket);
        draws.filter(move |&choice| choice < choices).map(move |choice| low + choice)
    }

    /// Reals from 0 up to but excluding `high`. Each takes two draws.
    pub fn reals(mut self, high: f64) -> impl Iterator<Item = f64> {
        let values = f64::from(VALUES);
        std::iter::repeat_with(move || {
            let sum = f64::from(self.draw()) + f64::from(self.draw()) * values;
            (sum / (values * values)).min(1.0f64.next_down()) * high
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ten_thousandth_value_is_the_one_that_the_cpp_standard_requires() {
        let mut engine = Minstd::new(1);
        let last = std::iter::repeat_with(|| engine.draw() + 1).nth(9_999);
        assert_eq!(last, Some(399_268_537));
    }

    #[test]
    fn integers_are_libstdcxx_s() {
        let first = |high| Minstd::new(42).integers(1, high).take(8).collect::<Vec<_>>();
        assert_eq!(first(10), [1, 6, 3, 5, 7, 10, 7, 8]);
        assert_eq!(first(1000), [1, 572, 257, 448, 655, 967, 629, 717]);
    }
}
