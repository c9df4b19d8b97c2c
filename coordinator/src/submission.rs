//! Turns a request into a run: checks it, resolves its revisions and chooses its architectures.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use primfleet_proto::{SubmitRequest, journal::Spec};
use regex::Regex;

use crate::{coordinator::Coordinator, refusal::Refusal};

const LONGEST_FILTER: usize = 64 << 10;
const MOST_ARCHS: usize = 64;
/// Lets an agent that was started with the submission register.
const FIRST_AGENT_WAIT: Duration = Duration::from_secs(5);

impl Coordinator {
    /// The spec of a person's submission. Other kinds of run adjust it before they submit it.
    pub async fn spec(&self, request: SubmitRequest) -> Result<Spec> {
        let (suite, repository) = self.suite(&request.suite)?;
        compile_filter(&request.filter)?;
        if request.size == Some(0) {
            bail!(Refusal::bad_input("the size must be more than 0"));
        }
        let named = checked_archs(&request.archs)?;
        repository.fetch().await?;
        let head_commit = repository.resolve(&request.commit).await?;
        let base_commit = match request.base.as_str() {
            "" => repository.default_base(&head_commit).await?,
            base => repository.resolve(base).await?,
        };
        let (archs, mut notes) =
            if named.is_empty() { self.default_archs().await? } else { (named, Vec::new()) };
        if !suite.harness.takes_inputs() && (request.size.is_some() || request.seed.is_some()) {
            bail!(Refusal::BadInput(format!(
                "{} benchmarks take no --size or --seed",
                suite.harness
            )));
        }
        if base_commit == head_commit {
            notes.push(
                "Base and head are the same commit, so this run gauges the fleet's noise.".into(),
            );
        }
        let now = self.dispatcher.call(|core| Ok(core.scheduler.now())).await?;
        Ok(Spec {
            recipe: Some(suite.recipe()),
            head_subject: repository.subject(&head_commit).await?,
            base_commit,
            head_commit,
            archs,
            filter: request.filter,
            size: request.size,
            seed: request.seed,
            submitted_unix_ms: now,
            deadline_unix_ms: now
                .saturating_add(request.deadline_ms.unwrap_or(suite.deadline.as_millis() as u64)),
            notes,
            ..Spec::default()
        })
    }

    /// Every architecture that can be measured, and a note for each known one that cannot.
    pub async fn default_archs(&self) -> Result<(Vec<String>, Vec<String>)> {
        let started = Instant::now();
        loop {
            let (mut archs, absent) =
                self.dispatcher.call(|core| Ok(core.scheduler.archs())).await?;
            archs.extend(self.config.slurm.keys().cloned());
            if !archs.is_empty() {
                let notes = absent
                    .difference(&archs)
                    .map(|arch| format!("{arch} is left out: it has no device in service."));
                return Ok((archs.iter().cloned().collect(), notes.collect()));
            }
            if started.elapsed() > FIRST_AGENT_WAIT {
                bail!(Refusal::NotNow(
                    "no agent has a device in service: start one with `agent --coordinator URL`, or see `coordinator agents`".into()
                ));
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

pub fn compile_filter(filter: &str) -> Result<Regex> {
    if filter.len() > LONGEST_FILTER {
        bail!(Refusal::BadInput(format!("the filter is longer than {LONGEST_FILTER} bytes")));
    }
    Ok(Regex::new(filter).map_err(|error| {
        Refusal::BadInput(format!("the filter is not a regular expression: {error}"))
    })?)
}

/// An architecture's name reaches build commands and folder names, so it is one plain word.
pub fn is_arch(name: &str) -> bool {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    name.len() <= 64
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.bytes().all(plain)
}

pub fn checked_archs(typed: &[String]) -> Result<Vec<String>> {
    if typed.len() > MOST_ARCHS {
        bail!(Refusal::BadInput(format!("a run has at most {MOST_ARCHS} architectures")));
    }
    let mut archs: Vec<String> = typed
        .iter()
        .map(|arch| arch.trim().to_lowercase())
        .filter(|arch| !arch.is_empty())
        .collect();
    if let Some(odd) = archs.iter().find(|arch| !is_arch(arch)) {
        bail!(Refusal::BadInput(format!("`{odd:.80}` is not the name of an architecture")));
    }
    archs.sort();
    archs.dedup();
    Ok(archs)
}
