//! Verifying and timing cases.

mod tuning;
pub(crate) mod verify;

pub use tuning::Tuning;
