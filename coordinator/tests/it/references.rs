//! What one night misses, later nights find.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Ran, SCRIPTED_SUITE, Scratch, Served, wait_until};

fn nightly(keys: &str) -> Scratch {
    Scratch::new(&format!(
        "{SCRIPTED_SUITE}{keys}\n[suite.demo.nightly]\nschedule = '0 0 0 1 1 * 2020'\n"
    ))
}

fn night(scratch: &Scratch, x: f64) -> (String, Ran) {
    let commit = scratch.commit_cases("a change", &[("a/x", x, "ok"), ("a/y", 1e3, "ok")]);
    (commit, scratch.run(&["nightly", "--local", "--json"]))
}

fn list(scratch: &Scratch, what: &str) -> Value {
    scratch.run(&[what, "--local", "--json"]).expect(0).json()
}

#[test]
fn creep_becomes_a_finding_and_an_acceptance_moves_the_reference_until_it_is_undone() {
    let scratch = nightly("");
    let (first, _) = night(&scratch, 1000.0);
    night(&scratch, 1007.0).1.expect(0);
    let (_, ran) = night(&scratch, 1014.0);
    assert_eq!(ran.expect(0).json()["reference_runs"], json!([]));
    let (third, ran) = night(&scratch, 1021.0);
    let ran = ran.expect(1).json();
    let finding = list(&scratch, "findings")[0].clone();
    assert_eq!([&finding["effect"]["case"], &finding["base_commit"]], ["a/x", &first]);
    assert_eq!(finding["run"], ran["reference_runs"][0]);
    scratch.run(&["report", &ran["runs"][0].to_string(), "--local", "--out", "out"]);
    let summary = fs::read_to_string(scratch.path("out/summary.md")).unwrap();
    assert!(summary.contains("Failed: 1 new finding"), "{summary}");

    let reference = || list(&scratch, "references")[0].clone();
    let accept =
        |more: &[&str]| scratch.run(&[&["accept", "1", "--local", "--by", "ann"], more].concat());
    accept(&["--undo"]).expect(2).says("is open, and not accepted");
    accept(&["--reason", "worth it"]).expect(0).says("accepted by ann").says(": worth it");
    assert_eq!([&reference()["commit"], &reference()["reason"]], [&third, "accepted"]);
    assert_eq!(night(&scratch, 1021.0).1.expect(0).json()["open"], 0);
    accept(&["--undo"]).expect(0).says("open again, by ann");
    assert_eq!(reference()["commit"], first);

    let (faster, _) = night(&scratch, 900.0);
    assert_eq!(list(&scratch, "findings"), json!([]));
    let (next, _) = night(&scratch, 900.0);
    assert!([faster, next].contains(&reference()["commit"].as_str().unwrap().to_owned()));
    assert_eq!(reference()["reason"], "improved");
}

#[test]
fn a_slowdown_behind_a_night_without_a_time_is_found_with_its_commit() {
    let scratch = nightly("commit_url = 'https://example.org/c/{commit}'");
    night(&scratch, 1000.0);
    scratch.commit_cases("skip it", &[("a/x", 1e3, "unsupported"), ("a/y", 1e3, "ok")]);
    scratch.run(&["nightly", "--local"]).expect(1);
    let mut config = fs::read_to_string(scratch.path("primfleet.toml")).unwrap();
    let (slower, _) = night(&scratch, 1100.0);
    assert_eq!(list(&scratch, "findings")[0]["last_verdict"], "regressed");
    scratch.run(&["findings", "--local"]).says("skip it, by test https://example.org/c/");

    // The finding outlasts a rename that nobody has declared yet.
    scratch.commit_cases("rename", &[("b/x", 1100.0, "ok"), ("a/y", 1e3, "ok")]);
    scratch.run(&["nightly", "--local"]).says("went as new ones came").says("1 open");
    config += "[[suite.demo.rename]]\nfrom = 'a/x'\nto = 'b/x'\n";
    scratch.write("primfleet.toml", &config);
    scratch.commit("later", &[]);
    scratch.run(&["nightly", "--local"]).says("1 open");
    let finding = list(&scratch, "findings")[0].clone();
    assert_eq!(
        [&finding["effect"]["case"], &finding["last_verdict"]],
        ["b/x", "regressed"],
        "{slower}"
    );
}

#[test]
fn a_case_that_is_back_after_its_skipping_was_accepted_is_held_to_its_old_time() {
    let scratch = nightly("");
    let (first, _) = night(&scratch, 1000.0);
    scratch.commit_cases("skip it", &[("a/x", 1e3, "unsupported"), ("a/y", 1e3, "ok")]);
    scratch.run(&["nightly", "--local"]).expect(1);
    scratch.run(&["accept", "1", "--local", "--reason", "for now"]).expect(0);
    night(&scratch, 1500.0).1.expect(1);
    assert_eq!(list(&scratch, "findings")[0]["base_commit"], first);
}

