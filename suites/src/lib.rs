//! Suites, and each benchmark harness's command line and result format.
