//! Figures and users' text, as people read and type them.

use std::sync::LazyLock;

use chrono::DateTime;
use regex::Regex;

use crate::{DEFAULT_VARIANT, Millis};

/// How much of a log a terminal is shown.
const LOG_LINES: usize = 20;
const LONGEST_REASON: usize = 1000;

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

/// A variant's name, which is empty where none is applied.
pub fn variant(name: &str) -> &str {
    if name.is_empty() { DEFAULT_VARIANT } else { name }
}

/// Two sides by their abbreviated commits; and by their variants, if either has one.
pub fn sides(commits: [&str; 2], variants: [&str; 2]) -> [String; 2] {
    [0, 1].map(|at| match short_commit(commits[at]) {
        commit if variants == [""; 2] || commit.is_empty() => commit.to_owned(),
        commit => format!("{commit} as {}", variant(variants[at])),
    })
}

/// Text in which no URL has a user name, a password or a query, since those can be secrets.
pub fn without_credentials(text: &str) -> String {
    static SECRETS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(\w+://)(?:\S*@)?([^\s?'"]*)(?:\?[^\s'"]*)?"#).expect("the pattern is valid")
    });
    SECRETS.replace_all(text, "$1$2").into_owned()
}

/// `40s`, `3m`, `1h 20m`: as exact as an estimate deserves.
pub fn rough_duration(seconds: f64) -> String {
    let minutes = (seconds / 60.0).round() as u64;
    match (minutes / 60, minutes % 60) {
        _ if seconds < 120.0 => format!("{}s", seconds.ceil()),
        (0, minutes) => format!("{minutes}m"),
        (hours, 0) => format!("{hours}h"),
        (hours, minutes) => format!("{hours}h {minutes}m"),
    }
}

/// `1.5 MiB`
pub fn rough_size(bytes: u64) -> String {
    let units = [(40, "TiB"), (30, "GiB"), (20, "MiB")];
    let (bits, unit) = units.into_iter().find(|(bits, _)| bytes >> bits > 0).unwrap_or((10, "KiB"));
    format!("{:.1} {unit}", bytes as f64 / (1u64 << bits) as f64)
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

/// Other people's text without colour codes, and without the characters that would steer a
/// terminal or that XML cannot hold. Line ends and tabs stay.
pub fn printable(text: &str) -> String {
    static UNPRINTABLE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\x1b\[[0-9;]*[A-Za-z]|[\p{Cc}\x{fffe}\x{ffff}--\n\t]")
            .expect("the pattern is valid")
    });
    UNPRINTABLE.replace_all(text, "").into_owned()
}

/// A change with its sign: `+2.1%`.
pub fn percent(change: f64) -> String {
    // Adding zero turns a negative zero into a positive one.
    format!("{:+.1}%", (change * 1000.0).round() / 10.0 + 0.0)
}

/// A threshold: `2%`, `0.25%`.
pub fn threshold(part: f64) -> String {
    format!("{}%", (part * 1e6).round() / 1e4)
}

/// A counter's value: whole numbers in full, and others to six digits.
pub fn figure(value: f64) -> String {
    if value.fract() == 0.0 && value.abs() < 1e15 {
        let sign = if value < 0.0 { "-" } else { "" };
        return format!("{sign}{}", number(value.abs() as usize));
    }
    let scientific = format!("{value:.5e}");
    match scientific.parse::<f64>() {
        Ok(rounded) if (1e-4..1e15).contains(&rounded.abs()) => rounded.to_string(),
        _ => scientific,
    }
}

/// A time with at least three digits: `12.3 us`.
pub fn duration(ns: f64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "us")];
    let (size, unit) =
        units.into_iter().find(|(size, _)| ns >= size * 0.9995).unwrap_or((1.0, "ns"));
    let value = ns / size;
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$} {unit}")
}

/// Text on one line, without the control characters that would steer a terminal.
pub fn one_line(text: &str) -> String {
    text.trim().replace(char::is_control, " ")
}

/// One line of at most `chars` characters, with an ellipsis if it was cut.
pub fn shortened(text: &str, chars: usize) -> String {
    let text = one_line(text);
    text.char_indices().nth(chars).map_or(text.clone(), |(end, _)| format!("{}…", &text[..end]))
}

/// At most the last `chars` characters of a log.
pub fn tail(log: &str, chars: usize) -> &str {
    let log = log.trim_end();
    log.char_indices().rev().nth(chars).map_or(log, |(at, first)| &log[at + first.len_utf8()..])
}

/// The last lines of a log, each after a line end and a bar.
pub fn quoted_log(log: &str) -> String {
    let log = printable(log);
    let lines: Vec<&str> = log.trim_end().lines().collect();
    let last = &lines[lines.len().saturating_sub(LOG_LINES)..];
    last.iter().map(|line| format!("\n| {line}")).collect()
}

/// A culprit's name, with its hashes abbreviated.
pub fn short_range(name: &str) -> String {
    name.split("..").map(short_commit).collect::<Vec<_>>().join("..")
}

/// `2027-01-31 18:00`
pub fn utc_time(unix_ms: Millis) -> String {
    DateTime::from_timestamp_millis(unix_ms as i64).unwrap_or_default().format("%F %R").to_string()
}

/// Reads `2.5%` as 0.025. A bare 0.5 could be half or half a percent, so the sign is required.
pub fn parse_percentage(text: &str) -> Result<f64, String> {
    let number = text.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    let percent = number.filter(|percent| percent.is_finite());
    Ok(percent.ok_or(r#"give a percentage with its sign, such as "2%" or "0.5%""#)? / 100.0)
}

/// Checks the reason that a person gives for a waiver, a mute or an acceptance.
pub fn check_reason(reason: &str) -> Result<(), String> {
    if reason.trim().is_empty() || reason.chars().count() > LONGEST_REASON {
        return Err(format!("give a reason, of 1 to {LONGEST_REASON} characters"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_rounded_before_their_sign_and_unit_are_chosen() {
        assert_eq!([0.0214, -0.0001, -0.5].map(percent), ["+2.1%", "+0.0%", "-50.0%"]);
        assert_eq!([0.02, 0.0025, 0.07].map(threshold), ["2%", "0.25%", "7%"]);
        assert_eq!(
            [1.8, 12_340.0, 999_960.0, 2e11].map(duration),
            ["1.80 ns", "12.3 us", "1.00 ms", "200 s"]
        );
    }
}
