//! Measures past commits for the history: an ordinary run of each, with no base.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, bail};
use primfleet_model::{Origin, RunId, RunState, RunStatus, Side, format::count};
use primfleet_proto::journal::Spec;
use tokio::sync::Mutex;

use crate::{
    engine::{Repository, Runs, SAME_COMMIT, Scope},
    error::RequestError,
};

/// A commit's time is the median of this many invocations.
const ROUNDS: u32 = 5;
const MOST_COMMITS: usize = 500;
/// Two requests at once must not both find a commit unmeasured.
static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());

pub struct Backfiller(pub Runs);

#[derive(Default)]
pub struct Backfill {
    /// Those submitted now, and those of the same commits that were under way.
    pub runs: Vec<RunId>,
    pub notes: Vec<String>,
}

impl Backfiller {
    /// Measures every `every`th commit that changes the source, from `scope.base` to `scope.commit`.
    /// Whatever the scope leaves open is as the nightly has it, so that the times join its series.
    pub async fn start(&self, mut scope: Scope, every: usize) -> Result<Backfill> {
        if every == 0 || scope.base.trim().is_empty() {
            bail!(RequestError::bad_input(
                "a backfill needs a first commit, and a spacing of at least 1"
            ));
        }
        if !scope.variant.is_empty() || !scope.base_variant.is_empty() {
            bail!(RequestError::bad_input("a variant's times do not join the history"));
        }
        self.0.reload().await?;
        let (suite, repository) = self.0.suite(&scope.suite)?;
        if let Some(nightly) = &suite.nightly {
            scope = scope.or_nightly(nightly);
        }
        let ends = self.0.spec(scope).await?;
        let mut backfill = Backfill::default();
        backfill.notes.extend(ends.notes.iter().filter(|note| *note != SAME_COMMIT).cloned());
        let commits = choose(&repository, &ends, every, &mut backfill.notes).await?;

        let _turn = ONE_AT_A_TIME.lock().await;
        let earlier = self.earlier_runs(&ends, &commits).await?;
        let (mut specs, mut measured) = (Vec::new(), 0);
        for commit in commits.into_iter().rev() {
            let (mut lacking, mut under_way) = (BTreeSet::from_iter(ends.archs.clone()), false);
            for run in earlier.get(&commit).into_iter().flatten() {
                let mut serves = false;
                for arch in archs_served(run) {
                    serves |= lacking.remove(arch);
                }
                if serves && run.state != RunState::Finished {
                    backfill.runs.push(run.run);
                    under_way = true;
                }
            }
            if lacking.is_empty() {
                measured += usize::from(!under_way);
                continue;
            }
            let spec = Spec {
                head_subject: repository.subject(&commit).await?,
                head_commit: commit,
                base_commit: String::new(),
                archs: lacking.into_iter().collect(),
                fixed_rounds: ROUNDS,
                origin: Origin::Backfill.into(),
                purpose: "Backfill".into(),
                background: true,
                // It waits for those before it, and then has the suite's usual time.
                deadline_unix_ms: ends.deadline_unix_ms.saturating_mul(specs.len() as u64 + 1),
                notes: vec!["Measured for the history, with no base.".into()],
                gate: None,
                ..ends.clone()
            };
            specs.push(self.0.with_sources(spec).await?);
        }
        if measured > 0 {
            backfill
                .notes
                .push(format!("Left out {} with times already.", count(measured, "commit")));
        }
        let submit = self.0.transact(|store| {
            specs.into_iter().map(|spec| store.submit(spec)).collect::<Result<Vec<_>>>()
        });
        backfill.runs.extend(submit.await?);
        backfill.runs.sort_unstable();
        Ok(backfill)
    }

    /// By head commit, the runs that give the history all the cases that `wanted` would.
    async fn earlier_runs(
        &self,
        wanted: &Spec,
        commits: &[String],
    ) -> Result<HashMap<String, Vec<RunStatus>>> {
        let mut found = HashMap::<_, Vec<_>>::new();
        for status in self.0.statuses(u32::MAX).await? {
            let run = status.run;
            if status.suite != wanted.suite()
                || !matches!(status.origin, Origin::Submit | Origin::Nightly | Origin::Backfill)
                || !commits.contains(&status.head_commit)
                || self.0.dataset().is_excluded(&status.suite, &run.to_string())
            {
                continue;
            }
            let Ok(spec) = self.0.spec_of(run).await else { continue };
            let has_every_case = spec.cases.is_empty()
                && !(spec.skip_same_code || spec.same_source)
                && (spec.filter.is_empty() || spec.filter == wanted.filter);
            if has_every_case
                && (spec.size, spec.seed) == (wanted.size, wanted.seed)
                && spec.variant(Side::Head).is_empty()
            {
                found.entry(status.head_commit.clone()).or_default().push(status);
            }
        }
        Ok(found)
    }
}

/// The architectures that a run has measured with no problem, or may yet.
fn archs_served(run: &RunStatus) -> impl Iterator<Item = &String> {
    let archs = run.archs.iter().map(|status| &status.arch);
    archs.filter(|&arch| run.problems.iter().all(|it| !it.arch.is_empty() && it.arch != *arch))
}

/// Oldest first. The first commit, and the last that changes the source, are always among them.
async fn choose(
    repository: &Repository,
    ends: &Spec,
    every: usize,
    notes: &mut Vec<String>,
) -> Result<Vec<String>> {
    let branch = repository.first_parents(None, &repository.tip().await?).await?;
    let place = |commit: &String| {
        branch.iter().position(|other| other == commit).ok_or_else(|| {
            RequestError::BadInput(format!(
                "{commit:.12} is not among the first parents of the suite's branch, so history would leave it out"
            ))
        })
    };
    let (first, last) = (place(&ends.base_commit)?, place(&ends.head_commit)?);
    if first > last {
        bail!(RequestError::bad_input("--from is later than --to: are they the wrong way round?"));
    }
    let line = &branch[first..=last];
    let changes = repository.source_changes(line).await?.into_iter().map(|change| change.commit);
    let sources: Vec<String> = [line[0].clone()].into_iter().chain(changes).collect();
    if sources.len() < line.len() {
        let unchanged = count(line.len() - sources.len(), "commit");
        notes.push(format!("Left out {unchanged} with no change to the suite's source."));
    }
    let mut chosen: Vec<String> =
        sources.iter().step_by(every).chain(sources.last()).cloned().collect();
    chosen.dedup();
    if chosen.len() > MOST_COMMITS {
        bail!(RequestError::BadInput(format!(
            "that is {}, and a backfill takes at most {MOST_COMMITS}: give --every {}, or a shorter range",
            count(chosen.len(), "commit"),
            sources.len().div_ceil(MOST_COMMITS - 1)
        )));
    }
    Ok(chosen)
}
