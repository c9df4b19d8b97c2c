//! Google Benchmark's JSON.

use std::collections::{HashMap, HashSet};

use primfleet_proto::{CaseResult, Status};
use serde::Deserialize;
use serde_json::Value;

use super::{
    Device, FormatError, RUN_OPTIONS, ResultFile, Row, file_name, google_name,
    google_row::Run,
    json::{Document, Number, string_at},
    measured, positive, unmeasured,
};

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    context: Value,
    benchmarks: Vec<Run>,
}

/// What a file's rows are called.
#[derive(Clone, Copy, PartialEq)]
pub enum Names {
    /// As in a case's id: see [`google_name::case_names`].
    OfCases,
    /// As the binary lists them, with their run options.
    AsWritten,
}

struct Case<'a> {
    name: &'a str,
    repetitions: Vec<&'a Run>,
    aggregates: Vec<(&'a str, &'a Run)>,
}

pub fn read(document: &Document, names: Names) -> Result<ResultFile, FormatError> {
    let (File { context, benchmarks }, mut file) = document.read("Google Benchmark")?;
    let (fits, runs): (Vec<_>, Vec<_>) = benchmarks.iter().partition(|run| run.is_complexity);
    let fits: Vec<_> = fits.iter().map(|run| run.name.clone()).collect();
    file.warn("complexity rows hold no time and were left out", &fits);

    // rocPRIM added these to the context while it used Google Benchmark.
    let arch = string_at(&context, &["/hdp_gcn_arch_name"]);
    let device = Device {
        arch: arch.split(':').next().unwrap_or_default().to_owned(),
        model: string_at(&context, &["/hdp_name"]),
    };
    let cases = cases(&runs);
    let case_names = google_name::case_names(&Vec::from_iter(cases.iter().map(|case| case.name)));
    let (mut pooled, mut summarized) = (Vec::new(), Vec::new());
    for (case, case_name) in cases.iter().zip(case_names) {
        let firsts = case.repetitions.iter().filter(|run| run.repetition_index == Some(0));
        if firsts.count() > 1 || case.aggregates("mean").len() > 1 {
            pooled.push(case.name.to_owned());
        }
        if case.repetitions.is_empty() {
            summarized.push(case.name.to_owned());
        }
        let mut result = case.result()?;
        if let Some(options) = google_name::run_options(case.name) {
            result.details.insert(RUN_OPTIONS.into(), options.into());
        }
        file.rows.push(Row {
            parameters: google_name::parameters(&case_name),
            name: if names == Names::OfCases { case_name.into() } else { case.name.into() },
            device: device.clone(),
            result,
        });
    }
    file.warn(
        "rows of several processes were pooled as one invocation; a file for each is more evidence",
        &pooled,
    );
    file.warn("only aggregates were written, so the median or mean is the one sample", &summarized);
    file.hostname = string_at(&context, &["/host_name"]);
    file.set_library_version(&string_at(&context, &["/library_version"]));
    let executable = string_at(&context, &["/executable"]);
    file.executable.clone_from(&executable);
    Ok(file.finish(file_name(&executable)))
}

/// Groups the rows by case, in the file's order. The indexes tell namesakes apart. Where a release
/// wrote none, a name that starts over is taken for another case.
fn cases<'a>(runs: &[&'a Run]) -> Vec<Case<'a>> {
    let names: HashSet<_> = runs.iter().map(|run| run.name.as_str()).collect();
    let mut cases: Vec<Case> = Vec::new();
    let mut places: HashMap<_, usize> = HashMap::new();
    for run in runs {
        let (name, statistic) = identity(run, &names);
        let key = (name, run.family_index, run.instance_index);
        let place = match places.get(&key) {
            Some(&at) if run.family_index.is_some() || cases[at].continues(run, statistic) => at,
            _ => {
                cases.push(Case { name, repetitions: Vec::new(), aggregates: Vec::new() });
                places.insert(key, cases.len() - 1);
                cases.len() - 1
            }
        };
        match statistic {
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

    /// Whether a row can be this case's next: its repetitions count up, and then each of its
    /// statistics comes once.
    fn continues(&self, run: &Run, statistic: Option<&str>) -> bool {
        match statistic {
            Some(statistic) => self.aggregates(statistic).is_empty(),
            None if self.repetitions.is_empty() => true,
            None => match run.repetition_index {
                Some(index) => self.repetitions[0].repetition_index != Some(index),
                None => self.aggregates.is_empty(),
            },
        }
    }

    fn result(&self) -> Result<CaseResult, FormatError> {
        let timed = [self.repetitions.clone(), self.aggregates("median"), self.aggregates("mean")];
        let runs = timed.into_iter().find(|runs| !runs.is_empty()).unwrap_or_default();
        if let Some(message) = runs.iter().find_map(|run| run.error.as_ref()) {
            return Ok(unmeasured(Status::Failed, message));
        }
        if let Some(message) = runs.iter().find_map(|run| run.skip.as_ref()) {
            return Ok(unmeasured(Status::Unsupported, message));
        }
        let samples = runs.iter().map(|run| nanoseconds(run, run.real_time));
        let mut result = measured(samples.collect::<Result<_, _>>()?);

        let Some(first) = runs.first() else { return Ok(result) };
        // A rate is over CPU time unless the case asked for another clock.
        let by_wall = self.name.split('/').any(|part| matches!(part, "real_time" | "manual_time"));
        let time_ns = nanoseconds(first, if by_wall { first.real_time } else { first.cpu_time })?;
        let per_call =
            |rate: &str| positive(first.details.get(rate)?.parse::<f64>().ok()? * time_ns / 1e9);
        result.bytes = per_call("bytes_per_second");
        result.items = per_call("items_per_second");
        result.details.clone_from(&first.details);
        Ok(result)
    }
}

/// The name of a row's case, and the statistic if the row is one.
fn identity<'a>(run: &'a Run, names: &HashSet<&str>) -> (&'a str, Option<&'a str>) {
    match (run.run_type.as_deref(), &run.run_name, run.name.rsplit_once('_')) {
        (Some("aggregate"), Some(name), _) => {
            (name, Some(run.aggregate_name.as_deref().unwrap_or_default()))
        }
        (Some("aggregate"), None, Some((name, statistic))) => (name, Some(statistic)),
        // Before 1.5 only the suffix says so, and a case may well be called `row_mean`.
        (None, _, Some((name, statistic @ ("mean" | "median" | "stddev" | "cv"))))
            if names.contains(name) || names.contains(format!("{name}_stddev").as_str()) =>
        {
            (name, Some(statistic))
        }
        _ => (&run.name, None),
    }
}

fn nanoseconds(run: &Run, time: Option<Number>) -> Result<f64, FormatError> {
    let unit = match run.time_unit.as_deref() {
        None | Some("ns") => 1.0,
        Some("us") => 1e3,
        Some("ms") => 1e6,
        Some("s") => 1e9,
        Some(unit) => {
            return Err(FormatError(format!("`{}` has the unknown unit `{unit}`", run.name)));
        }
    };
    Ok(time.unwrap_or_default().0 * unit)
}
