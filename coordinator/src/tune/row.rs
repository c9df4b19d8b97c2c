//! A row's contest in terms of cases: what to run for it, what that showed, and how to say so.

use anyhow::{Context, Result};
use primfleet_analysis::{model::Policy, rule::Pair};
use primfleet_proto::{Side, Standing, TunedRow, journal::CasePair};

use super::{
    contest::{Contest, Decision, Step},
    grid::Grid,
    race::{Cell, DEFAULT, Fault, FaultKind, Race},
    readings::Readings,
};

const UNMEASURED: &str = "a device model left the fleet during the tuning";

pub struct Row {
    grid: Grid,
    contest: Contest,
}

impl Row {
    pub fn new(grid: Grid, policy: Policy, exhaustive: bool) -> Row {
        let mut race = Race::new(grid.entrants.len(), grid.inputs.len(), exhaustive);
        for entrant in (0..grid.entrants.len()).filter(|&e| grid.entrants[e].cases.is_empty()) {
            let message = "it is not listed for every input".into();
            race.exclude(entrant, Fault { kind: FaultKind::Unsupported, message });
        }
        Row { grid, contest: Contest::new(race, policy) }
    }

    /// The step that precedes [`Row::next`].
    pub fn first(&self) -> Step {
        let cells = (0..self.grid.inputs.len()).map(|input| Cell { entrant: DEFAULT, input });
        Step::Measure(cells.collect())
    }

    pub fn next(&self) -> Step {
        self.contest.next()
    }

    pub fn cases(&self, step: &Step) -> Vec<CasePair> {
        let Grid { inputs, entrants, .. } = &self.grid;
        let pair = |base: &str, head: &str| CasePair { base: base.into(), head: head.into() };
        match step {
            Step::Measure(cells) => {
                cells.iter().map(|at| pair("", &entrants[at.entrant].cases[at.input])).collect()
            }
            Step::Confirm { entrant, .. } => {
                inputs.iter().zip(&entrants[*entrant].cases).map(|(b, h)| pair(b, h)).collect()
            }
            Step::Done(_) => Vec::new(),
        }
    }

    /// Takes in the run of `rounds` rounds that carried `step` out.
    pub fn learn(&mut self, step: &Step, rounds: u32, readings: &Readings) -> Result<()> {
        let (entrants, race) = (&self.grid.entrants, &mut self.contest.race);
        match *step {
            Step::Measure(ref cells) => {
                for &cell in cells {
                    let case = &entrants[cell.entrant].cases[cell.input..=cell.input];
                    if let Some(fault) = readings.fault(Side::Head, &case[0]) {
                        race.exclude(cell.entrant, fault.clone());
                        continue;
                    }
                    for round in 0..rounds {
                        let time = readings.score(Side::Head, case, round).context(UNMEASURED)?;
                        race.record(cell, time);
                    }
                }
            }
            Step::Confirm { entrant, .. } => {
                let cases = &entrants[entrant].cases;
                for (side, ran) in [(Side::Base, DEFAULT), (Side::Head, entrant)] {
                    let faults = cases.iter().filter_map(|case| readings.fault(side, case));
                    faults.for_each(|fault| race.exclude(ran, fault.clone()));
                }
                if race.fault(DEFAULT).or(race.fault(entrant)).is_none() {
                    let pairs = (0..rounds).map(|round| {
                        let score = |side| readings.score(side, cases, round).map(f64::exp);
                        Some(Pair { base_ns: score(Side::Base)?, head_ns: score(Side::Head)? })
                    });
                    let pairs: Vec<Pair> = pairs.collect::<Option<_>>().context(UNMEASURED)?;
                    self.contest.confirm(entrant, &pairs);
                }
            }
            Step::Done(_) => {}
        }
        Ok(())
    }

    /// The row as it stands, and the exit status that it calls for.
    pub fn report(&self, arch: &str) -> (TunedRow, u8) {
        let (outcome, reason, look, exit_status) = match self.next() {
            Step::Done(Decision::Tuned(look)) => {
                ("tuned", "faster than the default".into(), Some(look), 0)
            }
            Step::Done(Decision::Tie(None)) => {
                ("kept", "nothing is clearly ahead of the default".into(), None, 0)
            }
            Step::Done(Decision::Tie(look)) => {
                ("kept", "fresh rounds did not confirm the lead".into(), look, 0)
            }
            Step::Done(Decision::NoChallenger) => {
                ("kept", "no configuration of the grid both fits and works".into(), None, 0)
            }
            Step::Done(Decision::NoDefault(fault)) => {
                let reason =
                    format!("the default ends as `{}`: {}", name(fault.kind), fault.message);
                let reason = reason.trim_end_matches([':', ' ']).to_owned();
                let exit_status = if fault.kind == FaultKind::Unsupported { 3 } else { 1 };
                ("undecided", reason, None, exit_status)
            }
            _ => ("undecided", "the tuning was cut short".into(), None, 3),
        };
        let winner = self.contest.race.winner().map(|winner| &self.grid.entrants[winner]);
        let (change_low, change_high) = look.and_then(|look| look.finding.interval).unzip();
        let row = TunedRow {
            arch: arch.to_owned(),
            family: self.grid.family.clone(),
            types: self.grid.types.clone(),
            outcome: outcome.into(),
            reason,
            config: winner.map(|winner| winner.config.clone()).unwrap_or_default(),
            change: look.and_then(|look| look.finding.change),
            change_low,
            change_high,
            rounds: look.map_or(0, |look| look.rounds),
            inputs: self.grid.inputs.clone(),
            standings: (0..self.grid.entrants.len()).map(|e| self.standing(e)).collect(),
        };
        (row, exit_status)
    }

    fn standing(&self, entrant: usize) -> Standing {
        let race = &self.contest.race;
        let (fault, score) = (race.fault(entrant), race.score(entrant));
        let status = if score.is_some() { "scored" } else { "dropped" };
        Standing {
            config: self.grid.entrants[entrant].config.clone(),
            status: fault.map_or(status, |fault| name(fault.kind)).into(),
            message: fault.map(|fault| fault.message.clone()).unwrap_or_default(),
            score_ns: score.map(f64::exp),
            inputs_measured: race.inputs_measured(entrant) as u32,
        }
    }
}

fn name(kind: FaultKind) -> &'static str {
    match kind {
        FaultKind::Unsupported => "unsupported",
        FaultKind::Failed => "failed",
        FaultKind::Wrong => "wrong",
    }
}
