//! `coordinator report`, and how any command fetches and shows a finished run.

use std::{
    collections::BTreeMap,
    fs,
    io::Write,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::Args;
use primfleet_analysis::Analysis;
use primfleet_proto::RunRequest;

use super::{
    Global,
    connect::{Location, Needs, Session},
    follow::follow,
    output::{printable, show},
};
use crate::{coordinator::run_id, service::REPORT_FILES};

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
    pub(super) async fn run(self, global: &Global) -> Result<u8> {
        let session = self.location.connect(global, Needs::Stored).await?;
        let status =
            session.runs().get_run(RunRequest { run: self.run.clone() }).await?.into_inner();
        // A coordinator that was started for this command has no agent to finish a run with.
        if status.state == "reporting" || (self.wait && session.server.is_none()) {
            follow(&session, &self.run).await?;
        }
        // A night's culprits are found after its parquet files are written.
        let later = status.notes.iter().filter(|_| status.origin == "nightly");
        later.for_each(|note| eprintln!("{}", printable(note)));
        present(global, &session, &self.run, self.out.as_deref()).await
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
    run: &str,
    out: Option<&Path>,
) -> Result<u8> {
    let scratch = tempfile::tempdir()?;
    let folder = out.unwrap_or(scratch.path());
    download(session, run, folder).await?;
    let analysis = Analysis::read_results(folder)?;
    show(global, &analysis.to_json(), || analysis.table())?;
    match (out, &session.server) {
        (Some(out), _) => eprintln!("report: {}", out.join("report.html").display()),
        (None, Some(server)) => {
            eprintln!(
                "report: {}",
                server.coordinator.run_folder(run_id(run)?).await?.join("report.html").display()
            );
        }
        (None, None) => eprintln!("for the report: coordinator report {run} --out DIR"),
    }
    Ok(analysis.exit_status())
}

/// Replaces the run files in `folder` once all of them have arrived.
pub async fn download(session: &Session, run: &str, folder: &Path) -> Result<()> {
    let mut chunks =
        session.runs().fetch_report(RunRequest { run: run.to_owned() }).await?.into_inner();
    let mut files = BTreeMap::new();
    while let Some(chunk) = chunks.message().await? {
        // Only names that are known here become paths. A newer coordinator may send others.
        let Some(name) = REPORT_FILES.into_iter().find(|name| *name == chunk.name) else {
            continue;
        };
        if !files.contains_key(name) {
            prepare(folder)?;
            files.insert(
                name,
                tempfile::Builder::new()
                    .permissions(PermissionsExt::from_mode(0o666))
                    .tempfile_in(folder)?,
            );
        }
        files[name]
            .as_file()
            .write_all(&chunk.data)
            .with_context(|| format!("cannot write in {}", folder.display()))?;
    }
    for name in REPORT_FILES {
        let path = folder.join(name);
        match files.remove(name) {
            Some(file) => drop(file.persist(path)?),
            // Another run's file must not pass for this one's.
            None if path.exists() => fs::remove_file(path)?,
            None => {}
        }
    }
    Ok(())
}
