//! A device that runs nothing, and notes what it was asked to do.

use std::{
    fmt::Debug,
    sync::{Arc, Mutex},
};

use anyhow::Result;
use cubecl::{
    MemoryAllocationMode, bytes::Bytes, hash::StableHash, ir::DeviceProperties, prelude::*,
    profile::ProfileDuration, server::*, stream_id::StreamId,
};
use cubecl_runtime::memory_management::ManagedMemoryHandle;
use sha2::{Digest, Sha256};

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

/// The bytes of a buffer that an operation names.
pub struct Part {
    /// No two buffers of a process have the same.
    pub buffer: u64,
    pub buffer_bytes: u64,
    pub start: u64,
    pub bytes: u64,
}

impl Part {
    fn of(binding: &Binding) -> Part {
        Part {
            buffer: buffer_id(&binding.memory),
            buffer_bytes: binding.size,
            start: binding.offset_start.unwrap_or(0),
            bytes: binding.size_in_used(),
        }
    }
}

/// cubecl shows a buffer's id only in its `Debug` text, as `ManagedMemoryId { value: 7 }`.
fn buffer_id(memory: &impl Debug) -> u64 {
    let text = format!("{memory:?}");
    let digits = text.split_once("value: ").and_then(|(_, rest)| rest.split(' ').next());
    digits.and_then(|digits| digits.parse().ok()).expect("cubecl's version is pinned")
}

pub enum Operation {
    Write {
        to: Part,
        contents: [u8; 32],
    },
    /// What is read here is zeros, so whatever the host does next may differ on a real device.
    Read,
    Launch {
        kernel: Launch,
        /// Absent if they are read from a buffer, which is then the last of `buffers`.
        blocks: Option<(u32, u32, u32)>,
        buffers: Vec<Part>,
        /// Its scalars, and its arrays' lengths.
        scalars: Vec<u64>,
    },
}

pub struct Recorder {
    pub client: Client,
    log: Log,
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<Operation>>>);

impl Log {
    fn push(&self, operation: Operation) {
        self.0.lock().unwrap().push(operation);
    }
}

impl Recorder {
    /// Stands in for the device with these properties.
    pub fn new(name: &'static str, properties: DeviceProperties) -> Self {
        let log = Log::default();
        let backing = log.clone();
        Recorder { client: connect(name, properties, || Box::new(backing)), log }
    }

    /// Everything since the last call of this or of [`Self::launches`].
    pub fn operations(&self) -> Result<Vec<Operation>> {
        wait(&self.client)?;
        Ok(std::mem::take(&mut *self.log.0.lock().unwrap()))
    }

    pub fn launches(&self) -> Result<Vec<Launch>> {
        let launch = |operation| match operation {
            Operation::Launch { kernel, .. } => Some(kernel),
            _ => None,
        };
        Ok(self.operations()?.into_iter().filter_map(launch).collect())
    }
}

impl Backing for Log {
    fn allocate(&mut self, _: ManagedMemoryHandle, _: u64, _: StreamId) {}
    fn release_unused(&mut self, _: StreamId) {}
    fn allocation_mode(&mut self, _: MemoryAllocationMode, _: StreamId) {}

    fn write(&mut self, copies: Vec<(CopyDescriptor, Bytes)>, _: StreamId) {
        for (copy, bytes) in copies {
            let contents = Sha256::digest(&*bytes).into();
            self.push(Operation::Write { to: Part::of(&copy.handle), contents });
        }
    }

    fn read(&mut self, copies: Vec<CopyDescriptor>, _: StreamId) -> Pending<Vec<Bytes>> {
        self.push(Operation::Read);
        let sizes = copies.into_iter().map(|copy| copy.handle.size_in_used() as usize);
        let zeros = sizes.map(|size| Bytes::from_bytes_vec(vec![0; size])).collect();
        Box::pin(async { Ok(zeros) })
    }

    unsafe fn launch(&mut self, task: Forwarded, arguments: Arguments, _: StreamId) {
        let Arguments { count, bindings, mode } = arguments;
        let mut buffers = Vec::from_iter(bindings.buffers.iter().map(Part::of));
        let blocks = match count {
            CubeCount::Static(x, y, z) => Some((x, y, z)),
            CubeCount::Dynamic(binding) => {
                buffers.push(Part::of(&binding));
                None
            }
        };
        let (kernel, scalars) = (Launch { task: task.0, mode }, bindings.info.data);
        self.push(Operation::Launch { kernel, blocks, buffers, scalars });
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
