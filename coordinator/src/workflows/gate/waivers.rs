//! Waivers in commit messages, and how a night knows a waived change again after its merge.

use std::collections::HashMap;

use anyhow::Result;
use primfleet_model::Waiver;
use primfleet_proto::journal::Spec;

use crate::engine::{Repository, Runs, StoredWaiver};

/// A line of a commit's message that is meant as a waiver.
pub struct Trailer {
    pub commit: String,
    /// Or else what is wrong with the line.
    pub waiver: Result<Waiver, String>,
}

/// The trailers of the commits that `head` has and `base` lacks. One may stand on any line, since a
/// squash joins several messages into one, and may indent them.
pub async fn trailers(repository: &Repository, base: &str, head: &str) -> Result<Vec<Trailer>> {
    let mut trailers = Vec::new();
    for commit in repository.commits(base, head).await? {
        for (key, value) in commit.message.lines().filter_map(|line| line.split_once(':')) {
            if key.trim().eq_ignore_ascii_case(Waiver::TRAILER) {
                let waiver = Waiver::from_trailer(value, &commit.author).map_err(|cause| {
                    format!(
                        "the {} of {:.12} cannot be read: {cause}",
                        Waiver::TRAILER,
                        commit.hash
                    )
                });
                trailers.push(Trailer { commit: commit.hash.clone(), waiver });
            }
        }
    }
    Ok(trailers)
}

/// What to store of the waivers that were given by flag for a run.
pub(super) async fn records(
    repository: &Repository,
    spec: &Spec,
    waivers: Vec<Waiver>,
) -> Result<Vec<StoredWaiver>> {
    if waivers.is_empty() {
        return Ok(Vec::new());
    }
    let head = &spec.head_commit;
    let fork = repository.merge_base(&spec.base_commit, head).await;
    let fork = fork.as_ref().unwrap_or(&spec.base_commit);
    let patch = repository.patch_id(fork, head).await?;
    let commit_patches = repository.commit_patch_ids(fork, head).await?;
    let record = |waiver| StoredWaiver {
        waiver,
        head_commit: head.clone(),
        patch: patch.clone(),
        commit_patches: commit_patches.iter().map(|(id, _)| id.clone()).collect(),
    };
    Ok(waivers.into_iter().map(record).collect())
}

/// The waivers of the changes that a branch took in between a night's two commits. Each names the
/// branch's own commits that brought its change: the merge, the squash, or the rebased ones.
pub async fn merged(runs: &Runs, spec: &Spec) -> Result<Vec<Waiver>> {
    let (suite, repository) = runs.suite(spec.suite())?;
    let (base, tip, name) = (&spec.base_commit, &spec.head_commit, suite.name.clone());
    let stored = runs.read(move |store| store.waivers(&name)).await?;
    let trailers = match suite.waiver_trailers {
        true => trailers(repository, base, tip).await?,
        false => Vec::new(),
    };
    if stored.is_empty() && trailers.is_empty() {
        return Ok(Vec::new());
    }

    // By hash: the commit of the branch that brought each commit in.
    let mut brought_by: HashMap<String, String> = HashMap::new();
    let mut previous = base.clone();
    for commit in repository.first_parents(Some(base), tip).await? {
        for brought in repository.commits(&previous, &commit).await? {
            brought_by.insert(brought.hash, commit.clone());
        }
        previous = commit;
    }
    let patches: HashMap<String, String> =
        repository.commit_patch_ids(base, tip).await?.into_iter().collect();
    let by_patch = |patch: &String| brought_by.get(patches.get(patch)?).cloned();

    let mut merged: Vec<Waiver> = Vec::new();
    for StoredWaiver { waiver, head_commit, patch, commit_patches } in stored {
        let each_commit: Option<Vec<String>> = commit_patches.iter().map(by_patch).collect();
        let as_one = || by_patch(&patch).or_else(|| brought_by.get(&head_commit).cloned());
        let commits = each_commit.filter(|all| !all.is_empty()).or_else(|| Some(vec![as_one()?]));
        let Some(mut commits) = commits else { continue };
        commits.dedup();
        // A change that was submitted several times has the last word on each pattern.
        if !merged.iter().any(|later| later.cases == waiver.cases && later.commits == commits) {
            merged.push(Waiver { commits, ..waiver });
        }
    }
    for Trailer { commit, waiver } in trailers {
        let commits = Vec::from_iter(brought_by.get(&commit).cloned());
        merged.extend(waiver.map(|waiver| Waiver { commits, ..waiver }));
    }
    Ok(merged)
}
