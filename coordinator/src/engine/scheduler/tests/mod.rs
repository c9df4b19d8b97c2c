//! The scheduler, driven by stand-in agents in simulated time.

pub mod rig;
mod rules;
mod simulation;
