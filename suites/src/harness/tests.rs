use primfleet_proto::Status;
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;
use tempfile::TempDir;

use super::*;

/// A binary whose output the test writes itself.
struct Played {
    harness: Harness,
    args: Vec<String>,
    scratch: TempDir,
}

impl Played {
    fn new(harness: Harness, args: &str) -> Played {
        let args = args.split_whitespace().map(String::from).collect();
        Played { harness, args, scratch: tempfile::tempdir().unwrap() }
    }

    fn binary(&self) -> Binary<'_> {
        Binary { harness: self.harness, path: "build/bench", args: &self.args }
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.scratch.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    fn list(&self, output: &str) -> Result<Vec<ListedCase>, HarnessError> {
        let name = if self.harness == Harness::Primbench { "results.json" } else { "stdout" };
        self.write(name, output);
        let cases = self.binary().list(self.scratch.path(), false)?.read();
        fs::remove_file(self.scratch.path().join(name)).unwrap();
        cases
    }

    fn run(&self, cases: &[ListedCase], inputs: Inputs) -> (Launch, String) {
        let launch = self.binary().run(cases, inputs, self.scratch.path()).unwrap();
        let line = launch.args.join(" ").replace(&argument(self.scratch.path()), ".");
        (launch, line)
    }
}

fn outcomes(launch: &Launch) -> Vec<(String, Status, Vec<f64>)> {
    let results = launch.read().unwrap().results.into_iter();
    results.map(|result| (result.case.clone(), result.status(), result.samples_ns)).collect()
}

fn dry_run(names: &[String]) -> String {
    let row = |name| json!({"name": name, "items": 0, "items_per_second": 0});
    let rows: Vec<_> = names.iter().map(row).collect();
    json!({"context": {"general": {"algorithm": "scan"}}, "specializations": rows}).to_string()
}

#[test]
fn a_native_runner_gets_its_cases_in_a_file_and_the_runs_size() {
    let played = Played::new(Harness::Native, "--size 1MiB --seed 3");
    let cases = played.list("banner\n{\"case\":\"a\"}\n{\"case\":\"b\",\"later\":1}\n").unwrap();
    assert_eq!(cases[1].binary, "build/bench");
    let reversed = [cases[1].clone(), cases[0].clone()];
    let (launch, line) = played.run(&reversed, Inputs { size: Some(64), seed: None });
    assert_eq!(line, "run --json --protocol 1 --cases ./cases --size 64 --seed 3");
    assert_eq!(fs::read_to_string(played.scratch.path().join("cases")).unwrap(), "b\na\n");

    assert_eq!(outcomes(&launch), []);
    played.write("stdout", "{\"case\":\"b\",\"status\":\"ok\",\"samples_ns\":[2]}\n{\"case\":\"a");
    assert_eq!(outcomes(&launch), [("b".into(), Status::Ok, vec![2.0])]);
    let twice = played.list("{\"case\":\"a\"}\n{\"case\":\"a\"}\n").unwrap_err();
    assert!(twice.to_string().contains("two cases called `a`"));
}

#[test]
fn of_a_native_cases_several_results_the_worst_stands() {
    let played = Played::new(Harness::Native, "");
    let (launch, _) = played.run(&played.list("{\"case\":\"a\"}\n").unwrap(), Inputs::default());
    for (statuses, expected) in [
        (["ok", "wrong"], Status::Wrong),
        (["wrong", "ok"], Status::Wrong),
        (["ok", "failed"], Status::Failed),
        (["failed", "wrong"], Status::Wrong),
        (["ok", "unsupported"], Status::Ok),
    ] {
        let line =
            |status| format!("{}\n", json!({"case": "a", "status": status, "samples_ns": [2]}));
        played.write("stdout", statuses.map(line).concat());
        assert_eq!(Vec::from_iter(outcomes(&launch).iter().map(|it| it.1)), [expected]);
    }
}

