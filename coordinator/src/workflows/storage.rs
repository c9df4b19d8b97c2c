//! What the data directory holds, and the deleting of old runs' larger files.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashSet},
    fs,
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result};
use nix::sys::statvfs::statvfs;
use primfleet_analysis::files;
use primfleet_model::{Disk, DiskPart, FindingState, Millis, RunId, RunStatus, format::rough_size};
use tokio::task::spawn_blocking;
use walkdir::WalkDir;

use crate::engine::{Runs, Store, data_dir, wall_clock};

/// How often the retention policy is applied, unless it keeps things for less than that.
const RETENTION_INTERVAL: Duration = Duration::from_secs(600);
/// For retention, the time between two runs counts as this much at most. So a clock that jumps far
/// ahead deletes little.
const LONGEST_GAP_MS: Millis = 7 * 24 * 3600 * 1000;

/// The kinds of file in a run's folder, in the order in which they are given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum RunPart {
    Samples,
    Reports,
    /// With the summary, and all that history and the nightly read.
    Verdicts,
}

impl RunPart {
    fn of(path: &Path) -> RunPart {
        match path.file_name().and_then(|name| name.to_str()).unwrap_or_default() {
            files::SAMPLES => RunPart::Samples,
            files::RESULTS
            | files::PAGE
            | files::JUNIT
            | files::FAILURES_JSON
            | files::FAILURES_TEXT
            | data_dir::BUILD_LOGS => RunPart::Reports,
            _ => RunPart::Verdicts,
        }
    }
}

pub struct Storage(pub Runs);

impl Storage {
    pub async fn disk(&self) -> Result<Disk> {
        let runs = self.0.clone();
        spawn_blocking(move || disk(&runs)).await?
    }

    /// Deletes `up_to` and the parts before it, of the finished runs that are old enough. Returns how
    /// many bytes each run had there.
    pub async fn prune(
        &self,
        suite: &str,
        older_than: Millis,
        up_to: RunPart,
        dry_run: bool,
    ) -> Result<Vec<u64>> {
        let suite = self.0.suite_or_all(suite)?;
        let mut runs = self.0.read(|store| store.finished_runs(u32::MAX)).await?;
        runs.retain(|run| {
            wall_clock().saturating_sub(run.submitted_unix_ms) >= older_than
                && suite.as_ref().is_none_or(|suite| *suite == run.suite)
        });
        self.delete(runs, up_to, dry_run).await
    }

    /// Applies the coordinator's retention policy, for as long as it lives.
    pub async fn retain(self) {
        let Some(limits) = self.0.limits() else { return };
        let policy =
            [(RunPart::Samples, limits.keep_samples), (RunPart::Reports, limits.keep_reports)];
        let policy =
            Vec::from_iter(policy.into_iter().filter_map(|(part, keep)| Some((part, keep?))));
        let Some(shortest) = policy.iter().map(|&(_, keep)| keep).min() else { return };
        loop {
            for &(part, keep) in &policy {
                if let Err(error) = self.delete_expired(part, keep).await {
                    tracing::error!("cannot delete old {part}: {error:#}");
                }
            }
            tokio::time::sleep(shortest.clamp(Duration::from_secs(1), RETENTION_INTERVAL)).await;
        }
    }

    async fn delete_expired(&self, part: RunPart, keep: Duration) -> Result<()> {
        let mut runs = self.0.read(|store| store.finished_runs(u32::MAX)).await?;
        let times = runs.iter().map(|run| run.submitted_unix_ms);
        let young = ages(wall_clock(), times).take_while(|&age| u128::from(age) < keep.as_millis());
        let sizes = self.delete(runs.split_off(young.count()), part, false).await?;
        if !sizes.is_empty() {
            tracing::info!(
                runs = sizes.len(),
                bytes = sizes.iter().sum::<u64>(),
                "deleted old {part}"
            );
        }
        Ok(())
    }

