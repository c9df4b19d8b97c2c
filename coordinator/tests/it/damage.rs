//! A damaged file or row, or a report that cannot be written, holds up nothing else.

use std::fs;

use rusqlite::Connection;

use crate::{
    storage::{local, night, with_nightly},
    support::{SCRIPTED_SUITE, Scratch, wait_until},
};

fn change_database(scratch: &Scratch, sql: &str) {
    let database = Connection::open(scratch.path("data/primfleet.db")).unwrap();
    assert!(database.execute(sql, []).unwrap() > 0, "{sql}");
}

#[test]
fn damaged_files_and_rows_of_one_night_hold_up_no_other() {
    let scratch = with_nightly();
    for _ in 0..3 {
        night(&scratch, 1e3).expect(0);
    }
    for file in ["times.parquet", "verdicts.parquet"] {
        scratch.write(&format!("data/dataset/suite=demo/run=3/{file}"), "PAR1");
    }
    scratch.write("data/dataset/numbers.json", "{");
    change_database(&scratch, "UPDATE nights SET record = x'ffffff' WHERE id = 1");
    change_database(&scratch, "UPDATE runs SET status = x'ffffff' WHERE id = 2");

    local(&scratch, &["history"]).expect(0).says("Left out run 3").says("over 2 commits");
    local(&scratch, &["nights"]).expect(0).says("a damaged row");
    local(&scratch, &["review"]).expect(0).says("Run 3 is left out");
    night(&scratch, 2e3).expect(1).says("Run 3, of an earlier night, cannot be read");
    local(&scratch, &["status", "2"]).says("finished with exit status 0");

    scratch.write("data/primfleet.db", "not a database, and longer than its header would be ...");
    night(&scratch, 2e3).expect(2).says("move it away");
}

#[test]
fn a_run_goes_on_from_the_damage_in_its_journal() {
    let last_fact = |bytes| {
        format!("UPDATE facts SET fact = x'{bytes}' WHERE id = (SELECT max(id) - 1 FROM facts)")
    };
    // The third decodes: it pins a toolchain for an architecture that the run lacks.
    let damages = [last_fact("ffffff"), last_fact(""), last_fact("08091200")];
    let spec = "UPDATE runs SET spec = x'ffffff'".to_owned();
    for (damage, status) in damages.into_iter().zip([1; 3]).chain([(spec, 3)]) {
        let scratch = Scratch::new(&format!("{SCRIPTED_SUITE}env = {{ SCRIPTED_DELAY = '0.1' }}"));
        scratch.commit_cases("base", &[("a/x", 1e3, "ok")]);
        scratch.commit_cases("head", &[("a/x", 2e3, "ok")]);
        let served = scratch.serve(&[]);
        let agents = served.agents(1);
        served.run(&["submit", "--commit", "main"]).expect(0);
        let database = Connection::open(scratch.path("data/primfleet.db")).unwrap();
        let facts =
            || database.query_row("SELECT count(*) FROM facts", [], |row| row.get::<_, u32>(0));
        wait_until("it is measuring", || facts().unwrap() > 10);
        drop((served, agents, database));

        change_database(&scratch, &damage);
        let served = scratch.serve(&[]);
        let _agents = served.agents(1);
        served.run(&["report", "1", "--wait"]).expect(status).says("damaged");
        served.run(&["submit", "--commit", "main", "--wait"]).expect(1);
    }
}

#[test]
fn a_report_that_cannot_be_written_is_kept_until_it_can_or_is_cancelled() {
    let scratch = Scratch::new(SCRIPTED_SUITE);
    scratch.commit_cases("base", &[("a/x", 1e3, "ok")]);
    scratch.commit_cases("head", &[("a/x", 2e3, "ok")]);
    let file = |run: u32, name: &str| format!("data/dataset/suite=demo/run={run}/{name}");
    let served = scratch.serve(&[]);
    let agents = served.agents(1);
    let submit = ["submit", "--commit", "main", "--wait"];
    for run in [1, 2] {
        scratch.write(&file(run, "junit.xml/in the way"), "");
        served.run(&submit).expect(3).says("are kept, but its report cannot be written yet");
    }
    served.run(&submit).expect(1);
    drop((served, agents));

    // As if writing them had stopped the coordinator three times.
    for run in [1, 2] {
        fs::remove_dir_all(scratch.path(&file(run, "junit.xml"))).unwrap();
        scratch.write(&file(run, "report-attempts"), "...");
    }
    let served = scratch.serve(&[]);
    wait_until("both are held", || {
        served.run(&["status"]).stdout.matches("stopped 3 times").count() == 2
    });
    served.run(&["cancel", "1"]).expect(0).says("finished with exit status 3");
    served.run(&["report", "1"]).expect(3).says("cancelled without a report");
    fs::remove_file(scratch.path(&file(2, "report-attempts"))).unwrap();
    wait_until("the other is written", || served.run(&["report", "2"]).status == Some(1));
}

#[test]
fn a_night_whose_report_is_cancelled_ends_at_its_next_try() {
    let scratch = with_nightly();
    night(&scratch, 1e3).expect(0);
    scratch.write("data/dataset/suite=demo/run=2", "in the way");
    scratch.commit_cases("a change", &[("a/x", 1e3, "ok")]);
    let served = scratch.serve(&[]);
    let agents = served.agents(1);
    served.run(&["nightly", "--wait"]).expect(3).says("cannot be written yet");
    served.run(&["cancel", "2"]).expect(0);
    // A restart brings the next try forward.
    drop((served, agents));
    let served = scratch.serve(&[]);
    let _agents = served.agents(1);
    wait_until("it is given up", || served.run(&["nights", "--json"]).stdout.contains("given up"));
    scratch.commit_cases("slower", &[("a/x", 2e3, "ok")]);
    served.run(&["nightly", "--wait"]).expect(1);
}

#[test]
fn a_night_ends_though_its_bisection_is_damaged() {
    let scratch = with_nightly();
    night(&scratch, 1e3).expect(0);
    let database = Connection::open(scratch.path("data/primfleet.db")).unwrap();
    let damage = "UPDATE bisections SET record = x'ffffff'";
    database
        .execute(
            &format!("CREATE TRIGGER damage AFTER UPDATE ON bisections BEGIN {damage}; END"),
            [],
        )
        .unwrap();
    night(&scratch, 2e3).expect(1).says("Bisection 1 stopped early");
}
