//! A case's counters and its kernels' resources, and what they do to its verdict.

use std::collections::{BTreeSet, HashMap, HashSet};

use primfleet_model::{
    KernelRow, KernelState, Metric, MetricRow, Resources, Side,
    format::{count, shortened},
    rule::{CounterRounds, fixed, is_exact},
    stats::median,
};
use primfleet_suites::results::is_bookkeeping;

use super::{Case, SideResults};
use crate::{
    Verdict, VerdictRow,
    model::{Measurement, RunData},
};

/// A noisy counter that no metric gates differs if the sides' values do not overlap, in at least this
/// many invocations each, and their medians are this far apart.
const LEAST_INVOCATIONS: usize = 5;
const LEAST_CHANGE: f64 = 0.01;
/// The most counters that are kept of a case, besides the gated ones, and that its reason names.
const MOST_COUNTERS: usize = 100;
const NAMED: usize = 3;
/// A kernel that has no predecessor is held to having none of these.
const AVOIDABLE: [&str; 2] = ["spills", "scratch_bytes"];

/// `measurements` are one case's, in round order.
pub(super) fn counter_rounds<'a>(
    metrics: &'a [Metric],
    measurements: &[&Measurement],
) -> Vec<CounterRounds<'a>> {
    let of_metric = |metric: &'a Metric| {
        let value = |round: &[&Measurement], side: Side| {
            let mut counted = round.iter().filter(|it| it.side == side && it.discarded.is_none());
            counted.find_map(|it| it.result.counter(&metric.name))
        };
        let rounds = measurements.chunk_by(|a, b| a.round == b.round);
        let values =
            rounds.filter_map(|round| value(round, Side::Base).zip(value(round, Side::Head)));
        CounterRounds { metric, values: values.collect() }
    };
    metrics.iter().map(of_metric).collect()
}

fn values(side: &SideResults, name: &str) -> Vec<f64> {
    side.counted().filter_map(|each| each.result.counter(name)).collect()
}

/// A gated counter of a case whose rounds the rule did not choose.
pub(super) fn compare_fixed(
    case: &Case,
    metric: &Metric,
    of_times: &fixed::Test,
    is_paired: bool,
) -> Option<Verdict> {
    let [base, head] = [&case.base, &case.head].map(|side| values(side, &metric.name));
    let (&first_base, &first_head) = base.first().zip(head.first())?;
    if is_exact(&base) && is_exact(&head) {
        return Some(metric.compare_exactly(first_base, first_head));
    }
    let counter = CounterRounds { metric, values: base.into_iter().zip(head).collect() };
    let test = fixed::Test { policy: counter.policy(of_times.policy), ..*of_times };
    let pairs = counter.pairs();
    let (base, head): (Vec<f64>, Vec<f64>) =
        pairs.iter().map(|it| (it.base_ns, it.head_ns)).unzip();
    Some(if is_paired { test.paired(&pairs) } else { test.unpaired(&base, &head) }.verdict)
}

/// The gated metrics, and then the other counters. `verdicts` are the rule's, of the gated counters.
pub(super) fn of_case(
    case: &Case,
    verdicts: &[Option<Verdict>],
    kernels: &mut KernelMetrics,
) -> Vec<MetricRow> {
    let gated = || case.rounds.counters.iter().map(|counter| counter.metric);
    let mut rows = Vec::new();
    for (at, metric) in gated().enumerate() {
        rows.extend(match counter_row(case, &metric.name) {
            // Only head reports it, so it has nothing to be worse than.
            Some(row) if row.base.is_none() => {
                Some(MetricRow { verdict: Some(Verdict::New), ..row })
            }
            Some(row) => {
                let verdict = verdicts.get(at).copied().flatten().unwrap_or(Verdict::Inconclusive);
                Some(MetricRow { verdict: Some(verdict), ..row })
            }
            None => kernels.row(case, metric),
        });
    }
    let mut names = BTreeSet::new();
    for side in [&case.base, &case.head] {
        names.extend(side.counted().take(1).flat_map(|each| each.result.details.keys()));
    }
    names.retain(|name| !is_bookkeeping(name) && gated().all(|metric| metric.name != **name));
    rows.extend(names.into_iter().filter_map(|name| counter_row(case, name)).take(MOST_COUNTERS));
    rows
}

fn counter_row(case: &Case, name: &str) -> Option<MetricRow> {
    let [base, head] = [&case.base, &case.head].map(|side| values(side, name));
    let [of_base, of_head] =
        [&base, &head].map(|it| (!it.is_empty()).then(|| median(it.iter().copied())));
    of_base.or(of_head)?;
    let row = MetricRow::new(case.index, name, of_base, of_head);
    let is_below = |low: &[f64], high: &[f64]| {
        low.iter().copied().reduce(f64::max) < high.iter().copied().reduce(f64::min)
    };
    let differs = match is_exact(&base) && is_exact(&head) {
        true => of_base != of_head,
        false => {
            base.len().min(head.len()) >= LEAST_INVOCATIONS
                && (is_below(&base, &head) || is_below(&head, &base))
                && row.change.is_none_or(|change| change.abs() >= LEAST_CHANGE)
        }
    };
    Some(MetricRow { differs, ..row })
}

/// Compares each set of kernels once, however many cases it has.
pub(super) struct KernelMetrics<'a> {
    sets: HashMap<u32, Vec<&'a KernelRow>>,
    rows: HashMap<(u32, String), Option<MetricRow>>,
}

