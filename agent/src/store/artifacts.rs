//! The artifacts that a node has unpacked.

use std::{
    collections::BTreeSet,
    env, fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
    sync::Mutex,
};

use anyhow::{Context, ensure};
use primfleet_proto::runner::{CACHE_VARIABLE, STATE_VARIABLE};
use primfleet_suites::binaries::is_library;
use serde::{Deserialize, Serialize};

use super::{Cache, Entry, archive};
use crate::{devices::Device, process};

const ROOT: &str = "root";
/// Written last, so an entry without it is incomplete.
const MANIFEST: &str = "manifest.v1.json";

pub struct Artifacts {
    pub cache: Cache,
    /// Several devices often want one artifact at the same moment.
    fetching: Mutex<()>,
}

/// An artifact that stays unpacked while this lives.
pub struct Artifact {
    entry: Entry,
    manifest: Vec<Unpacked>,
}

/// Enough to notice, without reading it, that a file has been changed since it was verified.
#[derive(PartialEq, Serialize, Deserialize)]
struct Unpacked {
    path: PathBuf,
    bytes: u64,
    mode: u32,
    modified: (i64, i64),
}

impl Unpacked {
    fn at(root: &Path, path: &Path) -> Option<Self> {
        let file = root.join(path).symlink_metadata().ok()?;
        let modified = (file.mtime(), file.mtime_nsec());
        Some(Unpacked { path: path.into(), bytes: file.len(), mode: file.mode(), modified })
    }
}

impl Artifacts {
    pub fn new(cache: Cache) -> Self {
        Artifacts { cache, fetching: Mutex::default() }
    }

    /// The artifact with this hash. If it is absent or damaged, `fetch` must give its archive.
    pub fn get<E: From<anyhow::Error>>(
        &self,
        hash: &str,
        fetch: impl FnOnce() -> Result<PathBuf, E>,
    ) -> Result<Artifact, E> {
        let _alone = self.fetching.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let entry = self.entry(hash)?;
        if let Some(manifest) = intact(&entry) {
            return Ok(Artifact { entry, manifest });
        }
        let manifest = install(&entry, &fetch()?, hash)
            .with_context(|| format!("cannot unpack artifact {hash}"))?;
        self.cache.trim().context("cannot trim the artifact cache")?;
        Ok(Artifact { entry, manifest })
    }

    fn entry(&self, hash: &str) -> anyhow::Result<Entry> {
        let is_hash = hash.len() == 64 && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
        ensure!(is_hash, "`{hash}` is not an artifact's hash");
        self.cache.entry(hash).context("cannot use the artifact cache")
    }
}

fn intact(entry: &Path) -> Option<Vec<Unpacked>> {
    let manifest: Vec<Unpacked> =
        serde_json::from_slice(&fs::read(entry.join(MANIFEST)).ok()?).ok()?;
    let root = entry.join(ROOT);
    let unchanged = |file: &Unpacked| Unpacked::at(&root, &file.path).as_ref() == Some(file);
    manifest.iter().all(unchanged).then_some(manifest)
}

fn install(entry: &Path, packed: &Path, hash: &str) -> anyhow::Result<Vec<Unpacked>> {
    let found = archive::hash(packed)?;
    ensure!(found == hash, "it is corrupt: its hash is {found}");
    let root = entry.join(ROOT);
    super::remove(&root)?;
    let paths = archive::unpack(packed, &root)?;
    let manifest: Vec<_> = paths.iter().filter_map(|path| Unpacked::at(&root, path)).collect();
    super::write_whole(&entry.join(MANIFEST), &serde_json::to_vec(&manifest)?)?;
    Ok(manifest)
}

impl Artifact {
    /// A command for one of its binaries, pinned to `device`.
    pub fn command(&self, binary: &str, device: &Device) -> anyhow::Result<Command> {
        let is_packed = self.manifest.iter().any(|file| file.path == Path::new(binary));
        ensure!(is_packed, "the artifact has no binary `{binary}`");
        let root = self.entry.join(ROOT);
        let mut command = process::command(root.join(binary));
        device.pin(&mut command);

        let state = self.entry.join("state").join(super::file_name(&device.info.id));
        for (variable, folder) in
            [(STATE_VARIABLE, state), (CACHE_VARIABLE, self.entry.join("cache"))]
        {
            fs::create_dir_all(&folder)
                .with_context(|| format!("cannot make {}", folder.display()))?;
            command.env(variable, folder);
        }

        let libraries = self.manifest.iter().filter(|file| is_library(&file.path));
        let folders: BTreeSet<&Path> = libraries.filter_map(|file| file.path.parent()).collect();
        if !folders.is_empty() {
            let inherited = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
            let inherited = env::split_paths(&inherited).filter(|path| path.is_absolute());
            let search = folders.iter().map(|folder| root.join(folder)).chain(inherited);
            command.env("LD_LIBRARY_PATH", env::join_paths(search)?);
        }
        command.env("PWD", &root).current_dir(root);
        Ok(command)
    }
}
