//! The `agent` binary against a stand-in coordinator.

mod builds;
mod coordinator;
mod disk;
mod failures;
mod google_benchmark;
mod health;
mod life;
mod limits;
mod rig;
mod sandbox;
mod shards;
