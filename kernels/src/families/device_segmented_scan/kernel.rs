//! The scan of one tile.
//!
//! A thread holds one 16-byte chunk of each of its team's rows, so loads and stores are coalesced
//! and the items never leave their registers.

use cubecl::prelude::*;

use super::segments::{Candidates, Marks, Offsets};
use crate::{
    element::{Chunk, Item, Layout, chunk_item, load_vectors, set_chunk_item, store},
    operator::Operator,
    tile::{Carry, Cursor, Shape, Spine},
    warp,
};

/// The words of an exclusive scan's initial value.
#[derive(CubeType, CubeLaunch)]
pub struct Initial {
    pub w0: u32,
    pub w1: u32,
    pub w2: u32,
    pub w3: u32,
}

#[cube(launch_unchecked)]
#[allow(unused_assignments, reason = "cubecl needs a first value to declare a variable")]
pub fn scan_tiles<O: Operator, S: Int, N: Size>(
    input_chunks: &Array<Chunk>,
    input: &Array<Vector<S, N>>,
    output_chunks: &mut Array<Chunk>,
    output: &mut Array<Vector<S, N>>,
    offsets: &Offsets,
    index: &Array<u32>,
    states: &mut Array<Atomic<u64>>,
    len: u32,
    tiles: u32,
    stamp: u32,
    initial: &Initial,
    #[comptime] exclusive: bool,
    #[comptime] shape: Shape,
    #[define(S)] _storage: StorageType,
) {
    let layout = comptime!(shape.layout);
    let rows = comptime!(shape.rows as usize);
    let team = comptime!(shape.team);
    let last = comptime!(shape.span as usize - 1);
    let tile_chunks = comptime!(shape.block_size * shape.rows);
    let initial = initial_item::<N>(initial, layout);

    let mut cursor = Cursor::start(states, tiles, shape);
    let mut spine = Spine::<N>::new(shape);
    let mut marks = Marks::new(shape);
    let mut chunks = Array::<Chunk>::new(rows);
    let mut rows_with_heads = 0u32;
    loop {
        let lane = cursor.thread() % team;
        let first_chunk = first_chunk_of(cursor.thread(), shape);
        let candidates = Candidates::of_tile(index, cursor.tile, offsets.count, stamp);
        let first = cursor.tile * tile_chunks + first_chunk;
        let loaded =
            load_vectors(input_chunks, input, cursor.opaque(len), first, team, rows, layout);
        marks.mark(offsets, candidates, &cursor, len);

        let mut totals = Array::<Item<N>>::new(rows);
        let mut own_heads = 0u32;
        #[unroll]
        for row in 0..rows {
            let heads = marks.heads(first_chunk + comptime!(row as u32 * team));
            if has_cheap_path(heads, layout) {
                totals[row] = reduce_chunk::<O, N>(loaded[row], 0u32, initial, exclusive, layout);
            } else {
                totals[row] = reduce_chunk::<O, N>(loaded[row], heads, initial, exclusive, layout);
            }
            own_heads |= u32::cast_from(heads != 0) << comptime!(row as u32);
        }
        rows_with_heads =
            warp::segmented_scan_rows::<O, N>(&mut totals, own_heads, lane, rows, team, layout);
        #[unroll]
        for row in 0..rows {
            // The total takes the place of the last item, which nothing else needs any more.
            let mut chunk = loaded[row];
            set_chunk_item(&mut chunk, last, totals[row], layout);
            chunks[row] = chunk;
            spine.put(
                row,
                Carry::<N> {
                    heads: (rows_with_heads >> comptime!(row as u32)) & 1,
                    value: totals[row],
                },
            );
        }
        if spine.scan::<O>(states, &mut cursor) {
            break;
        }
    }

    let lane = UNIT_POS_X % team;
    let first_chunk = first_chunk_of(UNIT_POS_X, shape);
    rows_with_heads = cursor.opaque(rows_with_heads);
    #[unroll]
    for row in 0..rows {
        let mut chunk = chunks[row];
        if comptime!(layout.size() < 4) {
            chunk |= Chunk::new(cursor.opaque(0u32));
        }
        let before_team = spine.before_team(row).value;
        let total = chunk_item::<N>(chunk, last, layout);
        let joined = O::combine::<N>(before_team, total, layout);
        let through = select(rows_with_heads & comptime!(1u32 << row) == 0, joined, total);
        let mut before = before_team;
        if comptime!(team > 1 && (exclusive || last > 0)) {
            before = select(lane == 0, before_team, warp::shuffle_up(through, 1u32, layout));
        }

        let place = first_chunk + comptime!(row as u32 * team);
        let heads = marks.heads(place);
        if has_cheap_path(heads, layout) {
            chunk = scan_chunk::<O, N>(chunk, 0u32, before, through, initial, exclusive, layout);
        } else {
            chunk = scan_chunk::<O, N>(chunk, heads, before, through, initial, exclusive, layout);
        }
        store_chunk(
            output_chunks,
            output,
            cursor.own * tile_chunks + place,
            chunk,
            marks.inside(place),
            layout,
        );
    }
}

