//! Runs that someone took out of the history. The record is a file beside the run's times.

use std::{fs, io::ErrorKind, path::Path};

use primfleet_model::format::{one_line, utc_time};
use serde::{Deserialize, Serialize};

use super::{Dataset, dataset::TIMES};
use crate::{Error, files};

const EXCLUDED: &str = "excluded.json";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exclusion {
    pub run: String,
    pub reason: String,
    pub by: String,
    pub unix_ms: u64,
}

impl Exclusion {
    /// That of the run in `folder`, if it has one.
    pub(super) fn read(folder: &Path) -> Result<Option<Exclusion>, Error> {
        let path = folder.join(EXCLUDED);
        let bytes = match fs::read(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.map_err(Error::io(&path))?,
        };
        serde_json::from_slice(&bytes).map(Some).map_err(|cause| {
            Error::Input(format!(
                "{} is damaged: {cause}; undo the exclusion, and make it again if it is wanted",
                path.display()
            ))
        })
    }

    pub(super) fn note(&self) -> String {
        let by = if self.by.is_empty() { String::new() } else { format!(" by {}", self.by) };
        one_line(&format!(
            "Left out run {}, excluded{by} on {}: {}",
            self.run,
            utc_time(self.unix_ms),
            self.reason
        ))
    }
}

impl Dataset {
    /// Takes a run out of the history, in place of any earlier exclusion. Returns false if the run
    /// is not one that history reads.
    pub fn exclude(&self, suite: &str, exclusion: &Exclusion) -> Result<bool, Error> {
        let folder = self.run_dir(suite, &exclusion.run);
        if !folder.join(TIMES).exists() {
            return Ok(false);
        }
        files::replace(
            &folder.join(EXCLUDED),
            serde_json::json!(exclusion).to_string().as_bytes(),
        )?;
        Ok(true)
    }

    /// Undoes [`Dataset::exclude`]. Returns false if the run was not excluded.
    pub fn include(&self, suite: &str, run: &str) -> Result<bool, Error> {
        let was_excluded = self.is_excluded(suite, run);
        files::remove(&self.run_dir(suite, run).join(EXCLUDED))?;
        Ok(was_excluded)
    }

    pub fn is_excluded(&self, suite: &str, run: &str) -> bool {
        self.run_dir(suite, run).join(EXCLUDED).exists()
    }
}
