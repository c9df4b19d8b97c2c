//! Which cases get rounds, and how many: `measure`, `budget` and `max_rounds`. The times are scripted.

use serde_json::Value;

use crate::support::{Ran, SCRIPTED_SUITE, Scratch};

const CHANGED: &str = "measure = 'changed'\n";

fn submit(scratch: &Scratch, args: &[&str]) -> Ran {
    scratch.run(&[&["submit", "--commit", "HEAD", "--local"], args].concat())
}

/// Each case's verdict, and whether it was skipped. One that is not skipped has rounds.
fn verdicts(ran: &Ran) -> Vec<(String, bool)> {
    let of_row = |row: &Value| {
        assert_eq!(row["same_code"] == true, row["rounds"] == 0, "{row}");
        (row["verdict"].as_str().unwrap().to_owned(), row["same_code"] == true)
    };
    ran.json()["verdicts"].as_array().unwrap().iter().map(of_row).collect()
}

#[test]
fn a_commit_that_changes_no_binary_and_no_file_uses_no_rounds_except_at_night() {
    let nightly = "[suite.demo.nightly]\nschedule = '0 0 0 1 1 * 2020'\n";
    let scratch = Scratch::new(&format!("{SCRIPTED_SUITE}{CHANGED}{nightly}"));
    scratch.commit_cases("base", &[("a/x", 1e3, "ok")]);
    scratch.run(&["nightly", "--local"]).expect(0);
    scratch.commit("docs", &[("README", "words")]);
    submit(&scratch, &[]).expect(0).says("1 case").says("same code");
    assert_eq!(verdicts(&submit(&scratch, &["--json"])), [("unchanged".into(), true)]);
    assert_eq!(
        verdicts(&submit(&scratch, &["--json", "--measure", "all"])),
        [("unchanged".into(), false)]
    );
    scratch.run(&["nightly", "--local"]).expect(0);
    let of_night = scratch.run(&["report", "5", "--local", "--json"]);
    assert_eq!(of_night.json()["origin"], "nightly");
    assert_eq!(verdicts(&of_night), [("unchanged".into(), false)]);

    scratch.commit_cases("input", &[("a/x", 2e3, "ok")]);
    assert_eq!(verdicts(&submit(&scratch, &["--json"])), [("regressed".into(), false)]);
}

#[test]
fn a_program_is_measured_when_what_it_starts_changes() {
    let suite = "[suite.demo]\nrepo = 'repo'\nharness = 'native'\nbuild = 'sh build.sh'\n\
                 binaries = ['launcher', 'worker']\nfiles = ['cases.txt']\n";
    let scratch = Scratch::new(&format!("{suite}{CHANGED}"));
    let launcher = "#include <stdlib.h>\n#include <unistd.h>\n\
                    int main(int n, char** words) { putenv(\"LAUNCHED=1\"); return execv(\"./worker\", words); }";
    let worker = include_str!("support/scripted.sh")
        .replace("\nif [ ", "\n[ \"$LAUNCHED\" ] || exit 0\nif [ ");
    let build = "cc launcher.c -o launcher";
    scratch.commit(
        "base",
        &[
            ("launcher.c", launcher),
            ("worker", &worker),
            ("cases.txt", "a/x 1000 ok\n"),
            ("build.sh", build),
        ],
    );
    scratch.commit("docs", &[("README", "words")]);
    assert_eq!(verdicts(&submit(&scratch, &["--json"])), [("unchanged".into(), true)]);
    scratch.commit("slower", &[("worker", &worker.replace("time[$1] *", "2 * time[$1] *"))]);
    assert_eq!(verdicts(&submit(&scratch, &["--json"])), [("regressed".into(), false)]);
    scratch.commit("mode", &[("build.sh", &format!("{build}; chmod -x cases.txt"))]);
    assert_eq!(verdicts(&submit(&scratch, &["--json"])), [("unchanged".into(), false)]);
}

