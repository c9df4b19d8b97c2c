//! `coordinator findings` and `coordinator accept`.

use anyhow::Result;
use clap::{ArgGroup, Args};
use primfleet_model::{ExitStatus, Finding, format::short_range};
use primfleet_proto::{AcceptRequest, ListFindingsRequest, Wire};

use super::{
    connect::{Location, Needs},
    options::Global,
    output::{show, table},
};

#[derive(Args)]
pub struct List {
    /// Only this suite's
    #[arg(long, value_name = "NAME")]
    suite: Option<String>,
    /// Closed findings too
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    location: Location,
}

impl List {
    pub(super) async fn run(self, global: &Global) -> Result<ExitStatus> {
        let session = self.location.connect(global, Needs::Reading).await?;
        let request = ListFindingsRequest { suite: self.suite.unwrap_or_default(), all: self.all };
        let findings: Vec<Finding> =
            Wire::from_wire(session.nights().list_findings(request).await?.into_inner().findings);
        show(global, &findings, || match (&findings[..], self.all) {
            ([], true) => "no findings".into(),
            ([], false) => "no open findings".into(),
            (findings, _) => text(findings),
        })?;
        Ok(ExitStatus::Passed)
    }
}

#[derive(Args)]
#[command(group = ArgGroup::new("which").required(true))]
pub struct Accept {
    /// Numbers from `coordinator findings`
    #[arg(value_name = "FINDING", group = "which")]
    findings: Vec<u64>,
    /// Every open finding that has this commit as its only culprit
    #[arg(long, value_name = "HASH", group = "which")]
    culprit: Option<String>,
    /// Why the change may stay
    #[arg(long, value_name = "TEXT")]
    reason: String,
    #[command(flatten)]
    location: Location,
}

impl Accept {
    pub(super) async fn run(self, global: &Global) -> Result<ExitStatus> {
        let session = self.location.connect(global, Needs::Writing).await?;
        let culprit = self.culprit.unwrap_or_default();
        let request = AcceptRequest { findings: self.findings, culprit, reason: self.reason };
        let findings: Vec<Finding> =
            Wire::from_wire(session.nights().accept_findings(request).await?.into_inner().findings);
        show(global, &findings, || text(&findings))?;
        Ok(ExitStatus::Passed)
    }
}

fn text(findings: &[Finding]) -> String {
    let rows = findings.iter().map(|finding| {
        let effect = &finding.effect;
        [
            finding.finding.to_string(),
            finding.suite.clone(),
            effect.key.platform.arch.clone(),
            effect.text(),
            finding.last_text(),
            Vec::from_iter(finding.culprits.iter().map(|name| short_range(name))).join(" "),
            match finding.reason.as_str() {
                "" => finding.state.to_string(),
                reason => format!("{}: {reason}", finding.state),
            },
            effect.key.case.clone(),
        ]
    });
    table(["finding", "suite", "arch", "found", "last", "culprit", "state", "case"], rows)
}
