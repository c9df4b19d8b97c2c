//! The node's side of primfleet: finds devices, leases work from a coordinator, builds suites,
//! supervises invocations and watches the devices' health.

mod cli;
mod devices;
mod environment;
mod health;
mod launcher;
mod link;
pub mod logging;
mod options;
mod process;
mod sandbox;
mod session;
mod store;
mod toolchain;
mod work;

pub use cli::main;
pub use options::{HealthPolicy, Options};
pub use primfleet_proto::connection::{Bearer, Connection, Endpoint};
pub use session::run;
