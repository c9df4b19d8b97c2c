//! Asking an artifact's binaries for their cases.

use std::{
    collections::{BTreeSet, HashMap},
    fs::{self, File},
    io,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::anyhow;
use primfleet_proto::{Built, ListedCase};
use primfleet_suites::{Harness, HarnessError, Listing, cause_of_death, list_commands};

use super::{
    Job, WorkError, code::Digests, invocation, job::with_intact, outputs::Outputs, time_limit,
    timer::OUTPUT_BYTES,
};
use crate::{process::End, store::Artifact};

/// The least time that a binary is given to list its cases.
const LISTING_LIMIT: Duration = Duration::from_secs(60);

impl Job<'_> {
    /// Completes a build. Listing from its unpacked artifact proves that this holds all that the
    /// binaries need.
    pub(super) fn list_built(
        &self,
        built: &Built,
        grid: bool,
        unpack: impl Fn() -> Result<Artifact, WorkError>,
    ) -> Result<Built, WorkError> {
        with_intact(|| Ok([unpack()?]), |[artifact]| self.list_from(artifact, built.clone(), grid))
    }

    fn list_from(&self, artifact: &Artifact, built: Built, grid: bool) -> Result<Built, WorkError> {
        let mut warnings = built.warnings;
        let (root, workdir) = (artifact.root(), &self.recipe.workdir);
        let misconfigured = |reason| WorkError::misconfigured(reason, String::new());
        let outputs = Outputs::find(&root, self.recipe).map_err(misconfigured)?;
        let cases = if !root.join(workdir).is_dir() {
            Err(misconfigured(format!(
                "`workdir` is `{workdir}`, which holds none of `binaries` and `files`"
            )))
        } else if self.harness == Harness::Command {
            list_commands(&self.recipe.commands, &self.recipe.args).map_err(misconfigured)
        } else {
            self.list_all(artifact, &outputs.binaries, grid, &mut warnings)
        };
        let mut cases = cases.map_err(|error| error.with_warnings(&warnings))?;
        Digests::of(&root, &outputs)?.mark(&mut cases);
        warnings.extend(self.advice_on_binaries(artifact, &outputs));
        Ok(Built { cases, warnings, unlisted: false, ..built })
    }

    /// The cases of all the binaries. A binary that has none adds to `warnings`.
    fn list_all(
        &self,
        artifact: &Artifact,
        binaries: &BTreeSet<PathBuf>,
        grid: bool,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<ListedCase>, WorkError> {
        let (mut cases, mut empty) = (Vec::new(), Vec::new());
        for binary in binaries {
            let (binary, before) = (binary.to_string_lossy(), cases.len());
            cases.extend(self.list(artifact, &binary, false)?);
            if grid {
                let grid = self.list(artifact, &binary, true)?;
                cases.extend(grid.into_iter().filter(|case| case.candidate.is_some()));
            }
            if cases.len() == before {
                empty.push(binary);
            }
        }
        if let Some(first) = empty.first() {
            let subject = match empty.len() - 1 {
                0 => format!("`{first}` lists"),
                more => format!("`{first}` and {more} more of `binaries` list"),
            };
            let message = format!("{subject} no case{}", self.listing_settings());
            if cases.is_empty() {
                return Err(WorkError::misconfigured(message, String::new()));
            }
            warnings.push(message);
        }
        check_distinct(&cases)?;
        Ok(cases)
    }

    fn list(
        &self,
        artifact: &Artifact,
        binary: &str,
        grid: bool,
    ) -> Result<Vec<ListedCase>, WorkError> {
        let unlisted = |why: String, log| {
            WorkError::misconfigured(format!("`{binary}` cannot list its cases: {why}"), log)
        };
        let unreadable = |error, log| match error {
            HarnessError::Scratch(_) => WorkError::Node(anyhow!(error)),
            _ => unlisted(format!("{error}{}", self.listing_settings()), log),
        };
        let scratch = self.node.store.scratch()?;
        let listing = self.binary(binary).list(scratch.path(), grid);
        let listing = listing.map_err(|error| unreadable(error, String::new()))?;
        let command = self.process(artifact, binary, &listing.args, scratch.path())?;

        let limit = time_limit(self.recipe.case_timeout_ms).max(LISTING_LIMIT);
        let started = Instant::now();
        let stdout = Some(File::create(&listing.stdout)?);
        let ended = self.supervise(command, stdout, |_| {
            let bytes = listing.stdout.metadata().map_or(0, |file| file.len());
            if bytes > OUTPUT_BYTES { None } else { limit.checked_sub(started.elapsed()) }
        });
        let ended = match ended {
            Err(error) if is_not_a_program(&error) => {
                let why = match self.harness.interpreter() {
                    Some(interpreter) => format!("`{interpreter}` cannot be started: {error}"),
                    None => format!("it matches `binaries`, but cannot be started: {error}"),
                };
                return Err(unlisted(why, String::new()));
            }
            other => other?,
        };
        let stdout = invocation::end_of_file(&listing.stdout);
        let log = invocation::whole_log(&stdout, &ended.log);
        if !ended.succeeded() {
            let what = self.explain_failure(ended.end, limit, &log)?;
            let advice = self.advice_on_failure(artifact, binary, &log);
            let why = match cause_of_death(&stdout, &ended.log) {
                Some(cause) if !advice.is_empty() => format!("it {what}: {cause}{advice}"),
                Some(cause) if cause.contains("error while loading shared libraries") => {
                    format!(
                        "it {what}: {cause} (if the build makes that library, add it to `files`)"
                    )
                }
                Some(cause) => format!("it {what}: {cause}{}", self.listing_settings()),
                None => format!("it {what}{}", self.listing_settings()),
            };
            return Err(unlisted(why, log));
        }
        self.probe(artifact, binary, &listing, limit)?;
        listing.read().map_err(|error| unreadable(error, log))
    }

    fn probe(
        &self,
        artifact: &Artifact,
        binary: &str,
        listing: &Listing,
        limit: Duration,
    ) -> Result<(), WorkError> {
        for probe in &listing.probes {
            let scratch = self.node.store.scratch()?;
            let command = self.process(artifact, binary, &probe.args, scratch.path())?;
            let started = Instant::now();
            let ended = self.supervise(command, None, |_| limit.checked_sub(started.elapsed()))?;
            if ended.end == End::Stopped {
                return Err(WorkError::HandBack);
            }
            fs::write(&probe.output, ended.log)?;
        }
        Ok(())
    }

    /// The keys that decide how a binary is asked, to end a message with.
    fn listing_settings(&self) -> String {
        match &self.recipe.args[..] {
            [] => format!(" (with `harness` = \"{}\")", self.harness),
            args => format!(" (with `harness` = \"{}\" and `args` = {args:?})", self.harness),
        }
    }
}

/// Not found, here, is a script's missing interpreter.
fn is_not_a_program(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOEXEC | libc::ENOENT))
}

fn check_distinct(cases: &[ListedCase]) -> Result<(), WorkError> {
    let mut owners = HashMap::new();
    for ListedCase { case, binary, .. } in cases {
        if let Some(other) = owners.insert(case, binary) {
            let reason = format!(
                "`{other}` and `{binary}` both have a case called `{case}`: \
                 rename one, or leave it out of `binaries`"
            );
            return Err(WorkError::misconfigured(reason, String::new()));
        }
    }
    Ok(())
}
