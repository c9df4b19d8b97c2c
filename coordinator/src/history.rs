//! The stored runs of a suite as a history, and the pruning of their samples.

use std::{fs, io::ErrorKind};

use anyhow::{Context, Result};
use primfleet_analysis::history::History;
use primfleet_proto::{PruneRequest, Pruned};

use crate::{
    coordinator::{Coordinator, database},
    store::Store,
    submission::compile_filter,
};

impl Coordinator {
    /// Along the first parents of the suite's branch. An empty filter takes every case.
    pub async fn history(&self, suite: &str, filter: &str) -> Result<History> {
        let (suite, repository) = self.suite(suite)?;
        let filter = compile_filter(filter)?;
        let (dataset, name) = (self.dataset.clone(), suite.name.clone());
        // Each submission fetches, so a mirror that has no branch yet has no runs either.
        let order = match repository.tip().await {
            Ok(tip) => repository.first_parents(None, &tip).await?,
            Err(_) if dataset.commits(&name)?.is_empty() => Vec::new(),
            Err(error) => return Err(error),
        };
        let read = move || dataset.history(&name, &order, Some(&filter));
        Ok(tokio::task::spawn_blocking(read).await??)
    }

    /// Deletes `samples.parquet` of the finished runs that are old enough.
    pub async fn prune(&self, request: PruneRequest) -> Result<Pruned> {
        let suite = self.suite_or_all(&request.suite)?;
        let now = self.dispatcher.call(|core| Ok(core.scheduler.now())).await?;
        let (dataset, database) = (self.dataset.clone(), database(&self.data));
        let prune = move || {
            let mut pruned = Pruned::default();
            for run in Store::open(&database)?.finished_runs(u32::MAX)? {
                let is_old = now.saturating_sub(run.submitted_unix_ms) >= request.older_than_ms;
                if !is_old || suite.as_ref().is_some_and(|suite| *suite != run.suite) {
                    continue;
                }
                let path = dataset.run_dir(&run.suite, &run.run).join("samples.parquet");
                let failed = || format!("cannot prune {}", path.display());
                let bytes = match fs::metadata(&path) {
                    Err(error) if error.kind() == ErrorKind::NotFound => continue,
                    metadata => metadata.with_context(failed)?.len(),
                };
                if !request.dry_run {
                    fs::remove_file(&path).with_context(failed)?;
                }
                pruned = Pruned { runs: pruned.runs + 1, bytes: pruned.bytes + bytes };
            }
            Ok(pruned)
        };
        tokio::task::spawn_blocking(prune).await?
    }

    /// A configured suite's name, or `None` for an empty one.
    pub fn suite_or_all(&self, name: &str) -> Result<Option<String>> {
        Ok(if name.is_empty() { None } else { Some(self.suite(name)?.0.name.clone()) })
    }
}
