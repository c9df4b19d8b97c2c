//! The service behind `coordinator history` and `prune`.

use std::{fs, sync::Arc};

use anyhow::Result;
use primfleet_proto::{
    FileChunk, HistoryRequest, PruneRequest, Pruned, histories_server::Histories,
};
use tonic::Request;

use super::{Answer, Sink, Streamed, answer, stream};
use crate::coordinator::Coordinator;

pub const HISTORY_TEXT: &str = "history.txt";
pub const HISTORY_JSON: &str = "history.json";
/// What `--out` gets.
pub const HISTORY_FILES: [&str; 2] = ["history.html", "changepoints.parquet"];

pub struct HistoriesService(pub Arc<Coordinator>);

#[tonic::async_trait]
impl Histories for HistoriesService {
    type FetchHistoryStream = Streamed<FileChunk>;

    async fn fetch_history(&self, request: Request<HistoryRequest>) -> Answer<Streamed<FileChunk>> {
        stream(|sink| send_history(self.0.clone(), request.into_inner(), sink))
    }

    async fn prune_samples(&self, request: Request<PruneRequest>) -> Answer<Pruned> {
        answer(self.0.prune(request.into_inner()).await)
    }
}

async fn send_history(
    coordinator: Arc<Coordinator>,
    request: HistoryRequest,
    sink: Sink<FileChunk>,
) -> Result<()> {
    let history = coordinator.history(&request.suite, &request.filter).await?;
    let render = move || -> Result<_> {
        let mut files = vec![
            (HISTORY_TEXT, history.table().into_bytes()),
            (HISTORY_JSON, history.to_json().to_string().into_bytes()),
        ];
        if request.with_files {
            let folder = tempfile::tempdir()?;
            history.write(folder.path())?;
            for name in HISTORY_FILES {
                files.push((name, fs::read(folder.path().join(name))?));
            }
        }
        Ok(files)
    };
    for (name, bytes) in tokio::task::spawn_blocking(render).await?? {
        sink.copy(&bytes[..], |data| Ok(FileChunk { name: name.into(), data })).await?;
    }
    Ok(())
}
