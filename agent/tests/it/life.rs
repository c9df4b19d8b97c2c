use std::fs;

use nix::sys::signal::Signal;
use primfleet_proto::{complete_request::Outcome, lease::Work};

use crate::rig::{Rig, eventually, head_only, invocations, said};

/// An agent in the middle of a case that never ends, and that case's lease.
fn busy() -> (Rig, u64) {
    let mut rig = Rig::started();
    let head = rig.build(&[("cases", "a sleep 600 & echo $! >$RIG/pid; wait\n")]);
    let lease = rig.lease(0, Work::Shard(head_only(&head)));
    rig.read("pid");
    (rig, lease)
}

#[test]
fn no_runner_outlives_a_killed_agent() {
    let (mut rig, _) = busy();
    rig.signal(Signal::SIGKILL);
    rig.await_death("pid");
}

#[test]
fn sigterm_hands_work_back() {
    let (mut rig, lease) = busy();
    assert!(rig.signal(Signal::SIGTERM).success());
    assert!(matches!(rig.outcome(lease), Outcome::HandedBack(_)) && rig.fleet.state().has_left);
    rig.await_death("pid");
}

#[test]
fn a_lease_is_held_through_a_coordinators_restart_until_it_is_revoked() {
    let (rig, lease) = busy();
    rig.fleet.state().knows_agent = false;
    let again = eventually("registration", || rig.fleet.state().registrations.get(1).cloned());
    assert_eq!(again.held, [lease]);
    rig.fleet.state().heartbeats.clear();
    assert_eq!(eventually("a heartbeat", || rig.fleet.state().heartbeats.pop()).held, [lease]);
    rig.fleet.state().revoked.push(lease);
    rig.await_death("pid");
    assert!(matches!(rig.outcome(lease), Outcome::HandedBack(_)));
}

#[test]
fn an_undelivered_outcome_survives_the_agent() {
    let mut rig = Rig::started();
    let head = rig.build(&[("cases", "a echo kept\n")]);
    rig.fleet.state().refuses_outcomes = true;
    let lease = rig.lease(0, Work::Shard(head_only(&head)));
    eventually("a second try", || (rig.fleet.state().outcomes_refused > 1).then_some(()));
    rig.signal(Signal::SIGKILL);
    rig.write("data/spool/99.v1", "cut off");

    rig.start(&[]);
    let again = eventually("registration", || rig.fleet.state().registrations.get(1).cloned());
    let first = rig.fleet.state().registrations[0].clone();
    assert_eq!((again.agent, again.devices, again.held), (first.agent, first.devices, vec![lease]));
    rig.fleet.state().refuses_outcomes = false;
    assert_eq!(said(&invocations(rig.outcome(lease))), ["kept"]);
    let spool = rig.path("data/spool");
    eventually("an empty spool", || fs::read_dir(&spool).unwrap().next().is_none().then_some(()));
}

#[test]
fn the_token_reaches_only_the_coordinator() {
    let mut rig = Rig::new();
    let mut agent = rig.command(&[]);
    agent.env("PRIMFLEET_TOKEN", "s3cret").env("RUST_LOG", "trace");
    agent.stderr(fs::File::create(rig.path("log")).unwrap());
    rig.spawn(agent);
    rig.recipe.build = "env >$RIG/seen".into();
    let head = rig.build(&[("cases", "a env >>$RIG/seen\n")]);
    rig.measure(head_only(&head));
    assert_eq!(rig.fleet.state().authorization.as_deref(), Some("Bearer s3cret"));
    let seen = rig.read("seen");
    assert!(seen.contains("PRIMFLEET_STATE_DIR") && !seen.contains("s3cret"));

    rig.write("token", "s3cret");
    rig.recipe.build = "cat $RIG/token; false".into();
    assert!(
        matches!(rig.try_build(&[]), Outcome::BuildFailed(failure) if failure.log == "[token]")
    );
    rig.signal(Signal::SIGTERM);
    assert!(!rig.read("log").contains("s3cret"));
}

#[test]
fn what_cannot_work_is_exit_2_with_the_cause() {
    let complaint = |rig: &Rig| {
        let output = rig.command(&[]).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        String::from_utf8(output.stderr).unwrap()
    };
    let mut rig = Rig::new();
    rig.write("data/builds/precious", "");
    assert!(complaint(&rig).contains("is not an agent's"));
    fs::remove_dir_all(rig.path("data")).unwrap();

    let output = rig.command(&["--arch=gfx942"]).output().unwrap();
    assert!(
        String::from_utf8(output.stderr)
            .unwrap()
            .contains("no gfx942 device is visible here, only software")
    );

    rig.fleet.state().refuses_token = true;
    assert!(complaint(&rig).contains("refuses this agent: no such token"));
    rig.fleet.state().refuses_token = false;

    rig.start(&[]);
    eventually("registration", || rig.fleet.state().registrations.first().cloned());
    assert!(complaint(&rig).contains("another agent is using it"));
}

#[test]
fn an_idle_agent_leaves_but_not_a_busy_one() {
    let mut rig = Rig::new();
    rig.recipe.build = "sleep 2".into();
    // On a loaded machine the agent can be idle for a second before it gets its first lease.
    eventually("a build that outlasts the idle time", || {
        rig.fleet.state().waiting.clear();
        let lease = rig.lease_build(&[("cases", "a true\n")]);
        rig.start(&["--idle-exit=1s", "--slurm-job=17"]);
        assert!(rig.exit_status().success());
        matches!(rig.fleet.state().outcomes.get(&lease), Some(Outcome::Built(_))).then_some(())
    });
    let state = rig.fleet.state();
    assert!(state.has_left && state.registrations[0].slurm_job == "17");
}

#[test]
fn a_node_without_a_gpu_says_so_unless_software_was_asked_for() {
    for (arguments, has_problem) in [(&[][..], true), (&["--software"], false)] {
        let mut rig = Rig::new();
        let mut agent = rig.command(arguments);
        agent.stderr(fs::File::create(rig.path("log")).unwrap());
        rig.spawn(agent);
        let node = eventually("registration", || rig.fleet.state().registrations.first().cloned());
        assert_eq!(node.gpu_problem.contains("shows a GPU"), has_problem);
        let log = fs::read_to_string(rig.path("log")).unwrap();
        assert_eq!(log.contains("no GPU is offered"), has_problem);
    }
}

#[test]
fn completions_need_no_coordinator() {
    let mut agent = std::process::Command::new(env!("CARGO_BIN_EXE_agent"));
    let script = agent.args(["--completions", "bash"]).output().unwrap().stdout;
    assert!(String::from_utf8(script).unwrap().contains("--idle-exit"));
}

#[test]
fn the_agent_runs_as_a_task_of_another_program() {
    let mut rig = Rig::new();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let mut options = primfleet_agent::Options::new(rig.url.clone(), rig.path("data"));
    options.software = true;
    let stop = tokio_util::sync::CancellationToken::new();
    let agent = runtime.spawn(primfleet_agent::run(options, stop.clone()));
    rig.build(&[("cases", "a true\n")]);
    stop.cancel();
    runtime.block_on(agent).unwrap().unwrap();
    assert!(rig.fleet.state().has_left);
}
