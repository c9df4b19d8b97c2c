//! The file's tables as they are written, and the checks that span several values.

use std::{collections::BTreeMap, path::Path, time::Duration};

use primfleet_model::{Better, Measure, Metric, Rename, Resources};
use primfleet_proto::Recipe;
use regex::Regex;
use serde::Deserialize;

use super::{
    Config, Nightly, Overrides, Repo, Slurm, Suite,
    cases::{self, CheckedCases},
    values,
    variants::{self, VariantTable},
};
use crate::{Harness, results::google_name::rename_without_run_options};

const NAME_CHARS: usize = 64;
const MOST_METRICS: usize = 32;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    #[serde(default)]
    suite: BTreeMap<String, SuiteTable>,
    #[serde(default)]
    slurm: BTreeMap<String, Slurm>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table headed [suite.NAME]")]
struct SuiteTable {
    #[serde(deserialize_with = "values::operand")]
    repo: String,
    #[serde(default, deserialize_with = "values::branch")]
    branch: Option<String>,
    harness: Harness,
    #[serde(default)]
    build: String,
    #[serde(default, deserialize_with = "values::globs")]
    binaries: Vec<String>,
    #[serde(default, deserialize_with = "values::globs")]
    files: Vec<String>,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default, deserialize_with = "values::folders")]
    sparse: Vec<String>,
    #[serde(default, deserialize_with = "values::folders")]
    paths: Vec<String>,
    #[serde(default, deserialize_with = "values::commit_url")]
    commit_url: Option<String>,
    #[serde(default, deserialize_with = "values::workdir")]
    workdir: String,
    #[serde(default, deserialize_with = "variants::env")]
    env: BTreeMap<String, String>,
    #[serde(default, deserialize_with = "variants::wrapper")]
    wrapper: Option<String>,
    #[serde(default)]
    network: bool,
    #[serde(default)]
    variant: BTreeMap<String, VariantTable>,
    #[serde(default)]
    case: Vec<CheckedCases>,
    #[serde(default = "values::minutes::<120>", deserialize_with = "values::duration")]
    build_timeout: Duration,
    #[serde(default = "values::minutes::<5>", deserialize_with = "values::duration")]
    case_timeout: Duration,
    #[serde(default = "values::minutes::<720>", deserialize_with = "values::duration")]
    deadline: Duration,
    #[serde(default, deserialize_with = "values::percentage")]
    resolution: Option<f64>,
    #[serde(default, deserialize_with = "values::percentage")]
    smallest_effect: Option<f64>,
    #[serde(default, deserialize_with = "values::rounds")]
    max_rounds: Option<u32>,
    #[serde(default)]
    policy: Vec<PolicyTable>,
    #[serde(default, deserialize_with = "values::archs")]
    archs: Vec<String>,
    #[serde(default)]
    rename: Vec<RenameTable>,
    #[serde(default)]
    waiver_trailers: bool,
    #[serde(default)]
    base_fallback: bool,
    #[serde(default)]
    measure: Measure,
    #[serde(default, deserialize_with = "values::budget")]
    budget: Option<Duration>,
    #[serde(default)]
    metric: Vec<CheckedMetric>,
    nightly: Option<Nightly>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table headed [[suite.NAME.metric]]")]
struct MetricTable {
    name: String,
    #[serde(default)]
    better: Option<Better>,
    #[serde(default, deserialize_with = "values::tolerance")]
    tolerance: f64,
}

/// Checked as it is read, so that a mistake is reported with its line.
#[derive(Deserialize)]
#[serde(try_from = "MetricTable")]
struct CheckedMetric(Metric);

impl TryFrom<MetricTable> for CheckedMetric {
    type Error = String;

    fn try_from(MetricTable { name, better, tolerance }: MetricTable) -> Result<Self, String> {
        let name = name.trim().to_owned();
        if name.is_empty() {
            return Err("a metric's name is empty".into());
        }
        let better = better.or(Resources::better(&name)).ok_or_else(|| {
            format!(
                r#"the metric `{name}` is none of a kernel's resources ({}), so it needs `better`, which is "lower" or "higher""#,
                Resources::NAMES.join(", ")
            )
        })?;
        Ok(CheckedMetric(Metric { name, better, tolerance }))
    }
}

