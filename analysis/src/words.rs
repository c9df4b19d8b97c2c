//! Wording that the reports and the history share.

use std::{collections::BTreeSet, sync::LazyLock};

use regex::Regex;

use crate::{model::Platform, text::percent};

/// `4,524`
pub fn number(n: usize) -> String {
    if n < 1000 { n.to_string() } else { format!("{},{:03}", number(n / 1000), n % 1000) }
}

/// `1 case`, `24 cases`
pub fn count(n: usize, noun: &str) -> String {
    format!("{} {noun}{}", number(n), if n == 1 { "" } else { "s" })
}

/// `a, b and c`
pub fn list(items: &[impl AsRef<str>], conjunction: &str) -> String {
    let items: Vec<&str> = items.iter().map(AsRef::as_ref).collect();
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() => {
            format!("{} {conjunction} {last}", rest.join(", "))
        }
        _ => items.concat(),
    }
}

/// `+6.1 to +8.9%`, or nothing if there are no changes.
pub fn change_range(changes: impl Iterator<Item = f64> + Clone) -> Option<String> {
    let low = percent(changes.clone().min_by(f64::total_cmp)?);
    let high = percent(changes.max_by(f64::total_cmp)?);
    Some(if low == high { low } else { format!("{} to {high}", low.trim_end_matches('%')) })
}

/// A hash is abbreviated; any other label is left whole.
pub fn short_commit(commit: &str) -> &str {
    let is_hash = commit.len() >= 40 && commit.bytes().all(|byte| byte.is_ascii_hexdigit());
    if is_hash { &commit[..12] } else { commit }
}

/// `128MiB`, as `--size` takes it.
pub fn size(bytes: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    let unit = units.into_iter().find(|(bits, _)| bytes > 0 && bytes.is_multiple_of(1 << bits));
    unit.map_or(bytes.to_string(), |(bits, unit)| format!("{}{unit}", bytes >> bits))
}

/// What precedes the first slash of a case's id.
pub fn family(case: &str) -> &str {
    case.split('/').next().unwrap_or(case)
}

/// The architecture alone, where that tells a platform from the others.
pub fn platform_label(platform: &Platform, all: &BTreeSet<&Platform>) -> String {
    let alone = all.iter().filter(|other| other.arch == platform.arch).count() <= 1;
    if alone && !platform.arch.is_empty() {
        return platform.arch.clone();
    }
    let parts = [&platform.arch, &platform.model, &platform.partition].map(String::as_str);
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
}

/// A log without its colour codes, and without the characters that XML cannot hold.
pub fn printable(text: &str) -> String {
    static UNPRINTABLE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\x1b\[[0-9;]*[A-Za-z]|[\p{Cc}\x{fffe}\x{ffff}--\n\t]")
            .expect("the pattern is valid")
    });
    UNPRINTABLE.replace_all(text, "").into_owned()
}
