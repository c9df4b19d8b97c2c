//! Listens for agents, clients and browsers, all on one port.

use std::{
    fs, io,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use axum::Router;
use futures::{Stream, StreamExt};
use primfleet_agent::Endpoint;
use primfleet_proto::{
    bisections_server::BisectionsServer, fleet_server::FleetServer,
    histories_server::HistoriesServer, limits::MESSAGE_BYTES, nights_server::NightsServer,
    runs_server::RunsServer,
};
use tokio::{net::TcpStream, task::JoinSet};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tonic::{service::Routes, transport::server::TcpIncoming};

use crate::{
    access::{Admission, Folder, Guard, certificate, create_private, tokens},
    coordinator::Coordinator,
    metrics::Counters,
    service::{self, FleetService, RunsService},
    web,
};

const ANY_LOOPBACK_PORT: (Ipv4Addr, u16) = (Ipv4Addr::LOCALHOST, 0);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MOST_HANDSHAKES: usize = 4096;

/// Each method needs a line in `access/rights.rs` too.
fn services(coordinator: &Arc<Coordinator>) -> Routes {
    Routes::default()
        .add_service(BisectionsServer::new(service::BisectionsService(coordinator.clone())))
        .add_service(HistoriesServer::new(service::HistoriesService(coordinator.clone())))
        .add_service(NightsServer::new(service::NightsService(coordinator.clone())))
        .add_service(service::tuning::server(coordinator.clone()))
        .add_service(
            FleetServer::new(FleetService(coordinator.clone()))
                .max_decoding_message_size(MESSAGE_BYTES),
        )
        .add_service(
            RunsServer::new(RunsService(coordinator.clone()))
                .max_decoding_message_size(MESSAGE_BYTES),
        )
}

/// A coordinator that is serving. Dropping it stops it, which is safe at any moment.
pub struct Server {
    pub coordinator: Arc<Coordinator>,
    pub url: String,
    services: Router,
    counters: Counters,
    tasks: JoinSet<Result<()>>,
}

impl Server {
    /// Serves with TLS and tokens if the data directory has them, and otherwise only on loopback.
    pub fn start(coordinator: Arc<Coordinator>, listen: SocketAddr) -> Result<Server> {
        let access = Folder::if_set_up(&coordinator.data)?;
        ensure!(
            access.is_some() || listen.ip().is_loopback(),
            "listening on {listen} needs TLS and tokens: run `coordinator access init HOST --data {}`",
            coordinator.data.display()
        );
        let mut server = Server::new(coordinator)?;
        server.url = match access {
            None => server.listen(listen, Admission::Loopback, None)?,
            Some(folder) => {
                let tls = certificate::acceptor(&folder)?;
                server.listen_for_owner(&folder)?;
                let url = server.listen(listen, Admission::Tokens(folder.tokens()), Some(tls))?;
                match (fs::read_to_string(folder.host()), url.rsplit_once(':')) {
                    (Ok(host), Some((_, port))) if !listen.ip().is_loopback() => {
                        format!("https://{}:{port}", host.trim())
                    }
                    _ => url,
                }
            }
        };
        fs::write(url_file(&server.coordinator.data), &server.url)?;
        Ok(server)
    }

    /// Serves only what [`local_address`] leads to.
    pub fn start_local(coordinator: Arc<Coordinator>) -> Result<Server> {
        let Some(folder) = Folder::if_set_up(&coordinator.data)? else {
            return Server::start(coordinator, ANY_LOOPBACK_PORT.into());
        };
        let mut server = Server::new(coordinator)?;
        server.url = server.listen_for_owner(&folder)?;
        Ok(server)
    }

    fn new(coordinator: Arc<Coordinator>) -> Result<Server> {
        let (routes, watch_health) = service::with_standard(services(&coordinator), &coordinator)?;
        let mut server = Server {
            coordinator: coordinator.clone(),
            url: String::new(),
            services: routes.prepare().into_axum_router(),
            counters: Counters::default(),
            tasks: JoinSet::new(),
        };
        server.spawn(watch_health);
        server.spawn(server.coordinator.clone().finish_runs());
        Ok(server)
    }

    /// Returns the URL.
    fn listen(
        &mut self,
        address: SocketAddr,
        admission: Admission,
        tls: Option<TlsAcceptor>,
    ) -> Result<String> {
        let incoming =
            TcpIncoming::bind(address).with_context(|| format!("cannot listen on {address}"))?;
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", incoming.local_addr()?);
        let guard = Guard {
            admission,
            services: self.services.clone(),
            pages: web::pages(self.coordinator.clone(), self.counters.clone()),
            counters: self.counters.clone(),
        };
        let router = tonic::transport::Server::builder()
            .accept_http1(true)
            .http2_keepalive_interval(Some(Duration::from_secs(30)))
            .add_routes(guard.into_router().into());
        let incoming = incoming.with_nodelay(Some(true));
        self.tasks.spawn(async {
            Ok(match tls {
                Some(tls) => router.serve_with_incoming(handshakes(incoming, tls)).await,
                None => router.serve_with_incoming(incoming).await,
            }?)
        });
        Ok(url)
    }

    /// `--local` gets a port of its own, since the certificate need not name an address that this
    /// machine can reach. Only those who can read the access folder can use it.
    fn listen_for_owner(&mut self, folder: &Folder) -> Result<String> {
        let token = tokens::generate();
        let owner = Admission::Owner(tokens::hash(&token));
        let url = self.listen(ANY_LOOPBACK_PORT.into(), owner, None)?;
        for (path, text) in [(folder.local_token(), &token), (folder.local_url(), &url)] {
            fs::remove_file(&path).ok();
            create_private(&path, text)?;
        }
        Ok(url)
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

/// A client that is slow to shake hands holds up no other. tonic passes over those that fail.
fn handshakes(
    incoming: TcpIncoming,
    tls: TlsAcceptor,
) -> impl Stream<Item = io::Result<TlsStream<TcpStream>>> {
    let shaken = incoming.map(move |stream| {
        let tls = tls.clone();
        async move { tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(stream?)).await? }
    });
    shaken.buffer_unordered(MOST_HANDSHAKES)
}

/// How `--local` reaches the coordinator that holds a data directory.
pub fn local_address(data: &Path) -> Result<(String, Endpoint)> {
    // One that was started before access was set up still serves without it.
    let folder =
        Folder::if_set_up(data)?.filter(|folder| folder.local_url().try_exists().unwrap_or(true));
    let file = folder.as_ref().map_or_else(|| url_file(data), Folder::local_url);
    let url =
        fs::read_to_string(&file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok((url, Endpoint { token_file: folder.as_ref().map(Folder::local_token), ca_file: None }))
}

/// Where `serve` says what its URL is.
fn url_file(data: &Path) -> PathBuf {
    data.join("url")
}
