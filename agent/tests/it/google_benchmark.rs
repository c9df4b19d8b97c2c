//! The agent with the real library.

use primfleet_proto::Status;

use crate::rig::{Rig, failures, head_only, statuses};

const PROGRAM: &str = r#"
#include <benchmark/benchmark.h>
#include <csignal>
#include <iostream>
#include <unistd.h>

int main(int argc, char** argv) {
    std::cout << "[" << getpid() << "] pool ready" << std::endl;
    benchmark::Initialize(&argc, argv);
    benchmark::RegisterBenchmark("dies", [](benchmark::State&) { std::raise(SIGSEGV); });
    benchmark::RegisterBenchmark("tile", [](benchmark::State& state) {
        if (state.range(0) % 4 == 1) return state.SkipWithError("the tile is too large");
        for (auto _ : state) state.SetIterationTime(1);
        state.counters["name"] = state.counters["real_time"] = 7;
    })->DenseRange(1, 40)->UseManualTime()->MinTime(0.5);
    benchmark::RunSpecifiedBenchmarks();
}
"#;

#[test]
#[ignore = "needs libbenchmark-dev and a C++ compiler"]
fn log_lines_run_options_counters_and_errors_are_all_taken_in() {
    let mut rig = Rig::started();
    rig.recipe.harness = "google-benchmark".into();
    rig.recipe.build = "c++ b.cc -lbenchmark -pthread -o b".into();
    rig.recipe.binaries = vec!["b".into()];
    let mut head = rig.build(&[("b.cc", PROGRAM)]);
    assert_eq!((head.cases.len(), &*head.cases[1].case), (41, "b/tile/1/manual_time"));

    let invocations = rig.measure(head_only(&head));
    let [("b/dies", reason)] = failures(&invocations)[..] else { panic!("{invocations:?}") };
    assert!(
        reason.starts_with("the process was killed by SIGSEGV: its last output was: ["),
        "{reason}"
    );
    let failed = statuses(&invocations).into_iter().filter(|(_, status)| *status == Status::Failed);
    assert_eq!(failed.count(), 10);
    assert_eq!(invocations.last().unwrap().results.last().unwrap().samples_ns, [1e9; 3]);

    head.cases.remove(0);
    assert_eq!(rig.measure(head_only(&head)).len(), 1);
    head.cases.retain(|listed| listed.position % 4 == 1);
    assert_eq!(rig.measure(head_only(&head)).len(), 3);
}
