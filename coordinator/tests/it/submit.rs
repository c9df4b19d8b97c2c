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

fn two_commits(config: &str) -> (Scratch, String, String) {
    let scratch = Scratch::new(config);
    let base = scratch.commit_cases("base", &[("a/x", 1e3, "ok")]);
    let head = scratch.commit_cases("head", &[("a/x", 1e3, "ok"), ("a/y", 1e3, "ok")]);
    (scratch, base, head)
}

#[test]
fn each_mistake_is_named() {
    let (scratch, base, _) = two_commits(SCRIPTED_SUITE);
    let served = scratch.serve(&[]);
    let _agents = served.agents(1);
    for (args, status, message) in [
        (&["--commit", "nowhere"][..], 2, "unknown revision `nowhere`"),
        (&["--commit", "HEAD", "--base", "HEAD~9"], 2, "unknown revision `HEAD~9`"),
        (&["--commit", &base], 2, "has no parent: give --base"),
        (&["--commit", "HEAD", "--suite", "dmeo"], 2, "demo"),
        (&["--commit", "HEAD", "--filter", "("], 2, "not a regular expression"),
        (&["--commit", "HEAD", "--filter", "zebra"], 2, "matches none of the 2 cases"),
        (&["--commit", "HEAD", "--arch", "gfx942;ls"], 2, "not the name of an architecture"),
        (
            &["--commit", "HEAD", "--arch", "gfx942,software"],
            3,
            "no agent for gfx942 (the fleet has software)",
        ),
        (&["--commit", "HEAD", "--out", "primfleet.toml"], 2, "cannot write in primfleet.toml"),
    ] {
        served.run(&[&["submit", "--wait"], args].concat()).expect(status).says(message);
    }
    scratch.run(&["status"]).expect(2).says("--coordinator URL");
    scratch.run(&["status", "--local"]).expect(2).says("holds no runs");
    let url = served.url.clone();
    drop(served);
    scratch.run(&["status", "--coordinator", &url]).expect(3).says("cannot reach the coordinator");
}

#[test]
fn a_failed_build_shows_the_end_of_its_log() {
    let (scratch, _, _) = two_commits(SCRIPTED_SUITE);
    scratch.commit("broken", &[("build.sh", "seq 100000; echo missing semicolon >&2; exit 1")]);
    let submit = ["submit", "--commit", "HEAD", "--local"];
    let ran = scratch.run(&submit).expect(1).says("does not build").says("missing semicolon");
    assert!(ran.stdout.len() < 10_000);
    scratch.commit_cases("mended", &[("a/x", 1e3, "ok")]);
    scratch.run(&submit).expect(3).says("base").says("missing semicolon");
}

#[test]
fn the_base_is_the_merge_base_or_the_first_parent_in_a_path_or_a_mirror() {
    let (scratch, first, second) = two_commits(SCRIPTED_SUITE);
    let url = format!("repo = \"file://{}\"", scratch.path("repo").display());
    let mirrored =
        SCRIPTED_SUITE.replace("suite.demo", "suite.mirrored").replace("repo = \"repo\"", &url);
    std::fs::write(scratch.path("primfleet.toml"), format!("{SCRIPTED_SUITE}{mirrored}")).unwrap();
    scratch.git(&["checkout", "--quiet", "--detach", &first]);
    scratch.commit("one", &[]);
    let proposed = scratch.commit("two", &[]);
    scratch.git(&["update-ref", "refs/pull/7/head", "HEAD"]);
    scratch.git(&["checkout", "--quiet", "main"]);
    let served = scratch.serve(&[]);
    let _agents = served.agents(1);

    for suite in ["demo", "mirrored"] {
        for (revision, head) in [
            ("refs/pull/7/head", &proposed),
            ("HEAD", &second),
            ("main", &second),
            (&second[..9], &second),
        ] {
            let status = served
                .run(&["submit", "--suite", suite, "--commit", revision, "--json"])
                .expect(0)
                .json();
            assert_eq!(
                [&status["base_commit"], &status["head_commit"]],
                [&first, head].map(String::as_str),
                "{suite} {revision}"
            );
        }
    }
    let third = scratch.commit_cases("third", &[("a/x", 2e3, "ok")]);
    served
        .run(&["submit", "--suite", "mirrored", "--commit", "main", "--wait"])
        .expect(1)
        .says(&third[..12]);
}
