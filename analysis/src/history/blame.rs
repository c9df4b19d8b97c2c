//! What a step is put down to: the commit that a bisection named, or else a range of commits.

use std::collections::{BTreeMap, HashMap};

use primfleet_model::{Culprit, Platform, Renames};
use serde::Serialize;

use super::{
    History,
    events::{Event, Step},
    series::Series,
};

/// What the repository says of a commit.
#[derive(Clone, Debug, Default, Serialize)]
pub struct CommitInfo {
    pub commit: String,
    pub subject: String,
    pub author: String,
    /// Empty unless the suite has a `commit_url`.
    pub url: String,
    /// For a culprit that has a page on the coordinator: its [`Culprit::id`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub page: Option<String>,
}

/// The culprits of a suite's bisections, by the cases whose time they made worse.
#[derive(Default)]
pub struct Culprits {
    all: Vec<Culprit>,
    by_case: HashMap<String, Vec<Blamed>>,
}

struct Blamed {
    platform: Platform,
    /// The place on the branch of the last commit that lacks the culprit.
    good: u32,
    culprit: usize,
}

impl Culprits {
    /// Keeps those that name one commit that the branch has, or the toolchain. `culprits` are oldest search first.
    pub fn new(culprits: &[Culprit], places: &HashMap<&str, u32>, renames: &Renames) -> Culprits {
        let mut kept = Culprits::default();
        for culprit in culprits.iter().filter(|it| it.reason.is_empty()) {
            // After a force push the good commit may be on the branch, and the culprit not.
            let Some(&good) = places.get(culprit.good_commit.as_str()) else { continue };
            if culprit.is_one_commit() && places.get(culprit.on_branch()) != Some(&(good + 1)) {
                continue;
            }
            let known = kept.all.iter().position(|other| {
                (&other.commit, &other.change) == (&culprit.commit, &culprit.change)
            });
            let number = known.unwrap_or(kept.all.len());
            if known.is_none() {
                kept.all.push(Culprit { cases: Vec::new(), ..culprit.clone() });
            }
            for effect in
                culprit.cases.iter().filter(|it| it.change.is_some() && it.metric.is_none())
            {
                let case = &effect.key.case;
                for id in renames.later_ids(case).into_iter().chain([case.clone()]) {
                    let platform = effect.key.platform.clone();
                    kept.by_case.entry(id).or_default().push(Blamed {
                        platform,
                        good,
                        culprit: number,
                    });
                }
            }
        }
        kept
    }

    /// Each point of a series that is the first to have a culprit, with that culprit's number.
    /// The series' commits must still be places on the branch.
    pub fn points(&self, series: &Series) -> Vec<(usize, usize)> {
        let of_case = self.by_case.get(&series.key.case).into_iter().flatten();
        let mut points: Vec<_> = of_case
            .filter(|blamed| blamed.platform == series.key.platform)
            .map(|it| (series.commits.partition_point(|&commit| commit <= it.good), it.culprit))
            .collect();
        points.sort_unstable();
        points.dedup();
        points
    }

    pub fn get(&self, number: usize) -> &Culprit {
        &self.all[number]
    }
}

/// Two measured commits, as places in the history's commits. A step lies after the first.
pub type Gap = (u32, u32);

impl History {
    /// The last measured commit before and the first after each step that has no culprit.
    pub fn unexplained_gaps(&self) -> Vec<(String, String)> {
        let mut gaps: Vec<Gap> = self.events.iter().filter_map(|event| self.gap(event)).collect();
        gaps.sort_unstable();
        gaps.dedup();
        gaps.into_iter().map(|gap| self.names(gap)).collect()
    }

    /// The oldest and the newest commit that have a time.
    pub fn ends(&self) -> Option<(&str, &str)> {
        Some((self.commits.first()?, self.commits.last()?))
    }

    /// `candidates` has, for each of [`History::unexplained_gaps`], the commits that could be its
    /// cause, oldest first.
    pub fn describe_commits(
        &mut self,
        commits: impl IntoIterator<Item = CommitInfo>,
        candidates: HashMap<(String, String), Vec<String>>,
    ) {
        self.infos = commits.into_iter().map(|info| (info.commit.clone(), info)).collect();
        self.candidates = candidates;
    }

    /// `ids` are those of the culprits that have a page on the coordinator.
    pub fn link_culprits(&mut self, ids: impl IntoIterator<Item = String>) {
        self.pages.extend(ids);
    }

    pub(super) fn info(&self, commit: &str) -> CommitInfo {
        let bare = || CommitInfo { commit: commit.to_owned(), ..CommitInfo::default() };
        self.infos.get(commit).cloned().unwrap_or_else(bare)
    }

    pub(super) fn names(&self, (before, after): Gap) -> (String, String) {
        (self.commits[before as usize].clone(), self.commits[after as usize].clone())
    }

    pub(super) fn own_gap(&self, step: &Step) -> Gap {
        let commits = &self.series[step.series].commits;
        (commits[step.point - 1], commits[step.point])
    }

    /// The gap that most of an event's steps without a culprit lie in, if it has such steps.
    pub(super) fn gap(&self, event: &Event) -> Option<Gap> {
        let mut counts = BTreeMap::<Gap, usize>::new();
        for step in event.steps.iter().filter(|step| step.culprits.is_empty()) {
            *counts.entry(self.own_gap(step)).or_default() += 1;
        }
        counts.into_iter().max_by_key(|&(_, count)| count).map(|(gap, _)| gap)
    }

    /// The commits that could be the cause of a step in a gap, oldest first. With no repository to
    /// ask, they are those of the history.
    pub(super) fn candidates(&self, gap: Gap) -> Vec<CommitInfo> {
        let measured = &self.commits[gap.0 as usize + 1..=gap.1 as usize];
        let commits = self.candidates.get(&self.names(gap)).map_or(measured, Vec::as_slice);
        commits.iter().map(|commit| self.info(commit)).collect()
    }

    /// An event's culprits, each with the number of its steps.
    pub(super) fn culprits_of(&self, event: &Event) -> Vec<(CommitInfo, usize)> {
        let mut counts = BTreeMap::<usize, usize>::new();
        for &culprit in event.steps.iter().flat_map(|step| &step.culprits) {
            *counts.entry(culprit).or_default() += 1;
        }
        let info = |culprit: &Culprit| {
            let page = Some(culprit.id()).filter(|id| self.pages.contains(id));
            let subject = if culprit.is_one_commit() { &culprit.subject } else { &culprit.change };
            CommitInfo { subject: subject.clone(), page, ..self.info(name(culprit)) }
        };
        counts
            .into_iter()
            .map(|(culprit, count)| (info(self.culprits.get(culprit)), count))
            .collect()
    }

    /// The full hashes of a step's culprits. Two can lie between the same two measured commits.
    pub(super) fn culprit_names(&self, step: &Step) -> Vec<&str> {
        step.culprits.iter().map(|&culprit| name(self.culprits.get(culprit))).collect()
    }
}

fn name(culprit: &Culprit) -> &str {
    if culprit.is_one_commit() { &culprit.commit } else { Culprit::TOOLCHAIN }
}
