//! An analysis as columns.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, HashSet},
    io, iter,
    ops::Range,
    path::Path,
    sync::Arc,
};

use polars::prelude::{Column, DataFrame, IdxCa, IdxSize, PolarsResult, StatisticsOptions};
use primfleet_model::Side;
use serde_json::json;

use super::{GROUP_RESULTS, RUN_KEY, SampleFile, Writer, draft, kernels, metrics};
use crate::{
    Analysis, Error,
    files::{Draft, KERNELS, METRICS, RESULTS, SAMPLES, VERDICTS},
    frame::column,
    model::{InvocationInfo, Measurement, RunData, RunInfo},
};

/// The columns of `results.parquet` that each of its samples repeats.
const SAMPLE_KEYS: [&str; 14] = [
    "run",
    "suite",
    "case",
    "arch",
    "model",
    "partition",
    "size",
    "seed",
    "device",
    "commit",
    "side",
    "round",
    "discarded",
    "result_row",
];
/// Samples are written in row groups of about this many, which bounds the memory that they take.
const GROUP_SAMPLES: usize = 1 << 17;
/// The commonest parameters get columns of their own. All are in the `parameters` column.
const PARAMETER_COLUMNS: usize = 200;

impl Analysis {
    /// Writes the parquet files, making `dir` if need be. None is replaced until all are on disk.
    /// The logs of failures go beside them.
    pub fn write_parquet(&self, dir: &Path) -> Result<(), Error> {
        let samples = self.data.measurements.iter().map(|m| &m.samples_ns);
        let counts = Vec::from_iter(samples.clone().map(|own| own.len() as u32));
        self.write_files(dir, &counts, samples.flatten().copied().map(Ok))
    }

    /// As [`Analysis::write_parquet`], where the measurements' samples have been moved to a file.
    pub fn write_parquet_with(&self, dir: &Path, samples: SampleFile) -> Result<(), Error> {
        let (counts, samples) = samples.read().map_err(Error::io(dir))?;
        self.write_files(dir, &counts, samples)
    }

    /// `counts` says how many of the `samples` each measurement has.
    fn write_files(
        &self,
        dir: &Path,
        counts: &[u32],
        samples: impl Iterator<Item = io::Result<f64>>,
    ) -> Result<(), Error> {
        let data = &self.data;
        let run = json!(data.info).to_string();
        let metadata = [(RUN_KEY, run.as_str())];
        let cases = case_frame(data).map_err(Error::parquet(dir))?;
        let frames = || ResultFrames::new(data, &cases, counts);
        let files = [
            draft(&dir.join(SAMPLES), &metadata, |writer| {
                write_samples(frames(), samples, writer)
            })?,
            draft(&dir.join(RESULTS), &metadata, |writer| write_results(frames(), writer))?,
            draft(&dir.join(KERNELS), &metadata, |writer| {
                writer.finish(&mut kernels::frame(&data.kernels)?)
            })?,
            draft(&dir.join(METRICS), &metadata, |writer| {
                writer.finish(&mut metrics::frame(&self.metrics, &cases)?)
            })?,
            draft(&dir.join(VERDICTS), &metadata, |writer| {
                writer.finish(&mut self.verdict_frame(&cases)?)
            })?,
        ];
        files.into_iter().try_for_each(Draft::publish)?;
        data.logs.write(dir)
    }

    fn verdict_frame(&self, cases: &DataFrame) -> PolarsResult<DataFrame> {
        let (info, rows) = (&self.data.info, &self.verdicts);
        let planned = &self.data.cases;
        cases.hstack(&[
            column("base_commit", planned, |case| info.commit(Side::Base, case.platform)),
            column("head_commit", rows, |_| info.head_commit.as_str()),
            column("verdict", rows, |row| row.verdict.name()),
            column("reason", rows, |row| row.reason.as_str()),
            column("change", rows, |row| row.change),
            column("change_low", rows, |row| row.change_low),
            column("change_high", rows, |row| row.change_high),
            column("base_ns", rows, |row| row.base_ns),
            column("head_ns", rows, |row| row.head_ns),
            column("rounds", rows, |row| row.rounds),
            column("broken_in_base", rows, |row| row.broken_in_base),
            column("in_base", planned, |case| case.in_base),
            column("in_head", planned, |case| case.in_head),
            column("resolution", planned, |case| case.policy.resolution),
            column("smallest_effect", planned, |case| case.policy.smallest_effect),
            column("max_rounds", planned, |case| case.policy.max_rounds),
            column("platform_index", planned, |case| case.platform as u32),
            column("fails_run", rows, |row| row.fails_run),
            column("base_failures", rows, |row| row.base_failures),
            column("head_failures", rows, |row| row.head_failures),
            column("waiver", rows, |row| row.waiver.as_deref()),
            column("muted", rows, |row| row.muted),
            column("renamed_from", planned, |case| case.renamed_from.as_deref()),
            column("same_code", rows, |row| row.same_code),
            column("binary", planned, |case| case.binary.as_str()),
            column("kernel_set", planned, |case| case.kernel_set),
            column("metric", rows, |row| row.metric.as_deref()),
            column("metrics_differ", rows, |row| row.metrics_differ),
            column("metric_change", rows, |row| row.metric_change),
            column("base_variant", rows, |_| variant(info, Side::Base)),
            column("head_variant", rows, |_| variant(info, Side::Head)),
        ])
    }
}

