//! The head commit on each platform, side by side.

use std::collections::BTreeMap;

use polars::prelude::*;
use primfleet_proto::Side;

use super::{traits, view::Row};
use crate::words;

/// A case is unusually slow if it takes this much longer than its family would suggest,
const UNUSUAL_FACTOR: f64 = 1.25;
/// and lies this many median deviations from the rest of its family.
const UNUSUAL_DEVIATIONS: f64 = 5.0;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Speed {
    pub time_ns: Option<f64>,
    pub bytes_per_second: Option<f64>,
    pub items_per_second: Option<f64>,
    /// Of the device's copy bandwidth, counting the bytes really moved.
    pub share: Option<f64>,
}

/// Medians over a family, or over its cases with one type.
pub struct Summary {
    pub family: String,
    /// Empty for the whole family.
    pub types: String,
    /// One for each platform.
    pub speeds: Vec<Speed>,
}

#[derive(Default)]
pub struct Architectures {
    /// One for each row.
    pub speeds: Vec<Speed>,
    pub summaries: Vec<Summary>,
    /// Rows that are unusually slow on their platform, with the factor, the worst first.
    pub unusual: Vec<(usize, f64)>,
}

impl Architectures {
    pub fn compare(rows: &[Row], platforms: usize) -> Architectures {
        let speeds: Vec<Speed> = rows.iter().map(speed).collect();
        let compare = || -> PolarsResult<_> {
            let timed = frame(rows, &speeds)?;
            if timed.height() == 0 {
                return Ok((Vec::new(), Vec::new()));
            }
            Ok((summaries(&timed, platforms)?, unusual(&timed)?))
        };
        let (summaries, unusual) =
            compare().expect("the frame has every column that is asked of it");
        Architectures { speeds, summaries, unusual }
    }
}

fn speed(row: &Row) -> Speed {
    let positive = |value: &f64| value.is_finite() && *value > 0.0;
    let (Some(time_ns), Some(first)) =
        (row.verdict.head_ns.filter(positive), row.timed(Side::Head).next())
    else {
        return Speed::default();
    };
    let per_second =
        |amount: Option<f64>| amount.map(|amount| amount / time_ns * 1e9).filter(positive);
    let copies: Float64Chunked = row
        .timed(Side::Head)
        .map(|each| each.result.copy_bytes_per_second.filter(positive))
        .collect();
    Speed {
        time_ns: Some(time_ns),
        bytes_per_second: per_second(first.result.bytes),
        items_per_second: per_second(first.result.items),
        share: per_second(first.result.bytes_moved)
            .zip(copies.median())
            .map(|(moved, copy)| moved / copy),
    }
}

/// The rows that have a time at head.
fn frame(rows: &[Row], speeds: &[Speed]) -> PolarsResult<DataFrame> {
    fn column<T>(timed: &[usize], of: impl Fn(usize) -> T) -> Vec<T> {
        timed.iter().copied().map(of).collect()
    }
    let timed: Vec<usize> = (0..rows.len()).filter(|&row| speeds[row].time_ns.is_some()).collect();
    df! {
        "row" => column(&timed, |row| row as u32),
        "case" => column(&timed, |row| rows[row].id()),
        "size" => column(&timed, |row| rows[row].timed(Side::Head).next().map(|each| each.result.size)),
        "family" => column(&timed, |row| words::family(rows[row].id())),
        // Of several types the last is taken, which makes it the value's and not the key's.
        "type" => column(&timed, |row| traits::types(rows[row].case).last().map_or("", |(_, name)| name)),
        "platform" => column(&timed, |row| rows[row].case.platform as u32),
        "time" => column(&timed, |row| speeds[row].time_ns),
        "bytes" => column(&timed, |row| speeds[row].bytes_per_second),
        "items" => column(&timed, |row| speeds[row].items_per_second),
        "share" => column(&timed, |row| speeds[row].share),
    }
}

/// The medians of `columns`, named `COLUMN_median`, for each value of `keys`.
#[expect(deprecated, reason = "its successor is the lazy engine, which takes minutes to compile")]
fn medians(frame: &DataFrame, keys: &[&str], columns: &[&str]) -> PolarsResult<DataFrame> {
    frame.group_by_stable(keys.iter().copied())?.select(columns.iter().copied()).median()
}

fn summaries(timed: &DataFrame, platforms: usize) -> PolarsResult<Vec<Summary>> {
    let mut table = BTreeMap::<(String, String), Vec<Speed>>::new();
    for keys in [&["family", "platform"][..], &["family", "platform", "type"]] {
        let medians = medians(timed, keys, &["time", "bytes", "items", "share"])?;
        for at in 0..medians.height() {
            let text = |name| medians.column(name).ok()?.str().ok()?.get(at);
            let figure = |name| medians.column(name).ok()?.f64().ok()?.get(at);
            if text("type") == Some("") {
                continue;
            }
            let key =
                (text("family").unwrap_or("").to_owned(), text("type").unwrap_or("").to_owned());
            let platform = medians.column("platform")?.u32()?.get(at).unwrap_or(0) as usize;
            table.entry(key).or_insert_with(|| vec![Speed::default(); platforms])[platform] =
                Speed {
                    time_ns: figure("time_median"),
                    bytes_per_second: figure("bytes_median"),
                    items_per_second: figure("items_median"),
                    share: figure("share_median"),
                };
        }
    }
    Ok(table
        .into_iter()
        .map(|((family, types), speeds)| Summary { family, types, speeds })
        .collect())
}

/// Compares each case with itself on every other platform, less the ratio usual for its family
/// between those two. It is unusual if it stands out against most of the other platforms.
fn unusual(timed: &DataFrame) -> PolarsResult<Vec<(usize, f64)>> {
    let others = timed.select(["case", "size", "platform", "time"])?;
    let pairs = timed.inner_join(&others, ["case", "size"], ["case", "size"])?;
    let mut pairs =
        pairs.filter(&pairs.column("platform")?.not_equal(pairs.column("platform_right")?)?)?;
    if pairs.height() == 0 {
        return Ok(Vec::new());
    }
    let ratio =
        (pairs.column("time")?.f64()? / pairs.column("time_right")?.f64()?).apply_values(f64::ln);
    pairs.with_column(ratio.with_name("ratio".into()).into_column())?;

    let mut excesses = BTreeMap::<usize, Vec<f64>>::new();
    for peers in pairs.partition_by(["family", "platform", "platform_right"], true)? {
        let ratio = peers.column("ratio")?.f64()?;
        let excess = ratio - ratio.median().unwrap_or(0.0);
        let deviation = excess.apply_values(f64::abs).median().unwrap_or(0.0);
        let bar = UNUSUAL_FACTOR.ln().max(UNUSUAL_DEVIATIONS * deviation);
        for (row, excess) in
            peers.column("row")?.u32()?.into_no_null_iter().zip(excess.into_no_null_iter())
        {
            excesses.entry(row as usize).or_default().push(if excess >= bar {
                excess
            } else {
                0.0
            });
        }
    }
    let lower_median = |(row, mut excesses): (usize, Vec<f64>)| {
        excesses.sort_by(f64::total_cmp);
        (row, excesses[(excesses.len() - 1) / 2].exp())
    };
    let mut unusual: Vec<_> =
        excesses.into_iter().map(lower_median).filter(|(_, factor)| *factor > 1.0).collect();
    unusual.sort_by(|a, b| b.1.total_cmp(&a.1));
    Ok(unusual)
}
