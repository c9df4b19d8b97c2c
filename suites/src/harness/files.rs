//! The files in a process's scratch folder.

use std::{
    fs::File,
    io,
    os::unix::fs::OpenOptionsExt,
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
    // A process that still runs may have put a link or a pipe in the file's place.
    let file =
        File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path);
    match file.and_then(|file| text::read_file(file, FILE_BYTES)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
            Err(FormatError::new(format!("its output is {error}")).into())
        }
        other => Ok(other?),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_is_not_followed_and_a_pipe_is_not_waited_for() {
        let folder = tempfile::tempdir().unwrap();
        let [secret, link, pipe] = ["secret", "link", "pipe"].map(|name| folder.path().join(name));
        std::fs::write(&secret, "token").unwrap();
        std::os::unix::fs::symlink(&secret, &link).unwrap();
        assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
        assert!(written(&link).is_err());
        assert_eq!([written(&secret).unwrap(), written(&pipe).unwrap()], ["token", ""]);
    }
}
