//! From a run's measurements to its verdicts: the rule, its reasons in words, and then the gate.

mod pairing;
mod reason;
mod remarks;
mod run_notes;

use std::collections::{BTreeMap, HashSet};

use primfleet_model::{
    FailOn, ProblemKind, Side, Status,
    rule::{self, Basis, CaseRounds, Health, Pair, Round, Timing, TimingMethods, fixed},
    stats::median,
};

use crate::{
    Verdict, VerdictRow,
    model::{Measurement, Pairing, PlannedCase, RunData, RunInfo},
};

/// Returns a row for each case, and adds what they show of the whole run to `data`.
pub(crate) fn judge(data: &mut RunData) -> Vec<VerdictRow> {
    let mut rows = verdicts(data);
    let mut gate = data.info.gate.clone();
    // A run that was cut short leaves cases in doubt through no fault of the commit.
    if data.info.problems.iter().any(|problem| problem.kind == ProblemKind::Incomplete) {
        gate.fail_on.retain(|&verdict| verdict != FailOn::Inconclusive);
    }
    let unmatched_waivers = gate.apply(data.cases.iter().map(PlannedCase::ids).zip(&mut rows));

    let mut notes = run_notes::likely_renames(data);
    notes.extend(run_notes::library_change(data));
    if !rows.is_empty() {
        notes.extend(unmatched_waivers);
    }
    notes.retain(|note| !data.info.notes.contains(note));
    data.info.notes.extend(notes);
    data.info.problems.extend(run_notes::unmeasured_archs(data, &rows));

    let failing = rows.iter().filter(|row| row.fails_run).map(|row| &*data.cases[row.case].case);
    data.logs.keep_most_urgent(&failing.collect::<HashSet<_>>());
    rows
}

fn verdicts(data: &RunData) -> Vec<VerdictRow> {
    let (by_case, rounds) = (data.measurements_by_case(), pairing::rounds(data));
    let mut by_platform: BTreeMap<usize, Vec<Case>> = BTreeMap::new();
    for (index, (measurements, rounds)) in by_case.iter().zip(&rounds).enumerate() {
        let case = Case::new(index, &data.cases[index], measurements, rounds);
        by_platform.entry(case.planned.platform).or_default().push(case);
    }
    let mut rows = Vec::with_capacity(data.cases.len());
    for (platform, cases) in by_platform {
        let assessed = assess(&cases, data.info.pairing, share(&data.info, platform));
        let each = cases.iter().zip(assessed);
        rows.extend(each.map(|(case, (health, timing))| case.row(health, timing, &data.info)));
    }
    rows.sort_by_key(|row| row.case);
    rows
}

/// A platform that was given no share of the false-alarm budget has an equal one.
fn share(info: &RunInfo, platform: usize) -> f64 {
    let given = info.platforms.get(platform).map(|info| info.share).filter(|&share| share > 0.0);
    given.unwrap_or(1.0 / info.platforms.len().max(1) as f64)
}

fn assess(cases: &[Case], pairing: Pairing, share: f64) -> Vec<(Health, Option<Timing>)> {
    let rounds: Vec<CaseRounds> = cases.iter().map(|case| case.rounds).collect();
    if pairing == Pairing::Adaptive {
        let assessments = rule::assess(&rounds, share).into_iter();
        return assessments.map(|each| (each.health, each.timing)).collect();
    }
    let healths = rule::health_of_fixed(&rounds, share);
    let is_timed = |case: &Case, health: Health| {
        health == Health::Works && case.rounds.comparable && reason::no_times(case).is_none()
    };
    let timed =
        cases.iter().zip(&healths).filter(|(case, health)| is_timed(case, **health)).count();
    let compare = |case: &Case| {
        let spreads = case.counted().filter_map(|m| rule::invocation_spread(&m.result.samples_ns));
        let level = rule::FALSE_ALARMS * share / timed as f64;
        let test = fixed::Test { policy: case.planned.policy, level, spread: median(spreads) };
        // The two sides' files may hold a case in no common round.
        if pairing == Pairing::Files && !case.pairs.is_empty() {
            test.paired(&case.pairs)
        } else {
            test.unpaired(&case.base.times, &case.head.times)
        }
    };
    let each = cases.iter().zip(healths);
    each.map(|(case, health)| (health, is_timed(case, health).then(|| compare(case)))).collect()
}

