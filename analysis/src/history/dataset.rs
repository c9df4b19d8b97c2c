//! Every run of a coordinator as one hive-partitioned parquet dataset:
//! `suite=NAME/run=ID/{samples,results,verdicts,times}.parquet`.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use polars::prelude::*;
use primfleet_model::{
    Culprit, Renames,
    format::{count, list, one_line, short_commit},
};
use rayon::prelude::*;
use regex::Regex;

use super::{
    Exclusion, History,
    blame::Culprits,
    environment::ASPECTS,
    series::{self, Environments, Key, Point, usable},
    times::{Contents, times},
};
use crate::{
    Analysis, Error,
    parquet::{self, write_frame},
};

/// A row for each case, platform and side: all that history needs of a run.
pub(super) const TIMES: &str = "times.parquet";
/// Holds the file's [`Contents`] as JSON.
const CONTENTS_KEY: &str = "primfleet.times";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// Files are decoded this many at a time, which bounds the memory that they take.
const BATCH: usize = 32;
/// A note names this many of the commits that are left out, those measured last.
const NAMED: usize = 3;

#[derive(Clone, Debug)]
pub struct Dataset {
    root: PathBuf,
}

pub struct RunDir {
    pub suite: String,
    pub run: String,
    pub path: PathBuf,
}

struct Stored {
    run: String,
    path: PathBuf,
    contents: Contents,
    exclusion: Option<Exclusion>,
}

impl Dataset {
    /// Makes the folder if need be.
    pub fn open(root: &Path) -> Result<Dataset, Error> {
        fs::create_dir_all(root).map_err(|cause| Error::Io { path: root.into(), cause })?;
        Ok(Dataset { root: root.into() })
    }

    /// Where a run's parquet files and reports belong. Deleting the folder forgets the run;
    /// deleting `samples.parquet` in it changes neither verdicts nor history.
    pub fn run_dir(&self, suite: &str, run: &str) -> PathBuf {
        self.suite_dir(suite).join(format!("run={}", utf8_percent_encode(run, ESCAPED)))
    }

    /// The folders of all suites' runs, finished or not.
    pub fn run_dirs(&self) -> Result<Vec<RunDir>, Error> {
        let mut all = Vec::new();
        for (suite, folder) in partitions(&self.root, "suite=")? {
            let runs = partitions(&folder, "run=")?.into_iter();
            all.extend(runs.map(|(run, path)| RunDir { suite: suite.clone(), run, path }));
        }
        Ok(all)
    }

    /// Where a coordinator records the highest numbers that it has given out.
    pub fn numbers_file(&self) -> PathBuf {
        self.root.join("numbers.json")
    }

    fn suite_dir(&self, suite: &str) -> PathBuf {
        self.root.join(format!("suite={}", utf8_percent_encode(suite, ESCAPED)))
    }

    /// Enters both sides of a run or an import in its suite's history, in place of any earlier
    /// entry for that run.
    pub fn add(&self, analysis: &Analysis) -> Result<(), Error> {
        let info = &analysis.data.info;
        if info.suite.is_empty() || info.run.is_empty() {
            return Err(Error::Input(
                "only a run with a name and a suite can join the history".into(),
            ));
        }
        let path = self.run_dir(&info.suite, &info.run).join(TIMES);
        let (mut frame, contents) = times(analysis).map_err(Error::parquet(&path))?;
        write_frame(&path, &mut frame, &[(CONTENTS_KEY, &serde_json::json!(contents).to_string())])
    }

    /// The commits at which the suite has times, sorted by name.
    pub fn commits(&self, suite: &str) -> Result<Vec<String>, Error> {
        let sides = self.runs(suite)?.0.into_iter().flat_map(|run| run.contents.sides);
        let commits: BTreeSet<String> =
            sides.filter(|(_, rows)| *rows > 0).map(|(commit, _)| commit).collect();
        Ok(commits.into_iter().collect())
    }

    /// The history over `order`, oldest commit first. Other commits are left out.
    ///
    /// A commit that was measured more than once has the time of its first run as head, or else of
    /// its first as base. Later runs were made with later drivers, and would be out of order.
    pub fn history(
        &self,
        suite: &str,
        order: &[String],
        filter: Option<&Regex>,
        renames: &Renames,
    ) -> Result<History, Error> {
        self.history_with_culprits(suite, order, filter, renames, &[])
    }

