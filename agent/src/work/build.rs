//! From a commit to an uploaded artifact and its cases.

use std::{
    collections::HashMap,
    fs::{self, File},
    io,
    os::unix::process::ExitStatusExt,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow};
use nix::sys::signal::Signal;
use primfleet_proto::{Build, BuildFailed, Built, ListedCase, runner::ARCH_VARIABLE};
use primfleet_suites::HarnessError;
use serde::{Deserialize, Serialize};

use super::{Job, Setback, checkout::Checkout, invocation, outputs::Outputs, time_limit};
use crate::{
    process::{self, End},
    store::{self, Artifact, archive},
};

/// A suite that builds from nothing within this has every failure confirmed that way.
const QUICK_BUILD: Duration = Duration::from_secs(60);
/// The least time that a binary is given to list its cases.
const LISTING_LIMIT: Duration = Duration::from_secs(60);
/// A job's processes are all signalled at about one moment, the agent among them.
const SIGNAL_SKEW: Duration = Duration::from_millis(500);
const STAMP: &str = "stamp.v1.json";

/// How a tree's leftovers came to be.
#[derive(Default, Serialize, Deserialize)]
struct Stamp {
    /// The toolchain, the build command and the sparse folders. Under others, nothing is reused.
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
    source: &'a Path,
    tree: Checkout<'a>,
    stamp: Stamp,
    stamp_file: &'a Path,
}