#[test]
fn primbench_is_told_exactly_what_to_run_whatever_the_suite_says() {
    let played = Played::new(Harness::Primbench, "--filter ws: 6 --hot --min-secs 2 --dry");
    let names = ["cfg: { bs: 256 }, ws: 6", "cfg: { bs: 256 }, ws: 64"].map(String::from);
    let cases = played.list(&dry_run(&names)).unwrap();
    assert_eq!(cases[0].case, "scan/cfg: { bs: 256 }, ws: 6");
    assert_eq!(json!(cases[0].parameters), json!({"bs": "256", "ws": "6"}));
    let listing = played.binary().list(played.scratch.path(), false).unwrap();
    assert!(listing.args.join(" ").starts_with("--filter ws: 6 --hot"));
    assert_eq!(
        played.run(&cases[..1], Inputs { size: Some(4096), seed: Some(7) }).1,
        "--hot --min-secs 2 --noise-timeout-secs 2 --min-gpu-ms-per-batch 10 \
         --min-gpu-temp 0 --max-gpu-temp 200 --size 4096 --seed 7 --filter ^(cfg: [{] bs: 256 [}], ws: 6)$ \
         --json-out ./results.json --spaces-per-indent 0 --output-batches"
    );
}

#[test]
fn every_failure_is_read_and_damage_spares_earlier_rows() {
    let played = Played::new(Harness::GoogleBenchmark, "");
    let (launch, _) = played.run(&played.list("a\nb\nc\nd\n").unwrap(), Inputs::default());
    played.write(
        "results.json",
        r#"{"benchmarks": [{"name": "a", "real_time": 5}, {"name": "b", "error_occurred": true},
            {"name": "c", "error_occurred": true}, {"name": "d", "real_time": 1 2}]}"#,
    );
    assert_eq!(
        outcomes(&launch),
        [
            ("bench/a".into(), Status::Ok, vec![5.0]),
            ("bench/b".into(), Status::Failed, vec![]),
            ("bench/c".into(), Status::Failed, vec![])
        ]
    );
    assert!(launch.read().unwrap().damage.unwrap().contains("line 2"));
}

#[test]
fn a_google_benchmark_case_is_chosen_by_the_name_that_its_id_leaves_out() {
    let played = Played::new(Harness::GoogleBenchmark, "");
    let names = ["a/min_time:1.000", "a/min_time:1.000", "b/iterations:1", "b/iterations:2"];
    let cases = played.list(&names.join("\n")).unwrap();
    let ids = ["bench/a", "bench/a #2", "bench/b/iterations:1", "bench/b/iterations:2"];
    assert_eq!(Vec::from_iter(cases.iter().map(|listed| &listed.case)), ids);

    let (launch, line) = played.run(&cases[1..3], Inputs::default());
    assert!(line.contains("=^(a/min_time:1[.]000|b/iterations:1)$"), "{line}");
    let row = |at: usize| json!({"name": names[at], "family_index": at, "real_time": at + 1});
    played.write("results.json", json!({"benchmarks": [row(0), row(1), row(2)]}).to_string());
    let ok = |at: usize| (ids[at].to_owned(), Status::Ok, vec![at as f64 + 1.0]);
    assert_eq!(outcomes(&launch), [ok(1), ok(2)]);
}

#[test]
fn probes_find_google_benchmarks_log_lines_and_whether_it_takes_a_unit() {
    let played = Played::new(Harness::GoogleBenchmark, "");
    let probes = played.binary().list(played.scratch.path(), false).unwrap().probes;
    let listed = |empty_listing: &str, help: &str| {
        fs::write(&probes[0].output, empty_listing).unwrap();
        fs::write(&probes[1].output, help).unwrap();
        played.list("[812] pool at 0x7f3a\nsort/8\n").unwrap()
    };
    let old = listed("[90] pool at 0x55e1\nsort 8\n", "[--benchmark_min_time=<min_time>]");
    assert_eq!(Vec::from_iter(old.iter().map(|listed| &listed.case)), ["bench/sort/8"]);
    assert!(played.run(&old, Inputs::default()).1.starts_with("--benchmark_min_time=0.05 "));

    let new = listed("[90] pool at 0x55e1\nsort/8\n", "min_time=`<integer>x` OR `<float>s` ]");
    assert_eq!(new.len(), 2, "a binary that ignores the filter keeps its cases");
    assert!(played.run(&new, Inputs::default()).1.starts_with("--benchmark_min_time=0.05s "));
}

