use std::ops::Range;

use rand::{Rng, SeedableRng, seq::SliceRandom};
use rand_chacha::ChaCha8Rng;

use super::{cases::case, *};
use crate::{
    element::{ElementType, PaddedPair, Pair, f16},
    family::{
        Client, Config, Input, Reused, Setup, Wrong, read,
        sums::{compare_bits, poisoned},
        upload,
    },
    inputs::exactly_summable,
    operator::Sum,
    runner::verify::check_once,
    testing,
    tile::{
        BlockMethod::{self, ReduceThenScan, UsingWarpScan},
        Schedule::{Backwards, ByIndex, ByTicket},
        testing::*,
    },
    warp::plane_width,
};

/// What the device makes of a poisoned output.
fn run<T: Element, O: Operator>(
    client: &Client,
    items: &[T],
    segments: &[Range<usize>],
    kind: ScanKind<T>,
    config: TileConfig,
) -> Vec<T> {
    let (begins, ends): (Vec<_>, Vec<_>) =
        segments.iter().map(|s| (s.start as u32, s.end as u32)).unzip();
    let (input, begins, ends) =
        (unpadded(client, items), unpadded(client, &begins), unpadded(client, &ends));
    let (output, room) = poisoned_output::<T>(client, items.len());
    let segments = Segments::new(&begins, &ends, segments.len());
    let scan = SegmentedScan { input: &input, output: &output, len: items.len(), segments, kind };
    segmented_scan::<T, O, _>(client, scan, Some(config)).unwrap();
    read::<T>(client, &output, room.len()).unwrap().to_vec()
}

/// Disjoint segments of about `scale` items, with gaps, empty and reversed ones, and perhaps a last
/// one that runs past the input.
fn random_segments(random: &mut ChaCha8Rng, len: usize, scale: usize) -> Vec<Range<usize>> {
    let mut segments = Vec::new();
    let mut start = 0;
    while start < len {
        let end = start + random.random_range(0..=2 * scale);
        match random.random_range(0..8) {
            0 => {}
            1 => segments.push(end..start),
            _ => segments.push(start..end),
        }
        start = end;
    }
    segments
}

/// Compares the device with the reference over lengths, segments and their order.
fn matches_reference<T: Element, O: Operator>(
    client: &Client,
    config: TileConfig,
    kind: ScanKind<T>,
    make: fn(u64, usize) -> Vec<T>,
    combine: fn(T, T) -> T,
) {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let tile = (config.block_size * config.items_per_thread) as usize;
    for len in lengths(tile, plane_width(client) as usize) {
        let items = make(random.random(), len);
        let scale = [1, 7, tile / 2, 3 * tile][random.random_range(0..4)];
        let ordered = random_segments(&mut random, len, scale);
        let mut shuffled = ordered.clone();
        shuffled.shuffle(&mut random);
        let by_tiles = Vec::from_iter((0..len).step_by(tile).map(|start| start..start + tile));
        for segments in [Vec::from_iter(Some(0..len)), ordered, shuffled, by_tiles] {
            let got = run::<T, O>(client, &items, &segments, kind, config);
            let mut expected = vec![poisoned(); got.len()];
            reference::segmented_scan(
                &items,
                &mut expected,
                segments.iter().cloned(),
                kind,
                combine,
            );
            compare_bits("output", &got, expected)
                .unwrap_or_else(|e| panic!("{e}: {len} items, {segments:?}"));
        }
    }
}

fn sums_match<T: Element>(client: &Client, chunks: u32, method: BlockMethod, kind: ScanKind<T>) {
    let config = small_tiles(client, chunks * T::LAYOUT.per_chunk() as u32, method, ByTicket);
    matches_reference::<T, Sum>(client, config, kind, exactly_summable, T::plus);
}

#[test]
fn sums_of_every_width_match_the_reference() {
    testing::at_plane_widths(|client| {
        sums_match::<i8>(client, 1, UsingWarpScan, ScanKind::Inclusive);
        sums_match::<f16>(client, 2, ReduceThenScan, ScanKind::Exclusive(f16::from_i64(5)));
        sums_match::<i32>(client, 4, UsingWarpScan, ScanKind::Exclusive(-7));
        sums_match::<i128>(client, 3, UsingWarpScan, ScanKind::Inclusive);
        sums_match::<PaddedPair>(
            client,
            1,
            ReduceThenScan,
            ScanKind::Exclusive(PaddedPair::new(3, 4.0)),
        );
    });
}

#[test]
fn segments_and_gaps_of_every_scale_are_marked_in_a_large_tile() {
    let client = &testing::client();
    let mut random = ChaCha8Rng::seed_from_u64(3);
    let items = exactly_summable::<i8>(3, 30_000);
    for scale in [20, 300, 1000, 3000, 3000, 3000, 10_000] {
        let segments = random_segments(&mut random, items.len(), scale);
        let got = run::<i8, Sum>(
            client,
            &items,
            &segments,
            ScanKind::Inclusive,
            TileConfig::new(256, 32),
        );
        let mut expected = vec![poisoned(); got.len()];
        reference::segmented_scan(&items, &mut expected, segments, ScanKind::Inclusive, i8::plus);
        compare_bits("output", &got, expected).unwrap();
    }
}

