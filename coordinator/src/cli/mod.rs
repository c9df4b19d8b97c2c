//! The `coordinator` command line. Each subcommand has a module, and returns its exit status.

mod access;
mod agents;
mod artifacts;
mod backfill;
mod bisect;
mod check;
mod compare;
mod connect;
mod findings;
mod history;
mod import;
mod init;
mod inspect;
mod logs;
mod mute;
mod nightly;
mod options;
mod output;
mod ranking;
mod report;
mod review;
mod serve;
mod start;
mod status;
mod storage;
mod submit;
mod tune;
mod wait;
mod work_tree;

use std::{io::Write, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use options::Global;
use primfleet_model::ExitStatus;
use tonic::{Code, Status};

use crate::error::RequestError;

/// Did this commit make anything slower or wrong, on any of our GPUs?
#[derive(Parser)]
#[command(name = "coordinator", version, after_help = EXIT_HELP, arg_required_else_help = true)]
struct Cli {
    #[command(flatten)]
    global: Global,
    /// Print a completion script and exit
    #[arg(long, value_name = "SHELL")]
    completions: Option<clap_complete::Shell>,
    #[command(subcommand)]
    command: Option<Command>,
}

const EXIT_HELP: &str = "Exit status, first that applies:
  2  bad usage or input
  1  a case regressed, newly broke or is newly skipped, or head alone does not build
  3  the run is incomplete, base does not build, or head has no time at all
  0  otherwise";

#[derive(Subcommand)]
enum Command {
    /// Write a configuration for the project in this folder
    Init(init::Init),
    /// Build once, list the cases, run one of each binary, and say what to mend
    Check(check::Check),
    /// Serve agents and submitters
    Serve(serve::Serve),
    /// Set up TLS and tokens, which any address but loopback needs
    Access(access::Access),
    /// Compare a commit with its base
    Submit(submit::Submit),
    /// Compare the working tree with HEAD; nothing is committed or pushed
    Try(submit::Try),
    /// Show what a run's builds print
    Logs(logs::Logs),
    /// Show recent runs, or one run
    Status(status::Show),
    /// Show the agents and their devices
    Agents(agents::List),
    /// Stop a run, and report what it has measured
    Cancel(status::Cancel),
    /// Fetch a finished run's parquet files and reports
    Report(report::Report),
    /// Fetch what a finished run's two sides built
    Artifacts(artifacts::Fetch),
    /// Compare the GPU kernels of two binaries; needs no server and no GPU
    Inspect(inspect::Inspect),
    /// Compare result files or stored runs
    Compare(compare::Compare),
    /// Store result files as a run of a commit
    Import(import::Import),
    /// Find each kernel's best configuration, and write the tuning table
    Tune(tune::Tune),
    /// Find the commits at which cases got slower or broke
    Bisect(bisect::Bisect),
    /// Show each case's time across commits, with its steps and its drift
    History(history::Show),
    /// Measure past commits for the history
    Backfill(backfill::Backfill),
    /// Take a run out of the history, with a reason, or put it back
    Exclude(backfill::Exclude),
    /// Start a suite's nightly now
    Nightly(nightly::Start),
    /// Show the schedules and recent nights, or one night
    Nights(nightly::List),
    /// Show what the nights have found and nobody has fixed or accepted
    Findings(findings::List),
    /// Close findings, with a reason; or undo that
    Accept(findings::Accept),
    /// Show the commit at which each case was last known to be good
    References(findings::References),
    /// Sum up a week or a release on one page
    Review(review::Review),
    /// Let some cases fail no run, until a date; they are still measured and shown
    Mute(mute::Add),
    /// End a mute early
    Unmute(mute::Remove),
    /// Show the mutes in force
    Mutes(mute::List),
    /// Show what the coordinator's data directory holds
    Disk(storage::Show),
    /// Delete the raw samples of old runs; their verdicts and history stay
    Prune(storage::Prune),
    /// Copy the database, the dataset and the access files; safe while serving
    Backup(storage::Backup),
    /// Give a device, or all of a node's, no more work
    Drain(agents::Drain),
    /// Put a drained or quarantined device back in service
    Restore(agents::Restore),
}

impl Command {
    async fn run(self, global: &Global) -> Result<ExitStatus> {
        match self {
            Command::Init(command) => command.run(global).await,
            Command::Check(command) => command.run(global).await,
            Command::Try(command) => command.run(global).await,
            Command::Logs(command) => command.run(global).await,
            Command::Serve(command) => command.run(global).await,
            Command::Access(command) => command.run(global).await,
            Command::Submit(command) => command.run(global).await,
            Command::Status(command) => command.run(global).await,
            Command::Agents(command) => command.run(global).await,
            Command::Cancel(command) => command.run(global).await,
            Command::Report(command) => command.run(global).await,
            Command::Artifacts(command) => command.run(global).await,
            Command::Inspect(command) => command.run(global),
            Command::Compare(command) => command.run(global).await,
            Command::Import(command) => command.run(global).await,
            Command::Tune(command) => command.run(global).await,
            Command::Bisect(command) => command.run(global).await,
            Command::History(command) => command.run(global).await,
            Command::Backfill(command) => command.run(global).await,
            Command::Exclude(command) => command.run(global).await,
            Command::Nightly(command) => command.run(global).await,
            Command::Nights(command) => command.run(global).await,
            Command::Findings(command) => command.run(global).await,
            Command::Accept(command) => command.run(global).await,
            Command::References(command) => command.run(global).await,
            Command::Review(command) => command.run(global).await,
            Command::Mute(command) => command.run(global).await,
            Command::Unmute(command) => command.run(global).await,
            Command::Mutes(command) => command.run(global).await,
            Command::Disk(command) => command.run(global).await,
            Command::Backup(command) => command.run(global),
            Command::Prune(command) => command.run(global).await,
            Command::Drain(command) => command.run(global).await,
            Command::Restore(command) => command.run(global).await,
        }
    }
}

pub fn main() -> ExitCode {
    let Cli { global, completions, command } = Cli::parse();
    if let Some(shell) = completions {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Cli::command(), "coordinator", &mut script);
        return std::io::stdout()
            .write_all(&script)
            .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let Some(command) = command else {
        Cli::command().error(clap::error::ErrorKind::MissingSubcommand, "name a command").exit()
    };
    let serving = matches!(command, Command::Serve(_));
    primfleet_agent::logging::init(serving && global.json, if serving { "info" } else { "warn" });
    let outcome = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(command.run(&global));
        // A report that is still being written is written again at the next start.
        runtime.shutdown_background();
        outcome
    });
    let status = outcome.unwrap_or_else(|error| {
        let (message, status) = explain(&error);
        eprintln!("error: {message}");
        status
    });
    ExitCode::from(status.code())
}

fn explain(error: &anyhow::Error) -> (String, ExitStatus) {
    let Some(status) = error.downcast_ref::<Status>() else {
        let not_now = matches!(
            error.downcast_ref(),
            Some(RequestError::NotNow(_) | RequestError::NoReport(_))
        );
        return (
            format!("{error:#}"),
            if not_now { ExitStatus::Incomplete } else { ExitStatus::BadInput },
        );
    };
    match status.code() {
        Code::InvalidArgument
        | Code::NotFound
        | Code::OutOfRange
        | Code::Unauthenticated
        | Code::PermissionDenied => (status.message().to_owned(), ExitStatus::BadInput),
        Code::Unimplemented => (
            "the coordinator is older than this client, and lacks this command: upgrade it".into(),
            ExitStatus::BadInput,
        ),
        _ if connect::is_unreachable(status) => (
            format!("cannot reach the coordinator: {}", error.root_cause()),
            ExitStatus::Incomplete,
        ),
        _ => (status.message().to_owned(), ExitStatus::Incomplete),
    }
}
