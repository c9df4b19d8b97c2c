//! A row's selection in terms of cases: what to run for it, what that showed, and how to say so.

use anyhow::{Context, Result};
use primfleet_model::{
    ExitStatus, Policy, Side,
    rule::Pair,
    tuning::{CandidateStatus, RowOutcome, Standing, TunedRow},
};
use primfleet_proto::journal::CasePair;

use super::{
    readings::Readings,
    search::{Cell, DEFAULT, Exclusion, Search},
    selection::{Decision, Selection, Step},
};
use crate::engine::grid::Grid;

const UNMEASURED: &str = "a device model left the fleet during the tuning";

pub struct Row {
    grid: Grid,
    selection: Selection,
}

impl Row {
    pub fn new(grid: Grid, policy: Policy, exhaustive: bool) -> Row {
        let mut search = Search::new(grid.candidates.len(), grid.inputs.len(), exhaustive);
        for candidate in (0..grid.candidates.len()).filter(|&e| grid.candidates[e].cases.is_empty())
        {
            let message = "it is not listed for every input".into();
            search.exclude(candidate, Exclusion { kind: CandidateStatus::Unsupported, message });
        }
        Row { grid, selection: Selection::new(search, policy) }
    }

    /// The step that precedes [`Row::next`].
    pub fn first(&self) -> Step {
        let cells = (0..self.grid.inputs.len()).map(|input| Cell { candidate: DEFAULT, input });
        Step::Measure(cells.collect())
    }

    pub fn next(&self) -> Step {
        self.selection.next()
    }

    pub fn cases(&self, step: &Step) -> Vec<CasePair> {
        let Grid { inputs, candidates, .. } = &self.grid;
        let pair = |base: &str, head: &str| CasePair { base: base.into(), head: head.into() };
        match step {
            Step::Measure(cells) => {
                cells.iter().map(|at| pair("", &candidates[at.candidate].cases[at.input])).collect()
            }
            Step::Confirm { candidate, .. } => {
                inputs.iter().zip(&candidates[*candidate].cases).map(|(b, h)| pair(b, h)).collect()
            }
            Step::Done(_) => Vec::new(),
        }
    }

    /// Takes in the run of `rounds` rounds that carried `step` out.
    pub fn learn(&mut self, step: &Step, rounds: u32, readings: &Readings) -> Result<()> {
        let (candidates, search) = (&self.grid.candidates, &mut self.selection.search);
        match *step {
            Step::Measure(ref cells) => {
                for &cell in cells {
                    let case = &candidates[cell.candidate].cases[cell.input..=cell.input];
                    if let Some(exclusion) = readings.exclusion(Side::Head, &case[0]) {
                        search.exclude(cell.candidate, exclusion.clone());
                        continue;
                    }
                    for round in 0..rounds {
                        let time = readings.score(Side::Head, case, round).context(UNMEASURED)?;
                        search.record(cell, time);
                    }
                }
            }
            Step::Confirm { candidate, .. } => {
                let cases = &candidates[candidate].cases;
                for (side, ran) in [(Side::Base, DEFAULT), (Side::Head, candidate)] {
                    let exclusions = cases.iter().filter_map(|case| readings.exclusion(side, case));
                    exclusions.for_each(|exclusion| search.exclude(ran, exclusion.clone()));
                }
                if search.exclusion(DEFAULT).or(search.exclusion(candidate)).is_none() {
                    let pairs = (0..rounds).map(|round| {
                        let score = |side| readings.score(side, cases, round).map(f64::exp);
                        Some(Pair { base_ns: score(Side::Base)?, head_ns: score(Side::Head)? })
                    });
                    let pairs: Vec<Pair> = pairs.collect::<Option<_>>().context(UNMEASURED)?;
                    self.selection.confirm(candidate, &pairs);
                }
            }
            Step::Done(_) => {}
        }
        Ok(())
    }

    /// The row as it stands, and the exit status that it calls for.
    pub fn report(&self, arch: &str) -> (TunedRow, ExitStatus) {
        let (outcome, reason, look, exit_status) = match self.next() {
            Step::Done(Decision::Tuned(look)) => (
                RowOutcome::Tuned,
                "faster than the default".into(),
                Some(look),
                ExitStatus::Passed,
            ),
            Step::Done(Decision::Tie(None)) => (
                RowOutcome::Kept,
                "nothing is clearly ahead of the default".into(),
                None,
                ExitStatus::Passed,
            ),
            Step::Done(Decision::Tie(look)) => (
                RowOutcome::Kept,
                "fresh rounds did not confirm the lead".into(),
                look,
                ExitStatus::Passed,
            ),
            Step::Done(Decision::NoChallenger) => (
                RowOutcome::Kept,
                "no configuration of the grid both fits and works".into(),
                None,
                ExitStatus::Passed,
            ),
            Step::Done(Decision::NoDefault(exclusion)) => {
                let reason =
                    format!("the default ends as `{}`: {}", exclusion.kind, exclusion.message);
                let reason = reason.trim_end_matches([':', ' ']).to_owned();
                let exit_status = if exclusion.kind == CandidateStatus::Unsupported {
                    ExitStatus::Incomplete
                } else {
                    ExitStatus::Failed
                };
                (RowOutcome::Undecided, reason, None, exit_status)
            }
            _ => (
                RowOutcome::Undecided,
                "the tuning was cut short".into(),
                None,
                ExitStatus::Incomplete,
            ),
        };
        let winner = self.selection.search.winner().map(|winner| &self.grid.candidates[winner]);
        let (change_low, change_high) = look.and_then(|look| look.timing.interval).unzip();
        let row = TunedRow {
            arch: arch.to_owned(),
            family: self.grid.family.clone(),
            types: self.grid.types.clone(),
            outcome,
            reason,
            config: winner.map(|winner| winner.config.clone()).unwrap_or_default(),
            change: look.and_then(|look| look.timing.change),
            change_low,
            change_high,
            rounds: look.map_or(0, |look| look.rounds),
            inputs: self.grid.inputs.clone(),
            standings: (0..self.grid.candidates.len()).map(|e| self.standing(e)).collect(),
        };
        (row, exit_status)
    }

    fn standing(&self, candidate: usize) -> Standing {
        let search = &self.selection.search;
        let (exclusion, score) = (search.exclusion(candidate), search.score(candidate));
        let status =
            if score.is_some() { CandidateStatus::Scored } else { CandidateStatus::Dropped };
        Standing {
            config: self.grid.candidates[candidate].config.clone(),
            status: exclusion.map_or(status, |exclusion| exclusion.kind),
            message: exclusion.map(|exclusion| exclusion.message.clone()).unwrap_or_default(),
            score_ns: score.map(f64::exp),
            inputs_measured: search.inputs_measured(candidate) as u32,
        }
    }
}