    async fn delete(
        &self,
        runs: Vec<RunStatus>,
        up_to: RunPart,
        dry_run: bool,
    ) -> Result<Vec<u64>> {
        let (needed, dataset) = (self.0.read(runs_in_use).await?, self.0.dataset().clone());
        let delete = move || {
            let mut sizes = Vec::new();
            for run in runs {
                let folder = dataset.run_dir(&run.suite, &run.run.to_string());
                let up_to = if needed.contains(&run.run) { RunPart::Samples } else { up_to };
                let entries =
                    fs::read_dir(&folder).into_iter().flatten().flatten().map(|it| it.path());
                let doomed = Vec::from_iter(entries.filter(|path| RunPart::of(path) <= up_to));
                if !doomed.is_empty() {
                    sizes.push(doomed.iter().map(|path| size(path)).sum());
                }
                for path in doomed.iter().filter(|_| !dry_run) {
                    let removed = if path.is_dir() {
                        fs::remove_dir_all(path)
                    } else {
                        fs::remove_file(path)
                    };
                    removed.with_context(|| format!("cannot prune {}", path.display()))?;
                }
            }
            Ok(sizes)
        };
        spawn_blocking(delete).await?
    }
}

/// The runs whose reports an open finding links to, or a night has yet to write.
fn runs_in_use(store: &Store) -> Result<HashSet<RunId>> {
    let mut runs = HashSet::new();
    for finding in store.findings(None, Some(FindingState::Open))? {
        runs.extend([finding.run, finding.last_run]);
        runs.extend(finding.causes.iter().map(|culprit| culprit.run));
    }
    for night in store.unfinished_nights()? {
        runs.extend(night.runs.into_iter().chain(night.reference_runs));
    }
    Ok(runs)
}

/// The age of each run, given when each was submitted, newest first.
fn ages(now: Millis, times: impl Iterator<Item = Millis>) -> impl Iterator<Item = Millis> {
    times.scan((now, 0), |(later, age), time| {
        *age += later.saturating_sub(time).min(LONGEST_GAP_MS);
        *later = time;
        Some(*age)
    })
}

fn disk(runs: &Runs) -> Result<Disk> {
    let (data, limits) = (runs.data_dir(), runs.limits());
    let mut sizes = BTreeMap::<(String, String), u64>::new();
    for entry in fs::read_dir(data)? {
        let path = entry?.path();
        let part = match path.file_name().and_then(|name| name.to_str()).unwrap_or_default() {
            data_dir::DATASET => continue,
            name if name.starts_with(data_dir::DATABASE) => "database",
            name @ ("artifacts" | "mirrors" | "uploads" | "agent") => name,
            _ => "other",
        };
        *sizes.entry((part.to_owned(), String::new())).or_default() += size(&path);
    }
    for run in runs.dataset().run_dirs()? {
        for path in fs::read_dir(&run.path).into_iter().flatten().flatten().map(|it| it.path()) {
            let key = (RunPart::of(&path).to_string(), run.suite.clone());
            *sizes.entry(key).or_default() += size(&path);
        }
    }
    let limit = |part: &str| {
        let (limits, text) = (limits?, |keep| humantime::format_duration(keep).to_string());
        match part {
            "artifacts" => Some(rough_size(limits.artifact_bytes)),
            "samples" => limits.keep_samples.into_iter().chain(limits.keep_reports).min().map(text),
            "reports" => limits.keep_reports.map(text),
            _ => None,
        }
    };
    let part = |((part, suite), bytes): ((String, String), u64)| DiskPart {
        limit: limit(&part).unwrap_or_default(),
        part,
        suite,
        bytes,
    };
    let mut parts = Vec::from_iter(sizes.into_iter().map(part));
    parts.sort_by_key(|part| Reverse(part.bytes));
    let [free_bytes, total_bytes] = free_and_total_bytes(data)?;
    Ok(Disk { parts, free_bytes, total_bytes })
}

/// Of the file system that `folder` is on.
pub fn free_and_total_bytes(folder: &Path) -> Result<[u64; 2]> {
    let space = statvfs(folder)?;
    Ok([space.blocks_available(), space.blocks()].map(|blocks| blocks * space.fragment_size()))
}

/// Of a file, or of all in a folder. What goes while it is counted is left out.
fn size(path: &Path) -> u64 {
    let all = WalkDir::new(path).into_iter().filter_map(|entry| entry.ok()?.metadata().ok());
    all.filter(|it| it.is_file()).map(|file| file.len()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_that_jumps_a_year_ages_runs_by_a_week() {
        const DAY: Millis = 24 * 3600 * 1000;
        let days = |now: Millis, times: [Millis; 3]| {
            Vec::from_iter(
                ages(now * DAY, times.into_iter().map(|day| day * DAY)).map(|age| age / DAY),
            )
        };
        assert_eq!(days(100, [99, 98, 95]), [1, 2, 5]);
        assert_eq!(days(465, [99, 98, 95]), [7, 8, 11]);
        assert_eq!(days(100, [464, 98, 95]), [0, 7, 10], "and it was set back");
    }
}
