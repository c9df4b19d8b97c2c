//! The data directory, and the lock that lets one coordinator at a time write to it.

use std::{
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use backon::{BlockingRetryable, ConstantBuilder};
use nix::{
    errno::Errno,
    fcntl::{FcntlArg, fcntl},
    libc,
};

/// Another process has the data directory.
#[derive(Debug, thiserror::Error)]
#[error("another coordinator is using {}", .0.display())]
pub struct InUse(PathBuf);

pub const DATABASE: &str = "primfleet.db";
pub const DATASET: &str = "dataset";
pub const ACCESS: &str = "access";
/// Within a run's folder.
pub const BUILD_LOGS: &str = "builds";

pub fn database(data: &Path) -> PathBuf {
    data.join(DATABASE)
}

pub fn artifacts(data: &Path) -> PathBuf {
    data.join("artifacts")
}

/// Where artifacts are unpacked while a report is written.
pub(super) fn unpacked(data: &Path) -> PathBuf {
    data.join("unpacked")
}

pub fn create(data: &Path) -> Result<()> {
    if !data.exists() {
        fs::create_dir_all(data).with_context(|| format!("cannot create {}", data.display()))?;
        // The default directory is inside the user's checkout.
        fs::write(data.join(".gitignore"), "*\n")?;
    }
    Ok(())
}

/// The directory is this process's until the file is closed.
///
/// A record lock tells whether another coordinator lives, since it ends with its process. A `flock`
/// does not: a child that a killed coordinator had just forked holds it until it executes its program.
/// Earlier releases know only the `flock`, so that is taken too, after a wait for any such child.
pub(super) fn lock(data: &Path) -> Result<File> {
    create(data)?;
    let file = File::create(data.join("lock"))
        .with_context(|| format!("cannot write in {}", data.display()))?;
    let whole_file = libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: 0,
        l_len: 0,
        l_pid: 0,
    };
    match fcntl(&file, FcntlArg::F_SETLK(&whole_file)) {
        Err(Errno::EACCES | Errno::EAGAIN) => bail!(InUse(data.to_owned())),
        locked => locked?,
    };
    let patience = ConstantBuilder::new().with_delay(Duration::from_millis(50)).with_max_times(200);
    let is_held = |error: &TryLockError| matches!(error, TryLockError::WouldBlock);
    match (|| file.try_lock()).retry(patience).when(is_held).call() {
        Err(TryLockError::WouldBlock) => bail!(InUse(data.to_owned())),
        locked => locked?,
    }
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flock_that_outlives_its_coordinator_is_waited_for() {
        let data = tempfile::tempdir().unwrap();
        let inherited = File::create(data.path().join("lock")).unwrap();
        inherited.lock().unwrap();
        std::thread::scope(|scope| {
            let restarted = scope.spawn(|| lock(data.path()));
            std::thread::sleep(Duration::from_millis(100));
            assert!(!restarted.is_finished());
            inherited.unlock().unwrap();
            restarted.join().unwrap().unwrap();
        });
    }
}
