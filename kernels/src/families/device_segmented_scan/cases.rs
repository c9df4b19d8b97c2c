//! The benchmark's cases, their inputs and their checks.

use std::ops::Range;

use anyhow::Result;
use cubecl::server::Handle;
use rand::{Rng, SeedableRng, seq::SliceRandom};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use super::{ScanKind, SegmentedScan, Segments, reference, segmented_scan, untuned};
use crate::{
    element::{Element, ElementType},
    family::{
        Case, Client, Config, Counts, Gpu, Input, Output, Setup, Workload, read,
        sums::{Total, compare_bits, poisoned, tolerance, wrong_item},
        upload,
    },
    inputs::{exactly_summable, iota, segment_offsets},
    operator::{Operator, Sum},
    tile::{BlockMethod, LaunchError, TileConfig},
    with_element,
};

const FAMILY: &str = "device_segmented_scan";
const DEFAULT_SIZE: u64 = 128 << 20;
const OTHER_TYPES: [ElementType; 4] =
    [ElementType::U8, ElementType::U128, ElementType::PairF32, ElementType::PairF64];
const SEGMENT_COUNTS: [usize; 5] = [1, 10, 100, 1000, 10_000];
const INITIAL: i64 = 5;
/// The case whose random input has its segments out of order.
const SHUFFLED_COUNT: usize = 100;
/// The items that one core checks at a time.
const PIECE_ITEMS: usize = 1 << 16;

/// The family's 120 cases.
pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for element in ElementType::TUNED.into_iter().chain(OTHER_TYPES) {
        for requested in SEGMENT_COUNTS {
            cases.extend([false, true].map(|exclusive| case::<Sum>(element, requested, exclusive)));
        }
    }
    cases
}

/// A case that runs `O` and expects sums.
pub(super) fn case<O: Operator>(element: ElementType, requested: usize, exclusive: bool) -> Case {
    let prepare = move |setup: &Setup| with_element!(element, T => Scan::<T>::prepare::<O>(setup, requested, exclusive));
    Case::new(FAMILY, DEFAULT_SIZE, prepare)
        .parameter("key_type", element)
        .parameter("segment_count", requested)
        .parameter("exclusive", exclusive)
        .tuned_type(ElementType::TUNED.contains(&element))
        .row(FAMILY, element.name())
        .grid(move || tuning_grid(element))
}

/// rocPRIM has no grid for this family.
fn tuning_grid(element: ElementType) -> Vec<Config> {
    /// What `ReduceThenScan` may stage: most of AMD's 64 KiB of shared memory.
    const MOST_STAGED_CHUNKS: u32 = 3500;
    let mut configs = Vec::new();
    for method in BlockMethod::ALL {
        for block_size in [128u32, 192, 256, 384, 512] {
            // Odd counts are staged without padding.
            let (counts, most): (&[u32], _) = match method {
                BlockMethod::UsingWarpScan => (&[4, 6, 8, 12], u32::MAX),
                BlockMethod::ReduceThenScan => {
                    (&[5, 7, 9, 11, 15, 17], MOST_STAGED_CHUNKS / block_size)
                }
            };
            configs.extend(counts.iter().filter(|&&chunks| chunks <= most).map(|chunks| {
                let items = chunks * element.layout().per_chunk() as u32;
                Config::default()
                    .with("bs", block_size)
                    .with("ipt", items)
                    .with("method", method.name())
            }));
        }
    }
    configs
}

type Launch<T> = fn(&Client, SegmentedScan<T>, Option<TileConfig>) -> Result<(), LaunchError>;

struct Scan<T> {
    launch: Launch<T>,
    config: TileConfig,
    kind: ScanKind<T>,
    len: usize,
    input: Handle,
    output: Handle,
    segments: Vec<Range<usize>>,
    begins: Handle,
    ends: Handle,
    /// The items, unless they are the timed ones, which count up.
    random: Option<Vec<T>>,
}

