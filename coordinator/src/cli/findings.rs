//! `coordinator findings` and `coordinator accept`.

use anyhow::Result;
use clap::{ArgGroup, Args};
use primfleet_proto::{AcceptRequest, Finding, ListFindingsRequest};

use super::{
    Global,
    connect::{Location, Needs},
    exit,
    nightly::short_names,
    output::{show, table},
};
use crate::bisect::effect_text;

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
    pub(super) async fn run(self, global: &Global) -> Result<u8> {
        let session = self.location.connect(global, Needs::Stored).await?;
        let request = ListFindingsRequest { suite: self.suite.unwrap_or_default(), all: self.all };
        let findings = session.nights().list_findings(request).await?.into_inner().findings;
        show(global, &findings, || match (&findings[..], self.all) {
            ([], true) => "no findings".into(),
            ([], false) => "no open findings".into(),
            (findings, _) => text(findings),
        })?;
        Ok(exit::OK)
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
    pub(super) async fn run(self, global: &Global) -> Result<u8> {
        let session = self.location.connect(global, Needs::Stored).await?;
        let culprit = self.culprit.unwrap_or_default();
        let request = AcceptRequest { findings: self.findings, culprit, reason: self.reason };
        let findings = session.nights().accept_findings(request).await?.into_inner().findings;
        show(global, &findings, || text(&findings))?;
        Ok(exit::OK)
    }
}

fn text(findings: &[Finding]) -> String {
    let rows = findings.iter().map(|finding| {
        let effect = finding.effect.clone().unwrap_or_default();
        let change = finding.last_change.map(|change| format!(" {:+.1}%", change * 100.0));
        [
            finding.finding.to_string(),
            finding.suite.clone(),
            effect.arch.clone(),
            effect_text(&effect),
            format!("{}{}", finding.last_verdict, change.unwrap_or_default()),
            short_names(finding.culprits.iter().cloned()),
            match finding.reason.as_str() {
                "" => finding.state.clone(),
                reason => format!("{}: {reason}", finding.state),
            },
            effect.case,
        ]
    });
    table(["finding", "suite", "arch", "found", "last", "culprit", "state", "case"], rows)
}
