//! Groups measurements into series.

use std::collections::{BTreeMap, HashMap};

use polars::prelude::*;
use primfleet_model::{Platform, Renames};
use rayon::prelude::*;

use super::environment::{self, Change, Environment};
use crate::frame::columns;

/// The columns that make a [`Key`].
pub const KEY_COLUMNS: [&str; 7] = ["case", "suite", "arch", "model", "partition", "size", "seed"];

/// Times pool only where all of this is equal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub case: String,
    pub suite: String,
    pub platform: Platform,
    pub size: Option<u64>,
    pub seed: Option<u32>,
}

pub struct Series {
    pub key: Key,
    /// Increasing indices into the history's commits.
    pub commits: Vec<u32>,
    /// In nanoseconds, one for each commit.
    pub times: Vec<f32>,
    pub changes: Vec<Change>,
}

#[derive(Clone, Copy)]
pub struct Point {
    pub commit: u32,
    pub time_ns: f32,
    /// As [`Environments::number`] gave it.
    pub environment: u32,
}

/// Groups the rows of `frame` by [`KEY_COLUMNS`], and appends each row's value to its key's, in order.
/// A history is grouped a batch of rows at a time, which bounds the memory that its text takes.
pub fn group<T: Copy>(
    frame: LazyFrame,
    values: &[T],
    groups: &mut BTreeMap<Key, Vec<T>>,
) -> PolarsResult<()> {
    let mut grouped = frame
        .with_row_index("rows", None)
        .group_by(KEY_COLUMNS.map(col))
        .agg([col("rows")])
        .collect()?;
    grouped.rechunk_mut();
    columns! { grouped;
        str: case, suite, arch, model, partition;
        u64: size;
        u32: seed;
        list: rows;
    }
    for (at, rows) in rows.amortized_iter().flatten().enumerate() {
        let [case, suite, arch, model, partition] = [case, suite, arch, model, partition]
            .map(|column| column.get(at).unwrap_or_default().to_owned());
        let platform = Platform { arch, model, partition };
        let key = Key { case, suite, platform, size: size.get(at), seed: seed.get(at) };
        let rows = rows.as_ref().idx()?.into_no_null_iter();
        groups.entry(key).or_default().extend(rows.map(|row| values[row as usize]));
    }
    Ok(())
}

/// Continues each series under its case's later id, where that has a series which starts after it ends.
/// Two cases that were measured side by side are never joined.
pub fn follow_renames(groups: &mut BTreeMap<Key, Vec<Point>>, renames: &Renames) {
    let mut newest_first: Vec<(u32, Key)> = (groups.iter())
        .filter_map(|(key, points)| Some((points.last()?.commit, key.clone())))
        .collect();
    newest_first.sort_by(|a, b| b.cmp(a));
    for (last, key) in newest_first {
        let later =
            renames.later_ids(&key.case).into_iter().map(|case| Key { case, ..key.clone() });
        let mut later = later.filter(|later| {
            groups
                .get(later)
                .and_then(|points| points.first())
                .is_some_and(|first| first.commit > last)
        });
        if let Some(later) = later.next() {
            let mut points = groups.remove(&key).unwrap_or_default();
            let joined = groups.entry(later).or_default();
            points.append(joined);
            *joined = points;
        }
    }
}

/// Numbers the distinct environments, so that a point holds no text.
#[derive(Default)]
pub struct Environments {
    all: Vec<Environment>,
    numbers: HashMap<Environment, u32>,
    last: u32,
}

impl Environments {
    /// The values are in the order of [`environment::ASPECTS`].
    pub fn number(&mut self, values: [&str; 4]) -> u32 {
        if self.all.get(self.last as usize).is_none_or(|last| *last != values) {
            self.last = *self.numbers.entry(values.map(str::to_owned)).or_insert_with_key(|new| {
                self.all.push(new.clone());
                self.all.len() as u32 - 1
            });
        }
        self.last
    }

    /// Each group's points must be one for each commit, in order.
    pub fn series(&self, groups: BTreeMap<Key, Vec<Point>>) -> Vec<Series> {
        let each = groups.into_par_iter().filter(|(_, points)| !points.is_empty());
        let series = each.map(|(key, points)| {
            let environments: Vec<_> =
                points.iter().map(|point| &self.all[point.environment as usize]).collect();
            Series {
                key,
                commits: points.iter().map(|point| point.commit).collect(),
                times: points.iter().map(|point| point.time_ns).collect(),
                changes: environment::changes(&environments),
            }
        });
        series.collect()
    }
}

/// A time as a series holds it, if it can be one.
pub fn usable(time_ns: f64) -> Option<f32> {
    Some(time_ns as f32).filter(|time| time.is_normal() && *time > 0.0)
}
