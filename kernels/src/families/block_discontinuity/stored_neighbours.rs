//! Passing the tile's neighbours through shared memory, as if they were other groups' items. No
//! thread then has to choose between a neighbour and what it loaded.

use cubecl::prelude::*;

use super::{Discontinuity, DiscontinuityExpand, Neighbour};
use crate::element::Item;

#[cube]
impl<N: Size> Discontinuity<N> {
    /// The item before this thread's if `upward`, or else the one after; at the tile's end, its
    /// `neighbour`. Every thread must call this. It has a barrier.
    pub(super) fn adjacent_item_or_stored_neighbour(
        &mut self,
        items: &Array<Vector<u32, N>>,
        neighbour: Neighbour<N>,
        #[comptime] upward: bool,
    ) -> Item<N> {
        let shape = comptime!(self.shape);
        let groups = comptime!(shape.groups());
        let outermost = UNIT_POS_X == comptime!(if upward { 0u32 } else { shape.block - 1 });
        let receiving_lane = comptime!(if upward { 0u32 } else { shape.group - 1 });

        self.exchange.next_round();
        // The neighbour takes a slot of the other direction, which this round does not use.
        let slot = if comptime!(upward) {
            self.share_last(items);
            select(self.slot == 0, comptime!(2 * groups - 1).runtime(), self.slot - 1)
        } else {
            self.share_first(items);
            select(self.slot == comptime!(groups - 1), 0u32, self.slot + comptime!(groups + 1))
        };
        sync_cube();

        let mut adjacent =
            if comptime!(upward) { self.moved_up(items) } else { self.moved_down(items) };
        if outermost && neighbour.exists {
            // Times 1, plus 0. The compiler then keeps a constant neighbour in registers, where it
            // would otherwise set them again for each store.
            let one = if comptime!(upward) { self.not_last } else { self.not_first };
            let zero = if comptime!(upward) { self.not_first } else { self.not_last };
            self.exchange.put(slot, neighbour.item * Vector::new(one) + Vector::new(zero));
        }
        let receives = UNIT_POS_X % comptime!(shape.group) == receiving_lane;
        if receives && (!outermost || neighbour.exists) {
            adjacent = self.exchange.get(slot);
        }
        adjacent
    }

    /// No thread reads the tile's first item or its last, so their slots take its neighbours.
    pub(super) fn share_ends_and_neighbours(
        &mut self,
        items: &Array<Vector<u32, N>>,
        predecessor: Neighbour<N>,
        successor: Neighbour<N>,
    ) {
        let (shape, layout) = (comptime!(self.shape), comptime!(self.layout));
        let is_first_lane = UNIT_POS_X.is_multiple_of(comptime!(shape.group));
        let (first, last) = (items[0], items[comptime!(shape.items_per_thread as usize - 1)]);
        let outermost = UNIT_POS_X == 0 || UNIT_POS_X == comptime!(shape.block - 1);
        let either = select(UNIT_POS_X == 0, predecessor.item, successor.item);
        let neighbour = select(outermost, either, Vector::new(0u32));
        let item = if comptime!(shape.chooses_end_by_multiplying(layout)) {
            let first_factor = Vector::new(select(is_first_lane, self.not_first, 0u32));
            let last_factor = Vector::new(select(is_first_lane, 0u32, self.not_last));
            first * first_factor + (last * last_factor + neighbour)
        } else {
            let factor = Vector::new(self.not_first & self.not_last);
            select(is_first_lane, first, last) * factor + neighbour
        };
        if self.not_group_end == 0 {
            let half = select(is_first_lane, comptime!(shape.groups()).runtime(), 0u32);
            self.exchange.put(self.slot + half, item);
        }
    }

    /// The item before this thread's, if the predecessor is in the first item's slot.
    pub(super) fn stored_item_before(&self, moved: Item<N>) -> Item<N> {
        let shape = comptime!(self.shape);
        let mut before = moved;
        if UNIT_POS_X.is_multiple_of(comptime!(shape.group)) {
            let first_items_slot = comptime!(shape.groups()).runtime();
            before = self.exchange.get(select(self.slot == 0, first_items_slot, self.slot - 1));
        }
        before
    }

    /// The item after this thread's, if the successor is in the last item's slot.
    pub(super) fn stored_item_after(&self, moved: Item<N>) -> Item<N> {
        let shape = comptime!(self.shape);
        let mut after = moved;
        if UNIT_POS_X % comptime!(shape.group) == comptime!(shape.group - 1) {
            let is_last_group = self.slot == comptime!(shape.groups() - 1);
            let next_first = self.slot + comptime!(shape.groups() + 1);
            after = self.exchange.get(select(is_last_group, self.slot, next_first));
        }
        after
    }
}
