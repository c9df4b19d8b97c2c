//! The primfleet agent: builds suites and measures them on a node's devices.
