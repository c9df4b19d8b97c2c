use cubecl::prelude::*;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::{
    element::{Element, Layout, load, word},
    family::{Client, Gpu, Wrong, read, upload},
    operator::NotEqual,
    testing,
    tile::testing::ShortSighted,
};

/// Flags one blocked tile, which is `input` but for its ends: they are the neighbours. Each flag
/// comes twice, in the bits of `output`: heads, tails, and both from the combined call.
#[cube(launch_unchecked)]
fn flag_tile<F: Flag, N: Size>(
    input: &Array<Vector<u32, N>>,
    output: &mut Array<u32>,
    neighbours: u32,
    #[comptime] shape: TileShape,
    #[comptime] count: usize,
    #[comptime] layout: Layout,
) {
    let first = UNIT_POS_X as usize * count;
    let mut items = Array::<Vector<u32, N>>::new(count);
    #[unroll]
    for index in 0..count {
        items[index] = load(input, first + index + 1);
    }
    let before = Neighbour::<N> { exists: neighbours & 1 != 0, item: load(input, 0usize) };
    let after = Neighbour::<N> { exists: neighbours & 2 != 0, item: load(input, output.len() + 1) };
    let mut flagger = Discontinuity::<N>::new(shape, layout);
    let heads = flagger.flag_heads::<F>(&items, before);
    let tails = flagger.flag_tails::<F>(&items, after);
    let (both_heads, both_tails) = flagger.flag_heads_and_tails::<F>(&items, before, after);
    #[unroll]
    for index in 0..count {
        let apart = u32::cast_from(heads[index]) | u32::cast_from(tails[index]) << 1;
        let together = u32::cast_from(both_heads[index]) | u32::cast_from(both_tails[index]) << 1;
        output[first + index] = apart | together << 2;
    }
}

/// Tries tiles of `values` in several shapes, with each method and each choice of neighbours.
fn agrees_with_the_reference<T: Element, F: Flag>(
    client: &Client,
    shapes: &[(u32, u32)],
    values: &[T],
    flag: fn(T, T, usize) -> bool,
) {
    let mut random = ChaCha8Rng::seed_from_u64(3);
    for (&(block, count), method) in shapes.iter().flat_map(|s| METHODS.map(|method| (s, method))) {
        let (shape, len) =
            (TileShape::new(client, block, count, method).unwrap(), (block * count) as usize);
        for neighbours in (0..4).cycle().take(16) {
            let items: Vec<T> =
                (0..len + 2).map(|_| values[random.random_range(0..values.len())]).collect();
            let (input, output) = (upload(client, &items), upload(client, &vec![u32::MAX; len]));
            // SAFETY: the buffers hold a tile, and the input its two neighbours.
            unsafe {
                flag_tile::launch_unchecked::<F, Gpu>(
                    client,
                    CubeCount::new_single(),
                    CubeDim::new_1d(block),
                    T::LAYOUT.words(),
                    ArrayArg::from_raw_parts(input, (len + 2) * T::LAYOUT.words()),
                    ArrayArg::from_raw_parts(output.clone(), len),
                    neighbours,
                    shape,
                    count as usize,
                    T::LAYOUT,
                );
            }
            let before = (neighbours & 1 != 0).then_some(items[0]);
            let after = (neighbours & 2 != 0).then_some(items[len + 1]);
            let flags = reference::flags(&items[1..=len], before, after, flag);
            let twice = |pair: &[bool]| (u32::from(pair[0]) | u32::from(pair[1]) << 1) * 0b101;
            let expected: Vec<u32> = flags.windows(2).map(twice).collect();
            assert_eq!(
                *read::<u32>(client, &output, len).unwrap(),
                expected,
                "{shape:?}, {neighbours}"
            );
        }
    }
}

/// Depends on the order of its operands, and on the index.
struct RisesAtOddPlaces;

#[cube]
impl Flag for RisesAtOddPlaces {
    fn flag<N: Size>(
        left: Vector<u32, N>,
        right: Vector<u32, N>,
        index: u32,
        #[comptime] _layout: Layout,
    ) -> bool {
        (word(left, 0usize) < word(right, 0usize)) == (index % 2 == 1)
    }
}

#[test]
fn flags_see_both_neighbours_in_order_and_the_index() {
    testing::at_plane_widths(|client| {
        let shapes = [(1, 1), (2, 3), (16, 1), (21, 2), (17, 1), (64, 3), (32, 4), (8, 3)];
        let flag = |left, right, index| (left < right) == (index % 2 == 1);
        agrees_with_the_reference::<u32, RisesAtOddPlaces>(client, &shapes, &[0, 1, 2], flag);
    });
}

#[test]
fn both_words_of_a_wide_item_reach_its_neighbours() {
    testing::at_plane_widths(|client| {
        let shapes = [(48, 1), (17, 1), (48, 2), (48, 3), (16, 3), (17, 3), (16, 5)];
        let values = [0, 1, 1 << 32, 1 << 32 | 1];
        agrees_with_the_reference::<u64, Equal>(client, &shapes, &values, |a, b, _| a == b);
    });
}

#[test]
fn nan_follows_the_predicate() {
    let (client, values) = (&testing::client(), [f32::NAN, 0.0, -0.0, 1.0]);
    agrees_with_the_reference::<f32, Equal>(client, &[(32, 2)], &values, |a, b, _| a == b);
    agrees_with_the_reference::<f32, NotEqual>(client, &[(32, 2)], &values, |a, b, _| a != b);
}

const SHAPE: Shape = Shape {
    subalgo: Subalgo::Heads,
    block: 32,
    items_per_thread: 2,
    method: Method::Crosslane,
    with_tile: false,
};

#[test]
fn the_benchmark_compares_in_blocked_order_what_it_loaded_striped() {
    let shape = Shape { block: 2, ..SHAPE };
    // The threads hold [5, 7] and [7, 9]: only the first item and the second 7 are flagged.
    assert_eq!(reference::trials(vec![5, 7, 7, 9], shape, 1), [6, 8, 7, 9]);
    let both = Shape { subalgo: Subalgo::HeadsAndTails, with_tile: true, ..shape };
    assert_eq!(reference::trials(vec![123i8, 0, 1, -22], both, 1), [124, 0, 1, -21]);
}

#[test]
fn every_type_verifies() {
    testing::at_plane_widths(|client| {
        for (index, (element, prepare)) in TYPES.into_iter().enumerate() {
            for (offset, subalgo) in Subalgo::ALL.into_iter().enumerate().skip(index % 2) {
                let shape = Shape {
                    subalgo,
                    block: BLOCK,
                    items_per_thread: ITEMS_PER_THREAD[(index + offset) % 5],
                    method: METHODS[offset % 2],
                    with_tile: index % 3 != offset,
                };
                let case = case(element, prepare, shape);
                testing::verify(client, &case, 9001)
                    .unwrap_or_else(|e| panic!("{}: {e:#}", case.id()));
            }
        }
    });
}

#[test]
fn the_checker_catches_broken_kernels() {
    let wrong_neighbour: Prepare = |setup, shape| {
        let mut benchmark = Benchmark::<i32, Equal>::new(setup, shape)?;
        benchmark.variant.neighbours.reverse();
        Ok(Box::new(benchmark))
    };
    let shape = Shape { subalgo: Subalgo::HeadsAndTails, with_tile: true, ..SHAPE };
    for prepare in [Benchmark::<i128, ShortSighted>::boxed, wrong_neighbour] {
        let broken = case(ElementType::I128, prepare, shape);
        assert!(testing::verify(&testing::client(), &broken, 20_000).unwrap_err().is::<Wrong>());
    }
}
