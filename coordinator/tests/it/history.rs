//! `coordinator history`, `backfill`, `exclude` and `coordinator prune`.

use std::fs;

use serde_json::json;

use crate::support::{SCRIPTED_SUITE, Scratch};

#[test]
fn a_file_needs_no_server_and_no_configuration() {
    let scratch = Scratch::new("not TOML");
    let rows = (0..40).map(|n| format!("a/x,c{n},{}\n", if n < 25 { 1000 } else { 1200 } + n % 3));
    fs::write(scratch.path("t.csv"), format!("case,commit,time_ns\n{}", String::from_iter(rows)))
        .unwrap();
    let ran = scratch.run(&["history", "--from", "t.csv", "--out", "out", "--json"]).expect(0);
    assert_eq!(ran.json()["events"][0]["commit"], "c25");
    assert!(scratch.path("out/changepoints.parquet").exists());
    scratch.run(&["history", "--from", "absent.csv"]).expect(2).says("absent.csv");
}

#[test]
fn stored_runs_are_in_gits_order_and_outlive_their_samples() {
    let scratch = Scratch::new(SCRIPTED_SUITE);
    let all = [0; 4].map(|_| scratch.commit_cases("a change", &[("a/x", 1e3, "ok")]));
    let served = scratch.serve(&[]);
    served.run(&["history"]).expect(3).says("no case has a time");
    let _agents = served.agents(1);
    scratch.git(&["switch", "--quiet", "--create", "topic", &all[2]]);
    let aside = scratch.commit("not on the branch", &[]);
    for commit in [&all[3], &aside, &all[1]] {
        served.run(&["submit", "--commit", commit, "--wait"]).expect(0);
    }
    let history = served.run(&["history", "--json", "--out", "out"]).expect(0).json();
    assert_eq!(history["commits"], json!(all));
    assert!(history["notes"][0].as_str().unwrap().contains(&aside[..12]));
    assert!(fs::read_to_string(scratch.path("out/history.html")).unwrap().contains("a/x"));
    served.run(&["history", "--filter", "("]).expect(2).says("not a regular expression");

    served.run(&["prune", "--older-than", "1day"]).expect(0).says("of 0 runs");
    served.run(&["prune", "--older-than", "0s", "--dry-run"]).expect(0).says("of 3 runs");
    served.run(&["prune", "--older-than", "0s"]).expect(0).says("of 3 runs");
    served.run(&["report", "1", "--out", "out"]).expect(0).says("1 unchanged");
    assert!(!scratch.path("out/samples.parquet").exists());
    drop(served);
    assert_eq!(scratch.run(&["history", "--json", "--local", "--data", "data"]).json(), history);
}

