//! A run with its verdicts: what every report is made from.

use crate::{VerdictRow, model::RunData};

#[derive(Clone, Debug, PartialEq)]
pub struct Analysis {
    pub data: RunData,
    /// One for each of `data.cases`, in the same order.
    pub verdicts: Vec<VerdictRow>,
}
