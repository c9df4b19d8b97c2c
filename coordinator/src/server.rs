//! Listens for agents and clients.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use primfleet_proto::{fleet_server::FleetServer, limits::MESSAGE_BYTES, runs_server::RunsServer};
use tokio::task::JoinSet;
use tonic::transport::server::TcpIncoming;

use crate::{
    coordinator::Coordinator,
    service::{FleetService, RunsService},
};

/// A coordinator that is serving. Dropping it stops it, which is safe at any moment.
pub struct Server {
    pub coordinator: Arc<Coordinator>,
    pub url: String,
    tasks: JoinSet<Result<()>>,
}

impl Server {
    pub fn start(coordinator: Arc<Coordinator>, listen: SocketAddr) -> Result<Server> {
        ensure!(listen.ip().is_loopback(), "listening on {listen} needs TLS and tokens");
        let incoming =
            TcpIncoming::bind(listen).with_context(|| format!("cannot listen on {listen}"))?;
        let url = format!("http://{}", incoming.local_addr()?);
        fs::write(url_file(&coordinator.data), &url)?;

        let router = tonic::transport::Server::builder()
            .http2_keepalive_interval(Some(Duration::from_secs(30)))
            .add_service(
                FleetServer::new(FleetService(coordinator.clone()))
                    .max_decoding_message_size(MESSAGE_BYTES),
            )
            .add_service(crate::service::tuning::server(coordinator.clone()))
            .add_service(
                RunsServer::new(RunsService(coordinator.clone()))
                    .max_decoding_message_size(MESSAGE_BYTES),
            );
        let mut server = Server { coordinator, url, tasks: JoinSet::new() };
        server.tasks.spawn(async {
            Ok(router.serve_with_incoming(incoming.with_nodelay(Some(true))).await?)
        });
        server.spawn(server.coordinator.clone().finish_runs());
        Ok(server)
    }

    /// Runs a task for as long as the server lives.
    pub fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(async {
            task.await;
            Ok(())
        });
    }

    /// Returns only if a task fails.
    pub async fn failure(&mut self) -> Result<()> {
        while let Some(ended) = self.tasks.join_next().await {
            ended??;
        }
        Ok(())
    }
}

/// Where the coordinator that holds a data directory says how to reach it.
pub fn url_file(data: &Path) -> PathBuf {
    data.join("url")
}
