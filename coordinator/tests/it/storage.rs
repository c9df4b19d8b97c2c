//! Backups, databases that are older than their dataset, and what the disk holds.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};

use crate::support::{Ran, SCRIPTED_SUITE, Scratch, wait_until};

pub fn with_nightly() -> Scratch {
    Scratch::new(&format!("{SCRIPTED_SUITE}[suite.demo.nightly]\nschedule = '0 0 0 1 1 * 2020'\n"))
}

/// Runs a command on the data directory `data`, with no coordinator serving it.
pub fn local(scratch: &Scratch, args: &[&str]) -> Ran {
    scratch.run(&[args, &["--local", "--data", "data"]].concat())
}

pub fn night(scratch: &Scratch, time: f64) -> Ran {
    scratch.commit_cases("a change", &[("a/x", time, "ok")]);
    local(scratch, &["nightly", "--json"])
}

fn replace_database(scratch: &Scratch, with: Option<&str>) {
    for end in ["", "-wal", "-shm"] {
        let _ = fs::remove_file(scratch.path(&format!("data/primfleet.db{end}")));
    }
    with.map(|from| fs::copy(scratch.path(from), scratch.path("data/primfleet.db")).unwrap());
}

/// Each run's number, commit and exit status, newest first.
fn outcomes(listed: Ran) -> Vec<Value> {
    let outcome = |run: &Value| json!([run["run"], run["head_commit"], run["exit_status"]]);
    listed.expect(0).json().as_array().unwrap().iter().map(outcome).collect()
}

#[test]
fn an_older_or_missing_database_reuses_no_number_and_gets_the_runs_back() {
    for backup in [Some("backup/primfleet.db"), None] {
        let scratch = with_nightly();
        night(&scratch, 1e3).expect(0);
        scratch.run(&["backup", "--data", "data", "--out", "backup"]).expect(0);
        assert_eq!(fs::read_dir(scratch.path("backup/artifacts")).unwrap().count(), 1);
        night(&scratch, 2e3).expect(1);
        let before = outcomes(local(&scratch, &["status", "--json"]));
        let samples =
            || fs::read(scratch.path("data/dataset/suite=demo/run=2/samples.parquet")).unwrap();
        let stored = samples();

        replace_database(&scratch, backup);
        let next = night(&scratch, 3e3).expect(1).json();
        assert_eq!([&next["night"], &next["runs"][0]], [3, before.len() + 1]);
        assert_eq!(local(&scratch, &["findings", "--json"]).json()[0]["finding"], 2);
        assert!(outcomes(local(&scratch, &["status", "--json"])).ends_with(&before));
        local(&scratch, &["report", "2"]).expect(1).says("1 regressed");
        assert!(samples() == stored);
    }
}

#[test]
fn a_backup_while_serving_is_a_data_directory_and_its_runs_are_not_measured_twice() {
    let scratch = Scratch::new(SCRIPTED_SUITE);
    scratch.commit_cases("base", &[("a/x", 1e3, "ok")]);
    scratch.commit_cases("head", &[("a/x", 2e3, "ok")]);
    let served = scratch.serve(&[]);
    let _agents = served.agents(1);
    served.run(&["submit", "--commit", "main", "--wait"]).expect(1);
    let device = served.run(&["agents", "--json"]).json()[0]["device"].as_str().unwrap().to_owned();
    served.run(&["drain", &device]).expect(0);
    served.run(&["submit", "--commit", "main", "--arch", "software"]).expect(0);

    let backup = |out| scratch.run(&["backup", "--data", "data", "--out", out]);
    backup("copy").expect(0);
    backup("copy").expect(2).says("exists already");
    backup("data/copy").expect(2).says("inside the data directory");
    assert_eq!(scratch.path("copy").metadata().unwrap().permissions().mode() & 0o077, 0);
    scratch.run(&["report", "1", "--local", "--data", "copy"]).expect(1).says("1 regressed");
    scratch.run(&["status", "2", "--local", "--data", "copy"]).says("drained");

    served.run(&["restore", &device]).expect(0);
    served.run(&["report", "2", "--wait"]).expect(1);
    served.run(&["submit", "--commit", "main", "--arch", "none"]).expect(0).says("run 3");
    drop(served);
    replace_database(&scratch, Some("copy/primfleet.db"));
    let served = scratch.serve(&[]);
    served.run(&["status", "2"]).says("finished with exit status 1");
    served.run(&["submit", "--commit", "main", "--arch", "none"]).says("run 4");
}

#[test]
fn retention_spares_verdicts_history_and_the_reports_of_open_findings() {
    let scratch = with_nightly();
    night(&scratch, 1e3).expect(0);
    night(&scratch, 2e3).expect(1);
    let history = local(&scratch, &["history", "--json"]).json();
    let size = |disk: Value, part: &str| {
        let parts = disk["parts"].as_array().unwrap();
        parts.iter().find(|it| it["part"] == part).map_or(0, |it| it["bytes"].as_u64().unwrap())
    };
    let samples = size(local(&scratch, &["disk", "--json"]).json(), "samples");
    let dry_run = local(&scratch, &["prune", "--older-than", "0s", "--dry-run", "--json"]).json();
    assert!(samples > 0 && dry_run["bytes"] == samples);

    let served = scratch.serve(&["--keep-samples", "1day", "--keep-reports", "1s"]);
    let has = |run: u64, file: &str| {
        scratch.path(&format!("data/dataset/suite=demo/run={run}/{file}")).exists()
    };
    wait_until("the policy is applied", || {
        size(served.run(&["disk", "--json"]).json(), "samples") == 0 && !has(1, "report.html")
    });
    assert!(has(2, "report.html") && has(2, "results.parquet"));
    served
        .run(&["report", "1", "--out", "out"])
        .expect(0)
        .says("1 unchanged")
        .says("has been pruned");
    served.run(&["compare", "--base", "1", "--head", "2"]).expect(2).says("have been pruned");
    assert_eq!(served.run(&["history", "--json"]).json(), history);
    served.run(&["disk"]).says("database").says("free of");
    scratch.get(&format!("{}/disk", served.url), &[]).expect(200).says("at most 1s");
    served.run(&["accept", "1", "--reason", "needed"]).expect(0);
    wait_until("the accepted finding's report goes", || !has(2, "report.html"));
}
