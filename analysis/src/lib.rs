//! Verdicts, history and reports from primfleet's measurements.

pub mod model;
