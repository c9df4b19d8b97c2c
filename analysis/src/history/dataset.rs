//! Every run of a coordinator as one hive-partitioned parquet dataset:
//! `suite=NAME/run=ID/{samples,results,verdicts,times}.parquet`.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fs::{self, File},
    io::ErrorKind,
    path::{Path, PathBuf},
};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use polars::prelude::*;
use primfleet_proto::Side;
use rayon::prelude::*;
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::{
    History,
    series::{Collector, Point, RowKey, usable},
};
use crate::{Analysis, Error, FORMAT_VERSION, model::Measurement, parquet::write_frame};

/// A row for each case, platform and side: all that history needs of a run.
const TIMES: &str = "times.parquet";
/// Holds the file's [`Contents`] as JSON.
const CONTENTS_KEY: &str = "primfleet.times";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// Files are decoded this many at a time, which bounds the memory that they take.
const BATCH: usize = 16;

#[derive(Clone, Debug)]
pub struct Dataset {
    root: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Contents {
    started_unix_ms: u64,
    /// Head's commit and number of rows, then base's. The rows are in that order.
    sides: [(String, usize); 2],
}

struct Stored {
    path: PathBuf,
    contents: Contents,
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
        let (mut frame, contents) = times(analysis).map_err(parquet_error(&path))?;
        write_frame(&path, &mut frame, &[(CONTENTS_KEY, &serde_json::json!(contents).to_string())])
    }

    /// The commits at which the suite has times, sorted by name.
    pub fn commits(&self, suite: &str) -> Result<Vec<String>, Error> {
        let sides = self.runs(suite)?.into_iter().flat_map(|run| run.contents.sides);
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
    ) -> Result<History, Error> {
        let places: HashMap<&str, u32> = order.iter().map(String::as_str).zip(0..).collect();
        let runs = self.runs(suite)?;
        let mut sides: Vec<(u32, usize, &Stored)> = Vec::new();
        for run in &runs {
            let each = run.contents.sides.iter().enumerate().filter(|(_, (_, rows))| *rows > 0);
            sides.extend(each.filter_map(|(side, (commit, _))| {
                Some((*places.get(commit.as_str())?, side, run))
            }));
        }
        sides.sort_by_key(|&(commit, side, run)| {
            (commit, side, run.contents.started_unix_ms, &run.path)
        });

        let mut collector = Collector::new(filter);
        for batch in sides.chunks(BATCH) {
            let frames: Vec<DataFrame> =
                batch.par_iter().map(|(_, side, run)| run.read(*side)).collect::<Result<_, _>>()?;
            for (frame, (commit, _, run)) in frames.iter().zip(batch) {
                collect(&mut collector, frame, suite, *commit).map_err(parquet_error(&run.path))?;
            }
        }
        Ok(History::new(suite.to_owned(), order.to_vec(), collector.finish(), Vec::new()))
    }

    fn runs(&self, suite: &str) -> Result<Vec<Stored>, Error> {
        let dir = self.suite_dir(suite);
        let paths = fs::read_dir(&dir)
            .and_then(|entries| entries.map(|entry| Ok(entry?.path().join(TIMES))).collect());
        let paths: Vec<PathBuf> = match paths {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Vec::new(),
            paths => paths.map_err(|cause| Error::Io { path: dir, cause })?,
        };
        // A run that is still being written has a folder but no times.
        paths.into_par_iter().filter(|path| path.exists()).map(Stored::open).collect()
    }
}

impl Stored {
    fn open(path: PathBuf) -> Result<Stored, Error> {
        let mut reader = reader(&path)?;
        let metadata = reader.get_metadata().map_err(parquet_error(&path))?.key_value_metadata();
        let value = |key| metadata.iter().flatten().find(|pair| pair.key == key)?.value.as_deref();
        let version = value(crate::parquet::VERSION_KEY).and_then(|version| version.parse().ok());
        if let Some(found) = version.filter(|&found| found > FORMAT_VERSION) {
            return Err(Error::NewerFormat { path, found });
        }
        match value(CONTENTS_KEY).and_then(|json| serde_json::from_str(json).ok()) {
            Some(contents) => Ok(Stored { path, contents }),
            None => Err(Error::Input(format!(
                "{} is not as primfleet wrote it: its metadata lacks {CONTENTS_KEY}",
                path.display()
            ))),
        }
    }

    fn read(&self, side: usize) -> Result<DataFrame, Error> {
        let rows = self.contents.sides.each_ref().map(|(_, rows)| *rows);
        let reader = reader(&self.path)?.read_parallel(ParallelStrategy::None).set_rechunk(true);
        reader
            .with_slice(Some((rows[..side].iter().sum(), rows[side])))
            .finish()
            .map_err(parquet_error(&self.path))
    }
}

