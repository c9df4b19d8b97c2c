//! The carry into a tile, from what earlier blocks have published.
//!
//! Tiles form groups of one plane width. Every tile publishes its own carry. The last of a group
//! also publishes the group's: first a *partial* one, of the group alone, then a *complete* one, of
//! everything up to its end. So one warp sees, in a single trip to memory, both the earlier tiles
//! of its group and a plane's width of earlier groups.
//!
//! A group's tiles are always combined in the same tree, and groups strictly from left to right.
//! Each published word therefore has one possible value, and any block may publish it in place of
//! one that has stalled.

use cubecl::{prelude::*, server::Handle};

use super::{Carry, Schedule, Shape, grid};
use crate::{
    element::{set_word, word},
    operator::Operator,
    warp,
};

// There is no device-wide fence, so each 32 bits of a value share a 64-bit word with a tag. The tag
// is 0 while nothing is published, and then one of these plus the number of heads. Tags only grow.
const PARTIAL: u32 = 1;
const COMPLETE: u32 = 1 << 31;

/// The ticket counter, padded to a cache line.
const HEADER_WORDS: u32 = 16;

/// What [`look_back`] answers when no tile is missing.
pub(super) const RESOLVED: u32 = u32::MAX;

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
        let slots = tiles.div_ceil(shape.plane) * (shape.plane + shape.spread);
        let words = HEADER_WORDS + shape.layout.words() as u32 * slots;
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

/// `value`, which to the compiler seems to depend on `counter`, a number below 2^31.
///
/// What is computed from the result is computed on the spot. Otherwise it is hoisted out of a loop
/// that nearly always runs once, or kept from before the look-back for use after it. On a 64-lane
/// plane each test so kept takes two scalar registers, and they spill.
#[cube]
pub fn opaque(value: u32, counter: u32) -> u32 {
    value | u32::reinterpret(i32::reinterpret(counter) >> 31)
}

/// The tile that a block is working on.
#[derive(CubeType)]
pub struct Cursor {
    /// The block's own, or an earlier one whose block has stalled.
    pub tile: u32,
    /// The tile whose output this block writes.
    pub own: u32,
    groups: u32,
    patience: u32,
}

#[cube]
impl Cursor {
    /// Takes a tile for this block, or ends the block if the grid is larger than `tiles`.
    pub fn start(states: &mut Array<Atomic<u64>>, tiles: u32, #[comptime] shape: Shape) -> Cursor {
        let mut own = CUBE_POS_Y * CUBE_COUNT_X + CUBE_POS_X;
        if own >= tiles {
            terminate!();
        }
        if comptime!(shape.schedule != Schedule::ByIndex) {
            let mut ticket = SharedMemory::<u32>::new(1usize);
            if UNIT_POS_X == 0 {
                ticket[0] = u32::cast_from(states[0].fetch_add(1u64));
            }
            sync_cube();
            own = ticket[0];
        }
        if comptime!(shape.schedule == Schedule::Backwards) {
            own = tiles - 1 - own;
        }
        let groups = (tiles + comptime!(shape.plane - 1)) / comptime!(shape.plane);
        Cursor { tile: own, own, groups, patience: comptime!(shape.patience).runtime() }
    }

    /// [`opaque`] to each turn of the tile loop, and to the code after it.
    pub fn opaque(&self, value: u32) -> u32 {
        opaque(value, self.tile)
    }

    /// `UNIT_POS_X`, made opaque.
    pub fn thread(&self) -> u32 {
        self.opaque(UNIT_POS_X)
    }

    /// Moves on after a look-back that found `missing`, and says whether the block's own tile is
    /// resolved. Every detour publishes something that was missing, so detours come to an end.
    pub(super) fn advance(&mut self, missing: u32) -> bool {
        let done = missing == RESOLVED && self.tile == self.own;
        self.tile = select(missing == RESOLVED, self.own, missing);
        self.patience = 0;
        done
    }

    fn group_slot(&self, group: u32, #[comptime] shape: Shape) -> u32 {
        self.groups * comptime!(shape.plane) + group * comptime!(shape.spread)
    }

    /// Words of one rank lie together, so that a warp reads them in few transactions.
    fn address(&self, slot: u32, #[comptime] word: usize, #[comptime] shape: Shape) -> usize {
        (HEADER_WORDS + self.groups * comptime!(word as u32 * (shape.plane + shape.spread)) + slot)
            as usize
    }
}

