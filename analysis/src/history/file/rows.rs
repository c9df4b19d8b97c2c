//! From a table's rows to series.

use std::collections::{HashMap, HashSet};

use regex::Regex;

use super::{
    number::{self, Mark},
    order,
};
use crate::{
    history::{
        History,
        series::{Collector, Point, RowKey, usable},
    },
    words::{count, list},
};

/// The first three are required. The others keep apart what must not be pooled, and mark changes
/// of environment, so that primfleet's own files can be read too.
const NAMES: [&str; 14] = [
    "case",
    "commit",
    "time_ns",
    "suite",
    "arch",
    "model",
    "partition",
    "size",
    "seed",
    "driver",
    "toolchain",
    "timing_method",
    "device",
    "discarded",
];
const REQUIRED: usize = 3;
const QUOTED_CHARS: usize = 60;

pub struct Columns {
    /// Where each of [`NAMES`] is.
    places: [Option<usize>; NAMES.len()],
    width: usize,
}

fn is_named(cell: &str, name: &str) -> bool {
    let letters = cell.chars().filter(|c| c.is_alphanumeric()).map(|c| c.to_ascii_lowercase());
    letters.eq(name.chars().filter(|&c| c != '_'))
}

impl Columns {
    /// Fails with how far off the header is, and why.
    pub fn find(header: &[&str]) -> Result<Columns, (usize, String)> {
        let places = NAMES.map(|name| header.iter().position(|cell| is_named(cell, name)));
        let required = &NAMES[..REQUIRED];
        if let Some(name) = required
            .iter()
            .find(|name| header.iter().filter(|cell| is_named(cell, name)).count() > 1)
        {
            return Err((0, format!("two columns are named `{name}`")));
        }
        let missing: Vec<_> = required
            .iter()
            .zip(places)
            .filter(|(_, at)| at.is_none())
            .map(|(name, _)| format!("`{name}`"))
            .collect();
        if missing.is_empty() {
            return Ok(Columns { places, width: header.len() });
        }
        let why = format!(
            "no column is named {}: the header must have case, commit and time_ns",
            list(&missing, "or")
        );
        Err((missing.len(), why))
    }

    pub fn used(&self) -> impl Iterator<Item = usize> {
        self.places.into_iter().flatten()
    }
}

pub struct Rows<'a> {
    columns: Columns,
    mark: Mark,
    /// What messages call a row.
    unit: &'static str,
    collector: Collector<'a>,
    commits: HashMap<String, u32>,
    /// Beside each of the collector's times, its reading with a decimal comma.
    comma_times: Vec<Vec<f32>>,
    /// The first cell that has no reading with a decimal point, and with a decimal comma.
    unreadable: [Option<String>; 2],
    /// The first cell whose readings differ, and that matters given the file's form.
    ambiguous: Option<String>,
    untimed: usize,
}

fn quoted(cell: &str) -> String {
    format!("`{}`", crate::text::one_line(&cell.chars().take(QUOTED_CHARS).collect::<String>()))
}

impl<'a> Rows<'a> {
    pub fn new(
        columns: Columns,
        mark: Mark,
        unit: &'static str,
        filter: Option<&'a Regex>,
    ) -> Self {
        let (collector, commits, comma_times) =
            (Collector::new(filter), HashMap::new(), Vec::new());
        Rows {
            columns,
            mark,
            unit,
            collector,
            commits,
            comma_times,
            unreadable: [None, None],
            ambiguous: None,
            untimed: 0,
        }
    }

    pub fn add(&mut self, number: usize, cells: &[&str]) -> Result<(), String> {
        let [
            case,
            commit,
            time,
            suite,
            arch,
            model,
            partition,
            size,
            seed,
            driver,
            toolchain,
            method,
            device,
            discarded,
        ] = self.columns.places.map(|at| at.and_then(|at| cells.get(at).copied()).unwrap_or(""));
        let counts =
            number::is_missing(discarded) || discarded == "0" || is_named(discarded, "false");
        if is_furniture(cells, case, commit, time) || !counts {
            return Ok(());
        }
        let unit = self.unit;
        let at = |what: &str| format!("{unit} {number}: {what}");
        if cells.iter().skip(self.columns.width).any(|cell| !cell.is_empty()) {
            return Err(at(
                "it has more cells than the header: put quotes round a value that holds the separator",
            ));
        }
        if let Some((name, _)) =
            [("case", case), ("commit", commit)].into_iter().find(|(_, cell)| cell.is_empty())
        {
            return Err(at(&format!("it has no {name}")));
        }
        let whole = |name: &str, cell: &str| match number::readings(cell) {
            _ if number::is_missing(cell) => Ok(None),
            [Some(value), _] | [_, Some(value)] if value >= 0.0 && value.fract() == 0.0 => {
                Ok(Some(value as u64))
            }
            _ => Err(at(&format!(
                "the {name} {} is not a whole number; rename the column if it means something else",
                quoted(cell)
            ))),
        };
        let (size, seed) = (whole("size", size)?, whole("seed", seed)?.map(|seed| seed as u32));
        let Some(series) = self.collector.series(RowKey {
            case,
            suite,
            platform: [arch, model, partition],
            size,
            seed,
        }) else {
            return Ok(());
        };
        let Some([time_ns, with_comma]) = self.time(time, || at(&quoted(time)))? else {
            self.untimed += 1;
            return Ok(());
        };
        let next = self.commits.len() as u32;
        let commit = self
            .commits
            .get(commit)
            .copied()
            .unwrap_or_else(|| *self.commits.entry(commit.to_owned()).or_insert(next));
        let environment = self.collector.environment([driver, toolchain, method, device]);
        self.collector.points[series].push(Point { commit, time_ns, environment });
        self.comma_times.resize(self.collector.points.len(), Vec::new());
        self.comma_times[series].push(with_comma);
        Ok(())
    }

