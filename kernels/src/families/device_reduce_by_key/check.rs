//! What the benchmark's outputs should be.

use std::{iter::repeat, ops::Range};

use anyhow::{Result, ensure};
use cubecl::server::Handle;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use super::reference;
use crate::{
    element::Element,
    family::{
        Client, Input, Wrong, read,
        sums::{Total, compare_bits, poisoned, wrong_item},
    },
    inputs::exactly_summable,
};

/// The items of a long run that one core adds at a time.
const PIECE_ITEMS: usize = 1 << 16;

/// Keys in which each run differs from the one before in one random bit, so that a comparison must
/// see every bit. Some do not differ. Floats also have runs of NaNs, and of zeros of either sign.
pub fn random_keys<K: Element>(seed: u64, starts: &[u32], len: usize) -> Vec<K> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let width = 8 * size_of::<K>();
    let mut bits: u128 = random.random();
    let mut keys = Vec::with_capacity(len);
    for end in starts.iter().skip(1).map(|&start| start as usize).chain([len]) {
        match (random.random_range(0..32), K::LAYOUT.has_floats()) {
            (0, _) => {}
            (1, true) => keys.resize(end, K::from_low_bits(u128::MAX)),
            (2, true) => {
                keys.resize_with(end, || K::from_low_bits(random.random_range(0..2) << (width - 1)))
            }
            _ => bits ^= 1 << random.random_range(0..width),
        }
        // Vulkan may flush subnormal numbers to zero.
        if let Some(precision) = K::LAYOUT.field(0).precision() {
            let exponent = (1 << (width - 1)) - (1 << (precision - 1));
            bits |= if bits & exponent == 0 { 1 << (width - 2) } else { 0 };
        }
        keys.resize(end, K::from_low_bits(bits));
    }
    keys
}

/// Whether drawn run `k` of the timed input has a new key. Floats round neighbours together.
fn starts_run<K: Element>(k: usize) -> bool {
    k == 0 || K::from_i64(k as i64) != K::from_i64(k as i64 - 1)
}

/// How many runs the timed input's `drawn` ones merge into.
pub fn timed_run_count<K: Element>(drawn: usize) -> usize {
    if K::LAYOUT.has_floats() {
        (0..drawn).into_par_iter().filter(|&k| starts_run::<K>(k)).count()
    } else {
        drawn
    }
}

/// All that the inputs were made from.
pub struct Expected<'a> {
    pub client: &'a Client,
    pub input: Input,
    pub seed: u64,
    pub len: usize,
}

impl Expected<'_> {
    /// Checks the count and the keys, and gives where the runs start.
    pub fn keys<K: Element>(
        &self,
        drawn: &[u32],
        run_count: &Handle,
        run_keys: &Handle,
    ) -> Result<Vec<usize>> {
        let (starts, keys): (Vec<usize>, Vec<K>) = match self.input {
            Input::Timed => (drawn.par_iter().enumerate())
                .filter(|&(k, _)| starts_run::<K>(k))
                .map(|(k, &start)| (start as usize, K::from_i64(k as i64)))
                .unzip(),
            Input::Random => {
                let keys = random_keys::<K>(self.seed, drawn, self.len);
                let starts = reference::run_starts(&keys, |a, b| a == b);
                starts.into_iter().map(|start| (start, keys[start])).unzip()
            }
        };
        let (got, count) = (read::<u32>(self.client, run_count, 1)?[0] as usize, starts.len());
        ensure!(got == count, Wrong(format!("the run count is {got} but should be {count}")));
        let got = read::<K>(self.client, run_keys, room::<K>(run_keys))?;
        compare_bits("run_keys", &got, keys.into_iter().chain(repeat(poisoned())))?;
        Ok(starts)
    }

    /// Checks every total.
    pub fn totals<V: Element>(&self, starts: &[usize], run_totals: &Handle) -> Result<()> {
        let got = read::<V>(self.client, run_totals, room::<V>(run_totals))?;
        compare_bits("past run_totals", &got[starts.len()..], repeat(poisoned()))?;
        if self.input == Input::Random {
            let values = exactly_summable::<V>(self.seed, self.len);
            return compare_bits(
                "run_totals",
                &got,
                reference::run_totals(&values, starts, V::plus),
            );
        }
        starts.par_iter().enumerate().try_for_each(|(run, &start)| {
            let expected = iota_total::<V>(start..starts.get(run + 1).copied().unwrap_or(self.len));
            if expected.admits(got[run]) {
                Ok(())
            } else {
                wrong_item("run_totals", run, &got[run], &expected)
            }
        })
    }
}

fn room<T>(buffer: &Handle) -> usize {
    buffer.size_in_used() as usize / size_of::<T>()
}

/// With half keys, one run is nearly the whole input.
fn iota_total<V: Element>(Range { start, end }: Range<usize>) -> Total<V> {
    if end - start <= PIECE_ITEMS {
        return Total::of_iota(start..end);
    }
    let middle = start.midpoint(end);
    let (first, second) =
        rayon::join(|| iota_total::<V>(start..middle), || iota_total(middle..end));
    first.plus(second)
}
