//! The gRPC services: each checks a request, hands it to a workflow or the engine, and words the answer.

mod bisections;
mod fleet;
mod histories;
mod mutes;
mod nights;
mod runs;
mod sources;
mod standard;
mod tuning;

use std::{future::Future, pin::Pin};

use anyhow::Result;
use futures::Stream;
pub use histories::{HISTORY_FILES, HISTORY_JSON, HISTORY_TEXT};
use primfleet_proto::{
    SubmitRequest, Wire,
    bisections_server::BisectionsServer,
    fleet_server::FleetServer,
    histories_server::HistoriesServer,
    limits::{CHUNK_BYTES, MESSAGE_BYTES},
    mutes_server::MutesServer,
    nights_server::NightsServer,
    runs_server::RunsServer,
    sources_server::SourcesServer,
    tuning_server::TuningServer,
};
pub use standard::with_standard;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    sync::mpsc,
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Response, Status, service::Routes};

use self::{fleet::FleetService, runs::RunsService, sources::SourcesService};
use crate::{
    engine::{Runs, Scope},
    error::{RequestError, is_disk_full},
    workflows::{bisect::Bisector, gate::Mutes, history::Histories, nightly::Nightly, tune::Tuner},
};

/// Each method needs a line in `access/rights.rs` too.
pub fn services(runs: &Runs) -> Routes {
    Routes::default()
        .add_service(BisectionsServer::new(Bisector { runs: runs.clone() }))
        .add_service(HistoriesServer::new(Histories(runs.clone())))
        .add_service(MutesServer::new(Mutes(runs.clone())))
        .add_service(NightsServer::new(Nightly { runs: runs.clone() }))
        .add_service(SourcesServer::new(SourcesService(runs.clone())))
        .add_service(TuningServer::new(Tuner(runs.clone())))
        .add_service(
            FleetServer::new(FleetService(runs.fleet())).max_decoding_message_size(MESSAGE_BYTES),
        )
        .add_service(
            RunsServer::new(RunsService(runs.clone())).max_decoding_message_size(MESSAGE_BYTES),
        )
}

fn scope(request: SubmitRequest) -> Scope {
    let SubmitRequest { suite, commit, base, filter, archs, size, seed, deadline_ms, .. } = request;
    let scope =
        Scope { suite, commit, base, filter, archs, size, seed, deadline_ms, ..Scope::default() };
    Scope { variant: request.variant, base_variant: request.base_variant, ..scope }
}

pub type Answer<T> = Result<Response<T>, Status>;
pub type Streamed<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

pub fn answer<T>(outcome: Result<T>) -> Answer<T> {
    outcome.map(Response::new).map_err(to_status)
}

/// Answers with the message of a model type.
fn answer_with<T>(outcome: Result<impl Wire<T>>) -> Answer<T> {
    answer(outcome.map(Wire::into_wire))
}

fn to_status(error: anyhow::Error) -> Status {
    let message = format!("{error:#}");
    match error.downcast_ref() {
        Some(RequestError::BadInput(_)) => Status::invalid_argument(message),
        Some(RequestError::NotFound(_)) => Status::not_found(message),
        _ if is_disk_full(&error) => {
            Status::resource_exhausted(format!("the coordinator's disk is full: {message}"))
        }
        Some(RequestError::NotNow(_) | RequestError::NoReport(_)) => {
            Status::failed_precondition(message)
        }
        None => {
            tracing::error!("{message}");
            Status::internal(message)
        }
    }
}

/// The sending end of a streamed answer.
pub struct Sink<T>(mpsc::Sender<Result<T, Status>>);

impl<T> Sink<T> {
    pub async fn send(&self, message: T) -> Result<()> {
        self.0.send(Ok(message)).await.map_err(|_| anyhow::anyhow!("the client has gone"))
    }

    /// Returns once the client has gone.
    pub async fn closed(&self) {
        self.0.closed().await;
    }

    /// Sends all that `reader` holds, in chunks.
    pub async fn copy(
        &self,
        mut reader: impl AsyncRead + Unpin,
        mut message: impl FnMut(Vec<u8>) -> Result<T>,
    ) -> Result<()> {
        loop {
            let mut data = Vec::new();
            if (&mut reader).take(CHUNK_BYTES as u64).read_to_end(&mut data).await? == 0 {
                return Ok(());
            }
            self.send(message(data)?).await?;
        }
    }
}

/// Streams what `produce` sends. If it fails, the stream ends with its error.
pub fn stream<T, F>(produce: impl FnOnce(Sink<T>) -> F) -> Answer<Streamed<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<()>> + Send + 'static,
{
    let (sender, receiver) = mpsc::channel(2);
    let produced = produce(Sink(sender.clone()));
    tokio::spawn(async move {
        if let Err(error) = produced.await
            && !sender.is_closed()
        {
            let _ = sender.send(Err(to_status(error))).await;
        }
    });
    Ok(Response::new(Box::pin(ReceiverStream::new(receiver))))
}
