//! What a run says of kernels and metrics. The binaries are made up, and the times scripted.

use std::fs;

use crate::{
    made_up::{MadeUp, bundle, kernel},
    support::{Ran, SCRIPTED_SUITE, Scratch},
};

fn with_library(more: &str) -> Scratch {
    Scratch::new(
        &(SCRIPTED_SUITE.replace(r#"["cases.txt"]"#, r#"["cases.txt", "libscan.so"]"#) + more),
    )
}

fn commit(scratch: &Scratch, scan: MadeUp, time: f64) {
    let library = bundle("gfx942", &[scan, kernel("fill", 8)]);
    fs::write(scratch.path("repo/libscan.so"), library).unwrap();
    scratch.commit_cases("edit", &[("a/x", time, "ok"), ("b/y", 1e3, "ok")]);
}

fn submit(scratch: &Scratch, args: &[&str]) -> Ran {
    scratch.run(&[&["submit", "--commit", "HEAD", "--local"], args].concat())
}

fn read(scratch: &Scratch, name: &str) -> String {
    fs::read_to_string(scratch.path(name)).unwrap()
}

#[test]
fn a_finding_carries_its_kernels_and_inspect_says_the_same_of_the_artifacts() {
    let scratch = with_library("");
    commit(&scratch, kernel("scan", 41), 1e3);
    commit(&scratch, kernel("scan", 76), 1.2e3);
    let change = "VGPRs 41 to 76, occupancy 100% to 75%";
    submit(&scratch, &["--out", "out"]).expect(1).says(change).says("eometric mean");
    for file in ["out/summary.md", "out/report.html"] {
        assert!(read(&scratch, file).contains(change), "{file}");
    }
    assert!(scratch.path("out/kernels.parquet").exists());

    scratch.run(&["artifacts", "1", "--out", "got", "--local"]).expect(0);
    let sides =
        ["--base", "got/software/base/libscan.so", "--head", "got/software/head/libscan.so"];
    let inspect = |more: &[&str]| scratch.run(&[&["inspect"], &sides[..], more].concat()).expect(0);
    inspect(&["--out", "inspected"]).says(change).says("2 kernels: 1 changed, 1 the same");
    assert!(read(&scratch, "inspected/report.html").contains(change));
    assert_eq!(inspect(&["--json"]).json()["kernels"][0]["head"]["registers"], 76);
    let text = ["inspect", "--base", "primfleet.toml", "--head", sides[3]];
    scratch.run(&text).expect(2).says("not an ELF file");

    commit(&scratch, kernel("scan", 76), 1.5e3);
    submit(&scratch, &[]).expect(1).says("no kernel changed");
}

#[test]
fn a_malformed_binary_costs_only_its_kernels() {
    let scratch = with_library("");
    commit(&scratch, kernel("scan", 41), 1e3);
    fs::write(scratch.path("repo/libscan.so"), &bundle("gfx942", &[])[..100]).unwrap();
    scratch.commit_cases("cut", &[("a/x", 1.2e3, "ok"), ("b/y", 1e3, "ok")]);
    let ran =
        submit(&scratch, &[]).expect(1).says("The kernels of `libscan.so` cannot be read at head");
    assert!(!ran.stdout.contains("no kernel changed"), "{}", ran.stdout);
}

#[test]
fn new_spills_fail_a_run_whose_times_are_the_same() {
    let scratch = with_library("[[suite.demo.metric]]\nname = 'spills'\n");
    commit(&scratch, kernel("scan", 41), 1e3);
    commit(&scratch, kernel("scan", 60), 1e3);
    submit(&scratch, &[]).expect(0);
    commit(&scratch, MadeUp { spills: 3, ..kernel("scan", 60) }, 1e3);
    submit(&scratch, &["--out", "out"]).expect(1).says("spills 0 to 3 in scan");
    assert!(read(&scratch, "out/junit.xml").contains("spills 0 to 3"));
    scratch.run(&["report", "2", "--local"]).says("spills 0 to 3 in scan");

    let library =
        [MadeUp { spills: 3, ..kernel("scan", 60) }, MadeUp { spills: 9, ..kernel("sort", 60) }];
    fs::write(scratch.path("repo/libscan.so"), bundle("gfx942", &library)).unwrap();
    scratch.commit_cases("a new case", &[("c/z", 1e3, "ok")]);
    submit(&scratch, &["--out", "out"]).expect(1).says("spills 0 to 9 in sort");
}

#[test]
fn a_counter_stands_beside_the_verdict_and_gates_only_as_a_metric() {
    let commit = |scratch: &Scratch, allocations: u32, watts: u32| {
        // `watts` has the noise of the time, which is about 1,000.
        let details = format!(
            r#"],\"details\":{{\"allocations\":\"{allocations}\",\"watts\":\"%s\"}}}}\n", $1, status[$1], samples, samples * {watts} / 1000"#
        );
        let runner = include_str!("support/scripted.sh")
            .replace(r#"]}\n", $1, status[$1], samples"#, &details);
        let files = [
            ("cases.txt", "a/x 1000 ok\n"),
            ("scripted.sh", &runner),
            ("build.sh", "cp scripted.sh runner"),
        ];
        scratch.commit("edit", &files);
    };
    let metric = |name: &str, rest: &str| {
        format!("[[suite.demo.metric]]\nname = '{name}'\nbetter = 'lower'\n{rest}\n")
    };
    let scratch = Scratch::new(SCRIPTED_SUITE);
    commit(&scratch, 100, 300);
    commit(&scratch, 101, 330);
    for (gate, status, told) in [
        (String::new(), 0, "allocations 100 to 101"),
        (metric("allocations", ""), 1, "allocations 100 to 101"),
        (metric("allocations", "tolerance = '1%'"), 0, "allocations 100 to 101"),
        (metric("watts", ""), 1, "watts 300"),
        (metric("watts", "tolerance = '20%'"), 0, "watts 300"),
        (metric("wats", ""), 0, "The metric `wats` was not checked"),
    ] {
        fs::write(scratch.path("primfleet.toml"), format!("{SCRIPTED_SUITE}{gate}")).unwrap();
        submit(&scratch, &[]).expect(status).says(told);
    }
}
