//! The runner's own kernels, over buffers of whole 16-byte vectors.

use anyhow::Result;
use cubecl::{prelude::*, server::Handle};

use super::{Client, Gpu};
use crate::family::read;

type Words = Vector<u32, Const<4>>;

const VECTOR_BYTES: usize = 16;
pub const BLOCK: u32 = 256;
/// Enough blocks to fill any device. Each strides over the buffer.
const MOST_BLOCKS: usize = 4096;
/// What one block of [`copy`] moves.
pub const COPY_TILE_BYTES: usize = 2 * BLOCK as usize * VECTOR_BYTES;

#[cube(launch_unchecked)]
fn fill_kernel(output: &mut Array<Words>, word: u32) {
    for index in range_stepped(ABSOLUTE_POS, output.len(), CUBE_COUNT * CUBE_DIM as usize) {
        output[index] = Words::new(word);
    }
}

#[cube(launch_unchecked)]
fn repeat_kernel(block: &Array<Words>, output: &mut Array<Words>) {
    for index in range_stepped(ABSOLUTE_POS, output.len(), CUBE_COUNT * CUBE_DIM as usize) {
        output[index] = block[index % block.len()];
    }
}

#[cube(launch_unchecked)]
fn copy_kernel(input: &Array<Words>, output: &mut Array<Words>) {
    let first = (CUBE_POS_X * (2 * BLOCK) + UNIT_POS_X) as usize;
    let second = first + BLOCK as usize;
    let (a, b) = (input[first], input[second]);
    output[first] = a;
    output[second] = b;
}

/// Sums a mix of each word and its position. The mix is one-to-one in the word, so one changed
/// word always changes the sum.
#[cube(launch_unchecked)]
fn checksum_kernel(input: &Array<Words>, sums: &mut Array<Atomic<u32>>, slot: u32) {
    let mut sum = 0u32;
    for index in range_stepped(ABSOLUTE_POS, input.len(), CUBE_COUNT * CUBE_DIM as usize) {
        let words = input[index];
        #[unroll]
        for lane in 0..4usize {
            let position = (index * 4 + lane) as u32;
            let mut mixed = (words[lane] ^ (position * 0x9E37_79B9u32)) * 0x85EB_CA6Bu32;
            mixed = (mixed ^ (mixed >> 15)) * 0xC2B2_AE35u32;
            sum += mixed ^ (mixed >> 13);
        }
    }
    let total = plane_sum(sum);
    if UNIT_POS_PLANE == 0 {
        sums[slot as usize].fetch_add(total);
    }
}

fn vectors(handle: &Handle) -> usize {
    handle.size_in_used() as usize / VECTOR_BYTES
}

fn array(handle: &Handle) -> ArrayArg<Gpu> {
    // SAFETY: the length comes from the handle.
    unsafe { ArrayArg::from_raw_parts(handle.clone(), vectors(handle) * 4) }
}

fn blocks(handle: &Handle) -> CubeCount {
    CubeCount::new_1d(vectors(handle).div_ceil(4 * BLOCK as usize).clamp(1, MOST_BLOCKS) as u32)
}

pub fn fill(client: &Client, output: &Handle, byte: u8) {
    let (dim, word) = (CubeDim::new_1d(BLOCK), u32::from_ne_bytes([byte; 4]));
    // SAFETY: the kernel stays within the array's length.
    unsafe { fill_kernel::launch_unchecked(client, blocks(output), dim, array(output), word) }
}

/// Fills `output` with copies of `block`, which is not empty.
pub fn repeat(client: &Client, block: &Handle, output: &Handle) {
    let (count, dim) = (blocks(output), CubeDim::new_1d(BLOCK));
    // SAFETY: the kernel stays within both arrays' lengths.
    unsafe { repeat_kernel::launch_unchecked(client, count, dim, array(block), array(output)) }
}

/// Copies as many whole tiles as both buffers hold.
pub fn copy(client: &Client, input: &Handle, output: &Handle) {
    let tiles = input.size_in_used().min(output.size_in_used()) / COPY_TILE_BYTES as u64;
    let (count, dim) = (CubeCount::new_1d(tiles as u32), CubeDim::new_1d(BLOCK));
    // SAFETY: each block touches one tile.
    unsafe { copy_kernel::launch_unchecked(client, count, dim, array(input), array(output)) }
}

/// A checksum of each buffer, computed on the device.
pub fn checksums(client: &Client, buffers: &[&Handle]) -> Result<Vec<u32>> {
    let sums = client.empty((4 * buffers.len().max(1)).next_multiple_of(VECTOR_BYTES));
    fill(client, &sums, 0);
    for (slot, buffer) in (0..).zip(buffers) {
        let (count, dim) = (blocks(buffer), CubeDim::new_1d(BLOCK));
        // SAFETY: the kernel stays within the input's length, and there is a sum for each slot.
        unsafe {
            checksum_kernel::launch_unchecked(client, count, dim, array(buffer), array(&sums), slot)
        }
    }
    Ok(read::<u32>(client, &sums, buffers.len())?.to_vec())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{family::upload, testing};

    #[test]
    fn buffers_are_filled_repeated_and_copied() {
        let client = &testing::client();
        let (first, second) =
            (client.empty(3 * COPY_TILE_BYTES), client.empty(3 * COPY_TILE_BYTES));
        let words = |handle| read::<u32>(client, handle, 3 * COPY_TILE_BYTES / 4).unwrap().to_vec();
        fill(client, &second, 0xCD);
        assert!(words(&second).iter().all(|&word| word == 0xCDCD_CDCD));

        repeat(client, &upload(client, &Vec::from_iter(0..12u32)), &first);
        copy(client, &first, &second);
        assert!(words(&second).into_iter().zip((0..12).cycle()).all(|(got, want)| got == want));
    }

    #[test]
    fn a_checksum_sees_one_bit_and_a_swap() {
        testing::at_plane_widths(|client| {
            let words = Vec::from_iter(0..50_000u32);
            let (mut flipped, mut swapped) = (words.clone(), words.clone());
            flipped[49_999] ^= 1 << 31;
            swapped.swap(5, 6);
            let buffers = [&words, &words, &flipped, &swapped].map(|words| upload(client, words));
            let sums = checksums(client, &buffers.each_ref()).unwrap();
            assert_eq!(sums[0], sums[1]);
            assert_ne!(sums[0], sums[2]);
            assert_ne!(sums[0], sums[3]);
        });
    }
}
