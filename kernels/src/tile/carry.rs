//! What a stretch of items passes on to the items after it.

use cubecl::prelude::*;

use crate::{element::Layout, operator::Operator, warp};

/// The summary of consecutive items, some of which are heads: first of a segment or a run.
///
/// A head hides all that precedes it. Every item that matters has a head at or before it, so the
/// carry into the first item may hold any value, and operators need no identity.
#[derive(CubeType, Clone, Copy)]
pub struct Carry<N: Size> {
    /// How many heads there are; less than 2^31.
    pub heads: u32,
    /// The items from the last head on, or else all of them, combined.
    pub value: Vector<u32, N>,
}

#[cube]
impl<N: Size> Carry<N> {
    /// Overwrites a mutable carry.
    pub fn set(&mut self, other: Carry<N>) {
        self.heads = other.heads;
        self.value = other.value;
    }

    /// `then` if the condition holds, else `otherwise`.
    pub fn select(condition: bool, then: Carry<N>, otherwise: Carry<N>) -> Carry<N> {
        Carry::<N> {
            heads: select(condition, then.heads, otherwise.heads),
            value: select(condition, then.value, otherwise.value),
        }
    }

    /// The carry of these items followed by `later`'s.
    pub fn then<O: Operator>(&self, later: Carry<N>, #[comptime] layout: Layout) -> Carry<N> {
        let joined = O::combine::<N>(self.value, later.value, layout);
        Carry::<N> {
            heads: self.heads + later.heads,
            value: select(later.heads == 0, joined, later.value),
        }
    }

    /// The carry of lane `source` of the plane.
    pub fn shuffle(&self, source: u32, #[comptime] layout: Layout) -> Carry<N> {
        Carry::<N> {
            heads: plane_shuffle(self.heads, source),
            value: warp::shuffle(self.value, source, layout),
        }
    }

    /// The carry of the thread `delta` lanes below.
    pub fn shuffle_up(&self, delta: u32, #[comptime] layout: Layout) -> Carry<N> {
        Carry::<N> {
            heads: plane_shuffle_up(self.heads, delta),
            value: warp::shuffle_up(self.value, delta, layout),
        }
    }

    /// The carry of lanes `0..=lane` of a warp.
    pub fn warp_scan<O: Operator>(
        &self,
        lane: u32,
        #[comptime] width: u32,
        #[comptime] layout: Layout,
    ) -> Carry<N> {
        let mut total = Carry::<N> { heads: self.heads, value: self.value };
        #[unroll]
        for step in 0..comptime!(width.ilog2()) {
            let delta = comptime!(1u32 << step);
            let earlier = total.shuffle_up(delta, layout);
            let joined = O::combine::<N>(earlier.value, total.value, layout);
            total.value = select(lane >= delta && total.heads == 0, joined, total.value);
            total.heads += select(lane >= delta, earlier.heads, 0u32);
        }
        total
    }

    /// The carry into this lane, where `self` is a [`warp_scan`](Self::warp_scan) and `before` is
    /// the carry into the warp.
    pub fn before_lane<O: Operator>(
        &self,
        before: Carry<N>,
        lane: u32,
        #[comptime] layout: Layout,
    ) -> Carry<N> {
        Carry::<N>::select(
            lane == 0,
            before,
            before.then::<O>(self.shuffle_up(1u32, layout), layout),
        )
    }
}