fn variant(info: &RunInfo, side: Side) -> Option<&str> {
    Some(info.variant(side)).filter(|name| !name.is_empty())
}

fn indices(indices: Vec<IdxSize>) -> IdxCa {
    IdxCa::from_vec("".into(), indices)
}

/// A row for each case, with the columns that verdicts and results share.
fn case_frame(data: &RunData) -> PolarsResult<DataFrame> {
    let (info, cases) = (&data.info, &data.cases);
    let rows: Vec<usize> = (0..cases.len()).collect();
    let mut sizes = vec![None; cases.len()];
    for measurement in data.measurements.iter().filter(|m| m.result.size > 0) {
        if measurement.side == Side::Head || sizes[measurement.case].is_none() {
            sizes[measurement.case] = Some(measurement.result.size);
        }
    }
    let columns = vec![
        column("run", cases, |_| info.run.as_str()),
        column("suite", cases, |_| info.suite.as_str()),
        column("case", cases, |case| case.case.as_str()),
        column("arch", &rows, |&row| data.platform_of(row).arch.as_str()),
        column("model", &rows, |&row| data.platform_of(row).model.as_str()),
        column("partition", &rows, |&row| data.platform_of(row).partition.as_str()),
        column("size", &sizes, |&size| info.size.or(size)),
        column("seed", cases, |_| info.seed),
        column("parameters", cases, |case| json!(case.parameters).to_string()),
        column("verdict_row", &rows, |&row| row as u32),
    ];
    DataFrame::new(cases.len(), columns)
}

/// Makes the rows of `results.parquet`, one stretch after another.
struct ResultFrames<'a> {
    data: &'a RunData,
    cases: &'a DataFrame,
    /// Of each measurement's samples.
    counts: &'a [u32],
    /// Made with the first frame, since its names depend on the other columns'.
    parameters: Option<DataFrame>,
    invocations: HashMap<*const InvocationInfo, u32>,
}

