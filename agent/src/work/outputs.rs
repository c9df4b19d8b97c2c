//! What a recipe's `binaries` and `files` name in a checkout.

use std::{
    collections::BTreeSet,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use primfleet_proto::{Recipe, limits::ARTIFACT_BYTES};
use walkdir::WalkDir;

use crate::store::archive::{FILE_LIMIT, stays_inside};

/// Paths are relative to the checkout.
pub struct Outputs {
    /// Executable files only: a glob such as `benchmark_*` often matches sources and logs too.
    pub binaries: BTreeSet<PathBuf>,
    /// The binaries and the files.
    pub all: BTreeSet<PathBuf>,
    /// The globs that match nothing.
    pub unmatched: BTreeSet<String>,
}

impl Outputs {
    /// An error is the suite's fault.
    pub fn find(root: &Path, recipe: &Recipe) -> Result<Self, String> {
        let (mut binaries, mut all, mut unmatched) =
            (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        let relative =
            |path: &Path| Some(path.strip_prefix(root).ok()?.components().collect::<PathBuf>());
        for glob in &recipe.binaries {
            let is_executable = |path: &PathBuf| {
                path.metadata()
                    .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o100 != 0)
            };
            let found: Vec<_> = matches(root, glob)?.into_iter().filter(is_executable).collect();
            unmatched.extend(found.is_empty().then(|| glob.clone()));
            binaries.extend(found.iter().filter_map(|path| relative(path)));
        }
        for glob in &recipe.files {
            let within = matches(root, glob)?
                .into_iter()
                .flat_map(|path| WalkDir::new(path).follow_links(true));
            let found: Vec<_> =
                within.flatten().filter(|file| file.file_type().is_file()).collect();
            unmatched.extend(found.is_empty().then(|| glob.clone()));
            all.extend(found.iter().filter_map(|file| relative(file.path())));
        }
        all.retain(|path| !path.starts_with(".git"));
        binaries.retain(|path| !path.starts_with(".git"));
        all.extend(binaries.iter().cloned());
        Ok(Outputs { binaries, all, unmatched })
    }

    /// Whether they make an artifact.
    pub fn check(&self, root: &Path, recipe: &Recipe) -> Result<(), String> {
        let sizes = self.all.iter().filter_map(|path| root.join(path).metadata().ok());
        if self.binaries.is_empty() {
            Err(format!("no executable file matches `{}`", recipe.binaries.join("`, `")))
        } else if sizes.map(|file| file.len()).sum::<u64>() > ARTIFACT_BYTES {
            Err(format!("the binaries and files take more than {} GiB", ARTIFACT_BYTES >> 30))
        } else if self.all.len() > FILE_LIMIT {
            Err(format!("there are more than {FILE_LIMIT} binaries and files"))
        } else if let Some(path) = self.all.iter().find(|path| path.to_str().is_none()) {
            Err(format!("the name of `{}` is not UTF-8", path.display()))
        } else {
            Ok(())
        }
    }
}

fn matches(root: &Path, glob: &str) -> Result<Vec<PathBuf>, String> {
    if !stays_inside(Path::new(glob)) {
        return Err(format!("`{glob}` is not inside the checkout"));
    }
    let whole = format!("{}/{glob}", glob::Pattern::escape(&root.to_string_lossy()));
    let paths =
        glob::glob(&whole).map_err(|error| format!("`{glob}` is not a glob: {}", error.msg))?;
    Ok(paths.flatten().collect())
}