impl<T: Element> Scan<T> {
    fn prepare<O: Operator>(
        setup: &Setup,
        requested: usize,
        exclusive: bool,
    ) -> Result<Box<dyn Workload>> {
        let len = setup.size as usize / size_of::<T>();
        LaunchError::check_count("items", len, super::MAX_ITEMS)?;
        let offsets = segment_offsets(setup.seed, len, requested);
        let mut segments: Vec<_> =
            offsets.windows(2).map(|pair| pair[0] as usize..pair[1] as usize).collect();
        let random = (setup.input == Input::Random).then(|| {
            roughen(&mut segments, setup.seed, requested == SHUFFLED_COUNT);
            exactly_summable::<T>(setup.seed.into(), len)
        });
        let upload_each = |offset: fn(&Range<usize>) -> usize| {
            upload(
                setup.client,
                &Vec::from_iter(segments.iter().map(|segment| offset(segment) as u32)),
            )
        };
        Ok(Box::new(Scan {
            launch: segmented_scan::<T, O, Gpu>,
            config: untuned(setup.client, T::LAYOUT).overridden(setup.config)?,
            kind: if exclusive {
                ScanKind::Exclusive(T::from_i64(INITIAL))
            } else {
                ScanKind::Inclusive
            },
            len,
            input: match &random {
                Some(items) => upload(setup.client, items),
                None => iota(setup, T::LAYOUT, len),
            },
            output: setup.empty(len * size_of::<T>()),
            begins: upload_each(|segment| segment.start),
            ends: upload_each(|segment| segment.end),
            segments,
            random,
        }))
    }

    /// Checks every output, in pieces that each start from the total of the pieces before.
    fn check_timed(&self, output: &[T]) -> Result<()> {
        let pieces_of = |segment: &Range<usize>| {
            let Range { start, end } = *segment;
            (start..end)
                .step_by(PIECE_ITEMS)
                .map(move |from| (from == start, from..end.min(from + PIECE_ITEMS)))
        };
        let pieces: Vec<_> = self.segments.iter().flat_map(pieces_of).collect();
        let mut carries: Vec<_> =
            pieces.par_iter().map(|(_, piece)| Total::<T>::of_iota(piece.clone())).collect();
        let (initial, exclusive) = match self.kind {
            ScanKind::Inclusive => (Total::zero(), false),
            ScanKind::Exclusive(initial) => (Total::of(initial), true),
        };
        let mut running = initial;
        for ((starts_segment, _), carry) in pieces.iter().zip(&mut carries) {
            let before = if *starts_segment { initial } else { running };
            running = before.plus(std::mem::replace(carry, before));
        }
        pieces.into_par_iter().zip(carries).try_for_each(|((_, piece), carry)| {
            let mut within = Total::zero();
            for position in piece {
                let through = within.plus(Total::of(T::from_i64(position as i64)));
                let expected = carry.plus(if exclusive { within } else { through });
                if !expected.admits(output[position]) {
                    return wrong_item("output", position, &output[position], &expected);
                }
                within = through;
            }
            Ok(())
        })
    }
}

/// Gives some segments a gap on either side, which leaves short ones empty or reversed.
fn roughen(segments: &mut [Range<usize>], seed: u32, shuffle: bool) {
    let mut random = ChaCha8Rng::seed_from_u64(seed.into());
    for segment in segments.iter_mut().step_by(3) {
        let end = segment.end;
        *segment = end.min(segment.start + random.random_range(1..40))
            ..end.saturating_sub(random.random_range(1..40));
    }
    if shuffle {
        segments.shuffle(&mut random);
    }
}

impl<T: Element> Workload for Scan<T> {
    fn launch(&self, client: &Client) -> Result<()> {
        let segments = Segments::new(&self.begins, &self.ends, self.segments.len());
        let scan = SegmentedScan {
            input: &self.input,
            output: &self.output,
            len: self.len,
            segments,
            kind: self.kind,
        };
        Ok((self.launch)(client, scan, Some(self.config))?)
    }

    fn outputs(&self) -> Vec<Output> {
        vec![Output { handle: self.output.clone(), exact: true }]
    }

    fn check(&self, client: &Client) -> Result<()> {
        let padded = self.output.size_in_used() as usize / size_of::<T>();
        let output = read::<T>(client, &self.output, padded)?;
        compare_bits("past the output", &output[self.len..], std::iter::repeat(poisoned()))?;
        let Some(items) = &self.random else { return self.check_timed(&output) };
        let mut expected = vec![poisoned(); self.len];
        reference::segmented_scan(
            items,
            &mut expected,
            self.segments.iter().cloned(),
            self.kind,
            T::plus,
        );
        compare_bits("output", &output, expected)
    }

    fn counts(&self) -> Counts {
        let bytes = (self.len * size_of::<T>()) as u64;
        let tolerance =
            tolerance(T::LAYOUT).map(|tolerance| ("tolerance".into(), format!("{tolerance:e}")));
        Counts {
            items: self.len as u64,
            bytes,
            bytes_moved: 2 * bytes + 8 * self.segments.len() as u64,
            details: tolerance.into_iter().collect(),
            ..Counts::default()
        }
    }
}
