//! Operators and configurations for the tests of tiled kernels.

use cubecl::prelude::*;

use super::{BlockMethod, Schedule, TileConfig};
use crate::{
    element::{Element, Layout, Pair, set_word, word},
    family::{Client, sums::poisoned},
    operator::{Operator, Predicate, Sum},
};

/// The composition of maps `x -> a x + b`, on `Pair<u32, u32>`. It does not commute.
pub struct Affine;

#[cube]
impl Operator for Affine {
    fn combine<N: Size>(
        earlier: Vector<u32, N>,
        later: Vector<u32, N>,
        #[comptime] _layout: Layout,
    ) -> Vector<u32, N> {
        let mut composed = earlier;
        set_word(&mut composed, 0usize, word(earlier, 0usize) * word(later, 0usize));
        set_word(
            &mut composed,
            1usize,
            word(earlier, 1usize) * word(later, 0usize) + word(later, 1usize),
        );
        composed
    }
}

/// [`Affine`] on the host.
pub fn compose(earlier: Pair<u32, u32>, later: Pair<u32, u32>) -> Pair<u32, u32> {
    Pair(earlier.0.wrapping_mul(later.0), earlier.1.wrapping_mul(later.0).wrapping_add(later.1))
}

/// Maps with odd factors, so that no item is ever forgotten.
pub fn invertible_maps(seed: u64, count: usize) -> Vec<Pair<u32, u32>> {
    let maps = crate::inputs::exactly_summable::<Pair<u32, u32>>(seed, count);
    maps.into_iter().map(|Pair(a, b)| Pair(a | 1, b)).collect()
}

/// A deliberately broken [`Sum`]: in one block, one thread forgets what came earlier.
pub struct Forgetful;

#[cube]
impl Operator for Forgetful {
    fn combine<N: Size>(
        earlier: Vector<u32, N>,
        later: Vector<u32, N>,
        #[comptime] layout: Layout,
    ) -> Vector<u32, N> {
        select(CUBE_POS_X == 0 && UNIT_POS_X == 5, later, Sum::combine::<N>(earlier, later, layout))
    }
}

/// Tiles so small that a few thousand items make many groups of them. There are three warps.
pub fn small_tiles(
    client: &Client,
    items: u32,
    method: BlockMethod,
    schedule: Schedule,
) -> TileConfig {
    let block_size = 3 * crate::warp::plane_width(client);
    TileConfig { block_size, items_per_thread: items, method, schedule: Some(schedule) }
}

/// A buffer of exactly these items, with none of the padding that the runner's have.
pub fn unpadded<T: Element>(client: &Client, items: &[T]) -> cubecl::server::Handle {
    if items.is_empty() {
        client.empty(0)
    } else {
        client.create_from_slice(bytemuck::cast_slice(items))
    }
}

/// An output with room for `count` items and a few more, all poisoned; and its contents.
pub fn poisoned_output<T: Element>(
    client: &Client,
    count: usize,
) -> (cubecl::server::Handle, Vec<T>) {
    let items = vec![poisoned(); count + 16];
    (crate::family::upload(client, &items), items)
}

/// Lengths at and around the edges of chunks, tiles and groups of tiles, and some between.
pub fn lengths(tile: usize, plane: usize) -> impl Iterator<Item = usize> {
    let edges = [1, 16, tile, tile + tile / 3, plane * tile, (2 * plane + 1) * tile];
    edges.into_iter().flat_map(|edge| [edge - 1, edge, edge + 1])
}

/// A deliberately broken equality, which sees only the first word. rocPRIM's inputs cannot tell.
pub struct ShortSighted;

#[cube]
impl Predicate for ShortSighted {
    fn test<N: Size>(
        left: Vector<u32, N>,
        right: Vector<u32, N>,
        #[comptime] _layout: Layout,
    ) -> bool {
        word(left, 0usize) == word(right, 0usize)
    }
}
