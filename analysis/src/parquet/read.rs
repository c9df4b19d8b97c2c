//! An analysis from its columns.

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
    sync::Arc,
};

use polars::prelude::{DataFrame, PolarsError, PolarsResult, SerReader};
use primfleet_proto::{CaseResult, Sensors, Side, Status};

use super::{GROUP_RESULTS, RUN_KEY, kernels, metrics};
use crate::{
    Analysis, Error, FailureLogs, Verdict, VerdictRow,
    files::{KERNELS, METRICS, RESULTS, SAMPLES, VERDICTS},
    frame::columns,
    model::{InvocationInfo, Measurement, MeasurementList, PlannedCase, Policy, RunData, RunInfo},
};

impl Analysis {
    /// Reads what [`Analysis::write_parquet`] wrote, with the verdicts as they were stored.
    /// Without `samples.parquet`, it does as [`Analysis::read_results`].
    pub fn read_parquet(dir: &Path) -> Result<Analysis, Error> {
        read(dir, dir.join(SAMPLES).exists())
    }

    /// Reads all but the samples: each invocation's time stands in as its only sample.
    pub fn read_results(dir: &Path) -> Result<Analysis, Error> {
        read(dir, false)
    }

    /// Reads the verdicts, the kernels and the logs of failures, and no measurement or metric.
    pub fn read_verdicts(dir: &Path) -> Result<Analysis, Error> {
        without_measurements(dir, &Stored::open(dir.join(VERDICTS), None, None)?)
    }
}

fn without_measurements(dir: &Path, verdict_file: &Stored) -> Result<Analysis, Error> {
    let info: RunInfo = serde_json::from_str(&verdict_file.run).map_err(|cause| {
        Error::parquet(&verdict_file.path)(damaged(format!("{RUN_KEY}: {cause}")))
    })?;
    let cases = verdict_file.parse(|frame| cases(frame, info.platforms.len()))?;
    let kernels = verdict_file.parse_neighbour(KERNELS, kernels::rows)?;
    let logs = FailureLogs::read(dir)?;
    let data = RunData { info, cases, measurements: Vec::new(), logs, kernels };
    Ok(Analysis { data, verdicts: verdict_file.parse(verdicts)?, metrics: Vec::new() })
}

fn read(dir: &Path, with_samples: bool) -> Result<Analysis, Error> {
    let verdict_file = Stored::open(dir.join(VERDICTS), None, None)?;
    let mut analysis = without_measurements(dir, &verdict_file)?;
    let cases = analysis.data.cases.len();
    analysis.metrics =
        verdict_file.parse_neighbour(METRICS, |frame| metrics::rows(frame, cases))?;
    let (mut measurements, mut seen) = (MeasurementList::default(), HashMap::new());
    loop {
        let group =
            verdict_file.neighbour(RESULTS, None, Some((measurements.all.len(), GROUP_RESULTS)))?;
        let read = group.parse(|frame| results(frame, cases, &mut seen))?;
        read.into_iter().for_each(|measurement| measurements.push(measurement));
        if measurements.all.len() >= group.rows || group.frame.height() == 0 {
            break;
        }
    }
    let mut measurements = measurements.all;
    if with_samples {
        verdict_file
            .neighbour(SAMPLES, Some(&["result_row", "time_ns"]), None)?
            .parse(|frame| fill_samples(frame, &mut measurements))?;
    }
    if verdict_file.frame.column("head_failures").is_err() {
        for measurement in &measurements {
            let row = &mut analysis.verdicts[measurement.case];
            let is_base = measurement.side == Side::Base;
            let failures = if is_base { &mut row.base_failures } else { &mut row.head_failures };
            *failures += measurement.tally().failures;
        }
    }
    analysis.data.measurements = measurements;
    Ok(analysis)
}

struct Stored {
    path: PathBuf,
    run: String,
    /// In the whole file.
    rows: usize,
    frame: DataFrame,
}

impl Stored {
    /// `slice` is a first row and a count.
    fn open(
        path: PathBuf,
        columns: Option<&[&str]>,
        slice: Option<(usize, usize)>,
    ) -> Result<Stored, Error> {
        let (mut reader, run) = super::open(&path, RUN_KEY)?;
        let columns = columns.map(|names| names.iter().map(|&name| name.into()).collect());
        let rows = reader.num_rows().map_err(Error::parquet(&path))?;
        let frame = reader
            .with_slice(slice)
            .with_columns(columns)
            .set_rechunk(true)
            .finish()
            .map_err(Error::parquet(&path))?;
        Ok(Stored { path, run, rows, frame })
    }

