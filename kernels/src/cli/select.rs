//! Choosing cases.

use std::{
    collections::{HashMap, HashSet},
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use regex::Regex;

use crate::{families, family::Case};

#[derive(Args)]
pub struct Selection {
    /// Only the cases whose id contains a match of this regular expression
    #[arg(long, value_name = "REGEX", value_parser = parse_filter)]
    filter: Option<Regex>,
    /// Exactly the cases in this file, one id a line, in its order; other choices are ignored
    #[arg(long, value_name = "FILE")]
    cases: Option<PathBuf>,
    /// Only the types for which rocPRIM tunes each family
    #[arg(long)]
    tuned_only: bool,
    /// The cases of the tuning grids, in place of the default ones
    #[arg(long)]
    pub grid: bool,
    /// Only enough of the chosen cases to have each value of each parameter once in every family
    #[arg(long)]
    cover: bool,
}

impl Selection {
    pub fn cases(&self) -> Result<Vec<Case>> {
        let mut cases = families::cases();
        if let Some(path) = &self.cases {
            return named_in(path, cases);
        }
        cases.retain(|case| case.tuned_type || !self.tuned_only);
        if self.grid {
            cases = cases.iter().flat_map(Case::grid_cases).collect();
            cases.sort_by_cached_key(Case::id);
        }
        if let Some(filter) = &self.filter {
            cases.retain(|case| filter.is_match(&case.id()));
            ensure!(!cases.is_empty(), "no case matches `{filter}`; `kernels list` shows them all");
        }
        Ok(if self.cover { cover(cases) } else { cases })
    }
}

fn named_in(path: &Path, defaults: Vec<Case>) -> Result<Vec<Case>> {
    let name = path.display();
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {name}"))?;
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let ids: Vec<_> = (1..).zip(lines).filter(|(_, id)| !id.is_empty()).collect();
    ensure!(!ids.is_empty(), "{name} names no case");

    let by_id = |case: Case| (case.id(), case);
    let mut known: HashMap<_, _> = defaults.into_iter().map(by_id).collect();
    if ids.iter().any(|(_, id)| !known.contains_key(*id)) {
        let grids: Vec<_> = known.values().flat_map(Case::grid_cases).collect();
        known.extend(grids.into_iter().map(by_id));
    }
    let find = |(line, id)| {
        known
            .get(id)
            .cloned()
            .with_context(|| format!("{name}, line {line}: there is no case `{id}`"))
    };
    ids.into_iter().map(find).collect()
}

/// Repeatedly takes the case that brings the most parameter values not yet had in its family.
fn cover(cases: Vec<Case>) -> Vec<Case> {
    let values = |case: &Case| {
        Vec::from_iter(case.listed().parameters.into_iter().map(|value| (case.family, value)))
    };
    let cases: Vec<_> = cases.into_iter().map(|case| (values(&case), case)).collect();
    let (mut had, mut chosen) = (HashSet::new(), Vec::new());
    loop {
        let gain = |values: &[_]| values.iter().filter(|value| !had.contains(value)).count();
        match cases.iter().max_by_key(|(values, _)| gain(values)) {
            Some((values, case)) if gain(values) > 0 => {
                had.extend(values);
                chosen.push(case.clone());
            }
            _ => break,
        }
    }
    chosen.sort_by_cached_key(Case::id);
    chosen
}

/// A pasted id holds `{ `, which no regular expression can mean as a repetition.
fn parse_filter(text: &str) -> Result<Regex, regex::Error> {
    Regex::new(text).or_else(|error| Regex::new(&text.replace("{ ", r"\{ ")).map_err(|_| error))
}
