//! The gRPC services of primfleet and the native runner's protocol.

pub mod limits;
pub mod runner;
mod status;

#[allow(clippy::large_enum_variant)]
mod v1 {
    include!(concat!(env!("OUT_DIR"), "/primfleet.v1.rs"));
}
pub use v1::*;

/// What the coordinator's database holds.
#[allow(clippy::large_enum_variant)]
pub mod journal {
    include!(concat!(env!("OUT_DIR"), "/primfleet.journal.rs"));
}

/// The encoded `FileDescriptorSet` of every service, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
