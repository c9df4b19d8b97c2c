//! An analysis from its columns.

use std::{
    collections::{BTreeMap, HashMap},
    fs::File,
    path::{Path, PathBuf},
    sync::Arc,
};

use polars::prelude::{DataFrame, ParquetReader, PolarsError, PolarsResult, SerReader};
use primfleet_proto::{CaseResult, Sensors, Side, Status};

use super::{
    FORMAT_VERSION, GROUP_RESULTS, RESULTS, RUN_KEY, SAMPLES, VERDICTS, VERSION_KEY, io_error,
    parquet_error,
};
use crate::{
    Analysis, Error, Verdict, VerdictRow,
    model::{InvocationInfo, Measurement, PlannedCase, Policy, RunData, RunInfo},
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
}

fn read(dir: &Path, with_samples: bool) -> Result<Analysis, Error> {
    let verdict_file = Stored::open(dir.join(VERDICTS), None, None)?;
    let info: RunInfo = serde_json::from_str(&verdict_file.run).map_err(|cause| {
        parquet_error(&verdict_file.path)(damaged(format!("{RUN_KEY}: {cause}")))
    })?;
    let cases = verdict_file.parse(|frame| cases(frame, info.platforms.len()))?;
    let rows = verdict_file.parse(verdicts)?;

    let open_beside = |name, columns, slice| {
        let file = Stored::open(dir.join(name), columns, slice)?;
        if file.run != verdict_file.run {
            let (file, verdicts) = (file.path.display(), verdict_file.path.display());
            return Err(Error::Input(format!("{file} and {verdicts} are of different runs")));
        }
        Ok(file)
    };
    let (mut measurements, mut seen) = (Vec::new(), HashMap::new());
    loop {
        let group = open_beside(RESULTS, None, Some((measurements.len(), GROUP_RESULTS)))?;
        measurements.extend(group.parse(|frame| results(frame, &cases, &mut seen))?);
        if measurements.len() >= group.rows || group.frame.height() == 0 {
            break;
        }
    }
    if with_samples {
        open_beside(SAMPLES, Some(&["result_row", "time_ns"]), None)?
            .parse(|frame| fill_samples(frame, &mut measurements))?;
    }
    Ok(Analysis { data: RunData { info, cases, measurements }, verdicts: rows })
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
        let mut reader = ParquetReader::new(File::open(&path).map_err(io_error(&path))?);
        let metadata = reader.get_metadata().map_err(parquet_error(&path))?.key_value_metadata();
        let value = |key| metadata.iter().flatten().find(|pair| pair.key == key)?.value.clone();
        let version = value(VERSION_KEY).and_then(|version| version.parse().ok());
        if let Some(found) = version.filter(|&found| found > FORMAT_VERSION) {
            return Err(Error::NewerFormat { path, found });
        }
        let (Some(_), Some(run)) = (version, value(RUN_KEY)) else {
            return Err(Error::Input(format!(
                "{} is not as primfleet wrote it: its metadata lacks {VERSION_KEY} or {RUN_KEY}",
                path.display()
            )));
        };
        let columns = columns.map(|names| names.iter().map(|&name| name.into()).collect());
        let rows = reader.num_rows().map_err(parquet_error(&path))?;
        let frame = reader
            .with_slice(slice)
            .with_columns(columns)
            .set_rechunk(true)
            .finish()
            .map_err(parquet_error(&path))?;
        Ok(Stored { path, run, rows, frame })
    }

    fn parse<T>(&self, parse: impl FnOnce(&DataFrame) -> PolarsResult<T>) -> Result<T, Error> {
        parse(&self.frame).map_err(parquet_error(&self.path))
    }
}

fn damaged(message: String) -> PolarsError {
    PolarsError::ComputeError(message.into())
}

/// Binds each name to the frame's column of that name, which must have the given type.
macro_rules! columns {
    ($frame:expr; $($kind:ident: $($name:ident),+;)+) => {
        $($(let $name = $frame.column(stringify!($name))?.$kind()?;)+)+
    };
}

fn text(value: Option<&str>) -> String {
    value.unwrap_or_default().into()
}

fn map(json: Option<&str>) -> PolarsResult<BTreeMap<String, String>> {
    serde_json::from_str(json.unwrap_or("{}"))
        .map_err(|cause| damaged(format!("a JSON column: {cause}")))
}

fn index(name: &str, value: Option<u32>, count: usize) -> PolarsResult<usize> {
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
    let planned = |row| {
        Ok(PlannedCase {
            case: text(case.get(row)),
            platform: index("platform_index", platform_index.get(row), platforms)?,
            parameters: map(parameters.get(row))?,
            in_base: in_base.get(row).unwrap_or_default(),
            in_head: in_head.get(row).unwrap_or_default(),
            policy: Policy {
                resolution: resolution.get(row).unwrap_or_default(),
                smallest_effect: smallest_effect.get(row).unwrap_or_default(),
                max_rounds: max_rounds.get(row),
            },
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
    let stored = |row| {
        let name = verdict.get(row).unwrap_or_default();
        Ok(VerdictRow {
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
        })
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
    cases: &[PlannedCase],
    seen: &mut Invocations,
) -> PolarsResult<Vec<Measurement>> {
    columns! { frame;
        str: side, discarded, status, message, timing_method, code_path, details;
        u32: verdict_row, round, protocol;
        u64: reported_size;
        f64: time_ns, bytes, items, bytes_moved, copy_bytes_per_second;
    }
    let measurement = |(row, invocation)| {
        let case = index("verdict_row", verdict_row.get(row), cases.len())?;
        let name = status.get(row).unwrap_or_default();
        let status = Status::from_str_name(&format!("STATUS_{}", name.to_ascii_uppercase()));
        let result = CaseResult {
            case: cases[case].case.clone(),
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
        Ok(Measurement {
            case,
            side: if side.get(row) == Some("base") { Side::Base } else { Side::Head },
            round: round.get(row).unwrap_or_default(),
            invocation,
            result,
            discarded: discarded.get(row).map(String::from),
        })
    };
    invocations(frame, seen)?.into_iter().enumerate().map(measurement).collect()
}

fn fill_samples(frame: &DataFrame, measurements: &mut [Measurement]) -> PolarsResult<()> {
    columns! { frame;
        u32: result_row;
        f64: time_ns;
    }
    measurements.iter_mut().for_each(|measurement| measurement.result.samples_ns.clear());
    let mut times = time_ns.cont_slice()?;
    for rows in result_row.cont_slice()?.chunk_by(|a, b| a == b) {
        let (own, rest) = times.split_at(rows.len());
        measurements[index("result_row", Some(rows[0]), measurements.len())?]
            .result
            .samples_ns
            .extend(own);
        times = rest;
    }
    Ok(())
}
