//! The stored runs of a suite as a history, and the exclusion of a run from it.

use std::collections::HashMap;

use anyhow::{Result, bail};
use primfleet_analysis::history::{CommitInfo, Exclusion, History};
use primfleet_model::{
    Culprit, Finding, Renames, RunId, Side,
    format::{check_reason, shortened},
};
use primfleet_suites::config::Suite;

use super::nightly::Nightly;
use crate::{
    engine::{Repository, Runs, Store, compile_filter, run_id, wall_clock},
    error::RequestError,
};

const LONGEST_SUBJECT: usize = 200;

pub struct Histories(pub Runs);

impl Histories {
    /// Along the first parents of the suite's branch. An empty filter takes every case.
    pub async fn history(&self, suite: &str, filter: &str) -> Result<History> {
        let (suite, repository) = self.0.suite(suite)?;
        let (filter, renames) = (compile_filter(filter)?, Renames::new(&suite.renames)?);
        let (dataset, name) = (self.0.dataset().clone(), suite.name.clone());
        // Each submission fetches, so a mirror that has no branch yet has no runs either.
        let order = match repository.tip().await {
            Ok(tip) => repository.first_parents(None, &tip).await?,
            Err(_) if dataset.commits(&name)?.is_empty() => Vec::new(),
            Err(error) => return Err(error),
        };
        let findings = Nightly { runs: self.0.clone() }.findings(&name, None).await?;
        let (mut culprits, branch) = (self.culprits(&name).await?, order.clone());
        culprits.extend(toolchain_culprits(&findings));
        let read = move || {
            dataset.history_with_culprits(&name, &order, Some(&filter), &renames, &culprits)
        };
        let mut history = tokio::task::spawn_blocking(read).await??;
        history.link_culprits(findings.iter().flat_map(|it| &it.causes).map(Culprit::id));
        describe_commits(&mut history, &suite, &repository, &branch).await?;
        Ok(history)
    }

    /// The history of the case that has exactly this id, or had it before a rename.
    pub async fn history_of_case(&self, suite: &str, case: &str) -> Result<History> {
        let renames = Renames::new(&self.0.suite(suite)?.0.renames)?;
        let ids = renames.later_ids(case).into_iter().chain([case.to_owned()]);
        let ids = Vec::from_iter(ids.map(|id| regex::escape(&id)));
        self.history(suite, &format!("^(?:{})$", ids.join("|"))).await
    }

    /// Of the nights' bisections and of people's, but for those of a variant.
    async fn culprits(&self, suite: &str) -> Result<Vec<Culprit>> {
        let mut all = self.0.read(Store::finished_bisections).await?;
        all.retain(|it| it.status.suite == suite && it.ends.variant(Side::Head).is_empty());
        Ok(all.into_iter().flat_map(|it| it.status.culprits).collect())
    }

    /// Takes a finished run out of the history. Its reports and verdicts stay.
    pub async fn exclude(&self, run: &str, reason: String, by: String) -> Result<RunId> {
        check_reason(&reason).map_err(RequestError::BadInput)?;
        let run = run_id(run)?;
        self.0.folder(run).await?;
        let (status, dataset) = (self.0.status(run).await?, self.0.dataset().clone());
        if dataset.is_excluded(&status.suite, &run.to_string()) {
            bail!(RequestError::BadInput(format!(
                "run {run} is excluded already; to give another reason, undo that first"
            )));
        }
        let exclusion = Exclusion { run: run.to_string(), reason, by, unix_ms: wall_clock() };
        if !tokio::task::spawn_blocking(move || dataset.exclude(&status.suite, &exclusion))
            .await??
        {
            bail!(RequestError::BadInput(format!("run {run} is not one that history reads")));
        }
        Ok(run)
    }

    /// Undoes [`Histories::exclude`].
    pub async fn include(&self, run: &str) -> Result<RunId> {
        let run = run_id(run)?;
        if !self.0.dataset().include(&self.0.status(run).await?.suite, &run.to_string())? {
            bail!(RequestError::BadInput(format!("run {run} is not excluded")));
        }
        Ok(run)
    }
}

/// The changes of toolchain that were measured at one commit, each with a case that it made worse.
fn toolchain_culprits(findings: &[Finding]) -> impl Iterator<Item = Culprit> {
    let own =
        findings.iter().filter(|it| it.blames_toolchain() && it.base_commit == it.head_commit);
    own.filter_map(|it| {
        Some(Culprit { cases: vec![it.effect.clone()], ..it.causes.first()?.clone() })
    })
}

/// Gives the history each commit's subject and author, and the commits between two measured ones
/// that change the source.
async fn describe_commits(
    history: &mut History,
    suite: &Suite,
    repository: &Repository,
    branch: &[String],
) -> Result<()> {
    let Some((oldest, newest)) = history.ends() else { return Ok(()) };
    let commits = repository.commits(oldest, newest).await?.into_iter().map(|commit| CommitInfo {
        subject: shortened(commit.message.lines().next().unwrap_or_default(), LONGEST_SUBJECT),
        author: commit.author,
        url: suite.commit_url(&commit.hash),
        commit: commit.hash,
        page: None,
    });
    let places: HashMap<&String, usize> = branch.iter().zip(0..).collect();
    let mut candidates = HashMap::new();
    for gap in history.unexplained_gaps() {
        let changes = repository.source_changes(&branch[places[&gap.0]..=places[&gap.1]]).await?;
        candidates.insert(gap, changes.into_iter().map(|change| change.commit).collect());
    }
    history.describe_commits(commits, candidates);
    Ok(())
}
