//! Timings of unchanged cases: a gzipped CSV with the columns `case, invocation, sample, time_ns`.

use std::{collections::BTreeMap, env, error::Error, fs::File, path::PathBuf};

use flate2::read::GzDecoder;
use serde::Deserialize;

/// Samples, by case and then by invocation.
pub type Recording = Vec<Vec<Vec<f64>>>;

#[derive(Deserialize)]
struct Row {
    case: String,
    invocation: u32,
    time_ns: f64,
}

pub fn default_path() -> PathBuf {
    let beside = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../shared");
    env::var_os("PRIMFLEET_SHARED").map_or(beside, PathBuf::from).join("data/noise/h100.csv.gz")
}

pub fn read(path: &PathBuf) -> Result<Recording, Box<dyn Error>> {
    let file = File::open(path).map_err(|cause| format!("{}: {cause}", path.display()))?;
    let mut cases: BTreeMap<String, BTreeMap<u32, Vec<f64>>> = BTreeMap::new();
    for row in csv::Reader::from_reader(GzDecoder::new(file)).deserialize() {
        let row: Row = row?;
        cases.entry(row.case).or_default().entry(row.invocation).or_default().push(row.time_ns);
    }
    let recording: Recording =
        cases.into_values().map(|case| case.into_values().collect()).collect();
    let invocations = recording.first().map_or(0, Vec::len);
    if recording.len() <= 5
        || invocations < 60
        || recording.iter().any(|case| case.len() != invocations)
    {
        return Err(format!(
            "{}: need over 5 cases, each in the same 60 or more invocations",
            path.display()
        )
        .into());
    }
    Ok(recording)
}
