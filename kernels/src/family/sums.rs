//! Comparing sums with a reference: bit for bit, or within a tolerance where floats round.

use std::fmt::Debug;

use anyhow::{Result, bail};

use super::{POISON, Wrong};
use crate::element::{Element, Field, Layout, f16};

/// An item of an output that has not been written.
pub fn poisoned<T: Element>() -> T {
    T::from_low_bits(u128::from_ne_bytes([POISON; 16]))
}

/// Fails at the first item whose bits differ.
pub fn compare_bits<T: Element>(
    what: &str,
    got: &[T],
    expected: impl IntoIterator<Item = T>,
) -> Result<()> {
    let mut pairs = got.iter().zip(expected).enumerate();
    match pairs.find(|(_, (got, expected))| got.bits() != expected.bits()) {
        Some((index, (got, expected))) => wrong_item(what, index, got, &expected),
        None => Ok(()),
    }
}

/// The error for one wrong item.
pub fn wrong_item(what: &str, index: usize, got: &dyn Debug, expected: &dyn Debug) -> Result<()> {
    bail!(Wrong(format!("{what}[{index}] is {got:?} but should be {expected:?}")))
}

/// The relative error allowed in a sum of floats of one sign; `None` for integers.
pub fn tolerance(layout: Layout) -> Option<f64> {
    match layout.field(0) {
        Field::F16 => Some(1e-2),
        Field::F32 => Some(1e-4),
        Field::F64 => Some(1e-11),
        _ => None,
    }
}

/// A reference sum of items whose fields are all integers, or all floats of one sign. Floats are
/// added in `f64`, since a serial sum in their own type is further off than the device's.
#[derive(Debug, Clone, Copy)]
pub enum Total<T> {
    Exact(T),
    Rounded([f64; 2]),
}

impl<T: Element> Total<T> {
    #[inline]
    pub fn of(item: T) -> Self {
        match tolerance(T::LAYOUT) {
            None => Self::Exact(item),
            Some(_) => Self::Rounded([item.field_as_f64(0), item.field_as_f64(1)]),
        }
    }

    #[inline]
    pub fn zero() -> Self {
        Self::of(T::zeroed())
    }

    /// The sum of the [`iota`](crate::inputs::iota) items at some positions.
    pub fn of_iota(positions: std::ops::Range<usize>) -> Self {
        positions.fold(Self::zero(), |total, i| total.plus(Self::of(T::from_i64(i as i64))))
    }

    #[inline]
    pub fn plus(self, other: Self) -> Self {
        match (self, other) {
            (Self::Exact(a), Self::Exact(b)) => Self::Exact(a.plus(b)),
            (Self::Rounded(a), Self::Rounded(b)) => Self::Rounded([a[0] + b[0], a[1] + b[1]]),
            _ => unreachable!("the type decides the variant"),
        }
    }

    /// Whether a device may give `got` for this sum.
    #[inline]
    pub fn admits(self, got: T) -> bool {
        match self {
            Self::Exact(total) => total == got,
            Self::Rounded(totals) => (0..T::LAYOUT.field_count())
                .all(|index| is_close(got.field_as_f64(index), totals[index], T::LAYOUT)),
        }
    }
}

#[inline]
fn is_close(got: f64, expected: f64, layout: Layout) -> bool {
    let slack = tolerance(layout).unwrap_or(0.0) * expected;
    if got == f64::INFINITY {
        // Only halves overflow on these inputs.
        layout.field(0) == Field::F16 && expected + slack > f16::MAX.to_f64_const()
    } else {
        expected.is_finite() && (got - expected).abs() <= slack
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rounded_total_admits_only_what_is_near() {
        let single = Total::of(1e6f32);
        assert_eq!(
            [1.00009e6, 1.0002e6, f32::INFINITY, f32::NAN].map(|got| single.admits(got)),
            [true, false, false, false]
        );

        let half =
            |total: f64, got: f32| Total::<f16>::Rounded([total; 2]).admits(f16::from_f32(got));
        assert!(half(65_400.0, f32::INFINITY) && half(f64::INFINITY, f32::INFINITY));
        assert!(!half(60_000.0, f32::INFINITY) && !half(f64::INFINITY, 65_504.0));
    }
}
