//! The files in a process's scratch folder.

use std::{
    io,
    path::{Path, PathBuf},
};

use super::{Harness, HarnessError};
use crate::{
    results::{FILE_BYTES, FormatError},
    text,
};

/// Where one process writes, and whose it is.
#[derive(Clone, Debug)]
pub struct Files {
    pub harness: Harness,
    pub binary: String,
    pub scratch: PathBuf,
}

impl Files {
    pub fn stdout(&self) -> PathBuf {
        self.scratch.join("stdout")
    }

    pub fn results(&self) -> PathBuf {
        self.scratch.join("results.json")
    }

    /// NVBench's Markdown log.
    pub fn log(&self) -> PathBuf {
        self.scratch.join("log.md")
    }

    /// What the ids of Google Benchmark's and NVBench's cases begin with.
    pub fn binary_name(&self) -> &str {
        self.binary.rsplit('/').next().unwrap_or_default()
    }
}

pub fn argument(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

/// A file that the process has not made yet is empty.
pub fn written(path: &Path) -> Result<String, HarnessError> {
    match text::read(path, FILE_BYTES) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
            Err(FormatError::new(format!("its output is {error}")).into())
        }
        other => Ok(other?),
    }
}
