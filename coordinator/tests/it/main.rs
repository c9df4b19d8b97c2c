//! The `coordinator` and `agent` binaries, used as their users use them.

mod harnesses;
mod result_files;
mod faults;
mod slurm;
mod submit;
mod support;
