//! The sandbox of one process, and bubblewrap's command line for it.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use nix::unistd::geteuid;

use super::{
    Access, Sandbox,
    init::{self, Channel},
    leftovers,
};
use crate::store::Scratch;

/// The same for every build, since compilers write such paths into binaries.
pub const HOME: &str = "/run/primfleet/home";
const INIT: &str = "/run/primfleet/init";
/// Without `--new-session`, a process could type into the terminal that the agent was started from.
const ISOLATION: &str = "--unshare-all --cap-drop ALL --new-session --die-with-parent --as-pid-1 \
    --proc /proc --dev /dev";

#[derive(Debug)]
pub struct Instance {
    arguments: Vec<OsString>,
    environment: BTreeMap<OsString, OsString>,
    /// Holds its `/tmp`.
    folder: Scratch,
    results: Option<PathBuf>,
}

impl Sandbox {
    pub fn instance(&self, access: &Access) -> Result<Instance> {
        let mut instance = Instance {
            arguments: ISOLATION.split_whitespace().map(OsString::from).collect(),
            environment: self.environment.clone(),
            folder: Scratch::new_in(&self.scratch)?,
            results: access.results.clone(),
        };
        if access.network {
            instance.arguments.push("--share-net".into());
        }
        if geteuid().is_root() {
            // Root needs no capability to change the kernel's settings.
            instance.mount("--ro-bind-try", "/proc/sys", "/proc/sys");
        }
        let (tmp, empty_home) =
            (instance.folder.path().join("tmp"), instance.folder.path().join("home"));
        for folder in [&tmp, &empty_home] {
            fs::create_dir(folder).context("cannot make a scratch folder")?;
        }
        instance.mount("--bind", &tmp, "/tmp");
        instance.mount("--bind", &tmp, "/var/tmp");
        instance.arguments.extend(self.visible.arguments(access.shared_folders));
        instance.mount("--ro-bind", &self.init, INIT);
        instance.mount("--bind", access.home.as_ref().unwrap_or(&empty_home), HOME);
        for (on_node, inside) in access.device.existing() {
            instance.mount("--dev-bind", on_node, inside);
        }
        match &access.artifact {
            Some(root) if self.has_overlay => instance.arguments.extend([
                "--overlay-src".into(),
                root.into(),
                "--tmp-overlay".into(),
                root.into(),
            ]),
            Some(root) => instance.mount("--ro-bind", root, root),
            None => {}
        }
        for folder in access.writable.iter().chain(&access.results) {
            instance.allow_writing(folder);
        }
        Ok(instance)
    }
}

impl Instance {
    pub fn allow_writing(&mut self, folder: &Path) {
        self.mount("--bind", folder, folder);
    }

    /// A path for a file that the caller makes, and that the process can open but not replace.
    pub fn add_file(&mut self, name: &str) -> PathBuf {
        let path = self.folder.path().join(name);
        self.mount("--ro-bind", &path, &path);
        path
    }

    fn mount(&mut self, kind: &str, on_node: impl AsRef<Path>, inside: impl AsRef<Path>) {
        self.arguments.extend([kind.into(), on_node.as_ref().into(), inside.as_ref().into()]);
    }

    /// The command that runs `inner` in this sandbox, and the channel to its process 1.
    pub fn wrap(&self, inner: &Command) -> io::Result<(Command, Channel)> {
        let (channel, far_end) = Channel::open(inner, &self.environment)?;
        let mut bwrap = Command::new("bwrap");
        let search_path = env::var_os("PATH").map(|path| ("PATH", path));
        bwrap.env_clear().envs(search_path).current_dir("/").stdin(far_end);
        bwrap.args(&self.arguments).args(["--remount-ro", "/", "--", INIT, init::FLAG]);
        Ok((bwrap, channel))
    }

    /// Call it before looking at the results of a running process. Opening a pipe would block.
    pub fn check_running(&self) {
        if let Some(results) = &self.results {
            leftovers::remove_unsafe_at_top(results);
        }
    }

    /// Call it once the process is gone, and before reading its results.
    pub fn check_ended(&self) -> io::Result<()> {
        match &self.results {
            Some(results) => leftovers::remove_unsafe(results, |_| false).map(drop),
            None => Ok(()),
        }
    }
}
