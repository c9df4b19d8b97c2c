//! The search of one tile.
//!
//! The block loads its tile in coalesced chunks and keeps only a bit for each item: whether it
//! matches. Each thread gathers the bits of consecutive items, learns how many matches lead up to
//! them, and reports the first run that is long enough by the end of them.

use cubecl::prelude::*;

use super::tree::{NOWHERE, join_tiles, latest_starts};
use crate::{
    WarpShape,
    element::{Chunk, Item, Layout, chunk_item, load, load_vectors},
    operator::Predicate,
};

/// A spare word after every this many masks spreads strided reads over the banks.
const BANKS: u32 = 32;

/// How runs that cross from one tile into another are found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Path {
    /// A block also reads the items just before its tile.
    Halo,
    /// Blocks join the runs at their tiles' ends, by [`join_tiles`].
    Tree,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Plan {
    pub layout: Layout,
    pub path: Path,
    pub block: u32,
    pub plane: u32,
    /// Consecutive items of a thread: whole chunks, and at most 64.
    pub span: u32,
    /// The block as one logical warp.
    pub whole_block: WarpShape,
    /// Whether all threads must go round a loop that has an atomic in it. Mesa 22's software device
    /// takes atomics for barriers.
    pub in_lockstep: bool,
    /// Whether blocks take the tiles last to first. For tests.
    pub backwards: bool,
}

impl Plan {
    pub fn tile_items(self) -> u32 {
        self.block * self.span
    }

    fn per_chunk(self) -> u32 {
        self.layout.per_chunk() as u32
    }

    fn thread_chunks(self) -> u32 {
        self.span / self.per_chunk()
    }

    fn tile_chunks(self) -> u32 {
        self.block * self.thread_chunks()
    }

    /// The room for the halo, which comes before the tile's masks.
    fn halo_chunks(self) -> u32 {
        if self.path == Path::Tree { 0 } else { self.block }
    }

    fn mask_words(self) -> usize {
        let masks = self.halo_chunks() + self.tile_chunks();
        (masks + masks / BANKS) as usize
    }
}

#[cube(launch_unchecked)]
pub fn start_search(joints: &mut Array<u64>, position: &mut Array<u32>, unless_found: u32) {
    if ABSOLUTE_POS < joints.len() {
        joints[ABSOLUTE_POS] = 0u64;
    }
    if ABSOLUTE_POS == 0 {
        position[0] = unless_found;
    }
}

#[cube(launch_unchecked)]
pub fn search_tiles<P: Predicate, S: Int, N: Size>(
    chunks: &Array<Vector<u32, Const<4>>>,
    items: &Array<Vector<S, N>>,
    value: &Array<Vector<S, N>>,
    position: &mut Array<Atomic<u32>>,
    joints: &mut Array<Atomic<u64>>,
    len: u32,
    count: u32,
    #[comptime] plan: Plan,
    #[define(S)] _storage: StorageType,
) {
    let (span, tile_items) = (comptime!(plan.span), comptime!(plan.tile_items()));
    let tiles = (len + comptime!(tile_items - 1)) / tile_items;
    let mut tile = CUBE_POS as u32;
    if tile >= tiles {
        terminate!();
    }
    if comptime!(plan.backwards) {
        tile = tiles - 1 - tile;
    }
    let first = tile * tile_items + UNIT_POS_X * span;
    let value = load(value, 0usize);
    let mut masks = SharedMemory::<u32>::new(comptime!(plan.mask_words()));
    let is_needed = tile * tile_items < items_needed(position, len, count);

    let start = if comptime!(plan.path == Path::Tree) {
        // The tree needs every tile, so one that is not read passes for mismatches. That can hide
        // only runs that end after the first.
        let mut matches = 0u64;
        if is_needed {
            test_tile::<P, S, N>(chunks, items, value, len, tile, &mut masks, plan);
            sync_cube();
            matches = gather(&masks, len, tile, plan);
        }
        // Where in the tile the run that leaves a thread starts, or 0 if it comes from earlier.
        let (offset, trailing) = (UNIT_POS_X * span, trailing_matches(matches, span));
        let leaving = select(trailing < span, offset + span - trailing, 0u32);
        let (run_start, last_start) = latest_starts(leaving, comptime!(plan.whole_block));

        // The thread that the tile's first run ends in speaks for the tile.
        let is_last = UNIT_POS_X == comptime!(plan.block - 1);
        let speaks = run_start == 0 && (leaving != 0 || is_last);
        let ends = (offset + u64::trailing_zeros(!matches), tile_items - last_start);
        let across = join_tiles(joints, speaks, tile, tiles, ends, count, plan);
        min(across, first_run(matches, offset - run_start, first, count, span))
    } else {
        if !is_needed {
            terminate!();
        }
        // Thread t takes the chunk t + 1 before the tile, and asks for it ahead of the tile's.
        let earlier = tile * comptime!(plan.tile_chunks());
        let in_halo = UNIT_POS_X < earlier && UNIT_POS_X * comptime!(plan.per_chunk()) + 1 < count;
        let mut halo = Chunk::new(0u32);
        if in_halo {
            halo = chunks[(earlier - 1 - UNIT_POS_X) as usize];
        }
        test_tile::<P, S, N>(chunks, items, value, len, tile, &mut masks, plan);
        let mut mask = 0u32;
        if in_halo {
            mask = test_chunk::<P, N>(halo, value, comptime!(plan.layout));
        }
        masks[slot(comptime!(plan.halo_chunks() - 1) - UNIT_POS_X)] = mask;
        sync_cube();
        let matches = gather(&masks, len, tile, plan);
        let entering = walk_back(&masks, select(matches & 1 == 0, 0u32, count - 1), plan);
        first_run(matches, entering, first, count, span)
    };
    if plane_any(start != NOWHERE) {
        let lowest = plane_min(start);
        if UNIT_POS_X.is_multiple_of(comptime!(plan.plane)) {
            position[0].fetch_min(lowest);
        }
    }
}

