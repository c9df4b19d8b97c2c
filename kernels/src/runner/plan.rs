//! Finding cases' kernels without running them, and compiling them a little ahead of need.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use cubecl::{hash::StableHash, ir::DeviceProperties};
use rayon::prelude::*;

use super::{
    Job,
    outcome::{Failure, guarded},
    timer::{Order, Timer},
};
use crate::{
    compile::Compiler,
    device::Device,
    family::{Input, Reused, Setup},
    gpu::{Launch, Recorder, memory},
};

/// The size at which cases are prepared only to see what they launch.
pub const PLANNING_SIZE: u64 = 64 << 10;
/// How many kernels each core compiles at a stretch: enough to keep them all busy, yet few enough
/// that results keep coming, as an agent's time limit for a case requires.
const KERNELS_PER_CORE: usize = 12;

/// Which kernels the runner itself and each job launch.
#[derive(Default)]
pub struct Plan {
    pub kernels: HashMap<StableHash, Launch>,
    pub runner: Vec<StableHash>,
    /// The one among the runner's that measures the copy bandwidth.
    pub copy: StableHash,
    /// Empty for a job that was not planned.
    pub jobs: Vec<Vec<StableHash>>,
    failures: HashMap<StableHash, Failure>,
}

impl Plan {
    /// Plans the jobs that `wanted` picks. A job that fails here fails again when it is run.
    pub fn new(
        device: &Device,
        properties: &DeviceProperties,
        jobs: &[Job],
        wanted: impl Fn(&Job) -> bool,
    ) -> Result<Self> {
        let recorder = Recorder::new(device.backend.name(), properties.clone());
        let (client, reused) = (&recorder.client, &Reused::new(1 << 30));
        let mut plan = Plan::default();

        let (first, second) =
            (client.empty(memory::COPY_TILE_BYTES), client.empty(memory::COPY_TILE_BYTES));
        memory::copy(client, &first, &second);
        plan.copy = plan.add(recorder.launches()?)[0];
        memory::repeat(client, &first, &second);
        memory::checksums(client, &[&first])?;
        Timer::new(client, device, false).queue(Order::ONE, &|| Ok(()))?;
        plan.runner = plan.add(recorder.launches()?);
        plan.runner.push(plan.copy);

        for job in jobs {
            if wanted(job) {
                for input in [Input::Random, Input::Timed] {
                    let (size, seed) = (job.size.min(PLANNING_SIZE), job.seed);
                    let setup = Setup { client, size, seed, input, config: &job.config, reused };
                    let _ = guarded(|| job.case.prepare(&setup)?.launch(client));
                }
                let keys = plan.add(recorder.launches()?);
                plan.jobs.push(keys);
            } else {
                plan.jobs.push(Vec::new());
            }
        }
        Ok(plan)
    }

    fn add(&mut self, launches: Vec<Launch>) -> Vec<StableHash> {
        let mut keys: Vec<_> = launches.iter().map(Launch::key).collect();
        self.kernels.extend(keys.iter().copied().zip(launches));
        keys.sort_unstable();
        keys.dedup();
        keys
    }

    /// Makes sure that the cache holds the runner's kernels and those of job `index`, if there is
    /// one. If any is missing, those of the next jobs are compiled beside it.
    pub fn compile(&mut self, compiler: &Compiler, index: usize) -> Result<(), Failure> {
        let needed = || self.runner.iter().chain(self.jobs.get(index).into_iter().flatten());
        let missing = |key: &&StableHash| !self.failures.contains_key(key) && !compiler.has(**key);
        let count = needed().filter(missing).count();
        if count > 0 {
            let mut seen = HashSet::new();
            let ahead = needed().chain(self.jobs.iter().skip(index).flatten());
            let keys: Vec<_> = (ahead.filter(|key| seen.insert(*key)).filter(missing))
                .take(count.max(KERNELS_PER_CORE * rayon::current_num_threads()))
                .collect();
            let failures: Vec<_> = (keys.into_iter().par_bridge())
                .filter_map(|key| {
                    Some((*key, guarded(|| compiler.compile(&self.kernels[key])).err()?.into()))
                })
                .collect();
            self.failures.extend(failures);
        }
        needed().find_map(|key| self.failures.get(key)).cloned().map_or(Ok(()), Err)
    }
}
