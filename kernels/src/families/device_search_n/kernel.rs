//! The search of one tile.
//!
//! The block loads its tile in coalesced chunks and keeps only a bit for each item: whether it
//! matches. Each thread gathers the bits of consecutive items, learns how many matches lead up to
//! them, and reports the first run that is long enough by the end of them.

use cubecl::prelude::*;

use crate::{
    element::{Chunk, Item, Layout, chunk_item, load, load_vectors, word},
    operator::{Predicate, Sum},
    tile::{Carry, Cursor, Schedule, Shape, Spine},
};

type OneWord = Const<1>;

const NOWHERE: u32 = u32::MAX;
/// A spare word after every this many masks spreads strided reads over the banks.
const BANKS: u32 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Plan {
    /// The input's type.
    pub layout: Layout,
    pub shape: Shape,
    /// Whether the run into a tile comes from a look-back, or else from a halo of earlier chunks.
    pub looks_back: bool,
}

impl Plan {
    fn per_chunk(self) -> u32 {
        self.layout.per_chunk() as u32
    }

    fn thread_chunks(self) -> u32 {
        self.shape.span / self.per_chunk()
    }

    fn tile_chunks(self) -> u32 {
        self.shape.block_size * self.thread_chunks()
    }

    /// The room for the halo, which comes before the tile's masks.
    fn halo_chunks(self) -> u32 {
        if self.looks_back { 0 } else { self.shape.block_size }
    }

    fn mask_words(self) -> usize {
        let masks = self.halo_chunks() + self.tile_chunks();
        (masks + masks / BANKS) as usize
    }
}

#[cube(launch_unchecked)]
pub fn start_search(states: &mut Array<u64>, position: &mut Array<u32>, unless_found: u32) {
    if ABSOLUTE_POS < states.len() {
        states[ABSOLUTE_POS] = 0u64;
    }
    if ABSOLUTE_POS == 0 {
        position[0] = unless_found;
    }
}

#[cube(launch_unchecked)]
#[expect(clippy::too_many_arguments, reason = "a kernel's buffers are its arguments")]
#[allow(unused_assignments, reason = "a kernel's variable needs a first value")]
pub fn search_tiles<P: Predicate, S: Int, N: Size>(
    chunks: &Array<Vector<u32, Const<4>>>,
    items: &Array<Vector<S, N>>,
    value: &Array<Vector<S, N>>,
    position: &mut Array<Atomic<u32>>,
    states: &mut Array<Atomic<u64>>,
    len: u32,
    count: u32,
    tiles: u32,
    #[comptime] plan: Plan,
    #[define(S)] _storage: StorageType,
) {
    let shape = comptime!(plan.shape);
    let tile_items = comptime!(shape.tile_items());
    let value = load(value, 0usize);
    let mut masks = SharedMemory::<u32>::new(comptime!(plan.mask_words()));
    let mut matches = 0u64;
    let mut entering = 0u32;

    let in_order = comptime!(Shape { schedule: Schedule::ByIndex, ..shape });
    let mut cursor =
        Cursor::start(states, tiles, comptime!(if plan.looks_back { shape } else { in_order }));
    let needed = items_needed(position, len, count);
    let first = cursor.own * tile_items + UNIT_POS_X * comptime!(shape.span);

    if comptime!(plan.looks_back) {
        // A mismatch is a head, and the value is the number of matches since.
        let (team, lengths) = (comptime!(shape.team), comptime!(shape.layout));
        let mut spine = Spine::<OneWord>::new(shape);
        let mut through_thread = Carry::<OneWord> { heads: 0u32, value: Vector::new(0u32) };
        loop {
            // Later blocks wait for a tile that is not needed too, so it passes for mismatches.
            // That can hide only runs that end after the first.
            matches = 0u64;
            if cursor.tile * tile_items < needed {
                test_tile::<P, S, N>(chunks, items, value, len, cursor.tile, &mut masks, plan);
                sync_cube();
                matches = gather(&masks, len, cursor.tile, plan);
            }
            let trailing = trailing_matches(matches, comptime!(shape.span));
            let is_head = trailing < comptime!(shape.span) || cursor.tile + UNIT_POS_X == 0;
            let own =
                Carry::<OneWord> { heads: u32::cast_from(is_head), value: Vector::new(trailing) };
            through_thread.set(own.warp_scan::<Sum>(UNIT_POS_X % team, team, lengths));
            spine.put(0usize, through_thread);
            if spine.scan::<Sum>(states, &mut cursor) {
                break;
            }
        }
        let before = through_thread.before_lane::<Sum>(
            spine.before_team(0usize),
            UNIT_POS_X % team,
            lengths,
        );
        entering = select(first == 0, 0u32, word(before.value, 0usize));
    } else {
        if cursor.own * tile_items >= needed {
            terminate!();
        }
        // Thread t takes the chunk t + 1 before the tile, and asks for it ahead of the tile's.
        let earlier = cursor.own * comptime!(plan.tile_chunks());
        let in_halo = UNIT_POS_X < earlier && UNIT_POS_X * comptime!(plan.per_chunk()) + 1 < count;
        let mut halo = Chunk::new(0u32);
        if in_halo {
            halo = chunks[(earlier - 1 - UNIT_POS_X) as usize];
        }
        test_tile::<P, S, N>(chunks, items, value, len, cursor.own, &mut masks, plan);
        let mut mask = 0u32;
        if in_halo {
            mask = test_chunk::<P, N>(halo, value, comptime!(plan.layout));
        }
        masks[slot(comptime!(plan.halo_chunks() - 1) - UNIT_POS_X)] = mask;
        sync_cube();
        matches = gather(&masks, len, cursor.own, plan);
        if matches & 1 != 0 {
            entering = walk_back(&masks, count - 1, plan);
        }
    }

    let start = first_run(matches, entering, first, count, comptime!(shape.span));
    if plane_any(start != NOWHERE) {
        let lowest = plane_min(start);
        if UNIT_POS_X.is_multiple_of(comptime!(shape.plane)) {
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
    let (block, rows) =
        (comptime!(plan.shape.block_size), comptime!(plan.thread_chunks() as usize));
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
    let (rows, span) = (comptime!(plan.thread_chunks()), comptime!(plan.shape.span));
    let mut matches = 0u64;
    #[unroll]
    for row in 0..rows {
        let mask = masks[slot(comptime!(plan.halo_chunks() + row) + UNIT_POS_X * rows)];
        matches |= u64::cast_from(mask) << comptime!(u64::from(row * plan.per_chunk()));
    }
    let first = tile * comptime!(plan.shape.tile_items()) + UNIT_POS_X * span;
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
    while length < enough {
        chunk -= 1;
        let trailing = u32::leading_zeros(!(masks[slot(chunk)] << comptime!(32 - per_chunk)));
        length += trailing;
        if trailing < per_chunk {
            break;
        }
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
