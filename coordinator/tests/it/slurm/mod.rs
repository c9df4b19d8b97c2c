//! Agents as jobs of a real Slurm, in namespaces of its own.

use std::{env, fs, os::unix::fs::PermissionsExt, process::Command};

use primfleet_analysis::Analysis;

use crate::support::{
    Ran, Scratch, Served,
    rounds::{always_in_doubt, assert_whole_rounds},
    wait_until,
};

const INSIDE: &str = "INSIDE_TEST_CLUSTER";
const ROUNDS: u32 = 20;

/// Runs the calling test again beside a cluster, and returns whether this is that second run.
fn in_cluster() -> bool {
    if env::var_os(INSIDE).is_some() {
        return true;
    }
    let folder = tempfile::tempdir().unwrap();
    let mut unshare = Command::new("unshare");
    unshare.args(["--net", "--uts", "--pid", "--mount-proc", "--kill-child"]).env(INSIDE, "1");
    unshare.args(["sh", "-c", include_str!("cluster.sh"), "cluster.sh"]).arg(folder.path());
    unshare.arg(env::current_exe().unwrap()).env("HOME", folder.path());
    unshare.args([std::thread::current().name().unwrap(), "--exact", "--ignored", "--nocapture"]);
    print!("{}", Ran::of(&mut unshare).expect(0).says("1 passed").stdout);
    false
}

fn slurm(program: &str, args: &[&str]) -> String {
    Ran::of(Command::new(program).args(args)).expect(0).stdout
}

fn jobs() -> Vec<String> {
    slurm("squeue", &["--noheader", "--format=%i"]).lines().map(str::to_owned).collect()
}

/// A suite of four cases whose invocations wait while they see the file `shared/hold`, and a Slurm
/// table. In that, `SHARED` stands for the folder.
fn scratch(table: &str) -> Scratch {
    let scratch = Scratch::new("");
    // Both nodes have one host name, so the default data directory would be the same.
    let agent = scratch.command("agent", &[]).get_program().to_str().unwrap().to_owned();
    let (wrapper, hold) = (scratch.path("repo/agent.sh"), scratch.path("shared/hold"));
    let script = format!("#!/bin/sh\nexec {agent} --data $HOME/$SLURMD_NODENAME \"$@\"\n");
    fs::create_dir(scratch.path("shared")).unwrap();
    let table = table.replace("SHARED", scratch.path("shared").to_str().unwrap());
    let table = format!("[slurm.software]\nagent = {wrapper:?}\nidle_exit = '5s'\n{table}\n");
    fs::write(scratch.path("primfleet.toml"), always_in_doubt(ROUNDS) + &table).unwrap();
    let wait = format!("[ $1 = list ] || while [ -e {hold:?} ]; do sleep 0.1; done");
    let runner = format!("#!/bin/sh\n{wait}\n{}", include_str!("../support/scripted.sh"));
    for time in [1000, 1020] {
        let cases: String = (0..4).map(|case| format!("a/{case} {time} ok\n")).collect();
        let runner = runner.replace("sleep \"${SCRIPTED_DELAY:-0}\"", "sleep 0.3");
        let files =
            [("cases.txt", &*cases), ("runner", &runner), ("build.sh", ""), ("agent.sh", &script)];
        scratch.commit("change", &files);
    }
    scratch
}

fn await_status(served: &Served, run: &str, text: &str) {
    wait_until(&format!("the status says `{text}`"), || {
        served.run(&["status", run]).stdout.contains(text)
    });
}

/// The jobs whose agents are in the middle of a round.
fn measuring(served: &Served) -> Vec<String> {
    let devices = served.run(&["agents", "--json"]).json();
    let busy = devices.as_array().unwrap().iter().filter(|device| device["state"] == "measuring");
    busy.map(|device| device["slurm_job"].as_str().unwrap().to_owned()).collect()
}

