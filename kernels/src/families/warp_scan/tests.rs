use cubecl::prelude::*;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{
    benchmark::{Variant, launch},
    reference::Wide,
    *,
};
use crate::{
    element::{Element, Layout, Pair, f16},
    family::{Config, Input, Reused, Setup, Wrong, tiles::Tiles},
    operator::Operator,
    testing,
    tile::testing::{Affine, compose},
};

#[test]
fn the_reference_gives_binomials_and_powers_of_two() {
    let run = |subalgo, items| reference::trials(items, 4, (subalgo, 4, 100), 1, |a, b| a + b);
    assert_eq!(run(Subalgo::InclusiveScan, vec![1; 4]), [1, 101, 5151, 176_851]);
    assert_eq!(run(Subalgo::ExclusiveScan, vec![1; 4]), [1, 2, 4, 8]);
    assert_eq!(run(Subalgo::Broadcast, (0..8).collect()), [1, 1, 1, 1, 6, 6, 6, 6]);
}

#[test]
fn a_float_may_be_rounded_or_overflow_only_where_the_sum_allows() {
    let [small, large] = [1000.0, 60_000.0].map(|sum| Wide::new(f16::from_f32(sum)));
    assert!(small.agrees(f16::from_f32(1001.0), true));
    assert!(!small.agrees(f16::from_f32(1001.0), false));
    assert!(
        [f16::from_f32(1100.0), f16::INFINITY, f16::NAN].iter().all(|&x| !small.agrees(x, true))
    );
    assert!(large.plus(large).agrees(f16::INFINITY, true));
}

/// Warps that fit a plane, fill several, straddle them, and leave the last one partly empty.
#[test]
fn operands_keep_their_order_in_warps_of_any_width() {
    testing::at_plane_widths(|client| {
        let (config, reused) = (&Config::default(), &Reused::new(0));
        let setup = Setup { client, size: 4000, seed: 1, input: Input::Random, config, reused };
        let mut random = ChaCha8Rng::seed_from_u64(1);
        let items: Vec<_> =
            (0..499).map(|_| Pair(random.random::<u32>() | 1, random.random())).collect();
        for (block, width) in [(5, 1), (3, 3), (32, 4), (128, 64), (63, 63), (62, 31), (60, 5)] {
            let tiles = Tiles::new(&setup, "", block as usize, 3, || items.clone()).unwrap();
            let shape = WarpShape::new(client, block, width).unwrap();
            let (layout, initial) = (Pair::<u32, u32>::LAYOUT, Pair(3u32, 7u32));
            for subalgo in Subalgo::ALL {
                let variant =
                    Variant { subalgo, block, width, shape, layout, initial: initial.to_words() };
                launch::<Affine>(client, &tiles, variant);
                let work = (subalgo, width as usize, 3);
                let expected = |tile: usize, input| {
                    reference::trials(input, tile * block as usize, work, initial, compose)
                };
                let checked = tiles.check(client, expected, |found, expected| found == *expected);
                checked.unwrap_or_else(|error| panic!("{variant:?}: {error:#}"));
            }
        }
    });
}

#[test]
fn only_a_warp_that_no_plane_holds_uses_shared_memory() {
    testing::at_plane_widths(|client| {
        let plane = crate::warp::plane_width(client);
        let shared =
            |block, width| WarpShape::new(client, block, width).unwrap().uses_shared_memory();
        assert!(
            !shared(4 * plane, plane) && !shared(4 * plane, 2) && !shared(plane - 1, plane - 1)
        );
        assert!(shared(2 * plane, 2 * plane) && shared(2 * (plane - 1), plane - 1));
        assert!(WarpShape::new(client, 64, 15).is_err() && WarpShape::new(client, 64, 0).is_err());
    });
}

#[test]
fn every_type_verifies() {
    let client = testing::client();
    for (index, element) in TYPES.into_iter().enumerate() {
        for (offset, subalgo) in Subalgo::ALL.into_iter().enumerate() {
            let case = case(element, subalgo, SHAPES[(index + 3 * offset) % SHAPES.len()]);
            testing::verify(&client, &case, 5003)
                .unwrap_or_else(|e| panic!("{}: {e:#}", case.id()));
        }
    }
}

/// Drops the carries between words, which a few scans of ones would never show.
struct WordwiseSum;

#[cube]
impl Operator for WordwiseSum {
    fn combine<N: Size>(
        earlier: Vector<u32, N>,
        later: Vector<u32, N>,
        #[comptime] _layout: Layout,
    ) -> Vector<u32, N> {
        earlier + later
    }
}

fn is_caught<O: Operator>(subalgo: Subalgo, spoil: fn(&mut Benchmark<i128, O>)) -> bool {
    let case = Case::new("warp_scan", 0, move |setup| {
        let mut benchmark = Benchmark::<i128, O>::new(setup, subalgo, 64, 16)?;
        spoil(&mut benchmark);
        Ok(Box::new(benchmark))
    });
    testing::verify(&testing::client(), &case, 5003).is_err_and(|error| error.is::<Wrong>())
}

#[test]
fn the_checker_catches_broken_kernels() {
    assert!(is_caught::<WordwiseSum>(Subalgo::ExclusiveScan, |_| ()));
    // Broadcasting within the wrong lanes leaves rocPRIM's input of ones as it should be.
    assert!(is_caught::<Sum>(Subalgo::Broadcast, |benchmark| {
        benchmark.variant.shape = WarpShape::new(&testing::client(), 64, 32).unwrap();
    }));
}
