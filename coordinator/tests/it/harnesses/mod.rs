//! Other tools' benchmarks, built at two commits and judged from end to end.

use crate::support::Scratch;

/// `id` gives a case's id from its name in `cases.h`.
fn gets_every_verdict_right(harness: &str, source: &str, build: &str, id: fn(&str) -> String) {
    let scratch = Scratch::new(&format!(
        "[suite.demo]\nrepo = 'repo'\nharness = '{harness}'\nbuild = '{build} -o bench'\n\
         binaries = ['bench']\ncase_timeout = '4s'\n"
    ));
    let sources = [("bench.c", source), ("cases.h", include_str!("cases.h"))];
    scratch.commit("base", &[sources[0], sources[1], ("commit.h", "#define HEAD 0\n")]);
    scratch.commit("head", &[("commit.h", "#define HEAD 1\n")]);

    let ran = scratch.run(&["submit", "--commit", "HEAD", "--local", "--json"]).expect(1);
    let json = ran.json();
    let rows = json["verdicts"].as_array().unwrap();
    let expected = [
        ("slow", "regressed", "slower"),
        ("crashing", "broken", "SIGABRT"),
        ("hanging", "broken", "did not finish in 4s"),
        ("added", "new", ""),
        ("removed", "removed", ""),
        ("slowly", "unchanged", ""),
        ("untouched", "unchanged", ""),
    ];
    assert_eq!(rows.len(), expected.len(), "{json:#}");
    for (name, verdict, reason) in expected {
        let row = rows.iter().find(|row| row["case"] == id(name)).expect(name);
        assert_eq!(row["verdict"], verdict, "{row:#}");
        assert!(row["reason"].as_str().unwrap().contains(reason), "{row:#}");
        if name == "slow" {
            assert!((row["change"].as_f64().unwrap() - 0.25).abs() < 0.02, "{row:#}");
            assert!((row["base_ns"].as_f64().unwrap() / 1e6 - 1.0).abs() < 0.05, "{row:#}");
        }
    }
}

#[test]
#[ignore = "needs libbenchmark-dev and a C++ compiler"]
fn a_real_google_benchmark_program() {
    let (source, build) = (include_str!("google.cc"), "c++ -x c++ bench.c -lbenchmark -pthread");
    gets_every_verdict_right("google-benchmark", source, build, |name| {
        format!("bench/{name}/manual_time")
    });
}

#[test]
fn a_stand_in_for_primbench() {
    let source = include_str!("primbench_stand_in.c");
    gets_every_verdict_right("primbench", source, "cc bench.c", |name| {
        format!("scan/cfg: {{ bs: 256 }}, kind: {name}")
    });
}

#[test]
fn a_stand_in_for_nvbench() {
    let source = include_str!("nvbench_stand_in.c");
    gets_every_verdict_right("nvbench", source, "cc bench.c", |name| {
        format!("bench/copy/Kind={name} N=2^20")
    });
}
