//! `coordinator submit`, from the command line to the verdicts.

use crate::support::{SCRIPTED_SUITE, Scratch};

#[test]
fn a_local_run_gives_each_kind_of_verdict() {
    let scratch = Scratch::new(SCRIPTED_SUITE);
    let both =
        [("a/same", 1e3, "ok"), ("a/never", 1e3, "wrong"), ("a/skipped", 1e3, "unsupported")];
    let base = [
        ("a/slower", 1e3, "ok"),
        ("a/faster", 1e3, "ok"),
        ("a/dies", 1e3, "ok"),
        ("a/mended", 1e3, "wrong"),
        ("a/old", 1e3, "ok"),
    ];
    let head = [
        ("a/slower", 1.1e3, "ok"),
        ("a/faster", 0.9e3, "ok"),
        ("a/dies", 1e3, "crash"),
        ("a/mended", 1e3, "ok"),
        ("a/young", 1e3, "ok"),
    ];
    scratch.commit_cases("base", &[&both[..], &base].concat());
    scratch.commit_cases("head", &[&both[..], &head].concat());

    let ran = scratch
        .run(&["submit", "--commit", "HEAD", "--local", "--json"])
        .expect(1)
        .says("report.html");
    for (case, verdict) in [
        ("a/same", "unchanged"),
        ("a/never", "broken"),
        ("a/skipped", "unsupported"),
        ("a/slower", "regressed"),
        ("a/faster", "improved"),
        ("a/dies", "broken"),
        ("a/mended", "fixed"),
        ("a/old", "removed"),
        ("a/young", "new"),
    ] {
        assert_eq!(ran.verdict(case), verdict, "{case}");
    }
    scratch.run(&["status", "--local"]).expect(0).says("1 regressed");
    scratch.run(&["report", "1", "--local", "--out", "out"]).expect(1).says("a/slower");
    assert!(scratch.path("out/samples.parquet").exists());
}

#[test]
fn a_fleet_serves_one_run_after_another() {
    let scratch = Scratch::new(SCRIPTED_SUITE);
    scratch.commit_cases("base", &[("a/x", 1e3, "ok")]);
    scratch.commit_cases("head", &[("a/x", 1e3, "ok")]);
    let served = scratch.serve(&[]);
    let _agents = served.agents(2);
    served.run(&["submit", "--commit", "HEAD", "--wait"]).expect(0).says("1 unchanged");
    served
        .run(&["submit", "--commit", "HEAD", "--filter", "nothing", "--wait"])
        .expect(2)
        .says("matches none of the 1 cases");
}
