//! Where `--sandbox` refuses to start, and how it adapts to the node's bubblewrap.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use primfleet_proto::CommandCases;

use super::sandboxed;
use crate::{
    health::node_without_agent,
    rig::{Rig, head_only, said},
};

fn refusal(agent: &mut Command) -> String {
    let output = agent.output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    String::from_utf8(output.stderr).unwrap()
}

fn write_program(rig: &Rig, name: &str, script: &str) {
    rig.write(name, &format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(rig.path(name), fs::Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn without_a_working_bubblewrap_the_agent_refuses_to_start() {
    let rig = Rig::new();
    let refusal = || refusal(rig.command(&["--sandbox"]).env("PATH", rig.path("bin")));
    assert!(refusal().contains("--sandbox cannot work here: cannot run bubblewrap's `bwrap`"));
    write_program(
        &rig,
        "bin/bwrap",
        "echo 'bwrap: No permissions to create namespace' >&2; exit 1",
    );
    assert!(refusal().contains("bwrap: No permissions to create namespace"));
    assert!(rig.fleet.state().registrations.is_empty());
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_hidden_compiler_a_missing_device_file_or_a_folder_too_wide_is_refused() {
    let mut rig = Rig::new();
    write_program(&rig, "tools/cc", "echo odd 1.0");
    let with_compiler = |rig: &Rig, flags| {
        let mut agent = rig.command(flags);
        agent.env("CC", rig.path("tools/cc"));
        agent
    };
    assert!(refusal(&mut with_compiler(&rig, &["--sandbox"])).contains("lacks `cc: odd 1.0`"));
    for (flag, cause) in [
        ("--sandbox-show=/", "or hold any of /proc"),
        ("--sandbox-show=absent", "--sandbox-show absent: No such file"),
        ("--sandbox-share=.", "must not hold"),
    ] {
        assert!(refusal(&mut rig.command(&["--sandbox", flag])).contains(cause), "{flag}");
    }
    rig.spawn(with_compiler(&rig, &["--sandbox", "--sandbox-show=tools"]));
    rig.build(&[("cases", "a true\n")]);

    let rig = node_without_agent(90402);
    assert!(refusal(&mut rig.command(&["--sandbox"])).contains("dev/kfd is missing, and a GPU"));
}

#[test]
#[ignore = "needs bubblewrap 0.11"]
fn a_binary_can_write_in_its_working_folder_where_there_are_overlays() {
    let mut rig = sandboxed(&[]);
    let head = rig.build(&[("cases", "a echo x >>note; cat note\n")]);
    for _ in 0..2 {
        assert_eq!(said(&rig.measure(head_only(&head))), ["x"]);
    }
}

/// An agent whose `bwrap` first runs this script.
fn with_bubblewrap_behind(script: &str) -> Rig {
    let mut rig = Rig::new();
    write_program(&rig, "bin/bwrap", &format!("{script}\nPATH=${{PATH#*:}} exec bwrap \"$@\""));
    let mut agent = rig.command(&["--sandbox"]);
    agent.env("PATH", format!("{}:{}", rig.path("bin").display(), std::env::var("PATH").unwrap()));
    rig.spawn(agent);
    rig
}

#[test]
#[ignore = "needs bubblewrap"]
fn without_overlays_an_artifact_is_read_only() {
    let mut rig = with_bubblewrap_behind(r#"case "$*" in *--tmp-overlay*) exit 1 ;; esac"#);
    let head = rig.build(&[("cases", "a touch note 2>&- || echo refused\n")]);
    assert_eq!(said(&rig.measure(head_only(&head))), ["refused"]);
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_commands_wall_time_leaves_out_the_making_of_its_sandbox() {
    let mut rig = with_bubblewrap_behind(r#"case "$*" in */artifacts/*) sleep 3 ;; esac"#);
    rig.recipe.harness = "command".into();
    rig.recipe.commands =
        vec![CommandCases { name: "nap".into(), run: "sleep 0.1".into(), ..Default::default() }];
    let head = rig.build(&[("cases", "")]);
    let invocation = &rig.measure(head_only(&head))[0];
    assert!(invocation.duration_ms > 3000);
    assert!((0.1e9..3e9).contains(&invocation.results[0].samples_ns[0]), "{invocation:?}");
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_virtual_environment_brings_the_python_that_it_links_to() {
    let mut rig = Rig::new();
    write_program(&rig, "base/bin/python3", "echo its own");
    rig.write("venv/pyvenv.cfg", &format!("home = {}\n", rig.path("base/bin").display()));
    fs::create_dir(rig.path("venv/bin")).unwrap();
    std::os::unix::fs::symlink(rig.path("base/bin/python3"), rig.path("venv/bin/python3")).unwrap();
    let mut agent = rig.command(&["--sandbox"]);
    agent.env(
        "PATH",
        format!("{}:{}", rig.path("venv/bin").display(), std::env::var("PATH").unwrap()),
    );
    rig.spawn(agent);
    let head = rig.build(&[("cases", "a python3\n")]);
    assert_eq!(said(&rig.measure(head_only(&head))), ["its own"]);
}