    /// Another file of the same run.
    fn neighbour(
        &self,
        name: &str,
        columns: Option<&[&str]>,
        slice: Option<(usize, usize)>,
    ) -> Result<Stored, Error> {
        let file = Stored::open(self.path.with_file_name(name), columns, slice)?;
        if file.run != self.run {
            let (file, own) = (file.path.display(), self.path.display());
            return Err(Error::Input(format!("{file} and {own} are of different runs")));
        }
        Ok(file)
    }

    /// For a file that a run may lack.
    fn parse_neighbour<T>(
        &self,
        name: &str,
        parse: impl FnOnce(&DataFrame) -> PolarsResult<Vec<T>>,
    ) -> Result<Vec<T>, Error> {
        if !self.path.with_file_name(name).exists() {
            return Ok(Vec::new());
        }
        self.neighbour(name, None, None)?.parse(parse)
    }

    fn parse<T>(&self, parse: impl FnOnce(&DataFrame) -> PolarsResult<T>) -> Result<T, Error> {
        parse(&self.frame).map_err(Error::parquet(&self.path))
    }
}

pub(super) fn damaged(message: String) -> PolarsError {
    PolarsError::ComputeError(message.into())
}

/// As `columns!`, for those that the files of earlier releases lack.
macro_rules! added_columns {
    ($frame:expr; $($kind:ident: $($name:ident),+;)+) => {$($(
        let $name = $frame.column(stringify!($name)).ok().map(|it| it.$kind()).transpose()?;
    )+)+};
}

pub(super) fn text(value: Option<&str>) -> String {
    value.unwrap_or_default().into()
}

fn map(json: Option<&str>) -> PolarsResult<BTreeMap<String, String>> {
    serde_json::from_str(json.unwrap_or("{}"))
        .map_err(|cause| damaged(format!("a JSON column: {cause}")))
}

pub(super) fn index(name: &str, value: Option<u32>, count: usize) -> PolarsResult<usize> {
    let index = value.map(|value| value as usize).filter(|&index| index < count);
    index.ok_or_else(|| damaged(format!("a `{name}` refers to nothing")))
}

fn cases(frame: &DataFrame, platforms: usize) -> PolarsResult<Vec<PlannedCase>> {
    columns! { frame;
        str: case, parameters;
        u32: platform_index, max_rounds;
        f64: resolution, smallest_effect;
        bool: in_base, in_head;
    }
    added_columns! { frame; str: renamed_from, binary; u32: kernel_set; bool: same_code; }
    let planned = |row| {
        Ok(PlannedCase {
            case: text(case.get(row)),
            platform: index("platform_index", platform_index.get(row), platforms)?,
            parameters: map(parameters.get(row))?.into(),
            in_base: in_base.get(row).unwrap_or_default(),
            in_head: in_head.get(row).unwrap_or_default(),
            policy: Policy {
                resolution: resolution.get(row).unwrap_or_default(),
                smallest_effect: smallest_effect.get(row).unwrap_or_default(),
                max_rounds: max_rounds.get(row),
            },
            renamed_from: renamed_from.and_then(|column| column.get(row)).map(String::from),
            binary: text(binary.and_then(|column| column.get(row))),
            same_code: same_code.and_then(|column| column.get(row)).unwrap_or_default(),
            kernel_set: kernel_set.and_then(|column| column.get(row)),
        })
    };
    (0..frame.height()).map(planned).collect()
}

fn verdicts(frame: &DataFrame) -> PolarsResult<Vec<VerdictRow>> {
    columns! { frame;
        str: verdict, reason;
        u32: rounds;
        f64: change, change_low, change_high, base_ns, head_ns;
        bool: broken_in_base;
    }
    added_columns! { frame;
        str: waiver, metric;
        f64: metric_change;
        u32: base_failures, head_failures;
        bool: fails_run, muted, same_code, metrics_differ;
    }
    let stored = |row| {
        let name = verdict.get(row).unwrap_or_default();
        let mut stored = VerdictRow {
            case: row,
            verdict: Verdict::from_name(name)
                .ok_or_else(|| damaged(format!("unknown verdict `{name}`")))?,
            reason: text(reason.get(row)),
            change: change.get(row),
            change_low: change_low.get(row),
            change_high: change_high.get(row),
            base_ns: base_ns.get(row),
            head_ns: head_ns.get(row),
            rounds: rounds.get(row).unwrap_or_default(),
            broken_in_base: broken_in_base.get(row).unwrap_or_default(),
            fails_run: false,
            base_failures: base_failures.and_then(|column| column.get(row)).unwrap_or_default(),
            head_failures: head_failures.and_then(|column| column.get(row)).unwrap_or_default(),
            waiver: waiver.and_then(|column| column.get(row)).map(String::from),
            muted: muted.and_then(|column| column.get(row)).unwrap_or_default(),
            same_code: same_code.and_then(|column| column.get(row)).unwrap_or_default(),
            metric: metric.and_then(|column| column.get(row)).map(String::from),
            metrics_differ: metrics_differ.and_then(|column| column.get(row)).unwrap_or_default(),
            metric_change: metric_change.and_then(|column| column.get(row)),
        };
        stored.fails_run =
            fails_run.and_then(|column| column.get(row)).unwrap_or(stored.is_worse());
        Ok(stored)
    };
    (0..frame.height()).map(stored).collect()
}

