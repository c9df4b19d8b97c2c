//! The benchmark: each block loads a tile, again and again flags equal neighbours and adds the
//! flags to the items, and stores it.

use std::marker::PhantomData;

use anyhow::Result;
use cubecl::prelude::*;
use rand::{SeedableRng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;

use super::{Discontinuity, Flag, Neighbour, Shape, Subalgo, TileShape, reference};
use crate::{
    element::{Element, Field, Item, Layout, f16, load, long, set_long, store, word},
    family::{
        Client, Counts, Gpu, Input, Output, Setup, Workload,
        tiles::{RANDOM_PERIOD, TRIALS, Tiles, constant},
    },
    inputs::{Minstd, RANDOM_BLOCK},
    operator::{Operator, Sum},
};

/// Enough to use each set of shared slots twice.
const RANDOM_TRIALS: u32 = 4;
const _: () = assert!(TRIALS.is_multiple_of(2) && RANDOM_TRIALS.is_multiple_of(2));

/// Everything that selects a compiled kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Variant {
    pub shape: Shape,
    tile: TileShape,
    layout: Layout,
    one: [u32; 4],
    pub neighbours: [[u32; 4]; 2],
}

#[cube(launch_unchecked)]
fn block_discontinuity_trials<F: Flag, S: Int, N: Size>(
    input: &Array<Vector<S, N>>,
    output: &mut Array<Vector<S, N>>,
    tiles: u32,
    trials: u32,
    #[comptime] variant: Variant,
    #[define(S)] _storage: StorageType,
) {
    let layout = comptime!(variant.layout);
    let block = comptime!(variant.shape.block as usize);
    let count = comptime!(variant.shape.items_per_thread as usize);
    if CUBE_POS < tiles as usize {
        let first = CUBE_POS * comptime!(block * count) + UNIT_POS_X as usize;
        let mut items = Array::<Vector<u32, N>>::new(count);
        #[unroll]
        for index in 0..count {
            items[index] = load(input, first + index * block);
        }
        let mut flagger = Discontinuity::<N>::new(comptime!(variant.tile), layout);
        // In a pair of trials the compiler can see which set of shared slots each one uses.
        for _ in 0..trials / 2 {
            trial::<F, N>(&mut flagger, &mut items, variant);
            trial::<F, N>(&mut flagger, &mut items, variant);
        }
        #[unroll]
        for index in 0..count {
            store(output, first + index * block, items[index]);
        }
    }
}

#[cube]
fn trial<F: Flag, N: Size>(
    flagger: &mut Discontinuity<N>,
    items: &mut Array<Vector<u32, N>>,
    #[comptime] variant: Variant,
) {
    let (subalgo, layout) = (comptime!(variant.shape.subalgo), comptime!(variant.layout));
    let count = comptime!(variant.shape.items_per_thread as usize);
    let (before, after) = (neighbour::<N>(0usize, variant), neighbour::<N>(1usize, variant));
    if comptime!(subalgo == Subalgo::HeadsAndTails) {
        let (heads, tails) = flagger.flag_heads_and_tails::<F>(items, before, after);
        #[unroll]
        for index in 0..count {
            items[index] = add_flags(items[index], heads[index], tails[index], variant);
        }
    } else {
        let flags = if comptime!(subalgo == Subalgo::Heads) {
            flagger.flag_heads::<F>(items, before)
        } else {
            flagger.flag_tails::<F>(items, after)
        };
        #[unroll]
        for index in 0..count {
            items[index] = add(items[index], number::<N>(flags[index], variant), layout);
        }
    }
}

#[cube]
fn neighbour<N: Size>(#[comptime] end: usize, #[comptime] variant: Variant) -> Neighbour<N> {
    let exists = comptime!(variant.shape.with_tile).runtime();
    Neighbour::<N> { exists, item: constant::<N>(comptime!(variant.neighbours[end])) }
}

/// A flag as 0 or 1 of the items' type.
#[cube]
fn number<N: Size>(flag: bool, #[comptime] variant: Variant) -> Item<N> {
    select(flag, constant::<N>(comptime!(variant.one)), constant::<N>(comptime!([0u32; 4])))
}

#[cube]
fn add_flags<N: Size>(
    item: Item<N>,
    head: bool,
    tail: bool,
    #[comptime] variant: Variant,
) -> Item<N> {
    let layout = comptime!(variant.layout);
    let (head, tail) = (number::<N>(head, variant), number::<N>(tail, variant));
    if comptime!(layout.has_floats()) {
        add(add(item, head, layout), tail, layout)
    } else {
        // Two flags fit in the lowest word, which spares wide integers a chain of carries.
        add(item, head + tail, layout)
    }
}

