//! The benchmark: each thread loads an item, applies the operation to its own result again and
//! again, and stores it.

use std::marker::PhantomData;

use anyhow::Result;
use cubecl::prelude::*;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{
    LogicalWarp, Subalgo, WarpShape,
    reference::{self, Wide},
};
use crate::{
    element::{Element, Layout, load, store},
    family::{
        Client, Counts, Gpu, Input, Output, Setup, Workload,
        tiles::{RANDOM_PERIOD, TRIALS, Tiles, constant},
    },
    operator::Operator,
};

/// Everything that selects a compiled kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Variant {
    pub subalgo: Subalgo,
    pub block: u32,
    pub width: u32,
    pub shape: WarpShape,
    pub layout: Layout,
    pub initial: [u32; 4],
}

#[cube(launch_unchecked)]
fn warp_scan_trials<O: Operator, S: Int, N: Size>(
    input: &Array<Vector<S, N>>,
    output: &mut Array<Vector<S, N>>,
    tiles: u32,
    trials: u32,
    #[comptime] variant: Variant,
    #[define(S)] _storage: StorageType,
) {
    if CUBE_POS < tiles as usize {
        let index = CUBE_POS * comptime!(variant.block as usize) + UNIT_POS_X as usize;
        let source = index as u32 / comptime!(variant.width) % comptime!(variant.width);
        let initial = constant::<N>(comptime!(variant.initial));
        let mut warp = LogicalWarp::<N>::new(comptime!(variant.shape), comptime!(variant.layout));
        let mut item = load(input, index);
        for _ in 0..trials {
            if comptime!(variant.subalgo == Subalgo::InclusiveScan) {
                item = warp.inclusive_scan::<O>(item);
            } else if comptime!(variant.subalgo == Subalgo::ExclusiveScan) {
                item = warp.exclusive_scan::<O>(item, initial);
            } else {
                item = warp.broadcast(item, source);
            }
        }
        store(output, index, item);
    }
}

pub fn launch<O: Operator>(client: &Client, tiles: &Tiles, variant: Variant) {
    let [input, output] = tiles.arrays();
    // SAFETY: each block touches one of the arrays' tiles, or none.
    unsafe {
        warp_scan_trials::launch_unchecked::<O, Gpu>(
            client,
            tiles.blocks(client),
            CubeDim::new_1d(variant.block),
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

/// A case on items of type `T`. The kernel combines with `O`, and the reference adds.
pub struct Benchmark<T, O> {
    pub tiles: Tiles,
    pub variant: Variant,
    /// Whether float sums may be inexact.
    rounds: bool,
    types: PhantomData<(T, O)>,
}

impl<T: Element, O> Benchmark<T, O> {
    pub fn new(setup: &Setup, subalgo: Subalgo, block: u32, width: u32) -> Result<Self> {
        let (one, floats) = (T::from_i64(1), T::LAYOUT.has_floats());
        let timed = setup.input == Input::Timed;
        // Enough exclusive scans forget their input, and float sums soon round, so a random input
        // gets few trials.
        let trials = if timed {
            TRIALS
        } else if floats {
            1
        } else {
            3
        };
        let tiles = Tiles::new(setup, "warp_scan", block as usize, trials, || {
            if timed { vec![one] } else { random_period(setup.seed) }
        })?;
        let shape = WarpShape::new(setup.client, block, width)?;
        let variant =
            Variant { subalgo, block, width, shape, layout: T::LAYOUT, initial: one.to_words() };
        let rounds = timed && subalgo != Subalgo::Broadcast;
        Ok(Benchmark { tiles, variant, rounds, types: PhantomData })
    }
}

/// Any bits for integers, and for floats whole numbers of which 64 add up exactly even as halves.
fn random_period<T: Element>(seed: u32) -> Vec<T> {
    let mut random = ChaCha8Rng::seed_from_u64(seed.into());
    let draw = || match T::LAYOUT.has_floats() {
        true => T::from_i64(random.random_range(-31..=31)),
        false => T::from_low_bits(random.random()),
    };
    std::iter::repeat_with(draw).take(RANDOM_PERIOD).collect()
}

impl<T: Element, O: Operator> Workload for Benchmark<T, O> {
    fn launch(&self, client: &Client) -> Result<()> {
        launch::<O>(client, &self.tiles, self.variant);
        Ok(())
    }

    fn outputs(&self) -> Vec<Output> {
        self.tiles.outputs()
    }

    fn check(&self, client: &Client) -> Result<()> {
        let Variant { subalgo, block, width, .. } = self.variant;
        let (work, rounds) = ((subalgo, width as usize, self.tiles.trials), self.rounds);
        let expected = |tile: usize, input: Vec<T>| {
            let input = input.into_iter().map(Wide::new).collect();
            let initial = Wide::new(T::from_i64(1));
            reference::trials(input, tile * block as usize, work, initial, Wide::plus)
        };
        self.tiles.check(client, expected, |found, sum| sum.agrees(found, rounds))
    }

    fn counts(&self) -> Counts {
        let shared = self.variant.shape.uses_shared_memory();
        let mut counts = self.tiles.counts(if shared { "shared_mem" } else { "crosslane" });
        let last_field = T::LAYOUT.field(T::LAYOUT.field_count() - 1);
        if let Some(tolerance) = reference::tolerance(last_field).filter(|_| self.rounds) {
            counts.details.insert("tolerance".into(), format!("{tolerance:e}, relative"));
        }
        counts
    }
}
