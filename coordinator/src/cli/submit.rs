//! `coordinator submit`.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, bail, ensure};
use clap::Args;
use primfleet_analysis::files::{self, RUN_FILES};
use primfleet_model::{
    ExitStatus, Measure, RunState, RunStatus, Waiver,
    format::{parse_percentage, printable},
};
use primfleet_proto::{ListMutesRequest, SubmitRequest, Wire};
use tonic::Code;

use super::{
    connect::{Location, Needs, Session},
    options::{Author, Global, Scope, Strictness},
    output::show,
    report, wait,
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
    /// `changed` skips the cases that provably run the same code on the same input [default: the
    /// suite's `measure`, or else all]
    #[arg(long, value_name = "changed|all", value_parser = parse_measure)]
    measure: Option<Measure>,
    /// Device time, on each platform, for more rounds of the cases in doubt; 0s for none [default:
    /// the suite's `budget`, or else ten times what the other rounds took, from 30s to 5m]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    budget: Option<Duration>,
    /// Build both sides afresh, whatever is cached
    #[arg(long)]
    rebuild: bool,
    #[command(flatten)]
    strictness: Strictness,
    /// Cancel the suite's unfinished runs that were submitted with this key, such as a pull request's
    #[arg(long, value_name = "KEY")]
    supersede: Option<String>,
    /// Cancel the run if this command is interrupted or killed
    #[arg(long)]
    cancel_on_exit: bool,
    /// Wait for the verdicts, and exit by them; implied by --out, --cancel-on-exit and --local
    #[arg(long)]
    wait: bool,
    /// Write the parquet files and reports here
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    waivers: Waivers,
    #[command(flatten)]
    location: Location,
}

#[derive(Args)]
#[command(next_help_heading = "Waiver")]
struct Waivers {
    /// Let this change slow the cases whose id this regular expression is found in; may be repeated
    #[arg(long, value_name = "REGEX", requires_all = ["up_to", "reason"])]
    waive: Vec<String>,
    /// By how much, such as 10%: once for all, or once for each --waive
    #[arg(long, value_name = "PERCENT", requires = "waive", value_parser = parse_percentage)]
    up_to: Vec<f64>,
    /// Why, for the record: once for all, or once for each --waive
    #[arg(long, value_name = "TEXT", requires = "waive")]
    reason: Vec<String>,
    #[command(flatten)]
    author: Author,
}

impl Waivers {
    fn list(&self) -> Result<Vec<Waiver>> {
        let (up_to, reasons, all) = (&self.up_to, &self.reason, self.waive.len());
        ensure!(
            [up_to.len(), reasons.len()].iter().all(|&given| given == 1 || given == all),
            "give --up-to and --reason once for all, or once for each --waive"
        );
        let waiver = |(at, cases): (usize, &String)| Waiver {
            cases: cases.clone(),
            up_to: up_to[at % up_to.len()],
            reason: reasons[at % reasons.len()].clone(),
            by: self.author.name(),
            commits: Vec::new(),
        };
        Ok(self.waive.iter().enumerate().map(waiver).collect())
    }
}

impl Submit {
    pub(super) async fn run(self, global: &Global) -> Result<ExitStatus> {
        if let Some(out) = &self.out {
            report::prepare(out)?;
            // If this run gives no report, an earlier one must not pass for it.
            RUN_FILES.iter().try_for_each(|name| files::remove(&out.join(name)))?;
        }
        let request = self.request()?;
        let session = self.location.connect(global, Needs::Agent).await?;
        let outcome = self.submit(global, &session, request).await;
        session.close(outcome).await
    }

    fn request(&self) -> Result<SubmitRequest> {
        let [base, filter] =
            [&self.base, &self.filter].map(|text| text.as_deref().unwrap_or_default());
        let millis = |time: Duration| time.as_millis().try_into().unwrap_or(u64::MAX);
        Ok(SubmitRequest {
            deadline_ms: self.deadline.map(millis),
            measure: self.measure.map(|measure| measure.to_string()).unwrap_or_default(),
            budget_ms: self.budget.map(millis),
            rebuild: self.rebuild,
            waivers: self.waivers.list()?.into_wire(),
            fail_on: self.strictness.fail_on.clone().into_wire(),
            supersede: self.supersede.clone().unwrap_or_default(),
            cancel_if_unattended: self.cancel_on_exit,
            ..self.scope.request(&self.commit, base, filter)
        })
    }

    async fn submit(
        &self,
        global: &Global,
        session: &Session,
        request: SubmitRequest,
    ) -> Result<ExitStatus> {
        check_supported(session, &request).await?;
        let status = RunStatus::from_wire(session.runs().submit(request).await?.into_inner());
        let (run, subject) = (status.run, printable(&status.head_subject));
        eprintln!(
            "run {run}: {:.12} ({subject}) against {:.12}",
            status.head_commit, status.base_commit
        );
        // Nothing would carry a local run on.
        let owns_run = self.cancel_on_exit || self.location.local;
        if !(self.wait || self.out.is_some() || owns_run) {
            // A command that waits prints the notes with the result.
            status.notes.iter().for_each(|note| eprintln!("{}", printable(note)));
            let stuck = status.archs.iter().filter(|arch| arch.state == RunState::Waiting);
            stuck.for_each(|arch| eprintln!("{}: {}", arch.arch, arch.detail));
            show(global, &status, || run.to_string())?;
            return Ok(ExitStatus::Passed);
        }
        wait::for_run(session, run, owns_run).await?;
        report::present(global, session, run, self.out.as_deref()).await
    }
}

fn parse_measure(text: &str) -> Result<Measure, &'static str> {
    text.trim().parse().map_err(|_| "give changed or all")
}

/// A coordinator of the first release ignores the fields that it does not know, and would judge the
/// run on other terms than were asked for. It also lacks the `Mutes` service, which tells it apart.
async fn check_supported(session: &Session, request: &SubmitRequest) -> Result<()> {
    let flags = [
        ("--waive", !request.waivers.is_empty()),
        ("--fail-on", !request.fail_on.is_empty()),
        ("--rebuild", request.rebuild),
        ("--measure", !request.measure.is_empty()),
        ("--budget", request.budget_ms.is_some()),
        ("--supersede", !request.supersede.is_empty()),
        ("--cancel-on-exit", request.cancel_if_unattended),
    ];
    let given = Vec::from_iter(flags.iter().filter(|(_, given)| *given).map(|(flag, _)| *flag));
    if given.is_empty() {
        return Ok(());
    }
    match session.mutes().list_mutes(ListMutesRequest { suite: request.suite.clone() }).await {
        Ok(_) => Ok(()),
        Err(status) if status.code() == Code::Unimplemented => bail!(
            "the coordinator is older than this client, and would ignore {}: upgrade it. Nothing \
             was submitted",
            given.join(", ")
        ),
        Err(status) => Err(status.into()),
    }
}
