//! The files of a finished run, and how any file is replaced.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;

use crate::Error;

pub const VERDICTS: &str = "verdicts.parquet";
pub const RESULTS: &str = "results.parquet";
/// Absent once it has been pruned.
pub const SAMPLES: &str = "samples.parquet";
/// Runs of the first release lack these two.
pub const KERNELS: &str = "kernels.parquet";
pub const METRICS: &str = "metrics.parquet";
/// Only a night's runs have it.
pub const CULPRITS: &str = "culprits.parquet";
pub const PAGE: &str = "report.html";
pub const SUMMARY: &str = "summary.md";
pub const JUNIT: &str = "junit.xml";
/// These two are absent unless a case failed. They hold the same logs.
pub const FAILURES_JSON: &str = "failures.json";
pub const FAILURES_TEXT: &str = "failures.log";

pub const RUN_FILES: [&str; 11] = [
    VERDICTS,
    RESULTS,
    SAMPLES,
    KERNELS,
    METRICS,
    CULPRITS,
    PAGE,
    SUMMARY,
    JUNIT,
    FAILURES_JSON,
    FAILURES_TEXT,
];

/// A file that is written under a temporary name, and then takes its place in one step. A reader
/// sees all of it or none, and dropping it leaves nothing behind.
pub struct Draft {
    file: NamedTempFile,
    path: PathBuf,
}

impl Draft {
    /// The folder must exist. The file keeps the permissions of one that it replaces.
    pub fn new(path: &Path) -> Result<Draft, Error> {
        // The umask applies, as for any new file.
        let mode = fs::metadata(path).map_or(0o666, |old| old.permissions().mode());
        let file = tempfile::Builder::new()
            .permissions(PermissionsExt::from_mode(mode))
            .tempfile_in(path.parent().unwrap_or(path));
        Ok(Draft { file: file.map_err(Error::io(path))?, path: path.to_owned() })
    }

    pub fn file(&self) -> &File {
        self.file.as_file()
    }

    pub fn append(&self, bytes: &[u8]) -> Result<(), Error> {
        self.file().write_all(bytes).map_err(Error::io(&self.path))
    }

    pub fn publish(self) -> Result<(), Error> {
        self.file().sync_all().map_err(Error::io(&self.path))?;
        let persisted = self.file.persist(&self.path).map_err(io::Error::from);
        persisted.map(drop).map_err(Error::io(&self.path))
    }
}

pub fn replace(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    let draft = Draft::new(path)?;
    draft.append(bytes)?;
    draft.publish()
}

/// As [`replace`], for contents that are too large to hold.
pub fn replace_with(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<(), Error> {
    let draft = Draft::new(path)?;
    let mut buffer = BufWriter::new(draft.file());
    write(&mut buffer).and_then(|()| buffer.flush()).map_err(Error::io(path))?;
    drop(buffer);
    draft.publish()
}

/// Does nothing if there is no such file.
pub fn remove(path: &Path) -> Result<(), Error> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.map_err(Error::io(path)),
    }
}
