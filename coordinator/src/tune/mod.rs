//! Tuning: each architecture's grids are raced in stages, and each stage is an ordinary run.
//! `docs/tuning.md` describes the method.

mod contest;
pub mod grid;
mod race;
mod readings;
mod row;
#[cfg(test)]
mod simulation;
mod stages;
pub mod table;

use std::sync::Arc;

use anyhow::{Result, bail};
use futures::future::join_all;
use primfleet_proto::{
    SubmitRequest, TuneEvent, TuneReport, TuneRequest,
    journal::{Origin, Spec},
};
use primfleet_suites::Harness;

use self::stages::Stages;
use crate::{coordinator::Coordinator, refusal::Refusal, service::Sink};

pub const MOST_EXHAUSTIVE_ROUNDS: u32 = 100;
const NOTE: &str = "This run is a stage of a tuning.";

impl Coordinator {
    /// Tunes the architectures side by side, and tells `sink` of each stage.
    pub async fn tune(
        self: Arc<Self>,
        request: TuneRequest,
        sink: &Sink<TuneEvent>,
    ) -> Result<TuneReport> {
        let (scope, rounds) = (request.scope.unwrap_or_default(), request.exhaustive_rounds);
        if rounds > MOST_EXHAUSTIVE_ROUNDS {
            let limit = format!("a search has at most {MOST_EXHAUSTIVE_ROUNDS} rounds");
            bail!(Refusal::BadInput(limit));
        }
        let harness = self.suite(&scope.suite)?.0.harness;
        if harness != Harness::Native {
            let cause =
                format!("only a native runner lists a tuning grid, and {harness} is not one");
            bail!(Refusal::BadInput(cause));
        }
        let spec = self.spec(SubmitRequest { base: scope.commit.clone(), ..scope }).await?;
        let spec = Spec {
            base_commit: String::new(),
            grid: true,
            origin: Origin::Tune.into(),
            background: true,
            notes: vec![NOTE.into()],
            ..spec
        };

        let tunings = spec.archs.iter().map(|arch| {
            let spec = Spec { archs: vec![arch.clone()], ..spec.clone() };
            Stages::new(&self, spec, sink).tune(Some(rounds).filter(|&rounds| rounds > 0))
        });
        let parts = join_all(tunings).await;
        // Architectures can list different cases, so a filter is wrong only if it matches on none.
        let matched = parts.iter().any(|part| !part.rows.is_empty());
        let mut report = TuneReport { commit: spec.head_commit, ..TuneReport::default() };
        for part in parts.into_iter().filter(|part| !(matched && part.exit_status == 2)) {
            report.rows.extend(part.rows);
            report.stages.extend(part.stages);
            report.problems.extend(part.problems);
            report.exit_status = graver(report.exit_status, part.exit_status);
        }
        Ok(report)
    }
}

/// The exit status that applies first.
fn graver(a: u32, b: u32) -> u32 {
    [2, 1, 3].into_iter().find(|status| [a, b].contains(status)).unwrap_or(0)
}
