//! `agent --build-only`, build logs, and what a waiting run says.

use std::fs;

use serde_json::Value;

use crate::support::{SCRIPTED_SUITE, Scratch, Served, wait_until};

/// A build that prints a line, and then waits for as long as the file `hold` exists.
fn held_build(scratch: &Scratch) -> String {
    let hold = scratch.path("hold");
    format!(
        "echo compiling in $PWD; while [ -e {} ]; do sleep 0.1; done; cp scripted.sh runner",
        hold.display()
    )
}

fn arch_status(served: &Served, run: &str) -> Value {
    served.run(&["status", run, "--json"]).json()["archs"][0].clone()
}

#[test]
fn with_a_builder_a_device_measures_another_run_all_through_a_build() {
    let scratch = Scratch::new(SCRIPTED_SUITE);
    let built = scratch.commit_cases("first", &[("a/x", 1e3, "ok")]);
    scratch.commit(
        "slow to build",
        &[("build.sh", &held_build(&scratch)), ("cases.txt", "a/x 1500 ok\n")],
    );
    let served = scratch.serve(&[]);
    let _device = served.agents(1);
    let arch = served.run(&["agents", "--json"]).json()[0]["arch"].as_str().unwrap().to_owned();
    let _builder = scratch.agent("builder", &served.url, &["--build-only", "--arch", &arch]);
    served.wait_for_devices(2);
    let measure_built =
        || served.run(&["submit", "--commit", &built, "--base", &built, "--wait"]).expect(0);
    measure_built();

    scratch.write("hold", "");
    served.run(&["submit", "--commit", "main"]).expect(0);
    let follow = ["logs", "2", "--follow", "--coordinator", &served.url];
    let mut follower = scratch.spawn("follow.log", &mut scratch.command("coordinator", &follow));
    let in_builder = format!("compiling in {}", scratch.path("builder").display());
    wait_until("the build's output comes", || {
        fs::read_to_string(&follower.log).unwrap().contains(&in_builder)
    });
    measure_built().says("1 unchanged");
    assert_eq!(arch_status(&served, "2")["state"], "building");
    served.run(&["submit", "--commit", "main"]).expect(0);
    wait_until("it waits for that build", || {
        served.run(&["status", "4"]).stdout.contains("waiting for the same build of run 2")
    });

    fs::remove_file(scratch.path("hold")).unwrap();
    served.run(&["report", "2", "--wait"]).expect(1).says("1 regressed");
    assert!(follower.child.wait().unwrap().success());
    assert_eq!(
        fs::read_dir(scratch.path("agent0/builds"))
            .map_or(0, |trees| trees.flatten().filter(|it| it.path().is_dir()).count()),
        0
    );
}

#[test]
fn an_artifact_that_is_lost_while_its_cases_are_listed_is_built_again() {
    let scratch = Scratch::new(SCRIPTED_SUITE);
    let [artifacts, once] = ["data/artifacts", "once"].map(|name| scratch.path(name));
    let lose = format!("! mkdir {once:?} 2>/dev/null || find {artifacts:?} -type f -delete");
    let runner = format!("#!/bin/sh\n{lose}\n{}", include_str!("support/scripted.sh"));
    for cases in ["a/x 1000 ok\n", "a/x 1500 ok\n"] {
        scratch.commit("change", &[("cases.txt", cases), ("runner", &runner), ("build.sh", "")]);
    }
    let served = scratch.serve(&[]);
    let _device = served.agents(1);
    let _builder = scratch.agent("builder", &served.url, &["--build-only", "--arch", "software"]);
    served.wait_for_devices(2);
    let submit = ["submit", "--commit=main", "--deadline=1m", "--wait"];
    served.run(&submit).expect(1).says("1 regressed");
    assert!(once.exists());
}

