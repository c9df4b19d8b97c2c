//! The scheduler, driven by stand-in agents in simulated time.

mod blame;
mod gate;
pub mod rig;
mod rules;
mod simulation;