#[test]
fn nvbenchs_log_gives_no_batch_time_for_a_throttled_state() {
    let played = Played::new(Harness::Nvbench, "");
    let cases = played.list(&nvbench_list()).unwrap();
    let (launch, _) = played.run(&cases[..1], Inputs::default());
    let throttled = "Warn: GPU throttled below threshold (900 MHz / 1980 MHz)\n";
    for (cold, samples) in [
        ("Pass: Cold: -nanms GPU, -nanms CPU, 0x\n".to_owned(), vec![]),
        (throttled.to_owned(), vec![]),
        (format!("{throttled}Pass: Cold: 2.0ms GPU, 2.1ms CPU, 9x\n"), vec![2e6]),
    ] {
        played.write(
            "log.md",
            format!("Run:  [1/1] 3d [Device=0]\n{cold}Pass: Batch: 1.0ms GPU\n```\n"),
        );
        assert_eq!(outcomes(&launch)[0].2, samples, "{cold}");
    }
}

fn nvbench_list() -> String {
    let axis = |name, kind, flags, values: &[(&str, f64)]| {
        let value = |(text, value): &(_, _)| json!({"input_string": text, "value": value});
        let values: Vec<_> = values.iter().map(value).collect();
        json!({"name": name, "type": kind, "flags": flags, "values": values})
    };
    let copy = [
        axis("T", "type", "", &[("I32", 0.), ("std::byte", 0.), ("pair<a, b>", 0.)]),
        axis("N", "int64", "pow2", &[("20", 1048576.)]),
        axis("Q", "float64", "", &[("0.33333", 1. / 3.)]),
    ];
    let list = json!({"benchmarks": [{"name": "3d", "axes": []}, {"name": "copy", "axes": copy}]});
    format!("banner\n{list:#}\n")
}

#[test]
fn nvbench_states_are_pinned_axis_by_axis() {
    let played = Played::new(Harness::Nvbench, "-d all --quiet --min-samples 5 --json out.json");
    let cases = played.list(&nvbench_list()).unwrap();
    assert_eq!(cases[1].case, "bench/copy/T=I32 N=2^20 Q=0.33333");
    let pins = "--axis N[pow2]=20 --axis Q=0.3333333333333333";
    assert_eq!(
        played.run(&cases, Inputs::default()).1,
        format!(
            "--min-samples 5 --timeout 2 --jsonbin ./results.json --md ./log.md --benchmark 0 \
             --benchmark 1 --axis T=I32 {pins} --benchmark 1 --axis T=[std::byte,std::byte] {pins} \
             --benchmark 1 {pins}"
        )
    );
}

#[test]
fn nvbench_stops_early_by_the_flags_that_its_help_offers() {
    for (help, stopping) in [
        (
            "--stopping-criterion --target-samples --no-batch --min-time",
            "sample-count --target-samples 20",
        ),
        ("--stopping-criterion --min-time", "stdrel --min-samples 20"),
        ("--min-time", "--min-samples 20 --min-time"),
    ] {
        let played = Played::new(Harness::Nvbench, "");
        played.write("help", help);
        let line = played.run(&played.list(&nvbench_list()).unwrap()[..1], Inputs::default()).1;
        assert!(line.contains(stopping), "{line}");
        assert_eq!(line.contains("--stopping-criterion"), help.contains("--stopping-criterion"));
    }
}

