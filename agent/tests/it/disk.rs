//! A disk that fills at each step of the agent's work.

use std::{
    fs::{self, File},
    io,
    path::PathBuf,
};

use nix::sys::signal::Signal;
use primfleet_proto::{complete_request::Outcome, lease::Work};
use rand::RngCore;

use crate::rig::{Rig, eventually, head_only, invocations, said};

/// An agent whose data directory is on a file system of 100 MiB, in a mount namespace of its own.
fn on_small_disk(arguments: &[&str]) -> Rig {
    let mut rig = Rig::new();
    let script = r#"mkdir data && mount -t tmpfs -o size=100m tmpfs data && exec "$@""#;
    let mut agent = rig.command_behind(&["unshare", "--mount", "sh", "-c", script], arguments);
    agent.stderr(File::create(rig.path("log")).unwrap());
    rig.spawn(agent);
    eventually("registration", || rig.fleet.state().registrations.first().cloned());
    rig
}

/// A path in the agent's mount namespace.
fn on_disk(rig: &Rig, name: &str) -> PathBuf {
    format!("/proc/{}/cwd/data/{name}", rig.agent_pid()).into()
}

/// Fills the disk with a file that is not the agent's.
fn fill(rig: &Rig, mebibytes_left: u64) {
    let mut file = File::create(on_disk(rig, "filler")).unwrap();
    let error = io::copy(&mut io::repeat(1), &mut file).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::StorageFull);
    file.set_len(file.metadata().unwrap().len() - (mebibytes_left << 20)).unwrap();
}

fn await_log(rig: &Rig, text: &str) {
    eventually(text, || fs::read_to_string(rig.path("log")).unwrap().contains(text).then_some(()));
}

/// Expects the lease to wait after that error, and then makes room.
fn outcome_after_wait(rig: &Rig, lease: u64, error: &str) -> Outcome {
    await_log(rig, "is full, so waiting for room: ");
    let log = fs::read_to_string(rig.path("log")).unwrap();
    assert!(log.contains(error), "{log}");
    assert!(!rig.fleet.state().outcomes.contains_key(&lease));
    fs::remove_file(on_disk(rig, "filler")).unwrap();
    rig.outcome(lease)
}

/// 20 MiB that cannot be compressed.
fn write_noise(rig: &Rig, name: &str) {
    let mut bytes = vec![0; 20 << 20];
    rand::rng().fill_bytes(&mut bytes);
    fs::write(rig.path(name), bytes).unwrap();
}

fn assert_built(outcome: Outcome, cases: usize) {
    assert!(matches!(&outcome, Outcome::Built(built) if built.cases.len() == cases), "{outcome:?}");
}

/// Fills the disk the first time that it runs, and says nothing.
const FILL_ONCE: &str = "[ -e $RIG/once ] || { >$RIG/once; cat /dev/zero >$RIG/data/filler 2>&-; }";

#[test]
#[ignore = "needs root, for a small file system in a mount namespace"]
fn a_checkout_waits_for_room() {
    let mut rig = on_small_disk(&[]);
    fill(&rig, 20);
    let lease = rig.lease_build(&[("cases", "a true\n"), ("large", &"x".repeat(30 << 20))]);
    assert_built(outcome_after_wait(&rig, lease, "git read-tree failed"), 1);
}

#[test]
#[ignore = "needs root, for a small file system in a mount namespace"]
fn a_build_that_does_not_notice_a_full_disk_is_done_again_from_nothing() {
    let mut rig = on_small_disk(&[]);
    rig.recipe.build = format!("{FILL_ONCE}; [ -e cases ] || echo a true >cases; true");
    let lease = rig.lease_build(&[]);
    eventually("a heartbeat that says so", || {
        let heartbeat = rig.fleet.state().heartbeats.pop()?;
        heartbeat.progress.get(&lease)?.contains("waiting for room").then_some(())
    });
    assert_built(outcome_after_wait(&rig, lease, "cannot run the build"), 1);
}

#[test]
#[ignore = "needs root, for a small file system in a mount namespace"]
fn packing_waits_for_room() {
    let mut rig = on_small_disk(&[]);
    write_noise(&rig, "noise");
    rig.recipe.build = "ln -sf $RIG/noise noise".into();
    rig.recipe.files.push("noise".into());
    fill(&rig, 18);
    let lease = rig.lease_build(&[("cases", "a true\n")]);
    assert_built(outcome_after_wait(&rig, lease, "cannot pack"), 1);
}

#[test]
#[ignore = "needs root, for a small file system in a mount namespace"]
fn fetching_and_unpacking_wait_for_room() {
    for (mebibytes_left, error) in [(18, "cannot fetch an artifact"), (30, "cannot unpack")] {
        let mut rig = on_small_disk(&[]);
        write_noise(&rig, "noise");
        rig.recipe.build = "ln -sf $RIG/noise noise".into();
        rig.recipe.files.push("noise".into());
        let head = rig.build(&[("cases", "a echo fine\n")]);
        fs::remove_dir_all(on_disk(&rig, &format!("artifacts/{}", head.artifact))).unwrap();
        fill(&rig, mebibytes_left);
        let lease = rig.lease(0, Work::Shard(head_only(&head)));
        assert_eq!(said(&invocations(outcome_after_wait(&rig, lease, error))), ["fine"]);
    }
}

