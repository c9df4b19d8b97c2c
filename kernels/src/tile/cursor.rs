//! Which tile a block is working on.

use cubecl::prelude::*;

use super::{Schedule, Shape};

/// What a look-back answers when no tile is missing.
pub(super) const RESOLVED: u32 = u32::MAX;

/// `value`, which to the compiler seems to depend on `counter`, a number below 2^31.
///
/// What is computed from the result is computed on the spot. Otherwise it is hoisted out of a loop
/// that nearly always runs once, or kept from before the look-back for use after it. On a 64-lane
/// plane each test so kept takes two scalar registers, and they spill.
#[cube]
pub fn opaque(value: u32, counter: u32) -> u32 {
    value | u32::reinterpret(i32::reinterpret(counter) >> 31)
}

/// The tile that a block is working on.
#[derive(CubeType)]
pub struct Cursor {
    /// The block's own, or an earlier one whose block has stalled.
    pub tile: u32,
    /// The tile whose output this block writes.
    pub own: u32,
    pub(super) groups: u32,
    pub(super) patience: u32,
}

#[cube]
impl Cursor {
    /// Takes a tile for this block, or ends the block if the grid is larger than `tiles`.
    pub fn start(states: &mut Array<Atomic<u64>>, tiles: u32, #[comptime] shape: Shape) -> Cursor {
        let mut own = CUBE_POS_Y * CUBE_COUNT_X + CUBE_POS_X;
        if own >= tiles {
            terminate!();
        }
        if comptime!(shape.schedule != Schedule::ByIndex) {
            let mut ticket = SharedMemory::<u32>::new(1usize);
            if UNIT_POS_X == 0 {
                ticket[0] = u32::cast_from(states[0].fetch_add(1u64));
            }
            sync_cube();
            own = ticket[0];
        }
        if comptime!(shape.schedule == Schedule::Backwards) {
            own = tiles - 1 - own;
        }
        let groups = (tiles + comptime!(shape.plane - 1)) / comptime!(shape.plane);
        Cursor { tile: own, own, groups, patience: comptime!(shape.patience).runtime() }
    }

    /// [`opaque`] to each turn of the tile loop, and to the code after it.
    pub fn opaque(&self, value: u32) -> u32 {
        opaque(value, self.tile)
    }

    /// `UNIT_POS_X`, made opaque.
    pub fn thread(&self) -> u32 {
        self.opaque(UNIT_POS_X)
    }

    /// Moves on after a look-back that found `missing`, and says whether the block's own tile is
    /// resolved. Every detour publishes something that was missing, so detours come to an end.
    pub(super) fn advance(&mut self, missing: u32) -> bool {
        let done = missing == RESOLVED && self.tile == self.own;
        self.tile = select(missing == RESOLVED, self.own, missing);
        self.patience = 0;
        done
    }
}
