//! From a run's measurements to its verdicts: statuses first, then the rule for cases with times.

mod reason;

use std::collections::BTreeMap;

use primfleet_proto::{Side, Status};

use crate::{
    Verdict, VerdictRow,
    model::{Measurement, Pairing, PlannedCase, RunData},
    rule::{
        self, Basis, Evidence, Finding, Pair,
        estimate::{invocation_spread, median},
        fixed,
    },
};

pub(crate) fn verdicts(data: &RunData) -> Vec<VerdictRow> {
    let by_case = data.measurements_by_case();
    let cases: Vec<Case> = (data.cases.iter().zip(&by_case))
        .map(|(planned, measurements)| Case::new(planned, measurements))
        .collect();
    let mut rows: Vec<VerdictRow> = cases
        .iter()
        .enumerate()
        .map(|(index, case)| case.blank_row(index, data.info.pairing))
        .collect();

    let mut timed: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for (index, (case, row)) in cases.iter().zip(&mut rows).enumerate() {
        match case.settled_without_times(data) {
            Some((verdict, reason)) => (row.verdict, row.reason) = (verdict, reason),
            None => timed.entry(case.planned.platform).or_default().push(index),
        }
    }
    for (platform, indices) in timed {
        let timed: Vec<&Case> = indices.iter().map(|&index| &cases[index]).collect();
        let findings = findings(&timed, data.info.pairing, share(data, platform));
        for (index, finding) in indices.into_iter().zip(findings) {
            cases[index].apply(finding, data.info.pairing, &mut rows[index]);
        }
    }
    for (case, row) in cases.iter().zip(&mut rows) {
        row.reason.extend(
            reason::remarks(case, data.info.pairing)
                .into_iter()
                .map(|remark| format!("; {remark}")),
        );
    }
    rows
}

/// A platform that was given no share of the false-alarm budget has an equal one.
fn share(data: &RunData, platform: usize) -> f64 {
    let platforms = &data.info.platforms;
    let given = platforms.get(platform).map(|info| info.share).filter(|&share| share > 0.0);
    given.unwrap_or(1.0 / platforms.len().max(1) as f64)
}

fn findings(cases: &[&Case], pairing: Pairing, share: f64) -> Vec<Finding> {
    let test = |case: &Case| fixed::Test {
        policy: case.planned.policy,
        level: rule::FALSE_ALARMS * share / cases.len() as f64,
        spread: median(case.counted().filter_map(|m| invocation_spread(&m.result.samples_ns))),
    };
    match pairing {
        Pairing::Adaptive => {
            let evidence = cases
                .iter()
                .map(|case| Evidence { policy: case.planned.policy, rounds: &case.pairs });
            rule::decide(&evidence.collect::<Vec<_>>(), share)
        }
        // The two sides' files may hold a case in no common round.
        Pairing::Files => (cases.iter())
            .map(|case| match case.pairs.len() {
                0 => test(case).unpaired(&case.base.times, &case.head.times),
                _ => test(case).paired(&case.pairs),
            })
            .collect(),
        Pairing::Unpaired => cases
            .iter()
            .map(|case| test(case).unpaired(&case.base.times, &case.head.times))
            .collect(),
    }
}

/// One case's measurements, sorted out.
struct Case<'a> {
    planned: &'a PlannedCase,
    base: Invocations<'a>,
    head: Invocations<'a>,
    /// The rounds that have a time on both sides, in order.
    pairs: Vec<Pair>,
    discarded: Vec<&'a Measurement>,
}

/// One side's invocations that count.
#[derive(Default)]
struct Invocations<'a> {
    all: Vec<&'a Measurement>,
    times: Vec<f64>,
}

impl<'a> Invocations<'a> {
    fn failure(&self) -> Option<&'a Measurement> {
        self.all.iter().copied().find(|m| m.result.status().is_broken())
    }

    /// The refusal, if the side never ran the case.
    fn unsupported(&self) -> Option<&'a Measurement> {
        let refused = |m: &&Measurement| m.result.status() == Status::Unsupported;
        self.all.iter().copied().find(refused).filter(|_| self.times.is_empty())
    }

    fn time(&self) -> Option<f64> {
        (!self.times.is_empty()).then(|| median(self.times.iter().copied()))
    }
}

