//! The gate as a required check: what is green, and the ways past it.

use std::{fs, process::Command};

use serde_json::{Value, json};

use crate::support::{Ran, SCRIPTED_SUITE, Scratch, wait_until};

const NIGHTLY: &str = "[suite.demo.nightly]\nschedule = '0 0 0 1 1 * 2020'\n";

fn local(scratch: &Scratch, args: &[&str]) -> Ran {
    scratch.run(&[args, &["--local"]].concat())
}

fn submit(scratch: &Scratch, args: &[&str]) -> Ran {
    local(scratch, &[&["submit", "--commit", "HEAD"], args].concat())
}

fn read(scratch: &Scratch, name: &str) -> String {
    fs::read_to_string(scratch.path(name)).unwrap()
}

/// The case and state of each finding.
fn findings(scratch: &Scratch) -> Vec<(String, String)> {
    let all = local(scratch, &["findings", "--all", "--json"]).json();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    all.as_array()
        .unwrap()
        .iter()
        .map(|it| (text(&it["effect"]["case"]), text(&it["state"])))
        .collect()
}

fn times(scratch: &Scratch, subject: &str, x: f64, y: f64) -> String {
    scratch.commit_cases(subject, &[("a/x", x, "ok"), ("b/pad", 1e3, "ok"), ("c/y", y, "ok")])
}

#[test]
fn lost_coverage_is_never_safe_to_merge() {
    let scratch = Scratch::new(&format!("{SCRIPTED_SUITE}[[suite.demo.policy]]\ncases = 'typo'\n"));
    scratch.commit_cases("base", &[("a/x", 1e3, "ok"), ("a/scan", 1e3, "ok")]);
    scratch.commit_cases("rename", &[("a/x", 1e3, "ok"), ("a/scan2", 2e3, "ok")]);
    submit(&scratch, &["--out", "out"])
        .expect(0)
        .says("No regression found, but 1 case removed")
        .says("`a/scan` may have been renamed to `a/scan2`")
        .says("policy for `typo` matches no case");
    assert!(!read(&scratch, "out/summary.md").contains("Safe to merge"));
    submit(&scratch, &["--fail-on", "removed,inconclusive"]).expect(1).says("1 case removed");

    scratch.commit_cases("skip", &[("a/x", 1e3, "ok"), ("a/scan2", 2e3, "unsupported")]);
    submit(&scratch, &[]).expect(1).says("Do not merge: 1 case skipped at head");
}

#[test]
fn a_failures_log_is_in_every_report_and_leaves_with_its_run() {
    let scratch = Scratch::new(SCRIPTED_SUITE);
    scratch.commit_cases("base", &[("a/x", 1e3, "ok")]);
    let runner = include_str!("support/scripted.sh")
        .replace("\nsleep", "\necho 'memory fault at 0x7f' >&2\nsleep");
    scratch.commit("crash", &[("cases.txt", "a/x 1000 crash\n"), ("scripted.sh", &runner)]);
    submit(&scratch, &["--out", "out"]).expect(1).says("| memory fault at 0x7f");
    for name in ["failures.log", "failures.json", "summary.md", "junit.xml", "report.html"] {
        assert!(read(&scratch, &format!("out/{name}")).contains("memory fault at 0x7f"), "{name}");
    }
    local(&scratch, &["submit", "--commit", "HEAD~", "--base", "HEAD~", "--out", "out"]).expect(0);
    assert!(!scratch.path("out/failures.log").exists());
}

#[test]
fn a_glob_that_matches_nothing_on_either_side_is_not_the_commits_fault() {
    let scratch = Scratch::new(&SCRIPTED_SUITE.replace("[\"runner\"]", "[\"bin/runner\"]"));
    times(&scratch, "base", 1e3, 1e3);
    times(&scratch, "head", 1e3, 1e3);
    submit(&scratch, &[]).expect(2).says("bin/runner").says("[suite.demo]");
}