fn metrics(tables: Vec<CheckedMetric>) -> Result<Vec<Metric>, String> {
    if tables.len() > MOST_METRICS {
        return Err(format!("a suite has at most {MOST_METRICS} metrics"));
    }
    let mut metrics: Vec<Metric> = Vec::new();
    for CheckedMetric(metric) in tables {
        if metrics.iter().any(|earlier| earlier.name == metric.name) {
            return Err(format!("two metrics are called `{}`", metric.name));
        }
        metrics.push(metric);
    }
    Ok(metrics)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table headed [[suite.NAME.rename]]")]
struct RenameTable {
    #[serde(deserialize_with = "values::regex")]
    from: Regex,
    to: String,
}

impl RenameTable {
    /// The regex crate replaces a group that does not exist with nothing, and reads `$1_a` as the
    /// name `1_a`, so such a mistake would rename to an id that no case has.
    fn checked(self) -> Result<Rename, String> {
        let RenameTable { from, to } = self;
        let references = Regex::new(r"\$\$|\$\{([^}]*)\}|\$(\w+)").expect("the pattern is valid");
        for reference in references.captures_iter(&to) {
            let Some(name) = reference.get(1).or(reference.get(2)) else { continue };
            let exists = match name.as_str().parse::<usize>() {
                Ok(number) => number < from.captures_len(),
                Err(_) => from.capture_names().any(|group| group == Some(name.as_str())),
            };
            if !exists {
                return Err(format!(
                    "the rename to `{to}` uses the group `{}`, which `{from}` lacks; write ${{1}} \
                     before a letter or `_`",
                    name.as_str()
                ));
            }
        }
        if from.as_str().is_empty() {
            return Err("a rename's `from` must not be empty".into());
        }
        Ok(Rename { from: from.to_string(), to })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table headed [[suite.NAME.policy]]")]
struct PolicyTable {
    #[serde(deserialize_with = "values::regex")]
    cases: Regex,
    #[serde(default, deserialize_with = "values::percentage")]
    resolution: Option<f64>,
    #[serde(default, deserialize_with = "values::percentage")]
    smallest_effect: Option<f64>,
    #[serde(default, deserialize_with = "values::rounds")]
    max_rounds: Option<u32>,
}

impl File {
    pub fn into_config(self, folder: &Path) -> Result<Config, String> {
        let mut config = Config { suites: BTreeMap::new(), slurm: self.slurm };
        for arch in config.slurm.keys() {
            check_name(arch).map_err(|cause| format!("[slurm.{arch}]: {cause}"))?;
        }
        for (name, table) in self.suite {
            let suite = table.into_suite(&name, folder);
            let suite = suite.map_err(|cause| format!("[suite.{name}]: {cause}"))?;
            config.suites.insert(name, suite.into());
        }
        Ok(config)
    }
}

impl SuiteTable {
    fn into_suite(self, name: &str, folder: &Path) -> Result<Suite, String> {
        check_name(name)?;
        if self.binaries.is_empty() && self.harness != Harness::Command {
            return Err("`binaries` is missing: it needs at least one glob".into());
        }
        self.harness.check_args(&self.args).map_err(|error| error.to_string())?;
        let sets_inputs = |nightly: &Nightly| nightly.size.is_some() || nightly.seed.is_some();
        if !self.harness.takes_inputs() && self.nightly.as_ref().is_some_and(sets_inputs) {
            return Err(format!("{} binaries take no `size` or `seed`", self.harness));
        }
        let Self { resolution, smallest_effect, max_rounds, .. } = self;
        let policies = self.policy.into_iter().map(|policy| {
            let PolicyTable { cases, resolution, smallest_effect, max_rounds } = policy;
            (cases, Overrides { resolution, smallest_effect, max_rounds })
        });
        let mut renames = Vec::new();
        if self.harness == Harness::GoogleBenchmark {
            renames.push(rename_without_run_options());
        }
        for rename in self.rename {
            renames.push(rename.checked()?);
        }
        let recipe = Recipe {
            suite: name.to_owned(),
            harness: self.harness.name().to_owned(),
            build: values::script(&self.build),
            binaries: self.binaries,
            files: self.files,
            args: self.args,
            sparse: self.sparse,
            build_timeout_ms: self.build_timeout.as_millis() as u64,
            case_timeout_ms: self.case_timeout.as_millis() as u64,
            workdir: self.workdir,
            env: self.env,
            wrapper: self.wrapper.unwrap_or_default(),
            network: self.network,
            commands: cases::of_suite(self.harness, self.case)?,
            ..Recipe::default()
        };
        let mut variants = BTreeMap::new();
        for (variant, table) in self.variant {
            let applied =
                check_name(&variant).and_then(|()| table.apply(&variant, self.harness, &recipe));
            let applied = applied.map_err(|cause| format!("variant `{variant}`: {cause}"))?;
            variants.insert(variant, applied);
        }
        Ok(Suite {
            name: name.to_owned(),
            repo: repo(self.repo, folder),
            branch: self.branch,
            harness: self.harness,
            nightly: self.nightly,
            deadline: self.deadline,
            archs: self.archs,
            renames,
            waiver_trailers: self.waiver_trailers,
            base_fallback: self.base_fallback,
            measure: self.measure,
            budget: self.budget,
            metrics: metrics(self.metric)?,
            overrides: Overrides { resolution, smallest_effect, max_rounds },
            policies: policies.collect(),
            paths: self.paths,
            commit_url: self.commit_url,
            recipe,
            variants,
        })
    }
}

/// Git's own rule: a colon before the first slash makes a URL, as in `git@host:path`.
fn repo(text: String, folder: &Path) -> Repo {
    if text.split('/').next().is_some_and(|first| first.contains(':')) {
        return Repo::Url(text);
    }
    let path = match text.strip_prefix("~/").zip(std::env::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => folder.join(text),
    };
    Repo::Path(path.components().collect())
}

fn check_name(name: &str) -> Result<(), String> {
    let safe = name.len() <= NAME_CHARS
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    safe.then_some(()).ok_or_else(|| {
        format!(
            "a name is up to {NAME_CHARS} letters, digits, `-`, `_` and `.`, \
             and begins with a letter or digit"
        )
    })
}
