//! A device that runs nothing, and notes which kernels it was asked to run.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use cubecl::{
    MemoryAllocationMode, bytes::Bytes, hash::StableHash, ir::DeviceProperties, prelude::*,
    profile::ProfileDuration, server::*, stream_id::StreamId,
};
use cubecl_runtime::memory_management::ManagedMemoryHandle;

use super::{
    Backing, Client, connect,
    server::{Arguments, Pending, error},
    task::{Forwarded, Task},
    wait,
};

/// A kernel as it was launched.
pub struct Launch {
    pub task: Task,
    pub mode: ExecutionMode,
}

impl Launch {
    /// The key under which cubecl caches the kernel. It covers the kernel's name and compile-time
    /// arguments but not its body, so it identifies a kernel only within one binary.
    pub fn key(&self) -> StableHash {
        let mut id = self.task.id();
        id.mode(self.mode);
        id.stable_hash()
    }
}

pub struct Recorder {
    pub client: Client,
    launches: Launches,
}

#[derive(Clone, Default)]
struct Launches(Arc<Mutex<Vec<Launch>>>);

impl Recorder {
    /// Stands in for the device with these properties.
    pub fn new(name: &'static str, properties: DeviceProperties) -> Self {
        let launches = Launches::default();
        let backing = launches.clone();
        Recorder { client: connect(name, properties, || Box::new(backing)), launches }
    }

    /// The launches since the last call.
    pub fn take(&self) -> Result<Vec<Launch>> {
        wait(&self.client)?;
        Ok(std::mem::take(&mut *self.launches.0.lock().unwrap()))
    }
}

impl Backing for Launches {
    fn allocate(&mut self, _: ManagedMemoryHandle, _: u64, _: StreamId) {}
    fn release_unused(&mut self, _: StreamId) {}
    fn allocation_mode(&mut self, _: MemoryAllocationMode, _: StreamId) {}
    fn write(&mut self, _: Vec<(CopyDescriptor, Bytes)>, _: StreamId) {}

    fn read(&mut self, copies: Vec<CopyDescriptor>, _: StreamId) -> Pending<Vec<Bytes>> {
        let sizes = copies.into_iter().map(|copy| copy.handle.size_in_used() as usize);
        let zeros = sizes.map(|size| Bytes::from_bytes_vec(vec![0; size])).collect();
        Box::pin(async { Ok(zeros) })
    }

    unsafe fn launch(&mut self, task: Forwarded, arguments: Arguments, _: StreamId) {
        self.0.lock().unwrap().push(Launch { task: task.0, mode: arguments.mode });
    }

    fn sync(&mut self, _: StreamId) -> Pending<()> {
        Box::pin(async { Ok(()) })
    }

    fn flush(&mut self, _: StreamId) -> Result<(), ServerError> {
        Ok(())
    }

    fn start_profile(&mut self, _: StreamId) -> Result<ProfilingToken, ServerError> {
        Err(error("nothing runs here, so nothing can be timed"))
    }

    fn end_profile(
        &mut self,
        _: StreamId,
        _: ProfilingToken,
    ) -> Result<ProfileDuration, ProfileError> {
        Err(ProfileError::NotRegistered { backtrace: Default::default() })
    }
}
