//! The primfleet coordinator: plans, schedules, stores and serves runs.
//!
//! Each of these modules uses only those after it: `cli`, `api`, `slurm`, `workflows`, `engine`,
//! `error`.
//!
//! The `coordinator` binary and its gRPC services are the interface. This library exists for the
//! binary and the benchmarks, and is not an API to build on.

mod api;
mod cli;
mod engine;
mod error;
mod slurm;
mod workflows;

pub use cli::main;
#[doc(hidden)]
pub use engine::{Assembly, scheduler};
