//! Each case's time across commits, with its steps and its drift. `docs/history.md` has the method.

mod blame;
mod dataset;
mod detect;
mod environment;
mod events;
mod exclusion;
mod file;
mod html;
mod output;
mod series;
mod times;

use std::{
    collections::{BTreeSet, HashMap},
    path::Path,
};

pub use blame::CommitInfo;
pub use dataset::{Dataset, RunDir};
pub use exclusion::Exclusion;

use crate::Error;
use blame::Culprits;
use events::{Drift, Event};
use primfleet_model::format::{self};
use series::Series;

/// Series of times, and what was found in them.
pub struct History {
    /// The suite, or the file's name.
    title: String,
    /// Those at which something was measured, oldest first.
    commits: Vec<String>,
    series: Vec<Series>,
    /// One for each series.
    shapes: Vec<detect::Shape>,
    /// Oldest first.
    events: Vec<Event>,
    drifts: Vec<Drift>,
    /// For each series, what tells it from the same case's others: its platform, size and seed.
    labels: Vec<String>,
    /// What the reader should know of the input.
    notes: Vec<String>,
    culprits: Culprits,
    /// The rest is empty for a table. By commit, the run that measured most of its cases.
    runs: HashMap<String, String>,
    infos: HashMap<String, CommitInfo>,
    /// By the two measured commits around a step, those between them that change the source.
    candidates: HashMap<(String, String), Vec<String>>,
    pages: BTreeSet<String>,
}

impl History {
    /// Reads CSV, gzipped or not, or parquet, with the columns `case`, `commit` and `time_ns`,
    /// oldest commit first.
    pub fn from_file(path: &Path, filter: Option<&regex::Regex>) -> Result<History, Error> {
        file::read(path, filter)
    }

    /// Whether nothing was measured.
    pub fn is_empty(&self) -> bool {
        self.series.is_empty()
    }

    fn new(
        title: String,
        commits: Vec<String>,
        mut series: Vec<Series>,
        notes: Vec<String>,
        culprits: Culprits,
    ) -> History {
        series.sort_by(|a, b| a.key.cmp(&b.key));
        let blamed: Vec<_> = series.iter().map(|series| culprits.points(series)).collect();
        let commits = measured(commits, &mut series);
        let points = series.iter().zip(&blamed).map(|(series, blamed)| detect::Points {
            commits: &series.commits,
            times: &series.times,
            suspects: series
                .changes
                .iter()
                .map(|change| change.point)
                .chain(blamed.iter().map(|&(point, _)| point))
                .collect(),
        });
        let shapes = detect::shapes(&points.collect::<Vec<_>>());
        let (events, drifts) = (events::events(&series, &shapes, &blamed), events::drifts(&shapes));
        History {
            title,
            commits,
            labels: labels(&series),
            series,
            shapes,
            events,
            drifts,
            notes,
            culprits,
            runs: HashMap::new(),
            infos: HashMap::new(),
            candidates: HashMap::new(),
            pages: BTreeSet::new(),
        }
    }

    /// The commit of a point of a series.
    fn commit(&self, series: usize, point: usize) -> &str {
        &self.commits[self.series[series].commits[point] as usize]
    }
}

/// Leaves out the commits at which nothing was measured, and numbers the rest anew.
fn measured(commits: Vec<String>, series: &mut [Series]) -> Vec<String> {
    let mut used = vec![false; commits.len()];
    series
        .iter()
        .flat_map(|series| &series.commits)
        .for_each(|&commit| used[commit as usize] = true);
    let numbers: Vec<u32> = used
        .iter()
        .scan(0, |next, &used| Some(std::mem::replace(next, *next + u32::from(used))))
        .collect();
    series
        .iter_mut()
        .flat_map(|series| &mut series.commits)
        .for_each(|commit| *commit = numbers[*commit as usize]);
    commits.into_iter().zip(used).filter_map(|(commit, used)| used.then_some(commit)).collect()
}

fn labels(series: &[Series]) -> Vec<String> {
    let platforms: BTreeSet<_> = series.iter().map(|series| &series.key.platform).collect();
    let of_one_case = series.chunk_by(|a, b| a.key.case == b.key.case);
    let labels =
        of_one_case.flat_map(|all| all.iter().map(move |one| (&one.key, all))).map(|(key, all)| {
            let differs = |same: fn(&series::Key, &series::Key) -> bool| {
                all.iter().any(|other| !same(key, &other.key))
            };
            let parts = [
                Some(key.suite.clone()).filter(|_| differs(|a, b| a.suite == b.suite)),
                Some(key.platform.label(platforms.iter().copied())),
                key.size.filter(|_| differs(|a, b| a.size == b.size)).map(format::size),
                key.seed
                    .filter(|_| differs(|a, b| a.seed == b.seed))
                    .map(|seed| format!("seed {seed}")),
            ];
            parts
                .into_iter()
                .flatten()
                .filter(|part| !part.is_empty())
                .collect::<Vec<_>>()
                .join(" ")
        });
    labels.collect()
}