impl Job<'_> {
    pub(super) fn build(&self, lease: u64, build: &Build) -> Result<Built, Setback> {
        let (store, link) = (&self.node.store, &self.node.link);
        tracing::info!(suite = self.recipe.suite, commit = build.commit, "building");
        self.check_toolchain()?;
        let scratch = store.scratch()?;
        let (source, packed) = (scratch.path().join("source"), scratch.path().join("artifact"));
        link.fetch_source(lease, &source, self.stop)?;

        let name = store::file_name(&format!("{} {}", self.recipe.suite, self.device.info.arch));
        let entry = store.builds.entry(&name).context("cannot use the build cache")?;
        let stamp_file = entry.join(STAMP);
        let stamp = fs::read(&stamp_file).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let mut attempt = Attempt {
            job: self,
            commit: &build.commit,
            source: &source,
            tree: Checkout::open(entry, self.stop).context("cannot open the build tree")?,
            stamp: stamp.unwrap_or_default(),
            stamp_file: &stamp_file,
        };
        let outputs = attempt.build();
        store.builds.trim().context("cannot trim the build cache")?;
        self.check_toolchain()?;
        let outputs = outputs?;
        archive::pack(&attempt.tree.root, &outputs.all, &packed)
            .context("cannot pack the artifact")?;
        drop(attempt);

        // Listing from the unpacked artifact proves that it holds all that its binaries need.
        let hash = archive::hash(&packed)?;
        let artifact = store.artifacts.get(&hash, || Ok::<_, Setback>(packed.clone()))?;
        let mut cases = Vec::new();
        for binary in &outputs.binaries {
            let binary = binary.to_string_lossy();
            cases.extend(self.list(&artifact, &binary, false)?);
            if build.grid {
                let grid = self.list(&artifact, &binary, true)?;
                cases.extend(grid.into_iter().filter(|case| case.candidate.is_some()));
            }
        }
        check_distinct(&cases)?;
        link.upload(&hash, &packed, self.stop)?;
        Ok(Built { artifact: hash, cases, ..Default::default() })
    }

    /// The coordinator files a build under the toolchain that it has been told of.
    fn check_toolchain(&self) -> Result<(), Setback> {
        if self.node.refresh_toolchain(self.stop)? { Err(Setback::HandBack) } else { Ok(()) }
    }

    fn list(
        &self,
        artifact: &Artifact,
        binary: &str,
        grid: bool,
    ) -> Result<Vec<ListedCase>, Setback> {
        let unlisted =
            |why: String, log| failed(format!("`{binary}` cannot list its cases: {why}"), log);
        let unreadable = |error, log| match error {
            HarnessError::Scratch(_) => Setback::Node(anyhow!(error)),
            _ => unlisted(error.to_string(), log),
        };
        let scratch = self.node.store.scratch()?;
        let listing = self.binary(binary).list(scratch.path(), grid);
        let listing = listing.map_err(|error| unreadable(error, String::new()))?;
        let mut command = artifact.command(binary, self.device)?;
        command.args(&listing.args);

        let limit = time_limit(self.recipe.case_timeout_ms).max(LISTING_LIMIT);
        let started = Instant::now();
        let within_limits = |_| {
            let bytes = listing.stdout.metadata().map_or(0, |file| file.len());
            started.elapsed() < limit && bytes <= invocation::OUTPUT_BYTES
        };
        let stdout = Some(File::create(&listing.stdout)?);
        let ended = match process::supervise(command, stdout, self.stop, within_limits) {
            Err(error) if is_not_a_program(&error) => {
                Err(unlisted(error.to_string(), String::new()))?
            }
            other => other?,
        };
        let log = invocation::whole_log(&listing.stdout, &ended.log);
        if !ended.succeeded() {
            let why = self.explain_failure(ended.end, limit, &log)?;
            return Err(unlisted(format!("it {why}"), log));
        }
        listing.read().map_err(|error| unreadable(error, log))
    }

    /// What befell a process, unless that was not the commit's doing.
    fn explain_failure(&self, end: End, limit: Duration, log: &str) -> Result<String, Setback> {
        self.check_disk(log)?;
        match end {
            End::Stopped => Err(Setback::HandBack),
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
    fn build(&mut self) -> Result<Outputs, Setback> {
        let recipe = self.job.recipe;
        let toolchain = self.job.node.toolchain.borrow().clone();
        let settings = (toolchain, recipe.build.clone(), recipe.sparse.clone());
        // Without a stamp, a tree whose checkout is cut short is emptied next time.
        fs::remove_file(self.stamp_file).or_else(already_gone)?;
        if self.stamp.settings == settings
            && let Some(outputs) = self.build_on_leftovers()?
        {
            return Ok(outputs);
        }
        self.tree.empty()?;
        self.stamp = Stamp { settings, ..Stamp::default() };
        self.tree.switch(self.source, self.commit, &recipe.sparse)?;
        let started = Instant::now();
        let log = self.run_command()?;
        let outputs = self.outputs()?;
        outputs.check(&self.tree.root, recipe).map_err(|reason| failed(reason, log))?;
        self.stamp.from_nothing = Some(started.elapsed());
        self.save_stamp()?;
        Ok(outputs)
    }

    /// `None` if it fails in a way that the leftovers, rather than the commit, may have caused.
    fn build_on_leftovers(&mut self) -> Result<Option<Outputs>, Setback> {
        let switched = self.tree.tracked().and_then(|before| {
            self.tree.switch(self.source, self.commit, &self.job.recipe.sparse)?;
            Ok((before, self.tree.tracked()?))
        });
        let (tracked_before, tracked) = match switched {
            Ok(tracked) => tracked,
            Err(_) if self.job.stop.is_cancelled() => return Err(Setback::HandBack),
            Err(error) => {
                tracing::warn!("starting from an empty tree: {error:#}");
                return Ok(None);
            }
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
            Err(Setback::Commit(_)) if doubtful && !self.stamp.interrupted => {}
            Err(setback) => return Err(setback),
            Ok(_) => {
                let outputs = self.outputs()?;
                let is_whole = outputs.unmatched.is_subset(&stale.unmatched);
                if is_whole && outputs.check(&root, self.job.recipe).is_ok() {
                    return Ok(Some(outputs));
                }
            }
        }
        tracing::info!("the incremental build failed, so trying from an empty tree");
        Ok(None)
    }

    /// Returns the end of the command's output.
    fn run_command(&mut self) -> Result<String, Setback> {
        let Job { recipe, device, stop, .. } = self.job;
        self.stamp.interrupted = true;
        self.save_stamp()?;
        let mut command = process::shell(&recipe.build);
        command.current_dir(&self.tree.root).env(ARCH_VARIABLE, &device.info.arch);
        // Inherited, it would send cargo's output away from the checkout.
        command.env_remove("CARGO_TARGET_DIR");
        let limit = time_limit(recipe.build_timeout_ms);
        let ended = process::run(command, None, limit, stop).context("cannot run the build")?;
        let failure =
            (!ended.succeeded()).then(|| self.job.explain_failure(ended.end, limit, &ended.log));
        let failure = failure.transpose()?;
        self.stamp.interrupted = ended.end == End::Overran || stop.is_cancelled();
        self.save_stamp()?;
        match failure {
            Some(why) => Err(failed(format!("the build command {why}"), ended.log)),
            None => Ok(ended.log),
        }
    }

    fn outputs(&self) -> Result<Outputs, Setback> {
        Outputs::find(&self.tree.root, self.job.recipe)
            .map_err(|reason| failed(reason, String::new()))
    }

    fn save_stamp(&self) -> io::Result<()> {
        store::write_whole(self.stamp_file, &serde_json::to_vec(&self.stamp)?)
    }
}

fn failed(reason: String, log: String) -> Setback {
    Setback::Commit(BuildFailed { reason, log, configuration: false })
}

fn already_gone(error: io::Error) -> io::Result<()> {
    if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) }
}

/// Not found, here, is a script's missing interpreter.
fn is_not_a_program(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOEXEC | libc::ENOENT))
}

fn check_distinct(cases: &[ListedCase]) -> Result<(), Setback> {
    let mut owners = HashMap::new();
    for ListedCase { case, binary, .. } in cases {
        if let Some(other) = owners.insert(case, binary) {
            let reason = format!("`{other}` and `{binary}` both have a case called `{case}`");
            return Err(failed(reason, String::new()));
        }
    }
    Ok(())
}
