//! rocPRIM's benchmark of the search.

use std::{fmt, marker::PhantomData};

use anyhow::{Result, ensure};
use cubecl::{prelude::*, server::Handle};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{MAX_ITEMS, MAX_ITEMS_PER_THREAD, Path, SearchConfig, SearchN, launch, reference};
use crate::{
    element::{
        Element,
        ElementType::{self, *},
        Layout, store,
    },
    family::{
        Case, Client, Config, Counts, Gpu, Input, Output, Setup, Unsupported, Workload, Wrong,
        read, upload,
    },
    inputs::repeated,
    operator::{Equal, Predicate},
    tile::{array, grid},
    with_element,
};

const FAMILY: &str = "device_search_n";
const DEFAULT_SIZE: u64 = 2 << 30;
const OTHER_TYPES: [ElementType; 3] = [U128, PairI32, PairI64F64];
const COUNTS: [Count; 7] = [
    Count::Items(1),
    Count::Items(6),
    Count::Items(10),
    Count::Items(14),
    Count::Items(25),
    Count::Percent(50),
    Count::Percent(100),
];

#[derive(Clone, Copy)]
pub enum Count {
    Items(usize),
    Percent(usize),
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Count::Items(items) => write!(f, "count_equal_to<{items}>"),
            Count::Percent(percent) => write!(f, "count_is_percent_of_size<{percent}>"),
        }
    }
}

pub fn cases() -> Vec<Case> {
    let elements = ElementType::TUNED.into_iter().chain(OTHER_TYPES);
    elements.flat_map(|element| COUNTS.map(|count| case::<Equal>(element, count))).collect()
}

/// A case whose kernel tests with `P`, and whose reference with equality.
pub fn case<P: Predicate>(element: ElementType, count: Count) -> Case {
    let tuned = ElementType::TUNED.contains(&element);
    let case = Case::new(FAMILY, DEFAULT_SIZE, move |setup| {
        Ok(Box::new(Benchmark::<P>::new(setup, element, count)?))
    })
    .parameter("count_calculator", count)
    .parameter("data_type", element)
    .tuned_type(tuned)
    .cost(0.6)
    .row(FAMILY, element.name());
    if tuned { case.grid(move || tuning_grid(element.layout())) } else { case }
}

/// rocPRIM's grid. Our threads load whole 16-byte chunks, so the same five steps count chunks
/// rather than items, and there is one higher threshold.
fn tuning_grid(layout: Layout) -> Vec<Config> {
    let items = [1, 2, 4, 8, 16].map(|chunks| chunks * layout.per_chunk() as u32);
    let mut configs = Vec::new();
    for bs in [64, 128, 256, 512, 1024] {
        for ipt in items.into_iter().filter(|&ipt| ipt <= MAX_ITEMS_PER_THREAD) {
            let config = Config::default().with("bs", bs).with("ipt", ipt);
            configs.extend([4, 8, 12, 16, 64].map(|t| config.clone().with("threshold", t)));
        }
    }
    configs
}

struct Benchmark<P> {
    input: Handle,
    value: Handle,
    position: Handle,
    len: usize,
    count: usize,
    layout: Layout,
    config: SearchConfig,
    expected: usize,
    predicate: PhantomData<P>,
}

impl<P> Benchmark<P> {
    fn new(setup: &Setup, element: ElementType, count: Count) -> Result<Self> {
        let (layout, len) = (element.layout(), setup.size as usize / element.size());
        ensure!(len <= MAX_ITEMS, Unsupported(format!("the limit is {MAX_ITEMS} items")));
        let count = match count {
            Count::Items(items) => items,
            Count::Percent(percent) => len * percent / 100,
        };
        let config = SearchConfig {
            tile: SearchConfig::untuned(layout).tile.overridden(setup.config)?,
            threshold: setup.config.number("threshold")?,
        };
        let one = with_element!(element, T => T::from_i64(1).bits()).to_le_bytes();
        let one = &one[..layout.size()];
        let (input, expected) = match setup.input {
            Input::Timed => timed_input(setup, one, layout, len, count)?,
            Input::Random => {
                let (bytes, matches) = random_input(setup.seed, one, len, count);
                (upload(setup.client, &bytes), reference::search_n(matches, count))
            }
        };
        Ok(Benchmark {
            input,
            value: upload(setup.client, one),
            position: setup.empty(4),
            len,
            count,
            layout,
            config,
            expected,
            predicate: PhantomData,
        })
    }
}

