//! For each binary of a build, a digest of all that it may run or read there.

use std::{
    collections::{BTreeMap, HashMap},
    fs::File,
    io::Read,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use primfleet_suites::binaries::{file_digest, is_library};
use sha2::{Digest, Sha256};

use super::outputs::Outputs;

/// By binary. A program counts with the suite's `files` and libraries. A script may start any other
/// binary, so it counts with those too.
pub fn digests(root: &Path, outputs: &Outputs) -> Result<HashMap<String, String>> {
    let each = outputs.all.iter().map(|path| Ok((path, file_digest(&root.join(path))?)));
    let of_files: BTreeMap<&PathBuf, [u8; 32]> = each.collect::<Result<_>>()?;
    let together = |counts: &dyn Fn(&PathBuf) -> bool| {
        let mut hasher = Sha256::new();
        for (path, digest) in of_files.iter().filter(|(path, _)| counts(path)) {
            hasher.update(path.as_os_str().as_bytes());
            hasher.update([0]);
            hasher.update(digest);
        }
        hasher
    };
    let for_programs = together(&|path| outputs.files.contains(path) || is_library(path));
    let for_scripts = together(&|_| true);

    let mut digests = HashMap::new();
    for binary in &outputs.binaries {
        let mut start = Vec::new();
        File::open(root.join(binary))?.take(4).read_to_end(&mut start)?;
        let others = if start == b"\x7fELF" { &for_programs } else { &for_scripts };
        let digest = others.clone().chain_update(of_files[binary]).finalize();
        digests.insert(binary.to_string_lossy().into_owned(), hex::encode(&digest[..16]));
    }
    Ok(digests)
}
