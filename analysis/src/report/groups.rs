//! Groups verdicts by what their cases share, so that one cause is told once.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    traits::{self, Trait},
    view::Row,
};
use crate::{Verdict, VerdictRow};
use primfleet_model::format::{self};

/// What is left of a family after this many groups is one group more.
const MOST_GROUPS: usize = 6;
const MOST_TRAITS: usize = 3;
/// A platform belongs to a group if at least this part of its matching cases have the verdict.
const PRESENT: f64 = 0.25;

/// How a group bears on the run, most urgent first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Bearing {
    Fails,
    Waived,
    Muted,
    Better,
}

/// What the rows of one group have in common.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    bearing: Bearing,
    verdict: Verdict,
}

impl Kind {
    fn of(row: &VerdictRow) -> Option<Kind> {
        let bearing = match row.verdict {
            Verdict::Fixed | Verdict::Improved => Bearing::Better,
            _ if !row.is_worse() => return None,
            _ if row.fails_run => Bearing::Fails,
            _ if row.waiver.is_some() => Bearing::Waived,
            _ => Bearing::Muted,
        };
        Some(Kind { bearing, verdict: row.verdict })
    }
}

pub struct Group {
    pub bearing: Bearing,
    pub verdict: Verdict,
    /// `reduce by key, 16-byte values, gfx942 only`
    pub title: String,
    /// `24 cases, +6.1 to +8.9%`
    pub extent: String,
    /// Indices of its rows, the largest change first.
    pub rows: Vec<usize>,
}

impl Group {
    /// `regressed`, or `regressed, waived`.
    pub fn label(&self) -> String {
        match self.bearing {
            Bearing::Waived => format!("{}, waived", self.verdict),
            Bearing::Muted => format!("{}, muted", self.verdict),
            Bearing::Fails | Bearing::Better => self.verdict.to_string(),
        }
    }
}

/// Rows that a description covers. Each condition lists alternatives.
struct Description {
    conditions: Vec<Vec<Trait>>,
    rows: Vec<usize>,
}

/// One family's rows, looked at for one verdict.
struct Search<'a> {
    rows: &'a [Row<'a>],
    traits: &'a [Vec<Trait>],
    family: &'a [usize],
    platforms: &'a [String],
    kind: Kind,
}

/// Every row that is worse or better than at base is in exactly one group.
pub fn of(rows: &[Row], families: &BTreeMap<&str, Vec<usize>>, platforms: &[String]) -> Vec<Group> {
    let traits: Vec<Vec<Trait>> = rows.iter().map(|row| traits::of(row.case)).collect();
    let kinds: BTreeSet<Kind> = rows.iter().filter_map(|row| Kind::of(row.verdict)).collect();
    let mut groups = Vec::new();
    for kind in kinds {
        let first = groups.len();
        for (name, family) in families {
            let search = Search { rows, traits: &traits, family, platforms, kind };
            groups.extend(search.groups().into_iter().map(|group| search.describe(name, group)));
        }
        let weight =
            |group: &Group| group.rows.iter().map(|&row| magnitude(&rows[row])).sum::<f64>();
        groups[first..].sort_by(|a, b| weight(b).total_cmp(&weight(a)));
    }
    groups
}

fn magnitude(row: &Row) -> f64 {
    row.verdict.worsening().map_or(1.0, |change| change.ln_1p().abs())
}

