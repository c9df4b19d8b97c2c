//! `coordinator artifacts`.

use std::{
    collections::BTreeMap,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use primfleet_model::{ExitStatus, Side, is_arch};
use primfleet_proto::FetchArtifactsRequest;
use primfleet_suites::archive;
use tempfile::NamedTempFile;

use super::{
    connect::{Location, Needs},
    options::Global,
    output::show,
    report,
};

#[derive(Args)]
pub struct Fetch {
    run: String,
    /// Unpack them here, into the new folders ARCH/base and ARCH/head
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The architectures [default: all of the run's]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    arch: Vec<String>,
    #[command(flatten)]
    location: Location,
}

impl Fetch {
    pub(super) async fn run(self, global: &Global) -> Result<ExitStatus> {
        let session = self.location.connect(global, Needs::Reading).await?;
        let request = FetchArtifactsRequest { run: self.run, archs: self.arch };
        let mut chunks = session.runs().fetch_artifacts(request).await?.into_inner();
        let mut packed = BTreeMap::<PathBuf, NamedTempFile>::new();
        while let Some(chunk) = chunks.message().await? {
            let folder = folder_of(&chunk.name, &self.out)?;
            if !packed.contains_key(&folder) {
                ensure!(
                    !folder.exists(),
                    "{} exists already: choose another --out",
                    folder.display()
                );
                report::prepare(&self.out)?;
                packed.insert(folder.clone(), NamedTempFile::new_in(&self.out)?);
            }
            packed[&folder].as_file().write_all(&chunk.data)?;
        }
        for (folder, file) in &packed {
            archive::unpack(file.path(), folder)
                .with_context(|| format!("cannot unpack into {}", folder.display()))?;
        }
        let folders = Vec::from_iter(packed.keys().map(|folder| folder.display().to_string()));
        show(global, &folders, || folders.join("\n"))?;
        Ok(ExitStatus::Passed)
    }
}

/// Only a name of the form `ARCH/SIDE` becomes a path.
fn folder_of(name: &str, out: &Path) -> Result<PathBuf> {
    let (arch, side) = name.split_once('/').unwrap_or_default();
    let is_side = Side::BOTH.iter().any(|known| known.name() == side);
    ensure!(is_arch(arch) && is_side, "the coordinator sent an artifact called `{name:.80}`");
    Ok(out.join(arch).join(side))
}
