//! The runs that tune one architecture. Its rows share them, since starting a process is slow.

use std::collections::HashMap;

use anyhow::{Context, Result};
use primfleet_analysis::model::RunData;
use primfleet_model::{
    Platform, Problem, ProblemKind,
    tuning::{Purpose, TuneReport, TuneStage},
};
use primfleet_proto::journal::Spec;
use tokio::sync::mpsc;

use super::{readings::Readings, row::Row, selection::Step};
use crate::engine::{Runs, compile_filter, grid};

const NO_GRID: &str = "the filter matches no case that has a tuning grid";

pub struct Stages<'a> {
    runs: &'a Runs,
    /// The first stage, which the others are made from.
    spec: Spec,
    started: &'a mpsc::Sender<TuneStage>,
    rows: Vec<Row>,
    report: TuneReport,
}

impl<'a> Stages<'a> {
    pub fn new(runs: &'a Runs, spec: Spec, started: &'a mpsc::Sender<TuneStage>) -> Self {
        Stages { runs, spec, started, rows: Vec::new(), report: TuneReport::default() }
    }

    /// Rows that were decided before a failure still stand.
    pub async fn tune(mut self, exhaustive_rounds: Option<u32>) -> TuneReport {
        if let Err(error) = self.select(exhaustive_rounds).await {
            self.add_problem(Problem::new(
                ProblemKind::Incomplete,
                &self.spec.archs[0],
                format!("{error:#}"),
            ));
        }
        for row in &self.rows {
            let (row, exit_status) = row.report(&self.spec.archs[0]);
            self.report.rows.push(row);
            self.report.exit_status = self.report.exit_status.max(exit_status);
        }
        self.report
    }

    async fn select(&mut self, exhaustive_rounds: Option<u32>) -> Result<()> {
        let first = Spec { fixed_rounds: 1, ..self.spec.clone() };
        let Some(defaults) = self.run(Purpose::Default, first).await? else { return Ok(()) };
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
            let purpose = if paired { Purpose::Confirm } else { Purpose::Search };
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
        let listing = self.runs.read(move |store| store.listing(&artifact)).await?;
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
    async fn run(&mut self, purpose: Purpose, spec: Spec) -> Result<Option<RunData>> {
        let run = self.runs.submit(spec).await?;
        let stage =
            TuneStage { arch: self.spec.archs[0].clone(), run, purpose, ..TuneStage::default() };
        let ended = async {
            self.started.send(stage.clone()).await?;
            tokio::select! {
                outcome = self.runs.outcome_with_times(run) => outcome,
                () = self.started.closed() => anyhow::bail!("the client has gone"),
            }
        };
        let outcome = ended.await;
        if outcome.is_err() {
            self.runs.cancel(run).await?;
        }
        let data = outcome?.data;
        self.report.stages.push(TuneStage {
            measurements: data.measurements.len() as u64,
            device_seconds: self.runs.status(run).await?.device_seconds,
            ..stage
        });
        for mut problem in data.info.problems.iter().cloned() {
            if problem.kind == ProblemKind::BadInput {
                problem.message = NO_GRID.into();
            }
            self.add_problem(problem);
        }
        Ok(data.info.problems.is_empty().then_some(data))
    }

    fn add_problem(&mut self, problem: Problem) {
        self.report.exit_status = self.report.exit_status.max(problem.exit_status(&[]));
        self.report.problems.push(problem);
    }
}
