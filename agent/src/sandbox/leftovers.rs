//! Makes a folder that a sandbox has written safe to read from outside.
//!
//! There, a link could lead the agent to a file that the sandbox hides, and a pipe could block it.

use std::{
    fs::{self, FileType},
    io,
    path::{Path, PathBuf},
};

use super::real_path;
use crate::store;

/// Leaves only files, folders, and links whose final target is allowed. Returns the removed links,
/// relative to `folder`. Nothing may be writing to it.
pub fn remove_unsafe(
    folder: &Path,
    is_allowed: impl Fn(&Path) -> bool,
) -> io::Result<Vec<PathBuf>> {
    let mut links = Vec::new();
    store::visit_files(folder, |path, kind| {
        if kind.is_file()
            || (kind.is_symlink() && real_path(path).is_some_and(|it| is_allowed(&it)))
        {
            return Ok(());
        }
        if kind.is_symlink() {
            links.extend(path.strip_prefix(folder).map(Path::to_owned));
        }
        fs::remove_file(path)
    })?;
    Ok(links)
}

/// Removes the links and special files that are directly in `folder`, as far as it can.
pub fn remove_unsafe_at_top(folder: &Path) {
    let is_plain = |kind: FileType| kind.is_file() || kind.is_dir();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if !entry.file_type().is_ok_and(is_plain) {
            let _ = fs::remove_file(entry.path());
        }
    }
}
