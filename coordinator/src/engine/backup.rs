//! Copies what a data directory cannot make again. A coordinator may be using it.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, ErrorKind},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use anyhow::{Context, Result, ensure};
use walkdir::WalkDir;

use super::{data_dir, store::Store};

/// Makes `out`, which is a data directory itself. It appears whole or not at all. Returns its size.
///
/// The database is copied first, so the copy of the dataset has every run that it calls finished.
/// Runs that finish meanwhile are recovered from the dataset when the copy is first used.
pub fn back_up(data: &Path, out: &Path) -> Result<u64> {
    let database = data_dir::database(data);
    ensure!(database.exists(), "{} holds no runs; is --data right?", data.display());
    ensure!(!out.exists(), "{} exists already: give each backup a new name", out.display());
    let out = std::path::absolute(out)?;
    let parent = out.parent().context("the backup needs a name")?;
    let cannot_write = || format!("cannot write in {}", parent.display());
    ensure!(
        !parent.canonicalize().with_context(cannot_write)?.starts_with(data.canonicalize()?),
        "a backup does not belong inside the data directory"
    );
    // It will hold the certificate's private key.
    let mut draft = tempfile::Builder::new();
    let draft = draft.prefix(".partial-backup").permissions(PermissionsExt::from_mode(0o700));
    let mut draft = draft.tempdir_in(parent).with_context(cannot_write)?;

    let copy = data_dir::database(draft.path());
    Store::copy(&database, &copy).context("cannot copy the database")?;
    let mut bytes = copy.metadata()?.len();
    for folder in [data_dir::DATASET, data_dir::ACCESS] {
        bytes += copy_folder(&data.join(folder), &draft.path().join(folder))?;
    }
    // What an earlier toolchain built cannot be built again.
    let artifacts = data_dir::artifacts(draft.path());
    fs::create_dir(&artifacts)?;
    for hash in BTreeSet::from_iter(Store::open_read_only(&copy)?.artifacts_of_nights()?) {
        let artifact = data_dir::artifacts(data).join(&hash);
        if artifact.is_file() {
            bytes += fs::copy(artifact, artifacts.join(hash)).context("cannot copy an artifact")?;
        }
    }
    nix::unistd::syncfs(File::open(draft.path())?)?;
    fs::rename(draft.path(), &out)?;
    draft.disable_cleanup(true);
    File::open(parent)?.sync_all()?;
    Ok(bytes)
}

/// Each file is replaced in one step, so a copy of it is whole. Files may go meanwhile.
fn copy_folder(from: &Path, to: &Path) -> Result<u64> {
    // A run's summary is written last. It is copied first, so a copy that has it has the rest too.
    let order = |entry: &walkdir::DirEntry| entry.file_name() != primfleet_analysis::files::SUMMARY;
    let entries = WalkDir::new(from).follow_links(true).sort_by_key(order).into_iter();
    let mut bytes = 0;
    for entry in entries.filter_entry(|it| !it.file_name().as_encoded_bytes().starts_with(b".")) {
        let copied = entry.map_err(io::Error::from).and_then(|entry| {
            let copy = to.join(entry.path().strip_prefix(from).unwrap_or(entry.path()));
            match entry.file_type().is_dir() {
                true => fs::create_dir_all(copy).map(|()| 0),
                false => fs::copy(entry.path(), copy),
            }
        });
        bytes += match copied {
            Err(error) if error.kind() == ErrorKind::NotFound => 0,
            copied => copied.with_context(|| format!("cannot copy {}", from.display()))?,
        };
    }
    Ok(bytes)
}
