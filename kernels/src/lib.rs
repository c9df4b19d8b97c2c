//! GPU primitives in cubecl, and the runner that verifies and times them.
//!
//! The primitives follow rocPRIM's contracts and run on any cubecl runtime whose planes are 4 to 64
//! threads wide. Each is generic over an [`Element`](element::Element) and an
//! [`Operator`](operator::Operator) or [`Predicate`](operator::Predicate). Start at
//! [`segmented_scan`] or [`reduce_by_key`].
//!
//! Each layer is built from those above it:
//!
//! | Module | Holds |
//! |---|---|
//! | [`element`] | Types of 8 to 128 bits, in memory, in registers and on the host |
//! | [`operator`] | What items are combined and compared with |
//! | [`warp`] | Shuffles and scans within a plane |
//! | [`exchange`] | Items handed between the threads of a block |
//! | [`tile`] | The scan across a block, and the look-back across blocks |
//! | [`families`] | One folder for each primitive: its kernel, CPU reference and benchmark cases |
//!
//! The other modules are the `kernels` runner.

pub mod element;
pub mod exchange;
pub mod families;
pub mod operator;
pub mod tile;
pub mod warp;

pub mod cli;
mod compile;
pub mod device;
pub mod family;
pub mod gpu;
pub mod inputs;
pub mod runner;
pub mod testing;

pub use families::{
    block_discontinuity::{Discontinuity, Flag, Method, Neighbour, TileShape},
    device_reduce_by_key::{ReduceByKey, reduce_by_key},
    device_search_n::{SearchConfig, SearchN, search_n},
    device_segmented_scan::{ScanKind, SegmentedScan, Segments, segmented_scan},
    warp_scan::{LogicalWarp, WarpShape},
};
