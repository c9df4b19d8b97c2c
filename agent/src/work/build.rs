//! From a commit to an uploaded artifact and its cases.

use std::{
    fs, io,
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow};
use nix::sys::signal::Signal;
use primfleet_proto::{Build, BuildFailed, Built, ListedCase, Recipe, runner::ARCH_VARIABLE};
use serde::{Deserialize, Serialize};

use super::{
    Job, WorkError, advice,
    build_log::BuildLog,
    checkout::Checkout,
    disk, invocation,
    outputs::{self, Outputs},
    submodules::Submodules,
    time_limit,
};
use crate::{
    environment::Environment,
    process::End,
    store::{self, archive},
    toolchain,
};

/// If a suite builds from an empty tree within this, a failed incremental build is always tried again
/// from one.
const QUICK_BUILD: Duration = Duration::from_secs(60);
/// A job's processes are all signalled at about one moment, the agent among them.
const SIGNAL_SKEW: Duration = Duration::from_millis(500);
/// The statuses with which a shell exits if it cannot run, or cannot find, a command.
const NO_SUCH_COMMAND: [i32; 2] = [126, 127];
const STAMP: &str = "stamp.v1.json";

/// How the untracked files in a build tree were made.
#[derive(Default, Serialize, Deserialize)]
struct Stamp {
    /// The toolchain with `env` and `wrapper`, the build command, and the sparse folders. Under others, nothing is reused.
    settings: (String, String, Vec<String>),
    /// A build that was killed can leave half-written files that look up to date.
    interrupted: bool,
    /// How long the last good build from nothing took.
    from_nothing: Option<Duration>,
}

/// One build in one tree.
struct Attempt<'a> {
    job: &'a Job<'a>,
    commit: &'a str,
    scratch: &'a Path,
    source: &'a Path,
    submodules: Submodules,
    log: BuildLog,
    tree: Checkout<'a>,
    stamp: Stamp,
    stamp_file: &'a Path,
    /// Links that led out of the sandbox.
    removed_links: Vec<PathBuf>,
}

impl Job<'_> {
    pub(super) fn build(&self, build: &Build) -> Result<Built, WorkError> {
        let (store, link) = (&self.node.store, &self.node.link);
        tracing::info!(suite = self.recipe.suite, commit = build.commit, "building");
        self.check_toolchain()?;
        let scratch = store.scratch()?;
        let (source, packed) = (scratch.path().join("source"), scratch.path().join("artifact"));
        link.fetch_source(self.lease, &source, self.stop)?;

        let Recipe { suite, variant, .. } = self.recipe;
        let name =
            store::file_name(format!("{suite} {} {variant}", self.device.info.arch).trim_end());
        let entry = store.builds.entry(&name).context("cannot use the build cache")?;
        let stamp_file = entry.join(STAMP);
        let stamp = fs::read(&stamp_file).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let mut attempt = Attempt {
            job: self,
            commit: &build.commit,
            scratch: scratch.path(),
            source: &source,
            submodules: Submodules::default(),
            log: BuildLog::start(self),
            tree: Checkout::open(entry, self.stop).context("cannot open the build tree")?,
            // With no stamp, nothing of the tree is reused.
            stamp: stamp.filter(|_| !build.clean).unwrap_or_default(),
            stamp_file: &stamp_file,
            removed_links: Vec::new(),
        };
        let outputs = match attempt.build() {
            Err(WorkError::Node(error)) if self.node.is_for_want_of_disk(&error) => {
                // Files that were cut short would look up to date.
                fs::remove_file(&stamp_file).or_else(already_gone)?;
                store::remove(&attempt.tree.root)?;
                return Err(disk::blame_disk(error).into());
            }
            other => other,
        };
        store.builds.trim().context("cannot trim the build cache")?;
        self.check_toolchain()?;
        let mut warnings = outputs::absent_folders(&attempt.tree.root, &self.recipe.sparse);
        warnings.extend(attempt.submodules.problems.clone());
        warnings.extend(outputs::explain_removed_links(&attempt.removed_links, self.recipe));
        let outputs = match outputs {
            Err(WorkError::Build(failure)) if attempt.submodules.unreachable => {
                Err(WorkError::Build(BuildFailed { source_incomplete: true, ..failure }))
            }
            other => other,
        };
        let outputs = outputs.map_err(|error| error.with_warnings(&warnings))?;
        let root = &attempt.tree.root;
        warnings.extend(outputs.explain_unmatched(root));
        let packing = if self.recipe.advise { advice::pack_with_index } else { archive::pack };
        packing(root, &outputs.all, &packed).context("cannot pack the artifact")?;
        let toolchain = self.own_toolchain(root, scratch.path())?;
        drop(attempt);

        let hash = archive::hash(&packed)?;
        let environment = Environment::of_agent().digests();
        let mut built =
            Built { artifact: hash.clone(), environment, warnings, toolchain, ..Built::default() };
        if self.device.info.builds_only {
            let entry = |binary: String| ListedCase { binary, ..ListedCase::default() };
            let binaries = outputs.binaries.iter().map(|path| path.to_string_lossy().into_owned());
            (built.cases, built.unlisted) = (binaries.map(entry).collect(), true);
        } else {
            let unpack = || store.artifacts.get(&hash, || Ok(packed.clone()));
            built = self.list_built(&built, build.grid, unpack)?;
        }
        link.upload(&hash, &packed, self.stop)?;
        Ok(built)
    }

    /// The toolchain that the recipe's `env` and `wrapper` lead to; empty if it has neither.
    fn own_toolchain(&self, root: &Path, scratch: &Path) -> anyhow::Result<String> {
        if self.settings().is_empty() {
            return Ok(String::new());
        }
        let launcher = self.launcher(root, scratch);
        let compilers = toolchain::installed(|script| launcher.shell(script, |_| {}), self.stop)?;
        let own = self.recipe.env.keys().map(|name| (name.clone(), launcher.value(name)));
        Ok(toolchain::line(compilers, &Environment::of_agent().with(own)))
    }

    /// The coordinator files a build under the toolchain that it has been told of.
    fn check_toolchain(&self) -> Result<(), WorkError> {
        if self.node.refresh_toolchain(self.stop)? { Err(WorkError::HandBack) } else { Ok(()) }
    }

    /// How a process ended, as in "exited with status 1". An error if that was not the commit's doing.
    pub(super) fn explain_failure(
        &self,
        end: End,
        limit: Duration,
        log: &str,
    ) -> Result<String, WorkError> {
        self.check_disk(log)?;
        match end {
            End::Stopped => Err(WorkError::HandBack),
            End::Overran => Ok(format!("did not finish in {}", humantime::format_duration(limit))),
            End::Exited(status) => {
                // A shell reports its child's signal as 128 plus the number.
                let signal = status.signal().or(status.code().map(|code| code - 128));
                if signal == Some(Signal::SIGTERM as i32) {
                    thread::sleep(SIGNAL_SKEW);
                }
                if signal == Some(Signal::SIGKILL as i32) {
                    return Err(anyhow!("a build was killed, perhaps for want of memory").into());
                }
                Ok(invocation::describe(status))
            }
        }
    }
}

