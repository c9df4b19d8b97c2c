//! The node's side of primfleet: finds devices, leases work from a coordinator, builds suites,
//! supervises invocations and watches the devices' health.

mod cli;
mod devices;
mod endpoint;
mod environment;
mod health;
mod link;
pub mod logging;
mod options;
mod process;
mod session;
mod store;
mod toolchain;
mod work;

pub use cli::main;
pub use endpoint::{Bearer, Connection, Endpoint};
pub use options::{HealthPolicy, Options};
pub use session::run;