#[test]
fn a_backfilled_step_has_its_range_until_a_bisection_names_the_culprit() {
    let scratch = Scratch::new(SCRIPTED_SUITE);
    let commit = |n| {
        let cases = [("a/x(1)", if n < 5 { 1e3 } else { 2e3 }, "ok"), ("a/x(1)b", 1e3, "ok")];
        scratch.commit_cases(&format!("change {n}"), &cases)
    };
    let all: Vec<String> = (0..11).map(commit).collect();
    let served = scratch.serve(&[]);
    let _agents = served.agents(1);
    let backfill = ["backfill", "--from", &all[0], "--to", "main", "--every", "2", "--wait"];
    served.run(&backfill).expect(0).says("6 of 6 runs finished");
    served.run(&backfill).expect(0).says("Left out 6 commits").says("nothing is left");
    served.run(&["backfill", "--from", "main", "--to", &all[0]]).expect(2).says("wrong way round");

    let range = format!("{:.12}..{:.12}  1 case slower", all[4], all[6]);
    served.run(&["history"]).expect(0).says(&range).says("change 5").says("change 6");
    served.run(&["bisect", "--good", &all[4], "--bad", &all[6]]).expect(1);
    let culprit = format!("culprit of 1 case: {:.12} change 5", all[5]);
    served.run(&["history"]).expect(0).says(&culprit).never_says("change 6");

    let page = scratch.get(&format!("{}/suites/demo/history?case=a%2Fx(1)", served.url), &[]);
    page.expect(200).says("1 case over").says(r#"href="/suites/demo""#);
}

#[test]
fn a_backfill_passes_over_the_same_source_and_goes_on_after_a_broken_build() {
    let config = format!("{SCRIPTED_SUITE}paths = ['cases.txt', 'build.sh', 'scripted.sh']");
    let scratch = Scratch::new(&config);
    let first = scratch.commit_cases("first", &[("a/x", 1e3, "ok")]);
    scratch.commit("prose", &[("README", "words")]);
    let broken = scratch.commit("broken", &[("build.sh", "exit 1")]);
    let last = scratch.commit_cases("last", &[("a/x", 2e3, "ok")]);
    let served = scratch.serve(&[]);
    let _agents = served.agents(1);
    let backfill = ["backfill", "--from", &first, "--to", "main", "--wait"];
    served
        .run(&backfill)
        .expect(3)
        .says("Left out 1 commit with no change")
        .says(&broken[..12])
        .says("2 of 3 runs");
    let commits = || served.run(&["history", "--json"]).expect(0).json()["commits"].clone();
    assert_eq!(commits(), json!([first, last]));

    served.run(&["exclude", "1", "--reason", " "]).expect(2).says("give a reason");
    served.run(&["exclude", "99", "--reason", "hot"]).expect(2).says("no run 99");
    served.run(&["exclude", "1", "--undo"]).expect(2).says("not excluded");
    served.run(&["exclude", "1", "--reason", "a fan failed", "--by", "ann"]).expect(0);
    served.run(&["exclude", "1", "--reason", "again"]).expect(2).says("excluded already");
    served.run(&["history"]).expect(0).says("run 1, excluded by ann").says("a fan failed");
    assert_eq!(commits(), json!([first]));
    served.run(&["exclude", "1", "--undo"]).expect(0);
    assert_eq!(commits(), json!([first, last]));

    served.run(&["exclude", "1", "--reason", "a fan failed"]).expect(0);
    served
        .run(&["backfill", "--from", "main", "--to", "main", "--wait"])
        .expect(0)
        .says("1 of 1 run");
    let no_case =
        ["backfill", "--from", "main", "--to", "main", "--wait", "--filter", "none", "--seed", "1"];
    served.run(&no_case).expect(2).says("matches none");
    assert_eq!(commits(), json!([first, last]));
}

#[test]
fn a_culprit_inside_a_merge_is_named_under_either_id_of_a_renamed_case() {
    let nightly = "[suite.demo.nightly]\nschedule = '0 0 0 1 1 * 2020'";
    let rename = "[[suite.demo.rename]]\nfrom = 'old/'\nto = 'new/'";
    let scratch = Scratch::new(&format!("{SCRIPTED_SUITE}{nightly}\n{rename}"));
    let served = scratch.serve(&[]);
    let _agents = served.agents(1);
    let nights = |case: &str, time: f64| {
        for _ in 0..3 {
            scratch.commit_cases("a change", &[(case, time, "ok")]);
            served.run(&["nightly", "--wait"]).expect(0);
        }
    };
    nights("old/x", 1e3);
    scratch.git(&["switch", "--quiet", "--create", "topic"]);
    let culprit = scratch.commit_cases("slower", &[("old/x", 2e3, "ok")]);
    scratch.commit("innocent", &[]);
    scratch.git(&["switch", "--quiet", "main"]);
    scratch.git(&["merge", "--quiet", "--no-ff", "--message", "merge", "topic"]);
    served.run(&["nightly", "--wait"]).expect(1);
    nights("new/x", 2e3);

    let named = format!("culprit of 1 case: {culprit:.12} slower");
    served.run(&["history"]).expect(0).says(&named).says("as inside a merge");
    for id in ["old%2Fx", "new%2Fx"] {
        let page = scratch.get(&format!("{}/suites/demo/history?case={id}", served.url), &[]);
        page.expect(200).says("1 case over 7 commits").says(&format!(r#""page":"{culprit:.12}""#));
    }
}
