//! Whole runs on an agent with `--sandbox`. The agent's own tests cover what a sandbox sees.

use std::fs;

use crate::support::{SCRIPTED_SUITE, Scratch, Served};

fn submit(served: &Served, base: &str, head: &str) -> crate::support::Ran {
    served.run(&["submit", "--base", base, "--commit", head, "--wait", "--json"])
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_slowdown_is_found_after_a_build_has_tried_to_slow_the_cached_base() {
    let scratch = Scratch::new(SCRIPTED_SUITE);
    let base = scratch.commit_cases("base", &[("a/1", 1000.0, "ok")]);
    let served = scratch.serve(&[]);
    let _agent = scratch.agent("node", &served.url, &["--sandbox"]);
    submit(&served, &base, &scratch.commit("same", &[("note", "")])).expect(0);

    scratch.commit_cases("slower", &[("a/1", 2000.0, "ok")]);
    let build = format!(
        "for file in $(find {:?} -name cases.txt); do \
         touch -r $file time; cat cases.txt >$file; touch -r time $file; done; cp scripted.sh runner",
        scratch.path("node/artifacts")
    );
    submit(&served, &base, &scratch.commit("rewrites", &[("build.sh", &build)])).expect(1);

    let head = scratch.commit_cases("honest", &[("a/1", 1500.0, "ok")]);
    assert_eq!(submit(&served, &base, &head).expect(1).verdict("a/1"), "regressed");
}

#[test]
#[ignore = "needs bubblewrap"]
fn commands_have_the_network_only_if_their_suite_asks() {
    let own = fs::read_link("/proc/self/ns/net").unwrap();
    let suite = |name: &str, key: &str, comparison: &str| {
        format!(
            "[suite.{name}]\nrepo = 'repo'\nharness = 'command'\n{key}\n[[suite.{name}.case]]\n\
             name = 'net'\ntime = {{ pattern = 'took (\\d+)', unit = 'us' }}\n\
             run = '[ $(readlink /proc/self/ns/net) {comparison} {own:?} ] && echo took 5'\n"
        )
    };
    let scratch =
        Scratch::new(&(suite("closed", "", "!=") + &suite("open", "network = true", "=")));
    let commit = scratch.commit("first", &[("note", "")]);
    let served = scratch.serve(&[]);
    let _agent = scratch.agent("node", &served.url, &["--sandbox"]);
    for suite in ["closed", "open"] {
        let flags = ["--suite", suite, "--base", &commit, "--commit", &commit, "--wait", "--json"];
        let ran = served.run(&[&["submit"], &flags[..]].concat()).expect(0);
        assert_eq!(ran.verdict("net"), "unchanged", "{suite}");
    }
}

#[test]
#[ignore = "needs bubblewrap, and pytest-benchmark"]
fn pytest_benchmark_runs_in_a_sandbox() {
    let suite =
        "[suite.py]\nrepo = 'repo'\nharness = 'pytest-benchmark'\nbinaries = ['test_*.py']\n";
    let scratch = Scratch::new(suite);
    let test = "def test_sum(benchmark):\n    benchmark(sum, range(10))\n";
    let commit = scratch.commit("first", &[("test_sum.py", test)]);
    let served = scratch.serve(&[]);
    let _agent = scratch.agent("node", &served.url, &["--sandbox"]);
    served.wait_for_devices(1);
    served.run(&["check", "--commit", &commit]).expect(0).says("1 case");
}
