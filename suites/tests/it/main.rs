mod binaries;
mod faults;
mod formats;
mod google_benchmark;
mod identity;
#[path = "../support/made_up.rs"]
mod made_up;
mod saved;
mod toolchains;

use std::fs;

use primfleet_suites::results::ResultFile;

fn read_as(name: &str, content: impl AsRef<[u8]>) -> Result<ResultFile, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    fs::write(&path, content).unwrap();
    ResultFile::read(&path).map_err(|error| error.to_string())
}

fn read(content: impl AsRef<[u8]>) -> Result<ResultFile, String> {
    read_as("input", content)
}

fn samples(file: &ResultFile) -> Vec<(&str, Vec<f64>)> {
    file.rows.iter().map(|row| (row.result.case.as_str(), row.result.samples_ns.clone())).collect()
}

#[track_caller]
fn assert_warns(file: &ResultFile, words: &str) {
    assert!(file.warnings.iter().any(|warning| warning.contains(words)), "{:?}", file.warnings);
}

#[track_caller]
fn assert_refused(content: impl AsRef<[u8]>, words: &str) {
    let error = read(content).unwrap_err();
    assert!(error.contains("input: ") && error.contains(words), "{error}");
}

/// Google Benchmark's file around some rows.
fn google(rows: &str) -> String {
    format!("{{\"context\": {{\"executable\": \"./b\"}},\n\"benchmarks\": [\n{rows}\n]}}\n")
}

/// NVBench's file around the states of one benchmark, on two devices of one model.
fn nvbench(states: &[String]) -> String {
    format!(
        r#"{{"meta": {{"argv": ["bin/b"]}},
            "devices": [{{"id": 0, "name": "H100", "sm_version": 900}},
                        {{"id": 1, "name": "H100", "sm_version": 900}}],
            "benchmarks": [{{"name": "copy", "states": [{}]}}]}}"#,
        states.join(",")
    )
}

/// An NVBench state with summaries under `nv/cold`.
fn state(device: u32, axes: &str, summaries: &[(&str, &str)]) -> String {
    let summaries = summaries.iter().map(|(tag, value)| {
        serde_json::json!({"tag": format!("nv/cold/{tag}"), "data": [{"name": "value", "value": value}]})
    });
    let summaries: Vec<_> = summaries.collect();
    let name = format!("Device={device} {axes}");
    serde_json::json!({"name": name, "device": device, "summaries": summaries}).to_string()
}

/// primbench's file, of a schema that is yet to come, with one row in raw batches and one without.
const PRIMBENCH: &str = r#"{"context": {"results_version": "9.0.0", "settings": {"size": 4096},
"general": {"algorithm": "scan", "specialization_count": 2, "gpu": {"name": "H100", "arch": "9.0"}}},
"specializations": [
{"name": "cfg: { bs: 256 }, key_type: custom<i8,f64>", "items": 1000, "bytes_per_item": 2,
 "items_per_second": 2.5e+05, "bytes_per_second": 6.25e+05, "calls": {"kernel_calls_per_batch": 4},
 "batches": [{"batch_ms": 8}, {"batch_ms": 8}, {"batch_ms": 10}, {"batch_ms": 16}]},
{"name": "key_type: i8", "items": 1000, "items_per_second": 1e+06, "noise_percent": -nan,
 "elapsed_secs": {"gpu": 0.5}, "calls": {"kernel_calls": 250}}
], "summary": {}}"#;
