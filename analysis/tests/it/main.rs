//! Tests of the crate through its public interface.

mod browser;
mod history;
mod history_files;
mod parquet;
mod reports;
mod rule;
mod showcase;
mod simulation;
#[path = "../support/synthetic.rs"]
mod synthetic;
mod verdicts;
