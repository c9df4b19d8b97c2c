//! What the warp and block benchmarks share: a kernel that repeats a primitive on each tile of its
//! input, independently of the others.

use std::{ops::Range, rc::Rc};

use anyhow::{Result, ensure};
use cubecl::{
    prelude::*,
    server::{CubeCountSelection, Handle},
};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use super::{Client, Counts, Gpu, Input, Output, Setup, Unsupported, Wrong, read_range};
use crate::{
    element::{Element, Item, Layout, set_word},
    inputs::repeated,
};

/// How often rocPRIM's kernels repeat the primitive.
pub const TRIALS: u32 = 100;
/// The period of a random input. It is prime, so that misplaced tiles do not look right.
pub const RANDOM_PERIOD: usize = 8191;
/// The most items in a tile.
const LARGEST_TILE: usize = 2048;
/// How many stretches of about [`LARGEST_TILE`] items are checked on each input.
const TIMED_WINDOWS: usize = 8;
const RANDOM_WINDOWS: usize = 32;

/// An item that is known when the kernel is compiled, from [`Element::to_words`].
#[cube]
#[allow(clippy::needless_range_loop, reason = "kernels have no iterators")]
pub fn constant<N: Size>(#[comptime] words: [u32; 4]) -> Item<N> {
    let mut item = Vector::<u32, N>::empty();
    #[unroll]
    for index in 0..N::value() {
        set_word(&mut item, index, comptime!(words[index]).runtime());
    }
    item
}

/// The buffers of one such case.
pub struct Tiles {
    source: Rc<Source>,
    output: Handle,
    pub layout: Layout,
    /// Items in a tile.
    tile: usize,
    pub count: usize,
    /// A run-time argument of the kernel, so that no compiler can fold the trials.
    pub trials: u32,
    windows: Vec<Range<usize>>,
}

/// An input that repeats `period`, with room for whole tiles of any size.
struct Source {
    period: Vec<u8>,
    handle: Handle,
}

impl Tiles {
    /// `setup.size` bytes, rounded up to whole tiles, of what `period` gives over and over. Cases
    /// with the same `name` share that input.
    pub fn new<T: Element>(
        setup: &Setup,
        name: &str,
        tile: usize,
        trials: u32,
        period: impl FnOnce() -> Vec<T>,
    ) -> Result<Self> {
        assert!(tile <= LARGEST_TILE);
        let items = setup.size as usize / size_of::<T>();
        ensure!(
            (items + LARGEST_TILE) * T::LAYOUT.words() <= u32::MAX as usize,
            Unsupported("the input is too large for 32-bit indices".into())
        );
        let key = format!("{name} {:?} {:?} {items}", T::LAYOUT, setup.input);
        let source = setup.reuse(&key, setup.size, || {
            let period = period();
            let handle = repeated(setup, &period, items + LARGEST_TILE);
            Ok(Source { period: bytemuck::cast_slice(&period).to_vec(), handle })
        })?;
        let count = items.div_ceil(tile);
        let output = setup.empty(count * tile * size_of::<T>());
        let windows = windows(setup, count, LARGEST_TILE / tile);
        Ok(Tiles { source, output, layout: T::LAYOUT, tile, count, trials, windows })
    }

    /// A block for each tile. There may be a few more, which must do nothing.
    pub fn blocks(&self, client: &Client) -> CubeCount {
        CubeCountSelection::new(client, self.count as u32).cube_count()
    }

    /// The input and the output, each of `count` tiles.
    pub fn arrays(&self) -> [ArrayArg<Gpu>; 2] {
        let length = self.count * self.tile * self.layout.words();
        // SAFETY: `new` made both buffers at least this long.
        [&self.source.handle, &self.output]
            .map(|handle| unsafe { ArrayArg::from_raw_parts(handle.clone(), length) })
    }

    pub fn outputs(&self) -> Vec<Output> {
        vec![Output { handle: self.output.clone(), exact: true }]
    }

    /// Compares the sampled tiles with `reference`, which is given a tile's number and its input.
    pub fn check<T: Element, E: std::fmt::Debug>(
        &self,
        client: &Client,
        reference: impl Fn(usize, Vec<T>) -> Vec<E> + Sync,
        agrees: impl Fn(T, &E) -> bool + Sync,
    ) -> Result<()> {
        let (tile, period) = (self.tile, &self.source.period);
        let input_at = |index: usize| {
            let start = index * size_of::<T>() % period.len();
            bytemuck::pod_read_unaligned::<T>(&period[start..start + size_of::<T>()])
        };
        let mut sampled = Vec::new();
        for window in &self.windows {
            let items =
                read_range::<T>(client, &self.output, window.start * tile..window.end * tile)?;
            sampled.extend(window.clone().zip(items.chunks(tile).map(<[T]>::to_vec)));
        }
        let fault = |(number, found): &(usize, Vec<T>)| {
            let first = number * tile;
            let expected = reference(*number, (first..first + tile).map(input_at).collect());
            let at = (0..tile).find(|&at| !agrees(found[at], &expected[at]))?;
            Some(format!("item {} is {:?}, not {:?}", first + at, found[at], expected[at]))
        };
        // Behind `dyn`, rayon's machinery is instantiated once rather than for every type.
        let fault_at: &(dyn Fn(usize) -> Option<String> + Sync) = &|index| fault(&sampled[index]);
        first_fault(sampled.len(), fault_at)
    }

    pub fn counts(&self, path: &str) -> Counts {
        let (items, size) = ((self.count * self.tile) as u64, self.layout.size() as u64);
        let checked: usize = self.windows.iter().map(Range::len).sum();
        Counts {
            items: items * u64::from(self.trials),
            bytes: items * u64::from(self.trials) * size,
            bytes_moved: 2 * items * size,
            path: path.to_owned(),
            details: [("sampled".into(), format!("{checked} of {} tiles", self.count))].into(),
        }
    }
}

fn first_fault(count: usize, fault: &(dyn Fn(usize) -> Option<String> + Sync)) -> Result<()> {
    (0..count).into_par_iter().find_map_first(fault).map_or(Ok(()), |why| Err(Wrong(why).into()))
}

/// The tiles to check: all of a small input, or else a window at each end and one at a random
/// place in each of some equal stretches between.
fn windows(setup: &Setup, tiles: usize, length: usize) -> Vec<Range<usize>> {
    let count = if setup.input == Input::Timed { TIMED_WINDOWS } else { RANDOM_WINDOWS };
    let stretch = tiles / count;
    if stretch <= length {
        return std::iter::once(0..tiles).collect();
    }
    let mut random = ChaCha8Rng::seed_from_u64(setup.seed.into());
    let between = (1..count - 1).map(|n| n * stretch + random.random_range(0..=stretch - length));
    let starts = [0].into_iter().chain(between).chain([tiles - length]);
    starts.map(|start| start..start + length).collect()
}
