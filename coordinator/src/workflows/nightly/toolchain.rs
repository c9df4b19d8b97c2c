//! Finds what a new toolchain costs.
//!
//! Both sides of a run have one toolchain, so no night's own run can show that. But where its base is
//! not the artifact that the last night measured, the two can be compared.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use primfleet_analysis::model::PlatformInfo;
use primfleet_model::{Culprit, Effect, Night, RunId, Verdict, format::shortened};
use primfleet_proto::{Built, Recipe, journal::Spec};

use super::{Nightly, assess::Finished, references::follow_up};
use crate::workflows::outcome::exact_cases;

/// How many nights back the last one of an architecture is looked for.
const NIGHTS: u32 = 30;
/// On how many nights a comparison that does not settle is made.
const ATTEMPTS: usize = 5;
const PURPOSE: &str = "Toolchain change";

/// The last tip that a night measured for an architecture, and how it was built.
struct LastBuild {
    commit: String,
    info: PlatformInfo,
    recipe: Recipe,
}

impl Nightly {
    /// A run for each architecture whose base has been built, or is run, in another way.
    pub(super) async fn toolchain_runs(
        &self,
        tonight: &Finished,
        notes: &mut Vec<String>,
    ) -> Result<Vec<Spec>> {
        let (model, mut specs) = (&tonight.spec, Vec::new());
        let mut last_builds = self.last_builds(model, notes).await?;
        for arch in &model.archs {
            let Some(now) = platform(tonight, arch).filter(|it| !it.base_artifact.is_empty())
            else {
                continue;
            };
            let Some(LastBuild { commit, info: before, recipe }) = last_builds.remove(arch) else {
                continue;
            };
            let base_recipe = Some(recipe)
                .filter(|old| Some(how_it_runs(old)) != model.recipe.as_ref().map(how_it_runs));
            // Another base says nothing of whether that commit still builds to the same artifact.
            let is_alike = if commit == model.base_commit {
                before.head_artifact == now.base_artifact
            } else {
                before.toolchain == now.toolchain
            };
            if is_alike && base_recipe.is_none() {
                continue;
            }
            let (_, repository) = self.runs.suite(model.suite())?;
            let (hash, is_known) =
                (before.head_artifact.clone(), repository.resolve(&commit).await.is_ok());
            let built = self.runs.read(move |store| store.build_of(&hash)).await?;
            let Some(built) = built.filter(|_| is_known) else {
                if before.toolchain != now.toolchain {
                    notes.push(format!(
                        "The toolchain for {arch} has changed, and the last night's artifact or \
                         commit is gone, so what the change costs is unknown."
                    ));
                }
                continue;
            };
            // A night starts afresh once its base no longer builds. Then only the tip can be built.
            let (head_commit, note) = if model.base_commit == model.head_commit
                && commit != model.base_commit
            {
                (&model.head_commit, "Base is the last artifact of a commit that no longer builds.")
            } else {
                (&commit, "Base is last night's artifact, and head is the same commit built again.")
            };
            let spec = Spec {
                base_commit: commit.clone(),
                head_commit: head_commit.clone(),
                head_subject: repository.subject(head_commit).await?,
                archs: vec![arch.clone()],
                base_built: Some(Built { toolchain: before.toolchain, ..built }),
                base_recipe,
                purpose: PURPOSE.into(),
                ..follow_up(model, note)
            };
            specs.push(self.runs.with_sources(spec).await?);
        }
        Ok(specs)
    }

