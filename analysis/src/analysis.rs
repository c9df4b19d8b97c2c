//! A run with its verdicts: what every report is made from.

use serde_json::{Map, Value, json};

use crate::{
    FORMAT_VERSION, Verdict, VerdictRow, judge,
    model::{ProblemKind, RunData},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Analysis {
    pub data: RunData,
    /// One for each of `data.cases`, in the same order.
    pub verdicts: Vec<VerdictRow>,
}

impl Analysis {
    pub fn of(data: RunData) -> Analysis {
        Analysis { verdicts: judge::verdicts(&data), data }
    }

    pub fn count(&self, verdict: Verdict) -> usize {
        self.verdicts.iter().filter(|row| row.verdict == verdict).count()
    }

    /// The first that applies: 2 for bad input; 1 if a case regressed or newly broke, or head does
    /// not build; 3 if the run is incomplete, base does not build or nothing could be measured; else 0.
    pub fn exit_status(&self) -> u8 {
        let has = |kind| self.data.info.problems.iter().any(|problem| problem.kind == kind);
        let measured = self.verdicts.iter().any(|row| row.base_ns.or(row.head_ns).is_some());
        if has(ProblemKind::BadInput) {
            2
        } else if has(ProblemKind::HeadDoesNotBuild)
            || self.verdicts.iter().any(VerdictRow::fails_run)
        {
            1
        } else if has(ProblemKind::Incomplete) || has(ProblemKind::BaseDoesNotBuild) || !measured {
            3
        } else {
            0
        }
    }

    /// The run's facts, `exit_status`, `counts` by verdict, and `verdicts` under their column names.
    pub fn to_json(&self) -> Value {
        let counts: Map<String, Value> = Verdict::ALL
            .into_iter()
            .map(|verdict| (verdict.name().into(), self.count(verdict).into()))
            .collect();
        let verdicts = self.verdicts.iter().map(|row| {
            let (case, platform) = (&self.data.cases[row.case], self.data.platform_of(row.case));
            json!({
                "case": case.case,
                "arch": platform.arch,
                "model": platform.model,
                "partition": platform.partition,
                "verdict": row.verdict,
                "reason": row.reason,
                "change": row.change,
                "change_low": row.change_low,
                "change_high": row.change_high,
                "base_ns": row.base_ns,
                "head_ns": row.head_ns,
                "rounds": row.rounds,
                "broken_in_base": row.broken_in_base,
            })
        });
        let mut json = json!(self.data.info);
        json["format_version"] = FORMAT_VERSION.into();
        json["exit_status"] = self.exit_status().into();
        json["counts"] = counts.into();
        json["verdicts"] = verdicts.collect();
        json
    }
}
