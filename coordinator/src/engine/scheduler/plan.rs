//! Which cases a run measures.

use std::collections::{BTreeSet, HashMap, HashSet};

use primfleet_model::{CaseIndex, Policy};
use primfleet_proto::{
    ListedCase,
    journal::{PlannedCase, Spec},
};
use regex::{Regex, RegexSet};

use super::planned::Listed;
use crate::engine::grid;

/// The id of a case at base and at head. One that a side does not list means that it lacks the case.
type Ids<'a> = (&'a str, &'a str);

/// Matches the two listings by case id and by the suite's renames, in head's order, with removed
/// cases last.
pub fn select(
    spec: &Spec,
    base: &[Listed],
    head: &[Listed],
    policy: impl Fn(&str) -> Policy,
) -> Result<Vec<PlannedCase>, regex::Error> {
    let (in_base, in_head) = (by_id(base), by_id(head));
    let pairs: Vec<Ids> = if !spec.grid {
        comparisons(spec, base, head)?
    } else if spec.cases.is_empty() {
        let whole = Vec::from_iter(head.iter().map(Listed::whole));
        let rows = grid::rows(&whole, &Regex::new(&spec.filter)?);
        let inputs = rows.iter().flat_map(|row| &row.inputs);
        let listed = inputs.filter_map(|input| in_head.get_key_value(input.as_str()));
        listed.map(|(&id, _)| (id, id)).collect()
    } else {
        spec.cases.iter().map(|pair| (pair.base.as_str(), pair.head.as_str())).collect()
    };
    let mutes = RegexSet::new(spec.gate().mutes.iter().map(|mute| &mute.cases))?;
    let planned = pairs.into_iter().map(|(base_id, head_id)| {
        let Policy { resolution, smallest_effect, max_rounds } = policy(head_id);
        let (base_index, head_index) =
            (in_base.get(base_id).copied(), in_head.get(head_id).copied());
        let has_same_code = |(at_base, at_head): (u32, u32)| {
            let code = base[at_base as usize].whole().code;
            base_id == head_id && !code.is_empty() && code == head[at_head as usize].whole().code
        };
        PlannedCase {
            base_index,
            head_index,
            resolution,
            smallest_effect,
            max_rounds: Some(spec.fixed_rounds).filter(|&fixed| fixed > 0).or(max_rounds),
            muted: mutes.is_match(head_id) || mutes.is_match(base_id),
            same_code: spec.skips_same_code()
                && base_index.zip(head_index).is_some_and(has_same_code),
            ..PlannedCase::default()
        }
    });
    Ok(planned.filter(|case| case.base_index.is_some() || case.head_index.is_some()).collect())
}

/// The cases of a run that is no tuning: those that it names, or else those that its filter matches.
fn comparisons<'a>(
    spec: &Spec,
    base: &'a [Listed],
    head: &'a [Listed],
) -> Result<Vec<Ids<'a>>, regex::Error> {
    let [base, head] = [base, head].map(|listing| {
        let ordinary = listing.iter().filter(|listed| listed.whole().candidate.is_none());
        ordinary.map(|listed| &*listed.case).collect::<Vec<_>>()
    });
    let renames = spec.renames();
    let old_ids = renames.pairs(&base, &head);
    let mut all: Vec<Ids> = head.iter().map(|&id| (*old_ids.get(id).unwrap_or(&id), id)).collect();
    let kept: HashSet<&str> = all.iter().map(|&(base, _)| base).collect();
    all.extend(base.iter().filter(|&id| !kept.contains(id)).map(|&id| (id, id)));

    if spec.cases.is_empty() {
        let filter = Regex::new(&spec.filter)?;
        all.retain(|(base, head)| filter.is_match(head) || filter.is_match(base));
    } else {
        // A finding or a bisection knows a case by its id at some other commit.
        let index = CaseIndex::new(&renames, all.iter().map(|&(_, head)| head));
        let named: HashSet<&str> =
            spec.cases.iter().filter_map(|pair| index.find(&pair.head)).collect();
        all.retain(|(_, head)| named.contains(head));
    }
    Ok(all)
}

/// One case for each binary. Without a device, nothing can say which cases a binary has.
pub fn binaries(base: Option<&[Listed]>, head: &[Listed]) -> Vec<PlannedCase> {
    // The command harness has no binaries. An empty name stands for all of an artifact's files.
    fn names(cases: &[Listed]) -> BTreeSet<&str> {
        if cases.is_empty() { [""].into() } else { cases.iter().map(|it| &*it.binary).collect() }
    }
    let (base, head) = (base.map(names).unwrap_or_default(), names(head));
    let planned = |&binary: &&str| {
        let case = if binary.is_empty() { "all files" } else { binary }.to_owned();
        let listed = ListedCase { case, binary: binary.to_owned(), ..ListedCase::default() };
        let [base, head] =
            [&base, &head].map(|side| side.contains(binary).then(|| Box::new(listed.clone())));
        let Policy { resolution, smallest_effect, .. } = Policy::default();
        PlannedCase { base, head, resolution, smallest_effect, ..PlannedCase::default() }
    };
    head.union(&base).map(planned).collect()
}

/// The index of each case.
fn by_id(cases: &[Listed]) -> HashMap<&str, u32> {
    cases.iter().map(|listed| &*listed.case).zip(0..).collect()
}
