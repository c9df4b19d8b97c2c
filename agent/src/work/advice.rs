//! For `coordinator check`: which of the checkout's files a binary seems to want, and does not find.
//!
//! Its artifact carries an index of the files that were left out. Paths in a binary, or in what a
//! failed process printed, are looked up there.

use std::{
    collections::BTreeSet,
    fs, io,
    path::{Component, Path, PathBuf},
    sync::LazyLock,
};

use primfleet_suites::binaries::is_library;
use regex::bytes::Regex;
use walkdir::WalkDir;

use super::{Job, outputs::Outputs};
use crate::store::{Artifact, archive};

/// The checkout's path, and then a line for each file that the artifact lacks.
const INDEX: &str = ".primfleet-left-out";
const MOST_FILES: usize = 200_000;
const MOST_ADVICE: usize = 10;
/// Compilers write the names of these into binaries, which then never open them.
const SOURCES: [&str; 16] = [
    "c", "cc", "cpp", "cxx", "h", "hh", "hpp", "hxx", "inl", "cu", "cuh", "hip", "rs", "o", "a",
    "s",
];

static WORD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?-u)[\w./+-]{3,}").expect("the pattern is valid"));
static MODULE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"No module named '([\w.]+)'").expect("the pattern is valid"));

/// As [`archive::pack`], with the index.
pub fn pack_with_index(root: &Path, files: &BTreeSet<PathBuf>, to: &Path) -> io::Result<()> {
    let entries = WalkDir::new(root)
        .into_iter()
        .filter_entry(|entry| entry.file_name() != ".git" && entry.file_name() != "CMakeFiles");
    let mut index = format!("{}\n", root.display());
    for entry in entries.flatten().filter(|entry| !entry.file_type().is_dir()).take(MOST_FILES) {
        if let Some(path) = entry.path().strip_prefix(root).ok().filter(|it| !files.contains(*it)) {
            index += &format!("{}\n", path.display());
        }
    }
    // The commit may have a link of that name, which writing would follow.
    let _ = fs::remove_file(root.join(INDEX));
    fs::write(root.join(INDEX), index)?;
    let packed = archive::pack(root, &(files | &BTreeSet::from([INDEX.into()])), to);
    fs::remove_file(root.join(INDEX)).and(packed)
}

impl Job<'_> {
    /// What to mend, to end a failure's message with; or nothing.
    pub(super) fn advice_on_failure(&self, artifact: &Artifact, binary: &str, log: &str) -> String {
        let Some(files) = self.files(artifact) else { return String::new() };
        let mut names: Vec<String> = words(log.as_bytes()).collect();
        // A traceback names the sources that it ran through.
        names.retain(|name| {
            !name.starts_with(&*artifact.root().to_string_lossy()) && !is_source(name)
        });
        for module in MODULE.captures_iter(log.as_bytes()) {
            let path = String::from_utf8_lossy(&module[1]).replace('.', "/");
            names.extend([format!("{path}.py"), format!("{path}/")]);
        }
        let advice: BTreeSet<_> =
            names.iter().filter_map(|name| files.advise(binary, name)).collect();
        let advice = Vec::from_iter(advice.into_iter().take(MOST_ADVICE)).join("; ");
        if advice.is_empty() { advice } else { format!(" (to mend it, {advice})") }
    }

    /// For the paths that are written in the binaries, or in the suite's commands.
    pub(super) fn advice_on_binaries(&self, artifact: &Artifact, outputs: &Outputs) -> Vec<String> {
        let Some(files) = self.files(artifact) else { return Vec::new() };
        let of_binaries = outputs.binaries.iter().map(|binary| {
            let bytes = fs::read(artifact.root().join(binary)).unwrap_or_default();
            (binary.to_string_lossy().into_owned(), bytes)
        });
        let commands =
            self.recipe.commands.iter().map(|it| (String::new(), it.run.clone().into_bytes()));
        let mut advice = BTreeSet::new();
        for (binary, bytes) in of_binaries.chain(commands) {
            let subject =
                if binary.is_empty() { "a command".into() } else { format!("`{binary}`") };
            for name in BTreeSet::from_iter(words(&bytes).filter(|name| !is_source(name))) {
                if let Some(what) = files.advise(&binary, &name) {
                    advice.insert(format!("{subject} mentions `{name}`; if it needs that, {what}"));
                }
            }
        }
        advice.into_iter().take(MOST_ADVICE).collect()
    }

    fn files(&self, artifact: &Artifact) -> Option<Files> {
        if !self.recipe.advise {
            return None;
        }
        let index = fs::read_to_string(artifact.root().join(INDEX)).ok()?;
        let mut lines = index.lines().map(PathBuf::from);
        let (checkout, left_out): (_, BTreeSet<PathBuf>) = (lines.next()?, lines.collect());
        let packed: BTreeSet<PathBuf> = artifact.paths().map(Path::to_owned).collect();
        Some(Files::new(checkout, packed, left_out, self.recipe.workdir.clone().into()))
    }
}

/// The words that could be a path: those with a dot or a slash in them.
fn words(bytes: &[u8]) -> impl Iterator<Item = String> {
    let words = WORD.find_iter(bytes).map(|word| String::from_utf8_lossy(word.as_bytes()));
    let words = words.map(|word| word.trim_end_matches('.').to_owned());
    words.filter(|word| word.contains(['.', '/']) && word.contains(char::is_alphanumeric))
}

