//! The agent's data directory.
//!
//! ```text
//! id, lock
//! spool/LEASE.v1       an outcome that the coordinator has not acknowledged
//! artifacts/HASH/      an unpacked artifact, with its runners' state and compiled kernels
//! builds/SUITE-ARCH/   a checkout and what was built in it
//! scratch/             temporary files, emptied at each start
//! ```

mod artifacts;
mod cache;
mod spool;

use std::{
    fs::{self, File, FileType, TryLockError},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, bail};
use backon::{BlockingRetryable, ConstantBuilder};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

pub use artifacts::{Artifact, Artifacts};
pub use cache::{Cache, Entry};
pub use primfleet_suites::archive;
pub use spool::Spool;

use crate::Options;

/// With less room than this, the disk counts as full.
const LOW_DISK_BYTES: u64 = 16 << 20;
const LOW_INODES: u64 = 16;

pub struct Store {
    /// The agent's name in the fleet.
    pub id: String,
    pub spool: Spool,
    pub artifacts: Artifacts,
    pub builds: Cache,
    /// The data directory, without links in its path.
    pub root: PathBuf,
    scratch: PathBuf,
    _lock: File,
}

impl Store {
    pub fn open(options: &Options) -> anyhow::Result<Self> {
        let open = || {
            fs::create_dir_all(&options.data)?;
            let data = options.data.canonicalize()?;
            let lock = lock(&data)?;
            let id = id(&data)?;
            let scratch = data.join("scratch");
            remove(&scratch)?;
            fs::create_dir(&scratch)?;
            let artifacts = Cache::open(data.join("artifacts"), options.artifact_cache)?;
            anyhow::Ok(Store {
                id,
                spool: Spool::open(data.join("spool"))?,
                artifacts: Artifacts::new(artifacts),
                builds: Cache::open(data.join("builds"), options.build_cache)?,
                scratch,
                root: data,
                _lock: lock,
            })
        };
        open().with_context(|| format!("cannot use the data directory {}", options.data.display()))
    }

    /// An empty folder that lasts until it is dropped.
    pub fn scratch(&self) -> anyhow::Result<Scratch> {
        Scratch::new_in(&self.scratch)
    }

    /// The folder that holds those of [`Store::scratch`].
    pub fn scratch_root(&self) -> &Path {
        &self.scratch
    }

    pub fn is_full(&self) -> bool {
        nix::sys::statvfs::statvfs(&self.scratch).is_ok_and(|disk| {
            // Some file systems report no size, or no number of inodes.
            let bytes = disk.blocks_available() * disk.fragment_size();
            (disk.blocks() > 0 && bytes < LOW_DISK_BYTES)
                || (disk.files() > 0 && disk.files_available() < LOW_INODES)
        })
    }

    /// Removes the artifacts that are not in use. Build trees cost more to make again, so they go
    /// only if the disk is still full, or with `everything`.
    pub fn make_room(&self, everything: bool) {
        let _ = self.artifacts.cache.trim_to(0);
        if everything || self.is_full() {
            let _ = self.builds.trim_to(0);
        }
    }
}

fn lock(data: &Path) -> anyhow::Result<File> {
    let file = File::create(data.join("lock"))?;
    // An agent that was just killed may take a moment to let go.
    let locked = (|| file.try_lock())
        .retry(ConstantBuilder::new().with_delay(Duration::from_millis(50)).with_max_times(40))
        .when(|error| matches!(error, TryLockError::WouldBlock))
        .call();
    match locked {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => bail!("another agent is using it"),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

fn id(data: &Path) -> anyhow::Result<String> {
    let path = data.join("id");
    if !path.exists() {
        // Starting an agent empties some folders, so it does not adopt just any directory.
        for name in ["scratch", "artifacts", "builds"] {
            if data.join(name).exists() {
                bail!("it holds `{name}`, but is not an agent's: choose a directory of its own");
            }
        }
        let id = format!("{}-{:08x}\n", crate::devices::hostname(), rand::random::<u32>());
        write_whole(&path, id.as_bytes())?;
    }
    Ok(fs::read_to_string(path)?.trim().to_owned())
}

/// Writes a file so that a crash leaves all of it or none.
pub fn write_whole(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

/// A folder that is removed when this is dropped.
#[derive(Debug)]
pub struct Scratch(PathBuf);

impl Scratch {
    pub fn new_in(parent: &Path) -> anyhow::Result<Scratch> {
        Ok(Scratch(tempfile::tempdir_in(parent).context("cannot make a scratch folder")?.keep()))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove(&self.0).unwrap_or_else(|error| tracing::warn!("{error}"));
    }
}

/// Removes a folder, if there is one, even if a build has made parts of it read-only.
///
/// `rm` and `chmod` reach any depth. `fs::remove_dir_all` would overflow the stack in a deep one.
pub fn remove(folder: &Path) -> io::Result<()> {
    if folder.symlink_metadata().is_err() {
        return Ok(());
    }
    let script = r#"PATH=/usr/bin:/bin:$PATH
        rm -rf -- "$0" 2>/dev/null || { chmod -R u+rwx -- "$0" 2>/dev/null; rm -rf -- "$0"; }"#;
    let output = Command::new("/bin/sh").args(["-c", script]).arg(folder).output()?;
    if output.status.success() {
        return Ok(());
    }
    let cause = String::from_utf8_lossy(&output.stderr);
    Err(io::Error::other(format!("cannot remove {}: {:.500}", folder.display(), cause.trim())))
}

/// Calls `visit` with everything under `top` that is not a folder. It follows no link, and first
/// gives the owner full access to each folder.
pub fn visit_files(
    top: &Path,
    mut visit: impl FnMut(&Path, FileType) -> io::Result<()>,
) -> io::Result<()> {
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        let mode = folder.symlink_metadata()?.permissions().mode();
        if mode & 0o700 != 0o700 {
            fs::set_permissions(&folder, fs::Permissions::from_mode(mode | 0o700))?;
        }
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            match entry.file_type()? {
                kind if kind.is_dir() => folders.push(entry.path()),
                kind => visit(&entry.path(), kind)?,
            }
        }
    }
    Ok(())
}

/// A file name for any text: readable, and different for different texts.
pub fn file_name(text: &str) -> String {
    let plain = |letter: char| if letter.is_ascii_alphanumeric() { letter } else { '-' };
    let readable: String = text.chars().take(60).map(plain).collect();
    format!("{readable}-{}", hex::encode(&Sha256::digest(text)[..6]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_of_any_depth_is_removed_and_no_link_in_it_is_followed() {
        let folder = tempfile::tempdir().unwrap();
        // Each step moves the chain into a new folder, so that no path is long.
        let [top, outer] = ["top", "outer"].map(|name| folder.path().join(name));
        fs::create_dir_all(top.join("locked/inner")).unwrap();
        std::os::unix::fs::symlink(folder.path(), top.join("locked/link")).unwrap();
        fs::set_permissions(top.join("locked"), fs::Permissions::from_mode(0o500)).unwrap();
        for _ in 0..10_000 {
            fs::create_dir(&outer).unwrap();
            fs::rename(&top, outer.join("d")).unwrap();
            fs::rename(&outer, &top).unwrap();
        }
        fs::write(folder.path().join("kept"), "").unwrap();
        remove(&top).unwrap();
        assert_eq!([top.exists(), folder.path().join("kept").exists()], [false, true]);
    }
}
