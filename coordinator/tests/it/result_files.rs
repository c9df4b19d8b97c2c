//! `coordinator compare` and `coordinator import`.

use std::{collections::BTreeSet, fs};

use primfleet_analysis::history::Dataset;
use serde_json::{Value, json};

use crate::support::{Ran, SCRIPTED_SUITE, Scratch};

fn write(scratch: &Scratch, name: &str, content: impl ToString) {
    fs::write(scratch.path(name), content.to_string()).unwrap();
}

fn run(scratch: &Scratch, line: &str) -> Ran {
    scratch.run(&line.split(' ').collect::<Vec<_>>())
}

fn google(binary: &str, cases: &[(&str, f64)]) -> Value {
    let rows: Vec<_> =
        cases.iter().map(|(name, ns)| json!({"name": name, "real_time": ns})).collect();
    json!({"context": {"executable": binary}, "benchmarks": rows})
}

/// The case `scan/i8`, over 1000 items.
fn primbench(arch: &str, seed: u32, ns: f64) -> Value {
    json!({
        "context": {"general": {"algorithm": "scan", "gpu": {"arch": arch}}, "settings": {"seed": seed}},
        "specializations": [{"name": "i8", "items": 1000, "items_per_second": 1e12 / ns}],
    })
}

#[track_caller]
fn assert_change(ran: &Ran, expected: f64) {
    let row = &ran.json()["verdicts"][0];
    assert!((row["change"].as_f64().unwrap() - expected).abs() < 0.002, "{row:#}");
}

#[test]
fn files_in_rounds_find_what_one_file_a_side_cannot() {
    let scratch =
        Scratch::new(&format!("{SCRIPTED_SUITE}smallest_effect = '8%'\nresolution = '9%'"));
    for round in 0..6 {
        // The machine drifts by far more than the change, but both sides of a round feel it.
        let (ns, noise) = (100.0 + 10.0 * f64::from(round), 0.01 * f64::from(round % 3));
        let base = [("slow", ns), ("same", ns), ("old", ns)];
        let head = [("slow", 1.05 * ns + noise), ("same", ns + noise), ("young", ns)];
        write(&scratch, &format!("b{round}"), google("x", &base));
        write(&scratch, &format!("h{round}"), google("x", &head));
    }
    let all = "compare --json --base b0 b1 b2 b3 b4 b5 --head h0 h1 h2 h3 h4 h5";
    let ran = run(&scratch, &format!("{all} --out out")).expect(1);
    let verdicts = ["x/slow", "x/same", "x/old", "x/young"].map(|case| ran.verdict(case));
    assert_eq!(verdicts, ["regressed", "unchanged", "removed", "new"]);
    assert_change(&ran, 0.05);
    for name in ["report.html", "summary.md", "samples.parquet", "verdicts.parquet"] {
        assert!(scratch.path("out").join(name).exists(), "{name}");
    }
    assert!(!scratch.path("primfleet-data").exists());
    assert_eq!(
        run(&scratch, &format!("{all} --suite demo")).expect(0).verdict("x/slow"),
        "unchanged"
    );

    let one = run(&scratch, "compare --json --base b0 --head h0").expect(0).says("allowance");
    assert_eq!(one.verdict("x/slow"), "inconclusive");
    let copies = run(&scratch, "compare --json --base b0 b0 b0 b0 --head h0 h0 h0 h0").expect(0);
    assert_eq!(copies.says("it counts once").json()["verdicts"], one.json()["verdicts"]);
    run(&scratch, "compare --base b0 b1 --head h0").expect(0).says("base has 2 and head 1");
}

#[test]
fn sides_are_matched_across_names_devices_and_formats_and_told_so() {
    let scratch = Scratch::new(SCRIPTED_SUITE);
    write(&scratch, "old", google("old_bench", &[("a", 100.0)]));
    write(&scratch, "new", google("new_bench", &[("a", 200.0)]));
    let ran =
        run(&scratch, "compare --json --base old --head new").expect(1).says("matched by name");
    assert_eq!(ran.verdict("new_bench/a"), "regressed");

    write(&scratch, "mi210", primbench("gfx90a", 42, 2000.0));
    write(&scratch, "mi300", primbench("gfx942", 42, 1000.0));
    write(&scratch, "csv", "name,items_per_second\ni8,2.5e+08\n");
    let ran = run(&scratch, "compare --json --base mi210 --head mi300").expect(0);
    assert_change(&ran.says("may be the device's"), -0.5);
    let ran = run(&scratch, "compare --json --base mi210 --head csv").expect(1);
    assert_change(&ran, 1.0);
    let row = &ran.json()["verdicts"][0];
    assert_eq!((&row["case"], &row["arch"]), (&json!("scan/i8"), &json!("gfx90a")));

    write(
        &scratch,
        "ours",
        json!({"case": "scan/i8", "status": "ok", "samples_ns": [500], "method": "1"}),
    );
    let ran = run(&scratch, "compare --json --base mi300 --head ours").says("different harnesses");
    assert_eq!(ran.verdict("scan/i8"), "improved");
}

