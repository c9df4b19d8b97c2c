//! The working tree of one suite and architecture, which is also its incremental build cache.
//!
//! Between builds the tree is parked under another name. A path into it that was compiled into a
//! binary, such as an RPATH, then leads nowhere, so each side can load only its own artifact's
//! libraries, on the node that built it as on any other.

use std::{
    collections::{BTreeSet, HashSet},
    ffi::OsStr,
    fs::{self, File},
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, ensure};
use tokio_util::sync::CancellationToken;

use crate::{
    process,
    store::{self, Cache, Entry},
};

const TREE: &str = "tree";
const PARKED: &str = "parked";
const GIT_LIMIT: Duration = Duration::from_secs(3600);

pub struct Checkout<'a> {
    pub root: PathBuf,
    entry: Entry,
    stop: &'a CancellationToken,
}

/// Parks the trees that an agent was building in when it was killed.
pub fn park_all(builds: &Cache) -> io::Result<()> {
    builds.folders()?.iter().try_for_each(|entry| park(entry))
}

fn park(entry: &Path) -> io::Result<()> {
    if entry.join(TREE).exists() {
        store::remove(&entry.join(PARKED))?;
        fs::rename(entry.join(TREE), entry.join(PARKED))?;
    }
    Ok(())
}

impl<'a> Checkout<'a> {
    /// The tree is at `root` until this is dropped.
    pub fn open(entry: Entry, stop: &'a CancellationToken) -> io::Result<Self> {
        let root = entry.join(TREE);
        if entry.join(PARKED).exists() && !root.exists() {
            fs::rename(entry.join(PARKED), &root)?;
        }
        fs::create_dir_all(&root)?;
        Ok(Checkout { root, entry, stop })
    }

    pub fn empty(&self) -> io::Result<()> {
        store::remove(&self.root)?;
        fs::create_dir(&self.root)
    }

    /// Makes the tracked files those of `commit`, touching only those that differ. `pack` holds
    /// the commit without its parents, and without the blobs that `sparse` leaves out.
    pub fn switch(&self, pack: &Path, commit: &str, sparse: &[String]) -> anyhow::Result<()> {
        let is_hash = matches!(commit.len(), 40 | 64) && hex::decode(commit).is_ok();
        ensure!(is_hash, "`{commit}` is not a commit's hash");
        let git = self.root.join(".git");
        let format = if commit.len() == 64 { "sha256" } else { "sha1" };
        self.run(self.git(&["init", "--quiet", "--template=", "--object-format", format]))?;
        let _ = fs::remove_file(git.join("index.lock"));

        let mut index = self.git(&["index-pack", "--stdin"]);
        index.stdin(File::open(pack)?);
        let said = String::from_utf8(self.run(index)?)?;
        let pack_name = said.split_whitespace().last().context("git named no pack")?;
        fs::write(git.join("shallow"), format!("{commit}\n"))?;
        if !sparse.is_empty() {
            fs::create_dir_all(git.join("info"))?;
            fs::write(git.join("info/sparse-checkout"), patterns(sparse))?;
            self.run(self.git(&["config", "core.sparseCheckout", "true"]))?;
        }
        if git.join("index").exists() {
            // So that a file which was only touched, or moved with the tree, is not written again.
            self.run(self.git(&["update-index", "-q", "--refresh"]))?;
        }
        self.run(self.git(&["read-tree", "--reset", "-u", commit]))?;
        fs::write(git.join("HEAD"), format!("{commit}\n"))?;

        for file in fs::read_dir(git.join("objects/pack"))? {
            let file = file?;
            if !file.file_name().to_string_lossy().contains(pack_name) {
                fs::remove_file(file.path())?;
            }
        }
        Ok(())
    }

    /// The paths that the commit last checked out has; none in an empty tree.
    pub fn tracked(&self) -> anyhow::Result<HashSet<PathBuf>> {
        if !self.root.join(".git/index").exists() {
            return Ok(HashSet::new());
        }
        let names = self.run(self.git(&["ls-files", "-z"]))?;
        let names = names.split(|byte| *byte == 0).filter(|name| !name.is_empty());
        Ok(names.map(|name| OsStr::from_bytes(name).into()).collect())
    }

    /// The node's own git settings, such as hooks and line endings, play no part.
    fn git(&self, arguments: &[&str]) -> Command {
        let mut git = process::command("git");
        git.args(arguments).current_dir(&self.root).env("GIT_DIR", self.root.join(".git"));
        git.env("GIT_WORK_TREE", &self.root);
        git.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
        git
    }

    fn run(&self, git: Command) -> anyhow::Result<Vec<u8>> {
        let verb = git.get_args().next().unwrap_or_default().to_string_lossy().into_owned();
        let output = self.entry.join("git-output");
        let ended = process::run(git, Some(File::create(&output)?), GIT_LIMIT, self.stop)
            .context("cannot run git")?;
        ensure!(ended.succeeded(), "git {verb} failed: {}", ended.log.trim());
        Ok(fs::read(output)?)
    }
}

impl Drop for Checkout<'_> {
    fn drop(&mut self) {
        if let Err(error) = park(&self.entry) {
            tracing::error!("cannot park {}, so removing it: {error}", self.root.display());
            let _ = store::remove(&self.root);
        }
    }
}

/// The lines of `info/sparse-checkout` for what git's cone mode takes: everything under `folders`,
/// and the files of the folders above them.
fn patterns(folders: &[String]) -> String {
    let from_top = |folder| Path::new("/").join(folder).components().collect();
    let whole: Vec<PathBuf> = folders.iter().map(from_top).collect();
    let is_inside = |path: &Path| whole.iter().any(|folder| path.starts_with(folder));
    let above: BTreeSet<&Path> = whole.iter().flat_map(|folder| folder.ancestors()).collect();
    let literal = |path: &Path| {
        let text = path.to_string_lossy();
        let letters = text.trim_end_matches('/').chars();
        letters
            .flat_map(|letter| {
                "\\*?[ ".contains(letter).then_some('\\').into_iter().chain([letter])
            })
            .collect::<String>()
    };
    let above = above.into_iter().filter(|path| !is_inside(path)).map(literal);
    let above = above.map(|path| format!("{path}/*\n!{path}/*/\n"));
    above.chain(whole.iter().map(|path| format!("{}/**\n", literal(path)))).collect()
}
