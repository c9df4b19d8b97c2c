//! The primfleet coordinator: plans, schedules, stores and serves runs.
//!
//! The `coordinator` binary and its gRPC services are the interface. This library exists for the
//! binary and the benchmarks, and is not an API to build on.

mod access;
mod artifacts;
mod bisect;
mod cli;
mod coordinator;
mod dispatcher;
mod failures;
mod finish;
mod git;
mod history;
mod metrics;
mod nightly;
mod refusal;
mod results;
mod scheduler;
mod server;
mod service;
mod slurm;
mod store;
mod submission;
mod tune;
mod web;

pub use cli::main;