    /// As [`Dataset::history`]. A step at which a bisection found one of `culprits` names it.
    pub fn history_with_culprits(
        &self,
        suite: &str,
        order: &[String],
        filter: Option<&Regex>,
        renames: &Renames,
        culprits: &[Culprit],
    ) -> Result<History, Error> {
        let places: HashMap<&str, u32> = order.iter().map(String::as_str).zip(0..).collect();
        let (mut runs, mut damaged) = self.runs(suite)?;
        runs.sort_by(|a, b| {
            (a.contents.started_unix_ms, &a.path).cmp(&(b.contents.started_unix_ms, &b.path))
        });
        let mut notes = left_out(&runs, &places);
        runs.retain(|run| run.exclusion.is_none());
        let mut sides: Vec<(u32, usize, &Stored)> = Vec::new();
        for run in &runs {
            let each = run.contents.sides.iter().enumerate().filter(|(_, (_, rows))| *rows > 0);
            sides.extend(each.filter_map(|(side, (commit, _))| {
                Some((*places.get(commit.as_str())?, side, run))
            }));
        }
        sides.sort_by_key(|&(commit, side, _)| (commit, side));

        let (mut groups, mut environments) = (BTreeMap::new(), Environments::default());
        let read = |batch: Option<&[(u32, usize, &Stored)]>| {
            let sides = batch.unwrap_or_default().par_iter();
            let read = |&(commit, side, run): &(u32, usize, &Stored)| {
                run.read(side)
                    .map(|frame| (commit, frame))
                    .map_err(|error| unreadable(&run.run, &error))
            };
            sides.map(read).collect()
        };
        // Much of the grouping takes one core, so the next batch is read meanwhile.
        let mut batches = sides.chunks(BATCH);
        let mut next: Vec<Result<_, String>> = read(batches.next());
        while !next.is_empty() {
            let frames =
                next.into_iter().filter_map(|it| it.map_err(|note| damaged.insert(note)).ok());
            let frames = Vec::from_iter(frames);
            let add = || add_points(frames, &mut environments, &mut groups);
            let added;
            (added, next) = rayon::join(add, || read(batches.next()));
            added.map_err(Error::parquet(&self.suite_dir(suite)))?;
        }
        notes.extend(damaged);
        series::follow_renames(&mut groups, renames);
        groups.retain(|key, _| filter.is_none_or(|filter| filter.is_match(&key.case)));
        let (series, culprits) =
            (environments.series(groups), Culprits::new(culprits, &places, renames));
        let mut history = History::new(suite.to_owned(), order.to_vec(), series, notes, culprits);
        for of_commit in sides.chunk_by(|a, b| a.0 == b.0) {
            let largest = of_commit
                .iter()
                .min_by_key(|(_, side, run)| (*side, Reverse(run.contents.sides[*side].1)));
            history.runs.extend(
                largest.map(|&(commit, _, run)| (order[commit as usize].clone(), run.run.clone())),
            );
        }
        Ok(history)
    }

    /// Also returns a note for each run whose files are damaged.
    fn runs(&self, suite: &str) -> Result<(Vec<Stored>, BTreeSet<String>), Error> {
        let folders = partitions(&self.suite_dir(suite), "run=")?.into_par_iter();
        // A run that is still being written has a folder but no times.
        let opened = folders.filter(|(_, folder)| folder.join(TIMES).exists());
        let opened: Vec<_> =
            opened.map(|(run, folder)| (Stored::open(&run, &folder), run)).collect();
        let (mut runs, mut notes) = (Vec::new(), BTreeSet::new());
        for (stored, run) in opened {
            match stored {
                Ok(stored) => runs.push(stored),
                Err(error @ Error::NewerFormat { .. }) => return Err(error),
                Err(error) => drop(notes.insert(unreadable(&run, &error))),
            }
        }
        Ok((runs, notes))
    }
}

/// The folders in `dir` whose names are `key` and a value, each with that value.
fn partitions(dir: &Path, key: &str) -> Result<Vec<(String, PathBuf)>, Error> {
    let paths = fs::read_dir(dir).and_then(|entries| entries.map(|it| Ok(it?.path())).collect());
    let paths: Vec<PathBuf> = match paths {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Vec::new(),
        paths => paths.map_err(Error::io(dir))?,
    };
    let named = paths.into_iter().filter(|path| path.is_dir()).filter_map(|path| {
        let value = path.file_name()?.to_str()?.strip_prefix(key)?;
        let value = percent_decode_str(value).decode_utf8_lossy().into_owned();
        Some((value, path))
    });
    Ok(named.collect())
}

