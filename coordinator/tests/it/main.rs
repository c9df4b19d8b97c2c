//! The `coordinator` and `agent` binaries, used as their users use them.

mod access;
mod amd_nodes;
mod bisect;
mod builders;
mod commands;
mod compatibility;
mod faults;
mod first_verdict;
mod fleet;
mod gate;
mod harnesses;
mod history;
mod inner_loop;
mod inputs;
mod kernels;
#[path = "../../../suites/tests/support/made_up.rs"]
mod made_up;
mod measure;
mod monorepo;
mod morning;
mod nightly;
mod operations;
mod read_only;
mod real_runner;
mod references;
mod reload;
mod remotes;
mod result_files;
mod sandbox;
mod slurm;
mod structure;
mod submit;
mod support;
mod tune;
mod variants;
mod web;