#[test]
fn a_waiting_run_says_what_it_waits_behind_and_about_how_long() {
    let scratch = Scratch::new(SCRIPTED_SUITE);
    scratch.commit_cases("first", &[("a/x", 1e3, "ok")]);
    let slow = format!("sleep 6; {}", held_build(&scratch));
    let first = scratch.commit("slow to build", &[("build.sh", &slow)]);
    let served = scratch.serve(&[]);
    let _device = served.agents(1);
    served.run(&["submit", "--commit", &first, "--base", &first, "--wait"]).expect(0);

    scratch.write("hold", "");
    let [second, third] = ["second", "third"].map(|subject| scratch.commit(subject, &[]));
    served.run(&["submit", "--commit", &second]).expect(0);
    wait_until("it builds", || arch_status(&served, "2")["state"] == "building");
    let json = served.run(&["submit", "--commit", &third, "--base", &first, "--json"]).json();
    assert_eq!(json["archs"][0]["detail"], "queued for a free device, behind run 2");
    assert!(json["archs"][0]["wait_seconds"].as_f64().unwrap() > 0.0, "{json}");
    served.run(&["submit", "--commit", &second]).says("behind runs 2 and 3, about ");
    fs::remove_file(scratch.path("hold")).unwrap();
    served.run(&["report", "4", "--wait"]).expect(0);
}

#[test]
fn an_architecture_that_only_a_builder_offers_is_not_timed_and_says_so() {
    let scratch = Scratch::new(SCRIPTED_SUITE);
    scratch.commit_cases("first", &[("a/x", 1e3, "ok")]);
    scratch.commit_cases("second", &[("a/x", 1e3, "ok")]);
    let served = scratch.serve(&[]);
    let _builder =
        scratch.agent("builder", &served.url, &["--build-only", "--arch", "gfx90a,gfx1201"]);
    let _device = served.agents(1);
    served.wait_for_devices(3);
    let submit =
        |more: &[&str]| served.run(&[&["submit", "--commit", "main", "--wait"], more].concat());
    submit(&["--arch", "gfx90a"]).expect(3).says("No answer: nothing was timed");
    submit(&[]).expect(0).says("but nothing was timed on gfx1201 and gfx90a").says("1 unchanged");
    scratch.commit(
        "does not build there",
        &[("build.sh", "cp scripted.sh runner; [ $PRIMFLEET_ARCH != gfx90a ]")],
    );
    submit(&[]).expect(1).says("Head does not build on gfx90a");
    scratch.write("primfleet.toml", &format!("{SCRIPTED_SUITE}archs = ['gfx1201']"));
    submit(&[]).expect(3).says("the suite needs this architecture");
}

#[test]
#[ignore = "needs clang-19, lld-19 and llvm-19"]
fn without_a_device_the_kernels_are_compared_and_their_metrics_gate() {
    let build = "clang-19 -x cl -O2 -nogpulib --target=amdgcn-amd-amdhsa -mcpu=$PRIMFLEET_ARCH k.cl -o k.hsaco";
    let suite = format!(
        "[suite.demo]\nrepo = 'repo'\nharness = 'command'\nbuild = '{build}'\nfiles = ['k.hsaco']\n"
    );
    let tables = "[[suite.demo.case]]\nname = 'a'\nrun = 'false'\n[[suite.demo.metric]]\nname = 'scratch_bytes'\n";
    let scratch = Scratch::new(&(suite + tables));
    scratch.commit("first", &[("k.cl", "kernel void scan(global int* a) { a[0] = a[1]; }")]);
    let spilling =
        "kernel void scan(global int* a) { volatile int b[64]; b[a[0]] = 1; a[0] = b[a[1]]; }";
    scratch.commit("second", &[("k.cl", spilling)]);
    let served = scratch.serve(&[]);
    let _builder = scratch.agent("builder", &served.url, &["--build-only", "--arch", "gfx942"]);
    served.wait_for_devices(1);
    let ran = served.run(&["submit", "--commit", "main", "--wait"]).expect(1);
    ran.says("a metric regressed: scratch_bytes")
        .says("Nothing was timed on gfx942")
        .says("1 of 1 kernel changed");
}
