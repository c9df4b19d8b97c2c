//! The gRPC services of primfleet and the native runner's protocol.

pub mod limits;
pub mod runner;
mod status;

#[allow(clippy::large_enum_variant)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/primfleet.v1.rs"));
}
pub use generated::*;

/// The encoded `FileDescriptorSet` of every service, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
