//! Runs of any length, without a block ever waiting for another.
//!
//! Tiles are the leaves of a binary tree. All that matters of a subtree is how many matches it
//! begins and ends with. Of two siblings, the first to finish leaves those in their joint and
//! stops. The second takes them, looks at the run across the joint, and goes on up. The first run
//! that is long enough either lies within a tile or is seen from its start at one joint.

use cubecl::prelude::*;

use super::kernel::Plan;
use crate::{
    LogicalWarp, WarpShape,
    element::{Element, Layout, word},
    operator::Operator,
};

/// In place of a position, where no run was found.
pub const NOWHERE: u32 = u32::MAX;

struct Greatest;

#[cube]
impl Operator for Greatest {
    fn combine<N: Size>(
        earlier: Vector<u32, N>,
        later: Vector<u32, N>,
        #[comptime] _layout: Layout,
    ) -> Vector<u32, N> {
        max(earlier, later)
    }
}

/// The greatest `start` of the threads before this one, and of the whole block.
#[cube]
pub fn latest_starts(start: u32, #[comptime] whole_block: WarpShape) -> (u32, u32) {
    let mut block = LogicalWarp::<Const<1>>::new(whole_block, comptime!(u32::LAYOUT));
    let own = Vector::<u32, Const<1>>::new(start);
    let before = block.exclusive_scan::<Greatest>(own, Vector::new(0u32));
    let all = block.broadcast(max(before, own), CUBE_DIM_X - 1);
    (word(before, 0usize), word(all, 0usize))
}

/// Takes the numbers of matches at a tile's two `ends` up the tree, in the one thread of the block
/// that `speaks`. Answers the lowest start of `count` matches seen on the way.
///
/// `joints` has a zeroed word for each tile, which joins the subtree that starts there to its left.
#[cube]
pub fn join_tiles(
    joints: &mut Array<Atomic<u64>>,
    speaks: bool,
    tile: u32,
    tiles: u32,
    ends: (u32, u32),
    count: u32,
    #[comptime] plan: Plan,
) -> u32 {
    let tile_items = comptime!(plan.tile_items());
    let mut climbing = speaks;
    let (tile_head, tile_tail) = ends;
    let mut head = tile_head;
    let mut tail = tile_tail;
    let mut start = NOWHERE.runtime();
    let mut width = 1u32;
    while width < tiles && (climbing || comptime!(plan.in_lockstep)) {
        let joint = (tile | width) & !(width - 1);
        if climbing && joint < tiles {
            let own = (u64::cast_from(head + 1) << 32) | u64::cast_from(tail);
            let other = joints[joint as usize].swap(own);
            climbing = other != 0;
            let is_left = tile < joint;
            let (other_head, other_tail) = (u32::cast_from(other >> 32) - 1, u32::cast_from(other));
            let (left_head, right_head) =
                (select(is_left, head, other_head), select(is_left, other_head, head));
            let (left_tail, right_tail) =
                (select(is_left, tail, other_tail), select(is_left, other_tail, tail));
            if climbing && left_tail + right_head >= count {
                start = min(start, joint * tile_items - left_tail);
            }
            // The tail of a subtree that reaches the last tile is never used, so it may be wrong.
            let whole = width * tile_items;
            head = left_head + select(left_head == whole, right_head, 0u32);
            tail = right_tail + select(right_tail == whole, left_tail, 0u32);
        }
        width *= 2;
    }
    start
}
