//! Operations across a warp: `width` consecutive threads of one hardware plane.
//!
//! `width` is a power of two no larger than [`plane_width`], and `lane` is `UNIT_POS % width`.
//! Every thread of the plane must make each call. Items travel as 32-bit words, because narrower
//! shuffles do not compile for AMD.

use cubecl::prelude::*;

use crate::element::{Item, Layout, set_word, word};
use crate::operator::Operator;

/// The widest warp that every plane of the device can hold.
pub fn plane_width<R: Runtime>(client: &ComputeClient<R>) -> u32 {
    client.properties().hardware.plane_size_min
}

/// The item of the thread `delta` lanes below; unspecified in the plane's first `delta` lanes.
#[cube]
pub fn shuffle_up<N: Size>(item: Item<N>, delta: u32, #[comptime] layout: Layout) -> Item<N> {
    let mut moved = item;
    #[unroll]
    for w in 0..comptime!(layout.words()) {
        if comptime!(!layout.is_padding(w)) {
            set_word(&mut moved, w, plane_shuffle_up(word(item, w), delta));
        }
    }
    moved
}

/// The item of the thread `delta` lanes above; unspecified in the plane's last `delta` lanes.
#[cube]
pub fn shuffle_down<N: Size>(item: Item<N>, delta: u32, #[comptime] layout: Layout) -> Item<N> {
    let mut moved = item;
    #[unroll]
    for w in 0..comptime!(layout.words()) {
        if comptime!(!layout.is_padding(w)) {
            set_word(&mut moved, w, plane_shuffle_down(word(item, w), delta));
        }
    }
    moved
}

/// The item of lane `source` of the hardware plane.
#[cube]
pub fn shuffle<N: Size>(item: Item<N>, source: u32, #[comptime] layout: Layout) -> Item<N> {
    let mut moved = item;
    #[unroll]
    for w in 0..comptime!(layout.words()) {
        if comptime!(!layout.is_padding(w)) {
            set_word(&mut moved, w, plane_shuffle(word(item, w), source));
        }
    }
    moved
}

/// The lane of the hardware plane at which this thread's warp starts.
#[cube]
pub fn first_lane(#[comptime] width: u32) -> u32 {
    (UNIT_POS_X % PLANE_DIM) & comptime!(!(width - 1))
}

/// The item of lane `source` of this warp.
#[cube]
pub fn broadcast<N: Size>(
    item: Item<N>,
    source: u32,
    #[comptime] width: u32,
    #[comptime] layout: Layout,
) -> Item<N> {
    shuffle(item, first_lane(width) + source, layout)
}

/// The largest of the warp's numbers. cubecl's `plane_max` is a loop of a length unknown to the
/// compiler, and much slower.
#[cube]
pub fn largest(number: u32, #[comptime] width: u32) -> u32 {
    let mut largest = number;
    #[unroll]
    for step in 0..comptime!(width.ilog2()) {
        largest = max(largest, plane_shuffle_xor(largest, comptime!(1u32 << step)));
    }
    largest
}

/// The items of lanes `0..=lane`, combined.
#[cube]
pub fn inclusive_scan<O: Operator, N: Size>(
    item: Item<N>,
    lane: u32,
    #[comptime] width: u32,
    #[comptime] layout: Layout,
) -> Item<N> {
    let mut total = item;
    #[unroll]
    for step in 0..comptime!(width.ilog2()) {
        let delta = comptime!(1u32 << step);
        let earlier = shuffle_up(total, delta, layout);
        total = select(lane >= delta, O::combine::<N>(earlier, total, layout), total);
    }
    total
}

/// `initial` combined with the items of lanes `0..lane`.
#[cube]
pub fn exclusive_scan<O: Operator, N: Size>(
    item: Item<N>,
    initial: Item<N>,
    lane: u32,
    #[comptime] width: u32,
    #[comptime] layout: Layout,
) -> Item<N> {
    let earlier = shuffle_up(inclusive_scan::<O, N>(item, lane, width, layout), 1u32, layout);
    select(lane == 0, initial, O::combine::<N>(initial, earlier, layout))
}

/// Scans `rows` independent rows of segments at once, in place. Bit `r` of `heads` says that this
/// lane's item of row `r` starts a segment; in the answer, that one of lanes `0..=lane` does. One
/// shuffle a step moves every row's flag.
#[cube]
pub fn segmented_scan_rows<O: Operator, N: Size>(
    items: &mut Array<Vector<u32, N>>,
    heads: u32,
    lane: u32,
    #[comptime] rows: usize,
    #[comptime] width: u32,
    #[comptime] layout: Layout,
) -> u32 {
    let mut seen = heads;
    #[unroll]
    for step in 0..comptime!(width.ilog2()) {
        let delta = comptime!(1u32 << step);
        let finished = select(lane >= delta, seen, 0xFFFF_FFFFu32);
        #[unroll]
        for row in 0..rows {
            let item = items[row];
            let joined = O::combine::<N>(shuffle_up(item, delta, layout), item, layout);
            items[row] = select(finished & comptime!(1u32 << row) == 0, joined, item);
        }
        seen |= select(lane >= delta, plane_shuffle_up(seen, delta), 0u32);
    }
    seen
}
