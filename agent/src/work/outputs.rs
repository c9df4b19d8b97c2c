//! What a recipe's `binaries` and `files` name in a checkout.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use primfleet_proto::{Recipe, limits::ARTIFACT_BYTES};
use primfleet_suites::{Harness, binaries::is_library};
use walkdir::WalkDir;

use crate::store::archive::{FILE_LIMIT, stays_inside};

/// How many of a folder's entries a message names.
const ENTRIES_NAMED: usize = 8;
/// A few dozen links to folders can make billions of paths.
const MOST_FOLDER_LINKS: usize = 10_000;

/// Paths are relative to the checkout.
pub struct Outputs {
    /// Programs only, unless the harness has an interpreter: a glob such as `*benchmark*` often matches
    /// sources, logs and libraries too.
    pub binaries: BTreeSet<PathBuf>,
    /// What `files` matches.
    pub files: BTreeSet<PathBuf>,
    /// The binaries and the files.
    pub all: BTreeSet<PathBuf>,
    /// The globs that match nothing, each with the key that holds it.
    pub unmatched: BTreeSet<(Key, String)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Binaries,
    Files,
}

impl Outputs {
    /// An error is the suite's fault.
    pub fn find(root: &Path, recipe: &Recipe) -> Result<Self, String> {
        let (mut binaries, mut all, mut unmatched) =
            (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        let harness: Harness = recipe.harness.parse().map_err(|error| format!("{error}"))?;
        let relative =
            |path: &Path| Some(path.strip_prefix(root).ok()?.components().collect::<PathBuf>());
        for glob in &recipe.binaries {
            let is_binary = |path: &PathBuf| {
                let Ok(file) = path.metadata() else { return false };
                let is_program = file.permissions().mode() & 0o100 != 0 && !is_library(path);
                file.is_file() && (is_program || harness.interpreter().is_some())
            };
            let found: Vec<_> = matches(root, glob)?.into_iter().filter(is_binary).collect();
            if found.is_empty() {
                unmatched.insert((Key::Binaries, glob.clone()));
            }
            binaries.extend(found.iter().filter_map(|path| relative(path)));
        }
        for glob in &recipe.files {
            let within = matches(root, glob)?
                .into_iter()
                .flat_map(|path| WalkDir::new(path).follow_links(true));
            let (mut found, mut links) = (Vec::new(), 0);
            for entry in within.flatten() {
                if entry.file_type().is_file() {
                    found.push(entry);
                } else if entry.path_is_symlink() {
                    count_link(&mut links, glob)?;
                }
                if found.len() > FILE_LIMIT {
                    return Err(format!("`{glob}` matches more than {FILE_LIMIT} files"));
                }
            }
            if found.is_empty() {
                unmatched.insert((Key::Files, glob.clone()));
            }
            all.extend(found.iter().filter_map(|file| relative(file.path())));
        }
        let is_gits = |path: &PathBuf| path.iter().any(|part| part == ".git");
        all.retain(|path| !is_gits(path));
        binaries.retain(|path| !is_gits(path));
        let files = all.clone();
        all.extend(binaries.iter().cloned());
        Ok(Outputs { binaries, files, all, unmatched })
    }

    /// A message for each glob that matches nothing.
    pub fn explain_unmatched(&self, root: &Path) -> Vec<String> {
        let explain = |(key, glob): &(Key, String)| {
            let matched = matches(root, glob).unwrap_or_default();
            let plain_file = matched.iter().find(|path| path.is_file());
            let instead = match plain_file.and_then(|path| path.strip_prefix(root).ok()) {
                Some(path) => format!("`{}` is not executable", path.display()),
                None => nearest_folder(root, glob),
            };
            match key {
                Key::Binaries => {
                    format!("no executable file matches `{glob}` of `binaries`: {instead}")
                }
                Key::Files => format!("no file matches `{glob}` of `files`: {instead}"),
            }
        };
        self.unmatched.iter().map(explain).collect()
    }

    /// Whether they make an artifact.
    pub fn check(&self, root: &Path) -> Result<(), String> {
        let sizes = self.all.iter().filter_map(|path| root.join(path).metadata().ok());
        if self.binaries.is_empty() && self.unmatched.iter().any(|(key, _)| *key == Key::Binaries) {
            Err(self.explain_unmatched(root).join("; "))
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

/// A message for each folder of `sparse` that the checkout lacks.
pub fn absent_folders(root: &Path, sparse: &[String]) -> Vec<String> {
    let absent = sparse.iter().filter(|folder| !root.join(folder.trim_start_matches('/')).exists());
    absent
        .map(|folder| format!("the commit has no folder `{folder}`, which `sparse` names"))
        .collect()
}

/// A message for each link, of those that a sandboxed build has lost, that the recipe would have packed.
pub fn explain_removed_links(links: &[PathBuf], recipe: &Recipe) -> Vec<String> {
    let globs = recipe.binaries.iter().chain(&recipe.files);
    let globs = Vec::from_iter(globs.filter_map(|glob| glob::Pattern::new(glob).ok()));
    let is_named = |path: &Path| globs.iter().any(|glob| glob.matches_path(path));
    let named = links.iter().filter(|link| link.ancestors().any(is_named)).take(ENTRIES_NAMED);
    let why = "it leads neither into the checkout nor to a file that the sandbox shows";
    named.map(|link| format!("the link `{}` is left out: {why}", link.display())).collect()
}

/// Says what is in the deepest folder on the way to `glob` that exists.
fn nearest_folder(root: &Path, glob: &str) -> String {
    let mut above = Path::new(glob).ancestors();
    let folder = above.find(|folder| root.join(folder).is_dir()).unwrap_or(Path::new(""));
    let entries = fs::read_dir(root.join(folder)).into_iter().flatten().flatten();
    let names = entries.map(|entry| entry.file_name().to_string_lossy().into_owned());
    let names: BTreeSet<_> = names.filter(|name| !name.starts_with('.')).collect();
    let shown = Vec::from_iter(names.iter().take(ENTRIES_NAMED).map(String::as_str)).join(", ");
    let place = match folder.to_str() {
        Some("" | ".") => "the checkout".to_owned(),
        _ => format!("`{}`", folder.display()),
    };
    match names.len() {
        0 => format!("{place} is empty"),
        1..=ENTRIES_NAMED => format!("{place} holds {shown}"),
        count => format!("{place} holds {shown} and {} more", count - ENTRIES_NAMED),
    }
}

fn matches(root: &Path, glob: &str) -> Result<Vec<PathBuf>, String> {
    if !stays_inside(Path::new(glob)) {
        return Err(format!("`{glob}` is not inside the checkout"));
    }
    if glob.contains("**") {
        let plain = Path::new(glob)
            .iter()
            .take_while(|part| !part.to_string_lossy().contains(['*', '?', '[']));
        check_links(root.join(PathBuf::from_iter(plain)), glob)?;
    }
    let whole = format!("{}/{glob}", glob::Pattern::escape(&root.to_string_lossy()));
    let paths =
        glob::glob(&whole).map_err(|error| format!("`{glob}` is not a glob: {}", error.msg))?;
    Ok(paths.flatten().collect())
}

/// `**` follows links to folders, and cannot be stopped. So the same walk is made first, with a limit.
fn check_links(top: PathBuf, glob: &str) -> Result<(), String> {
    let (mut folders, mut links) = (vec![top], 0);
    while let Some(folder) = folders.pop() {
        let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        for path in paths.filter(|path| path.is_dir()) {
            if path.is_symlink() {
                count_link(&mut links, glob)?;
            }
            folders.push(path);
        }
    }
    Ok(())
}

fn count_link(links: &mut usize, glob: &str) -> Result<(), String> {
    *links += 1;
    if *links > MOST_FOLDER_LINKS {
        return Err(format!(
            "`{glob}` leads through more than {MOST_FOLDER_LINKS} links to folders"
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_that_multiply_the_paths_are_refused() {
        let root = tempfile::tempdir().unwrap();
        for level in 0..30 {
            let folder = root.path().join(format!("d{level}"));
            fs::create_dir(&folder).unwrap();
            for name in ["a", "b"] {
                std::os::unix::fs::symlink(format!("../d{}", level + 1), folder.join(name))
                    .unwrap();
            }
        }
        fs::write(root.path().join("d29/data"), "").unwrap();
        let find = |glob: &str| {
            let recipe =
                Recipe { harness: "native".into(), files: vec![glob.into()], ..Recipe::default() };
            Outputs::find(root.path(), &recipe).map(|outputs| outputs.files.len())
        };
        assert_eq!([find("d27"), find("d27/**/data")], [Ok(4), Ok(4)]);
        for glob in ["d0", "**/absent"] {
            assert!(find(glob).unwrap_err().contains("links to folders"), "{glob}");
        }
    }
}
