//! The artifacts that a node has unpacked.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Mutex,
};

use anyhow::{Context, ensure};
use primfleet_suites::binaries::is_library;
use serde::{Deserialize, Serialize};

use super::{Cache, Entry, archive};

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
    /// Differs once the artifact has been unpacked again.
    manifest_file: Option<Unpacked>,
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
            return Ok(Artifact::new(entry, manifest));
        }
        let manifest = install(&entry, &fetch()?, hash)
            .with_context(|| format!("cannot unpack artifact {hash}"))?;
        self.cache.trim().context("cannot trim the artifact cache")?;
        Ok(Artifact::new(entry, manifest))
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
    are_unchanged(&entry.join(ROOT), &manifest).then_some(manifest)
}

fn are_unchanged(root: &Path, files: &[Unpacked]) -> bool {
    files.iter().all(|file| Unpacked::at(root, &file.path).as_ref() == Some(file))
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
    fn new(entry: Entry, manifest: Vec<Unpacked>) -> Self {
        let manifest_file = Unpacked::at(&entry, Path::new(MANIFEST));
        Artifact { entry, manifest, manifest_file }
    }

    /// Whether its files have stayed as they were when it was got.
    pub fn is_intact(&self) -> bool {
        Unpacked::at(&self.entry, Path::new(MANIFEST)) == self.manifest_file
            && are_unchanged(&self.root(), &self.manifest)
    }

    pub fn root(&self) -> PathBuf {
        self.entry.join(ROOT)
    }

    /// Its files and links, relative to [`Artifact::root`].
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.manifest.iter().map(|file| file.path.as_path())
    }

    /// The folders that hold its shared libraries.
    pub fn libraries(&self) -> Vec<PathBuf> {
        let libraries = self.paths().filter(|path| is_library(path));
        let folders: BTreeSet<&Path> = libraries.filter_map(Path::parent).collect();
        folders.into_iter().map(|folder| self.root().join(folder)).collect()
    }

    /// A folder that lasts as long as the artifact stays unpacked.
    pub fn folder(&self, name: impl AsRef<Path>) -> anyhow::Result<PathBuf> {
        let folder = self.entry.join(name);
        fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
        Ok(folder)
    }
}
