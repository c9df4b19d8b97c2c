//! The head commit on each platform, side by side.

use std::collections::BTreeMap;

use polars::prelude::*;
use primfleet_model::Side;

use super::{traits, view::Row};
use crate::frame::{WELL_FORMED, column, columns};
use primfleet_model::format::{self};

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
        let (summaries, unusual) = compare().expect(WELL_FORMED);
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
    let copies: Float64Chunked =
        row.timed(Side::Head).map(|each| each.copy_bytes_per_second.filter(positive)).collect();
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
    let timed: Vec<usize> = (0..rows.len()).filter(|&row| speeds[row].time_ns.is_some()).collect();
    // Of several types the last is taken, which makes it the value's and not the key's.
    let last_type = |row: usize| traits::types(rows[row].case).last().map(|(_, name)| name);
    let columns = vec![
        column("row", &timed, |&row| row as u32),
        column("case", &timed, |&row| rows[row].id()),
        column("size", &timed, |&row| {
            rows[row].timed(Side::Head).next().map(|each| each.result.size)
        }),
        column("family", &timed, |&row| format::family(rows[row].id())),
        column("types", &timed, |&row| last_type(row).unwrap_or("")),
        column("platform", &timed, |&row| rows[row].case.platform as u32),
        column("time", &timed, |&row| speeds[row].time_ns),
        column("bytes", &timed, |&row| speeds[row].bytes_per_second),
        column("items", &timed, |&row| speeds[row].items_per_second),
        column("share", &timed, |&row| speeds[row].share),
    ];
    DataFrame::new(timed.len(), columns)
}

fn summaries(timed: &DataFrame, platforms: usize) -> PolarsResult<Vec<Summary>> {
    let by_type = timed.clone().lazy().filter(col("types").neq(lit("")));
    let whole_families = timed.clone().lazy().with_column(lit("").alias("types"));
    let medians = concat([whole_families, by_type], UnionArgs::default())?
        .group_by([col("family"), col("types"), col("platform")])
        .agg(["time", "bytes", "items", "share"].map(|figure| col(figure).median()))
        .collect()?;

    columns! { medians;
        str: family, types;
        u32: platform;
        f64: time, bytes, items, share;
    }
    let mut table = BTreeMap::<[&str; 2], Vec<Speed>>::new();
    for (at, platform) in platform.into_no_null_iter().enumerate() {
        let key = [family, types].map(|column| column.get(at).unwrap_or_default());
        table.entry(key).or_insert_with(|| vec![Speed::default(); platforms])[platform as usize] =
            Speed {
                time_ns: time.get(at),
                bytes_per_second: bytes.get(at),
                items_per_second: items.get(at),
                share: share.get(at),
            };
    }
    let summary = |([family, types], speeds): ([&str; 2], _)| Summary {
        family: family.into(),
        types: types.into(),
        speeds,
    };
    Ok(table.into_iter().map(summary).collect())
}

/// Compares each case with itself on every other platform, less the ratio usual for its family
/// between those two. It is unusual if it stands out against most of the other platforms.
fn unusual(timed: &DataFrame) -> PolarsResult<Vec<(usize, f64)>> {
    let (timed, keys) = (timed.clone().lazy(), [col("case"), col("size")]);
    let peers = [col("family"), col("platform"), col("platform_right")];
    let log_ratio = (col("time") / col("time_right")).log(lit(std::f64::consts::E));
    let deviation = col("excess").abs().median().over(peers.clone())?;
    let stands_out = (col("excess").gt_eq(lit(UNUSUAL_FACTOR.ln())))
        .and(col("excess").gt_eq(lit(UNUSUAL_DEVIATIONS) * deviation));
    let unusual = (timed.clone().join(timed, keys.clone(), keys, JoinType::Inner.into()))
        .filter(col("platform").neq(col("platform_right")))
        .with_column((log_ratio.clone() - log_ratio.median().over(peers)?).alias("excess"))
        .with_column(when(stands_out).then(col("excess")).otherwise(lit(0.0)).alias("excess"))
        .group_by([col("row")])
        .agg([col("excess").quantile(lit(0.5), QuantileMethod::Lower)])
        .filter(col("excess").gt(lit(0.0)))
        .sort(
            ["excess", "row"],
            SortMultipleOptions::default().with_order_descending_multi([true, false]),
        )
        .collect()?;
    columns! { unusual; u32: row; f64: excess; }
    let each = row.into_no_null_iter().zip(excess.into_no_null_iter());
    Ok(each.map(|(row, excess)| (row as usize, excess.exp())).collect())
}