type Invocations = HashMap<Option<u32>, Arc<InvocationInfo>>;

/// Each row's invocation, shared among the rows that have the same one.
fn invocations(
    frame: &DataFrame,
    seen: &mut Invocations,
) -> PolarsResult<Vec<Arc<InvocationInfo>>> {
    columns! { frame;
        str: device, hostname, driver;
        u32: invocation, other_users;
        u64: started_unix_ms;
        f64: start_celsius, end_celsius, core_mhz, memory_mhz, peak_watts;
        bool: ran_first, throttled;
    }
    let info = |row| InvocationInfo {
        device: text(device.get(row)),
        hostname: text(hostname.get(row)),
        driver: text(driver.get(row)),
        started_unix_ms: started_unix_ms.get(row).unwrap_or_default(),
        first: ran_first.get(row).unwrap_or_default(),
        sensors: Sensors {
            start_celsius: start_celsius.get(row),
            end_celsius: end_celsius.get(row),
            core_mhz: core_mhz.get(row),
            memory_mhz: memory_mhz.get(row),
            peak_watts: peak_watts.get(row),
            other_users: other_users.get(row),
            throttled: throttled.get(row),
        },
    };
    let shared =
        |row| Arc::clone(seen.entry(invocation.get(row)).or_insert_with(|| Arc::new(info(row))));
    Ok((0..frame.height()).map(shared).collect())
}

fn results(
    frame: &DataFrame,
    cases: usize,
    seen: &mut Invocations,
) -> PolarsResult<Vec<Measurement>> {
    columns! { frame;
        str: side, discarded, status, message, timing_method, code_path, details;
        u32: verdict_row, round, protocol;
        u64: reported_size;
        f64: time_ns, bytes, items, bytes_moved, copy_bytes_per_second;
    }
    let measurement = |(row, invocation)| {
        let case = index("verdict_row", verdict_row.get(row), cases)?;
        let name = status.get(row).unwrap_or_default();
        let status = name.parse::<Status>().ok();
        let result = CaseResult {
            case: String::new(),
            status: status.ok_or_else(|| damaged(format!("unknown status `{name}`")))?.into(),
            samples_ns: time_ns.get(row).into_iter().collect(),
            message: text(message.get(row)),
            protocol: protocol.get(row).unwrap_or_default(),
            method: text(timing_method.get(row)),
            size: reported_size.get(row).unwrap_or_default(),
            items: items.get(row),
            bytes: bytes.get(row),
            bytes_moved: bytes_moved.get(row),
            copy_bytes_per_second: copy_bytes_per_second.get(row),
            path: text(code_path.get(row)),
            details: map(details.get(row))?,
        };
        let side = if side.get(row) == Some("base") { Side::Base } else { Side::Head };
        let round = round.get(row).unwrap_or_default();
        Ok(Measurement {
            discarded: discarded.get(row).map(Arc::from),
            ..Measurement::new(case, side, round, invocation, result)
        })
    };
    invocations(frame, seen)?.into_iter().enumerate().map(measurement).collect()
}

fn fill_samples(frame: &DataFrame, measurements: &mut [Measurement]) -> PolarsResult<()> {
    columns! { frame;
        u32: result_row;
        f64: time_ns;
    }
    measurements.iter_mut().for_each(|measurement| measurement.samples_ns.clear());
    let mut times = time_ns.cont_slice()?;
    for rows in result_row.cont_slice()?.chunk_by(|a, b| a == b) {
        let (own, rest) = times.split_at(rows.len());
        measurements[index("result_row", Some(rows[0]), measurements.len())?]
            .samples_ns
            .extend_from_slice(own);
        times = rest;
    }
    Ok(())
}
