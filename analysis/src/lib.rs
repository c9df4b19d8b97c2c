//! Verdicts, history and reports from primfleet's measurements.

pub mod model;
pub mod rule;
#[doc(hidden)]
pub mod synthetic;

mod analysis;
mod error;
mod judge;
mod parquet;
mod table;
mod text;
mod unpaired;
mod verdict;

pub use analysis::Analysis;
pub use error::Error;
pub use parquet::FORMAT_VERSION;
pub use unpaired::unpaired;
pub use verdict::{Verdict, VerdictRow};
