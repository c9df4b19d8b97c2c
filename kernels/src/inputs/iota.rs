//! Numbers that count up, converted to an element type on the device.

use cubecl::{prelude::*, server::Handle};

use super::Runs;
use crate::{
    element::{Field, Layout, f16},
    family::Setup,
    tile::grid,
};

// What a word of the output holds. This is run-time data, so that one kernel serves every type.
const ZERO: u32 = 0;
const INTEGER: u32 = 1;
const HALF: u32 = 2;
const SINGLE: u32 = 3;
const DOUBLE_LOW: u32 = 4;
const DOUBLE_HIGH: u32 = 5;

const BLOCK: u32 = 256;

/// A device buffer of `count` items, of which item `i` is `Element::from_i64(i)`.
pub fn iota(setup: &Setup, layout: Layout, count: usize) -> Handle {
    generate(setup, layout, count, &setup.empty(0), 0)
}

/// A device buffer of `count` keys, in which those of run `k` are `Element::from_i64(k)`.
pub fn run_numbers(setup: &Setup, layout: Layout, count: usize, runs: &Runs) -> Handle {
    generate(setup, layout, count, &runs.handle, runs.covering(count).len())
}

fn generate(setup: &Setup, layout: Layout, count: usize, starts: &Handle, runs: usize) -> Handle {
    let output = setup.empty(count * layout.size());
    let words = output.size_in_used() as usize / 4;
    let mut codes = [ZERO as u8; 4];
    for index in 0..layout.field_count() {
        let at = layout.field_word(index);
        match layout.field(index) {
            Field::F16 => codes[at] = HALF as u8,
            Field::F32 => codes[at] = SINGLE as u8,
            Field::F64 => codes[at..at + 2].copy_from_slice(&[DOUBLE_LOW as u8, DOUBLE_HIGH as u8]),
            _ => codes[at] = INTEGER as u8,
        }
    }
    // SAFETY: the kernel keeps within `words` and `runs`, which the buffers hold.
    unsafe {
        iota_kernel::launch_unchecked(
            setup.client,
            grid(setup.client, (words as u32).div_ceil(BLOCK)),
            CubeDim::new_1d(BLOCK),
            ArrayArg::from_raw_parts(output.clone(), words),
            ArrayArg::from_raw_parts(starts.clone(), runs),
            layout.size() as u32,
            u32::from_le_bytes(codes),
        );
    }
    output
}

/// Each thread writes one word. `codes` has a byte for each word of an item.
#[cube(launch_unchecked)]
fn iota_kernel(output: &mut Array<u32>, starts: &Array<u32>, item_bytes: u32, codes: u32) {
    if ABSOLUTE_POS < output.len() {
        let position = ABSOLUTE_POS as u32;
        let item_words = max(item_bytes / 4, 1u32);
        let word_items = max(4 / item_bytes, 1u32);
        let bits = 32 / word_items;
        let code = (codes >> (position % item_words * 8)) & 0xFF;
        let runs = starts.len() as u32;
        let mut word = 0u32;
        for i in 0..word_items {
            let mut number = position / item_words * word_items + i;
            if runs > 0 {
                number = run_of(starts, number);
            }
            word |= convert(number, code) << (32 - bits) >> (32 - bits) << (i * bits);
        }
        output[ABSOLUTE_POS] = word;
    }
}

/// The last run that starts at or before an item.
#[cube]
fn run_of(starts: &Array<u32>, item: u32) -> u32 {
    let mut low = 0u32;
    let mut high = starts.len() as u32;
    while high - low > 1 {
        let middle = low + (high - low) / 2;
        if starts[middle as usize] <= item {
            low = middle;
        } else {
            high = middle;
        }
    }
    low
}

#[cube]
fn convert(number: u32, code: u32) -> u32 {
    let double = u64::reinterpret(f64::cast_from(number));
    let mut word = select(code == INTEGER, number, 0u32);
    word = select(
        code == HALF,
        u32::cast_from(u16::reinterpret(f16::cast_from(f32::cast_from(number)))),
        word,
    );
    word = select(code == SINGLE, u32::reinterpret(f32::cast_from(number)), word);
    word = select(code == DOUBLE_LOW, u32::cast_from(double), word);
    select(code == DOUBLE_HIGH, u32::cast_from(double >> 32), word)
}
