//! Tests of the crate through its public interface.

mod parquet;
mod rule;
mod simulation;
mod verdicts;
