//! The scheduler, driven by stand-in agents in simulated time.

mod rig;
mod rules;
mod simulation;
