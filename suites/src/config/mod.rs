//! `primfleet.toml`.

mod cases;
mod explain;
mod file;
#[cfg(test)]
mod tests;
mod values;
mod variants;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use primfleet_model::{DEFAULT_VARIANT, Measure, Metric, Policy, Rename};
use primfleet_proto::Recipe;
use regex::Regex;
use serde::Deserialize;

use crate::{Harness, text};

/// The largest configuration file.
const FILE_BYTES: u64 = 1 << 20;

/// What is wrong with a configuration or with the choice of a suite. Always the user's to mend.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub suites: BTreeMap<String, Arc<Suite>>,
    /// By architecture.
    pub slurm: BTreeMap<String, Slurm>,
}

#[derive(Clone, Debug)]
pub struct Suite {
    /// Safe as the name of a folder.
    pub name: String,
    pub repo: Repo,
    pub branch: Option<String>,
    pub harness: Harness,
    pub nightly: Option<Nightly>,
    /// How long a run may take before it is ended as incomplete.
    pub deadline: Duration,
    /// The architectures that a run must measure. Empty: whichever the fleet has.
    pub archs: Vec<String>,
    /// Oldest first.
    pub renames: Vec<Rename>,
    /// Whether a commit's message can hold a waiver.
    pub waiver_trailers: bool,
    /// Whether a commit whose base does not build is compared with the last ancestor that does.
    pub base_fallback: bool,
    /// For submissions. A night measures all.
    pub measure: Measure,
    /// Device time, on each platform, for cases that the rule leaves in doubt.
    pub budget: Option<Duration>,
    pub metrics: Vec<Metric>,
    /// Commits that are equal in these files and folders are the same source. Empty: they must be
    /// equal in all that `sparse` checks out.
    pub paths: Vec<String>,
    /// With `{commit}` in it.
    commit_url: Option<String>,
    recipe: Recipe,
    variants: BTreeMap<String, Recipe>,
    overrides: Overrides,
    policies: Vec<(Regex, Overrides)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Repo {
    Url(String),
    /// Absolute.
    Path(PathBuf),
}

/// Where a case departs from the default policy. Changes are fractions: 0.02 is 2%.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Overrides {
    pub resolution: Option<f64>,
    pub smallest_effect: Option<f64>,
    pub max_rounds: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Nightly {
    /// A cron expression.
    #[serde(deserialize_with = "values::schedule")]
    pub schedule: String,
    #[serde(default = "values::utc", deserialize_with = "values::time_zone")]
    pub time_zone: String,
    #[serde(default, deserialize_with = "values::filter")]
    pub filter: Option<String>,
    /// Empty for every architecture.
    #[serde(default)]
    pub arch: Vec<String>,
    #[serde(default, deserialize_with = "values::size")]
    pub size: Option<u64>,
    pub seed: Option<u32>,
    /// The most comparisons that one night may spend on bisection.
    #[serde(default = "values::count::<30>")]
    pub bisect_budget: u32,
    #[serde(default, deserialize_with = "values::http_url")]
    pub webhook: Option<String>,
    #[serde(default)]
    pub webhook_format: WebhookFormat,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WebhookFormat {
    #[default]
    Json,
    Slack,
    Teams,
    GoogleChat,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Slurm {
    pub partition: String,
    #[serde(default = "values::count::<1>", deserialize_with = "values::positive")]
    pub max_jobs: u32,
    #[serde(default)]
    pub sbatch_args: Vec<String>,
    #[serde(default = "values::minutes::<240>", deserialize_with = "values::duration")]
    pub time_limit: Duration,
    #[serde(default = "values::minutes::<2>", deserialize_with = "values::duration")]
    pub idle_exit: Duration,
    /// The path of the `agent` binary on the nodes.
    #[serde(default = "values::agent")]
    pub agent: String,
    /// The coordinator's URL as the nodes reach it.
    #[serde(default, deserialize_with = "values::http_url")]
    pub coordinator: Option<String>,
    #[serde(default)]
    pub agent_args: Vec<String>,
    /// Whether agents are given `--sandbox`. Without the key they are not, and `serve` warns of that.
    pub sandbox: Option<bool>,
}

impl Config {
    pub fn load(path: impl AsRef<Path>) -> Result<Config, ConfigError> {
        Config::of_file(path.as_ref(), &Config::read(path.as_ref())?)
    }

    /// The first half of [`Config::load`], for whoever watches the file.
    pub fn read(path: &Path) -> Result<String, ConfigError> {
        let text = text::read(path, FILE_BYTES).map_err(|error| in_file(path, error))?;
        text::check_decoded(&text).map_err(|cause| in_file(path, cause))?;
        Ok(text)
    }

    /// The second half.
    pub fn of_file(path: &Path, text: &str) -> Result<Config, ConfigError> {
        let absolute = std::path::absolute(path).map_err(|error| in_file(path, error))?;
        let folder = absolute.parent().unwrap_or(&absolute);
        Config::parse(text, folder).map_err(|error| in_file(path, error))
    }

    /// `folder` is absolute, and is what a relative `repo` starts from.
    pub fn parse(text: &str, folder: &Path) -> Result<Config, ConfigError> {
        let file: file::File =
            toml::from_str(text).map_err(|error| ConfigError(explain::toml(&error, text)))?;
        file.into_config(folder).map_err(ConfigError)
    }

    /// The suite of that name, or the only one.
    pub fn suite(&self, name: Option<&str>) -> Result<&Arc<Suite>, ConfigError> {
        let names = || self.suites.keys().map(String::as_str).collect::<Vec<_>>();
        let mut suites = self.suites.values();
        match (name, suites.next(), suites.next()) {
            (_, None, _) => Err("no suite is configured: add a [suite.NAME] table".to_owned()),
            (None, Some(only), None) => Ok(only),
            (None, ..) => Err(format!("choose a suite with --suite: {}", names().join(", "))),
            (Some(name), ..) => {
                self.suites.get(name).ok_or_else(|| explain::unknown("suite", name, &names()))
            }
        }
        .map_err(ConfigError)
    }
}

fn in_file(path: &Path, cause: impl std::fmt::Display) -> ConfigError {
    ConfigError(format!("{}: {cause}", path.display()))
}

impl Suite {
    /// What an agent needs to build and run the suite.
    pub fn recipe(&self) -> Recipe {
        self.recipe.clone()
    }

    /// The same, with a variant applied. An empty name applies none, like `default`.
    pub fn variant(&self, name: &str) -> Result<Recipe, ConfigError> {
        match self.variants.get(name.trim()) {
            Some(recipe) => Ok(recipe.clone()),
            None if ["", DEFAULT_VARIANT].contains(&name.trim()) => Ok(self.recipe()),
            None if self.variants.is_empty() => Err(ConfigError(format!(
                "suite `{0}` has no variants: add a [suite.{0}.variant.NAME] table",
                self.name
            ))),
            None => {
                let names = self.variants.keys().map(String::as_str).chain([DEFAULT_VARIANT]);
                let typed = format!("{name:.80}");
                Err(ConfigError(explain::unknown("variant", &typed, &Vec::from_iter(names))))
            }
        }
    }

    /// Empty unless the suite has a `commit_url`.
    pub fn commit_url(&self, commit: &str) -> String {
        self.commit_url.as_ref().map(|url| url.replace(values::COMMIT, commit)).unwrap_or_default()
    }

    /// The folders that are checked out; none for the whole tree.
    pub fn sparse(&self) -> &[String] {
        &self.recipe.sparse
    }

    /// The suite's own settings, overridden key by key by each matching policy in the file's order.
    pub fn policy(&self, case: &str) -> Overrides {
        let matching = self.policies.iter().filter(|(cases, _)| cases.is_match(case));
        matching.fold(self.overrides, |earlier, (_, later)| Overrides {
            resolution: later.resolution.or(earlier.resolution),
            smallest_effect: later.smallest_effect.or(earlier.smallest_effect),
            max_rounds: later.max_rounds.or(earlier.max_rounds),
        })
    }

    /// The default policy, with [`Suite::policy`] laid over it.
    pub fn full_policy(&self, case: &str) -> Policy {
        let (set, default) = (self.policy(case), Policy::default());
        Policy {
            resolution: set.resolution.unwrap_or(default.resolution),
            smallest_effect: set.smallest_effect.unwrap_or(default.smallest_effect),
            max_rounds: set.max_rounds,
        }
    }

    /// The patterns of the policies that match none of `cases`.
    pub fn unmatched_policies(&self, cases: &[&str]) -> Vec<String> {
        let patterns = self.policies.iter().map(|(pattern, _)| pattern);
        let unmatched = patterns.filter(|pattern| !cases.iter().any(|case| pattern.is_match(case)));
        unmatched.map(Regex::to_string).collect()
    }
}
