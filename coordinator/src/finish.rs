//! Turns an ended run's journal into parquet files and reports.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use primfleet_analysis::{
    Analysis, Verdict,
    model::{InvocationInfo, Measurement, PlannedCase, Platform, PlatformInfo, RunData, RunInfo},
    report,
};
use primfleet_proto::{
    RunStatus, Side,
    journal::{Fact, ShardResult, fact::Kind},
};

use crate::{
    coordinator::{Coordinator, database},
    failures::Failures,
    scheduler::{
        RunId, policy,
        run::{Run, Site, granted_shard},
    },
    store::Store,
};

const RETRY: Duration = Duration::from_secs(10);
const RETRIED: &str = "a side failed, so the round was done again";

impl Coordinator {
    /// Reports runs as they end, for as long as the coordinator lives.
    pub async fn finish_runs(self: Arc<Self>) {
        loop {
            self.dispatcher.ended.notified().await;
            let ended =
                self.dispatcher.call(|core| Ok(core.scheduler.ended().collect::<Vec<_>>())).await;
            let mut failed = false;
            for run in ended.unwrap_or_default() {
                let outcome = self.clone().finish(run).await;
                let mut failures = self.report_failures.lock().expect("no holder panics");
                match outcome {
                    Ok(()) => drop(failures.remove(&run)),
                    Err(error) => {
                        tracing::error!(run, "cannot write the report: {error:#}");
                        failures.insert(run, format!("{error:#}"));
                        failed = true;
                    }
                }
            }
            while self.dispatcher.call(|core| core.store().trim_journals()).await.unwrap_or(false) {
            }
            if failed {
                tokio::time::sleep(RETRY).await;
            }
        }
    }

    async fn finish(self: Arc<Self>, run: RunId) -> Result<()> {
        let status = self.status(run).await?;
        let this = self.clone();
        let status = tokio::task::spawn_blocking(move || {
            let store = Store::open(&database(&this.data))?;
            let (data, failures) = assemble(&store, run)?;
            let status = this.publish(data, status)?;
            failures.write(&this.dataset.run_dir(&status.suite, &status.run))?;
            anyhow::Ok(status)
        });
        let status = status.await??;
        tracing::info!(run, exit_status = status.exit_status, "run finished");
        self.dispatcher
            .call(move |core| {
                core.scheduler.forget(run);
                core.store().finish_run(run, &status)
            })
            .await?;
        self.finished.send_replace(());
        Ok(())
    }

    /// Writes a run into the dataset, and completes its status. It blocks, and may be repeated.
    pub fn publish(&self, data: RunData, status: RunStatus) -> Result<RunStatus> {
        let folder = self.dataset.run_dir(&status.suite, &status.run);
        std::fs::create_dir_all(&folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        Analysis::of(data).write_parquet(&folder)?;
        // Reports come from the files, so that they show nothing that the files lack.
        let analysis = Analysis::read_results(&folder)?;
        report::write(&analysis, &folder)?;
        // Tuning times configurations that no commit ships.
        if status.origin != "tune" {
            self.dataset.add(&analysis)?;
        }
        let counts = Verdict::ALL
            .into_iter()
            .map(|verdict| (verdict.name().to_owned(), analysis.count(verdict) as u64));
        Ok(RunStatus {
            state: "finished".into(),
            seconds_left: None,
            exit_status: Some(analysis.exit_status().into()),
            verdicts: counts.filter(|(_, count)| *count > 0).collect(),
            ..status
        })
    }
}

fn assemble(store: &Store, id: RunId) -> Result<(RunData, Failures)> {
    let (mut assembly, mut failures) = (Assembly::default(), Failures::default());
    let run = store.replay(id, |run, fact| {
        assembly.visit(run, fact);
        failures.visit(run, fact);
    })?;
    Ok((assembly.finish(id, &run), failures))
}

/// Gathers the measurements of a journal as it is replayed.
#[derive(Default)]
pub struct Assembly {
    /// By target and platform. Until [`Assembly::finish`], `case` is an index into the target's plan.
    measurements: HashMap<(usize, usize), Vec<Measurement>>,
}

impl Assembly {
    /// `run` is the state before `fact`.
    pub fn visit(&mut self, run: &Run, fact: &Fact) {
        if let Some(Kind::Measured(result)) = &fact.kind {
            self.add(run, fact.target as usize, result);
        }
    }

