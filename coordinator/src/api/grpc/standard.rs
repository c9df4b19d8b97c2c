//! gRPC's own health and reflection services.

use std::time::Duration;

use anyhow::Result;
use tonic::service::Routes;
use tonic_health::{ServingStatus, server::HealthReporter};

use crate::engine::Runs;

const PROBE_INTERVAL: Duration = Duration::from_secs(2);
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

/// Adds the services, and returns the task that keeps the health up to date.
pub fn with_standard(
    routes: Routes,
    runs: &Runs,
) -> Result<(Routes, impl Future<Output = ()> + use<>)> {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(primfleet_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let (reporter, health) = tonic_health::server::health_reporter();
    let routes = routes
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?);
    Ok((routes, watch_health(runs.clone(), reporter)))
}

async fn watch_health(runs: Runs, reporter: HealthReporter) {
    let mut told = ServingStatus::Serving;
    loop {
        tokio::time::sleep(PROBE_INTERVAL).await;
        let healthy = tokio::time::timeout(PROBE_TIMEOUT, runs.is_healthy()).await.unwrap_or(false);
        let status = if healthy { ServingStatus::Serving } else { ServingStatus::NotServing };
        if status != told {
            tracing::warn!(healthy, "health changed");
            reporter.set_service_status("", status).await;
            told = status;
        }
    }
}
