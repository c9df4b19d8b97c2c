use cubecl::prelude::*;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{
    cases::{Count, case, timed_input},
    *,
};
use crate::{
    element::{ElementType, Pair, f16, word},
    family::{Client, Config, Input, Reused, Setup, Wrong, read, upload},
    operator::Equal,
    testing,
    tile::{LaunchError, Schedule, testing::ShortSighted},
};

fn try_search<T: Element, P: Predicate>(
    client: &Client,
    items: &[T],
    count: usize,
    value: T,
    config: Option<SearchConfig>,
) -> Result<usize, LaunchError> {
    // Matches past the end must not count.
    let input = upload(client, &[items, &[value; 20]].concat());
    let (value, position) = (upload(client, &[value]), upload(client, &[u32::MAX]));
    let search =
        SearchN { input: &input, len: items.len(), count, value: &value, position: &position };
    search_n::<T, P, _>(client, search, config)?;
    Ok(read::<u32>(client, &position, 1).unwrap()[0] as usize)
}

fn search<T: Element>(client: &Client, items: &[T], count: usize, value: T) -> usize {
    try_search::<T, Equal>(client, items, count, value, None).unwrap()
}

/// Lengths at tile edges; counts at the threshold, a thread's share and many tiles; and one run,
/// just short or just long enough, at such an edge among runs that are too short.
fn agrees_with_the_reference<T: Element>(client: &Client, config: SearchConfig, rounds: usize) {
    let mut random = ChaCha8Rng::seed_from_u64(size_of::<T>() as u64);
    let thread = config.tile.items_per_thread as usize;
    let tile = config.tile.block_size as usize * thread;
    let edges = [1, thread, config.threshold as usize, tile, 2 * tile, 11 * tile, 40 * tile];
    for _ in 0..rounds {
        let mut near_edge =
            || (edges[random.random_range(0..edges.len())] + random.random_range(0..3) - 1).max(1);
        let mut sizes = [near_edge(), near_edge(), near_edge()];
        sizes.sort_unstable();
        let [count, end, len] = sizes;
        let mut matches = Vec::new();
        while matches.len() < len {
            matches.resize(matches.len() + random.random_range(0..count), true);
            matches.push(false);
        }
        matches.truncate(len);
        matches[end - count..end].fill(true);
        if random.random() {
            matches[[end - count, end - 1][random.random_range(0..2)]] = false;
        }
        let items: Vec<T> = matches.iter().map(|&m| T::from_i64(m.into())).collect();
        let found = try_search::<T, Equal>(client, &items, count, T::from_i64(1), Some(config));
        let expected = reference::search_n(matches, count);
        assert_eq!(found, Ok(expected), "{count} of {len}, planted before {end}, {config:?}");
    }
}

#[test]
fn the_reference_finds_what_a_search_of_every_window_finds() {
    for len in 0..10 {
        for bits in 0..1u32 << len {
            let matches: Vec<_> = (0..len).map(|bit| bits >> bit & 1 == 1).collect();
            for count in 0..=len {
                let all = |&start: &usize| matches[start..start + count].iter().all(|&m| m);
                let expected = (0..=len - count).find(all).unwrap_or(len);
                assert_eq!(reference::search_n(matches.clone(), count), expected);
            }
        }
    }
}

#[test]
fn runs_are_found_across_threads_and_tiles() {
    testing::at_plane_widths(|client| {
        agrees_with_the_reference::<u8>(client, SearchConfig::new(16, 64, 100), 150);
        agrees_with_the_reference::<i32>(client, SearchConfig::new(32, 12, 8), 150);
        agrees_with_the_reference::<i128>(client, SearchConfig::new(16, 1, 64), 150);
    });
}

#[test]
fn runs_are_found_when_later_tiles_finish_first() {
    testing::at_plane_widths(|client| {
        let mut config = SearchConfig::new(16, 4, 1);
        config.tile.schedule = Some(Schedule::Backwards);
        agrees_with_the_reference::<i32>(client, config, 150);
    });
}

#[test]
fn counts_of_zero_and_past_the_size_keep_the_contract() {
    let client = &testing::client();
    assert_eq!(search::<i32>(client, &[], 0, 1), 0);
    assert_eq!(search(client, &[5, 1], 0, 1), 0);
    assert_eq!([search(client, &[1], 1, 1), search(client, &[5], 1, 1)], [0, 1]);
    for items in [&[][..], &[1, 1]] {
        let (count, limit) = (items.len() + 1, items.len());
        let refused = try_search::<i32, Equal>(client, items, count, 1, None);
        assert_eq!(
            refused,
            Err(LaunchError::TooMany { what: "consecutive matches", count, limit })
        );
    }
}

#[test]
fn floats_compare_as_numbers() {
    let client = &testing::client();
    let items = [f32::NAN, f32::NAN, 0.0, -0.0];
    assert_eq!([search(client, &items, 1, f32::NAN), search(client, &items, 2, 0.0)], [4, 2]);
    let halves = items.map(f16::from_f32);
    assert_eq!(
        [search(client, &halves, 1, f16::NAN), search(client, &halves, 2, f16::ZERO)],
        [4, 2]
    );
    let pairs = [Pair(1i64, f64::NAN), Pair(2, 0.0), Pair(1, -0.0)];
    assert_eq!(search(client, &pairs, 1, Pair(1, 0.0)), 2);
}

struct Greater;

#[cube]
impl Predicate for Greater {
    fn test<N: Size>(
        left: Vector<u32, N>,
        right: Vector<u32, N>,
        #[comptime] _layout: Layout,
    ) -> bool {
        word(left, 0usize) > word(right, 0usize)
    }
}

#[test]
fn the_predicate_is_given_the_item_and_then_the_value() {
    let found = try_search::<u32, Greater>(&testing::client(), &[1, 2, 9, 5, 6, 7], 2, 5, None);
    assert_eq!(found, Ok(4));
}

#[test]
fn the_timed_input_is_rocprim_s() {
    let (client, config, reused) = (&testing::client(), &Config::default(), &Reused::new(0));
    let setup = Setup { client, size: 0, seed: 42, input: Input::Timed, config, reused };
    for (count, items, answer) in [
        (1, [0, 0, 0, 0, 0, 0, 0, 0, 0, 1], 9),
        (3, [1, 1, 0, 1, 1, 0, 1, 1, 1, 1], 6),
        (10, [1; 10], 0),
    ] {
        let (input, expected) = timed_input(&setup, &[1], u8::LAYOUT, 10, count).unwrap();
        assert_eq!((&*read::<u8>(client, &input, 10).unwrap(), expected), (&items[..], answer));
    }
}

#[test]
fn every_case_verifies() {
    let client = testing::client();
    for case in cases() {
        testing::verify(&client, &case, 70_003).unwrap_or_else(|e| panic!("{}: {e:#}", case.id()));
    }
}

#[test]
fn the_checker_catches_a_broken_kernel() {
    let broken = case::<ShortSighted>(ElementType::I128, Count::Items(6));
    assert!(testing::verify(&testing::client(), &broken, 70_003).unwrap_err().is::<Wrong>());
}
