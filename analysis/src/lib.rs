//! Verdicts, history and reports from primfleet's measurements.

pub mod files;
pub mod history;
pub mod model;
pub mod report;

mod analysis;
mod error;
mod frame;
mod judge;
mod logs;
mod measurement;
mod page;
mod parquet;
mod unpaired;

pub use analysis::Analysis;
pub use error::Error;
pub use logs::{BrokenCase, FailureLog, FailureLogs};
#[doc(hidden)]
pub use page::STYLE;
pub use parquet::{FORMAT_VERSION, SampleFile};
pub use primfleet_model::{Verdict, VerdictRow};
pub use unpaired::unpaired;

/// The rule lives in `primfleet-model`.
pub mod rule {
    pub use primfleet_model::rule::{Timing as Finding, *};
}