    /// Both readings, or `None` for a benchmark that did not run, which harnesses also write as 0.
    fn time(&mut self, cell: &str, place: impl Fn() -> String) -> Result<Option<[f32; 2]>, String> {
        let readings = number::readings(cell);
        if number::is_missing(cell) || readings.contains(&Some(0.0)) {
            return Ok(None);
        }
        let readings = readings.map(|reading| reading.and_then(usable));
        match readings {
            [None, None] => {
                return Err(format!("{} is not a positive number of nanoseconds", place()));
            }
            [None, _] => drop(self.unreadable[0].get_or_insert_with(place)),
            [_, None] => drop(self.unreadable[1].get_or_insert_with(place)),
            [point, comma]
                if point != comma
                    && (self.mark == Mark::Unknown
                        || self.mark == Mark::PointIfAny && cell.contains(',')) =>
            {
                self.ambiguous.get_or_insert_with(place);
            }
            _ => {}
        }
        Ok(Some(readings.map(|reading| reading.unwrap_or(f32::NAN))))
    }

    pub fn into_history(mut self, title: String) -> Result<History, String> {
        match (&self.unreadable, &self.ambiguous) {
            ([Some(comma), Some(point)], _) => {
                return Err(format!("{point} has a decimal point, but {comma} a decimal comma"));
            }
            ([None, None], Some(cell)) => {
                return Err(format!(
                    "{cell} may have decimals or thousands: write the times without thousands marks, with a decimal point, separated by commas"
                ));
            }
            ([Some(_), None], _) => {
                let points = self.collector.points.iter_mut().flatten();
                points
                    .zip(self.comma_times.iter().flatten())
                    .for_each(|(point, &time)| point.time_ns = time);
            }
            _ => {}
        }
        if self.commits.is_empty() {
            return Err("it has no times, or none for a case that the filter matches".to_owned());
        }
        let mut names: Vec<(String, u32)> = self.commits.into_iter().collect();
        names.sort_by_key(|(_, number)| *number);
        let each = self.collector.points.iter().map(|points| {
            let mut seen = HashSet::new();
            points.iter().map(|point| point.commit).filter(|&commit| seen.insert(commit)).collect()
        });
        let places = order::places(names.len(), each).map_err(|(a, b)| {
            let (a, b) = (quoted(&names[a as usize].0), quoted(&names[b as usize].0));
            format!("its cases disagree on whether commit {a} or {b} came first: sort the rows oldest commit first")
        })?;
        for points in &mut self.collector.points {
            points.iter_mut().for_each(|point| point.commit = places[point.commit as usize]);
            *points = one_for_each_commit(std::mem::take(points));
        }
        names.sort_by_key(|(_, number)| places[*number as usize]);
        let notes = (self.untimed > 0)
            .then(|| format!("Left out {} with no time.", count(self.untimed, "row")));
        let commits = names.into_iter().map(|(name, _)| name).collect();
        Ok(History::new(title, commits, self.collector.finish(), notes.into_iter().collect()))
    }
}

/// A header, a blank row, a rule, a remark, a row of units or a total.
fn is_furniture(cells: &[&str], case: &str, commit: &str, time: &str) -> bool {
    let is_rule = |cell: &&str| cell.chars().all(|c| "-=_:*`".contains(c));
    let is_remark = cells.first().is_some_and(|cell| cell.starts_with('#'))
        && number::readings(time) == [None, None];
    let is_total = |cell: &&str| {
        ["total", "grandtotal", "sum", "average"].iter().any(|word| is_named(cell, word))
    };
    is_named(time, "time_ns")
        || cells.iter().all(is_rule)
        || is_remark
        || (case.is_empty() || commit.is_empty())
            && (is_named(time, "ns") || cells.iter().any(is_total))
}

/// Repeated measurements become their median.
fn one_for_each_commit(mut points: Vec<Point>) -> Vec<Point> {
    points.sort_by(|a, b| a.commit.cmp(&b.commit).then(a.time_ns.total_cmp(&b.time_ns)));
    let median = |all: &[Point]| Point {
        time_ns: all[(all.len() - 1) / 2].time_ns.midpoint(all[all.len() / 2].time_ns),
        ..all[0]
    };
    points.chunk_by(|a, b| a.commit == b.commit).map(median).collect()
}