impl<'a> KernelMetrics<'a> {
    pub fn new(data: &'a RunData) -> KernelMetrics<'a> {
        KernelMetrics { sets: data.kernel_sets(), rows: HashMap::new() }
    }

    fn row(&mut self, case: &Case, metric: &Metric) -> Option<MetricRow> {
        Resources::better(&metric.name)?;
        let set = case.planned.kernel_set?;
        let kernels = self.sets.get(&set)?;
        let row =
            self.rows.entry((set, metric.name.clone())).or_insert_with(|| worst(kernels, metric));
        Some(MetricRow { case: case.index, ..row.clone()? })
    }
}

/// Of the kernel that did worst, or else best. `None` if a kernel changed and lacks the figure.
fn worst(kernels: &[&KernelRow], metric: &Metric) -> Option<MetricRow> {
    let (name, mut compared) = (metric.name.as_str(), Vec::new());
    for kernel in kernels {
        let [base, head] = [kernel.base, kernel.head].map(|side| side?.get(name));
        let figures = match kernel.state {
            KernelState::Changed => Some((base?, head?)),
            KernelState::Added if AVOIDABLE.contains(&name) => Some((0.0, head?)),
            KernelState::Same => base.zip(head),
            KernelState::Added | KernelState::Removed => None,
        };
        compared.extend(
            figures.map(|(base, head)| (metric.compare_exactly(base, head), base, head, kernel)),
        );
    }
    let size = |base: f64, head: f64| (metric.worsening(base, head).abs(), head);
    let first = compared.into_iter().min_by(|a, b| {
        let (of_a, of_b) = (size(a.1, a.2), size(b.1, b.2));
        a.0.cmp(&b.0).then(of_b.0.total_cmp(&of_a.0)).then(of_b.1.total_cmp(&of_a.1))
    });
    Some(match first {
        Some((verdict, base, head, kernel)) => MetricRow {
            verdict: Some(verdict),
            differs: base != head,
            kernel: Some(kernel.short_name.clone()),
            ..MetricRow::new(0, name, Some(base), Some(head))
        },
        None => {
            MetricRow { verdict: Some(Verdict::Unchanged), ..MetricRow::new(0, name, None, None) }
        }
    })
}

/// A gated metric that regressed makes its case `regressed`, and one in doubt leaves it in doubt.
pub(super) fn apply(gated: &[Metric], metrics: &[MetricRow], row: &mut VerdictRow) {
    row.metrics_differ = metrics.iter().any(|it| it.differs);
    let with = |verdict: Verdict| metrics.iter().filter(move |it| it.verdict == Some(verdict));
    let told = |rows: &mut dyn Iterator<Item = &MetricRow>| {
        let texts = Vec::from_iter(rows.take(NAMED).map(|it| shortened(&it.text(), 300)));
        (!texts.is_empty()).then(|| texts.join(", "))
    };
    let worsening = |it: &MetricRow| {
        let metric = gated.iter().find(|metric| metric.name == it.metric)?;
        Some((metric.worsening(it.base?, it.head?), &metric.name))
    };
    let worst = with(Verdict::Regressed).filter_map(worsening).max_by(|a, b| a.0.total_cmp(&b.0));
    if let Some(((change, name), texts)) = worst.zip(told(&mut with(Verdict::Regressed))) {
        if row.verdict != Verdict::Regressed || row.change < Some(change) {
            (row.metric, row.metric_change) = (Some(name.clone()), Some(change));
        }
        row.verdict = Verdict::Regressed;
        row.reason = format!("a metric regressed: {texts}; as for the time, {}", row.reason);
    }
    if let Some(texts) = told(&mut with(Verdict::Inconclusive)) {
        row.verdict = row.verdict.min(Verdict::Inconclusive);
        row.reason += &format!("; a metric is in doubt: {texts}");
    }
    let is_told =
        |it: &MetricRow| matches!(it.verdict, Some(Verdict::Regressed | Verdict::Inconclusive));
    if let Some(texts) = told(&mut metrics.iter().filter(|it| it.differs && !is_told(it))) {
        row.reason += &format!("; {texts}");
    }
}

/// The gated metrics that could not be checked, each with a note: a counter that no case has, or a
/// resource that is unknown for some.
pub(super) fn unchecked(
    data: &RunData,
    rows: &[MetricRow],
    compared: &[usize],
    new: &[usize],
) -> Vec<(String, String)> {
    let each = data.info.metrics.iter().filter_map(|Metric { name, .. }| {
        let having: HashSet<usize> = rows.iter().filter(|it| it.metric == *name).map(|it| it.case).collect();
        let lacks = |case: &&usize| !having.contains(case);
        let mut lacking = compared.iter().filter(lacks).count();
        if AVOIDABLE.contains(&name.as_str()) {
            lacking += new.iter().filter(lacks).count();
        }
        let note = match Resources::better(name) {
            _ if lacking == 0 => return None,
            Some(_) => format!(
                "The metric `{name}` was not checked for {}, as their kernels' machine code does not give it.{}",
                count(lacking, "case"),
                if name == "spills" { " On NVIDIA, spills are part of `scratch_bytes`." } else { "" }
            ),
            None if having.is_empty() => format!(
                "The metric `{name}` was not checked: it is no kernel's resource, and no measured case \
                 has such a counter."
            ),
            None => return None,
        };
        Some((name.clone(), note))
    });
    each.collect()
}
