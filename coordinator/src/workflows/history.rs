//! The stored runs of a suite as a history, and the pruning of their samples.

use std::{fs, io::ErrorKind};

use anyhow::{Context, Result};
use primfleet_analysis::{files, history::History};
use primfleet_model::{Millis, Renames};

use crate::engine::{Runs, compile_filter, wall_clock};

pub struct Histories(pub Runs);

impl Histories {
    /// Along the first parents of the suite's branch. An empty filter takes every case.
    pub async fn history(&self, suite: &str, filter: &str) -> Result<History> {
        let (suite, repository) = self.0.suite(suite)?;
        let (filter, renames) = (compile_filter(filter)?, Renames::new(&suite.renames)?);
        let (dataset, name) = (self.0.dataset().clone(), suite.name.clone());
        // Each submission fetches, so a mirror that has no branch yet has no runs either.
        let order = match repository.tip().await {
            Ok(tip) => repository.first_parents(None, &tip).await?,
            Err(_) if dataset.commits(&name)?.is_empty() => Vec::new(),
            Err(error) => return Err(error),
        };
        let read = move || dataset.history(&name, &order, Some(&filter), &renames);
        Ok(tokio::task::spawn_blocking(read).await??)
    }

    /// Deletes the samples of the finished runs that are old enough. Returns the size of each file.
    pub async fn prune(&self, suite: &str, older_than: Millis, dry_run: bool) -> Result<Vec<u64>> {
        let suite = self.0.suite_or_all(suite)?;
        let mut runs = self.0.read(|store| store.finished_runs(u32::MAX)).await?;
        runs.retain(|run| {
            wall_clock().saturating_sub(run.submitted_unix_ms) >= older_than
                && suite.as_ref().is_none_or(|suite| *suite == run.suite)
        });
        let dataset = self.0.dataset().clone();
        let prune = move || {
            let mut sizes = Vec::new();
            for run in runs {
                let path = dataset.run_dir(&run.suite, &run.run.to_string()).join(files::SAMPLES);
                let metadata = match fs::metadata(&path) {
                    Err(error) if error.kind() == ErrorKind::NotFound => continue,
                    found => found.with_context(|| format!("cannot prune {}", path.display()))?,
                };
                if !dry_run {
                    files::remove(&path)?;
                }
                sizes.push(metadata.len());
            }
            Ok(sizes)
        };
        tokio::task::spawn_blocking(prune).await?
    }
}
