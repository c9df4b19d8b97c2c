//! Google Benchmark's JSON.

use std::collections::{BTreeMap, HashMap, HashSet};

use primfleet_proto::{CaseResult, Status};
use serde::Deserialize;
use serde_json::Value;

use super::{
    Device, FormatError, ResultFile, Row, file_name,
    json::{Document, Number, string_at},
    measured, positive, unmeasured,
};

/// Parts of a name that say how a case is timed, not what it does.
const TIMING: [&str; 4] = ["min_time", "min_warmup_time", "iterations", "repeats"];
/// Numbers in a row that are not counters.
const BOOKKEEPING: [&str; 2] = ["repetitions", "threads"];

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    context: Value,
    benchmarks: Vec<Run>,
}

/// One repetition of a case, or a statistic of its repetitions.
#[derive(Deserialize)]
struct Run {
    name: String,
    run_name: Option<String>,
    run_type: Option<String>,
    aggregate_name: Option<String>,
    family_index: Option<Number>,
    per_family_instance_index: Option<Number>,
    repetition_index: Option<Number>,
    real_time: Option<Number>,
    cpu_time: Option<Number>,
    time_unit: Option<String>,
    /// Counters, the label, and what marks errors, skips and complexity rows.
    #[serde(flatten)]
    rest: BTreeMap<String, Value>,
}

struct Case<'a> {
    name: &'a str,
    repetitions: Vec<&'a Run>,
    aggregates: Vec<(&'a str, &'a Run)>,
}

pub fn read(document: &Document) -> Result<ResultFile, FormatError> {
    let (File { context, benchmarks }, mut file) = document.read("Google Benchmark")?;
    let (fits, runs): (Vec<_>, Vec<_>) = benchmarks.iter().partition(|run| run.is_complexity());
    let fits: Vec<_> = fits.iter().map(|run| run.name.clone()).collect();
    file.warn("complexity rows hold no time and were left out", &fits);

    // rocPRIM added these to the context while it used Google Benchmark.
    let arch = string_at(&context, &["/hdp_gcn_arch_name"]);
    let device = Device {
        arch: arch.split(':').next().unwrap_or_default().to_owned(),
        model: string_at(&context, &["/hdp_name"]),
    };
    let (mut pooled, mut summarized) = (Vec::new(), Vec::new());
    for case in cases(&runs) {
        let firsts = case.repetitions.iter().filter(|run| index(run.repetition_index) == Some(0));
        if firsts.count() > 1 || case.aggregates("mean").len() > 1 {
            pooled.push(case.name.to_owned());
        }
        if case.repetitions.is_empty() {
            summarized.push(case.name.to_owned());
        }
        file.rows.push(Row {
            name: case.name.to_owned(),
            device: device.clone(),
            parameters: parameters(case.name),
            result: case.result()?,
        });
    }
    file.warn(
        "rows of several processes were pooled as one invocation; a file for each is more evidence",
        &pooled,
    );
    file.warn("only aggregates were written, so the median or mean is the one sample", &summarized);
    file.hostname = string_at(&context, &["/host_name"]);
    Ok(file.finish(file_name(&string_at(&context, &["/executable"]))))
}

fn index(number: Option<Number>) -> Option<i64> {
    number.map(|number| number.0 as i64)
}

/// Groups the rows by case, in the file's order. The indexes tell namesakes apart.
fn cases<'a>(runs: &[&'a Run]) -> Vec<Case<'a>> {
    let names: HashSet<_> = runs.iter().map(|run| run.name.as_str()).collect();
    let mut cases: Vec<Case> = Vec::new();
    let mut places = HashMap::new();
    for run in runs {
        let (name, aggregate) = run.identity(&names);
        let key = (name, index(run.family_index), index(run.per_family_instance_index));
        let place = *places.entry(key).or_insert_with(|| {
            cases.push(Case { name, repetitions: Vec::new(), aggregates: Vec::new() });
            cases.len() - 1
        });
        match aggregate {
            Some(statistic) => cases[place].aggregates.push((statistic, run)),
            None => cases[place].repetitions.push(run),
        }
    }
    cases
}

