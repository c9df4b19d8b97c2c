//! `coordinator tune`, from the command line to the table.

use std::fs;

use serde_json::Value;

use crate::support::{Ran, SCRIPTED_SUITE, Scratch};

const TABLE: &str = "# Ours.\n[gfx942.device_search_n.\"i32\"]\nbs = 512 # by hand\n";

/// Types, `bs` or 0 for the default, the times on two inputs, and the status on the quicker one.
const GRID: &[(&str, u32, [u32; 2], &str)] = &[
    ("i32", 0, [1000, 2000], "ok"),
    ("i32", 16, [100, 100], "unsupported"),
    ("i32", 32, [200, 200], "wrong"),
    ("i32", 48, [700, 1400], "late"),
    ("i32", 64, [1600, 1300], "ok"),
    ("i32", 128, [800, 1600], "ok"),
    ("i32", 256, [1000, 2000], "ok"),
    ("i32", 512, [1100, 2200], "ok"),
    ("i32", 768, [900, 9000], "ok"),
    ("i32", 1024, [900, 9000], "ok"),
    ("i8", 0, [1000, 2000], "ok"),
    ("i8", 128, [998, 1996], "ok"),
    ("i8", 256, [1200, 2400], "ok"),
];

fn commit(scratch: &Scratch, grid: &[(&str, u32, [u32; 2], &str)]) {
    let lines = grid.iter().map(|(types, bs, [short, long], status)| {
        format!("{types} short {bs} {short} {status}\n{types} long {bs} {long} ok\n")
    });
    let cases = lines.collect::<String>() + "plain short 0 1000 ok\n";
    let runner = include_str!("support/gridded.sh");
    let build = "cp gridded.sh runner";
    scratch.commit("grid", &[("cases.txt", &cases), ("gridded.sh", runner), ("build.sh", build)]);
}

fn tune(filter: &str) -> Vec<&str> {
    vec!["tune", "--commit", "HEAD", "--filter", filter]
}

fn standing<'a>(row: &'a Value, bs: &str) -> &'a Value {
    row["standings"].as_array().unwrap().iter().find(|s| s["config"]["bs"] == bs).unwrap()
}

#[test]
fn a_confirmed_winner_reaches_the_table_that_kernels_loads() {
    let scratch = Scratch::new(SCRIPTED_SUITE);
    commit(&scratch, GRID);
    fs::write(scratch.path("tuning.toml"), TABLE).unwrap();
    // The filter names one input, on which 64 would be the best that works.
    let report = scratch.run(&[tune("long"), vec!["--local", "--json"]].concat()).expect(0).json();

    let [tuned, tied] = [0, 1].map(|row| &report["rows"][row]);
    assert_eq!([&tuned["outcome"], &tied["outcome"]], ["tuned", "kept"], "{report}");
    assert!((tuned["change"].as_f64().unwrap() + 0.2).abs() < 0.005, "{tuned}");
    assert!(tuned["rounds"].as_u64().unwrap() >= 5);
    for (bs, status) in [
        ("16", "unsupported"),
        ("32", "wrong"),
        ("48", "wrong"),
        ("64", "scored"),
        ("1024", "dropped"),
    ] {
        assert_eq!(standing(tuned, bs)["status"], status, "bs {bs}");
    }
    assert!(report["stages"].as_array().unwrap().iter().any(|s| s["device_seconds"] != 0.0));
    assert_eq!(
        fs::read_to_string(scratch.path("tuning.toml")).unwrap(),
        format!("{TABLE}\n[software.device_search_n.\"i32\"]\nbs = 128\nipt = 8\n")
    );
    let history =
        primfleet_analysis::history::Dataset::open(&scratch.path("primfleet-data/dataset"));
    assert_eq!(history.unwrap().commits("demo").unwrap(), [""; 0]);

    let filter = "search_n/.*<6>, data_type: i32$";
    let args = ["run", "--json", "--verify-only", "--tuning", "tuning.toml", "--filter", filter];
    let mut kernels = scratch.command("kernels", &args);
    kernels.env("PRIMFLEET_BACKEND", "vulkan").env("PRIMFLEET_ARCH", "software");
    let result =
        Ran::of(kernels.env("PRIMFLEET_CACHE_DIR", scratch.path("cache"))).expect(0).json();
    let config = result["details"]["config"].as_str().unwrap();
    assert!(config.starts_with("bs: 128, ipt: 8,"), "{config}");
}

#[test]
fn a_fleet_searches_exhaustively_and_refuses_what_it_cannot_tune() {
    let scratch = Scratch::new(SCRIPTED_SUITE);
    let broken = [("half", 0, [1000, 2000], "wrong"), ("half", 128, [500, 1000], "ok")];
    let steady: Vec<_> = GRID.iter().copied().filter(|entry| entry.3 != "late").collect();
    commit(&scratch, &[&steady[..], &broken].concat());
    let served = scratch.serve(&[]);
    let _agents = served.agents(2);

    let args = [tune("i32"), vec!["--exhaustive", "--rounds", "2", "--table", "new.toml"]].concat();
    served.run(&args).expect(0).says("6 scored, 1 unsupported, 1 wrong").says("1 of 1 rows");
    assert!(fs::read_to_string(scratch.path("new.toml")).unwrap().contains("bs = 128"));

    served.run(&tune("half")).expect(1).says("the default ends as `wrong`");
    served.run(&tune("plain")).expect(2).says("no case that has a tuning grid");
    served.run(&tune("(")).expect(2).says("not a regular expression");
    served
        .run(&[tune("i32"), vec!["--table", "primfleet.toml"]].concat())
        .expect(2)
        .says("outside any");
    served.run(&[tune("i32"), vec!["--table", "no/t.toml"]].concat()).expect(2).says("no/t.toml");
    scratch.commit("unbuildable", &[("build.sh", "false")]);
    served.run(&tune("i32")).expect(1).says("does not build");
    assert!(!scratch.path("tuning.toml").exists());
}
