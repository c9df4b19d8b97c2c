//! The service that agents call.

use std::{io, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use primfleet_proto::{
    AcquireRequest, AcquireResponse, ArtifactChunk, Chunk, CompleteRequest, CompleteResponse,
    FetchArtifactRequest, FetchSourceRequest, HandedBack, HeartbeatRequest, HeartbeatResponse,
    LeaveRequest, LeaveResponse, RegisterRequest, RegisterResponse, UploadArtifactResponse,
    complete_request::Outcome,
    fleet_server::Fleet,
    limits::{ARTIFACT_BYTES, LOG_BYTES},
};
use sha2::{Digest, Sha256};
use tokio::task::block_in_place;
use tonic::{Request, Status, Streaming};

use super::{Answer, Sink, Streamed, answer, stream};
use crate::{
    coordinator::Coordinator,
    refusal::{Refusal, to_status},
    scheduler::UnknownAgent,
    submission::is_arch,
};

/// How long `Acquire` waits for work.
const LONG_POLL: Duration = Duration::from_secs(5);

pub struct FleetService(pub Arc<Coordinator>);

#[tonic::async_trait]
impl Fleet for FleetService {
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
        answer(
            self.0
                .dispatcher
                .call(|core| {
                    Ok(RegisterResponse { heartbeat_ms: core.scheduler.register(request) })
                })
                .await,
        )
    }

    async fn heartbeat(&self, request: Request<HeartbeatRequest>) -> Answer<HeartbeatResponse> {
        let HeartbeatRequest { agent, held, .. } = request.into_inner();
        let renewed = self.0.dispatcher.call(move |core| {
            Ok(HeartbeatResponse {
                revoked: core.scheduler.heartbeat(&agent, &held).map_err(register_again)?,
            })
        });
        answer(renewed.await)
    }

    async fn acquire(&self, request: Request<AcquireRequest>) -> Answer<AcquireResponse> {
        let AcquireRequest { agent, device } = request.into_inner();
        let offer = self.0.dispatcher.call_bulk(move |core| {
            core.scheduler.idle(&agent, &device).map_err(register_again)?;
            Ok(core.wait_for_work(agent, device))
        });
        let mut offer = offer.await.map_err(to_status)?;
        let lease = match tokio::time::timeout(LONG_POLL, &mut offer).await {
            Ok(lease) => lease.ok(),
            Err(_) => {
                // A lease may have come just now. One that comes later is taken back.
                offer.close();
                offer.try_recv().ok()
            }
        };
        answer(Ok(AcquireResponse { lease }))
    }

    async fn complete(&self, request: Request<CompleteRequest>) -> Answer<CompleteResponse> {
        let CompleteRequest { agent, lease, outcome } = request.into_inner();
        let mut outcome =
            outcome.ok_or_else(|| Status::invalid_argument("the request has no outcome"))?;
        match &mut outcome {
            Outcome::Built(built) if !self.0.artifacts.touch(&built.artifact) => {
                outcome = Outcome::HandedBack(HandedBack {})
            }
            Outcome::BuildFailed(failure) => keep_end(&mut failure.log),
            Outcome::Measured(measured) => {
                measured.invocations.iter_mut().for_each(|invocation| keep_end(&mut invocation.log))
            }
            _ => {}
        }
        let completed = self.0.dispatcher.call_bulk(move |core| {
            Ok(CompleteResponse {
                accepted: core.scheduler.complete(&agent, lease, outcome, &core.outside),
            })
        });
        answer(completed.await)
    }

    async fn leave(&self, request: Request<LeaveRequest>) -> Answer<LeaveResponse> {
        let agent = request.into_inner().agent;
        tracing::info!(agent, "agent left");
        let left = self.0.dispatcher.call(move |core| {
            core.scheduler.leave(&agent);
            Ok(LeaveResponse {})
        });
        answer(left.await)
    }

    type FetchSourceStream = Streamed<Chunk>;

    async fn fetch_source(&self, request: Request<FetchSourceRequest>) -> Answer<Streamed<Chunk>> {
        stream(|sink| send_source(self.0.clone(), request.into_inner().lease, sink))
    }

    async fn upload_artifact(
        &self,
        request: Request<Streaming<ArtifactChunk>>,
    ) -> Answer<UploadArtifactResponse> {
        let mut chunks = request.into_inner();
        let mut next = chunks.message().await?;
        let hash = next.as_ref().map(|first| first.artifact.clone()).unwrap_or_default();
        let path = self.0.artifacts.path(&hash).map_err(to_status)?;
        let mut upload = self.0.artifacts.begin_upload().map_err(to_status)?;
        while let Some(chunk) = next {
            block_in_place(|| upload.write(&chunk.data)).map_err(to_status)?;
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
        block_in_place(|| upload.keep(&path)).map_err(to_status)?;
        answer(evict(&self.0).await.map(|()| UploadArtifactResponse {}))
    }

    type FetchArtifactStream = Streamed<Chunk>;

    async fn fetch_artifact(
        &self,
        request: Request<FetchArtifactRequest>,
    ) -> Answer<Streamed<Chunk>> {
        stream(|sink| send_artifact(self.0.clone(), request.into_inner().artifact, sink))
    }
}

fn register_again(_: UnknownAgent) -> Refusal {
    Refusal::NotFound("the coordinator does not know this agent or device: register again".into())
}

fn keep_end(log: &mut String) {
    log.drain(..log.ceil_char_boundary(log.len().saturating_sub(LOG_BYTES)));
}

async fn evict(coordinator: &Coordinator) -> Result<()> {
    let in_use = coordinator.dispatcher.call(|core| Ok(core.scheduler.artifacts_in_use())).await?;
    let evicted = block_in_place(|| coordinator.artifacts.evict(&in_use))?;
    coordinator
        .dispatcher
        .call(move |core| evicted.iter().try_for_each(|hash| core.store().forget_builds(hash)))
        .await
}

async fn send_source(coordinator: Arc<Coordinator>, lease: u64, sink: Sink<Chunk>) -> Result<()> {
    let leased = coordinator.dispatcher.call(move |core| {
        let (spec, commit) = core
            .scheduler
            .leased_commit(lease)
            .ok_or(Refusal::NotFound("no such build lease".into()))?;
        Ok((spec.recipe.clone().unwrap_or_default(), commit.to_owned()))
    });
    let (recipe, commit) = leased.await?;
    let mut git = coordinator.suite(&recipe.suite)?.1.pack(&commit, &recipe.sparse).await?;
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
        "cannot pack {commit}: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(())
}

async fn send_artifact(
    coordinator: Arc<Coordinator>,
    hash: String,
    sink: Sink<Chunk>,
) -> Result<()> {
    let path = coordinator.artifacts.path(&hash)?;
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
    let forgotten = coordinator.dispatcher.call(move |core| {
        core.scheduler.artifact_lost(&hash);
        core.store().forget_builds(&hash)
    });
    forgotten.await?;
    bail!(Refusal::NotFound(message))
}
