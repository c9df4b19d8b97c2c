//! The memory in which tiles and groups of tiles publish their carries.
//!
//! A tile has one slot. A group has an *inbox*, with a slot for each of the plane's width of groups
//! before it, and a group's carry is written to every inbox that has a slot for it. So only the
//! blocks of one group poll any one address. cubecl's atomic load is an addition, and with a single
//! slot for each group, all waiting blocks would queue at the same few cache lines.

use cubecl::{prelude::*, server::Handle};

use super::{Carry, Cursor, Shape, grid};
use crate::element::{join_words, set_word, word};

// There is no device-wide fence, so each 32 bits of a value share a 64-bit word with a tag. The tag
// is 0 while nothing is published, and then one of these plus the number of heads. Tags only grow.
pub(super) const PARTIAL: u32 = 1;
pub(super) const COMPLETE: u32 = 1 << 31;

// A tag that does not count heads uses only these bits. A value of four words then travels in
// three, each with a piece of the fourth in its tag's unused bits. That saves an atomic in each poll.
const SHORT_TAG: u32 = COMPLETE | 0b11;
const PIECE_BITS: u32 = 11;
const PIECE_MASK: u32 = (1 << PIECE_BITS) - 1;
/// The lowest bit that a short tag leaves unused.
const PIECE_SHIFT: u32 = 2;

impl Shape {
    fn splits_last_word(self) -> bool {
        !self.counts_heads && self.layout.words() == 4
    }

    /// The 64-bit words in a slot.
    fn slot_words(self) -> usize {
        self.layout.words() - usize::from(self.splits_last_word())
    }
}

/// The ticket counter, padded to a cache line.
const HEADER_WORDS: u32 = 16;

/// The memory in which a launch's tiles publish their carries. It must start as zeros.
#[derive(Debug)]
pub struct States {
    handle: Handle,
    /// Its length as an `Array<Atomic<u64>>`.
    pub words: u32,
}

impl States {
    /// Allocates it, uninitialised, for a launch of that many tiles.
    pub fn new<R: Runtime>(client: &ComputeClient<R>, tiles: u32, shape: Shape) -> Self {
        let slots = 2 * tiles.next_multiple_of(shape.plane);
        let words = HEADER_WORDS + shape.slot_words() as u32 * slots;
        Self { handle: client.empty(8 * words as usize), words }
    }

    /// Queues its clearing, for a caller that has no earlier kernel to do so in passing.
    pub fn clear<R: Runtime>(&self, client: &ComputeClient<R>) {
        const BLOCK: u32 = 256;
        let blocks = grid(client, self.words.div_ceil(BLOCK));
        // SAFETY: the kernel keeps within the array's length.
        unsafe {
            clear_states::launch_unchecked(client, blocks, CubeDim::new_1d(BLOCK), self.argument())
        };
    }

    /// It as a kernel's argument.
    pub fn argument<R: Runtime>(&self) -> ArrayArg<R> {
        // SAFETY: that is the length that it was allocated with.
        unsafe { ArrayArg::from_raw_parts(self.handle.clone(), self.words as usize) }
    }
}

#[cube(launch_unchecked)]
fn clear_states(states: &mut Array<u64>) {
    if ABSOLUTE_POS < states.len() {
        states[ABSOLUTE_POS] = 0u64;
    }
}

/// Where `group` finds the carry of group `group + lane - plane`. A tile's slot is its index, and
/// the inboxes follow.
#[cube]
pub(super) fn inbox_slot(cursor: &Cursor, group: u32, lane: u32, #[comptime] shape: Shape) -> u32 {
    (cursor.groups + group) * comptime!(shape.plane) + lane
}

/// Words of one rank lie together, so that a warp reads them in few transactions.
#[cube]
fn address(cursor: &Cursor, slot: u32, #[comptime] word: usize, #[comptime] shape: Shape) -> usize {
    (HEADER_WORDS + cursor.groups * comptime!(word as u32 * 2 * shape.plane) + slot) as usize
}