impl<'a> Case<'a> {
    fn new(planned: &'a PlannedCase, measurements: &[&'a Measurement]) -> Case<'a> {
        let (mut base, mut head) = (Invocations::default(), Invocations::default());
        let (mut pairs, mut discarded) = (Vec::new(), Vec::new());
        for round in measurements.chunk_by(|a, b| a.round == b.round) {
            let before = (base.times.len(), head.times.len());
            for &measurement in round {
                let side = if measurement.side == Side::Base { &mut base } else { &mut head };
                if measurement.discarded.is_some() {
                    discarded.push(measurement);
                } else {
                    side.all.push(measurement);
                    side.times.extend(measurement.time_ns());
                }
            }
            if let (base @ [_, ..], head @ [_, ..]) =
                (&base.times[before.0..], &head.times[before.1..])
            {
                let (base_ns, head_ns) =
                    (median(base.iter().copied()), median(head.iter().copied()));
                pairs.push(Pair { base_ns, head_ns });
            }
        }
        Case { planned, base, head, pairs, discarded }
    }

    fn counted(&self) -> impl Iterator<Item = &'a Measurement> {
        self.base.all.iter().chain(&self.head.all).copied()
    }

    fn blank_row(&self, case: usize, pairing: Pairing) -> VerdictRow {
        let (base, head) = (&self.base, &self.head);
        let rounds = match pairing {
            _ if base.times.is_empty() || head.times.is_empty() => {
                base.all.len().max(head.all.len())
            }
            Pairing::Unpaired => base.times.len().min(head.times.len()),
            _ if self.pairs.is_empty() => base.times.len().min(head.times.len()),
            _ => self.pairs.len(),
        };
        let (base_ns, head_ns) = (base.time(), head.time());
        VerdictRow {
            case,
            verdict: Verdict::Inconclusive,
            reason: String::new(),
            change: base_ns.zip(head_ns).map(|(base, head)| head / base - 1.0),
            change_low: None,
            change_high: None,
            base_ns,
            head_ns,
            rounds: rounds as u32,
            broken_in_base: base.failure().is_some(),
        }
    }

    /// The verdict of a case whose times cannot be compared, or need not be.
    fn settled_without_times(&self, data: &RunData) -> Option<(Verdict, String)> {
        let (base, head) = (&self.base, &self.head);
        if !self.planned.in_head {
            return Some((Verdict::Removed, "only base has this case".into()));
        }
        if let Some(failure) = head.failure() {
            let context = match base.failure() {
                Some(_) => " (broken at base too)",
                None if self.planned.in_base => "",
                None => " (base does not have this case)",
            };
            return Some((Verdict::Broken, reason::status(failure, context)));
        }
        if let Some(refusal) = head.unsupported() {
            let context = if base.times.is_empty() { "" } else { " (base runs it)" };
            return Some((Verdict::Unsupported, reason::status(refusal, context)));
        }
        if !self.planned.in_base {
            let has_base =
                !data.info.base_commit.is_empty() || data.info.pairing != Pairing::Adaptive;
            let reason = if has_base {
                "only head has this case"
            } else {
                "there is no base to compare with"
            };
            return Some((Verdict::New, reason.into()));
        }
        if !head.all.is_empty() {
            if let Some(failure) = base.failure() {
                return Some((Verdict::Fixed, reason::status(failure, "")));
            }
            if let Some(refusal) = base.unsupported() {
                return Some((Verdict::New, reason::status(refusal, "")));
            }
        }
        reason::no_times(self)
            .or_else(|| reason::incomparable(self))
            .map(|why| (Verdict::Inconclusive, why))
    }

    fn apply(&self, finding: Finding, pairing: Pairing, row: &mut VerdictRow) {
        row.verdict = finding.verdict;
        row.reason = reason::timed(&finding, self, pairing, row.rounds);
        row.change = finding.change;
        (row.change_low, row.change_high) = finding.interval.unzip();
        // Coin flips are proof against a disturbed device. The other tests are not.
        if matches!(finding.verdict, Verdict::Regressed | Verdict::Improved)
            && finding.basis != Basis::Coin
            && let Some(doubt) = reason::disturbance(self)
        {
            row.verdict = Verdict::Inconclusive;
            row.reason = doubt;
        }
    }
}
