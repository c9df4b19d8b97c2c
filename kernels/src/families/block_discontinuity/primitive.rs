//! Flagging the items of a tile by how they compare with their neighbours.

use cubecl::prelude::*;

use super::{TileShape, split::SplitExchange};
use crate::{
    element::{Item, Layout},
    exchange::Exchange,
    operator::Predicate,
    warp,
};

/// What decides a flag. Every [`Predicate`] is one; implement this to be told the position too.
#[cube]
pub trait Flag: Send + Sync + 'static {
    /// The flag between two neighbours. `index` is the place of `right` in the tile.
    fn flag<N: Size>(
        left: Vector<u32, N>,
        right: Vector<u32, N>,
        index: u32,
        #[comptime] layout: Layout,
    ) -> bool;
}

#[cube]
impl<P: Predicate> Flag for P {
    fn flag<N: Size>(
        left: Vector<u32, N>,
        right: Vector<u32, N>,
        _index: u32,
        #[comptime] layout: Layout,
    ) -> bool {
        P::test::<N>(left, right, layout)
    }
}

/// The item just before or after the tile. Without one, the flag at that end is set.
#[derive(CubeType, Clone, Copy)]
pub struct Neighbour<N: Size> {
    pub exists: bool,
    pub item: Vector<u32, N>,
}

/// Flags for a thread's items. Every thread of the block must make each call, and calls may follow
/// one another without a barrier. Declare it `let mut`.
///
/// A flag is the result of [`Flag`] itself, so real discontinuities need
/// [`NotEqual`](crate::operator::NotEqual).
#[derive(CubeType)]
pub struct Discontinuity<N: Size> {
    /// Each group's last item, and then each group's first.
    pub(super) exchange: Exchange<N>,
    split: SplitExchange,
    /// This thread's group.
    pub(super) slot: u32,
    /// 0 in the block's first thread, and 1 in the others.
    pub(super) not_first: u32,
    /// 0 in the block's last thread, and 1 in the others.
    pub(super) not_last: u32,
    /// 0 in a group's first thread and its last, and 1 in the others.
    pub(super) not_group_end: u32,
    #[cube(comptime)]
    pub(super) shape: TileShape,
    #[cube(comptime)]
    pub(super) layout: Layout,
}

#[cube]
impl<N: Size> Discontinuity<N> {
    pub fn new(#[comptime] shape: TileShape, #[comptime] layout: Layout) -> Discontinuity<N> {
        let exchange = Exchange::<N>::new(comptime!(2 * shape.groups()));
        let mut slot = UNIT_POS_X / comptime!(shape.group);
        if comptime!(shape.group > 1) {
            // A shuffle that moves nothing keeps the compiler from dividing again at every use.
            slot = plane_shuffle_xor(slot, 0u32);
        }
        if comptime!(shape.stores_one_neighbour(layout)) {
            // With a bound on the slot, it needs one address for both of the exchange's sets.
            slot &= 0xFFFF;
        }
        let mut not_first = u32::cast_from(UNIT_POS_X != 0);
        let mut not_last = u32::cast_from(UNIT_POS_X != comptime!(shape.block - 1));
        if comptime!(shape.selects_by_multiplying(layout, 2) || shape.stores_neighbours(layout)) {
            // These keep it from turning the multiplications back into selects.
            not_first = plane_shuffle_xor(not_first, 0u32);
            not_last = plane_shuffle_xor(not_last, 0u32);
        }
        let lane = UNIT_POS_X % comptime!(shape.group);
        let mut not_group_end = u32::cast_from(lane != 0 && lane != comptime!(shape.group - 1));
        if comptime!(shape.tests_lanes_once(layout)) {
            // This one makes it test the lane here, and keep the results for the calls.
            not_group_end = plane_shuffle_xor(not_group_end, 0u32);
        }
        let split = SplitExchange::new(slot, shape, layout);
        Discontinuity::<N> {
            exchange,
            split,
            slot,
            not_first,
            not_last,
            not_group_end,
            shape,
            layout,
        }
    }

    /// For each item, the flag between the item before it and itself.
    pub fn flag_heads<F: Flag>(
        &mut self,
        items: &Array<Vector<u32, N>>,
        predecessor: Neighbour<N>,
    ) -> Sequence<bool> {
        let (shape, layout) = (comptime!(self.shape), comptime!(self.layout));
        let before = if comptime!(shape.splits_stores(layout)) {
            self.split.adjacent_item::<N>(items[0], predecessor, true)
        } else if comptime!(shape.stores_one_neighbour(layout)) {
            self.adjacent_item_or_stored_neighbour(items, predecessor, true)
        } else {
            self.exchange.next_round();
            self.share_last(items);
            sync_cube();
            self.item_before(self.moved_up(items), predecessor, 1u32)
        };
        self.heads::<F>(items, &Sequence::<bool>::new(), before, predecessor.exists)
    }

