//! Nights, their findings and their webhook.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
    time::Duration,
};

use serde_json::{Value, json};

use crate::support::{SCRIPTED_SUITE, Scratch, Served, wait_until};

const EVERY_SECOND: &str = "* * * * * *";
const NEVER: &str = "0 0 0 1 1 * 2020";

fn config(schedule: &str, more: &str) -> String {
    format!("{SCRIPTED_SUITE}\n[suite.demo.nightly]\nschedule = \"{schedule}\"\n{more}")
}

fn commit(scratch: &Scratch, x: f64, y: f64) -> String {
    scratch.commit_cases("a change", &[("a/x", x, "ok"), ("a/y", y, "ok"), ("a/z", 1e3, "ok")])
}

/// A night is many runs, so on a busy machine the patience is for each, not for all.
fn finished_night(served: &Served, night: u64) -> Value {
    let runs = || served.run(&["status", "--json"]).json().as_array().unwrap().len();
    let mut status = Value::Null;
    while status["state"] != "finished" {
        let before = runs();
        wait_until("the night gets on", || {
            std::thread::sleep(Duration::from_millis(200));
            let ran = served.run(&["nights", &night.to_string(), "--json"]);
            status = if ran.status == Some(0) { ran.json() } else { Value::Null };
            status["state"] == "finished" || runs() != before
        });
    }
    status
}

fn wait_for_skip(served: &Served, why: &str) {
    wait_until("a night is skipped", || served.run(&["nights"]).stdout.contains(why));
}

/// A loopback server that answers each request with `status`, and keeps the bodies that it takes.
struct Hook {
    setting: String,
    status: Arc<Mutex<u16>>,
    taken: Arc<Mutex<Vec<Value>>>,
}

impl Hook {
    fn new(status: u16) -> Hook {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let setting = format!("webhook = \"http://{}/s3cret\"", listener.local_addr().unwrap());
        let hook = Hook { setting, status: Arc::new(status.into()), taken: Arc::default() };
        let (status, taken) = (hook.status.clone(), hook.taken.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().take(50) {
                let mut stream = BufReader::new(stream.unwrap());
                let head = (&mut stream).lines().map_while(Result::ok);
                let length = head.take_while(|line| !line.is_empty()).filter_map(|line| {
                    line.to_lowercase().strip_prefix("content-length: ")?.parse().ok()
                });
                let length = length.last().unwrap_or(0);
                let body = serde_json::from_reader((&mut stream).take(length));
                let status = *status.lock().unwrap();
                taken.lock().unwrap().extend(body.ok().filter(|_| status == 200));
                let _ =
                    write!(stream.get_mut(), "HTTP/1.1 {status} X\r\ncontent-length: 0\r\n\r\n");
            }
        });
        hook
    }

    fn body(&self, index: usize) -> Value {
        wait_until("the webhook is called", || self.taken.lock().unwrap().len() > index);
        self.taken.lock().unwrap()[index].clone()
    }
}

#[test]
fn a_scheduled_night_over_32_commits_names_both_culprits_unaided() {
    let hook = Hook::new(200);
    let scratch = Scratch::new(&config(EVERY_SECOND, &hook.setting));
    commit(&scratch, 1e3, 1e3);
    scratch.git(&["switch", "--quiet", "--create", "day"]);
    // The unbuildable commit is the first that a bisection tries.
    let day = (1..=32).map(|n| match n {
        16 => scratch.commit("does not build", &[("build.sh", "false")]),
        _ => commit(&scratch, if n < 7 { 1e3 } else { 1.1e3 }, if n < 25 { 1e3 } else { 1.05e3 }),
    });
    let day: Vec<String> = day.collect();
    let culprits = [&day[6], &day[24]];

    let served = scratch.serve(&[]);
    let _agents = served.agents(2);
    assert_eq!(finished_night(&served, 1)["exit_status"], 0);
    wait_for_skip(&served, "already measured");
    scratch.git(&["branch", "--force", "main", "day"]);

    let night = finished_night(&served, 2);
    let named =
        night["culprits"].as_array().unwrap().iter().map(|culprit| {
            json!([culprit["commit"], culprit["commits"], culprit["cases"][0]["case"]])
        });
    assert_eq!(Value::from_iter(named), json!([[culprits[0], 1, "a/x"], [culprits[1], 1, "a/y"]]));
    assert!(night["notes"].to_string().contains(&format!("{:.12} does not build", day[15])));

    let (run, body) = (night["runs"][0].to_string(), hook.body(1));
    served.run(&["report", &run, "--out", "out"]).expect(1).says(culprits[0]);
    let read = |name| fs::read_to_string(scratch.path(name)).unwrap();
    for text in [
        read("out/report.html"),
        read("out/summary.md"),
        served.run(&["status", &run]).stdout,
        body["text"].to_string(),
        body["summary"].to_string(),
    ] {
        assert!(culprits.iter().all(|culprit| text.contains(*culprit)), "{text}");
    }
    assert_eq!(served.run(&["nights", "--json"]).json()["nights"].as_array().unwrap().len(), 2);
}

