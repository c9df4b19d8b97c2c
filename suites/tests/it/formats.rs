//! What each format's fields become, on our own inputs and on files from real machines.

use std::{env, path::PathBuf};

use serde_json::json;

use super::*;

#[test]
fn a_primbench_row_keeps_its_parameters_device_and_work() {
    let file = read(PRIMBENCH).unwrap();
    let row = &file.rows[0];
    assert_eq!(row.result.case, "scan/cfg: { bs: 256 }, key_type: custom<i8,f64>");
    assert_eq!(json!(row.parameters), json!({"bs": "256", "key_type": "custom<i8,f64>"}));
    assert_eq!((&*row.device.arch, &*row.device.model), ("sm_90", "H100"));
    let result = &row.result;
    assert_eq!((result.size, result.items, result.bytes), (4096, Some(1000.0), Some(2500.0)));
}

#[test]
fn primbench_schemas_1_and_2_give_the_same_row() {
    let old = |settings: &str, name: &str| {
        let text = format!(
            r#"{{"context": {{{settings}, "general": {{"algorithm": "copy", "gpu_arch": "gfx90a"}}}},
                "specializations": [{{{name}, "items": 8, "items_per_second": 2e+09}}]}}"#
        );
        read(text).unwrap().rows.remove(0)
    };
    let one = old(r#""cli_settings": {"bytes": 64}"#, r#""name": "{}", "human_name": "t: i8""#);
    assert_eq!(one, old(r#""settings": {"size": 64}"#, r#""name": "t: i8""#));
    assert_eq!((&*one.result.case, &*one.device.arch), ("copy/t: i8", "gfx90a"));
    assert_eq!((one.result.size, one.result.samples_ns), (64, vec![4.0]));
}

#[test]
fn a_google_benchmark_rate_is_over_the_clock_that_the_case_chose() {
    let row = |name| json!({"name": name, "real_time": 4, "cpu_time": 2, "time_unit": "s", "bytes_per_second": 8});
    let file = read(google(&format!("{},{}", row("a/7/bits:8"), row("a/manual_time")))).unwrap();
    assert_eq!(samples(&file), [("b/a/7/bits:8", vec![4e9]), ("b/a/manual_time", vec![4e9])]);
    assert_eq!([0, 1].map(|nth| file.rows[nth].result.bytes), [Some(16.0), Some(32.0)]);
    assert_eq!(json!(file.rows[0].parameters), json!({"arg0": "7", "bits": "8"}));
}

fn shared(path: &str) -> PathBuf {
    let beside = concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared");
    PathBuf::from(env::var_os("PRIMFLEET_SHARED").unwrap_or(beside.into())).join("data").join(path)
}

/// Worked out with Python's `json` module: rows, samples, the sum of ln(sample in ns) times its
/// row's number from 1, bytes per call summed over rows, and the last id.
#[rustfmt::skip]
const REAL: [(&str, usize, usize, f64, f64, &str); 8] = [
    ("google-benchmark/frontier_cut_off_mid_run.json", 7, 35, 1358.4933335, 520192., "comm_scope/Comm_implicit_mapped_GPUWrHost/0/0/log2(N):18/manual_time"),
    ("google-benchmark/frontier_hipMemcpy_GPUToPinned_runA.json", 23, 115, 18219.830612, 2147483392., "comm_scope/Comm_hipMemcpyAsync_GPUToPinned/0/0/log2(N):30/manual_time"),
    ("google-benchmark/frontier_hipMemcpy_GPUToPinned_runB.json", 23, 115, 18215.051041, 2147483392., "comm_scope/Comm_hipMemcpyAsync_GPUToPinned/0/0/log2(N):30/manual_time"),
    ("google-benchmark/scope_2018_old_aggregates.json", 31, 155, 34073.948145, 0., "UM_Latency_GPUToGPU/34/0/1/manual_time"),
    ("nvbench/v1_cmp.json", 126, 88, 59096.259750, 25098715136., "nvbench.example.axes/copy_type_conversion_sweep/In=F64 Out=F64"),
    ("nvbench/v1_ref.json", 126, 88, 59096.388404, 25098715136., "nvbench.example.axes/copy_type_conversion_sweep/In=F64 Out=F64"),
    ("primbench/v1_mi210.json", 2, 2, 37.261088098, 536870912., "copy/type: long long"),
    ("primbench/v4_rx9070xt.json", 2, 2, 37.257461444, 536870912., "copy/type: long long"),
];

#[test]
#[ignore = "needs the shared data"]
fn real_files_read_to_independent_figures() {
    for (name, rows, count, checksum, bytes, last) in REAL {
        let file = ResultFile::read(shared("results").join(name)).unwrap();
        let results = || file.rows.iter().map(|row| &row.result);
        let logs = (1..).zip(results()).flat_map(|(nth, result)| {
            result.samples_ns.iter().map(move |ns| f64::from(nth) * ns.ln())
        });
        assert_eq!((file.rows.len(), logs.clone().count()), (rows, count), "{name}");
        assert!((logs.sum::<f64>() / checksum - 1.0).abs() < 1e-10, "{name}");
        assert_eq!(results().filter_map(|r| r.bytes).sum::<f64>().round(), bytes, "{name}");
        assert_eq!(results().next_back().unwrap().case, last);
        assert_eq!(file.warnings.len(), usize::from(name.contains("cut_off")), "{name}");
    }
    let empty = ResultFile::read(shared("results/google-benchmark/frontier_cut_off_no_rows.json"));
    assert!(empty.unwrap_err().to_string().contains("no_rows.json: no usable row: cut off"));
}

/// The results of a real run hold the same description of the axes as a listing does.
#[test]
#[ignore = "needs the shared data"]
fn nvbench_lists_the_ids_and_parameters_that_its_results_have() {
    let path = shared("results/nvbench/v1_ref.json");
    let harness = primfleet_suites::Harness::Nvbench;
    let binary = primfleet_suites::Binary { harness, path: "bin/nvbench.example.axes", args: &[] };
    let scratch = tempfile::tempdir().unwrap();
    let listing = binary.list(scratch.path(), false).unwrap();
    fs::copy(&path, &listing.stdout).unwrap();
    let listed = listing.read().unwrap().into_iter().map(|case| (case.case, case.parameters));
    let rows = ResultFile::read(path).unwrap().rows.into_iter();
    let ran = rows.map(|row| (row.result.case, row.parameters));
    assert_eq!(std::collections::BTreeMap::from_iter(listed), ran.collect());
}

#[test]
#[ignore = "needs the shared data"]
fn every_rocprim_case_has_the_native_runners_id_and_can_be_chosen_alone() {
    let table = fs::read_to_string(shared("cases.tsv")).unwrap();
    let ids: Vec<_> = table.lines().skip(1).map(|line| line.split_once('\t').unwrap().0).collect();
    assert_eq!(ids.len(), 1131);
    let harness = primfleet_suites::Harness::Primbench;
    let binary = primfleet_suites::Binary { harness, path: "benchmark", args: &[] };
    let scratch = tempfile::tempdir().unwrap();
    let halves: Vec<_> = ids.iter().map(|id| id.split_once('/').unwrap()).collect();
    let mut listed_ids = Vec::new();
    for family in halves.chunk_by(|a, b| a.0 == b.0) {
        let row = |&(_, name)| json!({"name": name, "items": 0, "items_per_second": 0});
        let rows: Vec<_> = family.iter().map(row).collect();
        let dry =
            json!({"context": {"general": {"algorithm": family[0].0}}, "specializations": rows});
        fs::write(scratch.path().join("results.json"), dry.to_string()).unwrap();
        for listed in binary.list(scratch.path(), false).unwrap().read().unwrap() {
            listed_ids.push(listed.case.clone());
            let args = binary.run(&[listed], Default::default(), scratch.path()).unwrap().args;
            let filter = args.iter().skip_while(|arg| *arg != "--filter").nth(1).unwrap();
            let filter = regex::Regex::new(filter).unwrap();
            let chosen = family.iter().filter(|(_, name)| filter.is_match(name));
            let chosen: Vec<_> = chosen.map(|(algo, name)| format!("{algo}/{name}")).collect();
            assert_eq!(chosen, listed_ids[listed_ids.len() - 1..]);
        }
    }
    assert_eq!(listed_ids, ids);
}

#[test]
fn the_cub_example_loads_and_packs_nvbenchs_library() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/cub.toml");
    let recipe =
        primfleet_suites::config::Config::load(path).unwrap().suite(None).unwrap().recipe();
    assert_eq!(recipe.harness, "nvbench");
    assert_eq!(recipe.files, ["build/lib/libnvbench.so*"]);
}