impl Search<'_> {
    fn is_hit(&self, row: usize) -> bool {
        Kind::of(self.rows[row].verdict) == Some(self.kind)
    }

    /// Whether the row shows that the case does not have the verdict. One in doubt shows nothing.
    fn is_clear(&self, row: usize) -> bool {
        let verdict = self.rows[row].verdict;
        let timed = matches!(self.kind.verdict, Verdict::Broken | Verdict::Unsupported)
            && verdict.head_ns.is_some();
        let decided =
            matches!(verdict.verdict, Verdict::Unchanged | Verdict::Regressed | Verdict::Improved);
        verdict.verdict != self.kind.verdict && (timed || decided)
    }

    /// Hits and clear rows on each platform.
    fn tally(&self, rows: impl Iterator<Item = usize>) -> Vec<(f64, f64)> {
        let mut tally = vec![(0.0, 0.0); self.platforms.len()];
        for row in rows {
            let (hits, clear) = &mut tally[self.rows[row].case.platform];
            *hits += f64::from(self.is_hit(row));
            *clear += f64::from(self.is_clear(row));
        }
        tally
    }

    /// A description is good where it covers many hits and little else. Platforms on which it
    /// covers no hit do not count against it.
    fn score(&self, rows: impl Iterator<Item = usize>) -> f64 {
        let each = self.tally(rows).into_iter().filter(|(hits, _)| *hits > 0.0);
        each.map(|(hits, clear)| hits * (hits / (hits + clear)).powf(0.7)).sum()
    }

    fn groups(&self) -> Vec<Description> {
        let mut left: Vec<usize> = self.family.to_vec();
        let mut groups: Vec<Description> = Vec::new();
        while groups.len() < MOST_GROUPS && left.iter().any(|&row| self.is_hit(row)) {
            let group = self.best_group(&left);
            if group.rows.len() < 2 {
                break;
            }
            left.retain(|row| group.rows.binary_search(row).is_err());
            self.add(&mut groups, group);
        }
        left.retain(|&row| self.is_hit(row));
        if left.len() <= 2 {
            groups.extend(
                left.into_iter().map(|row| Description { conditions: Vec::new(), rows: vec![row] }),
            );
        } else {
            groups.push(Description { conditions: Vec::new(), rows: left });
        }
        groups
    }

    /// Narrows `rows` by one trait after another while that describes the hits better.
    fn best_group(&self, rows: &[usize]) -> Description {
        let mut rows = rows.to_vec();
        let mut conditions = Vec::new();
        while conditions.len() < MOST_TRAITS {
            let mut holders = BTreeMap::<&Trait, Vec<usize>>::new();
            for &row in &rows {
                self.traits[row].iter().for_each(|each| holders.entry(each).or_default().push(row));
            }
            let scored = holders
                .into_iter()
                .map(|(each, rows)| (self.score(rows.iter().copied()), each, rows));
            match scored.rev().max_by(|a, b| a.0.total_cmp(&b.0)) {
                Some((score, each, narrowed))
                    if score > self.score(rows.iter().copied()) + 1e-9 =>
                {
                    conditions.push(vec![each.clone()]);
                    rows = narrowed;
                }
                _ => break,
            }
        }
        let tally = self.tally(rows.iter().copied());
        let rate = |(hits, clear): (f64, f64)| hits / (hits + clear).max(1.0);
        let needed = PRESENT * tally.iter().copied().map(rate).fold(0.0, f64::max);
        rows.retain(|&row| self.is_hit(row) && rate(tally[self.rows[row].case.platform]) >= needed);
        conditions.sort();
        Description { conditions, rows }
    }

    /// A group that differs from an earlier one in a single trait's value joins it.
    fn add(&self, groups: &mut Vec<Description>, mut group: Description) {
        let platforms = |group: &Description| -> BTreeSet<_> {
            group.rows.iter().map(|&row| self.rows[row].case.platform).collect()
        };
        for earlier in
            groups.iter_mut().filter(|earlier| earlier.conditions.len() == group.conditions.len())
        {
            let differing = (0..group.conditions.len())
                .filter(|&at| earlier.conditions[at] != group.conditions[at]);
            let [at] = differing.collect::<Vec<_>>()[..] else { continue };
            let (old, new) = (&earlier.conditions[at][0], &group.conditions[at][0]);
            if (old.kind, &old.name) == (new.kind, &new.name)
                && platforms(earlier) == platforms(&group)
            {
                earlier.conditions[at].append(&mut group.conditions[at]);
                earlier.rows.append(&mut group.rows);
                return;
            }
        }
        groups.push(group);
    }

    fn describe(&self, family: &str, Description { conditions, mut rows }: Description) -> Group {
        rows.sort_by(|&a, &b| magnitude(&self.rows[b]).total_cmp(&magnitude(&self.rows[a])));
        let ids: BTreeSet<&str> = rows.iter().map(|&row| self.rows[row].id()).collect();
        let mut parts = vec![traits::family_title(family)];
        if ids.len() == 1 {
            parts.extend(self.rows[rows[0]].id().split_once('/').map(|(_, name)| name.to_owned()));
        } else if conditions.is_empty() && self.is_sparse(&rows) {
            parts.push("scattered".to_owned());
        } else {
            parts.extend(conditions.iter().map(|alternatives| traits::describe(alternatives)));
        }
        parts.push(self.scope(&rows, &ids));

        let mut extent = vec![format::count(rows.len(), "case")];
        let verdicts = || rows.iter().map(|&row| self.rows[row].verdict);
        let metrics = Vec::from_iter(BTreeSet::from_iter(verdicts().flat_map(|it| &it.metric)));
        let times = format::change_range(verdicts().filter_map(|it| it.change));
        if metrics.is_empty() {
            extent.extend(times);
        } else {
            extent.push(format!("worse in {}", format::list(&metrics, "and")));
            extent.extend(times.map(|times| format!("time {times}")));
        }
        let rerouted = rows.iter().filter(|&&row| self.rows[row].changed_path()).count();
        extent.extend(
            (rerouted > 0).then(|| format!("{rerouted} on another code path than at base")),
        );
        Group {
            bearing: self.kind.bearing,
            verdict: self.kind.verdict,
            title: parts.join(", "),
            extent: extent.join(", "),
            rows,
        }
    }

    /// Whether the rows are under half of the family on their platforms.
    fn is_sparse(&self, rows: &[usize]) -> bool {
        let tallies = self
            .tally(rows.iter().copied())
            .into_iter()
            .zip(self.tally(self.family.iter().copied()));
        let family: f64 =
            tallies.filter(|(own, _)| own.0 > 0.0).map(|(_, (hits, clear))| hits + clear).sum();
        2.0 * (rows.len() as f64) < family
    }

    /// Says "only" when the same cases were seen to be clear on every other platform.
    fn scope(&self, rows: &[usize], ids: &BTreeSet<&str>) -> String {
        let own = self.tally(rows.iter().copied());
        let same_cases = self
            .tally(self.family.iter().copied().filter(|&row| ids.contains(self.rows[row].id())));
        let (affected, others): (Vec<usize>, Vec<usize>) =
            (0..own.len()).partition(|&at| own[at].0 > 0.0);
        let open: Vec<usize> = others
            .iter()
            .copied()
            .filter(|&at| 2.0 * same_cases[at].1 <= ids.len() as f64)
            .collect();
        let names = |which: &[usize]| {
            format::list(&which.iter().map(|&at| &self.platforms[at]).collect::<Vec<_>>(), "and")
        };
        match (affected.len(), others.len(), open.len()) {
            (1, 0, _) => format!("on {}", names(&affected)),
            (2, 0, _) => "both architectures".to_owned(),
            (all, 0, _) => format!("all {all} architectures"),
            (_, _, 0) => format!("{} only", names(&affected)),
            _ => format!("on {} (not ruled out on {})", names(&affected), names(&open)),
        }
    }
}