impl Attempt<'_> {
    fn build(&mut self) -> Result<Outputs, WorkError> {
        let recipe = self.job.recipe;
        let toolchain = self.job.node.toolchain.borrow().clone() + &self.job.settings();
        let settings = (toolchain, recipe.build.clone(), recipe.sparse.clone());
        // Without a stamp, a tree whose checkout is cut short is emptied next time.
        fs::remove_file(self.stamp_file).or_else(already_gone)?;
        if self.keeps_tree()
            && self.stamp.settings == settings
            && let Some(outputs) = self.build_on_leftovers()?
        {
            return Ok(outputs);
        }
        self.tree.empty()?;
        self.stamp = Stamp { settings, ..Stamp::default() };
        self.check_out()?;
        let started = Instant::now();
        let log = self.run_command()?;
        let outputs = self.outputs()?;
        outputs.check(&self.tree.root).map_err(|reason| WorkError::misconfigured(reason, log))?;
        self.stamp.from_nothing = Some(started.elapsed());
        self.save_stamp()?;
        Ok(outputs)
    }

    /// In a sandbox, no build may use what another commit's build has left, and git may not read it.
    fn keeps_tree(&self) -> bool {
        self.job.node.sandbox.is_none()
    }

    /// `None` if it fails in a way that the leftovers, rather than the commit, may have caused.
    fn build_on_leftovers(&mut self) -> Result<Option<Outputs>, WorkError> {
        let mut switch = || {
            let before = self.tree.repository().tracked()?;
            self.check_out()?;
            Ok((before, self.tree.repository().tracked()?))
        };
        let (tracked_before, tracked) = match switch() {
            Ok(tracked) => tracked,
            Err(_) if self.job.stop.is_cancelled() => return Err(WorkError::HandBack),
            Err(WorkError::Node(error)) => {
                tracing::warn!("starting from an empty tree: {error:#}");
                return Ok(None);
            }
            Err(other) => return Err(other),
        };
        // Whatever is packed must have been made by this build, or be part of this commit.
        let stale = self.outputs()?;
        let root = self.tree.root.canonicalize()?;
        for path in stale.all.iter().filter(|path| !tracked.contains(*path)) {
            let path = root.join(path);
            // A link may lead to a folder of the node's, whose files are not ours to remove.
            let folder = path.parent().and_then(|folder| folder.canonicalize().ok());
            let real = folder.zip(path.file_name()).map(|(folder, name)| folder.join(name));
            let within = real.as_ref().and_then(|real| real.strip_prefix(&root).ok());
            if within.is_some_and(|within| !tracked.contains(within)) {
                fs::remove_file(path).or_else(already_gone)?;
            }
        }

        let doubtful = self.stamp.interrupted
            || !tracked_before.is_subset(&tracked)
            || self.stamp.from_nothing.is_none_or(|time| time < QUICK_BUILD);
        match self.run_command() {
            // A build that ran out of time would only do so again.
            Err(WorkError::Build(_)) if doubtful && !self.stamp.interrupted => {}
            Err(error) => return Err(error),
            Ok(_) => {
                let outputs = self.outputs()?;
                let is_whole = outputs.unmatched.is_subset(&stale.unmatched);
                if is_whole && outputs.check(&root).is_ok() {
                    return Ok(Some(outputs));
                }
            }
        }
        tracing::info!("the incremental build failed, so trying from an empty tree");
        Ok(None)
    }

    fn check_out(&mut self) -> Result<(), WorkError> {
        let repository = self.tree.repository();
        repository.switch(self.source, self.commit, &self.job.recipe.sparse)?;
        self.submodules = Submodules::check_out(self.job, &repository, self.scratch)?;
        Ok(())
    }

    /// Returns the end of the command's output.
    fn run_command(&mut self) -> Result<String, WorkError> {
        let Job { recipe, device, stop, .. } = self.job;
        self.stamp.interrupted = true;
        self.save_stamp()?;
        let launcher = self.job.launcher(&self.tree.root, self.scratch);
        let mut command = launcher.shell(&recipe.build, |command| {
            command.env(ARCH_VARIABLE, &device.info.arch);
            // Inherited, it would send cargo's output away from the checkout.
            if !recipe.env.contains_key("CARGO_TARGET_DIR") {
                command.env_remove("CARGO_TARGET_DIR");
            }
            // The indices that the agent has inherited count devices that a sandbox hides.
            if launcher.sandbox.is_some() && !device.info.builds_only {
                device.pin(command);
            }
        })?;
        command.output = Some(self.log.sender());
        let limit = time_limit(recipe.build_timeout_ms);
        let started = Instant::now();
        let ended = self.job.supervise(command, None, |running| {
            if let Some(line) = running.last_line() {
                self.job.node.build_output().insert(self.job.lease, line);
            }
            limit.checked_sub(started.elapsed())
        });
        let ended = ended.context("cannot run the build")?;
        if let Some(sandbox) = launcher.sandbox {
            let removed = sandbox.remove_outside_links(&self.tree.root);
            self.removed_links = removed.context("cannot check the build's links")?;
        }
        let failure =
            (!ended.succeeded()).then(|| self.job.explain_failure(ended.end, limit, &ended.log));
        let failure = failure.transpose()?;
        self.stamp.interrupted = ended.end == End::Overran || stop.is_cancelled();
        self.save_stamp()?;
        let Some(why) = failure else { return Ok(ended.log) };
        let mut reason = format!("the build command {why}");
        let configuration = matches!(ended.end, End::Exited(status)
            if status.code().is_some_and(|code| NO_SUCH_COMMAND.contains(&code)));
        if configuration {
            let said = ended.log.lines().rfind(|line| !line.trim().is_empty()).unwrap_or_default();
            let key = if recipe.wrapper.is_empty() { "`build`" } else { "`wrapper` or `build`" };
            reason += &format!(", so {key} needs a program that cannot be run here: {said:.300}");
        }
        Err(WorkError::Build(BuildFailed {
            reason,
            log: ended.log,
            configuration,
            source_incomplete: false,
        }))
    }

    fn outputs(&self) -> Result<Outputs, WorkError> {
        Outputs::find(&self.tree.root, self.job.recipe)
            .map_err(|reason| WorkError::misconfigured(reason, String::new()))
    }

    fn save_stamp(&self) -> io::Result<()> {
        if !self.keeps_tree() {
            return Ok(());
        }
        store::write_whole(self.stamp_file, &serde_json::to_vec(&self.stamp)?)
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if !self.keeps_tree() {
            let _ = self.tree.empty();
        }
    }
}

fn already_gone(error: io::Error) -> io::Result<()> {
    if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) }
}