#[test]
fn tiles_inside_a_segment_are_found_among_many_segments_in_any_order() {
    testing::at_plane_widths(|client| {
        let config = small_tiles(client, 2, ReduceThenScan, ByTicket);
        let tile = (config.block_size * config.items_per_thread) as usize;
        // Segments begin and end on a tile's edge and on either side of it, with gaps of a tile.
        let segment = |n: usize| (5 * n + 1) * tile + n % 3 - 1..(5 * n + 5) * tile + n / 3 % 3 - 1;
        let ordered = Vec::from_iter((0..45).map(segment));
        let items = invertible_maps(4, ordered[44].end - tile - 1);
        let kind = ScanKind::Exclusive(Pair(3, 5));
        for segments in [ordered.iter().rev().cloned().collect(), ordered] {
            let got = run::<_, Affine>(client, &items, &segments, kind, config);
            let mut expected = vec![poisoned(); got.len()];
            reference::segmented_scan(&items, &mut expected, segments, kind, compose);
            compare_bits("output", &got, expected).unwrap();
        }
    });
}

#[test]
fn operands_keep_their_order_under_both_block_methods() {
    testing::at_plane_widths(|client| {
        for (method, kind) in [
            (UsingWarpScan, ScanKind::Exclusive(Pair(3, 5))),
            (ReduceThenScan, ScanKind::Inclusive),
        ] {
            let config = small_tiles(client, 6, method, ByIndex);
            matches_reference::<_, Affine>(client, config, kind, invertible_maps, compose);
        }
    });
}

#[test]
fn blocks_do_the_work_of_earlier_ones_that_have_not_run() {
    testing::at_plane_widths(|client| {
        let hasty = small_tiles(client, 2, UsingWarpScan, Backwards);
        let staged = small_tiles(client, 2, ReduceThenScan, Backwards);
        // On a software device, only a block of one warp waits first.
        for config in [hasty, staged, TileConfig { block_size: plane_width(client), ..hasty }] {
            matches_reference::<_, Affine>(
                client,
                config,
                ScanKind::Inclusive,
                invertible_maps,
                compose,
            );
        }
    });
}

#[test]
fn every_bit_of_a_16_byte_carry_survives_being_published_by_another_block() {
    let client = &testing::client();
    let config = small_tiles(client, 3, ReduceThenScan, Backwards);
    matches_reference::<i128, Sum>(
        client,
        config,
        ScanKind::Inclusive,
        exactly_summable,
        i128::plus,
    );
}

#[test]
fn floats_that_round_do_not_depend_on_the_order_of_blocks() {
    testing::at_plane_widths(|client| {
        let plane = plane_width(client) as usize;
        // More groups than one look-back sees.
        let len = 12 * plane * plane * (plane + 2);
        let mut random = ChaCha8Rng::seed_from_u64(2);
        let items: Vec<f32> = (0..len).map(|_| random.random()).collect();
        let scan = |segments: &[Range<usize>], schedule| {
            let config = small_tiles(client, 4, UsingWarpScan, schedule);
            run::<f32, Sum>(client, &items, segments, ScanKind::Inclusive, config)
        };
        let whole = Vec::from_iter(Some(0..len));
        let sum: f64 = items.iter().copied().map(f64::from).sum();
        assert!((f64::from(scan(&whole, ByTicket)[len - 1]) / sum - 1.0).abs() < 1e-5);
        for segments in [whole, random_segments(&mut random, len, len / 12)] {
            compare_bits("output", &scan(&segments, Backwards), scan(&segments, ByTicket)).unwrap();
        }
    });
}

#[test]
fn bad_arguments_are_refused_by_name() {
    let client = &testing::client();
    let (buffer, offsets) = (client.empty(1024), upload(client, &[0u32, 1, 2, 3]));
    let refusal = |input: &Handle, len, count, config| {
        let segments = Segments::adjacent(&offsets, count);
        let scan =
            SegmentedScan { input, output: &buffer, len, segments, kind: ScanKind::Inclusive };
        segmented_scan::<i32, Sum, _>(client, scan, config).unwrap_err().to_string()
    };
    assert_eq!(refusal(&buffer, 257, 1, None), "`input` has 1024 bytes but needs 1028");
    assert_eq!(refusal(&buffer, 8, 4, None), "`ends` has 16 bytes but needs 20");
    assert!(
        refusal(&buffer.clone().offset_start(4), 8, 1, None)
            .starts_with("`input` starts at byte 4")
    );
    assert!(refusal(&buffer, 1 << 32, 1, None).starts_with("4294967296 items are too many"));
    assert!(
        refusal(&buffer, 8, 1, Some(TileConfig::new(33, 4))).starts_with("the block size must be")
    );
    assert!(
        refusal(&buffer, 8, 1, Some(TileConfig::new(64, 0)))
            .starts_with("items per thread must be")
    );
}

#[test]
fn each_input_s_check_passes_the_kernel_and_fails_a_broken_one() {
    let client = &testing::client();
    let (config, reused) = (Config::default(), Reused::new(0));
    for (element, exclusive) in [(ElementType::I16, true), (ElementType::PairF32, false)] {
        for input in [Input::Timed, Input::Random] {
            let setup =
                Setup { client, size: 20_001, seed: 42, input, config: &config, reused: &reused };
            let check =
                |case: crate::family::Case| check_once(client, &*case.prepare(&setup).unwrap());
            check(case::<Sum>(element, 10, exclusive)).unwrap();
            assert!(check(case::<Forgetful>(element, 10, exclusive)).unwrap_err().is::<Wrong>());
        }
    }
}
