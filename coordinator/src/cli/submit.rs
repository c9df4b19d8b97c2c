//! `coordinator submit`.

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use clap::Args;
use primfleet_proto::SubmitRequest;
use primfleet_suites::parse_size;

use super::{
    Global,
    connect::{Location, Needs, Session},
    exit,
    follow::follow,
    output::{printable, show},
    report,
};

#[derive(Args)]
pub struct Submit {
    /// The revision to judge
    #[arg(long, value_name = "REV")]
    commit: String,
    /// The revision to compare it with [default: the merge base with the suite's branch, or the
    /// first parent of a commit on that branch]
    #[arg(long, value_name = "REV")]
    base: Option<String>,
    /// Only the cases whose id this regular expression is found in
    #[arg(long, value_name = "REGEX")]
    filter: Option<String>,
    #[command(flatten)]
    scope: Scope,
    /// End the run after this long, with what it has [default: the suite's deadline]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    deadline: Option<Duration>,
    /// Wait for the verdicts, and exit by them; implied by --out and --local
    #[arg(long)]
    wait: bool,
    /// Write the parquet files and reports here
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    location: Location,
}

/// What to measure on, and with which inputs.
#[derive(Args)]
pub struct Scope {
    /// The suite; may be left out where there is one
    #[arg(long, value_name = "NAME")]
    suite: Option<String>,
    /// The architectures [default: all that the fleet has]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    arch: Vec<String>,
    /// The input size, such as 128MiB [default: each case's own]
    #[arg(long, value_parser = parse_size)]
    size: Option<u64>,
    /// The seed of the inputs
    #[arg(long, value_name = "N")]
    seed: Option<u32>,
}

impl Scope {
    pub fn request(&self, commit: &str, base: &str, filter: &str) -> SubmitRequest {
        SubmitRequest {
            suite: self.suite.clone().unwrap_or_default(),
            commit: commit.to_owned(),
            base: base.to_owned(),
            filter: filter.to_owned(),
            archs: self.arch.clone(),
            size: self.size,
            seed: self.seed,
            deadline_ms: None,
        }
    }
}

impl Submit {
    pub(super) async fn run(self, global: &Global) -> Result<u8> {
        if let Some(out) = &self.out {
            report::prepare(out)?;
        }
        let session = self.location.connect(global, Needs::Agent).await?;
        let outcome = self.submit(global, &session).await;
        session.close(outcome).await
    }

    async fn submit(&self, global: &Global, session: &Session) -> Result<u8> {
        let [base, filter] =
            [&self.base, &self.filter].map(|text| text.as_deref().unwrap_or_default());
        let deadline_ms =
            self.deadline.map(|deadline| deadline.as_millis().try_into().unwrap_or(u64::MAX));
        let request =
            SubmitRequest { deadline_ms, ..self.scope.request(&self.commit, base, filter) };
        let status = session.runs().submit(request).await?.into_inner();
        let (run, subject) = (&status.run, printable(&status.head_subject));
        eprintln!(
            "run {run}: {:.12} ({subject}) against {:.12}",
            status.head_commit, status.base_commit
        );
        status.notes.iter().for_each(|note| eprintln!("{note}"));
        if !(self.wait || self.out.is_some() || self.location.local) {
            let stuck = status.archs.iter().filter(|arch| arch.state == "waiting");
            stuck.for_each(|arch| eprintln!("{}: {}", arch.arch, arch.detail));
            show(global, &status, || run.clone())?;
            return Ok(exit::OK);
        }
        follow(session, run).await?;
        report::present(global, session, run, self.out.as_deref()).await
    }
}
