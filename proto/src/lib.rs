//! The gRPC services of primfleet and the native runner's protocol.

#[cfg(feature = "grpc")]
pub mod connection;
mod convert;
pub mod limits;
pub mod runner;
mod status;

#[allow(clippy::large_enum_variant)]
mod v1 {
    include!(concat!(env!("OUT_DIR"), "/primfleet.v1.rs"));
}
pub use convert::Wire;
pub use primfleet_model::{Side, Status};
pub use v1::*;

/// What the coordinator's database holds.
#[allow(clippy::large_enum_variant)]
pub mod journal {
    pub use primfleet_model::Origin;
    include!(concat!(env!("OUT_DIR"), "/primfleet.journal.rs"));
}

/// The encoded `FileDescriptorSet` of every service, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