#[test]
fn a_waiver_passes_one_change_and_its_squash_is_born_accepted() {
    let scratch = Scratch::new(&format!("{SCRIPTED_SUITE}{NIGHTLY}"));
    let base = times(&scratch, "base", 1e3, 1e3);
    scratch.git(&["checkout", "--quiet", "-b", "topic"]);
    times(&scratch, "first try", 1050.0, 1e3);
    times(&scratch, "slower", 1080.0, 1e3);
    let waive = |up_to| {
        submit(
            &scratch,
            &["--json", "--waive", ".", "--up-to", up_to, "--reason", "a fix", "--by", "ci"],
        )
    };
    waive("5%").expect(1).says("past its waiver's 5%");
    let row = waive("10%").expect(0).json()["verdicts"][0].clone();
    assert_eq!(
        [&row["verdict"], &row["waiver"], &row["fails_run"]],
        [&json!("regressed"), &json!("a fix"), &json!(false)]
    );
    submit(&scratch, &[]).expect(1);

    scratch.git(&["checkout", "--quiet", "main"]);
    times(&scratch, "squashed", 1080.0, 1e3);
    // The waiver's pattern takes in this case too, but another commit slows it.
    times(&scratch, "innocent-looking", 1080.0, 1060.0);
    local(&scratch, &["nightly", "--base", &base]).expect(1).says("Opened in spite of a waiver");
    assert_eq!(
        findings(&scratch),
        [("a/x".into(), "accepted".into()), ("c/y".into(), "open".into())]
    );
    local(&scratch, &["findings", "--all"]).says("by ci: a fix");
}

#[test]
fn a_finding_stays_open_while_its_case_fails_beside_another_and_passes_alone() {
    let scratch = Scratch::new(&format!("{SCRIPTED_SUITE}{NIGHTLY}"));
    let commit = |subject, time, status| {
        scratch.commit_cases(subject, &[("a/x", time, "ok"), ("b/y", 1e3, status)])
    };
    let base = commit("base", 1000.0, "ok");
    commit("break", 1000.0, "wrong-unless-first");
    local(&scratch, &["nightly", "--base", &base]).expect(1);
    commit("unrelated", 1001.0, "wrong-unless-first");
    local(&scratch, &["nightly"]);
    assert_eq!(findings(&scratch), [("b/y".into(), "open".into())]);
    commit("fix", 1001.0, "ok");
    local(&scratch, &["nightly"]).expect(0);
    assert_eq!(findings(&scratch), [("b/y".into(), "fixed".into())]);
}

#[test]
fn a_trailer_waives_only_where_the_suite_allows() {
    let scratch = Scratch::new(SCRIPTED_SUITE);
    let base = times(&scratch, "base", 1e3, 1e3);
    times(&scratch, "slower\n\nPerf-Waiver: ^a/ up to 10%: a fix", 1080.0, 1e3);
    submit(&scratch, &[]).expect(1).says("does not set `waiver_trailers`");
    fs::write(
        scratch.path("primfleet.toml"),
        format!("{SCRIPTED_SUITE}waiver_trailers = true\n{NIGHTLY}"),
    )
    .unwrap();
    submit(&scratch, &[]).expect(0).says("`^a/` is waived up to 10% by test: a fix");
    local(&scratch, &["nightly", "--base", &base]).expect(0);
    assert_eq!(findings(&scratch), [("a/x".into(), "accepted".into())]);

    times(&scratch, "mistyped\n\nPerf-Waiver: ^a/ 10%", 1080.0, 1e3);
    submit(&scratch, &[]).expect(2).says("REGEX up to 10%: REASON");
}

#[test]
fn a_night_holds_each_culprit_to_its_own_waivers() {
    let scratch = Scratch::new(&format!("{SCRIPTED_SUITE}waiver_trailers = true\n{NIGHTLY}"));
    let base = times(&scratch, "base", 1e3, 1e3);
    times(&scratch, "one\n\nPerf-Waiver: ^a/ up to 10%: first", 1080.0, 1e3);
    times(&scratch, "two\n\nPerf-Waiver: ^a/ up to 10%: second", 1166.0, 1e3);
    local(&scratch, &["nightly", "--base", &base]).expect(0).says("0 opened, 0 closed, 0 open");
    local(&scratch, &["findings", "--all"]).says("first").says("second");
    local(&scratch, &["nights"]).says("last: started night 1 by hand");

    times(&scratch, "three\n\nPerf-Waiver: ^c/ up to 3%: tiny", 1166.0, 1300.0);
    times(&scratch, "four\n\nPerf-Waiver: ^c/ up to 50%: generous", 1166.0, 1300.0);
    let night = local(&scratch, &["nightly", "--json"]).expect(1).json();
    assert_eq!(
        findings(&scratch),
        [("a/x".into(), "accepted".into()), ("c/y".into(), "open".into())]
    );
    let summary = format!("primfleet-data/dataset/suite=demo/run={}/summary.md", night["runs"][0]);
    let summary = read(&scratch, &summary);
    assert!(summary.lines().next().unwrap().contains("1 case regressed"), "{summary}");
}