/// [`Sum`], for a `small` that is all in its lowest word.
#[cube]
fn add<N: Size>(item: Item<N>, small: Item<N>, #[comptime] layout: Layout) -> Item<N> {
    if comptime!(layout.field(0) == Field::Int128) {
        // cubecl has no add-with-carry, but here there is a carry just when bit 63 falls.
        let low = long(item, 0usize) + u64::cast_from(word(small, 0usize));
        let carry = (word(item, 1usize) & !u32::cast_from(low >> 32)) >> 31;
        let high = long(item, 2usize) + u64::cast_from(carry);
        // cubecl 0.10 makes invalid SPIR-V if a vector is read before all its words are set.
        let mut sum = Vector::<u32, N>::empty();
        set_long(&mut sum, 0usize, low);
        set_long(&mut sum, 2usize, high);
        sum
    } else {
        Sum::combine::<N>(item, small, layout)
    }
}

pub fn launch<F: Flag>(client: &Client, tiles: &Tiles, variant: Variant) {
    let [input, output] = tiles.arrays();
    // SAFETY: each block touches one of the arrays' tiles, or none.
    unsafe {
        block_discontinuity_trials::launch_unchecked::<F, Gpu>(
            client,
            tiles.blocks(client),
            CubeDim::new_1d(variant.shape.block),
            variant.layout.words(),
            input,
            output,
            tiles.count as u32,
            tiles.trials,
            variant,
            variant.layout.storage(),
        );
    }
}

/// A case on items of type `T`. The kernel flags with `F`, and the reference with equality.
pub struct Benchmark<T, F> {
    pub tiles: Tiles,
    pub variant: Variant,
    types: PhantomData<(T, F)>,
}

impl<T: Element, F: Flag> Benchmark<T, F> {
    pub fn new(setup: &Setup, shape: Shape) -> Result<Self> {
        let Shape { block, items_per_thread, method, .. } = shape;
        let (trials, period): (_, fn(u32) -> Vec<T>) = match setup.input {
            Input::Timed => (TRIALS, timed_period),
            Input::Random => (RANDOM_TRIALS, random_period),
        };
        let tile = (block * items_per_thread) as usize;
        let tiles = Tiles::new(setup, "block_discontinuity", tile, trials, || period(setup.seed))?;
        let words = |value| T::from_i64(value).to_words();
        let variant = Variant {
            shape,
            tile: TileShape::new(setup.client, block, items_per_thread, method)?,
            layout: T::LAYOUT,
            one: words(1),
            neighbours: shape.subalgo.neighbours().map(words),
        };
        Ok(Benchmark { tiles, variant, types: PhantomData })
    }

    pub fn boxed(setup: &Setup, shape: Shape) -> Result<Box<dyn Workload>> {
        Ok(Box::new(Self::new(setup, shape)?))
    }
}

/// rocPRIM's values: integers from 0 to 10, or halves rounded from floats below 10.
fn timed_period<T: Element>(seed: u32) -> Vec<T> {
    const LARGEST_DRAW: u32 = (1 << 31) - 3;
    let engine = Minstd::new(seed);
    if T::LAYOUT.has_floats() {
        let half = |draw: u32| f16::from_f32(draw as f32 / LARGEST_DRAW as f32 * 10.0).to_bits();
        let draws = engine.integers(0, LARGEST_DRAW).take(RANDOM_BLOCK);
        draws.map(|draw| T::from_low_bits(half(draw).into())).collect()
    } else {
        engine.integers(0, 10).take(RANDOM_BLOCK).map(|draw| T::from_i64(draw.into())).collect()
    }
}

/// Few enough values that neighbours are often equal. They meet the tile's neighbours, differ in
/// single high words, carry across words, and as halves are -0, infinite and NaN.
fn random_period<T: Element>(seed: u32) -> Vec<T> {
    let mut values = [122, 123, 233, 234, 0].map(T::from_i64).to_vec();
    let bits = match T::LAYOUT.has_floats() {
        true => [0x8000, 0x7C00, 0x7E00, 0x67FF, 0x3800, 0x3E00],
        false => {
            let ones = [u32::MAX.into(), u64::MAX.into(), u128::MAX];
            [ones[0], ones[1], ones[2], 123 | 1 << 32, 123 | 1 << 64, 123 | 1 << 96]
        }
    };
    values.extend(bits.map(T::from_low_bits));
    let mut random = ChaCha8Rng::seed_from_u64(seed.into());
    // Some stretches draw from two values only, so that long runs of equal items occur too.
    let draw = |index: usize| {
        let choices = if index % 1024 < 256 { 2 } else { values.len() };
        *values[..choices].choose(&mut random).expect("there are values")
    };
    (0..RANDOM_PERIOD).map(draw).collect()
}

impl<T: Element, F: Flag> Workload for Benchmark<T, F> {
    fn launch(&self, client: &Client) -> Result<()> {
        launch::<F>(client, &self.tiles, self.variant);
        Ok(())
    }

    fn outputs(&self) -> Vec<Output> {
        self.tiles.outputs()
    }

    fn check(&self, client: &Client) -> Result<()> {
        let (shape, trials) = (self.variant.shape, self.tiles.trials);
        let is_nan = |item: T| item.field_as_f64(0).is_nan();
        self.tiles.check(
            client,
            |_, tile| reference::trials(tile, shape, trials),
            |found: T, &expected| found == expected || is_nan(found) && is_nan(expected),
        )
    }

    fn counts(&self) -> Counts {
        self.tiles.counts(self.variant.shape.method_name())
    }
}
