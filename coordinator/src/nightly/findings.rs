//! Findings.

use anyhow::Result;
use primfleet_proto::Finding;

use crate::coordinator::Coordinator;

pub const OPEN: &str = "open";

impl Coordinator {
    /// Oldest first. An empty name means every suite.
    pub async fn open_findings(&self, suite: &str) -> Result<Vec<Finding>> {
        let suite = self.suite_or_all(suite)?;
        self.dispatcher.call(move |core| core.store().findings(suite.as_deref(), Some(OPEN))).await
    }
}
