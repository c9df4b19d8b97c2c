//! `coordinator history` and `coordinator prune`.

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