#[test]
fn a_bad_file_is_named_and_a_cut_one_is_used() {
    let scratch = Scratch::new(SCRIPTED_SUITE);
    write(&scratch, "whole", google("x", &[("a", 1.0), ("b", 1.0)]));
    let rows =
        r#"{"context": {"executable": "x"}, "benchmarks": [{"name": "a", "real_time": 1}, {"na"#;
    write(&scratch, "cut", rows);
    write(&scratch, "page", "<html>");
    write(&scratch, "seed1", primbench("gfx942", 1, 1.0));
    write(&scratch, "seed2", primbench("gfx942", 2, 2.0));
    let cut = run(&scratch, "compare --json --base whole --head cut").says("warning: cut: cut off");
    assert_eq!(cut.json()["verdicts"][0]["head_ns"], 1.0);
    for (head, cause) in [
        ("page", "page: not a result file"),
        ("absent", "absent: No such file"),
        ("whole 3", "a run must be alone"),
        ("3", "--coordinator"),
        ("seed1 seed2", "seed2 has seed 2"),
    ] {
        run(&scratch, &format!("compare --base whole --head {head}")).expect(2).says(cause);
    }
}

#[test]
fn importing_a_file_twice_changes_nothing() {
    let scratch = Scratch::new(SCRIPTED_SUITE);
    let commits = ["first", "second"].map(|subject| scratch.commit(subject, &[]));
    write(&scratch, "a", primbench("gfx942", 42, 1000.0));
    write(&scratch, "a-again", format!("\u{feff}{:#}", primbench("gfx942", 42, 1000.0)));
    write(&scratch, "b", primbench("gfx942", 42, 1500.0));
    let import = |rest: &str| run(&scratch, &format!("import --local --commit {rest}"));

    import("HEAD~1 a absent").expect(2).says("absent");
    import("HEAD~1 a --arch gfx90a").expect(2).says("measured on gfx942");
    import("nowhere a").expect(2).says("unknown revision");
    assert_eq!(import("HEAD~1 a").expect(0).stdout, "1\n");
    let before = run(&scratch, "status --local --json").stdout;
    assert_eq!(import("HEAD~1 a-again a").expect(0).says("already imported").stdout, "1\n");
    assert_eq!(run(&scratch, "status --local --json").stdout, before);
    assert_eq!(import("HEAD b").expect(0).stdout, "2\n");
    let dataset = Dataset::open(&scratch.path("primfleet-data/dataset")).unwrap();
    assert_eq!(BTreeSet::from_iter(dataset.commits("demo").unwrap()), commits.into());

    for sides in ["--base 1 --head 2", "--base 1 --head b", "--base a --head 2"] {
        assert_change(&run(&scratch, &format!("compare --local --json {sides}")).expect(1), 0.5);
    }
    run(&scratch, "compare --local --base 1 --head 9").expect(2).says("no run 9");

    // Only the new file of the two is stored.
    assert_eq!(
        import("HEAD~1 a b").expect(0).says("a is already imported, in run 1").stdout,
        "3\n"
    );
    assert_eq!(run(&scratch, "report 3 --local --json").json()["verdicts"][0]["head_ns"], 1500.0);
}

#[test]
fn an_import_that_failed_halfway_can_be_repeated() {
    let scratch = Scratch::new(SCRIPTED_SUITE);
    scratch.commit("first", &[]);
    write(&scratch, "a", google("x", &[("a", 1.0)]));
    // A coordinator that starts later would not give out the number of a folder that is there.
    let served = scratch.serve(&[]);
    let run_folder = scratch.path("data/dataset/suite=demo/run=1");
    fs::create_dir_all(run_folder.join("report.html/in the way")).unwrap();
    served.run(&["import", "--commit=HEAD", "a"]).expect(3);
    drop(served);
    let again = run(&scratch, "import --local --data data --commit HEAD a");
    assert_eq!(again.expect(0).stdout, "2\n");
    assert!(!run_folder.exists());
}

#[test]
fn a_native_run_stands_beside_another_suites_primbench_results() {
    let other = SCRIPTED_SUITE.replace("demo", "theirs").replace("native", "primbench");
    let scratch = Scratch::new(&format!("{SCRIPTED_SUITE}{other}"));
    scratch.commit_cases("first", &[("scan/i8", 2000.0, "ok")]);
    scratch.commit_cases("second", &[("scan/i8", 2000.0, "ok")]);
    write(&scratch, "theirs", primbench("software", 42, 1000.0));
    run(&scratch, "submit --local --suite demo --commit HEAD").expect(0);
    run(&scratch, "import --local --suite theirs --commit HEAD theirs").expect(0);
    let ran = run(&scratch, "compare --local --json --base 2 --head 1").expect(1);
    let change = ran.says("suite theirs").json()["verdicts"][0]["change"].as_f64().unwrap();
    assert!((change - 1.0).abs() < 0.05, "{change}");
}
