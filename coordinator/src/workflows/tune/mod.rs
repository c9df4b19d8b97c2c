//! Tuning: each architecture's grids are searched in stages, and each stage is an ordinary run.
//! `docs/tuning.md` describes the method.

mod readings;
mod row;
mod search;
mod selection;
#[cfg(test)]
mod simulation;
mod stages;
pub mod table;

use anyhow::{Result, bail};
use futures::future::join_all;
use primfleet_model::{
    ExitStatus, Origin,
    tuning::{TuneReport, TuneStage},
};
use primfleet_proto::journal::Spec;
use primfleet_suites::Harness;
use tokio::sync::mpsc;

use self::stages::Stages;
use crate::{
    engine::{Runs, Scope},
    error::RequestError,
};

pub const MOST_EXHAUSTIVE_ROUNDS: u32 = 100;
const NOTE: &str = "This run is a stage of a tuning.";

#[derive(Clone)]
pub struct Tuner(pub Runs);

impl Tuner {
    /// Tunes the architectures side by side, and sends each stage to `started`. It stops once nobody
    /// receives them. With `rounds` above 0, every configuration gets that many on every input.
    pub async fn run(
        &self,
        scope: Scope,
        rounds: u32,
        started: mpsc::Sender<TuneStage>,
    ) -> Result<TuneReport> {
        if rounds > MOST_EXHAUSTIVE_ROUNDS {
            let limit = format!("a search has at most {MOST_EXHAUSTIVE_ROUNDS} rounds");
            bail!(RequestError::BadInput(limit));
        }
        let harness = self.0.suite(&scope.suite)?.0.harness;
        if harness != Harness::Native {
            let cause =
                format!("only a native runner lists a tuning grid, and {harness} is not one");
            bail!(RequestError::BadInput(cause));
        }
        let spec = self.0.spec(Scope { base: scope.commit.clone(), ..scope }).await?;
        let spec = Spec {
            base_commit: String::new(),
            grid: true,
            gate: None,
            metrics: Vec::new(),
            budget_ms: Some(0),
            origin: Origin::Tune.into(),
            background: true,
            notes: vec![NOTE.into()],
            ..spec
        };

        let tunings = spec.archs.iter().map(|arch| {
            let spec = Spec { archs: vec![arch.clone()], ..spec.clone() };
            Stages::new(&self.0, spec, &started).tune(Some(rounds).filter(|&rounds| rounds > 0))
        });
        let parts = join_all(tunings).await;
        // Architectures can list different cases, so a filter is wrong only if it matches on none.
        let matched = parts.iter().any(|part| !part.rows.is_empty());
        let mut report = TuneReport { commit: spec.head_commit, ..TuneReport::default() };
        for part in
            parts.into_iter().filter(|part| !(matched && part.exit_status == ExitStatus::BadInput))
        {
            report.rows.extend(part.rows);
            report.stages.extend(part.stages);
            report.problems.extend(part.problems);
            report.exit_status = report.exit_status.max(part.exit_status);
        }
        Ok(report)
    }
}
