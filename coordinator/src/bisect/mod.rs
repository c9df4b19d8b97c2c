//! Bisection: ordinary runs, chosen one after another by [`search`].
//!
//! The database holds only a bisection's request and the numbers of its runs. The search is rebuilt
//! from their verdicts, so it goes on after a restart from wherever it was.

mod conclude;
pub mod outcome;
mod search;
#[cfg(test)]
mod tests;
mod trail;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
pub use conclude::{culprit_name, describe, effect_text};
use primfleet_analysis::model::ProblemKind;
use primfleet_proto::{
    BisectRequest, Bisection,
    journal::{BisectionRecord, CasePair, Origin, Spec},
};
use prost::Message;
use rusqlite::params;
use sha2::{Digest, Sha256};

use crate::{coordinator::Coordinator, refusal::Refusal, scheduler::CANCELLED, store::Store};
use outcome::Outcome;
use search::{Comparison, Search};
use trail::Span;

const RETRY: Duration = Duration::from_secs(10);

/// A [`BisectionRecord`], whose parts are always there.
#[derive(Clone)]
pub struct Stored {
    pub status: Bisection,
    ends: Spec,
    resumed_after: usize,
}

impl From<BisectionRecord> for Stored {
    fn from(BisectionRecord { status, ends, resumed_after }: BisectionRecord) -> Stored {
        let (status, ends) = (status.unwrap_or_default(), ends.unwrap_or_default());
        Stored { status, ends, resumed_after: resumed_after as usize }
    }
}

impl Store {
    /// Numbers a bisection, and stores it. `request` is empty if no command will ask for it again.
    pub fn insert_bisection(&self, request: &str, mut stored: Stored) -> Result<Bisection> {
        let id = self.next_id("bisections")?;
        stored.status.bisection = id;
        self.execute("INSERT INTO bisections VALUES (?, ?, 0, x'')", params![id, request])?;
        self.save_bisection(stored)
    }

    fn save_bisection(&self, Stored { status, ends, resumed_after }: Stored) -> Result<Bisection> {
        let record = BisectionRecord {
            status: Some(status.clone()),
            ends: Some(ends),
            resumed_after: resumed_after as u32,
        };
        self.execute(
            "UPDATE bisections SET finished = ?, record = ? WHERE id = ?",
            params![status.exit_status.is_some(), record.encode_to_vec(), status.bisection],
        )?;
        Ok(status)
    }

    fn bisections(&self, condition: &str, params: impl rusqlite::Params) -> Result<Vec<Stored>> {
        let sql = format!("SELECT record FROM bisections WHERE {condition} ORDER BY id");
        Ok(self.messages::<BisectionRecord>(&sql, params)?.into_iter().map(Into::into).collect())
    }

    pub fn bisection(&self, id: u64) -> Result<Stored> {
        let found = self.bisections("id = ?", [i64::try_from(id).unwrap_or(-1)])?.pop();
        Ok(found.ok_or_else(|| Refusal::NotFound(format!("there is no bisection {id}")))?)
    }

    pub fn spec(&self, run: u64) -> Result<Spec> {
        let found = self.messages("SELECT spec FROM runs WHERE id = ?", [run])?.pop();
        found.with_context(|| format!("run {run} is not in the database"))
    }
}

/// The same ids on both sides, for [`Spec::cases`].
pub fn exact_cases(cases: impl IntoIterator<Item = String>) -> Vec<CasePair> {
    cases.into_iter().map(|case| CasePair { base: case.clone(), head: case }).collect()
}

