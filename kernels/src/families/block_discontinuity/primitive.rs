//! Flagging the items of a tile by how they compare with their neighbours.

use anyhow::{Result, ensure};
use cubecl::prelude::*;

use crate::{element::Layout, exchange::Exchange, operator::Predicate, warp};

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
    block: u32,
    items_per_thread: u32,
    /// How many threads share a slot. They pass items among themselves by shuffles.
    group: u32,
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
        Ok(TileShape { block, items_per_thread, group })
    }

    fn groups(self) -> u32 {
        self.block.div_ceil(self.group)
    }

    /// Whether one store serves both ends of a group. It costs a select, which pays while threads
    /// have so little to compare that shared memory bounds the speed.
    fn shares_ends_together(self, layout: Layout) -> bool {
        let items = self.items_per_thread as usize;
        self.group > 1 && (items == 1 || items + layout.words() <= 4)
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
    exchange: Exchange<N>,
    /// This thread's group.
    slot: u32,
    #[cube(comptime)]
    shape: TileShape,
    #[cube(comptime)]
    layout: Layout,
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
        Discontinuity::<N> { exchange, slot, shape, layout }
    }

    /// For each item, the flag between the item before it and itself.
    pub fn flag_heads<F: Flag>(
        &mut self,
        items: &Array<Vector<u32, N>>,
        predecessor: Neighbour<N>,
    ) -> Sequence<bool> {
        self.exchange.next_round();
        self.share_last(items);
        sync_cube();
        self.heads::<F>(items, predecessor)
    }

    /// For each item, the flag between itself and the item after it.
    pub fn flag_tails<F: Flag>(
        &mut self,
        items: &Array<Vector<u32, N>>,
        successor: Neighbour<N>,
    ) -> Sequence<bool> {
        self.exchange.next_round();
        self.share_first(items);
        sync_cube();
        self.tails::<F>(items, successor)
    }

    /// Both, at one barrier.
    pub fn flag_heads_and_tails<F: Flag>(
        &mut self,
        items: &Array<Vector<u32, N>>,
        predecessor: Neighbour<N>,
        successor: Neighbour<N>,
    ) -> (Sequence<bool>, Sequence<bool>) {
        let (shape, layout) = (comptime!(self.shape), comptime!(self.layout));
        self.exchange.next_round();
        if comptime!(shape.shares_ends_together(layout)) {
            self.share_either_end(items);
        } else {
            self.share_last(items);
            self.share_first(items);
        }
        sync_cube();
        (self.heads::<F>(items, predecessor), self.tails::<F>(items, successor))
    }

    fn share_last(&mut self, items: &Array<Vector<u32, N>>) {
        let shape = comptime!(self.shape);
        if UNIT_POS_X % comptime!(shape.group) == comptime!(shape.group - 1) {
            let last = items[comptime!(shape.items_per_thread as usize - 1)];
            self.exchange.put(self.slot, last);
        }
    }

    fn share_first(&mut self, items: &Array<Vector<u32, N>>) {
        let shape = comptime!(self.shape);
        if UNIT_POS_X.is_multiple_of(comptime!(shape.group)) {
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

    fn heads<F: Flag>(
        &self,
        items: &Array<Vector<u32, N>>,
        predecessor: Neighbour<N>,
    ) -> Sequence<bool> {
        let (shape, layout) = (comptime!(self.shape), comptime!(self.layout));
        let (group, count) = (comptime!(shape.group), comptime!(shape.items_per_thread));
        let outermost = UNIT_POS_X == 0;
        let mut before = predecessor.item;
        if comptime!(group > 1) {
            let moved = warp::shuffle_up(items[comptime!(count as usize - 1)], 1u32, layout);
            before = select(outermost && predecessor.exists, before, moved);
        }
        if UNIT_POS_X.is_multiple_of(group) && !outermost {
            before = self.exchange.get(self.slot - 1);
        }
        let mut flags = Sequence::<bool>::new();
        let head = F::flag::<N>(before, items[0], UNIT_POS_X * count, layout);
        flags.push(head || (outermost && !predecessor.exists));
        self.push_inner_flags::<F>(items, &mut flags);
        flags
    }

    fn tails<F: Flag>(
        &self,
        items: &Array<Vector<u32, N>>,
        successor: Neighbour<N>,
    ) -> Sequence<bool> {
        let (shape, layout) = (comptime!(self.shape), comptime!(self.layout));
        let (group, count) = (comptime!(shape.group), comptime!(shape.items_per_thread));
        let outermost = UNIT_POS_X == comptime!(shape.block - 1);
        let mut after = successor.item;
        if comptime!(group > 1) {
            let moved = warp::shuffle_down(items[0], 1u32, layout);
            after = select(outermost && successor.exists, after, moved);
        }
        if UNIT_POS_X % group == comptime!(group - 1) && !outermost {
            after = self.exchange.get(comptime!(shape.groups() + 1) + self.slot);
        }
        let mut flags = Sequence::<bool>::new();
        self.push_inner_flags::<F>(items, &mut flags);
        let last = items[comptime!(count as usize - 1)];
        let tail = F::flag::<N>(last, after, (UNIT_POS_X + 1) * count, layout);
        flags.push(tail || (outermost && !successor.exists));
        flags
    }

    /// The flags between this thread's own items.
    fn push_inner_flags<F: Flag>(&self, items: &Array<Vector<u32, N>>, flags: &mut Sequence<bool>) {
        let count = comptime!(self.shape.items_per_thread);
        #[unroll]
        for index in 1..count {
            let left = items[comptime!(index as usize - 1)];
            let right = items[comptime!(index as usize)];
            flags.push(F::flag::<N>(
                left,
                right,
                UNIT_POS_X * count + index,
                comptime!(self.layout),
            ));
        }
    }
}