impl Case<'_> {
    fn aggregates(&self, statistic: &str) -> Vec<&Run> {
        self.aggregates.iter().filter(|(name, _)| *name == statistic).map(|&(_, run)| run).collect()
    }

    fn result(&self) -> Result<CaseResult, FormatError> {
        let timed = [self.repetitions.clone(), self.aggregates("median"), self.aggregates("mean")];
        let runs = timed.into_iter().find(|runs| !runs.is_empty()).unwrap_or_default();
        for (flag, message, status) in [
            ("error_occurred", "error_message", Status::Failed),
            ("skipped", "skip_message", Status::Unsupported),
        ] {
            if let Some(run) = runs.iter().find(|run| run.field(flag) == true) {
                return Ok(unmeasured(status, run.field(message).as_str().unwrap_or(flag)));
            }
        }
        let samples = runs.iter().map(|run| run.nanoseconds(run.real_time));
        let mut result = measured(samples.collect::<Result<_, _>>()?);

        let Some(first) = runs.first() else { return Ok(result) };
        // A rate is over CPU time unless the case asked for another clock.
        let by_wall = self.name.split('/').any(|part| matches!(part, "real_time" | "manual_time"));
        let time_ns = first.nanoseconds(if by_wall { first.real_time } else { first.cpu_time })?;
        let per_call = |rate| positive(Number::from(first.field(rate)).0 * time_ns / 1e9);
        result.bytes = per_call("bytes_per_second");
        result.items = per_call("items_per_second");
        for (key, value) in &first.rest {
            let detail = match value {
                Value::String(label) if key == "label" => label.clone(),
                Value::Number(_) if !BOOKKEEPING.contains(&key.as_str()) => {
                    Number::from(value).0.to_string()
                }
                _ => continue,
            };
            result.details.insert(key.clone(), detail);
        }
        Ok(result)
    }
}

impl Run {
    fn field(&self, key: &str) -> &Value {
        self.rest.get(key).unwrap_or(&Value::Null)
    }

    fn is_complexity(&self) -> bool {
        self.real_time.is_none() && ["big_o", "rms"].iter().any(|key| self.rest.contains_key(*key))
    }

    /// The case's name, and the statistic if the row is one.
    fn identity(&self, names: &HashSet<&str>) -> (&str, Option<&str>) {
        match (self.run_type.as_deref(), &self.run_name, self.name.rsplit_once('_')) {
            (Some("aggregate"), Some(name), _) => {
                (name, Some(self.aggregate_name.as_deref().unwrap_or_default()))
            }
            (Some("aggregate"), None, Some((name, statistic))) => (name, Some(statistic)),
            // Before 1.5 only the suffix says so, and a case may well be called `row_mean`.
            (None, _, Some((name, statistic @ ("mean" | "median" | "stddev" | "cv"))))
                if names.contains(name) || names.contains(format!("{name}_stddev").as_str()) =>
            {
                (name, Some(statistic))
            }
            _ => (&self.name, None),
        }
    }

    fn nanoseconds(&self, time: Option<Number>) -> Result<f64, FormatError> {
        let unit = match self.time_unit.as_deref() {
            None | Some("ns") => 1.0,
            Some("us") => 1e3,
            Some("ms") => 1e6,
            Some("s") => 1e9,
            Some(unit) => {
                return Err(FormatError(format!("`{}` has the unknown unit `{unit}`", self.name)));
            }
        };
        Ok(time.unwrap_or_default().0 * unit)
    }
}

/// The arguments in a name such as `sort/1024/bits:8/manual_time`. Unnamed ones are `arg0`, `arg1`.
pub fn parameters(name: &str) -> BTreeMap<String, String> {
    let mut parameters = BTreeMap::new();
    for (place, part) in name.split('/').skip(1).enumerate() {
        let (key, value) = match part.rsplit_once(':') {
            Some((key, value)) => (key.to_owned(), value),
            None => (format!("arg{place}"), part),
        };
        if value.parse::<i64>().is_ok() && !TIMING.contains(&key.as_str()) {
            parameters.insert(key, value.to_owned());
        }
    }
    parameters
}
