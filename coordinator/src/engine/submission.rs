//! Turns a request into a run: checks it, resolves its revisions and chooses its architectures.

use std::time::Duration;

use anyhow::{Result, bail};
use backon::{ConstantBuilder, Retryable};
use primfleet_model::{Gate, SOFTWARE_ARCH, checked_archs};
use primfleet_proto::{Wire, journal::Spec};
use primfleet_suites::config::{Nightly, Suite};
use regex::Regex;

use super::{scheduler::Scheduler, state::State, wall_clock};
use crate::error::RequestError;

pub const SAME_COMMIT: &str =
    "Base and head are the same commit, so this run gauges the fleet's noise.";
const LONGEST_FILTER: usize = 64 << 10;
/// Lets an agent that was started with the submission register: five seconds in all.
const FIRST_AGENT_WAIT: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(100)).with_max_times(50);

/// What a run is to measure. Whatever is empty takes its default.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub suite: String,
    pub commit: String,
    pub base: String,
    pub filter: String,
    pub archs: Vec<String>,
    pub size: Option<u64>,
    pub seed: Option<u32>,
    pub deadline_ms: Option<u64>,
    pub variant: String,
    pub base_variant: String,
    /// Whether the run ends at once if its sides are the same source.
    pub skip_same_source: bool,
    /// Whether the default architectures include those that only a builder offers.
    pub with_builders: bool,
}

impl Scope {
    /// Takes whatever is left open from a suite's `nightly` table.
    pub fn or_nightly(mut self, nightly: &Nightly) -> Scope {
        (self.size, self.seed) = (self.size.or(nightly.size), self.seed.or(nightly.seed));
        if self.filter.is_empty() {
            self.filter = nightly.filter.clone().unwrap_or_default();
        }
        if self.archs.is_empty() {
            self.archs = nightly.arch.clone();
        }
        self
    }
}

/// The spec's times count from 0 until it is submitted.
pub(super) async fn spec(state: &State, scope: Scope) -> Result<Spec> {
    let (suite, repository) = state.suite(&scope.suite)?;
    state.config().suite(Some(&suite.name)).map_err(RequestError::bad_input)?;
    let variant = |name: &str| suite.variant(name).map_err(RequestError::bad_input);
    let (recipe, chosen_base_recipe) = (variant(&scope.variant)?, variant(&scope.base_variant)?);
    compile_filter(&scope.filter)?;
    if scope.size == Some(0) {
        bail!(RequestError::bad_input("the size must be more than 0"));
    }
    if !suite.harness.takes_inputs() && (scope.size.is_some() || scope.seed.is_some()) {
        bail!(RequestError::BadInput(format!(
            "{} benchmarks take no --size or --seed",
            suite.harness
        )));
    }
    let named = checked_archs(&scope.archs).map_err(RequestError::BadInput)?;
    repository.fetch().await?;
    let head_commit = repository.resolve(&scope.commit).await?;
    let base_commit = match scope.base.as_str() {
        "" => repository.default_base(&head_commit).await?,
        base => repository.resolve(base).await?,
    };
    // One commit with one variant on both sides would show only noise.
    let follows_head = scope.base_variant.trim().is_empty() && base_commit != head_commit;
    let base_recipe = Some(chosen_base_recipe).filter(|it| !follows_head && *it != recipe);
    let mut sources = repository.sources(&[&base_commit, &head_commit]).await?;
    let is_alike = base_commit != head_commit
        && !sources.is_empty()
        && sources.get(&base_commit) == sources.get(&head_commit);
    let same_source = is_alike && scope.skip_same_source && base_recipe.is_none();
    // Whoever measures them all the same asks what their other differences do.
    if is_alike {
        sources.clear();
    }
    let (archs, absent_archs) = if same_source {
        Default::default()
    } else if named.is_empty() {
        default_archs(state, &suite, scope.with_builders).await?
    } else {
        (named, Vec::new())
    };
    let mut notes = absence_notes(&absent_archs);
    let needed = suite.archs.iter().filter(|_| !same_source);
    let (required_archs, left_out_archs): (Vec<_>, Vec<_>) =
        needed.cloned().partition(|arch| archs.contains(arch));
    notes.extend(
        left_out_archs
            .iter()
            .map(|arch| format!("The suite needs {arch}, which this run leaves out.")),
    );
    if base_commit == head_commit && base_recipe.is_none() {
        notes.push(SAME_COMMIT.into());
    }
    if let Some(error) = state.configuration.look(|it| it.error.clone()) {
        let error = error.lines().next().unwrap_or_default().to_owned();
        notes.push(format!(
            "The coordinator keeps its previous configuration, as the new one has an error: {error}"
        ));
    }
    let name = suite.name.clone();
    let mutes = state.read(move |store| store.mutes(Some(&name), wall_clock())).await?;
    Ok(Spec {
        recipe: Some(recipe),
        base_recipe,
        sources,
        same_source,
        absent_archs,
        head_subject: repository.subject(&head_commit).await?,
        base_commit,
        head_commit,
        archs,
        filter: scope.filter,
        size: scope.size,
        seed: scope.seed,
        deadline_unix_ms: scope.deadline_ms.unwrap_or(suite.deadline.as_millis() as u64),
        notes,
        gate: Some(Gate { mutes, required_archs, left_out_archs, ..Gate::default() }.into_wire()),
        renames: suite.renames.clone().into_wire(),
        budget_ms: suite.budget.map(|budget| budget.as_millis() as u64),
        metrics: suite.metrics.clone().into_wire(),
        ..Spec::default()
    })
}

pub(super) async fn default_archs(
    state: &State,
    suite: &Suite,
    with_builders: bool,
) -> Result<(Vec<String>, Vec<String>)> {
    if !suite.archs.is_empty() {
        return Ok((suite.archs.clone(), Vec::new()));
    }
    let look = async || {
        let (mut archs, mut absent) = state.inspect(Scheduler::archs).await?;
        archs.extend(state.config().slurm.keys().cloned());
        // A node that cannot open its GPUs offers a software device, whose times say nothing of them.
        if archs.union(&absent).any(|arch| arch != SOFTWARE_ARCH) {
            archs.remove(SOFTWARE_ARCH);
            absent.remove(SOFTWARE_ARCH);
        }
        if with_builders {
            archs.extend(state.inspect(Scheduler::builder_only_archs).await?);
        }
        if archs.is_empty() {
            let what =
                if absent.iter().any(|arch| arch != SOFTWARE_ARCH) { "GPU" } else { "device" };
            bail!(RequestError::NotNow(format!(
                "no agent has a {what} in service: start one with `agent --coordinator URL`, or see \
                 `coordinator agents`"
            )));
        }
        Ok((archs.iter().cloned().collect(), absent.difference(&archs).cloned().collect()))
    };
    look.retry(FIRST_AGENT_WAIT).await
}

pub fn absence_notes(archs: &[String]) -> Vec<String> {
    archs.iter().map(|arch| format!("{arch} is left out: it has no device in service.")).collect()
}

pub fn compile_filter(filter: &str) -> Result<Regex> {
    if filter.len() > LONGEST_FILTER {
        bail!(RequestError::BadInput(format!("the filter is longer than {LONGEST_FILTER} bytes")));
    }
    Ok(Regex::new(filter).map_err(|error| {
        RequestError::BadInput(format!("the filter is not a regular expression: {error}"))
    })?)
}