impl<'a> ResultFrames<'a> {
    fn new(data: &'a RunData, cases: &'a DataFrame, counts: &'a [u32]) -> ResultFrames<'a> {
        ResultFrames { data, cases, counts, parameters: None, invocations: HashMap::new() }
    }

    /// `range` is of the run's measurements.
    fn next(&mut self, range: Range<usize>) -> PolarsResult<DataFrame> {
        let ResultFrames { data, cases, counts, parameters, invocations } = self;
        let (info, rows) = (&data.info, &data.measurements[range.clone()]);
        let case_rows = indices(rows.iter().map(|m| m.case as IdxSize).collect());
        let timed: Vec<(&Measurement, Option<f64>)> =
            rows.iter().map(|m| (m, m.time_ns())).collect();
        let mut frame = cases.take(&case_rows)?.hstack(&[
            column("device", rows, |m| m.invocation.device.as_str()),
            column("commit", rows, |m| info.commit(m.side, data.cases[m.case].platform)),
            column("side", rows, |m| m.side.name()),
            column("round", rows, |m| m.round),
            column("discarded", rows, |m| m.discarded.as_deref()),
            column("status", rows, |m| m.result.status.name()),
            column("message", rows, |m| m.result.message.as_str()),
            column("time_ns", &timed, |&(_, time)| time),
            Column::new("samples".into(), &counts[range.clone()]),
            column("bytes_per_second", &timed, |&(m, time)| Some(m.result.bytes? * 1e9 / time?)),
            column("items_per_second", &timed, |&(m, time)| Some(m.result.items? * 1e9 / time?)),
            column("bytes", rows, |m| m.result.bytes),
            column("items", rows, |m| m.result.items),
            column("bytes_moved", rows, |m| m.result.bytes_moved),
            column("copy_bytes_per_second", rows, |m| m.copy_bytes_per_second),
            column("reported_size", rows, |m| m.result.size),
            column("protocol", rows, |m| m.result.protocol),
            column("timing_method", rows, |m| m.result.method.as_str()),
            column("code_path", rows, |m| m.result.path.as_str()),
            column("details", rows, |m| {
                serde_json::to_string(&m.result.details).unwrap_or_default()
            }),
            column("toolchain", rows, |m| info.toolchain(m.side, data.cases[m.case].platform)),
            column("driver", rows, |m| m.invocation.driver.as_str()),
            column("hostname", rows, |m| m.invocation.hostname.as_str()),
            column("started_unix_ms", rows, |m| m.invocation.started_unix_ms),
            column("ran_first", rows, |m| m.invocation.first),
            column("start_celsius", rows, |m| m.invocation.sensors.start_celsius),
            column("end_celsius", rows, |m| m.invocation.sensors.end_celsius),
            column("core_mhz", rows, |m| m.invocation.sensors.core_mhz),
            column("memory_mhz", rows, |m| m.invocation.sensors.memory_mhz),
            column("peak_watts", rows, |m| m.invocation.sensors.peak_watts),
            column("other_users", rows, |m| m.invocation.sensors.other_users),
            column("throttled", rows, |m| m.invocation.sensors.throttled),
            column("invocation", rows, |m| {
                let next = invocations.len() as u32;
                *invocations.entry(Arc::as_ptr(&m.invocation)).or_insert(next)
            }),
            Column::new("result_row".into(), Vec::from_iter(range.map(|row| row as u32))),
            column("side_variant", rows, |m| variant(info, m.side)),
        ])?;
        if info.size.is_none() {
            frame.with_column(column("size", rows, |m| {
                Some(m.result.size).filter(|&size| size > 0)
            }))?;
        }
        let parameters = match parameters {
            Some(made) => made,
            None => parameters.insert(parameter_frame(data, &frame)?),
        };
        let mut frame = frame.hstack(parameters.take(&case_rows)?.columns())?;
        frame.align_chunks();
        Ok(frame)
    }
}

fn write_results(mut frames: ResultFrames, writer: Writer) -> PolarsResult<u64> {
    let (mut writer, rows) = (writer.batched(frames.next(0..0)?.schema())?, frames.counts.len());
    for first in (0..rows).step_by(GROUP_RESULTS) {
        writer.write_batch(&frames.next(first..rows.min(first + GROUP_RESULTS))?)?;
    }
    writer.finish()
}

/// A row for each case and a column for each parameter, named unlike any column of `beside`.
fn parameter_frame(data: &RunData, beside: &DataFrame) -> PolarsResult<DataFrame> {
    let mut uses: BTreeMap<&str, usize> = BTreeMap::new();
    for key in data.cases.iter().flat_map(|case| case.parameters.keys()) {
        *uses.entry(key).or_default() += 1;
    }
    let mut keys: Vec<&str> = uses.keys().copied().collect();
    keys.sort_by_key(|key| Reverse(uses[key]));
    keys.truncate(PARAMETER_COLUMNS);
    keys.sort_unstable();

    // DuckDB does not tell names apart by case.
    let mut taken: HashSet<String> =
        beside.columns().iter().map(|column| column.name().to_lowercase()).collect();
    let columns = keys.into_iter().map(|key| {
        let mut name = key.to_owned();
        while name.is_empty() || !taken.insert(name.to_lowercase()) {
            name.insert_str(0, "parameter_");
        }
        column(&name, &data.cases, |case| case.parameters.get(key).map(String::as_str))
    });
    DataFrame::new(data.cases.len(), columns.collect())
}

fn write_samples(
    mut frames: ResultFrames,
    mut samples: impl Iterator<Item = io::Result<f64>>,
    writer: Writer,
) -> PolarsResult<u64> {
    let counts = frames.counts;
    let mut group = |range: Range<usize>| {
        let own = counts[range.clone()].iter().zip(0..);
        let rows =
            Vec::from_iter(own.flat_map(|(&count, row)| iter::repeat_n(row, count as usize)));
        let times = samples.by_ref().take(rows.len()).collect::<io::Result<Vec<f64>>>()?;
        let keys = frames.next(range)?.select(SAMPLE_KEYS)?;
        let mut frame =
            keys.take(&indices(rows))?.hstack(&[Column::new("time_ns".into(), times)])?;
        frame.align_chunks();
        PolarsResult::Ok(frame)
    };
    // Rows are not sorted by case, so statistics would cost time and let a query skip little.
    let writer = writer.with_statistics(StatisticsOptions::empty());
    let mut writer = writer.batched(group(0..0)?.schema())?;
    let (mut first, mut in_group) = (0, 0);
    for (row, &count) in counts.iter().enumerate() {
        in_group += (count as usize).max(GROUP_SAMPLES / GROUP_RESULTS);
        if in_group >= GROUP_SAMPLES || row + 1 == counts.len() {
            writer.write_batch(&group(first..row + 1)?)?;
            (first, in_group) = (row + 1, 0);
        }
    }
    writer.finish()
}
