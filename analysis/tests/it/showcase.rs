//! Made-up runs and histories with something of everything in them.

use std::{path::Path, sync::Arc};

use crate::synthetic::SyntheticRun;
use primfleet_analysis::{Analysis, history::Dataset, model::RunData};
use primfleet_proto::{Side, Status};

pub const HOSTILE: &str =
    "a<b>/</script><img src=x onerror=alert(1)> *b* `c` | [d](e) @f #1 '\"$(g)\\ &amp;\n\u{1b}[31m";

fn ids() -> Vec<String> {
    let types = ["i8", "half", "i32", "f32", "i64", "f64", "i128", "u128"];
    let mut ids = Vec::new();
    for name in types {
        for key in ["i8", "i32", "i64"] {
            for length in [10, 1000] {
                ids.push(format!("device_reduce_by_key/key_type: {key}, max_segment_length: {length}, value_type: {name}"));
            }
        }
        for n in [1, 10, 100] {
            ids.push(format!(
                "device_segmented_scan/exclusive: true, key_type: {name}, segment_count: {n}"
            ));
            ids.push(format!("device_search_n/count: {n}, data_type: {name}"));
        }
        for n in [2, 4, 8] {
            ids.push(format!("block_discontinuity/cfg: {{ bs: 256, ipt: {n} }}, key_type: {name}"));
            ids.push(format!("warp_scan/cfg: {{ bs: 256 }}, key_type: {name}, ws: {}", 8 * n));
        }
    }
    ids
}

/// Gives a case another status at head.
pub fn end(data: &mut RunData, is_it: impl Fn(&str, &str) -> bool, status: Status, message: &str) {
    for index in 0..data.measurements.len() {
        let case = data.measurements[index].case;
        if data.measurements[index].side == Side::Head
            && is_it(&data.cases[case].case, &data.platform_of(case).arch)
        {
            data.measurements[index].samples_ns.clear();
            let result = data.measurements[index].result_mut();
            (result.status, result.message) = (status, message.into());
        }
    }
}

pub fn run() -> Analysis {
    let change = |case: &str, arch: &str| match arch {
        "gfx942" if case.contains("value_type") && case.ends_with("128") => {
            0.06 + 0.005 * (case.len() % 7) as f64
        }
        _ if case.contains("ipt: 8") => 0.035,
        "sm_90" if case.starts_with("device_search_n/count: 100") => -0.12,
        _ => 0.0,
    };
    let mut data = SyntheticRun::new(7)
        .with_room_for_failures()
        .case_ids(ids())
        .platforms(&["gfx942", "gfx90a", "gfx1100", "sm_90"])
        .samples(1)
        .change(change)
        .build();
    data.info.head_subject = "Synthetic data: nothing on this page was measured".into();
    end(
        &mut data,
        |case, arch| arch == "gfx1100" && case.ends_with("half, segment_count: 1"),
        Status::Wrong,
        "item 4096 differs",
    );
    end(
        &mut data,
        |case, arch| arch == "sm_90" && case.ends_with("ws: 64"),
        Status::Unsupported,
        "a warp has 32 lanes",
    );
    for measurement in &mut data.measurements {
        let case = &data.cases[measurement.case];
        if case.platform == 3 && case.case.ends_with("ws: 64") {
            measurement.result_mut().status = Status::Unsupported;
            measurement.samples_ns.clear();
        }
        if case.platform == 2 && case.case.ends_with("f64, ws: 64") {
            measurement.samples_ns[0] *= 3.0;
            measurement.result_mut().path = "shared memory".into();
        }
    }
    Analysis::of(data)
}

pub fn commit(night: usize) -> String {
    format!(
        "{:012x}{}",
        (night as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 16,
        "0".repeat(28)
    )
}

/// A nightly run, in which `level` gives each case's time at a night relative to its first.
pub fn night(night: usize, cases: usize, level: impl Fn(&str, usize) -> f64) -> RunData {
    let mut data = SyntheticRun::new(night as u64).cases(cases).rounds(1).samples(1).build();
    (data.info.base_commit, data.info.head_commit) = (commit(night - 1), commit(night));
    data.info.started_unix_ms += 86_400_000 * night as u64;
    for each in &mut data.measurements {
        each.samples_ns[0] *=
            level(&data.cases[each.case].case, night - usize::from(each.side == Side::Base));
    }
    data
}

/// Sixty nights of twenty cases: a regression at 20, a new driver at 40, a spike and a drift.
pub fn nights(root: &Path) -> (Dataset, Vec<String>) {
    let dataset = Dataset::open(root).unwrap();
    for number in 1..60 {
        let mut data = night(number, 20, |case, night| match case.split('/').next().unwrap() {
            "warp_scan" if night >= 20 => 1.08,
            "device_search_n" if number >= 40 => 0.9,
            "block_discontinuity" if night == 30 => 1.5,
            "device_segmented_scan" if case.ends_with("i8") => 1.0 + 0.001 * night as f64,
            _ => 1.0,
        });
        for each in data.measurements.iter_mut().filter(|_| number >= 40) {
            Arc::make_mut(&mut each.invocation).driver = "2.0".into();
        }
        dataset.add(&Analysis::of(data)).unwrap();
    }
    (dataset, (0..60).map(commit).collect())
}
