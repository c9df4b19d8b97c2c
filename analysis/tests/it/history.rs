//! History from the stored dataset.

use std::{
    fs::{self, File},
    process::Command,
};

use polars::prelude::{ParquetReader, SerReader};
use primfleet_analysis::{
    Analysis,
    history::{CommitInfo, Dataset, Exclusion, History},
    model::RunData,
};
use primfleet_model::{CaseKey, Culprit, Effect};
use regex::Regex;
use serde_json::{Value, json};

use crate::showcase::{commit, night, nights};

/// Each event's commit and number of steps.
fn events(history: &History) -> Vec<(String, usize)> {
    let summary = |event: &Value| {
        (event["commit"].as_str().unwrap().to_owned(), event["steps"].as_array().unwrap().len())
    };
    history.to_json()["events"].as_array().unwrap().iter().map(summary).collect()
}

fn history_of(runs: impl Iterator<Item = RunData>) -> History {
    let dir = tempfile::tempdir().unwrap();
    let dataset = Dataset::open(dir.path()).unwrap();
    runs.for_each(|data| dataset.add(&Analysis::of(data)).unwrap());
    dataset
        .history("synthetic", &(0..100).map(commit).collect::<Vec<_>>(), None, &Default::default())
        .unwrap()
}

#[test]
fn a_regression_a_new_driver_a_spike_and_drift_are_told_apart() {
    let dir = tempfile::tempdir().unwrap();
    let (dataset, order) = nights(&dir.path().join("dataset"));
    let history = dataset.history("synthetic", &order, None, &Default::default()).unwrap();
    assert_eq!(events(&history), [(commit(20), 4), (commit(40), 4)]);
    let json = history.to_json();
    assert_eq!(json["events"][0]["environment"], json!([]));
    assert_eq!(
        json["events"][1]["environment"],
        json!([{ "aspect": "driver", "from": "1.0", "to": "2.0" }])
    );
    insta::assert_snapshot!(history.table());

    history.write(&dir.path().join("out")).unwrap();
    let steps =
        ParquetReader::new(File::open(dir.path().join("out/changepoints.parquet")).unwrap())
            .finish()
            .unwrap();
    let first = |name| steps.column(name).unwrap().str().unwrap().get(0).unwrap();
    assert_eq!(
        (steps.height(), first("commit"), first("previous_commit")),
        (8, &*commit(20), &*commit(19))
    );
    assert!((steps.column("change").unwrap().f64().unwrap().get(0).unwrap() - 0.08).abs() < 0.005);

    let filtered = dataset
        .history("synthetic", &order, Some(&Regex::new("^warp").unwrap()), &Default::default())
        .unwrap();
    assert_eq!(events(&filtered), [(commit(20), 4)]);
}

#[test]
fn commits_come_in_the_given_order_and_others_are_left_out() {
    let dir = tempfile::tempdir().unwrap();
    let dataset = Dataset::open(dir.path()).unwrap();
    for number in [3, 1, 7, 3] {
        dataset.add(&Analysis::of(night(number, 1, |_, _| 1.0))).unwrap();
    }
    fs::create_dir_all(dataset.run_dir("synthetic", "unfinished")).unwrap();
    let mut measured = [0, 1, 2, 3, 6, 7].map(commit);
    measured.sort();
    assert_eq!(dataset.commits("synthetic").unwrap(), measured);
    let history = dataset
        .history("synthetic", &(0..7).map(commit).collect::<Vec<_>>(), None, &Default::default())
        .unwrap();
    assert_eq!(history.to_json()["commits"], json!([0, 1, 2, 3, 6].map(commit)));
    let note = history.to_json()["notes"][0].to_string();
    assert!(
        note.contains("Left out 1 measured commit") && note.contains(&commit(7)[..12]),
        "{note}"
    );

    let nothing = dataset.history("another", &[], None, &Default::default()).unwrap();
    assert!(nothing.is_empty());
    nothing.write(dir.path()).unwrap();
}

#[test]
fn times_pool_only_within_one_size_seed_and_platform() {
    let changes: [fn(&mut RunData); 4] = [
        |data| data.info.size = Some(1 << 30),
        |data| data.info.seed = Some(1),
        |data| data.info.platforms[0].platform.model = "Another".into(),
        |data| data.info.platforms[0].platform.partition = "CPX".into(),
    ];
    for change in changes {
        let history = history_of((1..20).map(|number| {
            let mut data = night(number, 1, |_, _| if number < 10 { 1.0 } else { 8.0 });
            if number >= 10 {
                change(&mut data);
            }
            data
        }));
        assert_eq!((history.to_json()["series"].as_u64(), events(&history)), (Some(2), Vec::new()));
    }
}

#[test]
fn a_case_that_skipped_the_commit_joins_its_event() {
    let runs = (1..30).map(|number| {
        let cases = if (14..18).contains(&number) { 3 } else { 5 };
        night(number, cases, |_, night| if night >= 15 { 1.2 } else { 1.0 })
    });
    let history = history_of(runs);
    assert_eq!(events(&history), [(commit(15), 5)]);
    assert!(history.html().contains("the range is that of 3 of 5 cases"));
}

