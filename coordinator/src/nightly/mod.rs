//! Nightly runs.
#![allow(dead_code)]

mod findings;
mod store;
