//! Says what cases would run, without running them.
//!
//! A case is prepared and launched at its real size on a device that only takes notes. Each buffer
//! has a digest that stands for its contents: of what was written to it, or of the kernel that
//! wrote it and all that this kernel was given. A case's fingerprint covers its launches, with the
//! digests of their buffers.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use cubecl::{hash::StableHash, ir::DeviceProperties};
use primfleet_proto::{CaseDescription, LaunchedKernel};
use rayon::prelude::*;

use super::{
    Job, METHOD, method_sources::SOURCES, outcome::guarded, plan::PLANNING_SIZE, verify::poison,
};
use crate::{
    compile::Compiled,
    family::{Input, Reused, Setup},
    gpu::{Digest, Launch, Operation, Part, Recorder, Signature, digest_of},
    tile::stamps,
};

/// How much of the cases' inputs is kept for later cases. Little of it is on the host.
const REUSED_BYTES: u64 = 4 << 30;

/// Compiles a kernel, and keeps its code object in a file whose name it returns.
pub type SaveObject<'a> = dyn Fn(&Launch) -> Result<(String, Compiled)> + Sync + 'a;

pub struct Describer {
    recorder: Recorder,
    reused: Reused,
    method: Digest,
    /// `None` for a kernel that cannot be expanded.
    signatures: HashMap<StableHash, Option<Signature>>,
    /// By buffer. One that is absent holds whatever its memory did.
    contents: HashMap<u64, Digest>,
    /// Set once a case has read from the device while preparing. Any later one may reuse its inputs.
    has_unknown_inputs: bool,
}

/// What a case does with one input.
struct Trace {
    preparation: Vec<Operation>,
    launch: Vec<Operation>,
    succeeded: bool,
}

impl Describer {
    /// For the device with these properties. `hot` is as for a run.
    pub fn new(backend: &'static str, properties: DeviceProperties, hot: bool) -> Describer {
        Describer {
            recorder: Recorder::new(backend, properties),
            reused: Reused::new(REUSED_BYTES),
            method: digest_of((METHOD, hot, SOURCES)),
            signatures: HashMap::new(),
            contents: HashMap::new(),
            has_unknown_inputs: false,
        }
    }

    /// The kernels of the jobs of one call are expanded and compiled in parallel.
    pub fn describe(
        &mut self,
        jobs: &[Job],
        save: Option<&SaveObject>,
    ) -> Result<Vec<CaseDescription>> {
        let trace_both = |job: &Job| {
            let random = self.trace(job, Input::Random, job.size.min(PLANNING_SIZE))?;
            Ok([random, self.trace(job, Input::Timed, job.size)?])
        };
        let traces: Vec<[Trace; 2]> = jobs.iter().map(trace_both).collect::<Result<_>>()?;
        let all = traces.iter().flatten().flat_map(|it| it.preparation.iter().chain(&it.launch));
        let mut new = kernels_of(all);
        new.retain(|(key, _)| !self.signatures.contains_key(key));
        let sign =
            |(key, kernel): (StableHash, &Launch)| (key, guarded(|| Signature::of(kernel)).ok());
        self.signatures.par_extend(new.into_par_iter().map(sign));

        // A kernel that does not compile has no object. Its case says why when it is run.
        let timed = kernels_of(traces.iter().flat_map(|[_, timed]| &timed.launch));
        let compile = |(key, kernel): (StableHash, &Launch)| {
            let (file, compiled) =
                guarded(|| save.context("no objects are wanted")?(kernel)).ok()?;
            Some((key, (file, compiled.source.shared_bytes as u64)))
        };
        let objects: HashMap<_, _> = timed.into_par_iter().filter_map(compile).collect();

        let mut descriptions = Vec::new();
        for (job, [random, timed]) in jobs.iter().zip(&traces) {
            let fingerprint = match (self.digest_of_trace(random), self.digest_of_trace(timed)) {
                (Some(random), Some(timed)) => {
                    text(digest_of((self.method, job.size, random, timed)))
                }
                _ => String::new(),
            };
            let launched = |(key, _): (StableHash, &Launch)| {
                let Signature { name, digest, .. } = self.signatures[&key].as_ref()?;
                let (object, dynamic_shared_bytes) = objects.get(&key).cloned().unwrap_or_default();
                Some(LaunchedKernel {
                    name: name.clone(),
                    digest: text(*digest),
                    object,
                    dynamic_shared_bytes,
                })
            };
            let kernels: Option<Vec<_>> =
                kernels_of(&timed.launch).into_iter().map(launched).collect();
            let (case, kernels) = (job.id.clone(), kernels.unwrap_or_default());
            descriptions.push(CaseDescription { case, fingerprint, kernels });
        }
        Ok(descriptions)
    }

