//! The service behind `coordinator history`, `backfill`, `exclude`, `disk` and `prune`.

use std::fs;

use anyhow::Result;
use primfleet_proto::{
    BackfillRequest, Disk, DiskRequest, ExcludeRequest, Excluded, FileChunk, HistoryRequest,
    PruneRequest, Pruned, StartedBackfill, histories_server,
};
use tonic::Request;

use super::{Answer, Sink, Streamed, answer, answer_with, scope, stream};
use crate::{
    api::access::Caller,
    workflows::{
        backfill::{Backfill, Backfiller},
        history::Histories,
        storage::{RunPart, Storage},
    },
};

pub const HISTORY_TEXT: &str = "history.txt";
pub const HISTORY_JSON: &str = "history.json";
/// What `--out` gets.
pub const HISTORY_FILES: [&str; 2] = ["history.html", "changepoints.parquet"];

#[tonic::async_trait]
impl histories_server::Histories for Histories {
    type FetchHistoryStream = Streamed<FileChunk>;

    async fn fetch_history(&self, request: Request<HistoryRequest>) -> Answer<Streamed<FileChunk>> {
        stream(|sink| send_history(Histories(self.0.clone()), request.into_inner(), sink))
    }

    async fn backfill(&self, request: Request<BackfillRequest>) -> Answer<StartedBackfill> {
        let BackfillRequest { ends, every } = request.into_inner();
        let started =
            Backfiller(self.0.clone()).start(scope(ends.unwrap_or_default()), every as usize).await;
        answer(started.map(|Backfill { runs, notes }| StartedBackfill { runs, notes }))
    }

    async fn exclude_run(&self, request: Request<ExcludeRequest>) -> Answer<Excluded> {
        let by = Caller::of(&request).name(&request.get_ref().by);
        let ExcludeRequest { run, reason, undo, .. } = request.into_inner();
        let done =
            if undo { self.include(&run).await } else { self.exclude(&run, reason, by).await };
        answer(done.map(|run| Excluded { run }))
    }

    async fn get_disk(&self, _: Request<DiskRequest>) -> Answer<Disk> {
        answer_with(Storage(self.0.clone()).disk().await)
    }

    async fn prune_samples(&self, request: Request<PruneRequest>) -> Answer<Pruned> {
        let PruneRequest { suite, older_than_ms, dry_run, reports } = request.into_inner();
        let up_to = if reports { RunPart::Reports } else { RunPart::Samples };
        let sizes = Storage(self.0.clone()).prune(&suite, older_than_ms, up_to, dry_run).await;
        answer(sizes.map(|sizes| Pruned { runs: sizes.len() as u64, bytes: sizes.iter().sum() }))
    }
}

async fn send_history(
    histories: Histories,
    request: HistoryRequest,
    sink: Sink<FileChunk>,
) -> Result<()> {
    let history = histories.history(&request.suite, &request.filter).await?;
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
