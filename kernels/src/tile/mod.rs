//! The block and device layers of a single-pass scan.
//!
//! The input is cut into tiles, one for each block. Threads summarise their items as a [`Carry`];
//! the [`Spine`] scans a block's carries; and the look-back gives it the carry of all earlier
//! tiles. The order in which items are combined depends only on the [`TileConfig`] and the plane
//! width, never on timing, so float results repeat bit for bit.
//!
//! A kernel wraps everything up to [`Spine::scan`] in a loop over [`Cursor::tile`]. It normally
//! runs once. When an earlier block has stalled, the same code runs for that block's tile too.

mod carry;
mod cursor;
mod launch;
mod look_back;
mod spine;
pub(crate) mod stamps;
mod states;
#[cfg(test)]
pub(crate) mod testing;
mod tuning;

pub use carry::Carry;
pub use cursor::{Cursor, opaque};
pub use launch::{BlockMethod, LaunchError, Schedule, Shape, TileConfig};
pub(crate) use launch::{array, grid};
pub use spine::Spine;
pub use states::States;
