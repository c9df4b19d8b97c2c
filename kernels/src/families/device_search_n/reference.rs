//! The search on the CPU.

/// The lowest position at which `count` consecutive items match, or else the number of items.
pub fn search_n(matches: impl IntoIterator<Item = bool>, count: usize) -> usize {
    let (mut seen, mut run) = (0, 0);
    for is_match in matches {
        if run == count {
            break;
        }
        seen += 1;
        run = if is_match { run + 1 } else { 0 };
    }
    if run == count { seen - count } else { seen }
}