fn is_source(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, extension)| SOURCES.contains(&extension))
}

struct Files {
    /// Where the build ran. Nothing is there while binaries run.
    checkout: PathBuf,
    packed: BTreeSet<PathBuf>,
    left_out: BTreeSet<PathBuf>,
    /// The last parts of all their paths, and of the folders above them.
    names: BTreeSet<PathBuf>,
    workdir: PathBuf,
}

impl Files {
    fn new(
        checkout: PathBuf,
        packed: BTreeSet<PathBuf>,
        left_out: BTreeSet<PathBuf>,
        workdir: PathBuf,
    ) -> Files {
        let names = packed.iter().chain(&left_out).flatten().map(PathBuf::from).collect();
        Files { checkout, packed, left_out, names, workdir }
    }

    /// `None` if `name` is no file of the checkout, or is one that `binary` can open as it is.
    fn advise(&self, binary: &str, name: &str) -> Option<String> {
        let wanted = Path::new(name);
        if !self.names.contains(Path::new(wanted.file_name()?)) {
            return None;
        }
        if is_library(wanted) {
            return self.advise_on_library(wanted);
        }
        if wanted.is_absolute() {
            let path = wanted.strip_prefix(&self.checkout).ok()?;
            return (self.packed.contains(path) || self.left_out.contains(path)).then(|| {
                format!(
                    "open {path:?} by a relative path, since binaries do not run in the checkout"
                )
            });
        }
        // Any other word with a slash, such as a case's id, could name a folder by chance.
        let holds = |files: &BTreeSet<PathBuf>, path: &Path| match name.ends_with('/') {
            true => files.range(path.to_owned()..).next().is_some_and(|it| it.starts_with(path)),
            false => files.contains(path),
        };
        let beside_binary = Path::new(binary).parent().unwrap_or(Path::new(""));
        let elsewhere = self.packed.iter().chain(&self.left_out).flat_map(|path| path.ancestors());
        let elsewhere = elsewhere.filter(|path| path.ends_with(wanted));
        let elsewhere =
            elsewhere.filter_map(|path| path.ancestors().nth(wanted.components().count()));
        for folder in [self.workdir.as_path(), beside_binary].into_iter().chain(elsewhere) {
            let Some(path) = resolve(folder, wanted) else { continue };
            let mut advice = Vec::new();
            if !holds(&self.packed, &path) {
                if !holds(&self.left_out, &path) {
                    continue;
                }
                advice.push(format!("add {path:?} to `files`"));
            }
            if folder != self.workdir {
                advice.push(match folder.as_os_str().is_empty() {
                    true => "remove `workdir`".to_owned(),
                    false => format!("set `workdir` to {folder:?}"),
                });
            }
            return (!advice.is_empty()).then(|| advice.join(" and "));
        }
        None
    }

    /// Any folder of the artifact will do for a library, but it needs all of its links.
    fn advise_on_library(&self, wanted: &Path) -> Option<String> {
        let is_wanted = |path: &&PathBuf| path.file_name() == wanted.file_name();
        if self.packed.iter().any(|path| is_wanted(&path)) {
            return None;
        }
        let path = self.left_out.iter().find(is_wanted)?.to_string_lossy();
        let stem = path.rsplit_once(".so")?.0;
        Some(format!("add {:?} to `files`", format!("{stem}.so*")))
    }
}

/// `None` if it leads above the top.
fn resolve(folder: &Path, relative: &Path) -> Option<PathBuf> {
    let mut path = folder.to_owned();
    for part in relative.components() {
        match part {
            Component::ParentDir => path.pop().then_some(())?,
            Component::Normal(name) => path.push(name),
            _ => {}
        }
    }
    path.file_name().is_some().then_some(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn advice_names_the_entry_of_files_and_the_workdir() {
        let set = |paths: &[&str]| paths.iter().map(PathBuf::from).collect();
        let left_out = ["data/in.txt", "build/lib/libk.so.1", "build/table.bin", "pkg/__init__.py"];
        let files =
            Files::new("/tree".into(), set(&["build/bench", "ok.txt"]), set(&left_out), "".into());
        for (name, advice) in [
            ("data/in.txt", Some(r#"add "data/in.txt" to `files`"#)),
            (
                "../data/in.txt",
                Some(r#"add "data/in.txt" to `files` and set `workdir` to "build""#),
            ),
            ("table.bin", Some(r#"add "build/table.bin" to `files` and set `workdir` to "build""#)),
            ("../ok.txt", Some(r#"set `workdir` to "build""#)),
            ("libk.so.1", Some(r#"add "build/lib/libk.so*" to `files`"#)),
            ("pkg/", Some(r#"add "pkg" to `files`"#)),
            ("./ok.txt", None),
            ("libc.so.6", None),
            ("/usr/share/in.txt", None),
            ("build/lib", None),
        ] {
            assert_eq!(files.advise("build/bench", name).as_deref(), advice, "{name}");
        }
        assert!(
            files.advise("build/bench", "/tree/data/in.txt").unwrap().contains("relative path")
        );
    }
}
