//! The scheduler, its dispatcher, the store, artifacts and git.
//!
//! The rest of the coordinator reaches them through [`Runs`]. What concerns agents and their devices
//! is in [`Fleet`], which `Runs` hands out.

mod artifacts;
mod assembly;
mod backup;
mod build_logs;
mod configuration;
pub mod data_dir;
mod dispatcher;
mod finish;
mod fleet;
mod git;
pub mod grid;
mod kernels;
mod memory;
mod recovery;
mod reports;
mod runs;
pub mod scheduler;
mod state;
mod store;
mod submission;

pub use assembly::Assembly;
pub use backup::back_up;
pub use build_logs::LogPart;
pub use configuration::Configuration;
pub use dispatcher::Transaction;
pub use fleet::{Demand, Fleet};
pub use git::{Git, Repository, SourceChange};
pub use runs::{Runs, run_id};
pub use state::{Limits, ReportDelay};
pub use store::{Store, StoredBisection, StoredNight, StoredWaiver};
pub use submission::{SAME_COMMIT, Scope, absence_notes, compile_filter};

/// Unix time by the system's clock, which can be set. Schedules and records follow it; leases do not.
pub fn wall_clock() -> primfleet_model::Millis {
    chrono::Utc::now().timestamp_millis() as primfleet_model::Millis
}