/// The index in the tile of a thread's chunk of its first row.
#[cube]
fn first_chunk_of(thread: u32, #[comptime] shape: Shape) -> u32 {
    let lane = thread % comptime!(shape.team);
    (thread - lane) * comptime!(shape.rows) + lane
}

#[cube]
fn initial_item<N: Size>(initial: &Initial, #[comptime] layout: Layout) -> Item<N> {
    let mut words = Chunk::empty();
    words[0] = initial.w0;
    words[1] = initial.w1;
    words[2] = initial.w2;
    words[3] = initial.w3;
    chunk_item::<N>(words, 0usize, layout)
}

/// Whether a chunk takes the copy of the code that tests for no heads. Only with narrow types is
/// there enough work in a chunk to be worth the branch.
#[cube]
fn has_cheap_path(heads: u32, #[comptime] layout: Layout) -> bool {
    if comptime!(layout.size() < 4) { heads == 0 } else { false.runtime() }
}

/// What a chunk passes on: its items from its last head on, or else all of them, combined.
#[cube]
fn reduce_chunk<O: Operator, N: Size>(
    chunk: Chunk,
    heads: u32,
    initial: Item<N>,
    #[comptime] exclusive: bool,
    #[comptime] layout: Layout,
) -> Item<N> {
    let mut total = chunk_item::<N>(chunk, 0usize, layout);
    if comptime!(exclusive) {
        total = select(heads & 1 != 0, O::combine::<N>(initial, total, layout), total);
    }
    #[unroll]
    for i in 1..comptime!(layout.per_chunk()) {
        let is_head = heads & comptime!(1u32 << i) != 0;
        total = step::<O, N>(
            total,
            chunk_item::<N>(chunk, i, layout),
            is_head,
            initial,
            exclusive,
            layout,
        );
    }
    total
}

/// A chunk's outputs, from the running values `before` it and `through` its last item.
#[cube]
fn scan_chunk<O: Operator, N: Size>(
    chunk: Chunk,
    heads: u32,
    before: Item<N>,
    through: Item<N>,
    initial: Item<N>,
    #[comptime] exclusive: bool,
    #[comptime] layout: Layout,
) -> Chunk {
    let mut scanned = Chunk::new(0u32);
    let mut running = before;
    #[unroll]
    for i in 0..comptime!(layout.per_chunk()) {
        let is_head = heads & comptime!(1u32 << i) != 0;
        if comptime!(exclusive) {
            set_chunk_item(&mut scanned, i, select(is_head, initial, running), layout);
        }
        if comptime!(i + 1 < layout.per_chunk()) {
            running = step::<O, N>(
                running,
                chunk_item::<N>(chunk, i, layout),
                is_head,
                initial,
                exclusive,
                layout,
            );
        } else {
            running = through;
        }
        if comptime!(!exclusive) {
            set_chunk_item(&mut scanned, i, running, layout);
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
    initial: Item<N>,
    #[comptime] exclusive: bool,
    #[comptime] layout: Layout,
) -> Item<N> {
    if comptime!(exclusive) {
        O::combine::<N>(select(is_head, initial, running), item, layout)
    } else {
        select(is_head, item, O::combine::<N>(running, item, layout))
    }
}

/// Writes those items of a chunk that have a bit in `inside`.
#[cube]
fn store_chunk<S: Int, N: Size>(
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