    /// For each item, the flag between itself and the item after it.
    pub fn flag_tails<F: Flag>(
        &mut self,
        items: &Array<Vector<u32, N>>,
        successor: Neighbour<N>,
    ) -> Sequence<bool> {
        let (shape, layout) = (comptime!(self.shape), comptime!(self.layout));
        let after = if comptime!(shape.splits_stores(layout)) {
            self.split.adjacent_item::<N>(items[0], successor, false)
        } else if comptime!(shape.stores_one_neighbour(layout)) {
            self.adjacent_item_or_stored_neighbour(items, successor, false)
        } else {
            self.exchange.next_round();
            self.share_first(items);
            sync_cube();
            self.item_after(self.moved_down(items), successor, 1u32)
        };
        self.tails::<F>(items, &Sequence::<bool>::new(), after, successor.exists)
    }

    /// Both, at one barrier.
    pub fn flag_heads_and_tails<F: Flag>(
        &mut self,
        items: &Array<Vector<u32, N>>,
        predecessor: Neighbour<N>,
        successor: Neighbour<N>,
    ) -> (Sequence<bool>, Sequence<bool>) {
        let (shape, layout) = (comptime!(self.shape), comptime!(self.layout));
        let mut early = Sequence::<bool>::new();
        if comptime!(shape.compares_own_items_first(layout)) {
            self.push_inner_flags::<F>(items, &Sequence::<bool>::new(), &mut early);
        }

        // Threads may differ in these two, so no branch on them has a shuffle or a barrier.
        let has_neighbour = predecessor.exists || successor.exists;
        let stored = comptime!(shape.stores_neighbours(layout)).runtime() && has_neighbour;
        let together = comptime!(shape.loads_ends_together(layout)).runtime()
            || (comptime!(shape.loads_neighbours_with_ends(layout)).runtime() && has_neighbour);

        self.exchange.next_round();
        if stored {
            self.share_ends_and_neighbours(items, predecessor, successor);
        } else if comptime!(shape.stores_ends_together(layout)) {
            self.share_either_end(items);
        } else {
            self.share_last(items);
            self.share_first(items);
        }
        sync_cube();

        let lane = UNIT_POS_X % comptime!(shape.group);
        let mut edge = predecessor.item;
        let mut before = self.moved_up(items);
        if stored {
            before = self.stored_item_before(before);
        } else if together {
            edge = self.item_beyond_group(predecessor, successor);
            before = select(lane == 0, edge, before);
        } else {
            before = self.item_before(before, predecessor, 2u32);
        }
        // Fetching `after` before this leaves NVRTC short of predicate registers with eight items.
        let heads = self.heads::<F>(items, &early, before, predecessor.exists);

        let mut after = self.moved_down(items);
        if stored {
            after = self.stored_item_after(after);
        } else if together {
            after = select(lane == comptime!(shape.group - 1), edge, after);
        } else {
            after = self.item_after(after, successor, 2u32);
        }
        (heads, self.tails::<F>(items, &early, after, successor.exists))
    }

    pub(super) fn share_last(&mut self, items: &Array<Vector<u32, N>>) {
        let (shape, layout) = (comptime!(self.shape), comptime!(self.layout));
        let skips = comptime!(shape.skips_unread_stores(layout)).runtime();
        let skipped = skips && UNIT_POS_X == comptime!(shape.block - 1);
        if UNIT_POS_X % comptime!(shape.group) == comptime!(shape.group - 1) && !skipped {
            let last = items[comptime!(shape.items_per_thread as usize - 1)];
            self.exchange.put(self.slot, last);
        }
    }

    pub(super) fn share_first(&mut self, items: &Array<Vector<u32, N>>) {
        let (shape, layout) = (comptime!(self.shape), comptime!(self.layout));
        let skips = comptime!(shape.skips_unread_stores(layout)).runtime();
        let skipped = skips && UNIT_POS_X == 0;
        if UNIT_POS_X.is_multiple_of(comptime!(shape.group)) && !skipped {
            let slot = comptime!(shape.groups()) + self.slot;
            self.exchange.put(slot, items[0]);
        }
    }

    fn share_either_end(&mut self, items: &Array<Vector<u32, N>>) {
        let shape = comptime!(self.shape);
        let lane = UNIT_POS_X % comptime!(shape.group);
        if lane == 0 || lane == comptime!(shape.group - 1) {
            let last = items[comptime!(shape.items_per_thread as usize - 1)];
            let slot = self.slot + select(lane == 0, comptime!(shape.groups()).runtime(), 0u32);
            self.exchange.put(slot, select(lane == 0, items[0], last));
        }
    }

    /// The last item of the thread below, but unspecified in a group's first thread.
    pub(super) fn moved_up(&self, items: &Array<Vector<u32, N>>) -> Item<N> {
        let (shape, layout) = (comptime!(self.shape), comptime!(self.layout));
        let last = items[comptime!(shape.items_per_thread as usize - 1)];
        if comptime!(shape.group > 1) { warp::shuffle_up(last, 1u32, layout) } else { last }
    }

    /// The first item of the thread above, but unspecified in a group's last thread.
    pub(super) fn moved_down(&self, items: &Array<Vector<u32, N>>) -> Item<N> {
        let (shape, layout) = (comptime!(self.shape), comptime!(self.layout));
        let first = items[0];
        if comptime!(shape.group > 1) { warp::shuffle_down(first, 1u32, layout) } else { first }
    }