fn reader(path: &Path) -> Result<ParquetReader<File>, Error> {
    File::open(path).map(ParquetReader::new).map_err(|cause| Error::Io { path: path.into(), cause })
}

fn parquet_error(path: &Path) -> impl Fn(PolarsError) -> Error {
    move |cause| Error::Parquet { path: path.into(), cause }
}

fn collect(
    collector: &mut Collector,
    frame: &DataFrame,
    suite: &str,
    commit: u32,
) -> PolarsResult<()> {
    let texts = |name| -> PolarsResult<Vec<&str>> {
        Ok(frame.column(name)?.str()?.iter().map(Option::unwrap_or_default).collect())
    };
    let (cases, platform) =
        (texts("case")?, [texts("arch")?, texts("model")?, texts("partition")?]);
    let environment =
        [texts("driver")?, texts("toolchain")?, texts("timing_method")?, texts("device")?];
    let inputs = frame.column("size")?.u64()?.iter().zip(frame.column("seed")?.u32()?.iter());
    for (row, ((size, seed), time)) in
        inputs.zip(frame.column("time_ns")?.f64()?.iter()).enumerate()
    {
        let key = RowKey {
            case: cases[row],
            suite,
            platform: platform.each_ref().map(|column| column[row]),
            size,
            seed,
        };
        let (Some(series), Some(time_ns)) = (collector.series(key), time.and_then(usable)) else {
            continue;
        };
        if collector.points[series].last().is_none_or(|last| last.commit != commit) {
            let environment =
                collector.environment(environment.each_ref().map(|column| column[row]));
            collector.points[series].push(Point { commit, time_ns, environment });
        }
    }
    Ok(())
}

/// One side of one case.
struct Timed<'a> {
    case: usize,
    commit: &'a str,
    side: &'static str,
    time_ns: f64,
    invocations: u32,
    /// One from the device that measured it most often.
    typical: &'a Measurement,
}

fn times(analysis: &Analysis) -> PolarsResult<(DataFrame, Contents)> {
    let (data, info) = (&analysis.data, &analysis.data.info);
    let by_case = data.measurements_by_case();
    let mut rows = Vec::new();
    let sides = [(Side::Head, "head", &info.head_commit), (Side::Base, "base", &info.base_commit)];
    let sides = sides.map(|(side, name, commit)| {
        let before = rows.len();
        for (case, verdict) in analysis.verdicts.iter().enumerate().filter(|_| !commit.is_empty()) {
            let counted =
                by_case[case].iter().filter(|each| each.side == side && each.discarded.is_none());
            let mut by_device = BTreeMap::<&str, Vec<&Measurement>>::new();
            for each in counted.filter(|each| each.time_ns().is_some()) {
                by_device.entry(&each.invocation.device).or_default().push(each);
            }
            let time_ns = if side == Side::Head { verdict.head_ns } else { verdict.base_ns };
            if let Some((time_ns, most)) =
                time_ns.zip(by_device.values().max_by_key(|all| all.len()))
            {
                let invocations = by_device.values().map(Vec::len).sum::<usize>() as u32;
                rows.push(Timed {
                    case,
                    commit,
                    side: name,
                    time_ns,
                    invocations,
                    typical: most[0],
                });
            }
        }
        (commit.clone(), rows.len() - before)
    });

    fn column<'a, T>(rows: &'a [Timed], of: impl Fn(&'a Timed) -> T) -> Vec<T> {
        rows.iter().map(of).collect()
    }
    let frame = df! {
        "run" => column(&rows, |_| info.run.as_str()),
        "suite" => column(&rows, |_| info.suite.as_str()),
        "case" => column(&rows, |row| data.cases[row.case].case.as_str()),
        "arch" => column(&rows, |row| data.platform_of(row.case).arch.as_str()),
        "model" => column(&rows, |row| data.platform_of(row.case).model.as_str()),
        "partition" => column(&rows, |row| data.platform_of(row.case).partition.as_str()),
        "size" => column(&rows, |row| info.size.or(Some(row.typical.result.size).filter(|&size| size > 0))),
        "seed" => column(&rows, |_| info.seed),
        "commit" => column(&rows, |row| row.commit),
        "side" => column(&rows, |row| row.side),
        "time_ns" => column(&rows, |row| row.time_ns),
        "invocations" => column(&rows, |row| row.invocations),
        "driver" => column(&rows, |row| row.typical.invocation.driver.as_str()),
        "toolchain" => column(&rows, |row| info.platforms[data.cases[row.case].platform].toolchain.as_str()),
        "timing_method" => column(&rows, |row| row.typical.result.method.as_str()),
        "device" => column(&rows, |row| row.typical.invocation.device.as_str()),
        "started_unix_ms" => column(&rows, |_| info.started_unix_ms),
    }?;
    Ok((frame, Contents { started_unix_ms: info.started_unix_ms, sides }))
}
