//! From a run's measurements to its verdicts: the rule, its reasons in words, and then the gate.

mod geomeans;
mod metrics;
mod pairing;
mod reason;
mod remarks;
mod run_notes;

use std::collections::{BTreeMap, HashSet};

use primfleet_model::{
    FailOn, MetricRow, Side, Status,
    rule::{
        self, Basis, CaseRounds, CounterRounds, Health, Pair, Round, Timing, TimingMethods, fixed,
    },
    stats::median,
};

use crate::{
    Verdict, VerdictRow,
    model::{Measurement, Pairing, PlannedCase, RunData, RunInfo},
};

/// Returns a row for each case and for each of its metrics, and adds what they show of the whole run
/// to `data`.
pub(crate) fn judge(data: &mut RunData) -> (Vec<VerdictRow>, Vec<MetricRow>) {
    let by_case = data.measurements_by_case();
    let rounds = pairing::rounds(&by_case);
    let Judged { mut rows, metrics, compared, new } = verdicts(data, by_case, &rounds);
    data.info.geomeans = geomeans::of(data, &rows, &rounds, &compared);
    let is_untimed = |&case: &usize| {
        let PlannedCase { platform, in_base, in_head, .. } = data.cases[case];
        in_base && in_head && data.info.platforms.get(platform).is_some_and(|it| it.untimed)
    };
    let gated = [compared, (0..data.cases.len()).filter(is_untimed).collect()].concat();
    let (unchecked, unchecked_notes): (Vec<_>, Vec<_>) =
        metrics::unchecked(data, &metrics, &gated, &new).into_iter().unzip();
    data.info.unchecked_metrics = unchecked;
    let mut gate = data.info.gate.clone();
    // A run that was cut short leaves cases in doubt through no fault of the commit.
    if data.info.is_cut_short() {
        gate.fail_on.retain(|&verdict| verdict != FailOn::Inconclusive);
    }
    let unmatched_waivers = gate.apply(data.cases.iter().map(PlannedCase::ids).zip(&mut rows));

    let mut notes = run_notes::likely_renames(data);
    notes.extend(run_notes::library_change(data));
    notes.extend(unchecked_notes);
    if !rows.is_empty() {
        notes.extend(unmatched_waivers);
    }
    notes.retain(|note| !data.info.notes.contains(note));
    data.info.notes.extend(notes);
    data.info.problems.extend(run_notes::unmeasured_archs(data, &rows));

    let failing = rows.iter().filter(|row| row.fails_run).map(|row| &*data.cases[row.case].case);
    data.logs.keep_most_urgent(&failing.collect::<HashSet<_>>());
    (rows, metrics)
}

#[derive(Default)]
struct Judged {
    rows: Vec<VerdictRow>,
    metrics: Vec<MetricRow>,
    /// The indices of the cases whose times were compared.
    compared: Vec<usize>,
    /// The cases that work, and only at head.
    new: Vec<usize>,
}

/// What the rule makes of a case, whether or not it chose the rounds.
struct Assessed {
    health: Health,
    timing: Option<Timing>,
    /// For each metric of the run.
    counters: Vec<Option<Verdict>>,
}

fn verdicts(data: &RunData, by_case: Vec<Vec<&Measurement>>, rounds: &[Vec<Round>]) -> Judged {
    let counters = by_case.iter().map(|own| metrics::counter_rounds(&data.info.metrics, own));
    let counters: Vec<Vec<CounterRounds>> = counters.collect();
    let case = |&index: &usize| {
        Case::new(index, &data.cases[index], &by_case[index], &rounds[index], &counters[index])
    };
    let mut by_platform: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for (index, planned) in data.cases.iter().enumerate() {
        by_platform.entry(planned.platform).or_default().push(index);
    }
    let (mut judged, mut resources) = (Judged::default(), metrics::KernelMetrics::new(data));
    judged.rows.reserve_exact(data.cases.len());
    for (platform, indices) in by_platform {
        // Each is made when it is needed, since all at once would take much of a large run's memory.
        let cases = indices.iter().map(case);
        let assessed = assess(cases.clone(), data.info.pairing, share(&data.info, platform));
        for (case, Assessed { health, timing, counters }) in cases.zip(assessed) {
            let mut row = case.row(health, timing, &data.info);
            if matches!(health, Health::Works | Health::New) {
                let own = metrics::of_case(&case, &counters, &mut resources);
                metrics::apply(&data.info.metrics, &own, &mut row);
                judged.metrics.extend(own);
            }
            if health == Health::New {
                judged.new.push(case.index);
            }
            if timing.is_some() && row.change.is_some() {
                judged.compared.push(case.index);
            }
            judged.rows.push(row);
        }
    }
    judged.rows.sort_unstable_by_key(|row| row.case);
    judged.metrics.sort_by_key(|row| row.case);
    judged
}

