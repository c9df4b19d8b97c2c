//! A run with its verdicts: what every report is made from.

use std::collections::BTreeMap;

use primfleet_model::{CaseKey, ExitStatus, KernelRow, MetricRow, Platform};
use serde::Serialize;

use crate::{
    FORMAT_VERSION, Verdict, VerdictRow, judge,
    model::{Measurement, RunData, RunInfo},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Analysis {
    pub data: RunData,
    /// One for each of `data.cases`, in the same order.
    pub verdicts: Vec<VerdictRow>,
    /// In the order of their cases.
    pub metrics: Vec<MetricRow>,
}

impl Analysis {
    /// Judges the cases. What that shows of the run as a whole joins its notes and problems.
    pub fn of(mut data: RunData) -> Analysis {
        let (verdicts, metrics) = judge::judge(&mut data);
        Analysis { data, verdicts, metrics }
    }

    /// Leaves each invocation's time as its only sample, which is all that reports need.
    pub fn drop_samples(&mut self) {
        self.data.measurements.iter_mut().for_each(Measurement::drop_samples);
    }

    /// Each verdict with its case and platform.
    pub fn rows(&self) -> impl Iterator<Item = (CaseKey, &VerdictRow)> {
        self.verdicts.iter().map(|row| (self.data.key(row.case), row))
    }

    pub fn count(&self, verdict: Verdict) -> usize {
        self.verdicts.iter().filter(|row| row.verdict == verdict).count()
    }

    /// The verdicts that occur, with how often.
    pub fn counts(&self) -> BTreeMap<Verdict, usize> {
        let counts = Verdict::ALL.into_iter().map(|verdict| (verdict, self.count(verdict)));
        counts.filter(|&(_, count)| count > 0).collect()
    }

    pub fn exit_status(&self) -> ExitStatus {
        let of_cases = if self.verdicts.iter().any(|row| row.fails_run) {
            ExitStatus::Failed
        } else if self.data.info.same_source || self.verdicts.iter().any(VerdictRow::is_checked) {
            ExitStatus::Passed
        } else {
            ExitStatus::Incomplete
        };
        let problems = &self.data.info.problems;
        problems.iter().map(|problem| problem.exit_status(problems)).fold(of_cases, Ord::max)
    }

    /// The run's facts, `exit_status`, `counts` by verdict, `verdicts` under their column names, and the
    /// `kernels` that differ.
    ///
    /// It borrows the run, since a copy of a large one as JSON values takes far more memory than the run.
    pub fn json(&self) -> impl Serialize {
        #[derive(Serialize)]
        struct Row<'a> {
            case: &'a str,
            #[serde(flatten)]
            platform: &'a Platform,
            #[serde(flatten)]
            row: &'a VerdictRow,
            renamed_from: &'a Option<String>,
            kernel_set: Option<u32>,
        }
        #[derive(Serialize)]
        struct Run<'a> {
            #[serde(flatten)]
            info: &'a RunInfo,
            format_version: u32,
            exit_status: ExitStatus,
            counts: BTreeMap<Verdict, usize>,
            verdicts: Vec<Row<'a>>,
            kernels: Vec<&'a KernelRow>,
        }
        let rows = self.verdicts.iter().zip(&self.data.cases).map(|(row, case)| Row {
            case: &case.case,
            platform: self.data.platform_of(row.case),
            row,
            renamed_from: &case.renamed_from,
            kernel_set: case.kernel_set,
        });
        Run {
            info: &self.data.info,
            format_version: FORMAT_VERSION,
            exit_status: self.exit_status(),
            counts: Verdict::ALL.map(|verdict| (verdict, self.count(verdict))).into(),
            verdicts: rows.collect(),
            kernels: self.data.kernels.iter().filter(|it| it.differs()).collect(),
        }
    }
}
