//! An element in a thread's registers, and its way to and from memory.

use cubecl::prelude::*;

use super::Layout;

/// An element as `N` = [`Layout::words`] little-endian words. An element of 8 or 16 bits is the low
/// end of its word, and **the bits above it are unspecified**, as is padding: that saves a mask
/// after every operation.
pub type Item<N> = Vector<u32, N>;

/// Sixteen bytes of consecutive elements, moved by one instruction.
pub type Chunk = Vector<u32, Const<4>>;

/// Word `index` of an item.
#[cube]
pub fn word<N: Size>(item: Item<N>, #[comptime] index: usize) -> u32 {
    // SPIR-V has no vectors of one component to index.
    let words = N::value();
    if comptime!(words == 1) { u32::cast_from(item) } else { item[index] }
}

/// Replaces word `index` of an item.
#[cube]
pub fn set_word<N: Size>(item: &mut Vector<u32, N>, #[comptime] index: usize, value: u32) {
    let words = N::value();
    if comptime!(words == 1) {
        *item = Vector::cast_from(value);
    } else {
        item[index] = value;
    }
}

/// The 64 bits that start at word `index`.
#[cube]
pub fn long<N: Size>(item: Item<N>, #[comptime] index: usize) -> u64 {
    let mut halves = Vector::<u32, Const<2>>::empty();
    halves[0] = item[index];
    halves[1] = item[comptime!(index + 1)];
    u64::reinterpret(halves)
}

/// Replaces the 64 bits that start at word `index`.
#[cube]
pub fn set_long<N: Size>(item: &mut Vector<u32, N>, #[comptime] index: usize, value: u64) {
    let halves = Vector::<u32, Const<2>>::reinterpret(value);
    item[index] = halves[0];
    item[comptime!(index + 1)] = halves[1];
}

/// Reads one element. `S` is [`Layout::storage`].
#[cube]
pub fn load<S: Int, N: Size>(array: &Array<Vector<S, N>>, index: usize) -> Item<N> {
    Vector::<u32, N>::cast_from(array[index])
}

/// Writes one element. `S` is [`Layout::storage`].
#[cube]
pub fn store<S: Int, N: Size>(array: &mut Array<Vector<S, N>>, index: usize, item: Item<N>) {
    array[index] = Vector::<S, N>::cast_from(item);
}

/// Element `index` of a chunk.
#[cube]
pub fn chunk_item<N: Size>(chunk: Chunk, #[comptime] index: usize, #[comptime] layout: Layout) -> Item<N> {
    let byte = comptime!(index * layout.size());
    let mut item = Vector::<u32, N>::empty();
    #[unroll]
    for w in 0..comptime!(layout.words()) {
        set_word(&mut item, w, chunk[comptime!(byte / 4 + w)] >> comptime!(byte as u32 % 4 * 8));
    }
    item
}

/// Replaces element `index` of a chunk.
#[cube]
pub fn set_chunk_item<N: Size>(
    chunk: &mut Vector<u32, Const<4>>,
    #[comptime] index: usize,
    item: Item<N>,
    #[comptime] layout: Layout,
) {
    let byte = comptime!(index * layout.size());
    let first = comptime!(byte / 4);
    if comptime!(layout.size() < 4) {
        let shift = comptime!(byte as u32 % 4 * 8);
        let mask = comptime!(layout.mask() << shift);
        chunk[first] = (chunk[first] & comptime!(!mask)) | ((word(item, 0usize) << shift) & mask);
    } else {
        #[unroll]
        for w in 0..comptime!(layout.words()) {
            chunk[comptime!(first + w)] = word(item, w);
        }
    }
}