/// Where the best run found so far ends: no later item can change the answer. One thread asks, so
/// that the whole block agrees.
#[cube]
fn items_needed(position: &mut Array<Atomic<u32>>, len: u32, count: u32) -> u32 {
    let mut best = SharedMemory::<u32>::new(1usize);
    if UNIT_POS_X == 0 {
        best[0] = position[0].load();
    }
    sync_cube();
    min(best[0], len - count) + count
}

#[cube]
fn slot(mask: u32) -> usize {
    (mask + mask / BANKS) as usize
}

/// A bit for each item of the chunk, the first lowest.
#[cube]
fn test_chunk<P: Predicate, N: Size>(
    chunk: Chunk,
    value: Item<N>,
    #[comptime] layout: Layout,
) -> u32 {
    let mut mask = 0u32;
    #[unroll]
    for index in 0..comptime!(layout.per_chunk()) {
        if P::test::<N>(chunk_item::<N>(chunk, index, layout), value, layout) {
            mask |= comptime!(1u32 << index);
        }
    }
    mask
}

/// Leaves the mask of each of a tile's chunks in shared memory.
#[cube]
fn test_tile<P: Predicate, S: Int, N: Size>(
    chunks: &Array<Vector<u32, Const<4>>>,
    items: &Array<Vector<S, N>>,
    value: Item<N>,
    len: u32,
    tile: u32,
    masks: &mut SharedMemory<u32>,
    #[comptime] plan: Plan,
) {
    let (block, rows) = (comptime!(plan.block), comptime!(plan.thread_chunks() as usize));
    let first = tile * comptime!(plan.tile_chunks()) + UNIT_POS_X;
    let loaded = load_vectors(chunks, items, len, first, block, rows, comptime!(plan.layout));
    #[unroll]
    for row in 0..rows {
        let mask = test_chunk::<P, N>(loaded[row], value, comptime!(plan.layout));
        masks[slot(comptime!(plan.halo_chunks() + row as u32 * block) + UNIT_POS_X)] = mask;
    }
}

/// A bit for each of this thread's consecutive items. None past the input is set.
#[cube]
fn gather(masks: &SharedMemory<u32>, len: u32, tile: u32, #[comptime] plan: Plan) -> u64 {
    let (rows, span) = (comptime!(plan.thread_chunks()), comptime!(plan.span));
    let mut matches = 0u64;
    #[unroll]
    for row in 0..rows {
        let mask = masks[slot(comptime!(plan.halo_chunks() + row) + UNIT_POS_X * rows)];
        matches |= u64::cast_from(mask) << comptime!(u64::from(row * plan.per_chunk()));
    }
    let first = tile * comptime!(plan.tile_items()) + UNIT_POS_X * span;
    if first + span > len {
        matches &= (1u64 << u64::cast_from(len - min(first, len))) - 1;
    }
    matches
}

/// How many of the `span` items end in matches.
#[cube]
fn trailing_matches(matches: u64, #[comptime] span: u32) -> u32 {
    // The zeros that the shift brings in end the count at `span`.
    u64::leading_zeros(!(matches << comptime!(u64::from(64 - span))))
}

/// How many matches come just before this thread's items; or, past `enough`, some of them.
#[cube]
fn walk_back(masks: &SharedMemory<u32>, enough: u32, #[comptime] plan: Plan) -> u32 {
    let per_chunk = comptime!(plan.per_chunk());
    let mut chunk = comptime!(plan.halo_chunks()) + UNIT_POS_X * comptime!(plan.thread_chunks());
    let mut length = 0u32;
    // A `break` here makes cubecl 0.10 write invalid SPIR-V.
    let mut unbroken = true;
    while unbroken && length < enough {
        chunk -= 1;
        let trailing = u32::leading_zeros(!(masks[slot(chunk)] << comptime!(32 - per_chunk)));
        length += trailing;
        unbroken = trailing == per_chunk;
    }
    length
}

/// The start of the first run that has `count` matches by the end of this thread's items, which
/// begin at `first` after `entering` matches; or [`NOWHERE`].
#[cube]
fn first_run(matches: u64, entering: u32, first: u32, count: u32, #[comptime] span: u32) -> u32 {
    let mut start = NOWHERE.runtime();
    if entering + u64::trailing_zeros(!matches) >= count {
        // An earlier thread reports a run that was long enough already.
        start = select(entering < count, first - entering, NOWHERE);
    } else if count < span {
        // Each set bit starts `length` matches.
        let mut starts = matches;
        let mut length = 1u32;
        while length < count {
            let step = min(length, count - length);
            starts &= starts >> u64::cast_from(step);
            length += step;
        }
        start = select(starts == 0, NOWHERE, first + u64::trailing_zeros(starts));
    }
    start
}