#[test]
#[ignore = "needs Slurm, bubblewrap and root"]
fn a_run_outlasts_a_cancelled_job_a_time_limit_and_a_restart() {
    if !in_cluster() {
        return;
    }
    let scratch =
        scratch("partition = 'gpu'\nmax_jobs = 2\nagent_args = ['--sandbox-show=SHARED']");
    // The network is this test's alone. Leases last so long that only handing back can free them.
    let serve = || scratch.serve(&["--listen", "127.0.0.1:7311", "--lease-timeout", "1h"]);
    let mut served = serve();
    assert_eq!(jobs(), [""; 0]);
    served.run(&["submit", "--commit", "HEAD"]).expect(0);
    wait_until("some rounds are done", || {
        served.run(&["status", "1", "--json"]).json()["archs"][0]["rounds_done"].as_u64() > Some(0)
    });
    fs::write(scratch.path("shared/hold"), "").unwrap();
    wait_until("two jobs measure", || measuring(&served).len() == 2);
    let first = measuring(&served);
    let job = slurm("scontrol", &["show", "job", &first[0]]);
    assert!(job.contains("OverSubscribe=NO") && job.contains("MinMemoryNode=0 "), "{job}");

    drop(served);
    served = serve();
    slurm("scancel", &[&first[0]]);
    slurm("scontrol", &["update", &format!("job={}", first[1]), "EndTime=now+2"]);
    wait_until("both jobs are replaced", || {
        assert!(jobs().len() <= 2, "the limit is kept across a restart");
        let now = measuring(&served);
        now.len() == 2 && now.iter().all(|job| !first.contains(job))
    });
    let ends = slurm("squeue", &["--noheader", "--states=all", "--format=%i %T"]);
    assert!(ends.contains(&format!("{} CANCELLED", first[0])), "{ends}");
    assert!(ends.contains(&format!("{} TIMEOUT", first[1])), "{ends}");

    fs::remove_file(scratch.path("shared/hold")).unwrap();
    await_status(&served, "1", "finished");
    served.run(&["report", "1", "--out", "out"]).expect(0);
    assert_whole_rounds(&Analysis::read_results(&scratch.path("out")).unwrap().data, 4, ROUNDS);
    wait_until("the idle agents end their jobs", || jobs().is_empty());
    println!("{}", slurm("squeue", &["--states=all", "--format=%i %j %T %M"]));
}

#[test]
#[ignore = "needs Slurm and root"]
fn a_refusal_and_a_pending_job_are_explained_and_mend_themselves() {
    if !in_cluster() {
        return;
    }
    let scratch = scratch("partition = 'later'");
    let served = scratch.serve(&[]);
    served.run(&["submit", "--commit", "HEAD"]).expect(0);
    await_status(&served, "1", "invalid partition");

    slurm("scontrol", &["create", "PartitionName=later", "Nodes=n1", "State=DOWN"]);
    await_status(&served, "1", "is pending (PartitionDown)");
    served.run(&["cancel", "1"]).expect(0);
    wait_until("the pending job is withdrawn", || jobs().is_empty());

    slurm("scontrol", &["update", "PartitionName=later", "State=UP"]);
    served
        .run(&["submit", "--commit", "HEAD", "--base", "HEAD", "--wait", "--deadline=3m"])
        .expect(0);
}

#[test]
#[ignore = "needs Slurm, bubblewrap and root"]
fn a_job_runs_its_commits_in_a_sandbox() {
    if !in_cluster() {
        return;
    }
    let scratch = scratch("partition = 'gpu'\nsandbox = true");
    // The runner waits for as long as it can see this.
    fs::write(scratch.path("shared/hold"), "").unwrap();
    let served = scratch.serve(&[]);
    served
        .run(&["submit", "--commit", "HEAD", "--base", "HEAD", "--wait", "--deadline=3m"])
        .expect(0);
}

/// Slurm needs accounting for `--clusters`, so its commands are scripts here.
#[test]
fn jobs_on_another_cluster_are_counted_and_withdrawn_there() {
    let scratch = scratch("partition = 'p'\nsbatch_args = ['-M', 'far']");
    let far = r#"case " $* " in *" --clusters=far "*) ;; *) exit 0 ;; esac"#;
    for (name, script) in [
        ("sbatch", "echo '7|PENDING|Priority' >>queue; echo '7;far'".to_owned()),
        ("squeue", format!("{far}; echo 'CLUSTER: far'; cat queue")),
        ("scancel", format!("{far}; : >queue")),
    ] {
        let path = scratch.path(&format!("bin/{name}"));
        fs::create_dir_all(scratch.path("bin")).unwrap();
        fs::write(&path, format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
    }
    fs::write(scratch.path("queue"), "").unwrap();
    let mut serve =
        scratch.command("coordinator", &["serve", "--data", "data", "--listen", "127.0.0.1:0"]);
    serve.env("PATH", format!("{}:{}", scratch.path("bin").display(), env::var("PATH").unwrap()));
    let process = scratch.spawn("coordinator.log", &mut serve);
    let read = |name| fs::read_to_string(scratch.path(name)).unwrap_or_default();
    wait_until("the coordinator listens", || !read("data/url").is_empty());
    let run = |args: &[&str]| {
        Ran::of(scratch.command("coordinator", args).env("PRIMFLEET_COORDINATOR", read("data/url")))
    };

    run(&["submit", "--commit", "HEAD"]).expect(0);
    wait_until("the job is seen", || run(&["status", "1"]).stdout.contains("job 7 is pending"));
    assert_eq!(read("queue").lines().count(), 1);
    run(&["cancel", "1"]).expect(0);
    wait_until("the job is withdrawn", || read("queue").is_empty());
    assert!(read("coordinator.log").contains("go without a sandbox"));
    drop(process);
}