/// Ones, with a zero at the end of every `count` items but the last whole `count`, where the
/// answer therefore is.
pub fn timed_input(
    setup: &Setup,
    one: &[u8],
    layout: Layout,
    len: usize,
    count: usize,
) -> Result<(Handle, usize)> {
    const BLOCK: u32 = 256;
    let client = setup.client;
    let input = repeated(setup, one, len * one.len());
    let zeros = len / count - 1;
    // SAFETY: the last zero comes before `len`.
    unsafe {
        end_runs_early::launch_unchecked::<Gpu>(
            client,
            grid(client, (zeros as u32).div_ceil(BLOCK).max(1)),
            CubeDim::new_1d(BLOCK),
            layout.words(),
            array(client, "input", &input, len, layout.size())?,
            zeros as u32,
            count as u32,
            layout.storage(),
        );
    }
    Ok((input, zeros * count))
}

#[cube(launch_unchecked)]
fn end_runs_early<S: Int, N: Size>(
    items: &mut Array<Vector<S, N>>,
    zeros: u32,
    count: u32,
    #[define(S)] _storage: StorageType,
) {
    let run = CUBE_POS as u32 * CUBE_DIM_X + UNIT_POS_X;
    if run < zeros {
        store(items, (run * count + count - 1) as usize, Vector::new(0u32));
    }
}

/// Runs that are too short, often by one, between items that differ from `one` in a single bit.
/// Past the middle of the room that there is, some runs are exactly long enough. Also gives
/// whether each item matches.
fn random_input(seed: u32, one: &[u8], len: usize, count: usize) -> (Vec<u8>, Vec<bool>) {
    let mut random = ChaCha8Rng::seed_from_u64(seed.into());
    let mut matches = Vec::with_capacity(len + count);
    let room = len - count;
    let first_long = random.random_range(room / 2..=room);
    while matches.len() < len {
        let until_long = first_long.checked_sub(matches.len());
        let longest = until_long.map_or(count, |items| items.saturating_sub(1).min(count - 1));
        let run = match until_long {
            // Where the whole input would have to match, one mismatch makes the better test.
            Some(0) if room > 0 => count,
            Some(0) => random.random_range(0..count),
            _ if random.random() => longest,
            _ => random.random_range(0..=longest),
        };
        matches.resize(matches.len() + run, true);
        matches.push(false);
    }
    matches.truncate(len);
    let mut bytes = one.repeat(len);
    for (item, _) in bytes.chunks_mut(one.len()).zip(&matches).filter(|(_, matches)| !**matches) {
        let bit = random.random_range(0..8 * one.len());
        item[bit / 8] ^= 1 << (bit % 8);
    }
    (bytes, matches)
}

impl<P: Predicate> Workload for Benchmark<P> {
    fn launch(&self, client: &Client) -> Result<()> {
        let Benchmark { input, value, position, len, count, .. } = self;
        let search = SearchN { input, len: *len, count: *count, value, position };
        Ok(launch::<P, Gpu>(client, search, self.layout, self.config)?)
    }

    fn outputs(&self) -> Vec<Output> {
        vec![Output { handle: self.position.clone(), exact: true }]
    }

    fn check(&self, client: &Client) -> Result<()> {
        let (found, expected) = (read::<u32>(client, &self.position, 1)?[0], self.expected);
        ensure!(
            found as usize == expected,
            Wrong(format!("the position is {found}, not {expected}"))
        );
        Ok(())
    }

    fn counts(&self) -> Counts {
        let size = self.layout.size() as u64;
        let path = match self.config.path(self.count, self.layout) {
            Path::Halo => "halo",
            Path::Tree => "tree",
        };
        Counts {
            items: self.len as u64,
            bytes: self.len as u64 * size,
            bytes_moved: (self.expected + self.count).min(self.len) as u64 * size,
            path: path.into(),
            ..Default::default()
        }
    }
}
