//! What `times.parquet` holds of a run.

use std::collections::BTreeMap;

use polars::prelude::*;
use primfleet_model::Side;
use serde::{Deserialize, Serialize};

use crate::{Analysis, frame::column, model::Measurement};

#[derive(Serialize, Deserialize)]
pub(super) struct Contents {
    pub started_unix_ms: u64,
    /// Head's commit and number of rows, then base's. The rows are in that order.
    pub sides: [(String, usize); 2],
    /// Whether a side has no rows because it is a variant.
    #[serde(default)]
    pub has_variant: bool,
}

/// One side of one case.
struct Timed<'a> {
    case: usize,
    /// As the case is called at this commit.
    id: &'a str,
    commit: &'a str,
    side: &'static str,
    time_ns: f64,
    invocations: u32,
    /// One from the device that measured it most often.
    typical: &'a Measurement,
}

pub(super) fn times(analysis: &Analysis) -> PolarsResult<(DataFrame, Contents)> {
    let (data, info) = (&analysis.data, &analysis.data.info);
    let by_case = data.measurements_by_case();
    let mut rows = Vec::new();
    let sides = [(Side::Head, "head", &info.head_commit), (Side::Base, "base", &info.base_commit)];
    let sides = sides.map(|(side, name, commit)| {
        let before = rows.len();
        for (case, verdict) in analysis.verdicts.iter().enumerate() {
            // A variant's times would be a step that no commit made.
            if !info.variant(side).is_empty() {
                break;
            }
            // A file has room for one base, so a platform that fell back to another has none.
            if commit.is_empty() || info.commit(side, data.cases[case].platform) != commit {
                continue;
            }
            let counted =
                by_case[case].iter().filter(|each| each.side == side && each.discarded.is_none());
            let mut by_device = BTreeMap::<&str, Vec<&Measurement>>::new();
            for each in counted.filter(|each| each.time_ns().is_some()) {
                by_device.entry(&each.invocation.device).or_default().push(each);
            }
            let time_ns = if side == Side::Head { verdict.head_ns } else { verdict.base_ns };
            if let Some((time_ns, most)) =
                time_ns.zip(by_device.values().max_by_key(|all| all.len()))
            {
                let invocations = by_device.values().map(Vec::len).sum::<usize>() as u32;
                let planned = &data.cases[case];
                let old_id = planned.renamed_from.as_ref().filter(|_| side == Side::Base);
                rows.push(Timed {
                    case,
                    id: old_id.unwrap_or(&planned.case),
                    commit,
                    side: name,
                    time_ns,
                    invocations,
                    typical: most[0],
                });
            }
        }
        (commit.clone(), rows.len() - before)
    });

    let columns = vec![
        column("run", &rows, |_| info.run.as_str()),
        column("suite", &rows, |_| info.suite.as_str()),
        column("case", &rows, |row| row.id),
        column("arch", &rows, |row| data.platform_of(row.case).arch.as_str()),
        column("model", &rows, |row| data.platform_of(row.case).model.as_str()),
        column("partition", &rows, |row| data.platform_of(row.case).partition.as_str()),
        column("size", &rows, |row| {
            info.size.or(Some(row.typical.result.size).filter(|&size| size > 0))
        }),
        column("seed", &rows, |_| info.seed),
        column("commit", &rows, |row| row.commit),
        column("side", &rows, |row| row.side),
        column("time_ns", &rows, |row| row.time_ns),
        column("invocations", &rows, |row| row.invocations),
        column("driver", &rows, |row| row.typical.invocation.driver.as_str()),
        column("toolchain", &rows, |row| {
            info.toolchain(row.typical.side, data.cases[row.case].platform)
        }),
        column("timing_method", &rows, |row| row.typical.result.method.as_str()),
        column("device", &rows, |row| row.typical.invocation.device.as_str()),
        column("started_unix_ms", &rows, |_| info.started_unix_ms),
    ];
    Ok((
        DataFrame::new(rows.len(), columns)?,
        Contents {
            started_unix_ms: info.started_unix_ms,
            sides,
            has_variant: Side::BOTH.into_iter().any(|side| !info.variant(side).is_empty()),
        },
    ))
}
