//! From lists of offsets to the bits that say, within a tile, where segments start and lie.

use cubecl::prelude::*;

use crate::tile::{Cursor, Shape};

/// How many ways each round of the search divides the segments. Its loads are independent, so a
/// round takes one trip to memory.
const SEARCH_WAYS: u32 = 8;

/// One warp reads this many segments at once, so every tile may as well read them all.
const FEW_SEGMENTS: u32 = 32;

const ONES: u32 = u32::MAX;

/// The segments' offsets.
#[derive(CubeType, CubeLaunch)]
pub struct Offsets {
    pub begins: Array<u32>,
    pub ends: Array<u32>,
    /// The index in `ends` of the first segment's end.
    pub first_end: u32,
    pub count: u32,
}

#[cube]
impl Offsets {
    fn begin(&self, segment: u32) -> u32 {
        self.begins[segment as usize]
    }

    /// Never before the beginning.
    fn end(&self, segment: u32) -> u32 {
        max(self.begin(segment), self.ends[(self.first_end + segment) as usize])
    }

    /// The first segment to end after `position`, if segments are in order.
    fn first_ending_after(&self, position: u32) -> u32 {
        let mut low = 0u32;
        let mut high = self.count;
        while low < high {
            let step = (high - low) / SEARCH_WAYS + 1;
            let mut passed = 0u32;
            #[unroll]
            for way in 1..SEARCH_WAYS {
                let probe = low + way * step - 1;
                passed +=
                    u32::cast_from(self.end(min(probe, high - 1)) <= position && probe < high);
            }
            low += passed * step;
            high = min(high, low + step - 1);
        }
        low
    }
}

/// Clears the look-back states and fills `index`. Entry `t + 1` is the first segment that reaches
/// into tile `t`. Entry 0 becomes `stamp` if the segments are few or out of order, and is
/// otherwise left alone: it needs no clearing, because a stale match only costs time.
#[cube(launch_unchecked)]
pub fn prepare(
    offsets: &Offsets,
    index: &mut Array<u32>,
    states: &mut Array<u64>,
    state_words: u32,
    tiles: u32,
    tile_items: u32,
    stamp: u32,
) {
    let thread = ABSOLUTE_POS_X;
    let threads = CUBE_COUNT_X * CUBE_DIM_X;
    for word in range_stepped(thread, state_words, threads) {
        states[word as usize] = 0u64;
    }
    if offsets.count <= FEW_SEGMENTS {
        if thread == 0 {
            index[0] = stamp;
        }
    } else {
        // Counting down gives this to other blocks than the searches.
        for segment in range_stepped(threads - thread, offsets.count, threads) {
            if offsets.end(segment - 1) > offsets.begin(segment) {
                index[0] = stamp;
            }
        }
        for tile in range_stepped(thread, tiles + 1, threads) {
            index[tile as usize + 1] = offsets.first_ending_after(tile * tile_items);
        }
    }
}

/// What [`prepare`] found out about a tile.
#[derive(CubeType)]
pub struct Candidates {
    first: u32,
    last: u32,
    found_stamp: u32,
    stamp: u32,
}

#[cube]
impl Candidates {
    /// Only loads, so that the tile's own loads can follow without waiting for these.
    pub fn of_tile(index: &Array<u32>, tile: u32, stamp: u32) -> Candidates {
        Candidates {
            first: index[tile as usize + 1],
            last: index[tile as usize + 2],
            found_stamp: index[0],
            stamp,
        }
    }

    /// The segments that may reach into the tile. Without an index, that is all of them.
    fn range(&self, count: u32, cursor: &Cursor) -> (u32, u32) {
        let ordered = self.found_stamp != cursor.opaque(self.stamp);
        (select(ordered, self.first, 0u32), select(ordered, min(self.last + 1, count), count))
    }
}

/// Bitmaps of a tile's items, in shared memory.
#[derive(CubeType)]
pub struct Marks {
    /// Items that start a segment.
    heads: SharedMemory<u32>,
    /// Items inside a segment.
    inside: SharedMemory<u32>,
    #[cube(comptime)]
    shape: Shape,
}

#[cube]
impl Marks {
    pub fn new(#[comptime] shape: Shape) -> Marks {
        let words = comptime!(shape.tile_items().div_ceil(32) as usize);
        Marks { heads: SharedMemory::new(words), inside: SharedMemory::new(words), shape }
    }