#[test]
fn an_accepted_finding_does_not_hide_a_later_slowdown_from_the_same_base() {
    let scratch = Scratch::new(&format!("{SCRIPTED_SUITE}waiver_trailers = true\n{NIGHTLY}"));
    let base = times(&scratch, "base", 1e3, 1e3);
    times(&scratch, "waived\n\nPerf-Waiver: ^a/ up to 10%: a fix", 1050.0, 1e3);
    local(&scratch, &["nightly", "--base", &base]).expect(0);
    times(&scratch, "not waived", 1470.0, 1e3);
    local(&scratch, &["nightly", "--base", &base]).expect(1);
    assert_eq!(
        findings(&scratch),
        [("a/x".into(), "accepted".into()), ("a/x".into(), "open".into())]
    );
}

#[test]
fn only_the_waivers_of_the_commits_that_a_fallback_passes_over_apply() {
    let scratch =
        Scratch::new(&format!("{SCRIPTED_SUITE}waiver_trailers = true\nbase_fallback = true\n"));
    times(&scratch, "first", 1e3, 1e3);
    times(&scratch, "builds\n\nPerf-Waiver: ^c/ up to 10%: spent", 1e3, 1e3);
    scratch.commit("breaks\n\nPerf-Waiver: ^a/ up to 10%: a fix", &[("build.sh", "false")]);
    times(&scratch, "mends", 1080.0, 1080.0);
    let verdicts = submit(&scratch, &["--json"]).expect(1).json()["verdicts"].clone();
    assert_eq!([&verdicts[0]["waiver"], &verdicts[2]["waiver"]], [&json!("a fix"), &Value::Null]);
}

#[test]
fn a_submission_that_fails_leaves_no_earlier_report() {
    let scratch = Scratch::new(SCRIPTED_SUITE);
    times(&scratch, "base", 1e3, 1e3);
    times(&scratch, "head", 1e3, 1e3);
    submit(&scratch, &["--out", "out"]).expect(0);
    submit(&scratch, &["--out", "out", "--base", "unknown"]).expect(2);
    assert_eq!(fs::read_dir(scratch.path("out")).unwrap().count(), 0);
}

#[test]
fn a_mute_is_checked_against_a_run_of_the_whole_suite() {
    let scratch = Scratch::new(SCRIPTED_SUITE);
    times(&scratch, "base", 1e3, 1e3);
    times(&scratch, "head", 1e3, 1e3);
    submit(&scratch, &[]).expect(0);
    submit(&scratch, &["--filter", "^a/"]).expect(0);
    let mute = |cases| local(&scratch, &["mute", cases, "--until", "2999-01-31", "--reason", "r"]);
    assert_eq!(mute("^c/").expect(0).stderr, "");
    mute("typo").expect(0).says("matches no case of the last run of the whole suite, 1");
}

#[test]
fn waivers_mutes_compare_and_history_follow_a_rename() {
    let rename = "[[suite.demo.rename]]\nfrom = '^old/'\nto = 'new/'\n";
    let scratch = Scratch::new(&format!("{SCRIPTED_SUITE}{rename}"));
    let series = || local(&scratch, &["history", "--json"]).expect(0).json()["series"].clone();
    scratch.commit_cases("first", &[("old/x", 1e3, "ok")]);
    scratch.commit_cases("second", &[("old/x", 1e3, "ok")]);
    submit(&scratch, &[]).expect(0);
    scratch.git(&["checkout", "--quiet", "-b", "topic"]);
    scratch.commit_cases("rename", &[("new/x", 1080.0, "ok")]);
    submit(&scratch, &["--waive", "^old/", "--up-to", "10%", "--reason", "r"]).expect(0);
    local(&scratch, &["history", "--json", "--filter", "^new/"]).expect(3);

    scratch.git(&["branch", "--force", "main", "topic"]);
    local(&scratch, &["mute", "^old/", "--until", "2999-01-31", "--reason", "r"]).expect(0);
    submit(&scratch, &["--base", "HEAD~2"]).expect(0).says("muted");
    assert_eq!(series(), 1);
    let compared = local(&scratch, &["compare", "--base", "1", "--head", "2", "--json"]).json();
    assert_eq!(compared["verdicts"][0]["renamed_from"], "old/x");
}

