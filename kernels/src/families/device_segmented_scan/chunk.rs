//! What a thread does with one 16-byte chunk.

use cubecl::prelude::*;

use crate::{
    element::{Chunk, Item, Layout, chunk_item, set_chunk_item, store},
    operator::Operator,
};

/// The words of an exclusive scan's initial value.
#[derive(CubeType, CubeLaunch)]
pub struct Initial {
    pub w0: u32,
    pub w1: u32,
    pub w2: u32,
    pub w3: u32,
}

/// Which scan is wanted, of which type.
#[derive(CubeType)]
pub struct Rule<N: Size> {
    initial: Vector<u32, N>,
    #[cube(comptime)]
    exclusive: bool,
    #[cube(comptime)]
    layout: Layout,
}

#[cube]
impl<N: Size> Rule<N> {
    pub fn new(
        initial: &Initial,
        #[comptime] exclusive: bool,
        #[comptime] layout: Layout,
    ) -> Rule<N> {
        let mut words = Chunk::empty();
        words[0] = initial.w0;
        words[1] = initial.w1;
        words[2] = initial.w2;
        words[3] = initial.w3;
        Rule::<N> { initial: chunk_item::<N>(words, 0usize, layout), exclusive, layout }
    }
}

/// What a chunk passes on: its items from its last head on, or else all of them, combined.
#[cube]
pub fn reduce_chunk<O: Operator, N: Size>(chunk: Chunk, heads: u32, rule: &Rule<N>) -> Item<N> {
    if comptime!(has_cheap_path(rule.layout)) {
        if heads == 0 {
            reduce_items::<O, N>(chunk, 0u32, rule)
        } else {
            reduce_items::<O, N>(chunk, heads, rule)
        }
    } else {
        reduce_items::<O, N>(chunk, heads, rule)
    }
}

/// A chunk's outputs. `running` is the value before it, and becomes the value after it.
#[cube]
pub fn scan_chunk<O: Operator, N: Size>(
    chunk: Chunk,
    heads: u32,
    running: &mut Vector<u32, N>,
    rule: &Rule<N>,
) -> Chunk {
    if comptime!(has_cheap_path(rule.layout)) {
        if heads == 0 {
            scan_items::<O, N>(chunk, 0u32, running, rule)
        } else {
            scan_items::<O, N>(chunk, heads, running, rule)
        }
    } else {
        scan_items::<O, N>(chunk, heads, running, rule)
    }
}

/// Whether chunks without heads get a copy of the code that tests for none. Only with narrow types
/// is there enough work in a chunk to be worth the branch.
fn has_cheap_path(layout: Layout) -> bool {
    layout.size() < 4
}

#[cube]
fn reduce_items<O: Operator, N: Size>(chunk: Chunk, heads: u32, rule: &Rule<N>) -> Item<N> {
    let layout = comptime!(rule.layout);
    let mut total = chunk_item::<N>(chunk, 0usize, layout);
    if comptime!(rule.exclusive) {
        total = select(heads & 1 != 0, O::combine::<N>(rule.initial, total, layout), total);
    }
    #[unroll]
    for i in 1..comptime!(layout.per_chunk()) {
        total = step::<O, N>(
            total,
            chunk_item::<N>(chunk, i, layout),
            heads & comptime!(1u32 << i) != 0,
            rule,
        );
    }
    total
}

#[cube]
fn scan_items<O: Operator, N: Size>(
    chunk: Chunk,
    heads: u32,
    running: &mut Vector<u32, N>,
    rule: &Rule<N>,
) -> Chunk {
    let layout = comptime!(rule.layout);
    let mut scanned = Chunk::new(0u32);
    #[unroll]
    for i in 0..comptime!(layout.per_chunk()) {
        let is_head = heads & comptime!(1u32 << i) != 0;
        if comptime!(rule.exclusive) {
            set_chunk_item(&mut scanned, i, select(is_head, rule.initial, *running), layout);
        }
        *running = step::<O, N>(*running, chunk_item::<N>(chunk, i, layout), is_head, rule);
        if comptime!(!rule.exclusive) {
            set_chunk_item(&mut scanned, i, *running, layout);
        }
    }
    scanned
}

/// The running value after one more item.
#[cube]
fn step<O: Operator, N: Size>(
    running: Item<N>,
    item: Item<N>,
    is_head: bool,
    rule: &Rule<N>,
) -> Item<N> {
    let layout = comptime!(rule.layout);
    if comptime!(rule.exclusive) {
        O::combine::<N>(select(is_head, rule.initial, running), item, layout)
    } else {
        select(is_head, item, O::combine::<N>(running, item, layout))
    }
}

/// 1 if a chunk has heads, else 0. This is arithmetic because CUDA 13.0's assembler, given a
/// comparison for each row, gathers the results from predicates that it has already overwritten.
#[cube]
pub fn any_head(heads: u32, #[comptime] layout: Layout) -> u32 {
    let items = comptime!(layout.per_chunk() as u32);
    (heads + comptime!((1u32 << items) - 1)) >> items
}

/// Writes those items of a chunk that have a bit in `inside`.
#[cube]
pub fn store_chunk<S: Int, N: Size>(
    chunks: &mut Array<Chunk>,
    items: &mut Array<Vector<S, N>>,
    index: u32,
    chunk: Chunk,
    inside: u32,
    #[comptime] layout: Layout,
) {
    let span = comptime!(layout.per_chunk() as u32);
    if inside == comptime!((1u32 << span) - 1) {
        chunks[index as usize] = chunk;
    } else if comptime!(span > 1) {
        // This is rare, so it is a small loop, which moves each item to the front in turn.
        let mut rest = chunk;
        let mut wanted = inside;
        let mut position = index * span;
        while wanted != 0 {
            if wanted & 1 != 0 {
                store(items, position as usize, chunk_item::<N>(rest, 0usize, layout));
            }
            drop_first_item(&mut rest, layout);
            wanted >>= 1;
            position += 1;
        }
    }
}

#[cube]
fn drop_first_item(chunk: &mut Vector<u32, Const<4>>, #[comptime] layout: Layout) {
    let bits = comptime!(8 * layout.size() as u32);
    #[unroll]
    for w in 0..4usize {
        let next = chunk[comptime!((w + layout.words()) % 4)];
        if comptime!(bits < 32) {
            chunk[w] = (chunk[w] >> bits) | (next << comptime!(32 - bits));
        } else {
            chunk[w] = next;
        }
    }
}
