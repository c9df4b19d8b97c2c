//! Listens for agents, clients and browsers, all on one port.

use std::{
    fs, io,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use axum::Router;
use futures::{Stream, StreamExt};
use primfleet_analysis::files;
use primfleet_proto::connection::Endpoint;
use tokio::{net::TcpStream, task::JoinSet};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tonic::transport::server::TcpIncoming;

use super::{
    access::{Admission, Folder, Guard, OwnerFiles, certificate, tokens},
    grpc,
    metrics::Counters,
    web,
};
use crate::engine::Runs;

const ANY_LOOPBACK_PORT: (Ipv4Addr, u16) = (Ipv4Addr::LOCALHOST, 0);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MOST_HANDSHAKES: usize = 4096;

/// A coordinator that is serving. Dropping it stops it, which is safe at any moment.
pub struct Server {
    pub runs: Runs,
    pub url: String,
    services: Router,
    counters: Counters,
    tasks: JoinSet<Result<()>>,
}

impl Server {
    /// Serves with TLS and tokens if the data directory has them, and otherwise only on loopback.
    pub fn start(runs: Runs, listen: SocketAddr) -> Result<Server> {
        let access = Folder::if_set_up(runs.data_dir())?;
        ensure!(
            access.is_some() || listen.ip().is_loopback(),
            "listening on {listen} needs TLS and tokens: run `coordinator access init HOST --data {}`",
            runs.data_dir().display()
        );
        OwnerFiles::of(runs.data_dir())?.remove()?;
        let mut server = Server::new(runs)?;
        server.spawn(server.runs.clone().write_reports());
        server.url = match access {
            None => server.listen(listen, Admission::Loopback, None)?,
            Some(folder) => {
                let tls = certificate::acceptor(&folder)?;
                server.listen_for_owner()?;
                let url = server.listen(listen, Admission::Tokens(folder.tokens()), Some(tls))?;
                match (fs::read_to_string(folder.host()), url.rsplit_once(':')) {
                    (Ok(host), Some((_, port))) if !listen.ip().is_loopback() => {
                        format!("https://{}:{port}", host.trim())
                    }
                    _ => url,
                }
            }
        };
        files::replace(&url_file(server.runs.data_dir()), server.url.as_bytes())?;
        Ok(server)
    }

    /// Serves only the data directory's owner, at what [`local_address`] leads to.
    pub fn start_local(runs: Runs) -> Result<Server> {
        files::remove(&url_file(runs.data_dir()))?;
        let mut server = Server::new(runs)?;
        server.spawn(server.runs.clone().write_reports());
        server.url = server.listen_for_owner()?;
        Ok(server)
    }

    /// Serves only this process, and writes no file. Returns the one token too.
    pub fn start_read_only(runs: Runs) -> Result<(Server, String)> {
        let mut server = Server::new(runs)?;
        let (url, token) = server.listen_with_new_token()?;
        server.url = url;
        Ok((server, token))
    }

    fn new(runs: Runs) -> Result<Server> {
        let (routes, watch_health) = grpc::with_standard(grpc::services(&runs), &runs)?;
        let mut server = Server {
            runs,
            url: String::new(),
            services: routes.prepare().into_axum_router(),
            counters: Counters::default(),
            tasks: JoinSet::new(),
        };
        server.spawn(watch_health);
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
            pages: web::pages(self.runs.clone(), self.counters.clone()),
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
    /// machine can reach. Returns its URL.
    fn listen_for_owner(&mut self) -> Result<String> {
        let (url, token) = self.listen_with_new_token()?;
        OwnerFiles::of(self.runs.data_dir())?.write(&url, &token)?;
        Ok(url)
    }

    /// Returns the URL and the token.
    fn listen_with_new_token(&mut self) -> Result<(String, String)> {
        let token = tokens::generate();
        let owner = Admission::Owner(tokens::hash(&token));
        Ok((self.listen(ANY_LOOPBACK_PORT.into(), owner, None)?, token))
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

impl Drop for Server {
    fn drop(&mut self) {
        self.tasks.abort_all();
        if let Err(error) = self.runs.checkpoint() {
            tracing::warn!("the newest changes are only in primfleet.db-wal: {error:#}");
        }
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
    let OwnerFiles { url, token } = OwnerFiles::of(data)?;
    // A `serve` that was started without access set up serves anyone on this machine.
    let (file, token_file) =
        if url.try_exists().unwrap_or(true) { (url, Some(token)) } else { (url_file(data), None) };
    let url =
        fs::read_to_string(&file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok((url, Endpoint { token_file, ca_file: None }))
}

/// Where `serve` says what its URL is.
fn url_file(data: &Path) -> PathBuf {
    data.join("url")
}