impl Coordinator {
    /// Stores a person's bisection, or reopens the last one like it. [`Coordinator::bisect`] runs it.
    pub async fn start_bisection(&self, request: BisectRequest) -> Result<Bisection> {
        let (ends, budget) = (request.ends.unwrap_or_default(), request.budget);
        if budget == 0 {
            bail!(Refusal::bad_input("the budget must be at least 1 comparison"));
        }
        if ends.base.trim().is_empty() {
            bail!(Refusal::bad_input("a bisection needs a good commit"));
        }
        let (_, repository) = self.suite(&ends.suite)?;
        let ends = self.spec(ends).await?;
        let (good, bad) = (&ends.base_commit, &ends.head_commit);
        if good == bad {
            bail!(Refusal::BadInput(format!("good and bad are the same commit, {good:.12}")));
        }
        match repository.git(&["merge-base", good, bad]).await.ok() {
            Some(common) if common == *good => {}
            common => {
                let hint = match common {
                    Some(common) if common == *bad => "are they the wrong way round?".into(),
                    Some(common) => format!("they part at {common:.12}"),
                    None => "they have no history in common".to_owned(),
                };
                bail!(Refusal::BadInput(format!(
                    "the good commit {good:.12} is not an ancestor of the bad one, {bad:.12}: {hint}"
                )));
            }
        }

        let new = self.plan_bisection(ends, budget).await?;
        let timeless = Spec { submitted_unix_ms: 0, deadline_unix_ms: 0, ..new.ends.clone() };
        let key = hex::encode(Sha256::digest(timeless.encode_to_vec()));
        let start = self.dispatcher.call(move |core| {
            let earlier = core.store().bisections("request = ?", [&key])?.pop();
            match earlier {
                Some(mut stored) if stored.status.exit_status.is_none() => {
                    stored.status.budget = budget;
                    core.store().save_bisection(stored)
                }
                Some(Stored { status, .. }) if !status.stopped.is_empty() => {
                    let Bisection { bisection, runs, .. } = status;
                    let resumed_after = runs.len();
                    let status = Bisection { bisection, runs, ..new.status };
                    core.store().save_bisection(Stored { status, resumed_after, ..new })
                }
                _ => core.store().insert_bisection(&key, new),
            }
        });
        start.await
    }

    /// A bisection between the two commits of `ends`, on its cases and architectures.
    pub async fn plan_bisection(&self, mut ends: Spec, budget: u32) -> Result<Stored> {
        let suite = ends.recipe.as_ref().map(|recipe| recipe.suite.clone()).unwrap_or_default();
        let (_, repository) = self.suite(&suite)?;
        let (good, bad) = (ends.base_commit.clone(), ends.head_commit.clone());
        let commits = repository.first_parents(Some(&good), &bad).await?;
        let start = match commits.first() {
            Some(first) => repository.resolve(&format!("{first}^")).await.ok(),
            None => None,
        };
        let start = start.ok_or_else(|| {
            Refusal::BadInput(format!("the first parents of {bad:.12} do not lead to {good:.12}"))
        })?;
        let moved = (start != good).then(|| {
            format!(
                "{good:.12} is not among the first parents of {bad:.12}, so the search starts at \
                 {start:.12}, the last of them that it holds."
            )
        });
        (ends.base_commit, ends.notes) = (start.clone(), Vec::new());
        ends.set_origin(Origin::Bisect);
        let status = Bisection {
            suite,
            good_commit: start,
            bad_commit: bad,
            commits: commits.len() as u32,
            budget,
            notes: moved.into_iter().collect(),
            ..Bisection::default()
        };
        Ok(Stored { status, ends, resumed_after: 0 })
    }

    /// Carries on the unfinished bisections that people asked for. Nights carry on their own.
    pub async fn resume_bisections(self: Arc<Self>) {
        let unfinished = |store: &Store| store.bisections("NOT finished AND request != ''", []);
        match self.dispatcher.call(move |core| unfinished(core.store())).await {
            Ok(all) => {
                let each = all.iter().map(|stored| self.bisect(stored.status.bisection));
                futures::future::join_all(each).await;
            }
            Err(error) => tracing::error!("cannot resume bisections: {error:#}"),
        }
    }

    /// Takes a stored bisection to its end. Several callers may do so at once.
    pub async fn bisect(&self, id: u64) -> Bisection {
        loop {
            let cause = match self.search(id).await {
                Ok(status) => return status,
                Err(error) => format!("{error:#}"),
            };
            tracing::error!(bisection = id, "{cause}");
            let stop = self.dispatcher.call(move |core| {
                let mut stored = core.store().bisection(id)?;
                (stored.status.stopped, stored.status.exit_status) = (cause, Some(3));
                core.store().save_bisection(stored)
            });
            match stop.await {
                Ok(status) => return status,
                Err(_) => tokio::time::sleep(RETRY).await,
            }
        }
    }

