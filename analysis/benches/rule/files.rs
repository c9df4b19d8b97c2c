//! What `compare` makes of result files, in the form of a peer's rule.

use std::sync::Arc;

use primfleet_analysis::{
    Analysis, Verdict,
    model::{Measurement, Pairing, PlannedCase, PlatformInfo, RunData},
};
use primfleet_proto::{CaseResult, Side, Status};

use crate::peers::Sides;

pub fn compare(cases: &[Sides], files: usize) -> Vec<(bool, usize)> {
    let mut data = RunData::default();
    (data.info.pairing, data.info.platforms) = (Pairing::Files, vec![PlatformInfo::default()]);
    let invocation = Arc::default();
    for (case, sides) in cases.iter().enumerate() {
        data.cases.push(PlannedCase { in_base: true, in_head: true, ..PlannedCase::default() });
        for (side, invocations) in [(Side::Base, &sides.base), (Side::Head, &sides.head)] {
            data.measurements.extend(invocations[..files].iter().zip(0..).map(
                |(samples, round)| {
                    let result = CaseResult {
                        status: Status::Ok.into(),
                        samples_ns: samples.clone(),
                        ..CaseResult::default()
                    };
                    Measurement::new(case, side, round, Arc::clone(&invocation), result)
                },
            ));
        }
    }
    Analysis::of(data)
        .verdicts
        .iter()
        .map(|row| (row.verdict == Verdict::Regressed, files))
        .collect()
}