#[cube]
pub(super) fn publish<N: Size>(
    states: &mut Array<Atomic<u64>>,
    cursor: &Cursor,
    slot: u32,
    status: u32,
    carry: Carry<N>,
    #[comptime] shape: Shape,
) {
    let words = encode(status, carry, shape);
    #[unroll]
    for w in 0..comptime!(shape.slot_words()) {
        // A late partial carry must not replace a complete one.
        states[address(cursor, slot, w, shape)].fetch_max(words[w]);
    }
}

/// If the cursor's tile is the last of its group, publishes the last lane's carry as the group's.
/// A whole warp calls this, and each lane writes to one inbox.
#[cube]
pub(super) fn publish_group<N: Size>(
    states: &mut Array<Atomic<u64>>,
    cursor: &Cursor,
    lane: u32,
    status: u32,
    through_lane: Carry<N>,
    #[comptime] shape: Shape,
) {
    let width = comptime!(shape.plane);
    if cursor.tile % width == comptime!(width - 1) {
        let carry = through_lane.shuffle(comptime!(width - 1), comptime!(shape.layout));
        let reader = cursor.tile / width + width - lane;
        if reader < cursor.groups {
            publish(states, cursor, inbox_slot(cursor, reader, lane, shape), status, carry, shape);
        }
    }
}

#[cube]
pub(super) fn fetch(
    states: &mut Array<Atomic<u64>>,
    cursor: &Cursor,
    slot: u32,
    words: &mut Array<u64>,
    #[comptime] shape: Shape,
) {
    #[unroll]
    for w in 0..comptime!(shape.slot_words()) {
        words[w] = states[address(cursor, slot, w, shape)].load();
    }
}

#[cube]
pub(super) fn encode<N: Size>(
    status: u32,
    carry: Carry<N>,
    #[comptime] shape: Shape,
) -> Array<u64> {
    // A count that stops at the nearest head depends on timing, and a tag must not.
    let heads = if comptime!(shape.counts_heads) {
        carry.heads
    } else {
        u32::cast_from(carry.heads != 0 && status == PARTIAL)
    };
    let mut words = Array::<u64>::new(comptime!(shape.slot_words()));
    #[unroll]
    for w in 0..comptime!(shape.slot_words()) {
        let mut high = status + heads;
        if comptime!(shape.splits_last_word()) {
            let piece =
                (word(carry.value, 3usize) >> comptime!(w as u32 * PIECE_BITS)) & PIECE_MASK;
            high |= piece << PIECE_SHIFT;
        }
        words[w] = join_words(high, word(carry.value, w));
    }
    words
}

#[cube]
fn tag_of(tagged: u64, #[comptime] shape: Shape) -> u32 {
    let high = u32::cast_from(tagged >> 32);
    if comptime!(shape.splits_last_word()) { high & SHORT_TAG } else { high }
}

/// The tag that all words agree on, or 0 while some are still on their way.
#[cube]
pub(super) fn tag(words: &Array<u64>, #[comptime] shape: Shape) -> u32 {
    let mut agreed = tag_of(words[0], shape);
    #[unroll]
    for w in 1..comptime!(shape.slot_words()) {
        agreed = select(tag_of(words[w], shape) == agreed, agreed, 0u32);
    }
    agreed
}

#[cube]
pub(super) fn decode<N: Size>(words: &Array<u64>, #[comptime] shape: Shape) -> Carry<N> {
    let mut value = Vector::<u32, N>::empty();
    #[unroll]
    for w in 0..comptime!(shape.slot_words()) {
        set_word(&mut value, w, u32::cast_from(words[w]));
    }
    if comptime!(shape.splits_last_word()) {
        let mut last = 0u32;
        #[unroll]
        for w in 0..comptime!(shape.slot_words()) {
            let piece = (u32::cast_from(words[w] >> 32) >> PIECE_SHIFT) & PIECE_MASK;
            last |= piece << comptime!(w as u32 * PIECE_BITS);
        }
        set_word(&mut value, 3usize, last);
    }
    let tag = tag_of(words[0], shape);
    Carry::<N> { heads: tag - select(tag >= COMPLETE, COMPLETE, min(tag, PARTIAL)), value }
}