/// One case's measurements, by side and by round.
struct Case<'a> {
    index: usize,
    planned: &'a PlannedCase,
    rounds: CaseRounds<'a>,
    base: SideResults<'a>,
    head: SideResults<'a>,
    pairs: Vec<Pair>,
}

struct SideResults<'a> {
    /// In round order, with those that do not count.
    all: Vec<&'a Measurement>,
    times: Vec<f64>,
    failures: u32,
}

impl<'a> SideResults<'a> {
    fn counted(&self) -> impl Iterator<Item = &'a Measurement> {
        self.all.iter().copied().filter(|each| each.discarded.is_none())
    }

    fn first_with(&self, status: Status) -> Option<&'a Measurement> {
        self.all.iter().copied().find(|each| each.result.status() == status)
    }

    /// The failure to tell of: wrong output if there was any, or else the first that counts.
    fn failure(&self) -> Option<&'a Measurement> {
        if self.failures == 0 {
            return None;
        }
        let failed = |each: &&Measurement| each.tally().failures > 0;
        let any = || self.all.iter().copied().find(failed);
        self.first_with(Status::Wrong).or_else(|| self.counted().find(failed)).or_else(any)
    }

    fn time(&self) -> Option<f64> {
        (!self.times.is_empty()).then(|| median(self.times.iter().copied()))
    }
}

impl<'a> Case<'a> {
    fn new(
        index: usize,
        planned: &'a PlannedCase,
        measurements: &[&'a Measurement],
        rounds: &'a [Round],
    ) -> Case<'a> {
        let [base, head] = Side::BOTH.map(|side| SideResults {
            all: measurements.iter().copied().filter(|each| each.side == side).collect(),
            times: rounds.iter().filter_map(|round| round.side(side).time_ns).collect(),
            failures: rounds.iter().map(|round| round.side(side).failures).sum(),
        });
        let mut methods = TimingMethods::default();
        for each in base.counted().chain(head.counted()) {
            methods.add(each.result.status(), &each.result.method, each.result.size);
        }
        let PlannedCase { policy, in_base, in_head, .. } = *planned;
        let rounds = CaseRounds { policy, in_base, in_head, comparable: methods.agree(), rounds };
        Case { index, planned, pairs: rounds.pairs(), rounds, base, head }
    }

    fn counted(&self) -> impl Iterator<Item = &'a Measurement> {
        self.base.counted().chain(self.head.counted())
    }

    fn row(&self, health: Health, timing: Option<Timing>, info: &RunInfo) -> VerdictRow {
        let (base_ns, head_ns) = (self.base.time(), self.head.time());
        let (verdict, reason) = reason::of_health(self, health, info);
        let mut row = VerdictRow {
            case: self.index,
            verdict,
            reason,
            change: base_ns.zip(head_ns).map(|(base, head)| head / base - 1.0),
            base_ns,
            head_ns,
            rounds: self.rounds_that_count(info.pairing) as u32,
            broken_in_base: self.base.failures > 0 && base_ns.is_none() && health != Health::Broke,
            base_failures: self.base.failures,
            head_failures: self.head.failures,
            ..VerdictRow::default()
        };
        if let Some(timing) = timing
            && base_ns.is_some()
            && head_ns.is_some()
        {
            self.apply(timing, info.pairing, &mut row);
        }
        for remark in remarks::of(self, &row, info.pairing) {
            row.reason += &format!("; {remark}");
        }
        row
    }

    fn rounds_that_count(&self, pairing: Pairing) -> usize {
        let (base, head) = (&self.base, &self.head);
        if base.times.is_empty() || head.times.is_empty() {
            base.counted().count().max(head.counted().count())
        } else if pairing == Pairing::Unpaired || self.pairs.is_empty() {
            base.times.len().min(head.times.len())
        } else {
            self.pairs.len()
        }
    }

    fn apply(&self, timing: Timing, pairing: Pairing, row: &mut VerdictRow) {
        row.verdict = timing.verdict;
        row.reason = reason::timed(&timing, self, pairing, row.rounds);
        row.change = timing.change;
        (row.change_low, row.change_high) = timing.interval.unzip();
        // The sign-flip test holds on a disturbed device. The other tests do not.
        if matches!(timing.verdict, Verdict::Regressed | Verdict::Improved)
            && timing.basis != Basis::SignFlip
            && let Some(doubt) = remarks::disturbance(self)
        {
            row.verdict = Verdict::Inconclusive;
            row.reason = doubt;
        }
    }
}
