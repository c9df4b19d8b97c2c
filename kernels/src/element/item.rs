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

/// At plane width 16, Mesa 26's software device overruns its stack on whatever it takes for the
/// packing of two words into 64 bits: a cast, or some shifts and ors.
#[cube]
fn packing_crashes() -> comptime_type!(bool) {
    let hardware = comptime::hardware_properties().comptime();
    comptime!(hardware.plane_size_max == 16)
}

/// Two words as 64 bits.
#[cube]
pub(crate) fn join_words(high: u32, low: u32) -> u64 {
    let (high, low) = (u64::cast_from(high) << 32, u64::cast_from(low));
    let crashes = packing_crashes().comptime();
    if comptime!(crashes) { high + low } else { high | low }
}

/// The 64 bits that start at word `index`.
#[cube]
pub fn long<N: Size>(item: Item<N>, #[comptime] index: usize) -> u64 {
    let crashes = packing_crashes().comptime();
    if comptime!(crashes) {
        join_words(item[comptime!(index + 1)], item[index])
    } else {
        let mut halves = Vector::<u32, Const<2>>::empty();
        halves[0] = item[index];
        halves[1] = item[comptime!(index + 1)];
        u64::reinterpret(halves)
    }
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
pub fn chunk_item<N: Size>(
    chunk: Chunk,
    #[comptime] index: usize,
    #[comptime] layout: Layout,
) -> Item<N> {
    unpack::<Const<4>, N>(chunk, index, layout)
}

/// Replaces element `index` of a chunk.
#[cube]
pub fn set_chunk_item<N: Size>(
    chunk: &mut Vector<u32, Const<4>>,
    #[comptime] index: usize,
    item: Item<N>,
    #[comptime] layout: Layout,
) {
    pack::<Const<4>, N>(chunk, index, item, layout);
}

/// Element `index` of `P` words of consecutive elements.
#[cube]
pub fn unpack<P: Size, N: Size>(
    words: Vector<u32, P>,
    #[comptime] index: usize,
    #[comptime] layout: Layout,
) -> Item<N> {
    let byte = comptime!(index * layout.size());
    let mut item = Vector::<u32, N>::empty();
    #[unroll]
    for w in 0..comptime!(layout.words()) {
        set_word(
            &mut item,
            w,
            word(words, comptime!(byte / 4 + w)) >> comptime!(byte as u32 % 4 * 8),
        );
    }
    item
}

/// Replaces element `index` of `P` words of consecutive elements.
#[cube]
pub fn pack<P: Size, N: Size>(
    words: &mut Vector<u32, P>,
    #[comptime] index: usize,
    item: Item<N>,
    #[comptime] layout: Layout,
) {
    let byte = comptime!(index * layout.size());
    let first = comptime!(byte / 4);
    if comptime!(layout.size() < 4) {
        let shift = comptime!(byte as u32 % 4 * 8);
        let mask = comptime!(layout.mask() << shift);
        let others = word(*words, first) & comptime!(!mask);
        set_word(words, first, others | ((word(item, 0usize) << shift) & mask));
    } else {
        #[unroll]
        for w in 0..comptime!(layout.words()) {
            set_word(words, comptime!(first + w), word(item, w));
        }
    }
}

/// Reads `count` vectors of `P` words, at `first`, `first + stride` and so on, all before any is
/// used. `vectors` and `items` are the same `len` elements; what lies past them is unspecified, and
/// is not touched.
#[cube]
pub fn load_vectors<S: Int, N: Size, P: Size>(
    vectors: &Array<Vector<u32, P>>,
    items: &Array<Vector<S, N>>,
    len: u32,
    first: u32,
    #[comptime] stride: u32,
    #[comptime] count: usize,
    #[comptime] layout: Layout,
) -> Array<Vector<u32, P>> {
    let words = P::value();
    let per_vector = comptime!((4 * words / layout.size()) as u32);
    let whole = len / per_vector;
    let mut loaded = Array::<Vector<u32, P>>::new(count);
    if first + comptime!(stride * (count as u32 - 1)) < whole {
        #[unroll]
        for i in 0..count {
            loaded[i] = vectors[(first + comptime!(stride * i as u32)) as usize];
        }
    } else {
        let mut ragged = Vector::<u32, P>::new(0u32);
        if comptime!(per_vector > 1) {
            let mut end = len;
            while end > whole * per_vector {
                end -= 1;
                push_front(&mut ragged, load(items, end as usize), layout);
            }
        }
        #[unroll]
        for i in 0..count {
            let index = first + comptime!(stride * i as u32);
            loaded[i] = ragged;
            if index < whole {
                loaded[i] = vectors[index as usize];
            }
        }
    }
    loaded
}

/// Moves the elements up by one place and puts `item` first. Unlike [`pack`], this suits a loop
/// that is not unrolled, which keeps rare paths small.
#[cube]
fn push_front<P: Size, N: Size>(
    words: &mut Vector<u32, P>,
    item: Item<N>,
    #[comptime] layout: Layout,
) {
    let count = P::value();
    let bits = comptime!(8 * layout.size() as u32);
    #[unroll]
    for step in 0..count {
        let w = comptime!(count - 1 - step);
        let below = word(*words, comptime!(w.saturating_sub(layout.words())));
        if comptime!(bits < 32) {
            set_word(words, w, (word(*words, w) << bits) | (below >> comptime!(32 - bits)));
        } else {
            set_word(words, w, below);
        }
    }
    pack::<P, N>(words, 0usize, item, layout);
}