#[test]
#[ignore = "needs root, for a small file system in a mount namespace"]
fn a_list_of_cases_that_was_cut_short_is_not_believed() {
    let mut rig = on_small_disk(&[]);
    let runner = format!(
        "#!/bin/sh\necho '{{\"case\":\"a\"}}'\n{FILL_ONCE}\n\
         [ -e $RIG/data/filler ] || echo '{{\"case\":\"b\"}}'\n"
    );
    let lease = rig.lease_build(&[("cases", ""), ("runner", &runner)]);
    assert_built(outcome_after_wait(&rig, lease, "No space left"), 2);
}

#[test]
#[ignore = "needs root, for a small file system in a mount namespace"]
fn a_case_that_cannot_write_its_result_is_measured_again() {
    let mut rig = on_small_disk(&[]);
    let head = rig.build(&[("cases", &format!("a {FILL_ONCE}; echo fine\n"))]);
    let lease = rig.lease(0, Work::Shard(head_only(&head)));
    let invocations = invocations(outcome_after_wait(&rig, lease, "cannot run `runner`"));
    assert_eq!(said(&invocations), ["fine"]);
    assert!(invocations.iter().all(|one| one.failures.is_empty()));
}

#[test]
#[ignore = "needs root, for a small file system in a mount namespace"]
fn unused_artifacts_make_room() {
    let mut rig = on_small_disk(&[]);
    rig.recipe.build = "head -c 20M /dev/urandom >noise".into();
    rig.recipe.files.push("noise".into());
    for _ in 0..5 {
        rig.build(&[("cases", "a true\n")]);
    }
    assert!(rig.read("log").contains("waiting for room"));
}

#[test]
#[ignore = "needs root, for a small file system in a mount namespace"]
fn an_outcome_is_spooled_once_there_is_room() {
    let mut rig = on_small_disk(&["--disk-wait=0s"]);
    rig.fleet.state().refuses_outcomes = true;
    // The spool's folder is the only one that this fills: nothing that the agent removes makes room.
    let mut mount = std::process::Command::new("nsenter");
    mount.args(["--mount", "--target", &rig.agent_pid().to_string(), "sh", "-c"]);
    let script = "mount -t tmpfs -o size=4k tmpfs $0 && echo >$0/filler";
    assert!(mount.arg(script).arg(rig.path("data/spool")).status().unwrap().success());
    let lease = rig.lease_build(&[("cases", "a true\n")]);
    await_log(&rig, "cannot spool the outcome");
    fs::remove_file(on_disk(&rig, "spool/filler")).unwrap();
    let spooled = on_disk(&rig, &format!("spool/{lease}.v1"));
    eventually("the outcome in the spool", || spooled.exists().then_some(()));
    rig.fleet.state().refuses_outcomes = false;
    assert_built(rig.outcome(lease), 1);
}

#[test]
#[ignore = "needs root, for a small file system in a mount namespace"]
fn a_disk_that_stays_full_hands_its_work_back_and_takes_no_more() {
    let mut rig = on_small_disk(&["--disk-wait=1s"]);
    rig.recipe.build = FILL_ONCE.into();
    assert!(matches!(rig.try_build(&[("cases", "a true\n")]), Outcome::HandedBack(_)));
    let lease = rig.lease_build(&[]);
    await_log(&rig, "waiting for room before taking work");
    assert_eq!(rig.fleet.state().waiting.len(), 1);
    fs::remove_file(on_disk(&rig, "filler")).unwrap();
    assert_built(rig.outcome(lease), 1);
}

#[test]
#[ignore = "needs root and bubblewrap"]
fn work_that_always_fills_the_disk_is_a_fault_of_the_node() {
    for sandbox in [&[][..], &["--sandbox"]] {
        let mut rig = on_small_disk(&[&["--disk-wait=2s"], sandbox].concat());
        let filler = "a cat /dev/zero >$PRIMFLEET_CACHE_DIR/big 2>/dev/null\nb echo fine\n";
        let mut head = rig.build(&[("cases", filler)]);
        let is_named = |outcome| matches!(outcome, Outcome::NodeFault(fault) if fault.reason.contains("is full"));
        assert!(is_named(rig.try_measure(head_only(&head))));
        rig.recipe.build = "cat /dev/zero >big 2>/dev/null".into();
        assert!(is_named(rig.try_build(&[])));

        head.cases.remove(0);
        assert_eq!(said(&rig.measure(head_only(&head))), ["fine"]);
    }
}

#[test]
fn a_complaint_of_a_full_disk_is_waited_out_until_the_agent_stops() {
    let mut rig = Rig::started();
    rig.recipe.build = "[ -e $RIG/once ] || { >$RIG/once; cat runner >/dev/full; }".into();
    rig.build(&[("cases", "a true\n")]);

    rig.recipe.build = "echo >$RIG/tried; cat runner >/dev/full".into();
    let lease = rig.lease_build(&[]);
    rig.read("tried");
    assert!(rig.signal(Signal::SIGTERM).success());
    assert!(matches!(rig.outcome(lease), Outcome::HandedBack(_)));
}

#[test]
fn an_upload_waits_for_room_on_the_coordinator() {
    let mut rig = Rig::started();
    rig.fleet.state().full_for_uploads = 6;
    rig.recipe.build = "echo built >>$RIG/builds".into();
    rig.build(&[("cases", "a true\n")]);
    assert_eq!(rig.read("builds"), "built\n");
}
