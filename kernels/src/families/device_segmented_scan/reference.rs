//! The segmented scan on the CPU.

use std::ops::Range;

use super::ScanKind;

/// Does what [`segmented_scan`](super::segmented_scan) does, one item after another.
pub fn segmented_scan<T: Copy>(
    input: &[T],
    output: &mut [T],
    segments: impl IntoIterator<Item = Range<usize>>,
    kind: ScanKind<T>,
    combine: impl Fn(T, T) -> T,
) {
    for segment in segments {
        let mut running = match kind {
            ScanKind::Inclusive => None,
            ScanKind::Exclusive(initial) => Some(initial),
        };
        for position in segment.start..segment.end.min(input.len()) {
            let item = input[position];
            let through = running.map_or(item, |before| combine(before, item));
            output[position] = match (kind, running) {
                (ScanKind::Exclusive(_), Some(before)) => before,
                _ => through,
            };
            running = Some(through);
        }
    }
}
