//! A search for the commits at which cases got worse.

use serde::Serialize;

use crate::{
    CaseKey, ExitStatus, RunId, Verdict, VerdictRow,
    format::{percent, short_commit, short_range},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Bisection {
    pub bisection: u64,
    pub suite: String,
    pub good_commit: String,
    pub bad_commit: String,
    /// How many commits could be the culprit at the start.
    pub commits: u32,
    /// The most comparisons in all.
    pub budget: u32,
    /// Its comparisons, in order. The last may be under way.
    pub runs: Vec<RunId>,
    pub notes: Vec<String>,
    /// Set, like the rest, once it is finished.
    pub exit_status: Option<ExitStatus>,
    /// Oldest first.
    pub culprits: Vec<Culprit>,
    pub unbuildable: Vec<String>,
    /// Why it stopped early, if it did.
    pub stopped: String,
}

/// A commit, or a range of commits, at which cases got worse.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Culprit {
    /// The last of the range.
    pub commit: String,
    pub subject: String,
    /// The first of the range: equal to `commit` where one commit is named.
    pub first_commit: String,
    pub commits: u32,
    /// The commit of the branch before the range, or before `merge`.
    pub good_commit: String,
    /// Why there is a range, if there is.
    pub reason: String,
    pub cases: Vec<Effect>,
    /// Set if no commit is to blame, but a change in how `commit` is built or run: what that is.
    pub change: String,
    /// Those of `commit`. The URL is empty unless the suite has a `commit_url`.
    pub author: String,
    pub url: String,
    /// If `commit` is not on the branch itself: the merge that brought it in.
    pub merge: String,
    /// The comparison that shows the change, or 0.
    pub run: RunId,
}

impl Culprit {
    /// The reason of a range that no search has narrowed.
    pub const NOT_BISECTED: &str = "no bisection has named one";

    /// Stands in for a hash where a change in how the suite is built or run is to blame.
    pub const TOOLCHAIN: &str = "toolchain";

    /// A short name that is safe in a page's address.
    pub fn id(&self) -> String {
        if self.change.is_empty() {
            short_range(&self.name())
        } else {
            format!("build-{:.12}-{}", self.commit, self.run)
        }
    }

    /// Whether it is one commit for certain.
    pub fn is_one_commit(&self) -> bool {
        self.change.is_empty() && self.reason.is_empty()
    }

    /// `3f2a1c9e0b7d Use wider loads, by ann`: as [`Culprit::text`], but short.
    pub fn label(&self) -> String {
        let name = short_range(&self.name());
        match self.author.as_str() {
            _ if !self.change.is_empty() => self.change.clone(),
            _ if !self.is_one_commit() => format!("{name} ({})", self.reason),
            "" => format!("{name} {}", self.subject),
            author => format!("{name} {}, by {author}", self.subject),
        }
    }

    /// A full hash, a range as git writes it, or the change that is to blame in place of a commit.
    pub fn name(&self) -> String {
        match self.reason.as_str() {
            _ if !self.change.is_empty() => self.change.clone(),
            "" => self.commit.clone(),
            _ => format!("{}..{}", self.good_commit, self.commit),
        }
    }

    /// The full hash, the subject, the author and the link; for a range, its name and the reason.
    pub fn text(&self) -> String {
        let Culprit { commit, subject, commits, reason, .. } = self;
        match (reason.as_str(), commits) {
            _ if !self.change.is_empty() => self.change.clone(),
            ("", _) => format!("{commit} ({subject}){}", self.whose()),
            (_, 1) => format!("probably {commit} ({reason}): {subject}{}", self.whose()),
            _ => format!("one of the {commits} commits of {} ({reason})", self.name()),
        }
    }

    /// The commit by which it came to the branch.
    pub fn on_branch(&self) -> &str {
        if self.merge.is_empty() { &self.commit } else { &self.merge }
    }

    /// `scan/i32 on gfx942 +12.0%, and 3 more`
    pub fn worst_text(&self) -> String {
        let Some(worst) = self.cases.first() else { return String::new() };
        let others = if self.cases.len() > 1 {
            format!(", and {} more", self.cases.len() - 1)
        } else {
            String::new()
        };
        format!("{} on {} {}{others}", worst.key.case, worst.key.platform.arch, worst.text())
    }

    fn whose(&self) -> String {
        let parts = [
            (" by ", &*self.author),
            (", merged in ", short_commit(&self.merge)),
            (", ", &self.url),
        ];
        parts
            .iter()
            .filter(|(_, value)| !value.is_empty())
            .flat_map(|&(lead, value)| [lead, value])
            .collect()
    }
}

/// How a case got worse on a platform.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Effect {
    #[serde(flatten)]
    pub key: CaseKey,
    /// `Regressed` or `Broken`.
    pub verdict: Verdict,
    pub change: Option<f64>,
    /// Set if `change` is how much worse this metric got, and not the time.
    pub metric: Option<String>,
}

impl Effect {
    /// `change` is `None` for a case that head no longer runs well, or at all.
    pub fn new(key: CaseKey, change: Option<f64>) -> Effect {
        let verdict = if change.is_some() { Verdict::Regressed } else { Verdict::Broken };
        Effect { key, verdict, change, metric: None }
    }

    /// Of a row that is worse at head.
    pub fn of(key: CaseKey, row: &VerdictRow) -> Effect {
        let change = row.worsening().filter(|_| row.verdict == Verdict::Regressed);
        Effect { metric: row.metric.clone(), ..Effect::new(key, change) }
    }

    /// A broken case is the worst.
    pub fn severity(&self) -> f64 {
        self.change.unwrap_or(f64::INFINITY)
    }

    /// `+12.0%`, `spills +12.0%` or `broken`.
    pub fn text(&self) -> String {
        let change = self.change.map_or(self.verdict.to_string(), percent);
        match &self.metric {
            Some(metric) => format!("{metric} {change}"),
            None => change,
        }
    }
}
