//! What a benchmark family gives the runner: its [`Case`]s, each of which prepares a [`Workload`].

mod case;
mod config;
mod setup;
pub(crate) mod sums;
pub(crate) mod tiles;

use std::collections::BTreeMap;

use anyhow::Result;
use cubecl::server::Handle;

pub use crate::gpu::{Client, Gpu};
pub use case::Case;
pub use config::Config;
pub use setup::{Input, Reused, Setup, read, read_range, upload};

/// The byte that fills every output before a checked launch.
pub const POISON: u8 = 0xCD;

/// One case with its buffers on the device, ready to be launched any number of times.
pub trait Workload {
    /// Queues one call of the primitive. This is what is timed, so it must not read from or wait
    /// for the device, and every call must give the same outputs.
    fn launch(&self, client: &Client) -> Result<()>;

    /// The buffers that a launch writes.
    fn outputs(&self) -> Vec<Output>;

    /// Compares the outputs with the CPU reference, and fails with [`Wrong`] where they differ.
    /// What a launch must leave untouched still holds [`POISON`].
    fn check(&self, client: &Client) -> Result<()>;

    fn counts(&self) -> Counts;
}

/// A buffer that a launch writes. Its length is a multiple of 16 bytes, as [`Setup::empty`] makes it.
pub struct Output {
    pub handle: Handle,
    /// Whether every launch gives the same bits, padding included, so that a checksum can stand in
    /// for the reference.
    pub exact: bool,
}

/// What one launch does.
#[derive(Debug, Clone, Default)]
pub struct Counts {
    /// Items and bytes as rocPRIM counts them.
    pub items: u64,
    pub bytes: u64,
    /// Bytes really read and written in device memory.
    pub bytes_moved: u64,
    /// The code path, where it depends on the device.
    pub path: String,
    /// Anything else that a result should state, such as a tolerance or that tiles were sampled.
    pub details: BTreeMap<String, String>,
}

/// The error that makes a case `wrong`: where the output differs from the reference.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Wrong(pub String);

/// The error that makes a case `unsupported`: why this device cannot run it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unsupported(pub String);

impl Unsupported {
    pub(crate) fn threads(wanted: u32, most: u32) -> Self {
        Unsupported(format!("a block of {wanted} threads exceeds this device's {most}"))
    }

    pub(crate) fn shared(wanted: usize, most: usize) -> Self {
        Unsupported(format!("{wanted} bytes of shared memory exceed this device's {most}"))
    }
}
