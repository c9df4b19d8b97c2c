//! An analysis, indexed the way the reports look at it.

use std::collections::{BTreeMap, BTreeSet};

use primfleet_proto::{Side, Status};

use super::{
    architectures::Architectures,
    findings::{self, Finding},
};
use crate::{
    Analysis, Verdict, VerdictRow,
    model::{Measurement, PlannedCase, RunInfo},
    words,
};

pub struct View<'a> {
    pub info: &'a RunInfo,
    /// A label for each of `info.platforms`.
    pub platforms: Vec<String>,
    pub rows: Vec<Row<'a>>,
    /// Indices into `rows`.
    pub families: BTreeMap<&'a str, Vec<usize>>,
    pub findings: Vec<Finding>,
    pub architectures: Architectures,
    pub nightly: bool,
    pub sections: Vec<&'a super::Section>,
}

/// A case on a platform.
pub struct Row<'a> {
    pub case: &'a PlannedCase,
    pub verdict: &'a VerdictRow,
    /// In round order, with those that were discarded.
    pub measurements: Vec<&'a Measurement>,
}

/// Cases that have no comparison, for one reason.
pub struct Omission<'a> {
    pub verdict: Verdict,
    pub reason: &'a str,
    pub rows: Vec<usize>,
}

impl<'a> Row<'a> {
    pub fn id(&self) -> &'a str {
        &self.case.case
    }

    /// One side's measurements that count and ended well.
    pub fn timed(&self, side: Side) -> impl Iterator<Item = &'a Measurement> {
        let counts = move |each: &&Measurement| {
            each.side == side && each.discarded.is_none() && each.result.status() == Status::Ok
        };
        self.measurements.iter().copied().filter(counts)
    }

    /// Empty unless the code path depends on the device.
    pub fn path(&self, side: Side) -> &'a str {
        self.timed(side).next().map_or("", |each| &each.result.path)
    }

    pub fn changed_path(&self) -> bool {
        let (base, head) = (self.path(Side::Base), self.path(Side::Head));
        base != head && !base.is_empty() && !head.is_empty()
    }

    fn is_omitted(&self) -> bool {
        match self.verdict.verdict {
            Verdict::Unsupported | Verdict::Removed => true,
            Verdict::Broken => self.verdict.broken_in_base,
            Verdict::Inconclusive | Verdict::New => self.verdict.head_ns.is_none(),
            _ => false,
        }
    }
}

impl<'a> View<'a> {
    pub fn new(analysis: &'a Analysis) -> View<'a> {
        let data = &analysis.data;
        let all: BTreeSet<_> = data.info.platforms.iter().map(|info| &info.platform).collect();
        let labels =
            data.info.platforms.iter().map(|info| words::platform_label(&info.platform, &all));
        let platforms: Vec<String> = labels
            .map(|label| if label.is_empty() { "unnamed device".to_owned() } else { label })
            .collect();
        let rows: Vec<Row> =
            (data.cases.iter().zip(&analysis.verdicts).zip(data.measurements_by_case()))
                .map(|((case, verdict), measurements)| Row { case, verdict, measurements })
                .collect();
        let mut families = BTreeMap::<_, Vec<_>>::new();
        for (index, row) in rows.iter().enumerate() {
            families.entry(words::family(row.id())).or_default().push(index);
        }
        let findings = findings::group(&rows, &families, &platforms);
        let architectures = Architectures::compare(&rows, platforms.len());
        View {
            info: &data.info,
            platforms,
            rows,
            families,
            findings,
            architectures,
            nightly: false,
            sections: Vec::new(),
        }
    }

    pub fn count(&self, verdict: Verdict) -> usize {
        self.rows.iter().filter(|row| row.verdict.verdict == verdict).count()
    }

    /// The verdicts that occur, with how often.
    pub fn counts(&self) -> Vec<(Verdict, usize)> {
        Verdict::ALL
            .into_iter()
            .map(|verdict| (verdict, self.count(verdict)))
            .filter(|(_, n)| *n > 0)
            .collect()
    }

    /// What did not run, the commonest reason first.
    pub fn omissions(&self) -> Vec<Omission<'a>> {
        let mut reasons = BTreeMap::<_, Vec<_>>::new();
        for (index, row) in self.rows.iter().enumerate().filter(|(_, row)| row.is_omitted()) {
            reasons
                .entry((row.verdict.verdict, row.verdict.reason.as_str()))
                .or_default()
                .push(index);
        }
        let mut omissions: Vec<_> = reasons
            .into_iter()
            .map(|((verdict, reason), rows)| Omission { verdict, reason, rows })
            .collect();
        omissions.sort_by_key(|omission| std::cmp::Reverse(omission.rows.len()));
        omissions
    }

    /// The labels of the platforms that some rows are on.
    pub fn platforms_of(&self, rows: &[usize]) -> String {
        let platforms: BTreeSet<usize> =
            rows.iter().map(|&row| self.rows[row].case.platform).collect();
        words::list(
            &platforms.into_iter().map(|platform| &self.platforms[platform]).collect::<Vec<_>>(),
            "and",
        )
    }
}