/// Publishes `own`, the carry of the cursor's tile, and sets `before` to the carry into it. Answers
/// [`RESOLVED`], or an earlier tile that must be done first. The block's first warp calls this.
#[cube]
pub(super) fn look_back<O: Operator, N: Size>(
    states: &mut Array<Atomic<u64>>,
    cursor: &Cursor,
    lane: u32,
    own: Carry<N>,
    before: &mut Carry<N>,
    #[comptime] shape: Shape,
) -> u32 {
    let layout = comptime!(shape.layout);
    let width = comptime!(shape.plane);
    let last = comptime!(width - 1);
    let group = cursor.tile / width;
    let rank = cursor.tile % width;
    if lane == 0 {
        publish(states, cursor, cursor.tile, PARTIAL, own, shape);
    }

    // Each lane watches one tile of this group and one earlier group. Lanes from this tile's on
    // stand for it, and groups before the first count as complete.
    let tile_slot = group * width + lane;
    let group_slot = cursor.group_slot(group + lane - width, shape);
    let mut tile_words = encode(PARTIAL, own, shape);
    let mut group_words =
        encode(COMPLETE, Carry::<N> { heads: 0u32, value: Vector::new(0u32) }, shape);
    let mut watch_tile = lane < rank;
    let mut watch_group = group + lane >= width;

    let mut tiles = Carry::<N> { heads: 0u32, value: Vector::new(0u32) };
    let mut tiles_known = false;
    let mut groups_known = false;
    let mut nearest = 0u32;
    let mut polls = 0u32;
    loop {
        if watch_tile {
            fetch(states, cursor, tile_slot, &mut tile_words, shape);
        }
        if watch_group {
            fetch(states, cursor, group_slot, &mut group_words, shape);
        }
        watch_tile = tag(&tile_words, shape) == 0;
        if !tiles_known && !plane_any(watch_tile) {
            tiles_known = true;
            tiles.set(decode::<N>(&tile_words, shape).warp_scan::<O>(lane, width, layout));
            if rank == last && lane == last {
                publish(states, cursor, cursor.group_slot(group, shape), PARTIAL, tiles, shape);
            }
        }

        if !groups_known {
            // Twice the lane of the nearest group that is not just partial, plus 1 if it is complete.
            let group_tag = tag(&group_words, shape);
            let complete = group_tag >= COMPLETE;
            let place = 2 * lane + u32::cast_from(complete);
            nearest = warp::largest(select(complete || group_tag == 0, place, 0u32), width);
            // All lanes agree, but only a vote tells the compiler, which then keeps no lane masks.
            groups_known = plane_any(nearest & 1 == 1);
            // All waiting blocks poll the same few words, so each asks only for what it lacks.
            watch_group = !groups_known && !complete && (group_tag == 0 || nearest == 0);
        }
        if (tiles_known && groups_known) || polls >= cursor.patience {
            break;
        }
        polls += 1;
    }

    let mut missing = RESOLVED.runtime();
    if !tiles_known {
        missing = warp::largest(select(watch_tile, tile_slot, 0u32), width);
    } else if !groups_known {
        missing = (group + nearest / 2 - width) * width + last;
    } else {
        let seen = decode::<N>(&group_words, shape);
        let mut groups = seen.shuffle(nearest / 2, layout);
        for source in nearest / 2 + 1..width {
            groups.set(groups.then::<O>(seen.shuffle(source, layout), layout));
        }
        let through_lane = groups.then::<O>(tiles, layout);
        if rank == last && lane == last {
            publish(states, cursor, cursor.group_slot(group, shape), COMPLETE, through_lane, shape);
        }
        before.set(Carry::<N>::select(
            rank == 0,
            groups,
            through_lane.shuffle((rank + last) % width, layout),
        ));
    }
    missing
}

#[cube]
fn publish<N: Size>(
    states: &mut Array<Atomic<u64>>,
    cursor: &Cursor,
    slot: u32,
    status: u32,
    carry: Carry<N>,
    #[comptime] shape: Shape,
) {
    let words = encode(status, carry, shape);
    #[unroll]
    for w in 0..comptime!(shape.layout.words()) {
        // A late partial carry must not replace a complete one.
        states[cursor.address(slot, w, shape)].fetch_max(words[w]);
    }
}

#[cube]
fn fetch(
    states: &mut Array<Atomic<u64>>,
    cursor: &Cursor,
    slot: u32,
    words: &mut Array<u64>,
    #[comptime] shape: Shape,
) {
    #[unroll]
    for w in 0..comptime!(shape.layout.words()) {
        words[w] = states[cursor.address(slot, w, shape)].load();
    }
}

#[cube]
fn encode<N: Size>(status: u32, carry: Carry<N>, #[comptime] shape: Shape) -> Array<u64> {
    let mut words = Array::<u64>::new(comptime!(shape.layout.words()));
    #[unroll]
    for w in 0..comptime!(shape.layout.words()) {
        words[w] =
            (u64::cast_from(status + carry.heads) << 32) | u64::cast_from(word(carry.value, w));
    }
    words
}

/// The tag that all words agree on, or 0 while some are still on their way.
#[cube]
fn tag(words: &Array<u64>, #[comptime] shape: Shape) -> u32 {
    let mut agreed = u32::cast_from(words[0] >> 32);
    #[unroll]
    for w in 1..comptime!(shape.layout.words()) {
        agreed = select(u32::cast_from(words[w] >> 32) == agreed, agreed, 0u32);
    }
    agreed
}

#[cube]
fn decode<N: Size>(words: &Array<u64>, #[comptime] shape: Shape) -> Carry<N> {
    let mut value = Vector::<u32, N>::empty();
    #[unroll]
    for w in 0..comptime!(shape.layout.words()) {
        set_word(&mut value, w, u32::cast_from(words[w]));
    }
    let tag = u32::cast_from(words[0] >> 32);
    Carry::<N> { heads: tag - select(tag >= COMPLETE, COMPLETE, PARTIAL), value }
}
