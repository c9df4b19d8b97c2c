//! gRPC, the web page, the metrics and access: where messages and requests meet the model.

pub mod access;
pub mod grpc;
mod metrics;
pub mod server;
mod web;
