//! Handing items between the threads of a block, at one barrier each time.

use cubecl::prelude::*;

use crate::element::Item;

/// Slots in shared memory, for any number of rounds of [`put`](Self::put), a barrier and
/// [`get`](Self::get), each begun by [`next_round`](Self::next_round).
///
/// Rounds alternate between two sets of slots. A set is written again only after the barrier of
/// the round between, which every reader of it has reached, so no second barrier is needed.
#[derive(CubeType)]
pub struct Exchange<N: Size> {
    items: SharedMemory<Vector<u32, N>>,
    /// Where this round's set starts: 0 or `slots`.
    set: u32,
    #[cube(comptime)]
    slots: u32,
}

#[cube]
impl<N: Size> Exchange<N> {
    /// Takes shared memory for twice `slots` items.
    pub fn new(#[comptime] slots: u32) -> Exchange<N> {
        let items = SharedMemory::<Vector<u32, N>>::new(comptime!(2 * slots as usize));
        Exchange::<N> { items, set: 0u32, slots }
    }

    /// Every thread of the block must call this before each round.
    pub fn next_round(&mut self) {
        self.set ^= comptime!(self.slots);
    }

    pub fn put(&mut self, slot: u32, item: Item<N>) {
        self.items[(self.set + slot) as usize] = item;
    }

    pub fn get(&self, slot: u32) -> Item<N> {
        self.items[(self.set + slot) as usize]
    }
}