    /// Starts to mark the cursor's tile of an input of `len` items. Every thread must call this.
    pub fn draft(
        &self,
        offsets: &Offsets,
        candidates: Candidates,
        cursor: &Cursor,
        len: u32,
    ) -> Draft {
        let block_size = comptime!(self.shape.block_size);
        let tile_items = comptime!(self.shape.tile_items());
        let words = comptime!(tile_items.div_ceil(32));
        let rounds = comptime!(words.div_ceil(block_size));
        let start = cursor.tile * tile_items;
        let thread = cursor.thread();
        let mut draft = Draft::new(words);
        #[unroll]
        for round in 0..rounds {
            draft.clear(round * block_size + thread, words);
        }
        sync_cube();
        let stop = min(start + tile_items, len);
        let (lowest, end) = candidates.range(offsets.count, cursor);
        // Every warp makes the same number of rounds: see `Shape::patience`.
        for first in range_stepped(lowest, end, block_size) {
            let segment = first + thread;
            if segment < end {
                let begin = offsets.begin(segment);
                let from = max(begin, start);
                let to = min(offsets.end(segment), stop);
                if from < to {
                    draft.add_segment(from - start, to - start, begin >= start);
                }
            }
        }
        draft
    }

    /// Makes the marks readable, between two barriers. Every thread must call this.
    pub fn finish(&mut self, draft: &Draft, cursor: &Cursor) {
        let block_size = comptime!(self.shape.block_size);
        let words = comptime!(self.shape.tile_items().div_ceil(32));
        sync_cube();
        #[unroll]
        for round in 0..comptime!(words.div_ceil(block_size)) {
            let word = (round * block_size + cursor.thread()) as usize;
            if word < comptime!(words as usize) {
                self.heads[word] = draft.heads[word].load();
                self.inside[word] = draft.inside(word);
            }
        }
        sync_cube();
    }

    /// A bit for each item of the tile's chunk of that index: whether it starts a segment.
    pub fn heads(&self, chunk: u32) -> u32 {
        chunk_bits(&self.heads, chunk, comptime!(self.shape.layout.per_chunk() as u32))
    }

    /// A bit for each item of the tile's chunk of that index: whether it is in a segment.
    pub fn inside(&self, chunk: u32) -> u32 {
        chunk_bits(&self.inside, chunk, comptime!(self.shape.layout.per_chunk() as u32))
    }
}

#[cube]
fn chunk_bits(bitmap: &SharedMemory<u32>, chunk: u32, #[comptime] span: u32) -> u32 {
    let per_word = comptime!(32 / span);
    (bitmap[(chunk / per_word) as usize] >> (chunk % per_word * span))
        & comptime!((1u32 << span) - 1)
}

/// [`Marks`] in the making. They are copied out once, because cubecl's atomic load is an addition,
/// at which threads that read the same word would queue.
///
/// The inside of a segment is marked on three scales, so that a long one is as cheap as a short one.
#[derive(CubeType)]
pub struct Draft {
    heads: SharedMemory<Atomic<u32>>,
    /// A bit for each item, in the words where a segment starts and ends.
    items: SharedMemory<Atomic<u32>>,
    /// A bit for each word of `items` between those, likewise only at either end.
    words: SharedMemory<Atomic<u32>>,
    /// All ones for each word of `words` between those.
    middle: SharedMemory<u32>,
}

#[cube]
impl Draft {
    fn new(#[comptime] words: u32) -> Draft {
        let coarse = comptime!(words.div_ceil(32) as usize);
        Draft {
            heads: SharedMemory::new(comptime!(words as usize)),
            items: SharedMemory::new(comptime!(words as usize)),
            words: SharedMemory::new(coarse),
            middle: SharedMemory::new(coarse),
        }
    }

    fn clear(&mut self, word: u32, #[comptime] words: u32) {
        // Not `store`: cubecl's SPIR-V optimiser drops the second of two stores of one value.
        if word < words {
            self.heads[word as usize].swap(0u32);
            self.items[word as usize].swap(0u32);
        }
        if word < comptime!(words.div_ceil(32)) {
            self.words[word as usize].swap(0u32);
            self.middle[word as usize] = 0u32;
        }
    }

    fn add_segment(&mut self, from: u32, to: u32, starts_here: bool) {
        self.heads[from as usize / 32].fetch_or(u32::cast_from(starts_here) << (from % 32));
        set_ends(&mut self.items, from, to);
        let first_word = from / 32 + 1;
        let end_word = (to - 1) / 32;
        if first_word < end_word {
            set_ends(&mut self.words, first_word, end_word);
            for coarse in first_word / 32 + 1..(end_word - 1) / 32 {
                self.middle[coarse as usize] = ONES;
            }
        }
    }

    fn inside(&self, word: usize) -> u32 {
        let whole = (self.words[word / 32].load() | self.middle[word / 32]) >> (word as u32 % 32);
        select(whole & 1 == 0, self.items[word].load(), ONES)
    }
}

/// Sets those of the bits `from..to` that lie in the first and last of their words.
#[cube]
fn set_ends(bitmap: &mut SharedMemory<Atomic<u32>>, from: u32, to: u32) {
    let first = from / 32;
    let last = (to - 1) / 32;
    let upward = ONES.runtime() << (from % 32);
    let downward = ONES.runtime() >> (31 - (to - 1) % 32);
    if first == last {
        bitmap[first as usize].fetch_or(upward & downward);
    } else {
        bitmap[first as usize].fetch_or(upward);
        bitmap[last as usize].fetch_or(downward);
    }
}
