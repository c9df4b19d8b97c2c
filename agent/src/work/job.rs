//! One lease's work on one device, and how it starts an artifact's binaries.

use std::path::Path;

use anyhow::{Result, ensure};
use primfleet_proto::{
    Recipe, Side,
    runner::{CACHE_VARIABLE, STATE_VARIABLE},
};
use primfleet_suites::{Binary, Harness};
use tokio_util::sync::CancellationToken;

use super::{Node, WorkError};
use crate::{
    devices::Device,
    launcher::Launcher,
    process::Process,
    sandbox::Access,
    store::{Artifact, file_name},
};

#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub lease: u64,
    pub node: &'a Node,
    pub device: &'a Device,
    /// Where the lease has two sides, head's.
    pub recipe: &'a Recipe,
    pub base_recipe: &'a Recipe,
    pub harness: Harness,
    pub stop: &'a CancellationToken,
}

impl<'a> Job<'a> {
    /// The same job, with that side's recipe.
    pub fn of_side(&self, side: Side) -> Job<'a> {
        Job { recipe: if side == Side::Base { self.base_recipe } else { self.recipe }, ..*self }
    }

    pub fn binary<'b>(&'b self, path: &'b str) -> Binary<'b> {
        Binary { harness: self.harness, path, args: &self.recipe.args }
    }

    /// What sets this recipe's processes apart from another's of the same artifact. Empty if nothing does.
    pub fn settings(&self) -> String {
        let Recipe { env, wrapper, .. } = self.recipe;
        if env.is_empty() && wrapper.is_empty() {
            String::new()
        } else {
            format!("{env:?} {wrapper}")
        }
    }

    pub(super) fn artifact(&self, hash: &str) -> Result<Artifact, WorkError> {
        let scratch = self.node.store.scratch()?;
        self.node.store.artifacts.get(hash, || {
            let packed = scratch.path().join("artifact");
            self.node.link.fetch_artifact(hash, &packed, self.stop)?;
            Ok(packed)
        })
    }

    /// For a build, which starts at the top of its checkout.
    pub fn launcher<'b>(&'b self, root: &Path, scratch: &'b Path) -> Launcher<'b> {
        Launcher {
            recipe: self.recipe,
            root: root.to_owned(),
            workdir: root.to_owned(),
            libraries: Vec::new(),
            mount: &self.node.store.root,
            scratch,
            sandbox: self.node.sandbox.as_ref(),
            access: Access {
                device: self.device.files.clone(),
                network: true,
                shared_folders: true,
                writable: vec![root.to_owned()],
                ..Access::default()
            },
        }
    }

    /// A process of one of an artifact's binaries, pinned to the device.
    pub fn process(
        &self,
        artifact: &Artifact,
        binary: &str,
        args: &[String],
        scratch: &Path,
    ) -> Result<Process> {
        let is_packed = artifact.paths().any(|path| path == Path::new(binary));
        ensure!(
            is_packed || self.harness == Harness::Command,
            "the artifact has no binary `{binary}`"
        );
        let root = artifact.root();
        // Variants can share an artifact, but not what their runtimes have compiled or verified.
        let own = match self.settings().as_str() {
            "" => String::new(),
            settings => file_name(settings) + "/",
        };
        let state = artifact.folder(format!("{own}state/{}", file_name(&self.device.info.id)))?;
        let cache = artifact.folder(format!("{own}cache"))?;
        let access = Access {
            device: self.device.files.clone(),
            network: self.recipe.network,
            shared_folders: false,
            home: Some(artifact.folder(format!("{own}home"))?),
            artifact: Some(root.clone()),
            writable: vec![state.clone(), cache.clone()],
            results: Some(scratch.to_owned()),
        };
        let launcher = Launcher {
            access,
            workdir: root.join(&self.recipe.workdir).components().collect(),
            libraries: artifact.libraries(),
            ..self.launcher(&root, scratch)
        };
        let program = self.harness.interpreter().map_or_else(|| root.join(binary), Into::into);
        let mut process = launcher.process(program, |command| {
            self.device.pin(command);
            command.env(STATE_VARIABLE, state).env(CACHE_VARIABLE, cache);
        })?;
        process.command.args(args);
        Ok(process)
    }
}

/// Does `work`, and does it again on fresh copies if an artifact's files changed meanwhile. The
/// second result stands, since binaries may rewrite their own files.
pub(super) fn with_intact<T, const N: usize>(
    get: impl Fn() -> Result<[Artifact; N], WorkError>,
    work: impl Fn(&[Artifact; N]) -> Result<T, WorkError>,
) -> Result<T, WorkError> {
    let artifacts = get()?;
    let result = work(&artifacts);
    if artifacts.iter().all(Artifact::is_intact) {
        return result;
    }
    tracing::warn!("an artifact changed while it was in use, so the work is done again");
    work(&get()?)
}
