//! An analysis, indexed the way the reports look at it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use primfleet_model::{
    Origin, ProblemKind, Side, Status,
    format::{self, percent},
};

use super::{
    groups::{self, Group},
    night::NightView,
};
use crate::{
    Analysis, Verdict, VerdictRow,
    model::{GeoMean, Measurement, PlannedCase, RunInfo},
};

pub struct View<'a> {
    pub analysis: &'a Analysis,
    pub info: &'a RunInfo,
    /// A label for each of `info.platforms`.
    pub platforms: Vec<String>,
    pub rows: Vec<Row<'a>>,
    /// Indices into `rows`.
    pub families: BTreeMap<&'a str, Vec<usize>>,
    pub groups: Vec<Group>,
    /// Whether head is on the branch already, so that there is no merge to advise on.
    pub merged: bool,
    pub night: Option<NightView<'a>>,
}

/// A case on a platform.
pub struct Row<'a> {
    pub case: &'a PlannedCase,
    pub verdict: &'a VerdictRow,
    /// In round order, with those that were discarded.
    pub measurements: Vec<&'a Measurement>,
    /// What a process printed in which it failed, at head if possible.
    pub log: Option<&'a str>,
}

/// Cases that are named one by one, though they are in no group.
pub struct Listing {
    pub title: &'static str,
    pub rows: Vec<usize>,
    pub with_reasons: bool,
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

    /// The part of `log` that bears on this case, if any does.
    pub fn log_excerpt(&self) -> Option<String> {
        let excerpt = primfleet_suites::log_excerpt(self.log?, self.id());
        (!excerpt.is_empty()).then_some(excerpt)
    }