/// Three cases, measured at every third commit, get slower at commit 17. A bisection of the first
/// has named that commit; the second's culprit is older than its step.
pub fn partly_bisected(subject: &str) -> History {
    let dir = tempfile::tempdir().unwrap();
    let dataset = Dataset::open(dir.path()).unwrap();
    let mut keys = Vec::new();
    for number in 1..12 {
        let mut data = night(number, 3, |_, night| if night >= 6 { 1.2 } else { 1.0 });
        (data.info.base_commit, data.info.head_commit) =
            (commit(3 * number - 3), commit(3 * number));
        let key = |case: usize| CaseKey {
            case: data.cases[case].case.clone(),
            platform: data.platform_of(case).clone(),
        };
        keys = (0..2).map(key).collect();
        dataset.add(&Analysis::of(data)).unwrap();
    }
    let culprits = [(17, &keys[0]), (8, &keys[1])].map(|(at, key)| Culprit {
        commit: commit(at),
        good_commit: commit(at - 1),
        subject: format!("{subject} {at}"),
        cases: vec![Effect::new(key.clone(), Some(0.2))],
        ..Culprit::default()
    });
    let order: Vec<String> = (0..40).map(commit).collect();
    let mut history = dataset
        .history_with_culprits("synthetic", &order, None, &Default::default(), &culprits)
        .unwrap();
    assert_eq!(history.unexplained_gaps(), [(commit(15), commit(18))]);
    let info = |at| CommitInfo {
        page: None,
        commit: commit(at),
        subject: format!("{subject} {at}"),
        author: "ann".into(),
        url: String::new(),
    };
    history.describe_commits(
        (0..40).map(info),
        [((commit(15), commit(18)), order[16..=18].to_vec())].into(),
    );
    history
}

#[test]
fn a_culprit_is_named_only_for_its_own_cases_and_the_rest_get_the_range() {
    let history = partly_bisected("Change");
    let event = &history.to_json()["events"][0];
    assert_eq!(
        event["culprits"],
        json!([{ "commit": commit(17), "subject": "Change 17", "author": "ann", "url": "" }])
    );
    let blamed =
        event["steps"].as_array().unwrap().iter().filter(|step| step["culprits"] != json!([]));
    assert_eq!(blamed.count(), 1);
    let table = history.table();
    for text in [
        format!("{:.12}..{:.12}  3 cases slower", commit(15), commit(18)),
        format!("culprit of 1 case: {:.12} Change 17, by ann", commit(17)),
        format!(
            "no bisected culprit for 2 cases; one of 3 commits:\n    - {:.12} Change 16",
            commit(16)
        ),
    ] {
        assert!(table.contains(&text), "{table}");
    }
}

#[test]
fn excluded_runs_make_no_step_until_they_are_put_back() {
    let dir = tempfile::tempdir().unwrap();
    let dataset = Dataset::open(dir.path()).unwrap();
    for number in 1..30 {
        let level = if (10..15).contains(&number) { 1.5 } else { 1.0 };
        dataset.add(&Analysis::of(night(number, 1, |_, _| level))).unwrap();
    }
    let order: Vec<String> = (0..30).map(commit).collect();
    let history = || dataset.history("synthetic", &order, None, &Default::default()).unwrap();
    let exclude = |run: usize| {
        let exclusion = Exclusion {
            run: run.to_string(),
            reason: "a fan failed".into(),
            by: "ann".into(),
            unix_ms: 0,
        };
        dataset.exclude("synthetic", &exclusion).unwrap()
    };
    assert!((10..15).all(exclude) && !exclude(99));
    assert_eq!(events(&history()), []);
    assert_eq!(history().table().matches("excluded by ann").count(), 5);
    assert!((10..15).all(|run| dataset.include("synthetic", &run.to_string()).unwrap()));
    assert_eq!(events(&history()), [(commit(10), 1), (commit(15), 1)]);
}

#[test]
fn old_commits_measured_again_keep_their_first_times() {
    let again = (5..12).map(|number| {
        let mut data = night(number, 1, |_, _| 2.0);
        (data.info.run, data.info.started_unix_ms) = (format!("again-{number}"), u64::MAX);
        data
    });
    assert_eq!(
        events(&history_of(again.chain((1..30).map(|number| night(number, 1, |_, _| 1.0))))),
        []
    );
}

#[test]
fn no_name_leads_out_of_the_dataset_and_a_damaged_file_is_named() {
    let dir = tempfile::tempdir().unwrap();
    let dataset = Dataset::open(dir.path()).unwrap();
    assert_eq!(dataset.run_dir("../a b", "1/2"), dir.path().join("suite=..%2Fa%20b/run=1%2F2"));

    dataset.add(&Analysis::of(night(1, 1, |_, _| 1.0))).unwrap();
    fs::write(dataset.run_dir("synthetic", "1").join("times.parquet"), "cut off").unwrap();
    let history = dataset.history("synthetic", &[], None, &Default::default()).unwrap();
    assert!(history.to_json()["notes"][0].to_string().contains("run=1/times.parquet"));
}

#[test]
#[ignore = "needs Python with polars and duckdb"]
fn the_manuals_queries_read_the_dataset_in_place() {
    let dir = tempfile::tempdir().unwrap();
    let dataset = Dataset::open(&dir.path().join("dataset")).unwrap();
    for (number, suite) in [(1, "kernels"), (2, "kernels"), (3, "other suite")] {
        let mut data = night(number, 5, |_, _| 1.0);
        data.info.suite = suite.into();
        data.cases[0].parameters =
            std::collections::BTreeMap::from([(format!("only_in_{number}"), "x".into())]).into();
        let analysis = Analysis::of(data);
        analysis.write_parquet(&dataset.run_dir(suite, &analysis.data.info.run)).unwrap();
        dataset.add(&analysis).unwrap();
    }
    let manual = include_str!("../../../docs/history.md");
    let queries = manual.split("```python\n").nth(1).unwrap().split("```").next().unwrap();
    let script = format!("{queries}print(times.height, results.height, len(verdicts))");
    let output =
        Command::new("python3").args(["-c", &script]).current_dir(dir.path()).output().unwrap();
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        "10 30 15\n",
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}
