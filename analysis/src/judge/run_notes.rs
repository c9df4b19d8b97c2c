//! What the cases show of the run as a whole.

use std::collections::BTreeSet;

use primfleet_model::{
    Problem, ProblemKind, Side,
    format::{count, list, shortened},
};
use primfleet_suites::results::LIBRARY_VERSION;

use crate::{VerdictRow, model::RunData};

/// How many removed cases are looked into, and among how many new ones. Each pair costs an edit
/// distance.
const MOST_TRIES: usize = 5;
const MOST_CANDIDATES: usize = 2000;
const LONGEST_ID: usize = 400;
/// The least similarity, from 0 to 1, between the ids of a likely rename.
const SIMILAR: f64 = 0.5;

/// Points out removed cases that seem to be among the new ones, with the rule that would follow them.
pub(super) fn likely_renames(data: &RunData) -> Vec<String> {
    let only_at = |side: Side| -> BTreeSet<&str> {
        let cases = data.cases.iter().filter(|case| case.in_base != case.in_head);
        let cases = cases.filter(|case| case.in_head == (side == Side::Head));
        cases.map(|case| &*case.case).filter(|id| id.len() <= LONGEST_ID).collect()
    };
    let (mut removed, mut new) = (only_at(Side::Base), only_at(Side::Head));
    let mut notes = Vec::new();
    for _ in 0..MOST_TRIES {
        let Some(old) = removed.pop_first() else { break };
        let scored = new.iter().take(MOST_CANDIDATES);
        let scored = scored.map(|&id| (strsim::normalized_levenshtein(old, id), id));
        let best = scored.filter(|(score, _)| *score >= SIMILAR).max_by(|a, b| a.0.total_cmp(&b.0));
        let Some((_, renamed)) = best else { continue };
        new.remove(renamed);
        let (from, to) = differing_words(old, renamed);
        let before = removed.len();
        removed.retain(|id| !new.remove(&*id.replace(from, to)));
        let others = match before - removed.len() {
            0 => String::new(),
            others => format!(", and {} likewise", count(others, "more case")),
        };
        notes.push(format!(
            "`{old}` may have been renamed to `{renamed}`{others}. To compare them, give the suite a \
             rename from `{}` to `{to}`.",
            regex::escape(from)
        ));
    }
    notes
}

/// What is left of two ids without the whole words that both begin or end with. The first is never
/// empty.
fn differing_words<'a>(old: &'a str, new: &'a str) -> (&'a str, &'a str) {
    let words = |id: &'a str| -> Vec<&'a str> {
        let boundaries = id.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_');
        let split = boundaries.flat_map(|word| {
            let end = word.trim_end_matches(|c: char| !c.is_alphanumeric() && c != '_').len();
            [&word[..end], &word[end..]]
        });
        split.filter(|word| !word.is_empty()).collect()
    };
    let common_bytes = |pairs: &mut dyn Iterator<Item = (&str, &str)>| -> usize {
        pairs.take_while(|(a, b)| a == b).map(|(word, _)| word.len()).sum()
    };
    let start = common_bytes(&mut words(old).into_iter().zip(words(new)));
    let (from, to) = (&old[start..], &new[start..]);
    let end = common_bytes(&mut words(from).into_iter().rev().zip(words(to).into_iter().rev()));
    match &from[..from.len() - end] {
        "" => (old, new),
        from => (from, &to[..to.len() - end]),
    }
}

/// A benchmark library can change what its times mean, as Google Benchmark 1.9.0 did for threads.
pub(super) fn library_change(data: &RunData) -> Option<String> {
    let [base, head] = Side::BOTH.map(|side| {
        let own = data.measurements.iter().filter(|each| each.side == side);
        own.filter_map(|each| each.result.details.get(LIBRARY_VERSION)).collect::<BTreeSet<_>>()
    });
    let is_timed = |side| data.measurements.iter().any(|m| m.side == side && m.time_ns().is_some());
    if base == head || !Side::BOTH.into_iter().all(is_timed) {
        return None;
    }
    let [base, head] = [base, head].map(|versions| {
        let versions = Vec::from_iter(versions.iter().map(|version| shortened(version, 80)));
        if versions.is_empty() { "of no stated version".to_owned() } else { list(&versions, "and") }
    });
    Some(format!(
        "The benchmark library is {base} at base and {head} at head: a change may be the library's."
    ))
}

/// A problem for each required architecture that has cases but no time at head, and no other problem
/// to say why.
pub(super) fn unmeasured_archs(data: &RunData, rows: &[VerdictRow]) -> Vec<Problem> {
    let is_unmeasured = |arch: &&String| {
        let mut own =
            rows.iter().filter(|row| data.platform_of(row.case).arch == **arch).peekable();
        own.peek().is_some()
            && own.all(|row| !row.is_checked())
            && data.info.problems.iter().all(|problem| problem.arch != **arch)
    };
    let message = "the suite needs this architecture, and no case has a time on it at head";
    let archs = data.info.gate.required_archs.iter().filter(is_unmeasured);
    archs.map(|arch| Problem::new(ProblemKind::Incomplete, arch, message)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_suggested_rename_is_whole_words_and_turns_the_old_id_into_the_new() {
        for (old, new, words) in [
            ("b/BM_scan/8", "b/BM_inclusive_scan/8", ("BM_scan", "BM_inclusive_scan")),
            ("f/ws: 64, é: 1", "f/wave: 64, é: 1", ("ws", "wave")),
            ("f/a", "f/a/b", ("f/a", "f/a/b")),
            ("f/a/b", "f/a", ("/b", "")),
        ] {
            assert_eq!(differing_words(old, new), words);
            assert_eq!(old.replace(words.0, words.1), new);
        }
    }
}
