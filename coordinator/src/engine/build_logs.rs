//! What a run's builds print: a file for each build, `builds/ARCH.SIDE.LEASE.log` in the run's folder.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{ErrorKind, Read, Seek, SeekFrom},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail};
use primfleet_model::Side;
use primfleet_proto::limits::{BUILD_LOG_BYTES, CHUNK_BYTES};

use crate::error::RequestError;

pub struct BuildLogs(PathBuf);

/// The next bytes of one build's output.
pub struct LogPart {
    pub log: String,
    pub arch: String,
    pub side: String,
    pub data: Vec<u8>,
}

impl BuildLogs {
    pub(super) fn of(run_folder: &Path) -> BuildLogs {
        BuildLogs(run_folder.join(super::data_dir::BUILD_LOGS))
    }

    /// Writing the same bytes twice changes nothing.
    pub(super) fn write(
        &self,
        arch: &str,
        side: Side,
        lease: u64,
        offset: u64,
        data: &[u8],
    ) -> Result<()> {
        fs::create_dir_all(&self.0)?;
        let path = self.0.join(format!("{arch}.{}.{lease}.log", side.name()));
        let file = File::options().create(true).write(true).truncate(false).open(path)?;
        if offset > file.metadata()?.len().min(BUILD_LOG_BYTES + CHUNK_BYTES as u64) {
            bail!(RequestError::bad_input("that is past the end of the log, or past its limit"));
        }
        Ok(file.write_all_at(data, offset)?)
    }

    /// Oldest first, and up to one chunk in all. `offsets` says how much of each the reader has.
    pub(super) fn read(&self, offsets: &BTreeMap<String, u64>) -> Result<Vec<LogPart>> {
        let entries = match fs::read_dir(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut logs = Vec::new();
        for entry in entries {
            let entry = entry?;
            logs.push((
                entry.metadata()?.modified()?,
                entry.file_name().to_string_lossy().into_owned(),
            ));
        }
        logs.sort();
        let (mut parts, mut room) = (Vec::new(), CHUNK_BYTES as u64);
        for (_, log) in logs {
            let [_, _, side, arch] = Vec::from_iter(log.rsplitn(4, '.'))[..] else { continue };
            let (mut file, mut data) = (File::open(self.0.join(&log))?, Vec::new());
            let offset = offsets.get(&log).copied().unwrap_or(0).min(file.metadata()?.len());
            file.seek(SeekFrom::Start(offset))?;
            room -= file.take(room).read_to_end(&mut data)? as u64;
            if !data.is_empty() {
                parts.push(LogPart {
                    arch: arch.into(),
                    side: side.into(),
                    log: log.clone(),
                    data,
                });
            }
        }
        Ok(parts)
    }
}
