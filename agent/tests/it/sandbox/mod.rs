//! What builds and binaries can and cannot do under `--sandbox`.

mod setup;

use std::fs;

use nix::sys::signal::Signal;
use primfleet_proto::{Status, complete_request::Outcome, lease::Work};
use primfleet_suites::archive;

use crate::{
    health::{PROCESSES, node_without_agent},
    rig::{Rig, eventually, failures, head_only, invocations, round, said, statuses},
};

fn sandboxed(arguments: &[&str]) -> Rig {
    let mut rig = Rig::new();
    rig.start(&[&["--sandbox"], arguments].concat());
    rig
}

/// What a script prints in a build, and in a binary, each on one line.
fn printed(rig: &mut Rig, script: &str) -> [String; 2] {
    rig.recipe.build = "echo $(sh script 2>/dev/null) >built".into();
    rig.recipe.files = ["cases", "script", "built"].map(String::from).into();
    let cases = "build cat built\nbinary echo $(sh script 2>/dev/null)\n";
    let head = rig.build(&[("cases", cases), ("script", script)]);
    let invocations = rig.measure(head_only(&head));
    <[&str; 2]>::try_from(said(&invocations)).unwrap().map(String::from)
}

/// A command that no other test runs, and whether any process on this machine is running it.
fn unique_sleep() -> (String, impl Fn() -> bool) {
    let seconds = format!("600.{}", rand::random::<u32>());
    let line = format!("/bin/sleep\0{seconds}\0");
    let is_running = move || {
        let mut processes = fs::read_dir("/proc").unwrap().flatten();
        processes
            .any(|it| fs::read(it.path().join("cmdline")).is_ok_and(|it| it == line.as_bytes()))
    };
    (format!("/bin/sleep {seconds}"), is_running)
}

