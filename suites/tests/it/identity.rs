//! Which rows are one case, and what a name says about it.

use std::path::Path;

use primfleet_suites::{results::check_poolable, without_run_options};
use serde_json::json;

use super::*;

fn rows(names: &[&str]) -> String {
    let row = |(ns, name)| json!({"name": name, "real_time": ns}).to_string();
    google(&(1..).zip(names).map(row).collect::<Vec<_>>().join(","))
}

#[test]
fn run_options_are_no_part_of_an_id_but_the_clock_and_threads_are() {
    for (stored, id) in [
        ("b/a/8/min_time:1.000/manual_time", "b/a/8/manual_time"),
        ("b/a/min_time:0.100/min_warmup_time:2.000/repeats:4", "b/a"),
        (
            "b/a/iterations:5/process_time/real_time/threads:2 #2",
            "b/a/process_time/real_time/threads:2 #2",
        ),
        ("b/a/iterations:5/size:8", "b/a/iterations:5/size:8"),
        ("b/a/min_time:5", "b/a/min_time:5"),
        ("scan/iterations: 5", "scan/iterations: 5"),
    ] {
        assert_eq!(without_run_options(stored), id);
    }
    let file = read(rows(&["a/min_time:1.000", "c/iterations:1", "c/iterations:2"])).unwrap();
    assert_eq!(
        samples(&file),
        [("b/a", vec![1.0]), ("b/c/iterations:1", vec![2.0]), ("b/c/iterations:2", vec![3.0])]
    );
}

#[test]
fn template_arguments_and_json_like_names_are_parameters() {
    for (name, expected) in [
        (
            "sort<pair<a, b>, 256>/7/repeats:3",
            json!({"template0": "pair<a, b>", "template1": "256", "arg0": "7"}),
        ),
        ("Fixture<std::byte>/run/mode:fast", json!({"template0": "std::byte", "mode": "fast"})),
        (r#"{"algo":"a/b","cfg":{"bs":256}}/manual_time"#, json!({"algo": "a/b", "bs": "256"})),
        (
            "{lvl:warp,key:custom<i8,f64>}/threads:2",
            json!({"lvl": "warp", "key": "custom<i8,f64>", "threads": "2"}),
        ),
        ("ns::operator</8", json!({"arg0": "8"})),
    ] {
        assert_eq!(json!(read(rows(&[name])).unwrap().rows[0].parameters), expected, "{name}");
    }
}

#[test]
fn namesakes_stay_apart_where_the_release_wrote_no_indexes() {
    let row =
        |index, ns| json!({"name": "a", "repetition_index": index, "real_time": ns}).to_string();
    let file = read(google(&[row(0, 1), row(1, 2), row(0, 3), row(1, 4)].join(","))).unwrap();
    assert_eq!(samples(&file), [("b/a", vec![1., 2.]), ("b/a #2", vec![3., 4.])]);
    let file = read(rows(&["a", "a", "a_mean", "a", "a", "a_mean"])).unwrap();
    assert_eq!(samples(&file), [("b/a", vec![1., 2.]), ("b/a #2", vec![4., 5.])]);
}

#[test]
fn files_pool_only_if_their_ids_mean_the_same_cases() {
    let file = |binary, name| read(rows(&[name]).replace("./b", binary)).unwrap();
    let check = |other: ResultFile| {
        let files = [("1.json", &file("scan/b", "a/iterations:1")), ("2.json", &other)];
        check_poolable(files.map(|(name, file)| (Path::new(name), file)))
            .map_err(|error| error.to_string())
    };
    assert_eq!(check(file("/work/scan/b", "a/iterations:1")), Ok(()));
    assert_eq!(check(file("./b", "a/iterations:1")), Ok(()));
    assert_eq!(check(file("sort/b", "other")), Ok(()));
    let binaries = "1.json and 2.json both hold `b/a`, but from different binaries";
    assert!(check(file("sort/b", "a/iterations:1")).unwrap_err().starts_with(binaries));
    assert!(check(file("scan/b", "a/iterations:2")).unwrap_err().contains("different run options"));
}