    /// One side's measurements that count and ended well.
    pub fn timed(&self, side: Side) -> impl Iterator<Item = &'a Measurement> {
        let counts = move |each: &&Measurement| {
            each.side == side && each.discarded.is_none() && each.result.status == Status::Ok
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

    /// `+8.9% (+8.1% to +9.6%)`, if the change has an interval.
    pub fn change_text(&self) -> Option<String> {
        let VerdictRow { change, change_low, change_high, .. } = *self.verdict;
        Some(format!(
            "{} ({} to {})",
            percent(change?),
            percent(change_low?),
            percent(change_high?)
        ))
    }

    pub fn is_omitted(&self) -> bool {
        match self.verdict.verdict {
            Verdict::Unsupported | Verdict::Broken => !self.verdict.is_worse(),
            Verdict::Inconclusive | Verdict::New => self.verdict.head_ns.is_none(),
            _ => false,
        }
    }
}

impl<'a> View<'a> {
    pub fn new(analysis: &'a Analysis) -> View<'a> {
        let data = &analysis.data;
        let all = || data.info.platforms.iter().map(|info| &info.platform);
        let labels = all().map(|platform| platform.label(all()));
        // Head's logs come before base's, and the first one stands.
        let mut logs = HashMap::new();
        for log in data.logs.logs.iter().filter(|log| !log.log.trim().is_empty()) {
            for broken in &log.cases {
                logs.entry((&log.arch, &broken.case)).or_insert(log.log.as_str());
            }
        }
        let platforms: Vec<String> = labels
            .map(|label| if label.is_empty() { "unnamed device".to_owned() } else { label })
            .collect();
        let rows: Vec<Row> =
            (data.cases.iter().zip(&analysis.verdicts).zip(data.measurements_by_case()))
                .map(|((case, verdict), measurements)| {
                    let log =
                        logs.get(&(&data.platform_of(verdict.case).arch, &case.case)).copied();
                    Row { case, verdict, measurements, log }
                })
                .collect();
        let mut families = BTreeMap::<_, Vec<_>>::new();
        for (index, row) in rows.iter().enumerate() {
            families.entry(format::family(row.id())).or_default().push(index);
        }
        let groups = groups::of(&rows, &families, &platforms);
        View {
            analysis,
            info: &data.info,
            platforms,
            rows,
            families,
            groups,
            merged: data.info.origin != Origin::Submit || !data.info.purpose.is_empty(),
            night: None,
        }
    }

    pub fn count(&self, holds: impl Fn(&VerdictRow) -> bool) -> usize {
        self.rows.iter().filter(|row| holds(row.verdict)).count()
    }

    /// Whether both builds for an architecture failed in a way that points to the configuration.
    pub fn is_misconfigured(&self, arch: &str) -> bool {
        let has = |kind| self.info.problems.iter().any(|it| it.kind == kind && it.arch == arch);
        has(ProblemKind::BadInput)
            && has(ProblemKind::HeadDoesNotBuild)
            && has(ProblemKind::BaseDoesNotBuild)
    }

    pub fn listings(&self) -> Vec<Listing> {
        let listing = |title, with_reasons, holds: fn(&Row) -> bool| {
            let rows = (0..self.rows.len()).filter(|&row| holds(&self.rows[row])).collect();
            Listing { title, rows, with_reasons }
        };
        let mut flaky = listing("Flaky", true, |row| row.verdict.is_flaky() && !row.is_omitted());
        // Those that lean most against head come first, so that no limit hides them.
        flaky.rows.sort_by_key(|&row| {
            let VerdictRow { base_failures, head_failures, .. } = *self.rows[row].verdict;
            (base_failures > 0, i64::from(base_failures) - i64::from(head_failures))
        });
        let mut listings = vec![
            listing("Inconclusive, which fails this run", true, |row| {
                row.verdict.verdict == Verdict::Inconclusive && row.verdict.fails_run
            }),
            flaky,
            listing("A metric differs", true, |Row { verdict: row, .. }| {
                let is_quiet = matches!(row.verdict, Verdict::Unchanged | Verdict::Inconclusive);
                row.metrics_differ && is_quiet && !row.fails_run && !row.is_flaky()
            }),
            listing("Removed", false, |row| row.verdict.verdict == Verdict::Removed),
            listing("New", false, |row| row.verdict.verdict == Verdict::New && !row.is_omitted()),
        ];
        listings.retain(|listing| !listing.rows.is_empty());
        listings
    }

    /// The architectures that only a builder offers.
    pub fn untimed(&self) -> Vec<&str> {
        let untimed = self.info.platforms.iter().filter(|info| info.untimed);
        untimed.map(|info| info.platform.arch.as_str()).collect()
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

    /// The label and the figures of each geometric mean: the run's, the platforms', and then the
    /// families' if there are several, the largest change first.
    pub fn geomeans(&self) -> Vec<(&str, String)> {
        let (mut families, mut all): (Vec<&GeoMean>, Vec<&GeoMean>) =
            self.info.geomeans.iter().partition(|mean| mean.family.is_some());
        families.sort_by(|a, b| b.change.ln_1p().abs().total_cmp(&a.change.ln_1p().abs()));
        if families.len() > 1 {
            // A family whose cases were all skipped has nothing to show.
            let is_skipped = |mean: &GeoMean| [mean.change_low, mean.change_high] == [Some(0.0); 2];
            all.extend(families.into_iter().filter(|mean| !is_skipped(mean)));
        }
        let each = all.into_iter().map(|mean| {
            let platform = mean.platform_index.and_then(|at| self.platforms.get(at));
            let label = mean.family.as_ref().or(platform).map_or("overall", String::as_str);
            let interval = mean.change_low.zip(mean.change_high);
            let interval =
                interval.map(|(low, high)| format!(" ({} to {})", percent(low), percent(high)));
            let cases = format::count(mean.cases, "case");
            (label, format!("{}{} in {cases}", percent(mean.change), interval.unwrap_or_default()))
        });
        each.collect()
    }

    /// The labels of the platforms that some rows are on.
    pub fn platforms_of(&self, rows: &[usize]) -> String {
        let platforms: BTreeSet<usize> =
            rows.iter().map(|&row| self.rows[row].case.platform).collect();
        format::list(
            &platforms.into_iter().map(|platform| &self.platforms[platform]).collect::<Vec<_>>(),
            "and",
        )
    }
}
