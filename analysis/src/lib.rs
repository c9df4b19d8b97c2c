//! Verdicts, history and reports from primfleet's measurements.

pub mod history;
pub mod model;
pub mod report;
pub mod rule;
#[doc(hidden)]
pub mod synthetic;

mod analysis;
mod error;
mod judge;
mod page;
mod parquet;
mod table;
mod text;
mod unpaired;
mod verdict;
mod words;

pub use analysis::Analysis;
pub use error::Error;
#[doc(hidden)]
pub use page::STYLE;
pub use parquet::FORMAT_VERSION;
pub use unpaired::unpaired;
pub use verdict::{Verdict, VerdictRow};