#[test]
fn a_slowdown_in_a_rename_is_found_once_the_rename_is_declared() {
    let scratch = nightly("");
    night(&scratch, 1000.0);
    night(&scratch, 1200.0).1.expect(1);
    let slower = scratch.commit_cases("rename", &[("b/x", 1200.0, "ok"), ("b/y", 1300.0, "ok")]);
    scratch.run(&["nightly", "--local"]);
    let config = fs::read_to_string(scratch.path("primfleet.toml")).unwrap();
    scratch.write("primfleet.toml", &(config + "[[suite.demo.rename]]\nfrom = 'a/'\nto = 'b/'\n"));
    scratch.commit("later", &[]);
    scratch.run(&["nightly", "--local"]).expect(1).says("1 opened, 0 closed, 2 open");
    let finding = list(&scratch, "findings")[1].clone();
    assert_eq!([&finding["effect"]["case"], &finding["culprits"][0]], ["b/y", &slower]);
    assert_eq!(list(&scratch, "references").as_array().unwrap().len(), 2);
}

/// A suite with an open finding of 10%, and then an accepted one that took its case to `time`.
fn open_and_then_accepted(time: f64) -> Scratch {
    let scratch = nightly("");
    for time in [1000.0, 1100.0, time] {
        night(&scratch, time);
    }
    scratch.run(&["accept", "2", "--local", "--reason", "needed"]).expect(0);
    scratch
}

#[test]
fn a_revert_closes_its_finding_though_a_later_slowdown_was_accepted() {
    let scratch = open_and_then_accepted(1320.0);
    assert_eq!(night(&scratch, 1320.0).1.json()["open"], 1);
    assert_eq!(night(&scratch, 1200.0).1.expect(0).json()["open"], 0);
}

/// Runs a night with a compiler that multiplies every time by its version. The file `noise` is added to
/// the runner's noise. A commit that is not `ported` builds only with version 1.0.
fn night_with(served: &Served, scratch: &Scratch, version: &str, ported: bool) -> Ran {
    scratch.commit_cases("a change", &[("a/x", 1e3, "ok")]);
    night_of(served, scratch, version, ported, 1e3)
}

/// As [`night_with`], with one new commit. Its case takes `time` before the compiler has multiplied it.
fn night_of(served: &Served, scratch: &Scratch, version: &str, ported: bool, time: f64) -> Ran {
    let [compiler, noise] = ["compiler", "noise"].map(|name| scratch.path(name));
    let [compiler, noise] = [compiler.display(), noise.display()];
    let build = format!(
        "{ported} || grep -qx 1.0 {compiler} || exit 1
        sed 's|0.002|(0.002 + 0 * (getline noise <\"{noise}\") + noise)|' scripted.sh >runner && chmod +x runner
        awk -v by=$(cat {compiler}) '{{ $2 *= by; print }}' cases.txt >new && mv new cases.txt"
    );
    scratch.write("compiler", version);
    let toolchain = format!("echo cc $(cat {compiler})");
    let _agent = scratch.agent("agent", &served.url, &["--toolchain-command", &toolchain]);
    wait_until("the agent has that compiler", || {
        served.run(&["agents", "--json"]).stdout.contains(&format!("cc {version}"))
    });
    scratch
        .commit("its build", &[("build.sh", &build), ("cases.txt", &format!("a/x {time} ok\n"))]);
    served.run(&["nightly", "--wait", "--json"])
}

#[test]
fn a_toolchain_that_costs_time_is_blamed_and_stays_so_until_it_is_mended() {
    let scratch = nightly("");
    let served = scratch.serve(&[]);
    let night_with = |version| night_with(&served, &scratch, version, true);
    night_with("1.0").expect(0);
    let night = night_with("1.1").expect(1).json();
    assert_eq!(night["culprits"][0]["change"], "the toolchain, from cc 1.0 to cc 1.1");
    assert!((night["culprits"][0]["cases"][0]["change"].as_f64().unwrap() - 0.1).abs() < 0.01);
    let counts =
        |night: Value| ["opened", "closed", "open"].map(|key| night[key].as_u64().unwrap());
    assert_eq!(counts(night_with("1.1").expect(0).json()), [0, 0, 1]);
    assert_eq!(counts(night_with("1.00").expect(0).json()), [0, 1, 0]);
}

#[test]
fn history_blames_the_toolchain_and_no_commit_for_its_step() {
    let scratch = nightly("");
    let served = scratch.serve(&[]);
    for version in ["1.0", "1.0", "1.0", "1.1", "1.1", "1.1"] {
        night_with(&served, &scratch, version, true);
    }
    let ran = served.run(&["history"]).expect(0).never_says("its build");
    ran.says("culprit of 1 case: the toolchain, from cc 1.0 to cc 1.1");
}

