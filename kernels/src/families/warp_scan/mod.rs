//! The `warp_scan` family: [`LogicalWarp`], and rocPRIM's benchmark of it.

mod benchmark;
mod primitive;
mod reference;
#[cfg(test)]
mod tests;

use crate::{
    element::ElementType::{self, *},
    family::Case,
    operator::Sum,
    with_element,
};
use benchmark::Benchmark;
pub use primitive::{LogicalWarp, LogicalWarpExpand, WarpShape};

const DEFAULT_SIZE: u64 = 128 << 20;
const TYPES: [ElementType; 10] = [I32, F32, F64, I8, U8, Half, PairF64, PairI32F64, I128, U128];
/// Threads in a block, and in a logical warp. Broadcasts use the powers of two only.
const SHAPES: [(u32, u32); 8] =
    [(64, 64), (128, 64), (256, 64), (256, 32), (256, 16), (63, 63), (62, 31), (60, 15)];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Subalgo {
    InclusiveScan,
    ExclusiveScan,
    Broadcast,
}

impl Subalgo {
    const ALL: [Self; 3] = [Self::InclusiveScan, Self::ExclusiveScan, Self::Broadcast];

    fn name(self) -> &'static str {
        match self {
            Self::InclusiveScan => "inclusive_scan",
            Self::ExclusiveScan => "exclusive_scan",
            Self::Broadcast => "broadcast",
        }
    }
}

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for element in TYPES {
        for subalgo in Subalgo::ALL {
            let wanted =
                |(_, width): &(u32, u32)| subalgo != Subalgo::Broadcast || width.is_power_of_two();
            cases.extend(SHAPES.into_iter().filter(wanted).map(|s| case(element, subalgo, s)));
        }
    }
    cases
}

fn case(element: ElementType, subalgo: Subalgo, (block, width): (u32, u32)) -> Case {
    let copies_per_word = if subalgo == Subalgo::Broadcast { 6.0 } else { 25.0 };
    Case::new("warp_scan", DEFAULT_SIZE, move |setup| {
        with_element!(element, T => {
            Ok(Box::new(Benchmark::<T, Sum>::new(setup, subalgo, block, width)?))
        })
    })
    .parameter("key_type", element)
    .parameter("subalgo", subalgo.name())
    .parameter("ws", width)
    .cfg("bs", block)
    .cost(copies_per_word * 4.0 / element.size().min(4) as f64)
}
