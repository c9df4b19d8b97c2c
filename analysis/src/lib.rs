//! Verdicts, history and reports from primfleet's measurements.

pub mod model;

mod analysis;
mod verdict;

pub use analysis::Analysis;
pub use verdict::{Verdict, VerdictRow};