#[test]
fn a_base_from_further_back_finds_only_what_no_finding_has() {
    let scratch = nightly("");
    let commits = [1000.0, 1000.0, 1100.0, 1210.0, 1210.0].map(|time| night(&scratch, time).0);
    let from_first = || scratch.run(&["nightly", "--local", "--base", &commits[0]]);
    from_first().expect(1).says("0 opened, 0 closed, 2 open").says("by 2 open findings");
    scratch.run(&["accept", "1", "2", "--local", "--reason", "needed"]).expect(0);
    from_first().expect(0).says("0 opened, 0 closed, 0 open");
    scratch.commit_cases("slower still", &[("a/x", 1300.0, "ok"), ("a/y", 1e3, "ok")]);
    from_first().expect(1).says("1 opened");

    // The tip is no slower than the accepted findings allow, but slower than the night before.
    night(&scratch, 1000.0);
    let slower = scratch.commit_cases("slower again", &[("a/x", 1150.0, "ok"), ("a/y", 1e3, "ok")]);
    from_first().expect(1).says("1 opened").says(&slower);
}

/// The last finding's size in whole percent, and its culprits.
fn last_finding(scratch: &Scratch) -> (f64, Value) {
    let findings = list(scratch, "findings");
    let last = findings.as_array().unwrap().last().unwrap();
    ((last["effect"]["change"].as_f64().unwrap() * 100.0).round(), last["culprits"].clone())
}

/// A suite whose case got 10% slower before its first night. Returns the commit before and that one.
fn slower_before_the_first_night(scratch: &Scratch) -> (String, String) {
    let base = scratch.commit_cases("first", &[("a/x", 1e3, "ok"), ("a/y", 1e3, "ok")]);
    (base, night(scratch, 1100.0).0)
}

#[test]
fn a_finding_from_further_back_has_its_own_size_and_culprit_and_closes_with_its_revert() {
    let scratch = nightly("");
    let (base, early) = slower_before_the_first_night(&scratch);
    let (late, _) = night(&scratch, 1430.0);
    scratch.run(&["accept", "--culprit", &late, "--local", "--reason", "needed"]).expect(0);
    let ran = scratch.run(&["nightly", "--local", "--base", &base, "--json"]).expect(1).json();
    assert_eq!(ran["culprits"].as_array().unwrap().len(), 1, "{ran}");
    assert_eq!(last_finding(&scratch), (10.0, json!([early])));
    assert_eq!(night(&scratch, 1430.0).1.expect(0).json()["open"], 1);
    assert_eq!(night(&scratch, 1300.0).1.expect(0).json()["open"], 0);
}

#[test]
fn the_revert_of_an_accepted_slowdown_closes_no_other_finding() {
    let scratch = open_and_then_accepted(1430.0);
    assert_eq!(night(&scratch, 1100.0).1.expect(0).json()["open"], 1);
}

#[test]
fn two_findings_of_one_case_and_night_have_a_culprit_each() {
    let scratch = nightly("");
    let (base, early) = slower_before_the_first_night(&scratch);
    let late = scratch.commit_cases("late", &[("a/x", 1430.0, "ok"), ("a/y", 1e3, "ok")]);
    scratch.run(&["nightly", "--local", "--base", &base]).expect(1).says("2 opened");
    assert_eq!(list(&scratch, "findings")[0]["culprits"], json!([late]));
    assert_eq!(last_finding(&scratch), (10.0, json!([early])));
    assert_eq!(night(&scratch, 1100.0).1.json()["open"], 1);
    assert_eq!(last_finding(&scratch), (10.0, json!([early])));
}

#[test]
fn an_open_finding_hides_no_slowdown_before_it() {
    let scratch = nightly("");
    let config = fs::read_to_string(scratch.path("primfleet.toml")).unwrap();
    scratch.write("primfleet.toml", &format!("{config}bisect_budget = 0\n"));
    let (base, _) = slower_before_the_first_night(&scratch);
    night(&scratch, 1430.0).1.expect(1);
    let from_base = || scratch.run(&["nightly", "--local", "--base", &base]).expect(1);
    from_base().says("1 opened, 0 closed, 2 open");
    from_base().says("0 opened, 0 closed, 2 open");
    assert_eq!(night(&scratch, 1100.0).1.json()["open"], 1);
    assert_eq!(last_finding(&scratch), (10.0, json!([])));
}