#[test]
fn nvbench_states_that_ended_are_kept_from_its_log() {
    let played = Played::new(Harness::Nvbench, "");
    let cases = played.list(&nvbench_list()).unwrap();
    let (launch, _) = played.run(&cases, Inputs::default());
    played.write("results.json", "");
    played.write("results.json-bin/0.bin", [0.5f32, 0.25].map(f32::to_le_bytes).concat());
    played.write(
        "log.md",
        "# Log\n\n```\n\
         Run:  [1/6] 3d [Device=0]\n\
         Pass: Cold: 375.000000ms GPU, 376.000000ms CPU, 0.75s total GPU, 0.80s total wall, 2x \n\
         Info: Wrote '/elsewhere/results.json-bin/0.bin' in  0.101ms\n\
         Pass: Batch: 1.000000ms GPU, 0.50s total GPU, 0.50s total wall, 500x\n\
         Run:  [2/6] copy [Device=0 T=I32 N=2^20 Q=0.33333]\n\
         Skip: Too small.\n\
         Run:  [3/6] copy [Device=0 T=std::byte N=2^20 Q=0.33333]\n\
         Pass: Cold: 0.500000ms GPU, 0.600000ms CPU, 0.50s total GPU, 0.80s total wall, 1000x \n\
         Run:  [4/6] copy [Device=0 T=pair<a, b> N=2^20 Q=0.33333]\n\
         Pass: Cold: 0.700000ms GPU, 0.800000ms CPU, 0.50s total GPU, 0.80s total wall, 1000x \n",
    );
    let id = |nth: usize| cases[nth].case.clone();
    assert_eq!(
        outcomes(&launch),
        [
            (id(0), Status::Ok, vec![5e8, 2.5e8]),
            (id(1), Status::Unsupported, vec![]),
            (id(2), Status::Ok, vec![5e5])
        ]
    );
}

#[test]
fn a_long_list_is_run_in_parts_that_fit_a_command_line() {
    let names: Vec<_> = (0..1500).map(|nth| format!("{}{nth:04}", "x".repeat(100))).collect();
    let values: Vec<_> = names.iter().map(|name| json!({"input_string": name})).collect();
    let axes = json!([{"name": "S", "type": "string", "flags": "", "values": values}]);
    for (harness, output) in [
        (Harness::GoogleBenchmark, names.join("\n")),
        (Harness::Primbench, dry_run(&names)),
        (Harness::Nvbench, json!({"benchmarks": [{"name": "b", "axes": axes}]}).to_string()),
    ] {
        let played = Played::new(harness, "");
        let listed = played.list(&output).unwrap();
        let mut waiting: Vec<_> = listed.iter().rev().cloned().collect();
        let mut ran = Vec::new();
        while !waiting.is_empty() {
            let (launch, line) = played.run(&waiting, Inputs::default());
            assert!(line.len() <= 64 << 10, "{harness}: {}", line.len());
            waiting.truncate(waiting.len() - launch.cases.len());
            ran.extend(launch.cases);
        }
        assert!(ran.iter().eq(listed.iter().map(|listed| &listed.case)), "{harness}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), cases: 64, ..Default::default() })]

    #[test]
    fn a_pattern_matches_the_chosen_names_alone(
        names in prop::collection::vec(r"[ab .|^$*+?(){}\[\]\\]{1,3}", 2..20),
    ) {
        let chosen = &names[..names.len() / 2];
        let listed = |name: &String| ListedCase { selector: vec![name.clone()], ..Default::default() };
        let mut cases = chosen.iter().map(listed).collect();
        // The regex crate alone needs an escape inside these brackets.
        let pattern = pattern::exact(&mut cases, pattern::Dialect::EcmaScript).replace("[[]", r"\[");
        let regex = regex::Regex::new(&pattern).unwrap();
        for name in &names {
            prop_assert_eq!(regex.is_match(name), chosen.contains(name), "{} {}", pattern, name);
        }
    }
}
