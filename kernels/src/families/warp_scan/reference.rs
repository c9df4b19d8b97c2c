//! The benchmark's work on the CPU, and how closely the device must agree with it.

use super::Subalgo;
use crate::element::{Element, Field, f16};

/// `trials` rounds of `subalgo` over `items`, whose first is item `first` of the input.
pub fn trials<T: Copy>(
    mut items: Vec<T>,
    first: usize,
    (subalgo, width, trials): (Subalgo, usize, u32),
    initial: T,
    combine: impl Fn(T, T) -> T,
) -> Vec<T> {
    for (warp, lanes) in (first / width..).zip(items.chunks_mut(width)) {
        for _ in 0..trials {
            match subalgo {
                Subalgo::InclusiveScan => {
                    (1..width).for_each(|lane| lanes[lane] = combine(lanes[lane - 1], lanes[lane]));
                }
                Subalgo::ExclusiveScan => {
                    let mut total = initial;
                    for item in lanes.iter_mut() {
                        (*item, total) = (total, combine(total, *item));
                    }
                }
                Subalgo::Broadcast => lanes.fill(lanes[warp % width]),
            }
        }
    }
    items
}

/// An item whose integer fields are summed in their own type, and its float fields in f64.
#[derive(Clone, Copy)]
pub struct Wide<T> {
    wrapped: T,
    fields: [f64; 2],
}

impl<T: Element> Wide<T> {
    pub fn new(item: T) -> Self {
        Wide { wrapped: item, fields: [0, 1].map(|index| item.field_as_f64(index)) }
    }

    pub fn plus(self, other: Self) -> Self {
        let [a, b] = [self.fields, other.fields];
        Wide { wrapped: self.wrapped.plus(other.wrapped), fields: [a[0] + b[0], a[1] + b[1]] }
    }

    /// Whether `found` is this sum, give or take the [`tolerance`] if float sums may have been
    /// `rounded`. Where that reaches past the type's largest number, infinity is right too.
    pub fn agrees(&self, found: T, rounded: bool) -> bool {
        if !T::LAYOUT.has_floats() {
            return found == self.wrapped;
        }
        (0..T::LAYOUT.field_count()).all(|index| {
            let (field, found) = (T::LAYOUT.field(index), found.field_as_f64(index));
            let Some(tolerance) = tolerance(field).filter(|_| rounded) else {
                return found == self.wrapped.field_as_f64(index);
            };
            let (sum, error) = (self.fields[index], self.fields[index].abs() * tolerance);
            (found - sum).abs() <= error || found == f64::INFINITY && sum + error > largest(field)
        })
    }
}

impl<T: Element> std::fmt::Debug for Wide<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.wrapped.fmt(f)
    }
}

/// The relative error allowed in a float after 100 scans of ones, which rounds about a
/// thousand times, or a hundred in the three lanes where halves stay finite. `None` for integers.
pub fn tolerance(field: Field) -> Option<f64> {
    match field {
        Field::F16 => Some(5e-2),
        Field::F32 => Some(1e-4),
        Field::F64 => Some(1e-12),
        _ => None,
    }
}

fn largest(field: Field) -> f64 {
    match field {
        Field::F16 => f16::MAX.to_f64(),
        Field::F32 => f32::MAX.into(),
        _ => f64::MAX,
    }
}