    /// The item before this thread's, given what was [`moved_up`](Self::moved_up).
    fn item_before(
        &self,
        moved: Item<N>,
        predecessor: Neighbour<N>,
        #[comptime] ends: u32,
    ) -> Item<N> {
        let group = comptime!(self.shape.group);
        let outermost = UNIT_POS_X == 0;
        let mut before = self.or_neighbour(moved, predecessor, outermost, self.not_first, ends);
        if UNIT_POS_X.is_multiple_of(group) && !outermost {
            before = self.exchange.get(self.slot - 1);
        }
        before
    }

    /// The item after this thread's, given what was [`moved_down`](Self::moved_down).
    fn item_after(
        &self,
        moved: Item<N>,
        successor: Neighbour<N>,
        #[comptime] ends: u32,
    ) -> Item<N> {
        let shape = comptime!(self.shape);
        let outermost = UNIT_POS_X == comptime!(shape.block - 1);
        let mut after = self.or_neighbour(moved, successor, outermost, self.not_last, ends);
        if UNIT_POS_X % comptime!(shape.group) == comptime!(shape.group - 1) && !outermost {
            after = self.exchange.get(comptime!(shape.groups() + 1) + self.slot);
        }
        after
    }

    /// The tile's neighbour in the `outermost` thread, where `keep` is 0, and else `moved`.
    fn or_neighbour(
        &self,
        moved: Item<N>,
        neighbour: Neighbour<N>,
        outermost: bool,
        keep: u32,
        #[comptime] ends: u32,
    ) -> Item<N> {
        let (shape, layout) = (comptime!(self.shape), comptime!(self.layout));
        let replace = outermost && neighbour.exists;
        if comptime!(shape.group == 1) {
            neighbour.item
        } else if comptime!(shape.selects_by_multiplying(layout, ends)) {
            let factor = select(neighbour.exists, keep, 1u32);
            moved * Vector::new(factor) + select(replace, neighbour.item, Vector::new(0u32))
        } else {
            select(replace, neighbour.item, moved)
        }
    }

    /// In a group's first thread the item before the group, and in its last the item after it.
    fn item_beyond_group(&self, predecessor: Neighbour<N>, successor: Neighbour<N>) -> Item<N> {
        let shape = comptime!(self.shape);
        let lane = UNIT_POS_X % comptime!(shape.group);
        let (first, last) = (lane == 0, lane == comptime!(shape.group - 1));
        let mut edge = select(first, predecessor.item, successor.item);
        if (first && UNIT_POS_X != 0) || (last && UNIT_POS_X != comptime!(shape.block - 1)) {
            let skipped = select(first, 0u32, comptime!(shape.groups() + 2));
            edge = self.exchange.get(self.slot + skipped - 1);
        }
        edge
    }

    fn heads<F: Flag>(
        &self,
        items: &Array<Vector<u32, N>>,
        known: &Sequence<bool>,
        before: Item<N>,
        has_predecessor: bool,
    ) -> Sequence<bool> {
        let (shape, layout) = (comptime!(self.shape), comptime!(self.layout));
        let count = comptime!(shape.items_per_thread);
        let mut flags = Sequence::<bool>::new();
        let head = F::flag::<N>(before, items[0], UNIT_POS_X * count, layout);
        flags.push(head || (UNIT_POS_X == 0 && !has_predecessor));
        self.push_inner_flags::<F>(items, known, &mut flags);
        flags
    }

    fn tails<F: Flag>(
        &self,
        items: &Array<Vector<u32, N>>,
        known: &Sequence<bool>,
        after: Item<N>,
        has_successor: bool,
    ) -> Sequence<bool> {
        let (shape, layout) = (comptime!(self.shape), comptime!(self.layout));
        let count = comptime!(shape.items_per_thread);
        let mut flags = Sequence::<bool>::new();
        self.push_inner_flags::<F>(items, known, &mut flags);
        let last = items[comptime!(count as usize - 1)];
        let tail = F::flag::<N>(last, after, (UNIT_POS_X + 1) * count, layout);
        flags.push(tail || (UNIT_POS_X == comptime!(shape.block - 1) && !has_successor));
        flags
    }

    /// The flags between this thread's own items. They are `known` already, unless that is empty.
    fn push_inner_flags<F: Flag>(
        &self,
        items: &Array<Vector<u32, N>>,
        known: &Sequence<bool>,
        flags: &mut Sequence<bool>,
    ) {
        let (count, layout) = (comptime!(self.shape.items_per_thread), comptime!(self.layout));
        let known_count = known.len().comptime();
        #[unroll]
        for index in 1..count {
            let previous = comptime!(index as usize - 1);
            if comptime!(known_count > 0) {
                flags.push(known[previous]);
            } else {
                let (left, right) = (items[previous], items[comptime!(index as usize)]);
                flags.push(F::flag::<N>(left, right, UNIT_POS_X * count + index, layout));
            }
        }
    }
}
