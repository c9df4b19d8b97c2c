//! The coordinator's disk fills at each step of a run.

use std::{fs, io, path::Path, process::Command};

use crate::support::{SCRIPTED_SUITE, Scratch, Served, wait_until};

/// The file system of `folder` has no room until `meanwhile` returns.
fn while_full(folder: &Path, meanwhile: impl FnOnce()) {
    let filler = folder.join("filler");
    let error = io::copy(&mut io::repeat(0), &mut fs::File::create(&filler).unwrap()).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::StorageFull);
    meanwhile();
    fs::remove_file(filler).unwrap();
}

#[test]
#[ignore = "needs a mount namespace"]
fn a_full_disk_is_waited_out_at_every_step() {
    let scratch = Scratch::new(SCRIPTED_SUITE);
    let wait_for = |name: &str| {
        let file = scratch.path(name).display().to_string();
        format!("touch {file}.reached; until [ -e {file} ]; do sleep 0.05; done")
    };
    let reach = |name: &str| wait_until(name, || scratch.path(&format!("{name}.reached")).exists());
    scratch.commit_cases("base", &[("a/x", 1e3, "ok")]);
    scratch.commit_cases("slower", &[("a/x", 2e3, "ok")]);
    let gate = format!("#!/bin/sh\n[ $1 = list ] || {{ {}; }}\n", wait_for("measure"));
    let build = format!("{}; cat gate.sh scripted.sh >runner; chmod +x runner", wait_for("build"));
    scratch.commit("head", &[("gate.sh", &gate), ("build.sh", &build)]);

    // The dataset is a file system of its own, so that it can be full while the database has room.
    let mounts = "for it in data data/dataset; do mkdir $it && mount -t tmpfs -o size=8m none $it || exit; done";
    let mut serve = Command::new("unshare");
    serve.current_dir(scratch.path("")).args(["--map-root-user", "--mount", "sh", "-c"]);
    serve.arg(format!("{mounts}; exec \"$0\" serve --data data --listen 127.0.0.1:0"));
    let process = scratch.spawn("coordinator.log", serve.arg(env!("CARGO_BIN_EXE_coordinator")));
    process.wait_until_it_says("listening");
    let data = Path::new("/proc").join(process.child.id().to_string()).join("cwd/data");
    let url = fs::read_to_string(data.join("url")).unwrap();
    let served = Served { scratch: &scratch, url, process };
    let agent = served.agents(1).remove(0);

    let mut client = None;
    while_full(&data, || {
        let submit = ["submit", "--commit", "main", "--base", "main~2", "--wait"];
        client.insert(served.spawn("client.log", &submit)).wait_until_it_says("disk is full");
    });
    let mut client = client.unwrap();
    reach("build");
    while_full(&data, || {
        scratch.write("build", "");
        let refusals = || fs::read_to_string(&agent.log).unwrap().matches("cannot upload").count();
        wait_until("more uploads are refused than a fault allows", || refusals() > 6);
    });
    reach("measure");
    while_full(&data.join("dataset"), || {
        while_full(&data, || {
            scratch.write("measure", "");
            agent.wait_until_it_says("cannot deliver an outcome yet");
        });
        client.wait_until_it_says("waits for room");
    });
    assert_eq!(client.child.wait().unwrap().code(), Some(1));
    client.wait_until_it_says("1 regressed");
    let log = fs::read_to_string(&served.process.log).unwrap();
    assert!(!log.contains("node fault"), "{log}");
}
