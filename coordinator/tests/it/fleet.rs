//! A coordinator and two agent processes, on commits that are really built and really timed.

use std::process::Command;

use crate::support::{Ran, SCRIPTED_SUITE, Scratch, wait_until};

/// A busy test machine is noisy, so only large changes count.
const SUITE: &str = r#"
[suite.sum]
repo = "repo"
harness = "native"
build = "cc -O1 -o runner sum.c"
binaries = ["runner"]
resolution = "50%"
smallest_effect = "50%"
"#;

fn commit_kernel(scratch: &Scratch, subject: &str, passes: u32, first_item: u32) -> String {
    let kernel = format!(
        "static unsigned long edited(unsigned long items) {{
            volatile unsigned long total;
            for (int pass = 0; pass < {passes}; pass++) {{
                total = 0;
                for (unsigned long item = {first_item}; item < items; item++) total += item;
            }}
            return total;
        }}"
    );
    scratch.commit(subject, &[("sum.c", include_str!("support/sum.c")), ("kernel.h", &kernel)])
}

#[test]
fn an_idle_commit_is_clean_a_slow_one_regressed_and_a_wrong_one_broken() {
    let scratch = Scratch::new(SUITE);
    commit_kernel(&scratch, "first", 1, 0);
    let idle = commit_kernel(&scratch, "nothing", 1, 0);
    let slow = commit_kernel(&scratch, "slower", 20, 0);
    let wrong = commit_kernel(&scratch, "wrong", 20, 2);
    let served = scratch.serve(&[]);
    let _agents = served.agents(2);
    let submit = |commit: &str| served.run(&["submit", "--commit", commit, "--wait", "--json"]);

    submit(&idle).expect(0);
    for (commit, verdict) in [(slow, "regressed"), (wrong, "broken")] {
        let ran = submit(&commit).expect(1);
        assert_eq!(ran.verdict("sum/edited"), verdict);
        assert!(["unchanged", "inconclusive"].contains(&ran.verdict("sum/untouched").as_str()));
    }
}

#[test]
#[ignore = "needs python3 with pyarrow"]
fn pyarrow_opens_the_parquet_files() {
    let scratch = Scratch::new(SUITE);
    let base = commit_kernel(&scratch, "first", 1, 0);
    let head = commit_kernel(&scratch, "slower", 20, 0);
    let served = scratch.serve(&[]);
    let _agents = served.agents(2);
    served.run(&["submit", "--commit", "HEAD", "--out", "out"]).expect(1);
    let script = "
import pyarrow.parquet as pq
samples, results, verdicts = (pq.read_table(f'{name}.parquet').to_pylist() for name in ('samples', 'results', 'verdicts'))
edited = next(row for row in verdicts if row['case'] == 'sum/edited')
print(edited['verdict'], edited['base_commit'], edited['head_commit'], len(samples) / len(results), len({row['device'] for row in results}))
";
    let ran =
        Ran::of(Command::new("python3").args(["-c", script]).current_dir(scratch.path("out")))
            .expect(0);
    assert_eq!(ran.stdout.trim(), format!("regressed {base} {head} 5.0 2"));
}

#[test]
fn a_run_waits_for_a_drained_fleet_and_can_be_cancelled() {
    let scratch = Scratch::new(SCRIPTED_SUITE);
    scratch.commit_cases("base", &[("a/x", 1e3, "ok")]);
    scratch.commit_cases("head", &[("a/x", 1e3, "ok")]);
    let served = scratch.serve(&[]);
    let _agents = served.agents(1);
    let device = served.run(&["agents", "--json"]).json()[0]["device"].as_str().unwrap().to_owned();
    served.run(&["drain", "nobody"]).expect(2).says("no device, agent or host is called `nobody`");
    served
        .run(&["drain", &device, "--reason", "new fan"])
        .expect(0)
        .says("drained")
        .says("new fan");

    let submit = ["submit", "--commit", "HEAD", "--arch", "software"];
    assert_eq!(served.run(&submit).expect(0).says("drained or quarantined").stdout, "1\n");
    served.run(&["report", "1", "--out", "out"]).expect(3).says("run 1 is still waiting");
    served.run(&["cancel", "1"]).expect(0);
    served.run(&["report", "1", "--wait"]).expect(3).says("the run was cancelled");
    served
        .run(&[&submit[..], &["--deadline", "1s", "--wait"]].concat())
        .expect(3)
        .says("reached its deadline");

    served.run(&submit).expect(0);
    served.run(&["restore", &device]).expect(0);
    served.run(&["report", "3", "--wait"]).expect(0).says("1 unchanged");
    served.run(&["status", "4"]).expect(2).says("there is no run 4");
    // The coordinator that holds the data directory answers for it.
    scratch.run(&["status", "--local", "--data", "data"]).expect(0).says("1 unchanged");
}

#[test]
fn a_damaged_artifact_is_built_again() {
    let scratch = Scratch::new(SCRIPTED_SUITE);
    scratch.commit_cases("base", &[("a/x", 1e3, "ok")]);
    scratch.commit_cases("head", &[("a/x", 2e3, "ok")]);
    let served = scratch.serve(&[]);
    let agents = served.agents(1);
    served.run(&["submit", "--commit", "HEAD", "--wait"]).expect(1);
    let mut agent = agents.into_iter().next().unwrap();
    assert!(Command::new("kill").arg(agent.child.id().to_string()).status().unwrap().success());
    assert!(agent.child.wait().unwrap().success());
    for artifact in std::fs::read_dir(scratch.path("data/artifacts")).unwrap() {
        std::fs::write(artifact.unwrap().path(), "rot").unwrap();
    }

    let _fresh = scratch.agent("fresh", &served.url, &[]);
    served.wait_for_devices(1);
    assert_eq!(
        served.run(&["submit", "--commit", "HEAD", "--wait", "--json"]).expect(1).verdict("a/x"),
        "regressed"
    );
    wait_until("the damage is logged", || {
        std::fs::read_to_string(&served.process.log).unwrap().contains("missing or damaged")
    });
}