    async fn search(&self, id: u64) -> Result<Bisection> {
        let load = || self.dispatcher.call(move |core| core.store().bisection(id));
        let Stored { status, ends, .. } = load().await?;
        let (_, repository) = self.suite(&status.suite)?;
        let mut commits = vec![status.good_commit];
        commits.extend(repository.first_parents(Some(&commits[0]), &status.bad_commit).await?);
        let mut search = Search::new(commits.len() - 1, &ends.archs);
        let (mut learnt, mut last) = (0, None);
        loop {
            let Stored { mut status, resumed_after, .. } = load().await?;
            if status.exit_status.is_some() {
                return Ok(status);
            }
            if learnt <= resumed_after {
                search.forgive();
            }
            if let Some(&run) = status.runs.get(learnt) {
                let spec = self.dispatcher.call(move |core| core.store().spec(run)).await?;
                let analysis = self.outcome(run).await?;
                search.learn(&comparison(spec, &commits)?, &Outcome::of(&analysis));
                (learnt, last) = (learnt + 1, Some(analysis));
                continue;
            }

            let problems = last.iter().flat_map(|analysis| &analysis.data.info.problems);
            let mut failures = problems.filter(|problem| problem.kind == ProblemKind::Incomplete);
            let cancelled =
                learnt > resumed_after && failures.any(|problem| problem.message == CANCELLED);
            let mut spec = None;
            match search.next() {
                Some(_) if cancelled => status.stopped = "a comparison was cancelled".into(),
                Some(_) if learnt >= status.budget as usize => {
                    status.stopped = format!("the budget is spent (comparisons: {learnt})");
                }
                Some(next) => {
                    let mut next = run_spec(&ends, next, &commits);
                    next.head_subject = repository.subject(&next.head_commit).await?;
                    next.notes.push(format!("Comparison {} of bisection {id}.", learnt + 1));
                    spec = Some(next);
                }
                None => {}
            }
            if spec.is_none() {
                self.conclude(&mut status, &search, &commits, last.as_ref()).await?;
            }
            self.advance(status, spec).await?;
        }
    }

    /// Submits the next comparison, or else stores the conclusions; unless another caller has.
    async fn advance(&self, status: Bisection, next: Option<Spec>) -> Result<()> {
        let advanced = self.dispatcher.call(move |core| {
            let mut stored = core.store().bisection(status.bisection)?;
            if stored.status.exit_status.is_some()
                || (&stored.status.runs, stored.status.budget) != (&status.runs, status.budget)
            {
                return Ok(());
            }
            stored.status = status;
            if let Some(mut spec) = next {
                let allowed = spec.deadline_unix_ms - spec.submitted_unix_ms;
                spec.submitted_unix_ms = core.scheduler.now();
                spec.deadline_unix_ms = spec.submitted_unix_ms.saturating_add(allowed);
                stored.status.runs.push(core.submit(spec)?);
            }
            core.store().save_bisection(stored).map(drop)
        });
        advanced.await
    }
}

fn run_spec(ends: &Spec, Comparison { span, archs, cases }: Comparison, all: &[String]) -> Spec {
    Spec {
        base_commit: all[span.base].clone(),
        head_commit: all[span.head].clone(),
        archs,
        cases: if cases.is_empty() { ends.cases.clone() } else { exact_cases(cases) },
        ..ends.clone()
    }
}

fn comparison(spec: Spec, commits: &[String]) -> Result<Comparison> {
    let number = |commit: &String| {
        let found = commits.iter().position(|each| each == commit);
        found.with_context(|| format!("{commit} is no longer between the two ends"))
    };
    let span = Span { base: number(&spec.base_commit)?, head: number(&spec.head_commit)? };
    let cases = spec.cases.into_iter().map(|pair| pair.head).collect();
    Ok(Comparison { span, archs: spec.archs, cases })
}