    fn add(&mut self, run: &Run, index: usize, result: &ShardResult) {
        let target = &run.targets[index];
        let grant = &target.grants[&result.lease];
        let (site, Some(shard)) = (Site::of(grant), granted_shard(grant)) else { return };
        let mut slots: HashMap<(Side, &str), Vec<(u32, u32)>> = HashMap::new();
        for (&case, &round) in shard.cases.iter().zip(&shard.rounds) {
            let planned = &target.cases[case as usize];
            for (side, listed) in [(Side::Base, &planned.base), (Side::Head, &planned.head)] {
                if let Some(listed) = listed {
                    slots.entry((side, &listed.case)).or_default().push((case, round));
                }
            }
        }
        let measurements = self.measurements.entry((index, shard.platform as usize)).or_default();
        for invocation in &result.invocations {
            let side = invocation.side();
            let info = Arc::new(InvocationInfo {
                device: site.device.id.clone(),
                hostname: site.hostname.clone(),
                driver: site.device.driver.clone(),
                started_unix_ms: invocation.started_unix_ms,
                first: (side == Side::Head) == shard.head_first,
                sensors: invocation.sensors.unwrap_or_default(),
            });
            for outcome in &invocation.results {
                for &(case, round) in slots.get(&(side, &outcome.case)).into_iter().flatten() {
                    let discarded = match invocation.discarded.as_str() {
                        "" => result.retried.binary_search(&case).is_ok().then_some(RETRIED),
                        reason => Some(reason),
                    };
                    measurements.push(Measurement {
                        case: case as usize,
                        side,
                        round,
                        invocation: info.clone(),
                        result: outcome.clone(),
                        discarded: discarded.map(str::to_owned),
                    });
                }
            }
        }
    }

    pub fn finish(mut self, id: RunId, run: &Run) -> RunData {
        let spec = &run.spec;
        let info = RunInfo {
            run: id.to_string(),
            suite: run.suite().to_owned(),
            base_commit: spec.base_commit.clone(),
            head_commit: spec.head_commit.clone(),
            head_subject: spec.head_subject.clone(),
            size: spec.size,
            seed: spec.seed,
            started_unix_ms: spec.submitted_unix_ms,
            finished_unix_ms: run.ended.unwrap_or_default(),
            problems: run.problems(),
            notes: spec.notes.clone(),
            ..RunInfo::default()
        };
        let measurements = Vec::with_capacity(self.measurements.values().map(Vec::len).sum());
        let mut data = RunData { info, cases: Vec::new(), measurements };
        for (index, target) in run.targets.iter().enumerate() {
            for (number, lane) in target.lanes.iter().enumerate() {
                let (platform, first_case) = (data.info.platforms.len(), data.cases.len());
                let (model, partition) =
                    (lane.platform.model.clone(), lane.platform.partition.clone());
                data.info.platforms.push(PlatformInfo {
                    platform: Platform { arch: target.arch.clone(), model, partition },
                    share: run.share(index),
                    toolchain: target.toolchain.clone().unwrap_or_default(),
                    base_artifact: target.artifact(Side::Base).to_owned(),
                    head_artifact: target.artifact(Side::Head).to_owned(),
                });
                data.cases.extend(target.cases.iter().map(|case| {
                    let listed =
                        case.head.clone().or_else(|| case.base.clone()).unwrap_or_default();
                    PlannedCase {
                        case: listed.case,
                        platform,
                        parameters: listed.parameters,
                        in_base: case.base.is_some(),
                        in_head: case.head.is_some(),
                        policy: policy(case),
                    }
                }));
                let measured = self.measurements.remove(&(index, number)).unwrap_or_default();
                data.measurements.extend(
                    measured.into_iter().map(|m| Measurement { case: first_case + m.case, ..m }),
                );
            }
        }
        data
    }
}
