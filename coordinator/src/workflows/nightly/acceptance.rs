//! A person accepts findings, or undoes that.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use primfleet_model::{Culprit, Finding, FindingState, format::check_reason};

use super::Nightly;
use crate::{
    engine::{Store, wall_clock},
    error::RequestError,
};

/// Git's own least abbreviation.
const SHORTEST_HASH: usize = 4;

/// Findings by their numbers, or by the start of their culprit's hash.
pub struct Chosen {
    pub findings: Vec<u64>,
    pub culprit: String,
}

impl Nightly {
    /// Closes all of the findings, or none.
    pub async fn accept(&self, chosen: Chosen, reason: &str, by: String) -> Result<Vec<Finding>> {
        check_reason(reason).map_err(RequestError::BadInput)?;
        let (reason, now) = (reason.trim().to_owned(), wall_clock());
        let accept = move |finding: &mut Finding| {
            (finding.state, finding.closed_unix_ms) = (FindingState::Accepted, Some(now));
            (finding.reason, finding.by) = (reason.clone(), by.clone());
        };
        self.change_findings(chosen, FindingState::Open, accept).await
    }

    /// Opens all of the findings again, or none. Their references go back to where they were.
    pub async fn reopen(&self, chosen: Chosen, reason: &str, by: String) -> Result<Vec<Finding>> {
        if !reason.is_empty() {
            check_reason(reason).map_err(RequestError::BadInput)?;
        }
        let reason = reason.trim().to_owned();
        let reopen = move |finding: &mut Finding| {
            super::waived::reopen(finding);
            (finding.reason, finding.by) = (reason.clone(), by.clone());
        };
        self.change_findings(chosen, FindingState::Accepted, reopen).await
    }

    async fn change_findings(
        &self,
        chosen: Chosen,
        from: FindingState,
        change: impl Fn(&mut Finding) + Send + 'static,
    ) -> Result<Vec<Finding>> {
        let changed = self.runs.transact(move |store| {
            let mut findings = chosen.find(store, from)?;
            if let Some(Finding { finding, state, .. }) =
                findings.iter().find(|it| it.state != from)
            {
                let cause = match from {
                    FindingState::Open => format!("finding {finding} is already {state}"),
                    _ => format!("finding {finding} is {state}, and not {from}"),
                };
                bail!(RequestError::BadInput(cause));
            }
            for finding in &mut findings {
                change(finding);
                store.save_finding(finding)?;
            }
            Ok(findings)
        });
        changed.await
    }
}

impl Chosen {
    /// A culprit stands for the findings in `state` that have it, or a range that ends at it, as their
    /// only one. A finding that has another culprit too is not explained by this one.
    fn find(self, store: &Store, state: FindingState) -> Result<Vec<Finding>> {
        let hash = self.culprit.trim().to_lowercase();
        if self.findings.is_empty() == hash.is_empty() {
            bail!(RequestError::bad_input("name either findings or a culprit"));
        }
        if hash.is_empty() {
            return BTreeSet::from_iter(self.findings)
                .into_iter()
                .map(|id| store.finding(id))
                .collect();
        }
        let last = |finding: &Finding| match &finding.culprits[..] {
            [_] if finding.blames_toolchain() => Some(Culprit::TOOLCHAIN.to_owned()),
            [only] => only.rsplit("..").next().map(str::to_owned),
            _ => None,
        };
        let mut findings = store.findings(None, Some(state))?;
        findings.retain(|finding| last(finding).is_some_and(|commit| commit.starts_with(&hash)));
        let commits: BTreeSet<_> = findings.iter().map(last).collect();
        if hash.len() < SHORTEST_HASH || commits.len() > 1 {
            bail!(RequestError::BadInput(format!("`{hash}` is too short to name one culprit")));
        }
        if findings.is_empty() {
            bail!(RequestError::NotFound(format!(
                "no {state} finding has `{hash:.80}` as its only culprit"
            )));
        }
        Ok(findings)
    }
}
