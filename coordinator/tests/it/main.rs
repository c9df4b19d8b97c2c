//! The `coordinator` and `agent` binaries, used as their users use them.

mod access;
mod bisect;
mod faults;
mod fleet;
mod gate;
mod harnesses;
mod history;
mod inputs;
mod nightly;
mod operations;
mod result_files;
mod slurm;
mod submit;
mod support;
mod tune;
mod web;
