//! `coordinator import`.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::Args;
use primfleet_model::{ExitStatus, format::printable};
use primfleet_proto::{ImportRequest, limits::MESSAGE_BYTES};
use prost::Message;
use serde_json::json;

use super::{
    connect::{Location, Needs},
    options::Global,
    output::{show, warn},
};
use crate::workflows::results;

#[derive(Args)]
pub struct Import {
    /// The revision that the files were measured at
    #[arg(long, value_name = "REV")]
    commit: String,
    /// The suite; may be left out where there is one
    #[arg(long, value_name = "NAME")]
    suite: Option<String>,
    /// The architecture, for files that do not state theirs
    #[arg(long, value_name = "A", value_parser = results::parse_arch)]
    arch: Option<String>,
    /// Results of primbench, Google Benchmark, NVBench or `kernels run --json`; one process each
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    location: Location,
}

impl Import {
    pub(super) async fn run(self, global: &Global) -> Result<ExitStatus> {
        let files = results::read(&self.files, self.arch.as_deref())?;
        if let Some(arch) = &self.arch {
            for file in &files {
                if let Some(row) = file.rows.iter().find(|row| row.arch != *arch) {
                    bail!(
                        "{} was measured on {}, not {arch}: leave --arch out",
                        file.name,
                        row.arch
                    );
                }
            }
        }
        let request =
            ImportRequest { suite: self.suite.unwrap_or_default(), commit: self.commit, files };
        ensure!(
            request.encoded_len() <= MESSAGE_BYTES,
            "the files hold more than {} MiB of rows: import fewer at a time",
            MESSAGE_BYTES >> 20
        );

        let session = self.location.connect(global, Needs::Suites).await?;
        let response = session.runs().import(request).await?.into_inner();
        response.notes.iter().for_each(|note| warn(note));
        for (file, run) in &response.known {
            eprintln!("{} is already imported, in run {run}", printable(file));
        }
        if response.cases > 0 {
            eprintln!("run {}: imported {} cases", response.run, response.cases);
        }
        let json = json!({
            "run": response.run, "cases": response.cases, "known": response.known, "notes": response.notes,
        });
        show(global, &json, || response.run.clone())?;
        Ok(ExitStatus::Passed)
    }
}
