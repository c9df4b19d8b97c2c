//! The rows of the tuning table that an artifact's listing offers.

use std::collections::{BTreeMap, BTreeSet};

use primfleet_model::tuning::Settings;
use primfleet_proto::ListedCase;
use regex::Regex;

/// The configurations that compete for one row.
pub struct Grid {
    pub family: String,
    pub types: String,
    /// The default cases that the row configures.
    pub inputs: Vec<String>,
    /// The default, whose configuration is empty, and then the grid.
    pub candidates: Vec<Candidate>,
}

pub struct Candidate {
    pub config: Settings,
    /// Its case for each input. Empty if the listing lacks one of them.
    pub cases: Vec<String>,
}

/// Every row with a default case that `filter` matches, with all of its inputs.
pub fn rows(listing: &[ListedCase], filter: &Regex) -> Vec<Grid> {
    type CasesByInput<'a> = BTreeMap<&'a String, &'a String>;
    let mut rows: BTreeMap<_, BTreeMap<&Settings, CasesByInput>> = BTreeMap::new();
    for listed in listing {
        if let Some(candidate) = &listed.candidate {
            let row = rows.entry((&candidate.family, &candidate.types)).or_default();
            row.entry(&candidate.config).or_default().insert(&candidate.default_case, &listed.case);
        }
    }
    let grids = rows.into_iter().filter_map(|((family, types), configs)| {
        let inputs: BTreeSet<_> = configs.values().flat_map(BTreeMap::keys).copied().collect();
        inputs.iter().find(|input| filter.is_match(input))?;
        let inputs: Vec<String> = inputs.into_iter().cloned().collect();
        let mut candidates = vec![Candidate { config: Settings::new(), cases: inputs.clone() }];
        candidates.extend(configs.into_iter().map(|(config, cases)| {
            let whole = cases.len() == inputs.len();
            let cases = cases.into_values().filter(|_| whole).cloned().collect();
            Candidate { config: config.clone(), cases }
        }));
        Some(Grid { family: family.clone(), types: types.clone(), inputs, candidates })
    });
    grids.collect()
}
