//! Gathers measurements into series.

use std::collections::HashMap;

use rayon::prelude::*;
use regex::Regex;

use super::environment::{self, Change, Environment};
use crate::model::Platform;

/// Times pool only where all of this is equal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub case: String,
    pub suite: String,
    pub platform: Platform,
    pub size: Option<u64>,
    pub seed: Option<u32>,
}

/// A [`Key`] as it lies in a row.
#[derive(Clone, Copy)]
pub struct RowKey<'a> {
    pub case: &'a str,
    pub suite: &'a str,
    /// Architecture, model and partition.
    pub platform: [&'a str; 3],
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

pub struct Point {
    pub commit: u32,
    pub time_ns: f32,
    /// As [`Collector::environment`] numbers them.
    pub environment: u32,
}

#[derive(Default)]
pub struct Collector<'a> {
    filter: Option<&'a Regex>,
    /// Each case's series; `None` for a case that the filter rejects.
    by_case: HashMap<String, Option<Vec<usize>>>,
    keys: Vec<Key>,
    /// Each series' points, which must be in the order of their commits by the end.
    pub points: Vec<Vec<Point>>,
    environments: Vec<Environment>,
    environment_numbers: HashMap<Environment, u32>,
    last_environment: u32,
}

impl<'a> Collector<'a> {
    pub fn new(filter: Option<&'a Regex>) -> Self {
        Collector { filter, ..Collector::default() }
    }

    /// The number of a row's series, unless the filter rejects its case.
    pub fn series(&mut self, row: RowKey) -> Option<usize> {
        let siblings = match self.by_case.get_mut(row.case) {
            Some(known) => known,
            None => {
                let wanted = self.filter.is_none_or(|filter| filter.is_match(row.case));
                self.by_case.entry(row.case.to_owned()).or_insert(wanted.then(Vec::new))
            }
        };
        let siblings = siblings.as_mut()?;
        let is_it = |&series: &usize| {
            let Key { suite, platform: Platform { arch, model, partition }, size, seed, .. } =
                &self.keys[series];
            [arch, model, partition] == row.platform
                && (suite.as_str(), *size, *seed) == (row.suite, row.size, row.seed)
        };
        if let Some(series) = siblings.iter().copied().find(is_it) {
            return Some(series);
        }
        let [arch, model, partition] = row.platform.map(str::to_owned);
        let (case, suite) = (row.case.to_owned(), row.suite.to_owned());
        siblings.push(self.keys.len());
        self.keys.push(Key {
            case,
            suite,
            platform: Platform { arch, model, partition },
            size: row.size,
            seed: row.seed,
        });
        self.points.push(Vec::new());
        Some(self.keys.len() - 1)
    }

    /// The values are in the order of [`environment::ASPECTS`].
    pub fn environment(&mut self, values: [&str; 4]) -> u32 {
        if self.environments.get(self.last_environment as usize).is_none_or(|last| *last != values)
        {
            let entry = self.environment_numbers.entry(values.map(str::to_owned));
            self.last_environment = *entry.or_insert_with_key(|new| {
                self.environments.push(new.clone());
                self.environments.len() as u32 - 1
            });
        }
        self.last_environment
    }

    pub fn finish(self) -> Vec<Series> {
        let each =
            self.keys.into_par_iter().zip(self.points).filter(|(_, points)| !points.is_empty());
        let series = each.map(|(key, points)| {
            let environments: Vec<_> =
                points.iter().map(|point| &self.environments[point.environment as usize]).collect();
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
