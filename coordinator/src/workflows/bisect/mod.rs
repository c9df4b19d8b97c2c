//! Bisection: ordinary runs, chosen one after another by [`search`].
//!
//! The database holds only a bisection's request and the numbers of its runs. The search is rebuilt
//! from their verdicts, so it goes on after a restart from wherever it was.

mod case_bisection;
mod conclude;
mod merges;
mod search;
mod sides;
#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::{Result, bail};
use backon::{ConstantBuilder, Retryable};
use merges::{Level, Searches};
use primfleet_model::{Bisection, ExitStatus, Origin, format::count};
use primfleet_proto::journal::Spec;
use prost::Message;
use search::Comparison;
use sha2::{Digest, Sha256};
use sides::Sides;

use super::outcome::{Outcome, exact_cases};
use crate::{
    engine::{Runs, Scope, Store, StoredBisection},
    error::{RequestError, is_disk_full},
};

/// For storing that a bisection has stopped, as on a full disk.
const UNTIL_STORED: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_secs(10)).without_max_times();

#[derive(Clone)]
pub struct Bisector {
    pub runs: Runs,
}

impl Bisector {
    /// Stores a person's bisection, or reopens the last one like it. [`Bisector::bisect`] runs it.
    pub async fn start(&self, ends: Scope, budget: u32) -> Result<Bisection> {
        if budget == 0 {
            bail!(RequestError::bad_input("the budget must be at least 1 comparison"));
        }
        if ends.base.trim().is_empty() {
            bail!(RequestError::bad_input("a bisection needs a good commit"));
        }
        self.runs.reload().await?;
        let (_, repository) = self.runs.suite(&ends.suite)?;
        let ends = self.runs.spec(ends).await?;
        let (good, bad) = (&ends.base_commit, &ends.head_commit);
        if good == bad && ends.base_recipe.is_none() {
            bail!(RequestError::BadInput(format!("good and bad are the same commit, {good:.12}")));
        }
        match repository.merge_base(good, bad).await {
            Some(common) if common == *good => {}
            common => {
                let hint = match common {
                    Some(common) if common == *bad => "are they the wrong way round?".into(),
                    Some(common) => format!("they part at {common:.12}"),
                    None => "they have no history in common".to_owned(),
                };
                bail!(RequestError::BadInput(format!(
                    "the good commit {good:.12} is not an ancestor of the bad one, {bad:.12}: {hint}"
                )));
            }
        }

        let new = self.plan(ends, budget).await?;
        let timeless = Spec { submitted_unix_ms: 0, deadline_unix_ms: 0, ..new.ends.clone() };
        let key = hex::encode(Sha256::digest(timeless.encode_to_vec()));
        let start = self.runs.transact(move |store| {
            let earlier = store.last_bisection_of(&key)?;
            match earlier {
                Some(mut stored) if stored.status.exit_status.is_none() => {
                    stored.status.budget = budget;
                    store.save_bisection(stored)
                }
                Some(StoredBisection { status, .. }) if !status.stopped.is_empty() => {
                    let Bisection { bisection, runs, .. } = status;
                    let resumed_after = runs.len();
                    let status = Bisection { bisection, runs, ..new.status };
                    store.save_bisection(StoredBisection { status, resumed_after, ..new })
                }
                _ => store.insert_bisection(&key, new),
            }
        });
        start.await
    }

    /// A bisection between the two commits of `ends`, on its cases and architectures.
    pub async fn plan(&self, mut ends: Spec, budget: u32) -> Result<StoredBisection> {
        let suite = ends.suite().to_owned();
        let (_, repository) = self.runs.suite(&suite)?;
        let (good, bad) = (ends.base_commit.clone(), ends.head_commit.clone());
        let commits = repository.first_parents(Some(&good), &bad).await?;
        let start = match commits.first() {
            Some(first) => repository.resolve(&format!("{first}^")).await.ok(),
            None => ends.base_recipe.is_some().then(|| good.clone()),
        };
        let start = start.ok_or_else(|| {
            RequestError::BadInput(format!(
                "the first parents of {bad:.12} do not lead to {good:.12}"
            ))
        })?;
        let moved = (start != good).then(|| {
            format!(
                "{good:.12} is not among the first parents of {bad:.12}, so the search starts at \
                 {start:.12}, the last of them that it holds."
            )
        });
        (ends.base_commit, ends.notes) = (start.clone(), Vec::new());
        ends.set_origin(Origin::Bisect);
        // The search is for what got worse, whether or not that fails a run.
        (ends.gate, ends.share, ends.purpose) = (None, None, String::new());
        let ends = self.runs.with_sources(ends).await?;
        let sides = Sides::between(&ends, &repository).await?;
        let changing = sides.last() - usize::from(ends.base_recipe.is_some());
        let passed_over = (changing < commits.len()).then(|| {
            let all = count(commits.len(), "commit");
            format!("Of {all}, those that change the suite's source number {changing}.")
        });
        let status = Bisection {
            suite,
            good_commit: start,
            bad_commit: bad,
            commits: changing as u32,
            budget,
            notes: moved.into_iter().chain(passed_over).collect(),
            exit_status: (sides.last() == 0).then_some(ExitStatus::Passed),
            ..Bisection::default()
        };
        Ok(StoredBisection { status, ends, resumed_after: 0 })
    }

