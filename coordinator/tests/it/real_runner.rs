//! The real `kernels` runner on software Vulkan, under a real agent and coordinator.

use std::path::Path;

use primfleet_analysis::Analysis;
use primfleet_model::{Side, Status};

use crate::support::Scratch;

const SUITE: &str = r#"
[suite.kernels]
repo = "repo"
harness = "native"
binaries = ["runner"]
max_rounds = 5
"#;

#[test]
fn an_agent_verifies_and_times_real_kernels() {
    let scratch = Scratch::new(SUITE);
    let kernels = scratch.command("kernels", &[]);
    let script =
        format!("#!/bin/sh\nexec '{}' \"$@\"\n", Path::new(kernels.get_program()).display());
    scratch.commit("base", &[("runner", &script)]);
    scratch.commit("head", &[]);
    let served = scratch.serve(&[]);
    let _agents = served.agents(1);

    let filter = "^device_search_n/.*(<6>|<50>), data_type: i32$";
    let submit = ["submit", "--commit", "HEAD", "--filter", filter, "--size", "16KiB"];
    let ran =
        served.run(&[&submit[..], &["--arch", "software", "--out", "out", "--json"]].concat());
    assert!(matches!(ran.status, Some(0 | 1)), "{ran:?}");
    let json = ran.json();
    let rows = json["verdicts"].as_array().unwrap();
    assert_eq!(rows.len(), 2, "{json}");
    for row in rows {
        // A busy CPU can give any of these. Each means that both sides were verified and timed.
        let timed = ["unchanged", "inconclusive", "improved", "regressed"];
        assert!(timed.contains(&row["verdict"].as_str().unwrap()), "{row}");
        for time in ["base_ns", "head_ns"] {
            assert!(row[time].as_f64().is_some_and(|ns| ns > 0.0), "{row}");
        }
    }

    let measurements = Analysis::read_parquet(&scratch.path("out")).unwrap().data.measurements;
    for side in [Side::Base, Side::Head] {
        for case in 0..rows.len() {
            assert!(measurements.iter().any(|each| (each.side, each.case) == (side, case)));
        }
    }
    for each in measurements.iter() {
        assert_eq!((each.result.status, each.result.size), (Status::Ok, 16 << 10));
        assert!(!each.samples_ns.is_empty());
    }
}
