//! The scan of one tile by [`BlockMethod::ReduceThenScan`](crate::tile::BlockMethod).
//!
//! The tile passes through shared memory, from which each thread takes consecutive chunks: once to
//! reduce them, and again to scan them. That needs few registers, and one warp scan in all.

use cubecl::prelude::*;

use super::{
    chunk::{Initial, Rule, any_head, reduce_chunk, scan_chunk, store_chunk},
    segments::{Candidates, Marks, Offsets},
};
use crate::{
    element::{Chunk, load_vectors},
    operator::Operator,
    tile::{Carry, Cursor, Shape, Spine},
};

#[cube(launch_unchecked)]
pub fn scan_in_shared_memory<O: Operator, S: Int, N: Size>(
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
    let block_size = comptime!(shape.block_size);
    let count = comptime!(shape.span / layout.per_chunk() as u32);
    let tile_chunks = comptime!(block_size * count);
    let rule = Rule::<N>::new(initial, exclusive, layout);

    let mut cursor = Cursor::start(states, tiles, shape);
    let mut spine = Spine::<N>::new(shape);
    let mut marks = Marks::new(shape);
    let mut staged = SharedMemory::<Chunk>::new(comptime!((block_size * pitch(count)) as usize));
    let mut through_thread = Carry::<N> { heads: 0u32, value: Vector::new(0u32) };
    loop {
        let thread = cursor.thread();
        let candidates = Candidates::of_tile(index, cursor.tile, stamp);
        let first = cursor.tile * tile_chunks + thread;
        let len = cursor.opaque(len);
        let loaded = load_vectors(
            input_chunks,
            input,
            len,
            first,
            block_size,
            comptime!(count as usize),
            layout,
        );
        let draft = marks.draft(offsets, candidates, &cursor, len);
        #[unroll]
        for i in 0..count {
            staged[slot(i * block_size + thread, count)] = loaded[i as usize];
        }
        marks.finish(&draft, &cursor);

        let mut own = Carry::<N> { heads: 0u32, value: Vector::new(0u32) };
        #[unroll]
        for i in 0..count {
            let heads = marks.heads(thread * count + i);
            let chunk = staged[(thread * comptime!(pitch(count)) + i) as usize];
            let carry = Carry::<N> {
                heads: any_head(heads, layout),
                value: reduce_chunk::<O, N>(chunk, heads, &rule),
            };
            if comptime!(i == 0) {
                own.set(carry);
            } else {
                own.set(own.then::<O>(carry, layout));
            }
        }
        let width = comptime!(shape.plane);
        through_thread.set(own.warp_scan::<O>(thread % width, width, layout));
        spine.put(0usize, through_thread);
        if spine.scan::<O>(states, &mut cursor) {
            break;
        }
    }

    let lane = UNIT_POS_X % comptime!(shape.plane);
    let mut running =
        through_thread.before_lane::<O>(spine.before_warp(0usize), lane, layout).value;
    #[unroll]
    for i in 0..count {
        let own = (UNIT_POS_X * comptime!(pitch(count)) + i) as usize;
        staged[own] = scan_chunk::<O, N>(
            staged[own],
            marks.heads(UNIT_POS_X * count + i),
            &mut running,
            &rule,
        );
    }
    sync_cube();
    #[unroll]
    for i in 0..count {
        let place = i * block_size + UNIT_POS_X;
        let position = cursor.own * tile_chunks + place;
        store_chunk(
            output_chunks,
            output,
            position,
            staged[slot(place, count)],
            marks.inside(place),
            layout,
        );
    }
}

/// An odd distance between threads' chunks spreads them over the banks.
fn pitch(count: u32) -> u32 {
    count | 1
}

/// Where the tile's chunk of that index is staged.
#[cube]
fn slot(chunk: u32, #[comptime] count: u32) -> usize {
    (chunk + chunk / count * comptime!(pitch(count) - count)) as usize
}
