//! The rows of the tuning table that an artifact's listing offers.

use std::collections::{BTreeMap, BTreeSet};

use primfleet_proto::ListedCase;
use regex::Regex;

/// Settings, each with a TOML literal.
pub type Config = BTreeMap<String, String>;

/// The configurations that compete for one row.
pub struct Grid {
    pub family: String,
    pub types: String,
    /// The default cases that the row configures.
    pub inputs: Vec<String>,
    /// The default, whose configuration is empty, and then the grid.
    pub entrants: Vec<Entrant>,
}

pub struct Entrant {
    pub config: Config,
    /// Its case for each input. Empty if the listing lacks one of them.
    pub cases: Vec<String>,
}

/// Every row with a default case that `filter` matches, with all of its inputs.
pub fn rows(listing: &[ListedCase], filter: &Regex) -> Vec<Grid> {
    type CasesByInput<'a> = BTreeMap<&'a String, &'a String>;
    let mut rows: BTreeMap<_, BTreeMap<&Config, CasesByInput>> = BTreeMap::new();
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
        let mut entrants = vec![Entrant { config: Config::new(), cases: inputs.clone() }];
        entrants.extend(configs.into_iter().map(|(config, cases)| {
            let whole = cases.len() == inputs.len();
            let cases = cases.into_values().filter(|_| whole).cloned().collect();
            Entrant { config: config.clone(), cases }
        }));
        Some(Grid { family: family.clone(), types: types.clone(), inputs, entrants })
    });
    grids.collect()
}
