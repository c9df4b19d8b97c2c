//! A coordinator that leases what a test tells it to, and records what it is told.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
};

use futures::{StreamExt, stream::BoxStream};
use primfleet_proto::{complete_request::Outcome, fleet_server::Fleet, *};
use tonic::{Request, Response, Status, Streaming};

#[derive(Default)]
pub struct State {
    /// Each with the position of the device that it is for.
    pub waiting: Vec<(usize, Lease)>,
    pub sources: HashMap<u64, Vec<u8>>,
    pub artifacts: HashMap<String, Vec<u8>>,
    pub revoked: Vec<u64>,
    /// Unset, the agent must register again.
    pub knows_agent: bool,
    pub refuses_outcomes: bool,
    pub refuses_token: bool,
    /// How many more uploads fail for want of disk.
    pub full_for_uploads: usize,

    pub registrations: Vec<RegisterRequest>,
    pub authorization: Option<String>,
    pub heartbeats: Vec<HeartbeatRequest>,
    pub outcomes_refused: usize,
    pub outcomes: HashMap<u64, Outcome>,
    pub has_left: bool,
}

#[derive(Clone, Default)]
pub struct StandIn(Arc<Mutex<State>>);

type Answer<T> = Result<Response<T>, Status>;
type Chunks = BoxStream<'static, Result<Chunk, Status>>;

impl StandIn {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    fn known(&self) -> Result<MutexGuard<'_, State>, Status> {
        Some(self.state()).filter(|state| state.knows_agent).ok_or(Status::not_found("who?"))
    }
}

fn chunks(bytes: Option<&Vec<u8>>) -> Answer<Chunks> {
    let pieces = bytes.ok_or(Status::not_found("gone"))?.chunks(1000);
    let chunks: Vec<_> = pieces.map(|data| Ok(Chunk { data: data.into() })).collect();
    Ok(Response::new(futures::stream::iter(chunks).boxed()))
}

#[tonic::async_trait]
impl Fleet for StandIn {
    type FetchSourceStream = Chunks;
    type FetchArtifactStream = Chunks;

    async fn register(&self, request: Request<RegisterRequest>) -> Answer<RegisterResponse> {
        let mut state = self.state();
        if state.refuses_token {
            return Err(Status::unauthenticated("no such token"));
        }
        let header = request.metadata().get("authorization");
        state.authorization = header.map(|value| value.to_str().unwrap().into());
        state.registrations.push(request.into_inner());
        state.knows_agent = true;
        Ok(Response::new(RegisterResponse { heartbeat_ms: 50, knows_builders: false }))
    }

    /// As a coordinator of the first release answers.
    async fn append_log(&self, _: Request<AppendLogRequest>) -> Answer<AppendLogResponse> {
        Err(Status::unimplemented(""))
    }

    async fn heartbeat(&self, request: Request<HeartbeatRequest>) -> Answer<HeartbeatResponse> {
        let mut state = self.known()?;
        state.heartbeats.push(request.into_inner());
        Ok(Response::new(HeartbeatResponse { revoked: state.revoked.clone() }))
    }

    async fn acquire(&self, request: Request<AcquireRequest>) -> Answer<AcquireResponse> {
        let mut state = self.known()?;
        let devices = &state.registrations.last().unwrap().devices;
        let device = devices.iter().position(|device| device.id == request.get_ref().device);
        let next = state.waiting.iter().position(|(wanted, _)| Some(*wanted) == device);
        Ok(Response::new(AcquireResponse { lease: next.map(|at| state.waiting.remove(at).1) }))
    }

    async fn complete(&self, request: Request<CompleteRequest>) -> Answer<CompleteResponse> {
        let (mut state, request) = (self.state(), request.into_inner());
        if state.refuses_outcomes {
            state.outcomes_refused += 1;
            return Err(Status::unavailable("not now"));
        }
        state.outcomes.insert(request.lease, request.outcome.unwrap());
        Ok(Response::new(CompleteResponse { accepted: true }))
    }

    async fn leave(&self, _: Request<LeaveRequest>) -> Answer<LeaveResponse> {
        self.state().has_left = true;
        Ok(Response::new(LeaveResponse {}))
    }

    async fn fetch_source(&self, request: Request<FetchSourceRequest>) -> Answer<Chunks> {
        chunks(self.state().sources.get(&request.get_ref().lease))
    }

    async fn upload_artifact(
        &self,
        request: Request<Streaming<ArtifactChunk>>,
    ) -> Answer<UploadArtifactResponse> {
        if let left @ 1.. = &mut self.state().full_for_uploads {
            *left -= 1;
            return Err(Status::resource_exhausted("No space left on device"));
        }
        let mut stream = request.into_inner();
        let mut whole = stream.message().await?.unwrap();
        while let Some(chunk) = stream.message().await? {
            whole.data.extend(chunk.data);
        }
        self.state().artifacts.insert(whole.artifact, whole.data);
        Ok(Response::new(UploadArtifactResponse {}))
    }

    async fn fetch_artifact(&self, request: Request<FetchArtifactRequest>) -> Answer<Chunks> {
        chunks(self.state().artifacts.get(&request.get_ref().artifact))
    }
}
