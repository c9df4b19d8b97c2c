//! The Prometheus metrics. All but the counts of requests are read from the state at each scrape.

use std::{collections::BTreeSet, sync::atomic::AtomicU64};

use anyhow::Result;
use primfleet_model::{DeviceState, DeviceStatus, FindingState, RunState, RunStatus, Verdict};
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use crate::{
    engine::{Runs, wall_clock},
    workflows::storage::free_and_total_bytes,
};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// How far back each suite's last run is looked for.
const FINISHED_RUNS: u32 = 1000;
const UNFINISHED: [RunState; 4] =
    [RunState::Waiting, RunState::Building, RunState::Measuring, RunState::Reporting];

type ByMethod = Family<[(&'static str, &'static str); 1], Counter>;

#[derive(Clone, Default)]
pub struct Counters {
    admitted: ByMethod,
    refused: ByMethod,
}

impl Counters {
    pub fn admitted(&self, method: &'static str) {
        self.admitted.get_or_create(&[("method", method)]).inc();
    }

    pub fn refused(&self, method: &'static str) {
        self.refused.get_or_create(&[("method", method)]).inc();
    }
}

pub async fn scrape(runs: &Runs, counters: Counters) -> Result<String> {
    let devices = runs.fleet().devices().await?;
    let statuses = runs.statuses(FINISHED_RUNS).await?;
    let (unfinished, finished): (Vec<_>, Vec<_>) =
        statuses.iter().partition(|run| run.exit_status.is_none());

    let mut registry = Registry::with_prefix("primfleet");
    registry.register("requests", "Requests that were admitted", counters.admitted);
    registry.register("refusals", "Requests that the access rules refused", counters.refused);
    add_devices(&mut registry, &devices);
    add_queue(&mut registry, &unfinished);
    add_last_runs(&mut registry, &finished);
    let free = Gauge::<f64, AtomicU64>::default();
    free.set(free_and_total_bytes(runs.data_dir())?[0] as f64);
    registry.register("disk_free_bytes", "The room on the data directory's file system", free);
    let open =
        Gauges::new(&mut registry, "open_findings", "Findings of nightly runs that are open");
    let findings = runs.read(|store| store.findings(None, Some(FindingState::Open))).await?;
    for suite in runs.config().suites.keys() {
        let count = findings.iter().filter(|finding| finding.suite == *suite).count();
        open.add(&[("suite", suite)], count as f64);
    }
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)?;
    Ok(text)
}

fn add_devices(registry: &mut Registry, devices: &[DeviceStatus]) {
    let gauges = Gauges::new(registry, "devices", "Known devices");
    for device in devices {
        // A state that no device is in is 0, not absent, so that an alert can compare it.
        for &state in DeviceState::ALL {
            gauges.add(&[("arch", &device.arch), ("state", state.into())], device.state == state);
        }
    }
}

fn add_queue(registry: &mut Registry, unfinished: &[&RunStatus]) {
    let runs = Gauges::new(registry, "runs", "Unfinished runs");
    for state in UNFINISHED {
        let count = unfinished.iter().filter(|run| run.state == state).count();
        runs.add(&[("state", state.into())], count as f64);
    }
    let rounds = Gauges::new(registry, "rounds_left", "Planned rounds that are not done");
    for arch in
        unfinished.iter().flat_map(|run| &run.archs).filter(|arch| arch.state != RunState::Finished)
    {
        let left = arch.rounds_planned.saturating_sub(arch.rounds_done);
        rounds.add(&[("arch", &arch.arch)], left as f64);
    }
    let now = wall_clock();
    let oldest = unfinished.iter().map(|run| now.saturating_sub(run.submitted_unix_ms)).max();
    let age = Gauge::<f64, AtomicU64>::default();
    age.set(oldest.unwrap_or(0) as f64 / 1e3);
    registry.register("oldest_run_age_seconds", "The age of the oldest unfinished run", age);
}

/// `finished` is newest first.
fn add_last_runs(registry: &mut Registry, finished: &[&RunStatus]) {
    let mut gauges = |name, help| Gauges::new(registry, name, help);
    let time = gauges("last_run_timestamp_seconds", "When the last finished run was submitted");
    let exit_status = gauges("last_run_exit_status", "The exit status of the last finished run");
    let verdicts = gauges("last_run_verdicts", "The verdicts of the last finished run");
    let mut seen = BTreeSet::new();
    for run in finished.iter().filter(|run| seen.insert((&run.suite, &run.origin))) {
        let labels = [("suite", &*run.suite), ("origin", run.origin.into())];
        time.add(&labels, run.submitted_unix_ms as f64 / 1e3);
        exit_status.add(&labels, run.exit_status.unwrap_or_default().code());
        for verdict in Verdict::ALL {
            let count = run.verdicts.get(&verdict).copied().unwrap_or(0);
            verdicts.add(&[labels[0], labels[1], ("verdict", verdict.name())], count as f64);
        }
    }
}

type Labels = Vec<(&'static str, String)>;

#[derive(Default)]
struct Gauges(Family<Labels, Gauge<f64, AtomicU64>>);

impl Gauges {
    fn new(registry: &mut Registry, name: &str, help: &str) -> Gauges {
        let gauges = Gauges::default();
        registry.register(name, help, gauges.0.clone());
        gauges
    }

    fn add(&self, labels: &[(&'static str, &str)], value: impl Into<f64>) {
        // prometheus-client writes a label's value as it is.
        let escaped =
            |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let labels = labels.iter().map(|(name, text)| (*name, escaped(text))).collect();
        self.0.get_or_create(&labels).inc_by(value.into());
    }
}
