//! Reduce-by-key on the CPU.

/// Does what [`reduce_by_key`](super::reduce_by_key) does, one item after another: each run's
/// first key and its values combined.
pub fn reduce_by_key<K: Copy, V: Copy>(
    keys: &[K],
    values: &[V],
    combine: impl Fn(V, V) -> V,
    equal: impl Fn(K, K) -> bool,
) -> (Vec<K>, Vec<V>) {
    let starts = run_starts(keys, equal);
    (starts.iter().map(|&start| keys[start]).collect(), run_totals(values, &starts, combine))
}

/// Where each run starts.
pub(super) fn run_starts<K: Copy>(keys: &[K], equal: impl Fn(K, K) -> bool) -> Vec<usize> {
    (0..keys.len()).filter(|&i| i == 0 || !equal(keys[i - 1], keys[i])).collect()
}

/// The values of each run, combined.
pub(super) fn run_totals<V: Copy>(
    values: &[V],
    starts: &[usize],
    combine: impl Fn(V, V) -> V,
) -> Vec<V> {
    let ends = starts.iter().copied().skip(1).chain([values.len()]);
    let total =
        |(&start, end)| values[start + 1..end].iter().copied().fold(values[start], &combine);
    starts.iter().zip(ends).map(total).collect()
}
