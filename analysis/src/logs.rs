//! What processes printed when cases failed.

use std::{collections::HashSet, fs, io, path::Path};

use primfleet_model::format::{count, one_line, printable};
use serde::{Deserialize, Serialize};

use crate::{Error, files};

const FORMAT: u32 = 1;
/// A commit that breaks every case must not fill the disk.
const MOST_LOGS: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FailureLogs {
    pub logs: Vec<FailureLog>,
    /// Logs past the limit.
    pub left_out: usize,
}

/// A process in which cases failed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FailureLog {
    pub side: String,
    pub arch: String,
    pub hostname: String,
    pub device: String,
    pub cases: Vec<BrokenCase>,
    pub log: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BrokenCase {
    pub case: String,
    pub status: String,
    pub message: String,
}

#[derive(Serialize, Deserialize)]
struct Stored<Logs> {
    format: u32,
    #[serde(flatten)]
    logs: Logs,
}

impl FailureLogs {
    /// Puts the logs of the cases that fail the run first, and drops those past the limit.
    pub(crate) fn keep_most_urgent(&mut self, failing: &HashSet<&str>) {
        let is_urgent = |log: &FailureLog| log.cases.iter().any(|it| failing.contains(&*it.case));
        self.logs.sort_by_cached_key(|log| (!is_urgent(log), log.side != "head"));
        self.left_out += self.logs.len().saturating_sub(MOST_LOGS);
        self.logs.truncate(MOST_LOGS);
    }

    /// Leaves no file of an earlier run in `dir`.
    pub(crate) fn write(&self, dir: &Path) -> Result<(), Error> {
        let [json, text] = [files::FAILURES_JSON, files::FAILURES_TEXT].map(|name| dir.join(name));
        if self.logs.is_empty() {
            return files::remove(&json).and_then(|()| files::remove(&text));
        }
        let stored = serde_json::json!(Stored { format: FORMAT, logs: self });
        files::replace(&json, stored.to_string().as_bytes())?;
        files::replace(&text, self.text().as_bytes())
    }

    pub fn read(dir: &Path) -> Result<FailureLogs, Error> {
        let path = dir.join(files::FAILURES_JSON);
        let json = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            json => json.map_err(Error::io(&path))?,
        };
        let stored: Stored<FailureLogs> = serde_json::from_slice(&json)
            .map_err(|cause| Error::Input(format!("{} is damaged: {cause}", path.display())))?;
        if stored.format > FORMAT {
            return Err(Error::NewerFormat { path, found: stored.format });
        }
        Ok(stored.logs)
    }

    fn text(&self) -> String {
        let mut text = String::new();
        for log in &self.logs {
            text += &format!("== {}\n", log.title());
            for BrokenCase { case, status, message } in &log.cases {
                text += &(one_line(&format!("{status}: {case}: {message}")) + "\n");
            }
            text += &format!("\n{}\n\n", printable(&log.log).trim_end());
        }
        if self.left_out > 0 {
            text += &format!("{} not kept.\n", count(self.left_out, "more log"));
        }
        text
    }
}

impl FailureLog {
    /// `head on gfx942, node7, GPU-1234`
    pub fn title(&self) -> String {
        one_line(&format!("{} on {}, {}, {}", self.side, self.arch, self.hostname, self.device))
    }
}
