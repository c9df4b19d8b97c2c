//! Calls to the coordinator that carry files, and the pauses between retries.

use std::{
    error::Error,
    future::ready,
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow};
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::StreamExt;
use primfleet_proto::{
    ArtifactChunk, Chunk, FetchArtifactRequest, FetchSourceRequest,
    fleet_client::FleetClient,
    limits::{ARTIFACT_BYTES, CHUNK_BYTES, MESSAGE_BYTES},
};
use tokio::{fs::File, io::AsyncWriteExt, runtime::Handle};
use tokio_util::{io::ReaderStream, sync::CancellationToken};
use tonic::{Code, Status, Streaming};

use crate::{
    Connection,
    work::{WorkError, disk},
};

const FIRST_PAUSE: Duration = Duration::from_millis(25);
/// Jitter can double it.
const LONGEST_PAUSE: Duration = Duration::from_millis(2500);
/// How long a transfer waits for a coordinator that is away or has a full disk, before its work is
/// handed back.
const OUTAGE_LIMIT: Duration = Duration::from_secs(600);
/// How often a transfer is tried that fails although the coordinator is there.
const ATTEMPTS: u32 = 5;

/// Pauses that double up to a limit, with jitter so that a fleet does not come back all at once.
pub struct Backoff {
    pauses: ExponentialBackoff,
    has_paused: bool,
}

impl Default for Backoff {
    fn default() -> Self {
        let pauses =
            ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_max_delay(LONGEST_PAUSE);
        Backoff { pauses: pauses.with_jitter().without_max_times().build(), has_paused: false }
    }
}

impl Backoff {
    /// Whether no retry has been made yet. Only the first failure of a series is logged.
    pub fn is_fresh(&self) -> bool {
        !self.has_paused
    }

    pub async fn pause(&mut self) {
        self.has_paused = true;
        tokio::time::sleep(self.pauses.next().unwrap_or(LONGEST_PAUSE)).await;
    }
}

/// A failure's message with its deepest cause, such as a refused connection or a bad certificate.
pub fn explain(status: &Status) -> String {
    match std::iter::successors(status.source(), |&error| error.source()).last() {
        Some(cause) => format!("{}: {cause}", status.message()),
        None if status.message().is_empty() => status.code().to_string(),
        None => status.message().to_owned(),
    }
}

/// The transfers block, and are for threads outside the runtime.
pub struct Link {
    client: FleetClient<Connection>,
    runtime: Handle,
    serves_submodules: AtomicBool,
}

/// A transfer that the coordinator has failed each time, which is no fault of this node.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refused(String);

/// Why the coordinator cannot give a submodule.
pub struct Unavailable {
    pub reason: String,
    /// Whether that is no fault of the commit.
    pub for_now: bool,
}

impl Link {
    pub fn new(connection: Connection) -> Self {
        let client = FleetClient::new(connection).max_decoding_message_size(MESSAGE_BYTES);
        Link { client, runtime: Handle::current(), serves_submodules: AtomicBool::new(false) }
    }

    /// An earlier release would answer a request for a submodule with the commit itself.
    pub fn serves_submodules(&self) -> bool {
        self.serves_submodules.load(Ordering::Relaxed)
    }

    pub fn set_serves_submodules(&self, serves: bool) {
        self.serves_submodules.store(serves, Ordering::Relaxed);
    }

    pub fn client(&self) -> FleetClient<Connection> {
        self.client.clone()
    }

    pub fn fetch_source(
        &self,
        lease: u64,
        to: &Path,
        stop: &CancellationToken,
    ) -> Result<(), WorkError> {
        self.transfer("fetch the source", stop, async || self.save_source(lease, &[], to).await)
    }

