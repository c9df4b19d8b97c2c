//! The `agent` binary against a stand-in coordinator.

mod builds;
mod coordinator;
mod health;
mod life;
mod rig;
mod shards;
