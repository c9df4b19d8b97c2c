//! The harness against the real library, whose regex engine is libstdc++'s.

use std::{fs::File, path::Path, process::Command};

use primfleet_proto::{ListedCase, Status};
use primfleet_suites::{Binary, Harness, Inputs};

use super::*;

const PROGRAM: &str = r#"
#include <benchmark/benchmark.h>
#include <cstdio>
#include <cstdlib>
#include <string>

static void add(const std::string& name, double seconds) {
    benchmark::RegisterBenchmark(name.c_str(), [=](benchmark::State& state) {
        if (seconds < 0) std::abort();
        for (auto _ : state) state.SetIterationTime(seconds);
    })->UseManualTime()->Iterations(1);
}

int main(int argc, char** argv) {
    std::puts("Device: none");
    benchmark::Initialize(&argc, argv);
    add("-a<b[2]>{c}|^$\\+*?.(\"", 1);
    add("twin", 2);
    add("twin", 3);
    add("dies", -1);
    for (int n = 0; n < 3000; n++) add(std::to_string(n), 4);
    benchmark::RunSpecifiedBenchmarks();
}
"#;

fn start(program: &Path, args: &[String], stdout: &Path) -> bool {
    let mut command = Command::new(program);
    command.args(args).stdout(File::create(stdout).unwrap()).output().unwrap().status.success()
}

#[test]
#[ignore = "needs libbenchmark-dev and a C++ compiler"]
fn lists_and_runs_exactly_what_is_chosen() {
    let folder = tempfile::tempdir().unwrap();
    let (source, program) = (folder.path().join("b.cc"), folder.path().join("b"));
    fs::write(&source, PROGRAM).unwrap();
    let mut compile = Command::new("c++");
    compile.arg(&source).args(["-lbenchmark", "-pthread", "-o"]).arg(&program);
    assert!(compile.status().unwrap().success());

    let args = ["--benchmark_filter=-^0/", "--benchmark_enable_random_interleaving=true"];
    let args = args.map(String::from);
    let binary = Binary { harness: Harness::GoogleBenchmark, path: "out/b", args: &args };
    let listing = binary.list(folder.path(), false).unwrap();
    assert!(start(&program, &listing.args, &listing.stdout));
    let listed = listing.read().unwrap();
    assert_eq!(listed.len(), 1 + 4 + 2999);
    assert_eq!(listed[3].case, "b/twin/manual_time #2");

    let run = |cases: &[ListedCase]| {
        let scratch = tempfile::tempdir().unwrap();
        let launch = binary.run(cases, Inputs::default(), scratch.path()).unwrap();
        let ended_well = start(&program, &launch.args, &launch.stdout);
        let ran = ResultFile::read(scratch.path().join("results.json")).map_or(0, |f| f.rows.len());
        (ended_well, ran, launch.read().unwrap().results, launch.cases)
    };

    let (ended_well, _, results, _) = run(&[5, 4, 3, 1].map(|nth| listed[nth].clone()));
    assert!(!ended_well);
    let finished = results.iter().map(|result| (&result.case, &result.samples_ns[..]));
    assert!(finished.eq([(&listed[1].case, &[1e9; 3][..]), (&listed[3].case, &[3e9; 3][..])]));

    let (_, _, banner, _) = run(&listed[..1]);
    assert_eq!(banner[0].status(), Status::Unsupported);

    let (ended_well, ran, results, taken) = run(&listed[5..]);
    assert!(ended_well && (500..2999).contains(&ran));
    assert_eq!((results.len(), taken.len()), (ran, ran));
}
