//! Passing one item of two words to the next thread, with a store of only one word.
//!
//! The first word's shuffle wraps around, so the lanes at both ends of a group then hold a word of
//! the item that leaves the group, and each stores its word.

use cubecl::prelude::*;

use super::{Neighbour, TileShape};
use crate::{
    element::{Item, Layout, set_word, word},
    warp,
};

/// Two words for each group, in two sets that alternate as those of an
/// [`Exchange`](crate::exchange::Exchange) do.
#[derive(CubeType)]
pub struct SplitExchange {
    /// Aligned, so that one load takes both words.
    words: SharedMemory<u32>,
    /// Where this round's set starts.
    set: u32,
    /// This thread's group.
    group: u32,
    #[cube(comptime)]
    shape: TileShape,
}

#[cube]
impl SplitExchange {
    pub fn new(
        group: u32,
        #[comptime] shape: TileShape,
        #[comptime] layout: Layout,
    ) -> SplitExchange {
        let count = comptime!(if shape.splits_stores(layout) {
            4 * shape.groups() as usize
        } else {
            2usize
        });
        SplitExchange { words: SharedMemory::new_aligned(count, 8usize), set: 0u32, group, shape }
    }

    /// The item of the thread below if `upward`, or else above; at the tile's end, its `neighbour`.
    /// Every thread must call this. It has a barrier.
    pub fn adjacent_item<N: Size>(
        &mut self,
        item: Item<N>,
        neighbour: Neighbour<N>,
        #[comptime] upward: bool,
    ) -> Item<N> {
        let shape = comptime!(self.shape);
        let (width, last) = (comptime!(shape.group), comptime!(shape.group - 1));
        let lane = UNIT_POS_X % width;
        let receives = lane == comptime!(if upward { 0u32 } else { last });
        let outermost = UNIT_POS_X == comptime!(if upward { 0u32 } else { shape.block - 1 });

        let source = (lane + comptime!(if upward { last } else { 1u32 })) % width;
        let low = plane_shuffle(word(item, 0usize), warp::first_lane(width) + source);
        let own_high = word(item, 1usize);
        let high = if comptime!(upward) {
            plane_shuffle_up(own_high, 1u32)
        } else {
            plane_shuffle_down(own_high, 1u32)
        };
        self.set ^= comptime!(2 * shape.groups());
        let own = self.set + 2 * self.group;
        // No thread reads the item that leaves the tile.
        let outermost_group = comptime!(if upward { shape.groups() - 1 } else { 0u32 });
        let is_read = UNIT_POS_X / width != outermost_group;
        if (UNIT_POS_X + 1) % width < 2 && is_read {
            self.words[(own + u32::cast_from(!receives)) as usize] =
                select(receives, low, own_high);
        }
        sync_cube();

        let mut moved = Vector::<u32, N>::empty();
        set_word(&mut moved, 0usize, low);
        set_word(&mut moved, 1usize, high);
        moved = select(outermost && neighbour.exists, neighbour.item, moved);
        if receives && !outermost {
            let adjacent = if comptime!(upward) { own - 2 } else { own + 2 };
            set_word(&mut moved, 0usize, self.words[adjacent as usize]);
            set_word(&mut moved, 1usize, self.words[adjacent as usize + 1]);
        }
        moved
    }
}