    /// `chain` is the path of a submodule, then that of one within it, and so on.
    pub fn fetch_submodule(
        &self,
        lease: u64,
        chain: &[String],
        to: &Path,
        stop: &CancellationToken,
    ) -> Result<Result<(), Unavailable>, WorkError> {
        self.transfer("fetch a submodule", stop, async || {
            let Err(error) = self.save_source(lease, chain, to).await else { return Ok(Ok(())) };
            match error.downcast_ref::<Status>().map(|status| (status.code(), status.message())) {
                Some((code @ (Code::InvalidArgument | Code::Aborted), reason)) => {
                    Ok(Err(Unavailable { reason: reason.into(), for_now: code == Code::Aborted }))
                }
                _ => Err(error),
            }
        })
    }

    async fn save_source(&self, lease: u64, submodule: &[String], to: &Path) -> anyhow::Result<()> {
        let request = FetchSourceRequest { lease, submodule: submodule.to_vec() };
        save(self.client().fetch_source(request).await?.into_inner(), to).await
    }

    pub fn fetch_artifact(
        &self,
        hash: &str,
        to: &Path,
        stop: &CancellationToken,
    ) -> Result<(), WorkError> {
        self.transfer("fetch an artifact", stop, async || {
            let request = FetchArtifactRequest { artifact: hash.into() };
            save(self.client().fetch_artifact(request).await?.into_inner(), to).await
        })
    }

    pub fn upload(
        &self,
        hash: &str,
        from: &Path,
        stop: &CancellationToken,
    ) -> Result<(), WorkError> {
        self.transfer("upload the artifact", stop, async || {
            let mut hash = hash.to_owned();
            // A read that fails cuts the stream short, and the coordinator then refuses the hash.
            let chunks = ReaderStream::with_capacity(File::open(from).await?, CHUNK_BYTES)
                .filter_map(|data| ready(data.ok()))
                .map(move |data| ArtifactChunk {
                    artifact: std::mem::take(&mut hash),
                    data: data.into(),
                });
            self.client().upload_artifact(chunks).await?;
            Ok(())
        })
    }

    fn transfer<T>(
        &self,
        what: &str,
        stop: &CancellationToken,
        attempt: impl AsyncFn() -> anyhow::Result<T>,
    ) -> Result<T, WorkError> {
        let retry = async {
            let (started, mut backoff, mut failures) = (Instant::now(), Backoff::default(), 0);
            while started.elapsed() < OUTAGE_LIMIT {
                let error = match attempt().await {
                    Ok(done) => return Ok(done),
                    Err(error) => error,
                };
                let status: Status = error.downcast().with_context(|| format!("cannot {what}"))?;
                let failure = format!("cannot {what}: {}", explain(&status));
                tracing::warn!("{failure}");
                // A status with a source was made here, from a broken connection.
                match status.code() {
                    Code::NotFound | Code::FailedPrecondition => break,
                    code if code == Code::Unavailable || status.source().is_some() => {}
                    _ if disk::complaint(status.message()).is_some() => {}
                    // A hash that does not match may be the doing of this node's disk or memory.
                    Code::DataLoss if failures + 1 == ATTEMPTS => {
                        return Err(anyhow!(failure).into());
                    }
                    _ if failures + 1 == ATTEMPTS => return Err(anyhow!(Refused(failure)).into()),
                    _ => failures += 1,
                }
                backoff.pause().await;
            }
            Err(WorkError::HandBack)
        };
        self.runtime.block_on(stop.run_until_cancelled(retry)).unwrap_or(Err(WorkError::HandBack))
    }
}

async fn save(mut chunks: Streaming<Chunk>, to: &Path) -> anyhow::Result<()> {
    let (mut file, mut bytes) = (File::create(to).await?, 0);
    while let Some(chunk) = chunks.message().await? {
        bytes += chunk.data.len() as u64;
        anyhow::ensure!(bytes <= ARTIFACT_BYTES, "it is larger than {} GiB", ARTIFACT_BYTES >> 30);
        file.write_all(&chunk.data).await?;
    }
    Ok(file.flush().await?)
}
