//! Following a case whose id has changed.

use std::collections::{HashMap, HashSet};

use regex::Regex;
use serde::{Deserialize, Serialize};

/// A regular expression and its replacement, applied to older ids.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rename {
    pub from: String,
    pub to: String,
}

/// A suite's renames, oldest first.
#[derive(Clone, Debug, Default)]
pub struct Renames(Vec<(Regex, String)>);

impl Renames {
    pub fn new(renames: &[Rename]) -> Result<Renames, regex::Error> {
        let compiled = renames.iter().map(|it| Ok((Regex::new(&it.from)?, it.to.clone())));
        compiled.collect::<Result<_, _>>().map(Renames)
    }

    /// The ids that `id` may have had later, oldest first. Nothing says which renames an id has
    /// been through already, so the chain is followed from each of them.
    pub fn later_ids(&self, id: &str) -> Vec<String> {
        let mut later = Vec::new();
        for first in (0..self.0.len()).filter(|&first| self.0[first].0.is_match(id)) {
            let mut current = id.to_owned();
            for (from, to) in &self.0[first..] {
                current = from.replace_all(&current, to).into_owned();
                if current != id && !later.contains(&current) {
                    later.push(current.clone());
                }
            }
        }
        later
    }

    /// For each of `newer` that a case of `older` was renamed to, that case.
    ///
    /// An id that is in both lists is never renamed, and two cases never become one.
    pub fn pairs<'a>(&self, older: &[&'a str], newer: &[&'a str]) -> HashMap<&'a str, &'a str> {
        let [in_older, in_newer] =
            [older, newer].map(|ids| HashSet::<&str>::from_iter(ids.iter().copied()));
        let mut claims: HashMap<&str, Vec<&str>> = HashMap::new();
        for &old in in_older.difference(&in_newer) {
            let later = self.later_ids(old);
            let mut new = later.iter().filter_map(|id| in_newer.get(id.as_str()).copied());
            if let Some(new) = new.find(|id| !in_older.contains(id)) {
                claims.entry(new).or_default().push(old);
            }
        }
        claims
            .into_iter()
            .filter(|(_, old)| old.len() == 1)
            .map(|(new, old)| (new, old[0]))
            .collect()
    }
}

/// Finds the cases of one commit by the ids that they have at another, earlier or later.
pub struct CaseIndex<'a> {
    renames: &'a Renames,
    ids: HashSet<&'a str>,
    by_later_id: HashMap<String, Vec<&'a str>>,
}

impl<'a> CaseIndex<'a> {
    pub fn new(renames: &'a Renames, ids: impl IntoIterator<Item = &'a str>) -> CaseIndex<'a> {
        let ids: HashSet<&str> = ids.into_iter().collect();
        let mut by_later_id: HashMap<String, Vec<&str>> = HashMap::new();
        for &id in &ids {
            for later in renames.later_ids(id) {
                by_later_id.entry(later).or_default().push(id);
            }
        }
        CaseIndex { renames, ids, by_later_id }
    }

    pub fn find(&self, id: &str) -> Option<&'a str> {
        let known = |id: &str| self.ids.get(id).copied();
        let renamed_since = || self.renames.later_ids(id).iter().find_map(|later| known(later));
        let not_yet_renamed = || match self.by_later_id.get(id)?[..] {
            [only] => Some(only),
            _ => None,
        };
        known(id).or_else(renamed_since).or_else(not_yet_renamed)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::hash_set, prelude::*, test_runner::RngSeed};

    use super::*;

    fn renames(rules: &[(&str, &str)]) -> Renames {
        let rules = rules.iter().map(|&(from, to)| Rename { from: from.into(), to: to.into() });
        Renames::new(&rules.collect::<Vec<_>>()).unwrap()
    }

    #[test]
    fn a_new_name_that_holds_the_old_one_is_not_renamed_twice() {
        let renames = renames(&[("scan", "scan_v2"), ("scan_v2", "prefix_sum")]);
        let pairs = |older, newer| Vec::from_iter(renames.pairs(&[older], &[newer]));
        assert_eq!(pairs("scan/1", "scan_v2/1"), [("scan_v2/1", "scan/1")]);
        assert_eq!(pairs("scan/1", "prefix_sum/1"), [("prefix_sum/1", "scan/1")]);
        assert_eq!(pairs("scan_v2/1", "prefix_sum/1"), [("prefix_sum/1", "scan_v2/1")]);
        assert_eq!(pairs("scan_v2/1", "scan_v2/1"), []);
    }

    #[test]
    fn a_case_is_found_by_an_earlier_or_a_later_id() {
        let renames = renames(&[("^b", "c"), ("^x(.)", "y$1")]);
        let index = CaseIndex::new(&renames, ["c1", "x2"]);
        assert_eq!(
            ["b1", "y2", "x2", "z"].map(|id| index.find(id)),
            [Some("c1"), Some("x2"), Some("x2"), None]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn renaming_never_joins_two_cases(older in hash_set("[abc]{1,2}", 0..8), newer in hash_set("[abc]{1,2}", 0..8)) {
            let [older, newer] = [&older, &newer].map(|ids| Vec::from_iter(ids.iter().map(String::as_str)));
            let pairs = renames(&[("a", "b"), ("bb", "c")]).pairs(&older, &newer);
            prop_assert_eq!(pairs.values().collect::<HashSet<_>>().len(), pairs.len());
            prop_assert!(pairs.iter().all(|(new, old)| !older.contains(new) && !newer.contains(old)));
        }
    }
}
