//! `metrics.parquet`.

use polars::prelude::*;
use primfleet_model::{MetricRow, Verdict};

use super::read::{index, text};
use crate::frame::{column, columns};

/// `cases` has a row for each case of the run.
pub(super) fn frame(rows: &[MetricRow], cases: &DataFrame) -> PolarsResult<DataFrame> {
    let own = IdxCa::from_vec("".into(), rows.iter().map(|row| row.case as IdxSize).collect());
    let mut frame = cases.take(&own)?.hstack(&[
        column("metric", rows, |row| row.metric.as_str()),
        column("base", rows, |row| row.base),
        column("head", rows, |row| row.head),
        column("change", rows, |row| row.change),
        column("verdict", rows, |row| row.verdict.map(Verdict::name)),
        column("differs", rows, |row| row.differs),
        column("kernel", rows, |row| row.kernel.as_deref()),
    ])?;
    frame.align_chunks();
    Ok(frame)
}

pub(super) fn rows(frame: &DataFrame, cases: usize) -> PolarsResult<Vec<MetricRow>> {
    columns! { frame;
        str: metric, verdict, kernel;
        u32: verdict_row;
        f64: base, head, change;
        bool: differs;
    }
    let stored = |row: usize| {
        Ok(MetricRow {
            case: index("verdict_row", verdict_row.get(row), cases)?,
            metric: text(metric.get(row)),
            base: base.get(row),
            head: head.get(row),
            change: change.get(row),
            verdict: verdict.get(row).and_then(Verdict::from_name),
            differs: differs.get(row).unwrap_or_default(),
            kernel: kernel.get(row).map(String::from),
        })
    };
    (0..frame.height()).map(stored).collect()
}
