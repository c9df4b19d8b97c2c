//! Suites, and each benchmark harness's command line and result format.

mod cause;
pub mod config;
mod csv_table;
mod harness;
pub mod results;
mod size;
mod text;

pub use cause::{cause_of_death, log_excerpt};
pub use csv_table::{CsvRow, CsvTable};
pub use harness::{Binary, Harness, HarnessError, Inputs, Launch, Listing, Probe, Progress};
pub use results::google_name::without_run_options;
pub use size::{SizeError, parse_size};
