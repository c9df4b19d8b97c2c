//! A device that stops working, and then works again.

use std::fs;

use crate::support::{Process, SCRIPTED_SUITE, Scratch, Served, wait_until};

/// Runs a commit until the device of the agent `bad` is quarantined. Its runner finds no device for
/// as long as the file `sick` exists. Returns that agent and `good`.
pub fn quarantine(served: &Served) -> [Process; 2] {
    let scratch = served.scratch;
    let sick = format!(
        "#!/bin/sh\ncase $1$PWD in run*/bad/*) [ -e {} ] && echo ECC error >&2 && exit 3 ;; esac\n",
        scratch.path("sick").display()
    );
    scratch.write("sick", "");
    scratch.commit_cases("base", &[("a/x", 1e3, "ok"), ("a/y", 1e3, "ok")]);
    scratch.commit(
        "both sides",
        &[("sick.sh", &sick), ("build.sh", "cat sick.sh scripted.sh >runner; chmod +x runner")],
    );
    scratch.commit("head", &[]);
    let agents = ["bad", "good"].map(|name| scratch.agent(name, &served.url, &[]));
    served.wait_for_devices(2);
    wait_until("the device is quarantined", || {
        served.run(&["submit", "--commit", "main", "--wait"]).expect(0).says("2 unchanged");
        served.run(&["agents"]).stdout.contains("quarantined")
    });
    agents
}

#[test]
fn a_device_that_works_again_returns_by_itself() {
    let scratch = Scratch::new(SCRIPTED_SUITE);
    let served = scratch.serve(&["--lease-timeout", "2s"]);
    let _agents = quarantine(&served);
    served.process.wait_until_it_says("probe failed");
    served.run(&["agents"]).says("ECC error").says("failed probes since");
    let runs = served.run(&["status"]).stdout;
    fs::remove_file(scratch.path("sick")).unwrap();
    served.process.wait_until_it_says("passed its probes");
    wait_until("that is stored", || !served.run(&["agents"]).stdout.contains("quarantined"));
    assert_eq!(served.run(&["status"]).stdout, runs);
}
