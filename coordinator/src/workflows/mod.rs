//! What is made of runs. Each workflow is a struct that holds [`Runs`](crate::engine::Runs), and sees
//! nothing else of the engine. `init`, `results` and `work_tree` run in the client, and hold none.

pub mod backfill;
pub mod bisect;
pub mod gate;
pub mod history;
pub mod import;
pub mod init;
pub mod nightly;
mod outcome;
pub mod results;
pub mod review;
pub mod storage;
pub mod tune;
pub mod work_tree;
