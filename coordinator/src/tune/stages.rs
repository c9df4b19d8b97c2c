//! The runs that tune one architecture. Its rows share them, since starting a process is dear.

use std::collections::HashMap;

use anyhow::{Context, Result};
use primfleet_analysis::model::{Platform, ProblemKind, RunData};
use primfleet_proto::{
    Built, RunProblem, TuneEvent, TuneReport, TuneStage, journal::Spec, tune_event::Event,
};

use super::{contest::Step, graver, grid, readings::Readings, row::Row};
use crate::{coordinator::Coordinator, service::Sink, submission::compile_filter};

const NO_GRID: &str = "the filter matches no case that has a tuning grid";

pub struct Stages<'a> {
    coordinator: &'a Coordinator,
    /// The first stage, which the others are made from.
    spec: Spec,
    sink: &'a Sink<TuneEvent>,
    rows: Vec<Row>,
    report: TuneReport,
}

impl<'a> Stages<'a> {
    pub fn new(coordinator: &'a Coordinator, spec: Spec, sink: &'a Sink<TuneEvent>) -> Self {
        Stages { coordinator, spec, sink, rows: Vec::new(), report: TuneReport::default() }
    }

    /// Rows that were decided before a failure still stand.
    pub async fn tune(mut self, exhaustive_rounds: Option<u32>) -> TuneReport {
        if let Err(error) = self.contest(exhaustive_rounds).await {
            self.complain(3, format!("{error:#}"), String::new());
        }
        for row in &self.rows {
            let (row, exit_status) = row.report(&self.spec.archs[0]);
            self.report.rows.push(row);
            self.report.exit_status = graver(self.report.exit_status, exit_status.into());
        }
        self.report
    }

    async fn contest(&mut self, exhaustive_rounds: Option<u32>) -> Result<()> {
        let first = Spec { fixed_rounds: 1, ..self.spec.clone() };
        let Some(defaults) = self.run("default", first).await? else { return Ok(()) };
        let platforms: Vec<Platform> =
            defaults.info.platforms.iter().map(|info| info.platform.clone()).collect();
        self.rows = self.enter(&defaults, &platforms, exhaustive_rounds.is_some()).await?;

        loop {
            // The search ends for every row before any is confirmed, so that they share that too.
            let steps = self.rows.iter().map(Row::next).enumerate();
            let mut due: Vec<_> = steps
                .filter_map(|(row, step)| match step {
                    Step::Measure(_) => Some(((false, exhaustive_rounds.unwrap_or(1)), row, step)),
                    Step::Confirm { rounds, .. } => Some(((true, rounds), row, step)),
                    Step::Done(_) => None,
                })
                .collect();
            let Some((paired, rounds)) = due.iter().map(|(kind, ..)| *kind).min() else {
                return Ok(());
            };
            due.retain(|(kind, ..)| *kind == (paired, rounds));
            let spec = Spec {
                base_commit: if paired { self.spec.head_commit.clone() } else { String::new() },
                cases: due.iter().flat_map(|(_, row, step)| self.rows[*row].cases(step)).collect(),
                fixed_rounds: rounds,
                ..self.spec.clone()
            };
            let purpose = if paired { "confirm" } else { "search" };
            let Some(data) = self.run(purpose, spec).await? else { return Ok(()) };
            let readings = Readings::of(&data, &platforms);
            for (_, row, step) in due {
                self.rows[row].learn(&step, rounds, &readings)?;
            }
        }
    }

    /// The rows of the artifact that the first stage ran, with their defaults measured.
    async fn enter(
        &self,
        defaults: &RunData,
        platforms: &[Platform],
        exhaustive: bool,
    ) -> Result<Vec<Row>> {
        let artifact = defaults.info.platforms[0].head_artifact.clone();
        let builds = self.coordinator.dispatcher.call(move |core| {
            core.store()
                .messages::<Built>("SELECT built FROM builds WHERE artifact = ?", [artifact])
        });
        // An ordinary run's build can have the same hash, and lists no grid.
        let listing = builds.await?.into_iter().map(|built| built.cases).max_by_key(Vec::len);
        let listing = listing.context("the artifact is no longer stored")?;
        let policies: HashMap<_, _> = defaults.cases.iter().map(|c| (&c.case, c.policy)).collect();
        let readings = Readings::of(defaults, platforms);
        let grids = grid::rows(&listing, &compile_filter(&self.spec.filter)?);
        let rows = grids.into_iter().map(|grid| {
            if let Some(input) = grid.inputs.iter().find(|input| !policies.contains_key(input)) {
                anyhow::bail!("the grid names the default case `{input}`, which is not listed");
            }
            let policy = policies[&grid.inputs[0]];
            let mut row = Row::new(grid, policy, exhaustive);
            row.learn(&row.first(), 1, &readings)?;
            Ok(row)
        });
        rows.collect()
    }

    /// Carries a stage out. If it is not whole, the report says why and there is no data.
    async fn run(&mut self, purpose: &str, mut spec: Spec) -> Result<Option<RunData>> {
        let dispatcher = &self.coordinator.dispatcher;
        let submitted = dispatcher.call(move |core| {
            let allowed = spec.deadline_unix_ms - spec.submitted_unix_ms;
            spec.submitted_unix_ms = core.scheduler.now();
            spec.deadline_unix_ms = spec.submitted_unix_ms.saturating_add(allowed);
            core.submit(spec)
        });
        let run = submitted.await?;
        let (arch, purpose) = (self.spec.archs[0].clone(), purpose.to_owned());
        let stage = TuneStage { arch, run: run.to_string(), purpose, ..TuneStage::default() };
        let ended = async {
            self.sink.send(TuneEvent { event: Some(Event::Stage(stage.clone())) }).await?;
            tokio::select! {
                outcome = self.coordinator.outcome(run) => outcome,
                () = self.sink.closed() => anyhow::bail!("the client has gone"),
            }
        };
        let outcome = ended.await;
        if outcome.is_err() {
            let cancel = dispatcher.call(move |core| {
                core.scheduler.cancel(run);
                Ok(())
            });
            cancel.await?;
        }
        let data = outcome?.data;
        self.report.stages.push(TuneStage {
            measurements: data.measurements.len() as u64,
            device_seconds: self.coordinator.status(run).await?.device_seconds,
            ..stage
        });
        for problem in data.info.problems.iter().cloned() {
            match problem.kind {
                ProblemKind::BadInput => self.complain(2, NO_GRID.into(), problem.log),
                ProblemKind::HeadDoesNotBuild => self.complain(1, problem.message, problem.log),
                _ => self.complain(3, problem.message, problem.log),
            }
        }
        Ok(data.info.problems.is_empty().then_some(data))
    }

    fn complain(&mut self, exit_status: u32, message: String, log: String) {
        self.report.problems.push(RunProblem { arch: self.spec.archs[0].clone(), message, log });
        self.report.exit_status = graver(self.report.exit_status, exit_status);
    }
}
