//! Telling names from log lines in the output of `--benchmark_list_tests`.

use std::collections::HashMap;

/// What the library prints when its filter matches nothing.
const NO_MATCH: &str = "Failed to match any benchmarks";

/// The lines of `listing`, less those that the binary also printed in `empty_listing`, where its
/// filter matched nothing.
pub fn names<'a>(listing: &'a str, empty_listing: &str) -> Vec<&'a str> {
    let mut log_lines: HashMap<String, usize> = HashMap::new();
    for line in empty_listing.lines() {
        *log_lines.entry(without_numbers(line)).or_default() += 1;
    }
    let lines: Vec<_> = listing.lines().filter(|line| !line.trim().is_empty()).collect();
    let mut names = lines.clone();
    names.retain(|line| match log_lines.get_mut(&without_numbers(line)) {
        Some(left @ 1..) => {
            *left -= 1;
            false
        }
        _ => true,
    });
    let ignores_filter = names.is_empty() && !empty_listing.contains(NO_MATCH);
    if ignores_filter { lines } else { names }
}

/// Time stamps, process ids and addresses differ between processes, so each word with a digit in
/// it becomes `0`.
fn without_numbers(line: &str) -> String {
    let mut shape = String::new();
    for piece in line.split_inclusive(|letter: char| !letter.is_alphanumeric()) {
        let word = piece.trim_end_matches(|letter: char| !letter.is_alphanumeric());
        let has_digit = word.contains(|letter: char| letter.is_ascii_digit());
        shape.extend([if has_digit { "0" } else { word }, piece[word.len()..].trim()]);
    }
    shape
}
