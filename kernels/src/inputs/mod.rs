//! rocPRIM's benchmark inputs, made on the device or kept between cases.

mod exact;
mod iota;
mod minstd;

use std::rc::Rc;

use anyhow::Result;
use bytemuck::NoUninit;
use cubecl::server::Handle;

use crate::{
    family::{Setup, upload},
    gpu::memory,
};
pub use exact::exactly_summable;
pub use iota::{iota, run_numbers};
pub use minstd::Minstd;

/// rocPRIM draws this many random values and repeats them to fill an input.
pub const RANDOM_BLOCK: usize = 1 << 20;

/// A device buffer of `count` items that repeats `block`. Only the block is uploaded.
pub fn repeated<T: NoUninit>(setup: &Setup, block: &[T], count: usize) -> Handle {
    let bytes: &[u8] = bytemuck::cast_slice(block);
    // The device repeats whole 16-byte vectors.
    let copies = 16 >> bytes.len().trailing_zeros().min(4);
    let output = setup.empty(count * size_of::<T>());
    memory::repeat(setup.client, &upload(setup.client, &bytes.repeat(copies)), &output);
    output
}

/// The offsets of the segmented scan's segments: segment `s` is `offsets[s]..offsets[s + 1]`.
/// Lengths are random around `count / requested`, so the number of segments is only near the request.
pub fn segment_offsets(seed: u32, count: usize, requested: usize) -> Vec<u32> {
    let mean = (count as f64 / requested as f64).max(1.0);
    let lengths = Minstd::new(seed).reals(2.0 * mean).map(|length| length.round() as usize);
    let mut offsets = starts(lengths, count);
    offsets.push(count as u32);
    offsets
}

/// Where the runs of reduce-by-key's keys start.
pub struct Runs {
    /// Ascending from 0. It may go on past the items asked for: see [`Runs::covering`].
    starts: Vec<u32>,
    /// The same `u32`s on the device.
    pub handle: Handle,
}

impl Runs {
    /// The starts of the runs of the first `count` items. Run `k` has the key `k`.
    pub fn covering(&self, count: usize) -> &[u32] {
        &self.starts[..self.starts.partition_point(|&start| (start as usize) < count)]
    }
}

/// Runs of 1 to `longest` items that cover at least `count`. The lengths do not depend on the
/// count, so all types share a few draws.
pub fn runs(setup: &Setup, longest: u32, count: usize) -> Result<Rc<Runs>> {
    let covered = count.next_power_of_two();
    let bytes = 16 * covered as u64 / u64::from(longest + 1);
    setup.reuse(&format!("runs {longest} {covered}"), bytes, || {
        let lengths = Minstd::new(setup.seed).integers(1, longest).map(|length| length as usize);
        let starts = starts(lengths, covered);
        Ok(Runs { handle: upload(setup.client, &starts), starts })
    })
}

fn starts(lengths: impl Iterator<Item = usize>, count: usize) -> Vec<u32> {
    let starts = lengths.scan(0, |next, length| Some(std::mem::replace(next, *next + length)));
    starts.take_while(|&start| start < count).map(|start| start as u32).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn segment_counts_are_rocprim_s() {
        let segments = |requested| segment_offsets(42, 32 << 20, requested).len() - 1;
        assert_eq!([1, 10, 100, 1000, 10_000].map(segments), [1, 10, 107, 1020, 10_036]);
    }
}