    /// Carries on the unfinished bisections that people asked for. Nights carry on their own.
    pub async fn resume(self) {
        match self.runs.read(Store::unfinished_bisections).await {
            Ok(all) => {
                let each = all.iter().map(|stored| self.bisect(stored.status.bisection));
                futures::future::join_all(each).await;
            }
            Err(error) => tracing::error!("cannot resume bisections: {error:#}"),
        }
    }

    pub async fn status(&self, id: u64) -> Result<Bisection> {
        self.runs.read(move |store| Ok(store.bisection(id)?.status)).await
    }

    /// Takes a stored bisection to its end. Several callers may do so at once.
    pub async fn bisect(&self, id: u64) -> Bisection {
        let cause = match (|| self.search(id)).retry(UNTIL_STORED).when(is_disk_full).await {
            Ok(status) => return status,
            Err(error) => format!("{error:#}"),
        };
        tracing::error!(bisection = id, "{cause}");
        let stop = || {
            let cause = cause.clone();
            self.runs.transact(move |store| {
                let mut stored = store.bisection(id)?;
                stored.status.stopped = cause;
                stored.status.exit_status = Some(ExitStatus::Incomplete);
                store.save_bisection(stored)
            })
        };
        // Its row may be what is damaged.
        let stored = stop.retry(UNTIL_STORED).when(|error| !error.is::<RequestError>()).await;
        let exit_status = Some(ExitStatus::Incomplete);
        stored.unwrap_or(Bisection {
            bisection: id,
            stopped: cause,
            exit_status,
            ..Bisection::default()
        })
    }

    async fn search(&self, id: u64) -> Result<Bisection> {
        let load = || self.runs.read(move |store| store.bisection(id));
        let StoredBisection { status, ends, .. } = load().await?;
        let (_, repository) = self.runs.suite(&status.suite)?;
        let mut searches = Searches::new(ends, repository.clone()).await?;
        let (mut learnt, mut last) = (0, None);
        loop {
            let StoredBisection { mut status, resumed_after, .. } = load().await?;
            if status.exit_status.is_some() {
                return Ok(status);
            }
            if learnt <= resumed_after {
                searches.current().search.forgive();
            }
            searches.go_into_merges().await?;
            let Level { sides, search, runs, .. } = searches.current();
            if let Some(&run) = status.runs.get(learnt) {
                let spec = self.runs.spec_of(run).await?;
                let analysis = self.runs.outcome(run).await?;
                let outcome = Outcome::of(&analysis, &spec);
                let asked = comparison(spec, sides)?;
                search.learn(&asked, &outcome);
                runs.push((asked.span, run));
                (learnt, last) = (learnt + 1, Some(analysis));
                continue;
            }

            let mut problems = last.iter().flat_map(|analysis| &analysis.data.info.problems);
            let cancelled = learnt > resumed_after && problems.any(|problem| problem.cancelled);
            let mut spec = None;
            match search.next() {
                Some(_) if cancelled => status.stopped = "a comparison was cancelled".into(),
                Some(_) if learnt >= status.budget as usize => {
                    status.stopped = format!("the budget is spent (comparisons: {learnt})");
                }
                Some(next) => {
                    let mut next = self.runs.with_sources(run_spec(next, sides)).await?;
                    next.head_subject = repository.subject(&next.head_commit).await?;
                    next.notes.push(format!("Comparison {} of bisection {id}.", learnt + 1));
                    spec = Some(next);
                }
                None => {}
            }
            if spec.is_none() {
                self.conclude(&mut status, &searches, last.as_ref()).await?;
            }
            self.advance(status, spec).await?;
        }
    }

    /// Submits the next comparison, or else stores the conclusions; unless another caller has.
    async fn advance(&self, status: Bisection, next: Option<Spec>) -> Result<()> {
        let advanced = self.runs.transact(move |store| {
            let mut stored = store.bisection(status.bisection)?;
            if stored.status.exit_status.is_some()
                || (&stored.status.runs, stored.status.budget) != (&status.runs, status.budget)
            {
                return Ok(());
            }
            stored.status = status;
            if let Some(spec) = next {
                stored.status.runs.push(store.submit(spec)?);
            }
            store.save_bisection(stored).map(drop)
        });
        advanced.await
    }
}

fn run_spec(Comparison { span, archs, cases }: Comparison, sides: &Sides) -> Spec {
    let spec = sides.spec(span);
    let cases = if cases.is_empty() { spec.cases.clone() } else { exact_cases(cases) };
    Spec { archs, cases, skip_same_code: true, ..spec }
}

fn comparison(spec: Spec, sides: &Sides) -> Result<Comparison> {
    let span = sides.span(&spec)?;
    let cases = spec.cases.into_iter().map(|pair| pair.head).collect();
    Ok(Comparison { span, archs: spec.archs, cases })
}
