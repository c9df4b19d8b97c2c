//! The `block_discontinuity` family: [`Discontinuity`], and rocPRIM's benchmark of it.

mod benchmark;
mod primitive;
mod reference;
mod shape;
mod split;
mod stored_neighbours;
#[cfg(test)]
mod tests;

use crate::{
    element::{ElementType, f16},
    family::{Case, Setup, Workload},
    operator::Equal,
};
use benchmark::Benchmark;
pub use primitive::{Discontinuity, DiscontinuityExpand, Flag, Neighbour, NeighbourExpand};
pub use shape::{Method, TileShape};

const DEFAULT_SIZE: u64 = 512 << 20;
const BLOCK: u32 = 256;
const ITEMS_PER_THREAD: [u32; 5] = [1, 2, 3, 4, 8];
const METHODS: [Method; 2] = [Method::Crosslane, Method::SharedMemory];

type Prepare = fn(&Setup, Shape) -> anyhow::Result<Box<dyn Workload>>;

/// Signs matter neither to equality nor to sums, so unsigned types use their signed twin's code.
const TYPES: [(ElementType, Prepare); 7] = [
    (ElementType::I32, Benchmark::<i32, Equal>::boxed),
    (ElementType::I8, Benchmark::<i8, Equal>::boxed),
    (ElementType::U8, Benchmark::<i8, Equal>::boxed),
    (ElementType::Half, Benchmark::<f16, Equal>::boxed),
    (ElementType::I64, Benchmark::<i64, Equal>::boxed),
    (ElementType::I128, Benchmark::<i128, Equal>::boxed),
    (ElementType::U128, Benchmark::<i128, Equal>::boxed),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Subalgo {
    Heads,
    Tails,
    HeadsAndTails,
}

impl Subalgo {
    const ALL: [Self; 3] = [Self::Heads, Self::Tails, Self::HeadsAndTails];

    fn name(self) -> &'static str {
        match self {
            Self::Heads => "flag_heads",
            Self::Tails => "flag_tails",
            Self::HeadsAndTails => "flag_heads_and_tails",
        }
    }

    fn has_heads(self) -> bool {
        self != Self::Tails
    }

    fn has_tails(self) -> bool {
        self != Self::Heads
    }

    /// The predecessor and the successor of every tile, in cases `with_tile`.
    fn neighbours(self) -> [i64; 2] {
        [123, if self == Self::HeadsAndTails { 234 } else { 123 }]
    }
}

/// A case's parameters, but for its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Shape {
    subalgo: Subalgo,
    block: u32,
    items_per_thread: u32,
    method: Method,
    with_tile: bool,
}

impl Shape {
    fn method_name(self) -> &'static str {
        match self.method {
            Method::Crosslane => "crosslane",
            Method::SharedMemory => "shared_mem",
        }
    }
}

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for subalgo in Subalgo::ALL {
        for items_per_thread in ITEMS_PER_THREAD {
            for method in METHODS {
                for with_tile in [false, true] {
                    let shape =
                        Shape { subalgo, block: BLOCK, items_per_thread, method, with_tile };
                    cases.extend(TYPES.map(|(element, prepare)| case(element, prepare, shape)));
                }
            }
        }
    }
    cases
}

fn case(element: ElementType, prepare: Prepare, shape: Shape) -> Case {
    let copies_per_word = 5.0 + 12.0 / f64::from(shape.items_per_thread);
    Case::new("block_discontinuity", DEFAULT_SIZE, move |setup| prepare(setup, shape))
        .parameter("key_type", element)
        .parameter("subalgo", shape.subalgo.name())
        .cfg("bs", shape.block)
        .cfg("ipt", shape.items_per_thread)
        .cfg("method", shape.method_name())
        .cfg("with_tile", shape.with_tile)
        .cost(copies_per_word * 4.0 / element.size().min(4) as f64)
}
