//! The shape of a tile, and the ways of passing items between threads that suit it.
//!
//! With few items a thread, the speed is bound by the number of shuffles and of accesses to shared
//! memory, which cost the same however few lanes take part, and somewhat less if none does. With
//! more, it is bound by the unit that compares and selects. So what pays depends on the shape. The
//! limits were measured on an H100.

use anyhow::{Result, ensure};
use cubecl::prelude::*;

use crate::{element::Layout, warp};

/// How a thread's first and last items reach its neighbours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Method {
    /// By shuffles, with shared memory only between planes.
    Crosslane,
    /// Through a slot of shared memory for each thread.
    SharedMemory,
}

/// A tile, of which thread `t` of a one-dimensional block holds items `t * ipt..(t + 1) * ipt`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TileShape {
    pub(super) block: u32,
    pub(super) items_per_thread: u32,
    /// How many threads share a slot. They pass items among themselves by shuffles.
    pub(super) group: u32,
    /// False on HIP, where a multiplication is slower than a select, and a store of two words is not
    /// known to be slower than one of one.
    is_like_nvidia: bool,
}

impl TileShape {
    pub fn new<R: Runtime>(
        client: &ComputeClient<R>,
        block: u32,
        items_per_thread: u32,
        method: Method,
    ) -> Result<Self> {
        ensure!(block > 0 && items_per_thread > 0, "a tile needs at least one item");
        let group = match method {
            Method::Crosslane => warp::plane_width(client),
            Method::SharedMemory => 1,
        };
        Ok(TileShape { block, items_per_thread, group, is_like_nvidia: R::name(client) != "hip" })
    }

    pub(super) fn groups(self) -> u32 {
        self.block.div_ceil(self.group)
    }

    /// Whether there are shuffles, and every group has both a first lane and a last.
    fn has_whole_groups(self) -> bool {
        self.group > 1 && self.block.is_multiple_of(self.group)
    }

    /// Whether one store serves both ends of a group. It costs a select.
    pub(super) fn stores_ends_together(self, layout: Layout) -> bool {
        let items = self.items_per_thread as usize;
        self.group > 1 && (items == 1 || items + layout.words() <= 4)
    }

    /// Whether one load serves both ends of a group. It costs two selects.
    pub(super) fn loads_ends_together(self, layout: Layout) -> bool {
        self.has_whole_groups() && self.items_per_thread == 1 && layout.words() <= 2
    }

    /// The same, for a tile with neighbours, which cost those selects anyway.
    pub(super) fn loads_neighbours_with_ends(self, layout: Layout) -> bool {
        self.has_whole_groups() && self.items_per_thread <= 3 && layout.words() == 1
    }

    /// Whether a call for both heads and tails passes the tile's neighbours through shared memory,
    /// in the one store that serves both ends of a group. One multiply-add then chooses either.
    pub(super) fn stores_neighbours(self, layout: Layout) -> bool {
        let suits_items = layout.words() == 1 && (3..=4).contains(&self.items_per_thread);
        self.is_like_nvidia && self.has_whole_groups() && suits_items
    }

    /// Whether that store also chooses between a thread's first item and its last by a multiply-add.
    pub(super) fn chooses_end_by_multiplying(self, layout: Layout) -> bool {
        self.stores_neighbours(layout) && layout.size() == 4 && self.items_per_thread == 4
    }

    /// Whether a call for only heads or only tails passes the tile's neighbour through shared
    /// memory. It costs a store, and saves a multiply-add for each word.
    pub(super) fn stores_one_neighbour(self, layout: Layout) -> bool {
        let suits_items = layout.words() == 2 && self.items_per_thread == 3;
        self.is_like_nvidia && self.has_whole_groups() && suits_items
    }

    /// Whether a thread finds out once, for all calls, if it is its group's first or last. NVRTC 13.0
    /// otherwise repeats those comparisons in the caller's loop.
    pub(super) fn tests_lanes_once(self, layout: Layout) -> bool {
        self.stores_one_neighbour(layout) || (self.stores_neighbours(layout) && layout.size() == 4)
    }

    /// Whether the tile's first and last items, which no thread reads, are left unstored. It pays
    /// only while shared memory bounds the speed, which with wide items is for longer.
    pub(super) fn skips_unread_stores(self, layout: Layout) -> bool {
        let most_items = if layout.words() == 1 { 2 } else { 3 };
        self.is_like_nvidia && self.group > 1 && self.items_per_thread <= most_items
    }

    /// Whether a call for both heads and tails compares a thread's own items once, before the
    /// barrier. Otherwise it does so for each, and leaves the compiler to merge the two. Which is
    /// faster depends on how NVRTC 13.0 schedules the result.
    pub(super) fn compares_own_items_first(self, layout: Layout) -> bool {
        let suits_two_words = self.group == 1 || self.items_per_thread > 4;
        self.is_like_nvidia && (layout.has_floats() || (layout.words() == 2 && suits_two_words))
    }

    /// Whether an item of two words is stored by two lanes, a word each. It costs a select.
    pub(super) fn splits_stores(self, layout: Layout) -> bool {
        let one_wide_item = self.items_per_thread == 1 && layout.words() == 2;
        self.is_like_nvidia && self.has_whole_groups() && one_wide_item
    }

    /// Whether the tile's neighbours are chosen by a multiply-add, which runs on another unit than
    /// a select does. `ends` is how many of them a call takes.
    pub(super) fn selects_by_multiplying(self, layout: Layout, ends: u32) -> bool {
        let items = self.items_per_thread;
        let is_busy = if layout.words() == 1 { ends == 2 && items >= 4 } else { items >= 2 };
        self.is_like_nvidia && self.group > 1 && is_busy
    }
}
