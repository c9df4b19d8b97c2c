//! Suites, and each benchmark harness's command line and result format.

pub mod config;
mod harness;
pub mod results;
mod size;
mod text;

pub use harness::{Binary, Harness, HarnessError, Inputs, Launch, Listing, Progress};
pub use size::{SizeError, parse_size};