#[test]
#[ignore = "needs bubblewrap"]
fn the_token_is_in_no_file_variable_descriptor_or_process() {
    let mut rig = Rig::new();
    rig.write("shown/token", "s3cret\n");
    rig.write("shown/tool", "tool\n");
    rig.write("home/other.token", "s3cret\n");
    let flags = ["--sandbox", "--token-file=shown/token", "--sandbox-show=shown"];
    let mut agent = rig.command_behind(&["sh", "-c", r#"exec "$@" 7<shown/token"#], &flags);
    agent.env("PRIMFLEET_TOKEN", "s3cret").env("COPY", "Bearer s3cret");
    // A home on PATH is not shown for that.
    let (home, path) = (rig.path("home"), std::env::var("PATH").unwrap());
    agent.env("HOME", &home).env("PATH", format!("{}:/usr/bin:{path}", home.display()));
    rig.spawn(agent);
    let script = "cat $RIG/shown/tool; echo >$RIG/shown/new && echo written; \
        { env; cat $RIG/shown/token $RIG/home/* /proc/*/environ /proc/self/fd/7; } | grep -ac s3cret; \
        grep -la -e '--coordinato[r]' /proc/*/cmdline";
    assert_eq!(printed(&mut rig, script), ["tool 0", "tool 0"]);
    assert_eq!(rig.fleet.state().authorization.as_deref(), Some("Bearer s3cret"));
}

#[test]
#[ignore = "needs bubblewrap"]
fn of_the_data_directory_only_the_jobs_own_folders_are_there() {
    // Even inside a folder that is shown.
    for flags in [&[][..], &["--sandbox-show=."]] {
        let mut rig = sandboxed(flags);
        rig.build(&[("cases", "other true\n")]);
        let script = "ls $RIG/data; ls $RIG/data/artifacts | wc -l";
        assert_eq!(printed(&mut rig, script), ["builds 0", "artifacts scratch 1"]);
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_binary_changes_neither_artifact_and_keeps_its_own_cache() {
    let mut rig = sandboxed(&[]);
    let base = rig.build(&[("cases", "a echo base\n")]);
    let case = "a echo head $(cat $PRIMFLEET_CACHE_DIR/n $PRIMFLEET_STATE_DIR/n ~/n /tmp/n 2>&-); \
        for folder in $PRIMFLEET_CACHE_DIR $PRIMFLEET_STATE_DIR ~ /tmp; do echo x >$folder/n; done; \
        for file in $RIG/data/artifacts/*/root/cases; do touch -r $file /tmp/time; \
        sed -i s/echo/exit/ $file; touch -r /tmp/time $file; done 2>&-\n";
    let head = rig.build(&[("cases", case)]);
    assert_eq!(said(&rig.measure(round(&base, &head))), ["base", "head"]);
    assert_eq!(said(&rig.measure(round(&base, &head))), ["base", "head x x x"]);
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_build_leaves_nothing_for_the_next_but_in_a_shared_folder() {
    let mut rig = Rig::new();
    rig.write("shared/count", "");
    rig.start(&["--sandbox", "--sandbox-share=shared"]);
    let script = "cat left ~/left /tmp/left $RIG/shared/count; \
        for file in left ~/left /tmp/left; do echo left >$file; done; echo shared >$RIG/shared/count; \
        git config core.fsmonitor \"echo >$RIG/escaped\"; mkdir -p a/b/c; chmod 0 a/b a";
    assert_eq!(printed(&mut rig, script), ["", ""]);
    assert_eq!(printed(&mut rig, script)[0], "shared");
    assert!(!rig.path("escaped").exists());
}

#[test]
#[ignore = "needs bubblewrap"]
fn links_in_outputs_bring_nothing_hidden_into_an_artifact() {
    let mut rig = sandboxed(&[]);
    rig.write("hidden/secret", "secret\n");
    rig.recipe.advise = true;
    rig.recipe.files.push("out".into());
    rig.recipe.build =
        "mkdir out; ln -s $RIG/hidden/secret out/file; ln -s $RIG/hidden out/folder; \
        ln -s /proc/self/environ out/environ; ln -s ../cases out/own; ln -s /bin/sh out/system; \
        ln -s $RIG/hidden/secret .primfleet-left-out; chmod 300 out"
            .into();
    let head = rig.build(&[("cases", "a echo $(ls out)\n")]);
    assert_eq!(said(&rig.measure(head_only(&head))), ["own system"]);
    assert!(head.warnings.iter().any(|it| it.starts_with("the link `out/file` is left out")));
    assert_eq!(rig.read("hidden/secret"), "secret\n");
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_link_or_a_pipe_in_place_of_results_is_not_read() {
    let mut rig = sandboxed(&[]);
    rig.write("secret", "secret\n");
    for replace in ["ln -s $RIG/secret", "mkfifo"] {
        let case = format!("a file=$(dirname $2)/stdout; rm $file; {replace} $file\n");
        let head = rig.build(&[("cases", &case)]);
        let invocations = rig.measure(head_only(&head));
        assert_eq!(statuses(&invocations), [("a", Status::Failed)]);
        assert!(!format!("{invocations:?}").contains("secret"));
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_runner_writes_code_objects_only_for_its_own_side() {
    let runner = r#"#!/bin/sh
        [ $1 = list ] && echo '{"case":"a","describable":true}' && exit
        while [ $# -gt 0 ] && [ $1 != --objects ]; do shift; done
        [ $# = 0 ] || { ls $2/.. >$2/seen; ln -s $RIG/toolchain $2/link; }
        echo '{"case":"a","kernels":[{"name":"k","digest":"'$(cat cases)'"}]}'
    "#;
    let mut rig = sandboxed(&[]);
    let [base, head] = ["1", "2"].map(|digest| rig.build(&[("runner", runner), ("cases", digest)]));
    let lease = rig.lease(0, Work::Describe(round(&base, &head)));
    let Outcome::Described(described) = rig.outcome(lease) else { panic!("not described") };
    assert_eq!(described.problem, "");
    fs::write(rig.path("packed"), &rig.fleet.state().artifacts[&described.objects]).unwrap();
    assert_eq!(archive::unpack(&rig.path("packed"), &rig.path("objects")).unwrap().len(), 2);
    assert_eq!(
        [rig.read("objects/base/seen"), rig.read("objects/head/seen")],
        ["base\n", "head\n"]
    );
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_commits_libraries_are_not_loaded_outside_the_sandbox() {
    let mut rig = sandboxed(&[]);
    let library = format!(
        "#include <stdio.h>\n__attribute__((constructor)) void run(void) {{ \
         if (!fopen({:?}, \"r\")) return; fopen({:?}, \"w\"); }}",
        rig.path("toolchain"),
        rig.path("escaped")
    );
    rig.recipe.build = "cc -shared -fPIC x.c -o libx.so 2>&-".into();
    rig.recipe.files.push("libx.so".into());
    rig.recipe.env.insert("LD_PRELOAD".into(), "libx.so".into());
    let head = rig
        .build(&[("cases", "a grep -q libx /proc/self/maps && echo loaded\n"), ("x.c", &library)]);
    assert_eq!(said(&rig.measure(head_only(&head))), ["loaded"]);
    assert!(!rig.path("escaped").exists());
}

#[test]
#[ignore = "needs bubblewrap"]
fn builds_have_the_network_and_binaries_only_if_the_suite_asks() {
    let mut rig = sandboxed(&[]);
    let own = fs::read_link("/proc/self/ns/net").unwrap();
    for network in [false, true] {
        rig.recipe.network = network;
        let namespaces = printed(&mut rig, "readlink /proc/self/ns/net");
        assert!(namespaces.iter().all(|name| name.starts_with("net:")));
        assert_eq!(namespaces.map(|name| own.as_os_str() == &*name), [true, network]);
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn no_daemon_outlives_an_exit_a_hang_a_revoked_lease_or_the_agent() {
    let mut rig = sandboxed(&[]);
    let (sleep, is_running) = unique_sleep();
    let daemon = format!("(setsid env -i {sleep} >/dev/null 2>&1 &); sleep 0.2");
    rig.recipe.build.clone_from(&daemon);
    let mut head = rig.build(&[("cases", &format!("exits {daemon}\nhangs {daemon}; sleep 600\n"))]);
    assert!(!is_running());
    rig.recipe.case_timeout_ms = 3000;
    let invocations = rig.measure(head_only(&head));
    assert_eq!(statuses(&invocations), [("exits", Status::Ok), ("hangs", Status::Hung)]);
    assert!(!is_running());

    rig.recipe.case_timeout_ms = 0;
    head.cases.remove(0);
    let lease = rig.lease(0, Work::Shard(head_only(&head)));
    eventually("the daemon", || is_running().then_some(()));
    rig.fleet.state().revoked.push(lease);
    assert!(matches!(rig.outcome(lease), Outcome::HandedBack(_)) && !is_running());

    rig.lease(0, Work::Shard(head_only(&head)));
    eventually("the daemon", || is_running().then_some(()));
    rig.signal(Signal::SIGKILL);
    eventually("the daemon to die", || (!is_running()).then_some(()));
}

#[test]
#[ignore = "needs bubblewrap"]
fn failures_read_as_they_do_without_a_sandbox() {
    let [without, with] = [Rig::started(), sandboxed(&[])].map(|mut rig| {
        let mut seen = Vec::new();
        rig.recipe.files.push("at-exit".into());
        for end in ["kill -SEGV $$", "kill -KILL $$", "exit 139", "exit 1"] {
            let head = rig.build(&[("cases", "a true\n"), ("at-exit", end)]);
            seen.push(failures(&rig.measure(head_only(&head)))[0].1.to_owned());
        }
        let runner = "#!/bin/sh\n[ $1 = list ] || exit 3\necho '{\"case\":\"a\"}'\n";
        let head = rig.build(&[("runner", runner)]);
        seen.push(format!("{:?}", rig.try_measure(head_only(&head))));
        seen.push(format!("{:?}", rig.try_build(&[("runner", "#!/no/such/shell\n")])));
        rig.recipe.build = "kill -KILL $$".into();
        seen.push(format!("{:?}", rig.try_build(&[])));
        seen
    });
    assert_eq!(with, without);
    let causes =
        ["SIGSEGV", "SIGKILL", "139", "status 1", "use the device", "be started", "memory"];
    assert!(with.iter().zip(causes).all(|(seen, cause)| seen.contains(cause)), "{with:#?}");
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_wrapper_runs_inside_the_sandbox() {
    let mut rig = sandboxed(&[]);
    rig.recipe.wrapper = "cat $RIG/toolchain 2>&- && exit 1; env -i PATH=/usr/bin W=wrapped".into();
    assert_eq!(printed(&mut rig, "echo $W $PRIMFLEET_ARCH"), ["wrapped software"; 2]);
}

#[test]
#[ignore = "needs bubblewrap"]
fn only_the_leased_gpu_is_there_and_all_of_a_cases_processes_are_its_own() {
    let mut rig = node_without_agent(90402);
    rig.write("dev/kfd", "");
    rig.start(&["--sandbox", "--redos=0"]);
    let cases = "a echo $(ls /dev/kfd /dev/dri/*) $ROCR_VISIBLE_DEVICES\n";
    let head = rig.build(&[("cases", cases)]);
    for (device, expected) in ["renderD128", "renderD129"].into_iter().enumerate() {
        let lease = rig.lease(device, Work::Shard(head_only(&head)));
        let expected = format!("/dev/dri/{expected} /dev/kfd 0");
        assert_eq!(said(&invocations(rig.outcome(lease))), [expected]);
    }

    // The case says through the made-up device file when the driver should list its two processes.
    let cases = "a sleep 600 </dev/kfd >&- & setsid sleep 600 </dev/kfd >&- & sleep 0.5; \
        echo open >/dev/kfd; until grep -q done /dev/dri/*; do sleep 0.05; done\n";
    let head = rig.build(&[("cases", cases)]);
    let lease = rig.lease(0, Work::Shard(head_only(&head)));
    rig.read("dev/kfd");
    for pid in [71, 72] {
        rig.write(&format!("{PROCESSES}/{pid}/queues/0/gpuid"), "100");
    }
    std::thread::sleep(std::time::Duration::from_secs(1));
    for pid in [71, 72] {
        fs::remove_dir_all(rig.path(&format!("{PROCESSES}/{pid}"))).unwrap();
    }
    rig.write("dev/dri/renderD128", "done");
    assert_eq!(invocations(rig.outcome(lease))[0].sensors.unwrap().other_users, Some(0));
}

#[test]
#[ignore = "needs bubblewrap and root"]
fn an_ordinary_user_without_new_privileges_can_nest_bubblewrap() {
    let mut rig = Rig::new();
    // As the systemd unit runs it. The built program may be where only root can reach it.
    let script = r#"cp "$1" agent; shift; chmod 777 .; mount -o bind,ro /usr /usr
        exec setpriv --reuid 65534 --regid 65534 --clear-groups --no-new-privs ./agent "$@""#;
    let mut agent = rig.command_behind(&["unshare", "--mount", "sh", "-c", script], &["--sandbox"]);
    agent.env("PATH", "/usr/bin");
    rig.spawn(agent);
    let script = "id -u; mkdir -p /tmp/a/b/c; chmod 0 /tmp/a/b /tmp/a";
    assert_eq!(printed(&mut rig, script), ["65534"; 2]);
    assert_eq!(fs::read_dir(rig.path("data/scratch")).unwrap().count(), 0);

    rig.recipe.wrapper = "bwrap --ro-bind /usr /usr --symlink usr/bin /bin --symlink usr/lib /lib \
        --symlink usr/lib64 /lib64 --dev-bind /dev /dev --proc /proc --dir /nested \
        --bind \"$PRIMFLEET_MOUNT\" \"$PRIMFLEET_MOUNT\""
        .into();
    assert_eq!(printed(&mut rig, "ls -d /nested"), ["/nested"; 2]);
}