/// A platform that was given no share of the false-alarm budget has an equal one.
fn share(info: &RunInfo, platform: usize) -> f64 {
    let given = info.platforms.get(platform).map(|info| info.share).filter(|&share| share > 0.0);
    given.unwrap_or(1.0 / info.platforms.len().max(1) as f64)
}

fn assess<'a>(
    cases: impl Iterator<Item = Case<'a>> + Clone,
    pairing: Pairing,
    share: f64,
) -> Vec<Assessed> {
    let rounds: Vec<CaseRounds> = cases.clone().map(|case| case.rounds).collect();
    if pairing == Pairing::Adaptive {
        let assessments = rule::assess(&rounds, share).into_iter();
        return assessments
            .map(|rule::Assessment { health, timing, counters, .. }| Assessed {
                health,
                timing,
                counters,
            })
            .collect();
    }
    let (cases, healths) = (Vec::from_iter(cases), rule::health_of_fixed(&rounds, share));
    let is_timed = |case: &Case, health: Health| {
        health == Health::Works && case.rounds.comparable && reason::no_times(case).is_none()
    };
    let timed = cases.iter().zip(&healths).filter(|(case, health)| is_timed(case, **health));
    let tests: usize = timed.map(|(case, _)| 1 + case.rounds.counters.len()).sum();
    let level = rule::FALSE_ALARMS * share / tests as f64;
    let assessed = |(case, health): (&Case, Health)| {
        if !is_timed(case, health) {
            return Assessed { health, timing: None, counters: Vec::new() };
        }
        let spreads = case.counted().filter_map(|m| rule::invocation_spread(&m.samples_ns));
        let test = fixed::Test { policy: case.planned.policy, level, spread: median(spreads) };
        // The two sides' files may hold a case in no common round.
        let is_paired = pairing == Pairing::Files && !case.pairs.is_empty();
        let timing = match is_paired {
            true => test.paired(&case.pairs),
            false => test.unpaired(&case.base.times, &case.head.times),
        };
        let counters = case.rounds.counters.iter();
        let counters = counters.map(|it| metrics::compare_fixed(case, it.metric, &test, is_paired));
        Assessed { health, timing: Some(timing), counters: counters.collect() }
    };
    cases.iter().zip(healths).map(assessed).collect()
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
        self.all.iter().copied().find(|each| each.result.status == status)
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
        counters: &'a [CounterRounds<'a>],
    ) -> Case<'a> {
        let [base, head] = Side::BOTH.map(|side| SideResults {
            all: measurements.iter().copied().filter(|each| each.side == side).collect(),
            times: rounds.iter().filter_map(|round| round.side(side).time_ns).collect(),
            failures: rounds.iter().map(|round| round.side(side).failures).sum(),
        });
        let mut methods = TimingMethods::default();
        for each in base.counted().chain(head.counted()) {
            methods.add(each.result.status, &each.result.method, each.result.size);
        }
        let PlannedCase { policy, in_base, in_head, same_code, .. } = *planned;
        let comparable = methods.agree() && !same_code;
        let rounds = CaseRounds { policy, in_base, in_head, comparable, rounds, counters };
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
            same_code: self.planned.same_code,
            ..VerdictRow::default()
        };
        if let Some(timing) = timing
            && base_ns.is_some()
            && head_ns.is_some()
        {
            self.apply(timing, info, &mut row);
        }
        for remark in remarks::of(self, &row, info.pairing) {
            row.reason += &format!("; {remark}");
        }
        row.reason.shrink_to_fit();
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

    fn apply(&self, timing: Timing, info: &RunInfo, row: &mut VerdictRow) {
        row.verdict = timing.verdict;
        row.reason = reason::timed(&timing, self, info, row.rounds);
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
