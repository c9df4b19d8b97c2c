//! Which of the node's files a sandbox sees. Whatever is not named here is absent.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::real_path;
use crate::Options;

/// `/etc/resolv.conf` is often a link into `/run`.
const SYSTEM: &str = "/usr /bin /sbin /lib /lib32 /lib64 /etc /opt /sys /etc/resolv.conf";
/// The folders in these variables are visible too.
const FOLDER_VARIABLES: &str = "PATH LD_LIBRARY_PATH ROCM_PATH HIP_PATH CUDA_PATH CUDA_HOME \
    RUSTUP_HOME PYENV_ROOT VIRTUAL_ENV CONDA_PREFIX";
/// Where the systemd units keep their settings and tokens.
const SETTINGS: &str = "/etc/primfleet";
/// Each sandbox has its own.
const PRIVATE: [&str; 5] = ["/proc", "/dev", "/tmp", "/var/tmp", "/run/primfleet"];

#[derive(Clone, Copy, PartialEq)]
enum Rule {
    ReadOnly,
    /// Writable for builds.
    Shared,
    Hidden,
}

#[derive(Default)]
pub struct Visible {
    /// By path without links. The longest path that a file is under decides.
    rules: BTreeMap<PathBuf, Rule>,
    /// The other names by which some of those paths were given.
    links: BTreeMap<PathBuf, PathBuf>,
}

impl Visible {
    /// `data` is the agent's data directory, without links in its path.
    pub fn new(options: &Options, data: &Path) -> Result<Visible> {
        let mut visible = Visible::default();
        let home = env::home_dir().and_then(real_path).filter(|home| home.parent().is_some());
        let can_show = |real: &Path| !real.starts_with(data) && !covers_private_folder(real);

        let values = FOLDER_VARIABLES.split_whitespace().filter_map(env::var_os);
        let mut usual = Vec::from_iter(SYSTEM.split_whitespace().map(PathBuf::from));
        usual.extend(values.flat_map(|value| Vec::from_iter(env::split_paths(&value))));
        usual.extend(python_environments());
        usual.extend(toolchains_in_home().map(|(_, folder)| folder));
        for path in usual.iter().filter(|path| path.is_absolute()) {
            if let Some(real) = real_path(path).filter(|real| can_show(real)) {
                visible.add(path, real, Rule::ReadOnly);
            }
        }
        for real in home.into_iter().chain(real_path(SETTINGS)) {
            visible.rules.insert(real, Rule::Hidden);
        }

        for (flag, paths, rule) in [
            ("--sandbox-show", &options.sandbox_show, Rule::ReadOnly),
            ("--sandbox-share", &options.sandbox_share, Rule::Shared),
        ] {
            for path in paths {
                let given = format!("{flag} {}", path.display());
                let real = path.canonicalize().context(given.clone())?;
                ensure!(
                    can_show(&real),
                    "{given}: it must not be in the data directory, or hold any of {}",
                    PRIVATE.join(", ")
                );
                visible.add(&std::path::absolute(path)?, real, rule);
            }
        }
        let token_file = options.endpoint.token_file.as_ref().and_then(real_path);
        for real in token_file.into_iter().chain([data.to_owned()]) {
            // A build could move it out from under what hides it.
            let is_shared = |folder: &Path| visible.rules.get(folder) == Some(&Rule::Shared);
            ensure!(
                !real.ancestors().any(is_shared),
                "a folder of --sandbox-share must not hold {}",
                real.display()
            );
            visible.rules.insert(real, Rule::Hidden);
        }
        Ok(visible)
    }

    fn add(&mut self, given: &Path, real: PathBuf, rule: Rule) {
        if given != real && given.components().all(|part| part != Component::ParentDir) {
            self.links.insert(given.components().collect(), real.clone());
        }
        self.rules.insert(real, rule);
    }

    /// Whether every sandbox can read, and none can write, this path without links.
    pub fn contains(&self, real: &Path) -> bool {
        rule_for(&self.rules, real) == Rule::ReadOnly
    }

    /// bubblewrap's arguments.
    pub fn arguments(&self, with_shared_folders: bool) -> Vec<OsString> {
        let mut rules = self.rules.clone();
        rules.retain(|_, rule| with_shared_folders || *rule != Rule::Shared);
        let mut arguments: Vec<OsString> = Vec::new();
        // A folder comes before what is in it.
        for (path, &rule) in &rules {
            if path.parent().is_some_and(|parent| rule_for(&rules, parent) == rule) {
                continue;
            }
            match rule {
                // A folder on PATH may be removed while the agent runs.
                Rule::ReadOnly => arguments.extend(["--ro-bind-try".into(), path.into()]),
                Rule::Shared => arguments.extend(["--bind".into(), path.into()]),
                Rule::Hidden if path.is_dir() => arguments.push("--tmpfs".into()),
                Rule::Hidden if path.exists() => {
                    arguments.extend(["--ro-bind".into(), "/dev/null".into()]);
                }
                Rule::Hidden => continue,
            }
            arguments.push(path.into());
        }
        for (link, real) in &self.links {
            let is_behind_link = link.ancestors().skip(1).any(|it| self.links.contains_key(it));
            if !is_behind_link && rule_for(&rules, link) == Rule::Hidden {
                arguments.extend(["--symlink".into(), real.into(), link.into()]);
            }
        }
        arguments
    }
}

fn rule_for(rules: &BTreeMap<PathBuf, Rule>, path: &Path) -> Rule {
    path.ancestors().find_map(|folder| rules.get(folder).copied()).unwrap_or(Rule::Hidden)
}

fn covers_private_folder(real: &Path) -> bool {
    real.starts_with("/proc") || PRIVATE.iter().any(|folder| Path::new(folder).starts_with(real))
}

/// Those whose `bin` is on PATH. With only that visible, Python would silently use other packages.
fn python_environments() -> Vec<PathBuf> {
    let search_path = env::var_os("PATH").unwrap_or_default();
    let above = env::split_paths(&search_path).filter_map(|bin| Some(bin.parent()?.to_owned()));
    let own = above.filter(|it| it.join("pyvenv.cfg").exists() || it.join("conda-meta").exists());
    own.flat_map(|it| base_installation(&it).into_iter().chain([it])).collect()
}

/// The Python that a virtual environment links to. Its `pyvenv.cfg` names that one's `bin`.
fn base_installation(environment: &Path) -> Option<PathBuf> {
    let settings = std::fs::read_to_string(environment.join("pyvenv.cfg")).ok()?;
    let mut pairs = settings.lines().filter_map(|line| line.split_once('='));
    let (_, bin) = pairs.find(|(key, _)| key.trim() == "home")?;
    Some(Path::new(bin.trim()).parent()?.to_owned())
}

/// The folders that rustup and pyenv use where their variables are not set, each with its variable.
pub fn toolchains_in_home() -> impl Iterator<Item = (&'static str, PathBuf)> {
    let defaults = [("RUSTUP_HOME", ".rustup"), ("PYENV_ROOT", ".pyenv")];
    let unset = defaults.into_iter().filter(|(name, _)| env::var_os(name).is_none());
    let folders = unset.filter_map(|(name, folder)| Some((name, env::home_dir()?.join(folder))));
    folders.filter(|(_, folder)| folder.is_dir())
}
