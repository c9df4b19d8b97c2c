//! Brings a database up to date with the dataset, where it is older, new or damaged.

use std::{collections::BTreeMap, path::Path};

use anyhow::Result;
use primfleet_analysis::{Analysis, files, history::Dataset, model::RunInfo};
use primfleet_model::{ArchStatus, Origin, RunId, RunState, RunStatus};
use primfleet_proto::{Recipe, journal::Spec};

use super::{finish::completed, store::Store};

/// Makes sure that no run of the dataset is numbered or written again, and that the database has each.
pub(super) fn recover(store: &Store, dataset: &Dataset) -> Result<()> {
    let folders = dataset.run_dirs()?.into_iter();
    let folders = BTreeMap::from_iter(
        folders.filter_map(|it| Some((RunId::from(it.run.parse::<u32>().ok()?), it.path))),
    );
    let last = folders.last_key_value().map_or(0, |(&run, _)| run);
    store.keep_numbers_in(dataset.numbers_file(), last)?;

    let mut known = store.finished_run_ids()?;
    known.extend(store.unfinished_imports()?.into_iter().map(|(_, run)| run));
    let mut nights = BTreeMap::<String, BTreeMap<String, String>>::new();
    for (run, folder) in folders {
        if known.contains(&run) || !folder.join(files::SUMMARY).exists() {
            continue;
        }
        match recover_run(store, run, &folder) {
            Ok(info) => {
                tracing::warn!(
                    run,
                    "the database lacked this run's results, which are recovered from the dataset"
                );
                nights.entry(info.suite.clone()).or_default().extend(nightly_tips(&info));
            }
            Err(error) if Store::caused(&error) => return Err(error),
            Err(error) => {
                tracing::error!(run, "cannot recover the run from the dataset: {error:#}")
            }
        }
    }
    // Without a last night, the next would compare nothing. An older one stays, so that the slowdowns
    // since are found again.
    for (suite, tips) in nights.into_iter().filter(|(_, tips)| !tips.is_empty()) {
        store.change_schedule(&suite, |record| {
            tips.into_iter().for_each(|(arch, tip)| _ = record.measured.entry(arch).or_insert(tip));
        })?;
    }
    Ok(())
}

fn recover_run(store: &Store, run: RunId, folder: &Path) -> Result<RunInfo> {
    let analysis = Analysis::read_verdicts(folder)?;
    let info = analysis.data.info.clone();
    let spec = store.spec(run).unwrap_or_else(|_| spec_of(&info));
    let finished = |arch: &String| ArchStatus {
        arch: arch.clone(),
        state: RunState::Finished,
        ..Default::default()
    };
    let status = RunStatus {
        archs: spec.archs.iter().map(finished).collect(),
        base_variant: info.base_variant.clone(),
        head_variant: info.head_variant.clone(),
        ..spec.status(run)
    };
    store.recover_run(&spec, completed(status, analysis))?;
    Ok(info)
}

/// It names no architecture, since the files do not say whether the run had all of the suite's cases.
fn spec_of(info: &RunInfo) -> Spec {
    Spec {
        recipe: Some(Recipe { suite: info.suite.clone(), ..Recipe::default() }),
        base_commit: info.base_commit.clone(),
        head_commit: info.head_commit.clone(),
        head_subject: info.head_subject.clone(),
        size: info.size,
        seed: info.seed,
        origin: info.origin.into(),
        purpose: info.purpose.clone(),
        submitted_unix_ms: info.started_unix_ms,
        ..Spec::default()
    }
}

/// For a night's own run: each architecture that it measured whole, with the tip.
fn nightly_tips(info: &RunInfo) -> Vec<(String, String)> {
    if info.origin != Origin::Nightly || !info.purpose.is_empty() {
        return Vec::new();
    }
    let archs = info.platforms.iter().map(|it| &it.platform.arch);
    let whole = archs.filter(|&arch| info.problems.iter().all(|problem| problem.arch != *arch));
    whole.map(|arch| (arch.clone(), info.head_commit.clone())).collect()
}
