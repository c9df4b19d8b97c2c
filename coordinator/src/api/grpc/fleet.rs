//! The service that agents call.

use std::io;

use anyhow::{Context, Result, bail, ensure};
use primfleet_model::is_arch;
use primfleet_proto::{
    AcquireRequest, AcquireResponse, AppendLogRequest, AppendLogResponse, ArtifactChunk, Chunk,
    CompleteRequest, CompleteResponse, FetchArtifactRequest, FetchSourceRequest, HeartbeatRequest,
    HeartbeatResponse, LeaveRequest, LeaveResponse, RegisterRequest, RegisterResponse,
    UploadArtifactResponse,
    complete_request::Outcome,
    fleet_server,
    limits::{ARTIFACT_BYTES, LOG_BYTES, SUBMODULE_DEPTH},
};
use sha2::{Digest, Sha256};
use tokio::{process::Child, task::block_in_place};
use tonic::{Code, Request, Status, Streaming};

use super::{Answer, Sink, Streamed, answer, stream, to_status};
use crate::{engine::Fleet, error::RequestError};

pub struct FleetService(pub Fleet);

#[tonic::async_trait]
impl fleet_server::Fleet for FleetService {
    async fn register(&self, request: Request<RegisterRequest>) -> Answer<RegisterResponse> {
        let request = request.into_inner();
        if request.agent.is_empty()
            || request.devices.iter().any(|device| device.id.is_empty() || !is_arch(&device.arch))
        {
            return Err(Status::invalid_argument(
                "an agent needs an id, and each device an id and an architecture",
            ));
        }
        tracing::info!(
            agent = request.agent,
            hostname = request.hostname,
            devices = request.devices.len(),
            "agent registered"
        );
        if !request.gpu_problem.is_empty() {
            tracing::warn!(hostname = request.hostname, "{}", request.gpu_problem);
        }
        let heartbeat = self.0.register(request).await;
        answer(
            heartbeat.map(|heartbeat_ms| RegisterResponse { heartbeat_ms, knows_builders: true }),
        )
    }

    async fn heartbeat(&self, request: Request<HeartbeatRequest>) -> Answer<HeartbeatResponse> {
        let HeartbeatRequest { agent, held, progress } = request.into_inner();
        answer(
            self.0
                .heartbeat(agent, held, progress)
                .await
                .map(|revoked| HeartbeatResponse { revoked }),
        )
    }

    async fn acquire(&self, request: Request<AcquireRequest>) -> Answer<AcquireResponse> {
        let AcquireRequest { agent, device } = request.into_inner();
        answer(self.0.acquire(agent, device).await.map(|lease| AcquireResponse { lease }))
    }

    async fn complete(&self, request: Request<CompleteRequest>) -> Answer<CompleteResponse> {
        let CompleteRequest { agent, lease, outcome } = request.into_inner();
        let mut outcome =
            outcome.ok_or_else(|| Status::invalid_argument("the request has no outcome"))?;
        match &mut outcome {
            Outcome::BuildFailed(failure) => keep_end(&mut failure.log),
            Outcome::Measured(measured) => {
                measured.invocations.iter_mut().for_each(|invocation| keep_end(&mut invocation.log))
            }
            _ => {}
        }
        answer(
            self.0
                .complete(agent, lease, outcome)
                .await
                .map(|accepted| CompleteResponse { accepted }),
        )
    }

    async fn leave(&self, request: Request<LeaveRequest>) -> Answer<LeaveResponse> {
        let agent = request.into_inner().agent;
        tracing::info!(agent, "agent left");
        answer(self.0.leave(agent).await.map(|()| LeaveResponse {}))
    }

    type FetchSourceStream = Streamed<Chunk>;

    async fn fetch_source(&self, request: Request<FetchSourceRequest>) -> Answer<Streamed<Chunk>> {
        let FetchSourceRequest { lease, submodule } = request.into_inner();
        if submodule.len() > SUBMODULE_DEPTH {
            return Err(Status::invalid_argument("it is nested too deeply"));
        }
        let git =
            self.0.pack_source(lease, &submodule).await.map_err(|error| match to_agent(error) {
                status if status.code() == Code::FailedPrecondition && !submodule.is_empty() => {
                    Status::aborted(status.message())
                }
                status => status,
            })?;
        stream(|sink| send_source(git, sink))
    }

