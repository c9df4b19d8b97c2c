//! Asking both sides' runners what their cases would run on this device.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fs::{self, File},
    path::{Path, PathBuf},
    thread,
    time::Instant,
};

use primfleet_proto::{
    CaseDescription, Described, ListedCase, Shard, Side,
    limits::{ARTIFACT_BYTES, MESSAGE_BYTES},
};
use primfleet_suites::{HarnessError, Inputs, archive, cause_of_death};
use prost::Message;

use super::{Job, WorkError, invocation, job::with_intact, time_limit, timer::OUTPUT_BYTES};
use crate::{process::End, store::Artifact};

/// A runner's failure to describe costs the run only its descriptions.
enum DescribeError {
    Runner(String),
    Work(WorkError),
}

impl<E: Into<WorkError>> From<E> for DescribeError {
    fn from(error: E) -> Self {
        DescribeError::Work(error.into())
    }
}

impl Job<'_> {
    pub(super) fn describe(&self, shard: &Shard) -> Result<Described, WorkError> {
        let get =
            || Ok([self.artifact(&shard.base_artifact)?, self.artifact(&shard.head_artifact)?]);
        with_intact(get, |artifacts| match self.try_to_describe(shard, artifacts) {
            Ok(described) => Ok(described),
            Err(DescribeError::Runner(problem)) => {
                Ok(Described { problem, ..Described::default() })
            }
            Err(DescribeError::Work(error)) => Err(error),
        })
    }

    /// Compiling is slow, so only the cases whose kernels differ are asked for their code objects.
    fn try_to_describe(
        &self,
        shard: &Shard,
        artifacts: &[Artifact; 2],
    ) -> Result<Described, DescribeError> {
        let everything = Vec::from_iter(0..shard.head_cases.len().min(shard.base_cases.len()));
        let [mut base, mut head] = self.describe_sides(shard, artifacts, &everything, None)?;

        let mut differing = everything;
        differing.retain(|&at| !base[at].has_same_kernels_as(&head[at]));
        let scratch = self.node.store.scratch()?;
        let root = scratch.path().join("objects");
        let compiled = self.describe_sides(shard, artifacts, &differing, Some(&root))?;
        for (side, compiled) in [&mut base, &mut head].into_iter().zip(compiled) {
            side.iter_mut().flat_map(|it| &mut it.kernels).for_each(|it| it.object.clear());
            differing.iter().zip(compiled).for_each(|(&at, it)| side[at].kernels = it.kernels);
        }

        let mut described = Described { base, head, ..Described::default() };
        if described.encoded_len() > MESSAGE_BYTES / 2 {
            let limit = MESSAGE_BYTES >> 21;
            return Err(DescribeError::Runner(format!("the descriptions take over {limit} MiB")));
        }
        let files = objects(&root)?;
        if !files.is_empty() {
            let packed = scratch.path().join("packed");
            archive::pack(&root, &files, &packed)?;
            described.objects = archive::hash(&packed)?;
            self.node.link.upload(&described.objects, &packed, self.stop)?;
        }
        Ok(described)
    }

    /// For base and for head, which run side by side: a description of each `chosen` case.
    fn describe_sides(
        &self,
        shard: &Shard,
        [base, head]: &[Artifact; 2],
        chosen: &[usize],
        objects: Option<&Path>,
    ) -> Result<[Vec<CaseDescription>; 2], DescribeError> {
        let inputs = Inputs { size: shard.size, seed: shard.seed };
        let describe = |side: Side, artifact: &Artifact, listed: &[ListedCase]| {
            let objects = objects.map(|root| root.join(side.name()));
            objects.iter().try_for_each(fs::create_dir_all)?;
            let mut by_binary = BTreeMap::<&str, Vec<ListedCase>>::new();
            for case in chosen.iter().map(|&at| &listed[at]) {
                by_binary.entry(&case.binary).or_default().push(case.clone());
            }
            let mut found = HashMap::new();
            for cases in by_binary.values() {
                let lines =
                    self.of_side(side).ask(side, artifact, cases, inputs, objects.as_deref())?;
                found.extend(lines.into_iter().map(|line| (line.case.clone(), line)));
            }
            let of_case = |ListedCase { case, .. }: &ListedCase| {
                let unknown = || CaseDescription { case: case.clone(), ..Default::default() };
                found.get(case).cloned().unwrap_or_else(unknown)
            };
            Ok::<_, DescribeError>(chosen.iter().map(|&at| of_case(&listed[at])).collect())
        };
        thread::scope(|scope| {
            let of_base = scope.spawn(|| describe(Side::Base, base, &shard.base_cases));
            let of_head = describe(Side::Head, head, &shard.head_cases);
            Ok([of_base.join().expect("describing does not panic")?, of_head?])
        })
    }

    /// One process, which is stopped once it has written nothing for `case_timeout`.
    fn ask(
        &self,
        side: Side,
        artifact: &Artifact,
        cases: &[ListedCase],
        inputs: Inputs,
        objects: Option<&Path>,
    ) -> Result<Vec<CaseDescription>, DescribeError> {
        let binary = &cases[0].binary;
        let failed = |why: String| {
            DescribeError::Runner(format!("`{binary} describe` at {} {why}", side.name()))
        };
        let unreadable = |error: HarnessError| match error {
            HarnessError::Scratch(error) => error.into(),
            error => failed(format!("printed something unreadable: {error}")),
        };
        let scratch = self.node.store.scratch()?;
        let describing = self.binary(binary).describe(cases, inputs, objects, scratch.path());
        let describing = describing.map_err(unreadable)?;
        let mut command = self.process(artifact, binary, &describing.args, scratch.path())?;
        if let (Some(sandbox), Some(objects)) = (&mut command.sandbox, objects) {
            sandbox.allow_writing(objects);
        }

        let limit = time_limit(self.recipe.case_timeout_ms);
        let (started, mut progressed, mut written) = (Instant::now(), Instant::now(), (0, 0));
        let stdout = Some(File::create(&describing.stdout)?);
        let ended = self.supervise(command, stdout, |_| {
            let bytes = describing.stdout.metadata().map_or(0, |file| file.len());
            let files = objects.and_then(|it| fs::read_dir(it).ok()).map_or(0, Iterator::count);
            if std::mem::replace(&mut written, (bytes, files)) != written {
                progressed = Instant::now();
            }
            time_limit(self.recipe.build_timeout_ms).checked_sub(started.elapsed())?;
            if bytes > OUTPUT_BYTES { None } else { limit.checked_sub(progressed.elapsed()) }
        })?;
        match ended.end {
            End::Stopped => Err(WorkError::HandBack.into()),
            End::Overran => Err(failed("did not finish within its limits".into())),
            End::Exited(status) if status.success() => describing.read().map_err(unreadable),
            End::Exited(status) => {
                self.check_disk(&ended.log)?;
                let cause = cause_of_death("", &ended.log).map(|cause| format!(": {cause}"));
                Err(failed(invocation::describe(status) + &cause.unwrap_or_default()))
            }
        }
    }
}

/// The regular files in the sides' folders, relative to `root`.
fn objects(root: &Path) -> Result<BTreeSet<PathBuf>, DescribeError> {
    let (mut files, mut bytes) = (BTreeSet::new(), 0);
    for side in Side::BOTH {
        for entry in fs::read_dir(root.join(side.name()))? {
            let entry = entry?;
            if entry.file_type()?.is_file() {
                bytes += entry.metadata()?.len();
                files.insert(Path::new(side.name()).join(entry.file_name()));
            }
        }
    }
    if bytes > ARTIFACT_BYTES || files.len() > archive::FILE_LIMIT {
        return Err(DescribeError::Runner(
            "its code objects are more than an artifact holds".into(),
        ));
    }
    Ok(files)
}