#[test]
fn a_muted_case_is_shown_and_fails_nothing_until_it_is_unmuted() {
    let scratch = Scratch::new(&format!("{SCRIPTED_SUITE}{NIGHTLY}"));
    let base = times(&scratch, "base", 1e3, 1e3);
    times(&scratch, "slower", 2e3, 1e3);
    let mute = |until| {
        local(&scratch, &["mute", "^a/", "--until", until, "--reason", "noisy", "--by", "ci"])
    };
    mute("2020-01-01").expect(2).says("in the past");
    mute("01/02/2999").expect(2).says("year, month and day");
    mute("2999-01-31").expect(0);
    local(&scratch, &["mutes"]).says("2999-01-31 23:59").says("ci").says("noisy");
    let row = submit(&scratch, &["--json"]).expect(0).json()["verdicts"][0].clone();
    assert_eq!([&row["verdict"], &row["muted"]], [&json!("regressed"), &json!(true)]);
    local(&scratch, &["nightly", "--base", &base]).expect(0);
    assert_eq!(findings(&scratch), [("a/x".into(), "open".into())]);

    local(&scratch, &["unmute", "^a/"]).expect(0);
    local(&scratch, &["unmute", "^a/"]).expect(2).says("is not muted");
    submit(&scratch, &[]).expect(1);
}

#[test]
fn a_declared_rename_is_followed_in_findings_bisection_and_history() {
    let rename = "[[suite.demo.rename]]\nfrom = 'scan'\nto = 'scan_v2'\n";
    let scratch = Scratch::new(&format!("{SCRIPTED_SUITE}{NIGHTLY}{rename}"));
    let commit = |id, ns| scratch.commit_cases("a change", &[(id, ns, "ok")]);
    let (good, culprit) = (commit("a/scan", 1e3), commit("a/scan", 2e3));
    local(&scratch, &["nightly", "--base", &good]).expect(1);
    commit("a/scan_v2", 2e3);
    local(&scratch, &["nightly"]).expect(0);
    assert_eq!(findings(&scratch), [("a/scan_v2".into(), "open".into())]);
    local(&scratch, &["bisect", "--good", &good, "--bad", "HEAD"])
        .expect(1)
        .says(&format!("culprit: {culprit}"));
    commit("a/scan_v2", 1e3);
    local(&scratch, &["nightly"]).expect(0);
    assert_eq!(findings(&scratch), [("a/scan_v2".into(), "fixed".into())]);
    assert_eq!(local(&scratch, &["history", "--json"]).expect(0).json()["series"], 1);
}

#[test]
fn cancel_on_exit_cancels_and_a_local_coordinator_serves_only_its_owner() {
    let scratch = Scratch::new(SCRIPTED_SUITE);
    times(&scratch, "base", 1e3, 1e3);
    scratch.commit("never ends", &[("build.sh", "echo Compiling it; sleep 600")]);
    let status = |run: &str| local(&scratch, &["status", run, "--json", "--data", "data"]);
    let terminate = |pid: u32| Ran::of(Command::new("kill").arg(pid.to_string())).expect(0);
    let arguments = ["submit", "--commit", "HEAD", "--cancel-on-exit"];
    {
        let served = scratch.serve(&["--lease-timeout", "12s"]);
        let _agents = served.agents(1);
        let mut client = scratch.command("coordinator", &arguments);
        let mut client =
            scratch.spawn("client.log", client.env("PRIMFLEET_COORDINATOR", &served.url));
        wait_until("the build's output is shown", || {
            read(&scratch, "client.log").contains("Compiling it")
        });
        terminate(client.child.id());
        assert_eq!(client.child.wait().unwrap().code(), Some(3));
        assert_eq!(status("1").json()["problems"][0]["cancelled"], true);
    }

    let arguments = [&arguments[..], &["--local", "--data", "data"]].concat();
    let mut owner = scratch.spawn("owner.log", &mut scratch.command("coordinator", &arguments));
    wait_until("the local run builds", || read(&scratch, "owner.log").contains("building head"));
    let url = read(&scratch, "data/local.url");
    scratch.run(&["status", "--coordinator", &url]).expect(2).says("needs a token");
    local(&scratch, &["cancel", "2", "--data", "data"]).expect(0);
    assert_eq!(owner.child.wait().unwrap().code(), Some(3));
}
