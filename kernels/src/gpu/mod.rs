//! One cubecl runtime that forwards to HIP, CUDA or Vulkan.
//!
//! Code that is generic over the runtime is instantiated once rather than three times, and the
//! runner gets one place to see every launch: to find a case's kernels without running them, and
//! to turn a back end's panic into an error.

mod forward;
pub(crate) mod memory;
mod recorder;
mod repeatable;
mod server;
mod signature;
mod task;

use std::{
    any::Any,
    sync::{
        Mutex,
        atomic::{AtomicU16, AtomicUsize, Ordering},
    },
    time::Instant,
};

use cubecl::{
    device::DeviceId,
    ir::{DeviceProperties, TargetProperties},
    prelude::*,
    zspace::{Shape, Strides},
};

pub(crate) use forward::{Forward, Lower, Source};
pub(crate) use recorder::{Launch, Operation, Part, Recorder};
pub(crate) use server::Backing;
pub(crate) use signature::{Digest, Signature, digest_of};
pub(crate) use task::Native;

/// The runtime of every benchmark. Open a [`Client`] with [`Device`](crate::device::Device).
#[derive(Debug, Clone)]
pub struct Gpu;

pub type Client = ComputeClient<Gpu>;

/// What the server tells its clients.
#[derive(Debug, Default)]
pub struct Info {
    name: &'static str,
    /// The host's clock before and after each [`Native`] kernel was handed to the driver.
    pub(crate) native_launches: Mutex<Vec<(Instant, Instant)>>,
    /// How many kernels the back end had to compile itself, on their first launch.
    pub(crate) compiled_on_launch: AtomicUsize,
}

/// Tells one open client from another.
#[derive(Debug, Clone, Default)]
pub struct Slot(u16);

impl cubecl::device::Device for Slot {
    fn from_id(id: DeviceId) -> Self {
        Slot(id.index_id)
    }

    fn to_id(&self) -> DeviceId {
        // cubecl gives each id a thread, so this type must be none that its own runtimes use.
        DeviceId::new(u16::MAX, self.0)
    }
}

/// A client of whatever `open` returns. `open` runs on the thread that will serve the client,
/// because HIP's current device belongs to a thread.
pub(crate) fn connect(
    name: &'static str,
    properties: DeviceProperties,
    open: impl FnOnce() -> Box<dyn Backing> + Send + 'static,
) -> Client {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let server = server::Server::new(Info { name, ..Info::default() }, properties, Box::new(open));
    Client::init(&Slot(NEXT.fetch_add(1, Ordering::Relaxed)), server)
}

/// Waits for all queued work, and returns the first error that it met.
pub fn wait(client: &Client) -> anyhow::Result<()> {
    Ok(cubecl::future::block_on(client.sync())?)
}

pub(crate) fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic without a message")
}

impl Runtime for Gpu {
    type Compiler = task::Deferred;
    type Server = server::Server;
    type Device = Slot;

    fn client(slot: &Slot) -> Client {
        Client::load(slot)
    }

    /// `hip`, `cuda` or `vulkan`.
    fn name(client: &Client) -> &'static str {
        client.info().name
    }

    fn require_array_lengths() -> bool {
        true
    }

    /// What every back end allows. A client's properties give its device's own limit.
    fn max_cube_count() -> (u32, u32, u32) {
        cubecl::wgpu::WgpuRuntime::max_cube_count()
    }

    fn can_read_tensor(shape: &Shape, strides: &Strides) -> bool {
        cubecl::wgpu::WgpuRuntime::can_read_tensor(shape, strides)
    }

    fn target_properties() -> TargetProperties {
        TargetProperties::default()
    }

    fn enumerate_devices(_: u16, _: &std::sync::Arc<Info>) -> Vec<DeviceId> {
        Vec::new()
    }
}
