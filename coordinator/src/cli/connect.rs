//! How a command reaches a coordinator: over the network, or by starting one for itself.

use std::{
    error::Error,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use primfleet_agent::Options;
use primfleet_model::{RunId, RunStatus};
use primfleet_proto::{
    RunRequest, Wire,
    connection::{Connection, Endpoint},
    limits::MESSAGE_BYTES,
    mutes_client::MutesClient,
    nights_client::NightsClient,
    runs_client::RunsClient,
    sources_client::SourcesClient,
};
use primfleet_suites::config::Config;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status};

use super::options::{DEFAULT_DATA, Global};
use crate::{
    api::server::{Server, local_address},
    engine::{
        Limits, Runs,
        data_dir::{DATASET, InUse, database},
    },
    error::RequestError,
};

#[derive(Args)]
#[command(next_help_heading = "Coordinator")]
pub struct Location {
    /// The coordinator to ask
    #[arg(long, value_name = "URL", env = "PRIMFLEET_COORDINATOR")]
    coordinator: Option<String>,
    /// Use this machine alone: run a coordinator, and an agent if need be, for this command
    #[arg(long)]
    pub local: bool,
    /// Where `--local` keeps its runs and builds [default: primfleet-data]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    #[command(flatten)]
    endpoint: Endpoint,
}

/// What a command needs of a local coordinator.
#[derive(Clone, Copy, PartialEq)]
pub enum Needs {
    /// Only to read what is stored already, which takes no scheduler and no lock.
    Reading,
    /// To change what is stored already.
    Writing,
    /// Its suites, in a data directory that may be new.
    Suites,
    /// An agent too.
    Agent,
}

/// A connection, and whatever was started to serve it. End it with [`Session::close`].
pub struct Session {
    pub connection: Connection,
    /// Set if this process is the coordinator.
    pub server: Option<Server>,
    agent: Option<(CancellationToken, JoinHandle<Result<()>>)>,
}

impl Location {
    /// For the commands that use this machine unless they are told of a coordinator.
    pub fn default_to_local(&mut self) {
        self.local |= self.coordinator.is_none();
    }

    pub async fn connect(&self, global: &Global, needs: Needs) -> Result<Session> {
        if !self.local {
            ensure!(self.data.is_none(), "--data needs --local");
            let url = self
                .coordinator
                .as_deref()
                .context("give --coordinator URL, set PRIMFLEET_COORDINATOR, or use --local")?;
            return dial(url, &self.endpoint);
        }
        let data = self.data.as_deref().unwrap_or(Path::new(DEFAULT_DATA));
        if matches!(needs, Needs::Reading | Needs::Writing) && !database(data).exists() {
            ensure!(
                !data.join(DATASET).exists(),
                "{} has lost its database: restore it, or let `coordinator serve` recover the runs",
                data.display()
            );
            bail!("{} holds no runs; is --data right?", data.display());
        }
        let config =
            if needs == Needs::Agent { global.config()? } else { global.config_if_any()? };
        let config = Config { slurm: Default::default(), ..config };
        if needs == Needs::Reading {
            let (server, token) = Server::start_read_only(Runs::open_read_only(data, config)?)?;
            let connection = Endpoint::default().channel_with_token(&server.url, Some(token))?;
            return Ok(Session { connection, server: Some(server), agent: None });
        }
        let runs = match Runs::open(data, config, Limits::default()) {
            Err(error) if error.is::<InUse>() && needs != Needs::Agent => {
                let (url, endpoint) = local_address(data).context(error)?;
                return dial(&url, &endpoint);
            }
            opened => opened?,
        };
        let server = Server::start_local(runs)?;
        let (url, endpoint) = local_address(data)?;
        let mut session = dial(&url, &endpoint)?;
        if needs == Needs::Agent {
            session.agent = Some(start_agent(&server, endpoint).await?);
        }
        session.server = Some(server);
        Ok(session)
    }
}

fn dial(url: &str, endpoint: &Endpoint) -> Result<Session> {
    Ok(Session { connection: endpoint.channel(url)?, server: None, agent: None })
}

/// Returns once the agent has registered.
async fn start_agent(
    server: &Server,
    endpoint: Endpoint,
) -> Result<(CancellationToken, JoinHandle<Result<()>>)> {
    // No agent knows this address, whatever the database says of them.
    let fleet = server.runs.fleet();
    for device in fleet.devices().await? {
        fleet.leave(device.agent).await?;
    }
    let mut options = Options::new(server.url.clone(), server.runs.data_dir().join("agent"));
    options.endpoint = endpoint;
    options.software = std::env::var_os("PRIMFLEET_SOFTWARE").is_some_and(|value| value == "1");
    let stop = CancellationToken::new();
    let agent = tokio::spawn(primfleet_agent::run(options, stop.clone()));
    while !fleet.has_agent().await? {
        if agent.is_finished() {
            let cause = agent.await?.err().map(|error| format!("{error:#}")).unwrap_or_default();
            bail!(RequestError::NotNow(format!("the local agent did not start: {cause}")));
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok((stop, agent))
}

impl Session {
    pub fn runs(&self) -> RunsClient<Connection> {
        RunsClient::new(self.connection.clone()).max_decoding_message_size(MESSAGE_BYTES)
    }

    pub fn nights(&self) -> NightsClient<Connection> {
        NightsClient::new(self.connection.clone()).max_decoding_message_size(MESSAGE_BYTES)
    }

    pub fn mutes(&self) -> MutesClient<Connection> {
        MutesClient::new(self.connection.clone())
    }

    pub fn sources(&self) -> SourcesClient<Connection> {
        SourcesClient::new(self.connection.clone())
    }

    pub async fn status(&self, run: RunId) -> Result<RunStatus, Status> {
        self.ask_after(run, false).await
    }

    /// With `attend`, it also says that the run's submitter still waits.
    pub async fn ask_after(&self, run: RunId, attend: bool) -> Result<RunStatus, Status> {
        let request = RunRequest { run: run.to_string(), attend, files: Vec::new() };
        Ok(Wire::from_wire(self.runs().get_run(request).await?.into_inner()))
    }

    pub async fn cancel(&self, run: RunId) -> Result<RunStatus, Status> {
        let request = RunRequest { run: run.to_string(), ..RunRequest::default() };
        Ok(Wire::from_wire(self.runs().cancel(request).await?.into_inner()))
    }

    /// Whether the coordinator is this process, and ends with it.
    pub fn is_coordinator(&self) -> bool {
        self.server.is_some()
    }

    /// Whether the local agent has ended, so that nothing more will be measured.
    pub fn agent_has_ended(&self) -> bool {
        self.agent.as_ref().is_some_and(|(_, agent)| agent.is_finished())
    }

    /// Stops the local agent, and passes on the command's outcome.
    pub async fn close<T>(self, outcome: Result<T>) -> Result<T> {
        if let Some((stop, agent)) = self.agent {
            stop.cancel();
            if let Err(error) = agent.await? {
                eprintln!("the local agent failed: {error:#}");
            }
        }
        outcome
    }
}

/// Whether the request failed on the way, as opposed to being refused.
pub fn is_unreachable(status: &Status) -> bool {
    status.code() == Code::Unavailable || status.source().is_some()
}
