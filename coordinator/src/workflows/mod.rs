//! What is made of runs. Each workflow is a struct that holds [`Runs`](crate::engine::Runs), and sees
//! nothing else of the engine.

pub mod bisect;
pub mod gate;
pub mod history;
pub mod import;
pub mod nightly;
mod outcome;
pub mod results;
pub mod tune;