#[test]
fn a_toolchain_is_not_blamed_for_a_commit_s_open_slowdown() {
    let scratch = nightly("");
    let served = scratch.serve(&[]);
    let night = |version, time| night_of(&served, &scratch, version, true, time).json();
    scratch.commit_cases("first", &[]);
    night("1.0", 1000.0);
    night("1.3", 1000.0);
    night("1.3", 1200.0);
    assert_eq!(night("1.3", 1200.0)["open"], 2);
    assert_eq!(night("1.00", 1200.0)["open"], 1);
    assert_eq!(served.run(&["findings", "--json"]).json()[0]["good_artifact"], "");
}

#[test]
fn a_toolchain_that_comes_on_a_noisy_night_is_compared_again() {
    let scratch = nightly("budget = '0s'");
    let served = scratch.serve(&[]);
    night_with(&served, &scratch, "1.0", true).expect(0);
    scratch.write("noise", "0.9\n");
    assert_eq!(night_with(&served, &scratch, "1.05", true).json()["opened"], 0);
    scratch.write("noise", "0\n");
    let night = night_with(&served, &scratch, "1.05", true).expect(1).json();
    assert_eq!(night["culprits"][0]["change"], "the toolchain, from cc 1.0 to cc 1.05");
    assert_eq!(night_with(&served, &scratch, "1.05", true).expect(0).json()["open"], 1);
}

#[test]
fn a_toolchain_that_cannot_build_the_base_is_compared_through_the_tip() {
    let scratch = nightly("");
    let served = scratch.serve(&[]);
    night_with(&served, &scratch, "1.0", false).expect(0);
    night_with(&served, &scratch, "1.1", true).expect(3);
    let night = night_with(&served, &scratch, "1.1", true).expect(1).json();
    let change = night["culprits"][0]["change"].as_str().unwrap();
    assert!(change.starts_with("the toolchain, from cc 1.0 to cc 1.1, or the commits"), "{change}");
    assert_eq!(night_with(&served, &scratch, "1.1", true).expect(0).json()["open"], 1);
}

#[test]
fn a_review_has_the_findings_of_its_commits_and_goes_on_after_a_gap() {
    let scratch = nightly("");
    night(&scratch, 1000.0);
    scratch.git(&["tag", "v1"]);
    night(&scratch, 1000.0);
    scratch.commit_cases("slower", &[("a/x", 1210.0, "ok"), ("a/y", 1e3, "ok")]);
    scratch.git(&["tag", "v2"]);
    night(&scratch, 1210.0);
    let review = |from, to| {
        scratch.run(&["review", "--local", "--json", "--from", from, "--to", to]).expect(0)
    };
    let ran = review("v1", "v2").says("do not begin and end where this range does");
    assert_eq!(ran.json()["findings"][0]["finding"], 1);
    assert_eq!(review("v2", "main").json()["findings"], json!([]));

    scratch.git(&["commit", "--amend", "--allow-empty", "--message", "amended"]);
    night(&scratch, 2420.0);
    let mean = review("v1", "main").says("lack what lies between").json()["platforms"][0].clone();
    let change = mean["geomean"]["change"].as_f64().unwrap();
    assert!((change - (2f64.sqrt() - 1.0)).abs() < 0.01, "{mean}");
}

#[test]
fn a_review_names_tags_multiplies_the_nights_and_marks_what_was_accepted() {
    let scratch = nightly("commit_url = 'https://example.org/c/{commit}'");
    night(&scratch, 1000.0);
    scratch.git(&["tag", "v1.0"]);
    let (accepted, ran) = night(&scratch, 1100.0);
    scratch.run(&["report", &ran.json()["runs"][0].to_string(), "--local", "--out", "night"]);
    let culprits = fs::read(scratch.path("night/culprits.parquet")).unwrap();
    assert!(
        String::from_utf8_lossy(&culprits).contains(&format!("https://example.org/c/{accepted}"))
    );
    scratch
        .run(&["accept", "--local", "--culprit", &accepted, "--reason", "safer", "--by", "ann"])
        .expect(0);
    night(&scratch, 1210.0);
    scratch.git(&["tag", "--annotate", "--message", "release", "v2.0"]);

    let review = |more: &[&str]| scratch.run(&[&["review", "--local"], more].concat());
    let ran = review(&["--from", "v1.0", "--to", "v2.0", "--out", "out"]).expect(0);
    ran.says("demo from v1.0 to v2.0")
        .says("### Accepted")
        .says("accepted by ann")
        .says("### Still open");
    let mean = review(&["--json"]).json()["platforms"][0]["geomean"].clone();
    assert!((mean["change"].as_f64().unwrap() - 0.1).abs() < 0.005, "{mean}");
    assert!(fs::read_to_string(scratch.path("out/review.html")).unwrap().contains("safer"));
    review(&["--from", "v2.0", "--to", "v1.0"]).expect(2).says("wrong way round");
    let release = ["submit", "--local", "--commit", "v2.0", "--base", "v1.0"];
    scratch.run(&release).expect(1).says("v2.0 against v1.0. Failed").never_says("merge");
}