    fn trace(&self, job: &Job, input: Input, size: u64) -> Result<Trace> {
        let (client, reused) = (&self.recorder.client, &self.reused);
        let setup = Setup { client, size, seed: job.seed, input, config: &job.config, reused };
        stamps::restart();
        let workload = guarded(|| job.case.prepare(&setup).inspect(|it| poison(client, &**it)));
        let preparation = self.recorder.operations()?;
        let succeeded = workload.and_then(|workload| guarded(|| workload.launch(client))).is_ok();
        Ok(Trace { preparation, launch: self.recorder.operations()?, succeeded })
    }

    /// `None` unless all that the launch does is known.
    fn digest_of_trace(&mut self, trace: &Trace) -> Option<Digest> {
        // Inputs are shared with later cases, so their preparation counts even if this one failed.
        for operation in &trace.preparation {
            let mut buffers = Buffers::over(&self.contents);
            self.has_unknown_inputs |= buffers.apply(operation, &self.signatures).is_none();
            let written = buffers.written;
            self.contents.extend(written);
        }
        let mut buffers = Buffers::over(&self.contents);
        let steps = trace.launch.iter().map(|operation| buffers.apply(operation, &self.signatures));
        let steps: Vec<Digest> = steps.collect::<Option<_>>()?;
        (trace.succeeded && !self.has_unknown_inputs).then(|| digest_of(steps))
    }
}

/// Follows the contents of buffers through some operations.
struct Buffers<'a> {
    before: &'a HashMap<u64, Digest>,
    written: HashMap<u64, Digest>,
    /// Buffers are numbered as they are met, which tells two equal buffers from one used twice.
    numbers: HashMap<u64, usize>,
}

impl<'a> Buffers<'a> {
    fn over(before: &'a HashMap<u64, Digest>) -> Self {
        Buffers { before, written: HashMap::new(), numbers: HashMap::new() }
    }

    fn digest_of_part(&mut self, Part { buffer, buffer_bytes, start, bytes }: &Part) -> Digest {
        let next = self.numbers.len();
        let number = *self.numbers.entry(*buffer).or_insert(next);
        let contents = self.written.get(buffer).or(self.before.get(buffer));
        digest_of((number, contents, buffer_bytes, start, bytes))
    }

    /// Returns the operation's digest; `None` if its effect is not known.
    fn apply(
        &mut self,
        operation: &Operation,
        signatures: &HashMap<StableHash, Option<Signature>>,
    ) -> Option<Digest> {
        match operation {
            Operation::Read => None,
            Operation::Write { to, contents } => {
                let digest = digest_of((self.digest_of_part(to), contents));
                self.written.insert(to.buffer, digest);
                Some(digest)
            }
            Operation::Launch { kernel, blocks, buffers, scalars } => {
                let signature = signatures[&kernel.key()].as_ref()?;
                let parts = Vec::from_iter(buffers.iter().map(|part| self.digest_of_part(part)));
                let digest = digest_of((signature.digest, blocks, parts, scalars));
                for (index, part) in buffers.iter().enumerate() {
                    if signature.may_write(index) {
                        self.written.insert(part.buffer, digest_of((digest, index)));
                    }
                }
                Some(digest)
            }
        }
    }
}

/// Each once, in the order of their first launches.
fn kernels_of<'a>(
    operations: impl IntoIterator<Item = &'a Operation>,
) -> Vec<(StableHash, &'a Launch)> {
    let (mut seen, mut kernels) = (HashSet::new(), Vec::new());
    for operation in operations {
        if let Operation::Launch { kernel, .. } = operation
            && seen.insert(kernel.key())
        {
            kernels.push((kernel.key(), kernel));
        }
    }
    kernels
}

fn text(digest: Digest) -> String {
    hex::encode(&digest[..16])
}