#[test]
fn an_unbuildable_tip_is_tried_once_and_downtime_is_caught_up_once() {
    let hook = Hook::new(503);
    let scratch = Scratch::new(&config(EVERY_SECOND, &hook.setting));
    let first = commit(&scratch, 1e3, 1e3);
    let served = scratch.serve(&[]);
    let _agents = served.agents(1);
    finished_night(&served, 1);
    scratch.commit("does not build", &[("build.sh", "false")]);
    assert_eq!(finished_night(&served, 2)["unbuildable"].as_array().unwrap().len(), 1);
    wait_for_skip(&served, "which does not build");
    wait_until("the webhook fails", || served.run(&["nights", "2"]).stdout.contains("HTTP 503"));

    let address = served.url.trim_start_matches("http://").to_owned();
    drop(served);
    *hook.status.lock().unwrap() = 200;
    commit(&scratch, 1e3, 1e3);
    let tip = commit(&scratch, 1e3, 1e3);
    let served = scratch.serve(&["--listen", &address]);
    let run = finished_night(&served, 3)["runs"][0].to_string();
    let run = served.run(&["status", &run, "--json"]).json();
    assert_eq!([&run["base_commit"], &run["head_commit"]], [&first, &tip]);
    wait_for_skip(&served, "already measured");
    served.run(&["nights", "4"]).expect(2).says("there is no night 4");

    let mut told = [0, 1, 2].map(|index| hook.body(index)["night"].as_u64().unwrap());
    told.sort_unstable();
    assert_eq!(told, [1, 2, 3]);
    assert!(!fs::read_to_string(&served.process.log).unwrap().contains("s3cret"));
}

#[test]
fn a_finding_stays_open_until_it_is_fixed_or_accepted() {
    let scratch = Scratch::new(&config(NEVER, ""));
    commit(&scratch, 1e3, 1e3);
    let good = commit(&scratch, 1e3, 1e3);
    let culprit = commit(&scratch, 1.2e3, 1.2e3);
    scratch.run(&["nightly", "--local", "--base", "main~2"]).expect(1).says(&culprit);
    scratch.run(&["nightly", "--local"]).expect(0).says("already measured");

    // No slower than the night before, but still slower than the last good commit.
    commit(&scratch, 1.2e3, 1.1e3);
    scratch.run(&["nightly", "--local"]).expect(0).says("0 opened, 0 closed, 2 open");
    let open = scratch.run(&["findings", "--local", "--json"]).json();
    assert_eq!((&open[1]["good_commit"], &open[1]["culprits"]), (&json!(good), &json!([culprit])));
    assert!((open[1]["last_change"].as_f64().unwrap() - 0.1).abs() < 0.01);

    commit(&scratch, 1e3, 1.1e3);
    let night = scratch.run(&["nightly", "--local", "--json"]).expect(0).json();
    let summary = format!("primfleet-data/dataset/suite=demo/run={}/summary.md", night["runs"][0]);
    let summary = fs::read_to_string(scratch.path(&summary)).unwrap();
    assert!(summary.contains("Passed: nothing regressed"), "{summary}");
    assert!(summary.contains("Finding 2") && !summary.contains("Finding 1"), "{summary}");

    let accept = |args: &[&str]| scratch.run(&[&["accept", "--local"], args].concat());
    accept(&["2", "--reason", " "]).expect(2).says("give a reason");
    accept(&["2", "9", "--reason", "r"]).expect(2).says("there is no finding 9");
    accept(&["1", "2", "--reason", "r"]).expect(2).says("finding 1 is already fixed");
    accept(&["--culprit", &culprit[..8], "--reason", "safer"]).expect(0).says("a/y");
    scratch.run(&["findings", "--local"]).says("no open findings");
    scratch
        .run(&["findings", "--local", "--all"])
        .says("fixed")
        .says("accepted by ")
        .says(": safer");
}

#[test]
fn a_night_keeps_to_its_budget() {
    let scratch = Scratch::new(&config(NEVER, "bisect_budget = 2"));
    let all = [1e3, 1e3, 1e3, 2e3, 2e3].map(|x| commit(&scratch, x, 1e3));
    let ran = scratch.run(&["nightly", "--local", "--base", &all[0]]).expect(1).says("budget");
    ran.says(&format!("one of the 2 commits of {}..{}", all[2], all[4]));
    assert_eq!(scratch.run(&["status", "--local", "--json"]).json().as_array().unwrap().len(), 3);
}

#[test]
fn a_night_that_cannot_start_is_reported() {
    let hook = Hook::new(200);
    // The repository has no commits, and so no branch.
    let scratch = Scratch::new(&config(EVERY_SECOND, &hook.setting));
    let served = scratch.serve(&[]);
    let body = hook.body(0);
    assert_eq!(body["exit_status"], 3);
    assert!(body["notes"].to_string().contains("no branch `main`"), "{body}");
    served.run(&["nights"]).expect(0).says("held up");
}