#[test]
fn a_runner_that_describes_its_cases_has_only_the_changed_ones_measured() {
    let describe = r#"
if [ "$1" = describe ]; then
    exec awk '{ printf "{\"case\":\"%s\",\"fingerprint\":\"%s\",\"kernels\":[{\"name\":\"kernel_%d\",\"digest\":\"%s\"}]}\n", $1, $4, NR, $1 $4 }' cases.txt
fi
if [ "$1" = list ]"#;
    let runner = include_str!("support/scripted.sh")
        .replace("\nif [ \"$1\" = list ]", describe)
        .replace(r#"%s\"}\n", $1 }"#, r#"%s\",\"describable\":true}\n", $1 }"#);
    let scratch = Scratch::new(&format!("{SCRIPTED_SUITE}{CHANGED}"));
    let commit = |runner: &str, cases: &str| {
        scratch.commit(
            "edit",
            &[("cases.txt", cases), ("scripted.sh", runner), ("build.sh", "cp scripted.sh runner")],
        );
    };
    // The last case has no fingerprint.
    commit(&runner, "a/x 1000 ok f1\nb/y 1000 ok f2\nc/z 1000 ok\n");
    commit(&runner, "a/x 1200 ok f3\nb/y 1000 ok f2\nc/z 1000 ok\n");
    let expected =
        [("regressed".into(), false), ("unchanged".into(), true), ("unchanged".into(), false)];
    assert_eq!(verdicts(&submit(&scratch, &["--json"])), expected);
    let ran = submit(&scratch, &["--measure", "all"]).expect(1).says("kernel_1");
    assert!(!ran.stdout.contains("kernel_2"), "{}", ran.stdout);

    commit(
        &runner.replace("    exec awk '{ printf \"{\\\"case\\\":\\\"%s\\\",\\\"fing", "exit 9 #"),
        "a/x 1200 ok f3\n",
    );
    assert!(
        !submit(&scratch, &[]).expect(0).says("describe` at head").stdout.contains("same code")
    );
}

#[test]
fn a_case_in_doubt_goes_on_while_the_budget_and_max_rounds_allow() {
    let rounds = |settings: &str, args: &[&str]| {
        let scratch = Scratch::new(&format!("{SCRIPTED_SUITE}{settings}"));
        // Processes differ by 3%, which 30 rounds cannot tell from a change of 2%.
        let runner = include_str!("support/scripted.sh").replace("0.002 *", "0.12 *");
        let files = [
            ("cases.txt", "a/x 1000 ok\n"),
            ("scripted.sh", &runner),
            ("build.sh", "cp scripted.sh runner"),
        ];
        scratch.commit("base", &files);
        scratch.commit(
            "head",
            &[
                ("scripted.sh", &format!("{runner}\n# A comment.")),
                ("cases.txt", "a/x 1000.0 ok\n"),
            ],
        );
        let json = submit(&scratch, &[args, &["--json"]].concat()).expect(0).json();
        (json["verdicts"][0]["rounds"].as_u64().unwrap(), json["verdicts"][0]["verdict"].clone())
    };
    let (without, verdict) = rounds("", &["--budget", "0s"]);
    assert!(without <= 30 && verdict == "inconclusive", "{without} {verdict}");
    let (with, verdict) = rounds("budget = '1h'\n", &[]);
    assert!(with > 30 && verdict == "unchanged", "{with} {verdict}");
    let (capped, verdict) = rounds("max_rounds = 10\n", &["--budget", "1h"]);
    assert!(capped <= 10 && verdict == "inconclusive", "{capped} {verdict}");
}

#[test]
fn a_bisection_passes_over_commits_at_which_the_code_is_the_same() {
    let scratch = Scratch::new(SCRIPTED_SUITE);
    let good = scratch.commit_cases("good", &[("a/x", 1e3, "ok")]);
    let docs = |from: u32| {
        (from..from + 3).for_each(|n| drop(scratch.commit("docs", &[("README", &n.to_string())])))
    };
    docs(0);
    let culprit = scratch.commit_cases("slower", &[("a/x", 1.2e3, "ok")]);
    docs(3);
    let ran =
        scratch.run(&["bisect", "--good", &good, "--bad", "HEAD", "--local"]).says(&culprit[..8]);
    let runs = scratch.run(&["status", "--local", "--json"]).json();
    let skipped = runs.as_array().unwrap().iter().filter(|run| {
        let id = run["run"].as_str().unwrap();
        scratch.run(&["report", id, "--local", "--json"]).json()["verdicts"][0]["same_code"] == true
    });
    assert!(skipped.count() > 0, "{ran:?}");
}
