//! `coordinator report`, and how any command fetches and shows a finished run.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::Args;
use primfleet_analysis::{
    Analysis,
    files::{self, Draft, RUN_FILES},
};
use primfleet_model::{ExitStatus, Origin, RunId, RunState, format::printable};
use primfleet_proto::RunRequest;

use super::{
    connect::{Location, Needs, Session},
    options::Global,
    output::show,
    wait,
};
use crate::engine::run_id;

#[derive(Args)]
pub struct Report {
    run: String,
    /// Write the parquet files and reports here
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Wait for the run to finish
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    location: Location,
}

impl Report {
    pub(super) async fn run(self, global: &Global) -> Result<ExitStatus> {
        let run = run_id(&self.run)?;
        let mut session = self.location.connect(global, Needs::Reading).await?;
        let status = session.status(run).await?;
        if status.state == RunState::Reporting || (self.wait && status.state != RunState::Finished)
        {
            // That takes a coordinator: the one that has the directory, or else this process, which
            // can write a report but has no agent to measure with.
            session = self.location.connect(global, Needs::Writing).await?;
            if status.state == RunState::Reporting || !session.is_coordinator() {
                wait::for_runs(&session, &[run], false).await?;
            }
        }
        // A night's culprits are found after its parquet files are written.
        if status.origin == Origin::Nightly {
            status.notes.iter().for_each(|note| eprintln!("{}", printable(note)));
        }
        present(global, &session, run, self.out.as_deref()).await
    }
}

/// Makes sure of `--out` before hours are spent on what goes into it.
pub fn prepare(out: &Path) -> Result<()> {
    let made = fs::create_dir_all(out).and_then(|()| tempfile::tempfile_in(out));
    made.map(drop).with_context(|| format!("cannot write in {}", out.display()))
}

/// Prints a finished run's verdicts and where its report is, and returns its exit status.
pub(super) async fn present(
    global: &Global,
    session: &Session,
    run: RunId,
    out: Option<&Path>,
) -> Result<ExitStatus> {
    let analysis = fetch(session, run, out).await?;
    show(global, &analysis.json(), || analysis.table())?;
    let kept = match (out, &session.server) {
        (Some(out), _) => Some(out.to_owned()),
        (None, Some(server)) => Some(server.runs.folder(run).await?),
        (None, None) => None,
    };
    match kept {
        Some(folder) if !folder.join(files::PAGE).exists() => {
            eprintln!(
                "the report has been pruned; the summary is {}",
                folder.join(files::SUMMARY).display()
            )
        }
        Some(folder) => eprintln!("report: {}", folder.join(files::PAGE).display()),
        None => eprintln!("for the report: coordinator report {run} --out DIR"),
    }
    Ok(analysis.exit_status())
}

/// A finished run's verdicts. With `out`, all of its files are written there.
pub(super) async fn fetch(session: &Session, run: RunId, out: Option<&Path>) -> Result<Analysis> {
    let scratch = tempfile::tempdir()?;
    let (folder, names) = match out {
        Some(out) => (out, &RUN_FILES[..]),
        None => (scratch.path(), &[files::VERDICTS, files::KERNELS, files::FAILURES_JSON][..]),
    };
    download(session, run, names, folder).await?;
    Ok(Analysis::read_verdicts(folder)?)
}

/// Replaces the files of these names in `folder`, once all of them have arrived.
pub async fn download(session: &Session, run: RunId, names: &[&str], folder: &Path) -> Result<()> {
    let files = names.iter().map(|&name| name.to_owned()).collect();
    let request = RunRequest { run: run.to_string(), files, attend: false };
    let mut chunks = session.runs().fetch_report(request).await?.into_inner();
    let mut drafts = BTreeMap::new();
    while let Some(chunk) = chunks.message().await? {
        // Only the names that were asked for become paths. An older coordinator sends all that it has.
        let Some(&name) = names.iter().find(|name| **name == chunk.name) else { continue };
        if !drafts.contains_key(name) {
            prepare(folder)?;
            drafts.insert(name, Draft::new(&folder.join(name))?);
        }
        drafts[name].append(&chunk.data)?;
    }
    for name in names {
        match drafts.remove(name) {
            Some(draft) => draft.publish()?,
            // Another run's file must not pass for this one's.
            None => files::remove(&folder.join(name))?,
        }
    }
    Ok(())
}
