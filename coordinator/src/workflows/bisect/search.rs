//! The search: from the outcomes so far, the next comparison or the conclusions.
//!
//! Commits are numbered along the first parents, the good one being 0. Each case on each platform
//! has a search of its own, and those that want the same two commits compared share a run.

use std::collections::{BTreeMap, BTreeSet};

use primfleet_model::{CaseKey, ProblemKind};

use super::case_bisection::{CaseBisection, Span, Suspect};
use crate::workflows::outcome::{Outcome, Reading};

/// Failures of the fleet in a row after which an architecture is given up.
const ATTEMPTS: u32 = 3;

#[derive(Clone, Debug, PartialEq)]
pub struct Comparison {
    pub span: Span,
    pub archs: Vec<String>,
    /// Empty for the two ends, which are compared on all the cases that were asked for.
    pub cases: Vec<String>,
}

pub struct Search {
    ends: Span,
    /// The architectures on which the ends have yet to be compared.
    unconfirmed: BTreeSet<String>,
    /// The cases that are worse at the bad end.
    cases_in_search: BTreeMap<CaseKey, CaseBisection>,
    unbuildable: BTreeMap<String, BTreeSet<usize>>,
    failures: BTreeMap<String, u32>,
}

impl Search {
    /// `bad` is the bad commit's number.
    pub fn new(bad: usize, archs: &[String]) -> Search {
        Search {
            ends: Span { base: 0, head: bad },
            unconfirmed: archs.iter().cloned().collect(),
            cases_in_search: BTreeMap::new(),
            unbuildable: archs.iter().map(|arch| (arch.clone(), BTreeSet::new())).collect(),
            failures: BTreeMap::new(),
        }
    }

    pub fn learn(&mut self, asked: &Comparison, outcome: &Outcome) {
        let cases: BTreeSet<&String> = asked.cases.iter().collect();
        for arch in &asked.archs {
            let (course, of_ends) = (outcome.problem(arch), self.unconfirmed.contains(arch));
            // Every base but the good end has been built before, so its failure is the fleet's.
            if course == Some(ProblemKind::Incomplete)
                || (course == Some(ProblemKind::BaseDoesNotBuild) && !of_ends)
            {
                *self.failures.entry(arch.clone()).or_default() += 1;
                continue;
            }
            self.failures.remove(arch);
            if course == Some(ProblemKind::HeadDoesNotBuild) {
                self.unbuildable.entry(arch.clone()).or_default().insert(asked.span.head);
            }
            if self.unconfirmed.remove(arch) {
                let on_arch = outcome.readings.iter().filter(|(on, _)| on.platform.arch == *arch);
                self.cases_in_search.extend(on_arch.filter_map(|(on, &reading)| {
                    Some((on.clone(), CaseBisection::start(self.ends, reading)?))
                }));
                continue;
            }
            for (on, bisection) in &mut self.cases_in_search {
                if on.platform.arch == *arch && cases.contains(&on.case) {
                    bisection
                        .learn(asked.span, outcome.reading(on).unwrap_or(Reading::Unclear(None)));
                }
            }
        }
    }

    /// Gives the architectures that the fleet failed on a fresh start.
    pub fn forgive(&mut self) {
        self.failures.clear();
    }

    /// The architectures that were given up.
    pub fn abandoned(&self) -> Vec<&str> {
        let failing = self.failures.iter().filter(|(_, failures)| **failures >= ATTEMPTS);
        failing.map(|(arch, _)| arch.as_str()).collect()
    }

    pub fn unbuildable(&self) -> BTreeSet<usize> {
        self.unbuildable.values().flatten().copied().collect()
    }

    /// The comparison that the most cases wait for; among equals the narrowest, so that a budget
    /// that runs out has named some commits instead of none.
    pub fn next(&self) -> Option<Comparison> {
        let abandoned = self.abandoned();
        let is_live = |arch: &String| !abandoned.contains(&arch.as_str());
        let archs: Vec<String> = self.unconfirmed.iter().filter(|a| is_live(a)).cloned().collect();
        if !archs.is_empty() {
            return Some(Comparison { span: self.ends, archs, cases: Vec::new() });
        }

        let mut wanted = BTreeMap::<Span, BTreeMap<&String, BTreeSet<&String>>>::new();
        for (on, bisection) in
            self.cases_in_search.iter().filter(|(on, _)| is_live(&on.platform.arch))
        {
            let arch = &on.platform.arch;
            for span in bisection.follow(&self.unbuildable[arch]).wanted {
                wanted.entry(span).or_default().entry(arch).or_default().insert(&on.case);
            }
        }
        let each = wanted.iter().flat_map(|(span, archs)| archs.values().map(move |c| (span, c)));
        let (&span, most) =
            each.max_by_key(|(span, cases)| (cases.len(), std::cmp::Reverse(span.commits())))?;
        // A run has one list of cases, so only architectures with cases in common share it.
        let sharing = || wanted[&span].iter().filter(|(_, cases)| !cases.is_disjoint(most));
        let cases: BTreeSet<&String> = sharing().flat_map(|(_, cases)| cases).copied().collect();
        Some(Comparison {
            span,
            archs: sharing().map(|(&arch, _)| arch.clone()).collect(),
            cases: cases.into_iter().cloned().collect(),
        })
    }

    /// At least one suspect for each case that is worse at the bad end, finished or not.
    pub fn suspects(&self) -> Vec<(&CaseKey, Suspect)> {
        let each = self.cases_in_search.iter().flat_map(|(on, bisection)| {
            let suspects = bisection.follow(&self.unbuildable[&on.platform.arch]).suspects;
            suspects.into_iter().map(move |suspect| (on, suspect))
        });
        each.collect()
    }
}