    async fn append_log(&self, request: Request<AppendLogRequest>) -> Answer<AppendLogResponse> {
        let AppendLogRequest { lease, offset, data } = request.into_inner();
        answer(self.0.append_log(lease, offset, &data).await.map(|()| AppendLogResponse {}))
    }

    async fn upload_artifact(
        &self,
        request: Request<Streaming<ArtifactChunk>>,
    ) -> Answer<UploadArtifactResponse> {
        let mut chunks = request.into_inner();
        let mut next = chunks.message().await?;
        let hash = next.as_ref().map(|first| first.artifact.clone()).unwrap_or_default();
        let artifacts = self.0.artifacts().map_err(to_status)?;
        let path = artifacts.path(&hash).map_err(to_status)?;
        let mut upload = artifacts.begin_upload().map_err(to_agent)?;
        while let Some(chunk) = next {
            block_in_place(|| upload.write(&chunk.data)).map_err(to_agent)?;
            if upload.bytes > ARTIFACT_BYTES {
                return Err(Status::resource_exhausted(format!(
                    "an artifact may have {} GiB",
                    ARTIFACT_BYTES >> 30
                )));
            }
            next = chunks.message().await?;
        }
        if upload.hash() != hash {
            return Err(Status::data_loss(format!(
                "the upload of artifact {hash} has the hash {}",
                upload.hash()
            )));
        }
        block_in_place(|| upload.keep(&path)).map_err(to_agent)?;
        if let Err(error) = self.0.evict_artifacts().await {
            tracing::error!("cannot trim the cache of artifacts: {error:#}");
        }
        answer(Ok(UploadArtifactResponse {}))
    }

    type FetchArtifactStream = Streamed<Chunk>;

    async fn fetch_artifact(
        &self,
        request: Request<FetchArtifactRequest>,
    ) -> Answer<Streamed<Chunk>> {
        stream(|sink| send_artifact(self.0.clone(), request.into_inner().artifact, sink))
    }
}

/// An agent of any release waits for a coordinator that is unavailable, so a full disk is called that.
fn to_agent(error: anyhow::Error) -> Status {
    match to_status(error) {
        status if status.code() == Code::ResourceExhausted => Status::unavailable(status.message()),
        status => status,
    }
}

fn keep_end(log: &mut String) {
    log.drain(..log.ceil_char_boundary(log.len().saturating_sub(LOG_BYTES)));
}

async fn send_source(mut git: Child, sink: Sink<Chunk>) -> Result<()> {
    let mut bytes = 0;
    let counted = |data: Vec<u8>| {
        bytes += data.len() as u64;
        ensure!(
            bytes <= ARTIFACT_BYTES,
            "the source is over {} GiB: set `sparse`",
            ARTIFACT_BYTES >> 30
        );
        Ok(Chunk { data })
    };
    sink.copy(git.stdout.take().context("git has no output")?, counted).await?;
    let output = git.wait_with_output().await?;
    ensure!(
        output.status.success(),
        "cannot pack the commit: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(())
}

async fn send_artifact(fleet: Fleet, hash: String, sink: Sink<Chunk>) -> Result<()> {
    let path = fleet.artifacts()?.path(&hash)?;
    match tokio::fs::File::open(&path).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        file => {
            let mut hasher = Sha256::new();
            let hashed = |data: Vec<u8>| {
                hasher.update(&data);
                Ok(Chunk { data })
            };
            sink.copy(file?, hashed).await?;
            if hex::encode(hasher.finalize()) == hash {
                return Ok(());
            }
            // Another download may have found the damage first.
            tokio::fs::remove_file(&path).await.ok();
        }
    }
    let message = format!("artifact {hash} is missing or damaged, and will be built again");
    tracing::warn!("{message}");
    fleet.artifact_lost(hash).await?;
    bail!(RequestError::NotFound(message))
}
