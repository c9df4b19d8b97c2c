//! The `coordinator` and `agent` binaries, used as their users use them.

mod faults;
mod fleet;
mod harnesses;
mod result_files;
mod slurm;
mod submit;
mod support;
mod tune;
