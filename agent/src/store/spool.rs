//! Outcomes on their way to the coordinator.

use std::{fs, io, path::PathBuf};

use primfleet_proto::CompleteRequest;
use prost::Message;

/// The format: one encoded `CompleteRequest`.
const EXTENSION: &str = "v1";

pub struct Spool {
    folder: PathBuf,
}

impl Spool {
    pub fn open(folder: PathBuf) -> io::Result<Self> {
        fs::create_dir_all(&folder)?;
        Ok(Spool { folder })
    }

    pub fn keep(&self, outcome: &CompleteRequest) -> io::Result<()> {
        super::write_whole(&self.path(outcome.lease), &outcome.encode_to_vec())
    }

    pub fn has(&self, lease: u64) -> bool {
        self.path(lease).exists()
    }

    /// A file that stays behind is only sent once more.
    pub fn forget(&self, lease: u64) {
        let _ = fs::remove_file(self.path(lease));
    }

    /// What an earlier process left. An unreadable outcome is dropped, and so its work is done again.
    pub fn recover(&self) -> io::Result<Vec<CompleteRequest>> {
        let mut outcomes = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let path = entry?.path();
            match CompleteRequest::decode(&fs::read(&path)?[..]) {
                Ok(whole) if whole.outcome.is_some() && path == self.path(whole.lease) => {
                    outcomes.push(whole);
                }
                _ => {
                    tracing::warn!("dropping {}, which is incomplete", path.display());
                    fs::remove_file(path)?;
                }
            }
        }
        Ok(outcomes)
    }

    fn path(&self, lease: u64) -> PathBuf {
        self.folder.join(format!("{lease}.{EXTENSION}"))
    }
}
