//! An open device, with the kernel cache behind it.

use std::sync::Arc;

use anyhow::Result;
use cubecl::{
    config::{CubeClRuntimeConfig, RuntimeConfig, cache::CacheConfig},
    stream_id::StreamId,
};
use tempfile::TempDir;

use super::{Job, folders::Folders, plan::Plan};
use crate::{
    compile::Compiler,
    device::{Device, Survey},
    family::Client,
};

pub struct Station {
    pub client: Client,
    /// Absent on Vulkan, where cubecl compiles and caches each kernel at its first launch.
    pub compiler: Option<Compiler>,
    pub plan: Plan,
    _index: Option<TempDir>,
}

impl Station {
    /// Opens `device` for `jobs`. Those whose kernels are known to be in the cache are planned only
    /// if `plan_all` is set.
    pub fn open(device: &Device, folders: &Folders, jobs: &[Job], plan_all: bool) -> Result<Self> {
        configure_cubecl(None);
        let Survey { properties, lower } = device.survey()?;
        let (mut compiler, mut plan, mut index) = (None, Plan::default(), None);
        if let Some(lower) = lower {
            let hardware = properties.hardware.clone();
            let compiler = compiler.insert(Compiler::new(device, hardware, lower, folders)?);
            let wanted = |job: &Job| plan_all || !compiler.is_marked(&job.kernels_key());
            plan = Plan::new(device, &properties, jobs, wanted)?;
            let index = index.insert(TempDir::with_prefix_in("index-", &folders.binary)?);
            compiler.write_index(index.path(), plan.kernels.keys().copied())?;
        }
        let cache = index.as_ref().map_or(&*folders.binary, TempDir::path);
        configure_cubecl(Some(CacheConfig::File(cache.to_owned())));
        let mut client = device.connect(properties);
        // cubecl gives each thread a stream with memory pools of its own; checks read from many.
        // SAFETY: work on one stream is ordered, whichever thread queues it.
        unsafe { client.set_stream(StreamId::current()) };
        Ok(Station { client, compiler, plan, _index: index })
    }

    /// Uses an open client as it is, with no cache.
    #[cfg(test)]
    pub fn plain(client: Client) -> Self {
        Station { client, compiler: None, plan: Plan::default(), _index: None }
    }

    /// Compiles what job `index` needs. With no `job`, that is only the runner's own kernels.
    pub fn compile(&mut self, index: usize, job: Option<&Job>) -> Result<()> {
        let Some(compiler) = &self.compiler else { return Ok(()) };
        self.plan.compile(compiler, index)?;
        match job {
            Some(job) if !self.plan.jobs[index].is_empty() => compiler.mark(&job.kernels_key()),
            _ => Ok(()),
        }
    }
}

/// Sets what the next server reads. A `cubecl.toml` near the working folder must not change how
/// kernels are compiled or timed, so all else is the default.
fn configure_cubecl(cache: Option<CacheConfig>) {
    let mut config = CubeClRuntimeConfig::default();
    config.compilation.cache = cache;
    *CubeClRuntimeConfig::storage().lock() = Some(Arc::new(config));
}
