//! GPU primitives in cubecl, and the runner that verifies and times them.

pub mod cli;
mod compile;
pub mod device;
pub mod families;
pub mod family;
pub mod gpu;
pub mod inputs;
pub mod runner;
pub mod testing;

pub mod element;
pub mod exchange;
pub mod operator;
pub mod warp;
