//! Built artifacts, kept as files named by their SHA-256, within a size limit.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, bail};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::error::RequestError;

const PARTIAL_PREFIX: &str = "upload-";
/// An artifact is uploaded before its build is reported, and must not be evicted in between.
const GRACE: Duration = Duration::from_secs(600);

pub struct Artifacts {
    folder: PathBuf,
    limit: u64,
}

impl Artifacts {
    pub fn open(folder: &Path, limit: u64) -> Result<Artifacts> {
        fs::create_dir_all(folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if entry.file_name().to_string_lossy().starts_with(PARTIAL_PREFIX) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(Artifacts { folder: folder.to_owned(), limit })
    }

    pub fn path(&self, hash: &str) -> Result<PathBuf> {
        if !is_hash(hash) {
            bail!(RequestError::BadInput(
                "an artifact is named by 64 lower-case hex digits".into()
            ));
        }
        Ok(self.folder.join(hash))
    }

    /// Marks an artifact as recently used, and says whether it is there.
    pub fn touch(&self, hash: &str) -> bool {
        self.path(hash).is_ok_and(|path| {
            File::open(path).and_then(|file| file.set_modified(SystemTime::now())).is_ok()
        })
    }

    pub fn begin_upload(&self) -> Result<Upload> {
        // A cache may be removed at any time.
        fs::create_dir_all(&self.folder)?;
        let file = NamedTempFile::with_prefix_in(PARTIAL_PREFIX, &self.folder)?;
        Ok(Upload { file, hasher: Sha256::new(), bytes: 0 })
    }

    /// Deletes the least recently used artifacts past the limit, and returns their hashes.
    pub fn evict(&self, in_use: &[String]) -> Result<Vec<String>> {
        fs::create_dir_all(&self.folder)?;
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if is_hash(&name) {
                let metadata = entry.metadata()?;
                files.push((metadata.modified()?, metadata.len(), name));
            }
        }
        files.sort();
        let mut total: u64 = files.iter().map(|(_, bytes, _)| bytes).sum();
        let mut evicted = Vec::new();
        for (used, bytes, hash) in files {
            if total > self.limit
                && !in_use.contains(&hash)
                // A time in the future is that of a clock that was ahead.
                && used.elapsed().unwrap_or_else(|ahead| ahead.duration()) > GRACE
            {
                fs::remove_file(self.folder.join(&hash))?;
                total -= bytes;
                evicted.push(hash);
            }
        }
        Ok(evicted)
    }
}

fn is_hash(name: &str) -> bool {
    name.len() == 64 && name.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// An artifact on its way in. Dropping it leaves nothing behind.
pub struct Upload {
    file: NamedTempFile,
    hasher: Sha256,
    pub bytes: u64,
}

impl Upload {
    pub fn write(&mut self, data: &[u8]) -> Result<()> {
        self.hasher.update(data);
        self.bytes += data.len() as u64;
        Ok(self.file.write_all(data)?)
    }

    pub fn hash(&self) -> String {
        hex::encode(self.hasher.clone().finalize())
    }

    pub fn keep(self, path: &Path) -> Result<()> {
        self.file.as_file().sync_all()?;
        self.file.persist(path).map_err(|error| error.error)?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn store(artifacts: &Artifacts, content: &[u8], hours_ago: u64) -> String {
        let mut upload = artifacts.begin_upload().unwrap();
        upload.write(content).unwrap();
        let hash = upload.hash();
        let path = artifacts.path(&hash).unwrap();
        upload.keep(&path).unwrap();
        let used = SystemTime::now() - Duration::from_secs(3600 * hours_ago);
        File::open(path).unwrap().set_modified(used).unwrap();
        hash
    }

    #[test]
    fn eviction_takes_the_oldest_that_no_run_needs_until_the_rest_fit() {
        let folder = tempfile::tempdir().unwrap();
        let artifacts = Artifacts::open(folder.path(), 12).unwrap();
        let needed = store(&artifacts, b"aaaa", 9);
        let oldest = store(&artifacts, b"bbbb", 8);
        let older = store(&artifacts, b"cccc", 7);
        store(&artifacts, b"dddd", 0);
        assert_eq!(
            artifacts.evict(std::slice::from_ref(&needed)).unwrap(),
            std::slice::from_ref(&oldest)
        );
        assert!(artifacts.touch(&needed) && artifacts.touch(&older) && !artifacts.touch(&oldest));
    }

    #[test]
    fn a_removed_folder_is_made_again() {
        let parent = tempfile::tempdir().unwrap();
        let folder = parent.path().join("artifacts");
        let artifacts = Artifacts::open(&folder, 0).unwrap();
        fs::remove_dir(&folder).unwrap();
        assert!(artifacts.evict(&[]).unwrap().is_empty());
        fs::remove_dir(&folder).unwrap();
        assert!(artifacts.touch(&store(&artifacts, b"aaaa", 0)));
    }

    #[test]
    fn a_name_that_is_no_hash_is_no_path() {
        let folder = tempfile::tempdir().unwrap();
        let artifacts = Artifacts::open(folder.path(), 0).unwrap();
        for name in ["", "../primfleet.db", &"../".repeat(22)[..64]] {
            assert!(artifacts.path(name).is_err(), "{name}");
        }
    }
}