fn unreadable(run: &str, error: &Error) -> String {
    one_line(&format!("Left out run {run}, which cannot be read: {error}"))
}

/// A note for each kind of stored time that a history over `places` does not use. `runs` are oldest first.
fn left_out(runs: &[Stored], places: &HashMap<&str, u32>) -> Vec<String> {
    let counted = || runs.iter().filter(|run| run.exclusion.is_none());
    let mut seen = BTreeSet::new();
    let off_branch: Vec<&str> = (counted().rev().flat_map(|run| &run.contents.sides))
        .filter(|&(commit, rows)| {
            *rows > 0 && !places.contains_key(commit.as_str()) && seen.insert(commit)
        })
        .map(|(commit, _)| short_commit(commit))
        .collect();
    let mut notes = Vec::new();
    if !off_branch.is_empty() {
        let mut named = Vec::from_iter(off_branch.iter().take(NAMED).map(ToString::to_string));
        if off_branch.len() > NAMED {
            named.push(format!("{} more", off_branch.len() - NAMED));
        }
        notes.push(format!(
            "Left out {} not among the branch's first parents, as inside a merge, on another branch or before a force push: {}.",
            count(off_branch.len(), "measured commit"),
            list(&named, "and")
        ));
    }
    let variants = counted().filter(|run| run.contents.has_variant).count();
    if variants > 0 {
        notes.push(format!("Left out the times of a variant in {}.", count(variants, "run")));
    }
    notes.extend(runs.iter().filter_map(|run| run.exclusion.as_ref()).map(Exclusion::note));
    notes
}

impl Stored {
    fn open(run: &str, folder: &Path) -> Result<Stored, Error> {
        let path = folder.join(TIMES);
        let (_, json) = parquet::open(&path, CONTENTS_KEY)?;
        let contents = serde_json::from_str(&json).map_err(|cause| {
            Error::Input(format!("{} has a damaged {CONTENTS_KEY}: {cause}", path.display()))
        })?;
        Ok(Stored { run: run.to_owned(), path, contents, exclusion: Exclusion::read(folder)? })
    }

    fn read(&self, side: usize) -> Result<DataFrame, Error> {
        let rows = self.contents.sides.each_ref().map(|(_, rows)| *rows);
        let wanted = series::KEY_COLUMNS.iter().chain(&ASPECTS).chain(&["time_ns"]);
        (parquet::open(&self.path, CONTENTS_KEY)?.0)
            .read_parallel(ParallelStrategy::None)
            .with_columns(Some(wanted.map(|&name| name.to_owned()).collect()))
            .with_slice(Some((rows[..side].iter().sum(), rows[side])))
            .finish()
            .map_err(Error::parquet(&self.path))
    }
}

/// Each frame comes with the number of its commit. A series keeps its first point at a commit.
fn add_points(
    frames: Vec<(u32, DataFrame)>,
    environments: &mut Environments,
    groups: &mut BTreeMap<Key, Vec<Point>>,
) -> PolarsResult<()> {
    if frames.is_empty() {
        return Ok(());
    }
    let mut points = Vec::new();
    for (commit, frame) in &frames {
        let texts = ASPECTS.iter().map(|name| Ok(frame.column(name)?.str()?.iter()));
        let mut texts = texts.collect::<PolarsResult<Vec<_>>>()?;
        for time in frame.column("time_ns")?.f64()?.iter() {
            let values = std::array::from_fn(|at| texts[at].next().flatten().unwrap_or_default());
            let time_ns = time.and_then(usable).unwrap_or(f32::NAN);
            points.push(Point {
                commit: *commit,
                time_ns,
                environment: environments.number(values),
            });
        }
    }
    let frames: Vec<LazyFrame> = frames.into_iter().map(|(_, frame)| frame.lazy()).collect();
    series::group(concat(frames, UnionArgs::default())?, &points, groups)?;
    for points in groups.values_mut() {
        points.retain(|point| !point.time_ns.is_nan());
        points.dedup_by_key(|point| point.commit);
    }
    Ok(())
}
