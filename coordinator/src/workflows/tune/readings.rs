//! What a stage's run says of each case, over all the platforms of an architecture.

use std::collections::{BTreeMap, HashMap};

use primfleet_analysis::model::{Platform, RunData};
use primfleet_model::{Side, Status, tuning::CandidateStatus};

use super::search::Exclusion;

/// By side and head's case id.
pub struct Readings<'a> {
    /// For each round, the logarithm of the time on each platform.
    times: HashMap<(Side, &'a str), BTreeMap<u32, Vec<f64>>>,
    exclusions: HashMap<(Side, &'a str), Exclusion>,
    platforms: usize,
}

impl<'a> Readings<'a> {
    /// The table has one row for all of an architecture's `platforms`, so their times are pooled. One
    /// that joined the fleet since is left out, or it would move some scores and not others.
    pub fn of(data: &'a RunData, platforms: &[Platform]) -> Readings<'a> {
        let mut readings = Readings {
            times: HashMap::new(),
            exclusions: HashMap::new(),
            platforms: platforms.len(),
        };
        for measured in &data.measurements {
            let key = (measured.side, data.cases[measured.case].case.as_str());
            let kind = match measured.result.status {
                // A wrong result that does not repeat may be a race in the kernel.
                Status::Wrong => CandidateStatus::Wrong,
                _ if measured.discarded.is_some() => continue,
                Status::Unsupported => CandidateStatus::Unsupported,
                Status::Ok => {
                    let pooled = platforms.contains(data.platform_of(measured.case));
                    let time = measured.time_ns().filter(|_| pooled).map(f64::ln);
                    let rounds = readings.times.entry(key).or_default();
                    rounds.entry(measured.round).or_default().extend(time);
                    continue;
                }
                _ => CandidateStatus::Failed,
            };
            if readings.exclusions.get(&key).is_none_or(|earlier| earlier.kind < kind) {
                let message =
                    format!("{:.300}", measured.result.message.lines().next().unwrap_or_default());
                readings.exclusions.insert(key, Exclusion { kind, message });
            }
        }
        readings
    }

    pub fn exclusion(&self, side: Side, case: &'a str) -> Option<&Exclusion> {
        self.exclusions.get(&(side, case))
    }

    /// The mean logarithm of the cases' times in one round, if every platform has them all.
    pub fn score(&self, side: Side, cases: &'a [String], round: u32) -> Option<f64> {
        let mut sum = 0.0;
        for case in cases {
            let times = self.times.get(&(side, case.as_str()))?.get(&round)?;
            sum += Some(times).filter(|times| times.len() == self.platforms)?.iter().sum::<f64>();
        }
        Some(sum / (cases.len() * self.platforms) as f64)
    }
}