    /// The last night's toolchain runs again, on the cases that they left in doubt.
    pub(super) async fn repeated_toolchain_runs(
        &self,
        suite: &str,
        notes: &mut Vec<String>,
    ) -> Result<Vec<Spec>> {
        let mut recent = Vec::new();
        for night in self.measured_nights(suite).await?.iter().take(ATTEMPTS) {
            let mut runs = Vec::new();
            for &run in &night.reference_runs {
                runs.extend(self.runs.spec_of(run).await.map(|spec| (run, spec)));
            }
            runs.retain(|(_, spec)| spec.base_built.is_some());
            recent.push(runs);
        }
        let mut specs = Vec::new();
        for (run, spec) in recent.first().into_iter().flatten() {
            let Some(Finished { analysis, .. }) = self.earlier_run(*run, notes).await else {
                continue;
            };
            let in_doubt = analysis.rows().filter(|(_, row)| row.verdict == Verdict::Inconclusive);
            let in_doubt = BTreeSet::from_iter(in_doubt.map(|(key, _)| key.case));
            if in_doubt.is_empty() {
                continue;
            }
            let attempts =
                recent.iter().flatten().filter(|(_, it)| it.base_built == spec.base_built);
            let hash =
                spec.base_built.iter().map(|built| built.artifact.clone()).collect::<String>();
            let is_cached = self.runs.read(move |store| store.build_of(&hash)).await?.is_some();
            if is_cached && attempts.count() < ATTEMPTS {
                specs.push(Spec { cases: exact_cases(in_doubt), ..spec.clone() });
            } else {
                notes.push(format!(
                    "What the change of toolchain costs stays unknown for the inconclusive cases of run {run}."
                ));
            }
        }
        Ok(specs)
    }

    /// Newest first.
    async fn measured_nights(&self, suite: &str) -> Result<Vec<Night>> {
        let suite = suite.to_owned();
        let mut nights = self.runs.read(move |store| store.nights(Some(&suite), NIGHTS)).await?;
        nights.retain(|night| night.exit_status.is_some() && !night.runs.is_empty());
        Ok(nights)
    }

    /// By architecture, for those of `tonight` that have one.
    async fn last_builds(
        &self,
        tonight: &Spec,
        notes: &mut Vec<String>,
    ) -> Result<BTreeMap<String, LastBuild>> {
        let mut found = BTreeMap::new();
        for night in self.measured_nights(tonight.suite()).await? {
            for &run in &night.runs {
                let lacking = tonight.archs.iter().filter(|arch| !found.contains_key(*arch));
                let lacking = Vec::from_iter(lacking);
                if lacking.is_empty() {
                    return Ok(found);
                }
                let Some(earlier) = self.earlier_run(run, notes).await else { continue };
                let problems = &earlier.analysis.data.info.problems;
                for arch in lacking {
                    if let (Some(info), Some(recipe)) =
                        (platform(&earlier, arch), &earlier.spec.recipe)
                        && problems.iter().all(|problem| problem.arch != *arch)
                    {
                        let (commit, info, recipe) =
                            (night.head_commit.clone(), info.clone(), recipe.clone());
                        found.insert(arch.clone(), LastBuild { commit, info, recipe });
                    }
                }
            }
        }
        Ok(found)
    }

    /// A run of an earlier night. One that cannot be read is a note, and does not hold up this night.
    async fn earlier_run(&self, run: RunId, notes: &mut Vec<String>) -> Option<Finished> {
        let read = self.finished(&[run]).await;
        read.inspect_err(|error| {
            notes.push(format!("Run {run}, of an earlier night, cannot be read: {error:#}"))
        })
        .ok()?
        .pop()
    }
}

fn platform<'a>(run: &'a Finished, arch: &str) -> Option<&'a PlatformInfo> {
    run.analysis.data.info.platforms.iter().find(|info| info.platform.arch == arch && !info.untimed)
}

fn how_it_runs(recipe: &Recipe) -> impl PartialEq + use<> {
    (recipe.env.clone(), recipe.wrapper.clone(), recipe.args.clone())
}

/// What is to blame for the cases that such a run finds worse.
pub fn culprit(run: &Finished, mut cases: Vec<Effect>) -> Culprit {
    let info = run.analysis.data.info.platforms.first();
    let mut change = match info
        .and_then(|info| Some((info.base_toolchain.as_ref()?, &info.toolchain)))
    {
        Some((from, to)) => {
            format!("the toolchain, from {} to {}", shortened(from, 300), shortened(to, 300))
        }
        None => {
            format!("a change in how the suite is built or run, at {:.12}", run.spec.head_commit)
        }
    };
    if run.spec.base_commit != run.spec.head_commit {
        let (base, head) = (&run.spec.base_commit, &run.spec.head_commit);
        change += &format!(", or the commits from {base:.12} to {head:.12}");
    }
    cases.sort_by(|a, b| b.severity().total_cmp(&a.severity()));
    let commit = run.spec.head_commit.clone();
    Culprit {
        first_commit: commit.clone(),
        good_commit: commit.clone(),
        commit,
        change,
        cases,
        run: run.run,
        ..Culprit::default()
    }
}
