//! The gRPC services: each checks a request, hands it to the coordinator, and words the answer.

mod bisections;
mod fleet;
mod histories;
mod nights;
mod runs;
mod standard;
pub mod tuning;

use std::{future::Future, pin::Pin};

use anyhow::Result;
pub use bisections::BisectionsService;
pub use fleet::FleetService;
use futures::Stream;
pub use histories::{HISTORY_FILES, HISTORY_JSON, HISTORY_TEXT, HistoriesService};
pub use nights::NightsService;
use primfleet_proto::limits::CHUNK_BYTES;
pub use runs::{REPORT_FILES, RunsService};
pub use standard::with_standard;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    sync::mpsc,
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Response, Status};

use crate::refusal::to_status;

pub type Answer<T> = Result<Response<T>, Status>;
pub type Streamed<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

pub fn answer<T>(outcome: Result<T>) -> Answer<T> {
    outcome.map(Response::new).map_err(to_status)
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
