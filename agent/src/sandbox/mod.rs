//! Runs a commit's code under bubblewrap, where it sees only its own folders and device.
//!
//! Each build and each binary gets new namespaces. bubblewrap starts the agent's own program there as
//! process 1, and that starts the command: see [`init`]. So bubblewrap itself never runs with a
//! commit's environment, whose `LD_LIBRARY_PATH` would load the commit's libraries outside the sandbox.

pub mod init;
mod instance;
mod leftovers;
mod visible;

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use tokio_util::sync::CancellationToken;

pub use self::instance::Instance;
use self::visible::Visible;
use crate::{
    Options,
    devices::{Device, DeviceFiles},
    process::{self, Process},
    store::Store,
    toolchain,
};

const CHECK_LIMIT: Duration = Duration::from_secs(60);
/// They name folders of the node that a sandbox cannot write to. Without them, programs use `/tmp`
/// and `$HOME`.
const WRITABLE_FOLDER_VARIABLES: &str = "TMPDIR TMP TEMP CARGO_HOME CCACHE_DIR SCCACHE_DIR \
    TRITON_CACHE_DIR CUDA_CACHE_PATH XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME XDG_STATE_HOME \
    XDG_RUNTIME_DIR";

#[derive(Debug, thiserror::Error)]
#[error("the sandbox cannot be tried while the data directory's disk is full")]
pub struct NoRoom;

/// What all of an agent's sandboxes have in common.
pub struct Sandbox {
    visible: Visible,
    /// The agent's own program.
    init: PathBuf,
    /// What a command inherits.
    environment: BTreeMap<OsString, OsString>,
    /// Where each sandbox's `/tmp` is kept.
    scratch: PathBuf,
    /// Whether an artifact can be mounted with a writable layer that is then thrown away.
    has_overlay: bool,
}

/// What one process may use besides the node's visible folders. The default is nothing.
#[derive(Clone, Default)]
pub struct Access {
    pub device: DeviceFiles,
    pub network: bool,
    /// Whether it can write to the folders of `--sandbox-share`.
    pub shared_folders: bool,
    /// Without one, `$HOME` is an empty folder that lasts as long as the process.
    pub home: Option<PathBuf>,
    /// A folder that it cannot change for others.
    pub artifact: Option<PathBuf>,
    pub writable: Vec<PathBuf>,
    /// A writable folder whose files the agent reads. Links and pipes in it are removed.
    pub results: Option<PathBuf>,
}

impl Sandbox {
    /// Fails unless a sandbox starts, and has the node's compilers and each device's files.
    pub fn open(
        options: &Options,
        store: &Store,
        devices: &[Device],
        token: Option<&str>,
    ) -> Result<Sandbox> {
        let mut sandbox = Sandbox {
            visible: Visible::new(options, &store.root)?,
            init: env::current_exe().context("cannot find the agent's own program")?,
            environment: environment(token),
            scratch: store.scratch_root().into(),
            has_overlay: true,
        };
        let artifact = store.scratch()?;
        let access = Access { artifact: Some(artifact.path().into()), ..Access::default() };
        if let Err(error) = sandbox.check(&access) {
            sandbox.has_overlay = false;
            sandbox.check(&access)?;
            tracing::info!("binaries cannot write in their artifact's folders here: {error:#}");
        }
        for device in devices {
            device.files.prepare()?;
            let device = device.files.clone();
            let build = Access { device, network: true, shared_folders: true, ..Access::default() };
            sandbox.check(&build)?;
        }
        sandbox.check_compilers()?;
        Ok(sandbox)
    }

    /// Removes each link in a build's tree that the agent, which packs it from outside the sandbox,
    /// could follow to something that the build cannot see. Returns the paths within the tree.
    pub fn remove_outside_links(&self, tree: &Path) -> io::Result<Vec<PathBuf>> {
        // A visible folder could hold further links, so only single files are allowed.
        leftovers::remove_unsafe(tree, |target| {
            target.starts_with(tree) || (target.is_file() && self.visible.contains(target))
        })
    }

    fn shell(&self, script: &str, access: &Access) -> Result<Process> {
        let mut process = Process::from(process::shell(script));
        process.sandbox = Some(self.instance(access)?);
        Ok(process)
    }

    fn check(&self, access: &Access) -> Result<()> {
        let stop = CancellationToken::new();
        let ended = process::run(self.shell("true", access)?, None, CHECK_LIMIT, &stop)?;
        ensure!(ended.succeeded(), "a shell does not run in it: {}", ended.log.trim());
        Ok(())
    }

    /// Builds are filed under the toolchain that the agent finds, so they must find the same.
    fn check_compilers(&self) -> Result<()> {
        let stop = CancellationToken::new();
        let outside = toolchain::installed(toolchain::shell, &stop)?;
        let inside = toolchain::installed(|script| self.shell(script, &Access::default()), &stop)?;
        let missing = |from: &str, all: &str| {
            let missing = all.split("; ").filter(|one| !from.split("; ").any(|it| it == *one));
            Vec::from_iter(missing).join("; ")
        };
        ensure!(
            inside == outside,
            "it has other compilers than the node: it lacks `{}`. Name the folder that each is \
             installed in with --sandbox-show, or take it off PATH",
            missing(&inside, &outside)
        );
        Ok(())
    }
}

fn environment(token: Option<&str>) -> BTreeMap<OsString, OsString> {
    let mut variables: BTreeMap<_, _> = env::vars_os().collect();
    variables.retain(|name, value| {
        let has_token = token.is_some_and(|token| value.to_string_lossy().contains(token));
        !has_token && !WRITABLE_FOLDER_VARIABLES.split_whitespace().any(|it| name == it)
    });
    for (name, folder) in visible::toolchains_in_home() {
        variables.entry(name.into()).or_insert(folder.into());
    }
    variables.insert("HOME".into(), instance::HOME.into());
    variables
}

/// The path without links, if there is such a file.
fn real_path(path: impl AsRef<Path>) -> Option<PathBuf> {
    fs::canonicalize(path).ok()
}
