//! The service behind `coordinator bisect`.

use std::sync::Arc;

use primfleet_proto::{BisectRequest, Bisection, BisectionRequest, bisections_server::Bisections};
use tonic::Request;

use super::{Answer, answer};
use crate::coordinator::Coordinator;

pub struct BisectionsService(pub Arc<Coordinator>);

#[tonic::async_trait]
impl Bisections for BisectionsService {
    async fn start_bisection(&self, request: Request<BisectRequest>) -> Answer<Bisection> {
        let coordinator = self.0.clone();
        // A task, so that a client that goes away cannot leave a bisection stored but not running.
        let started = tokio::spawn(async move {
            let status = coordinator.start_bisection(request.into_inner()).await?;
            let id = status.bisection;
            tokio::spawn(async move { coordinator.bisect(id).await });
            Ok(status)
        });
        answer(started.await.unwrap_or_else(|panic| Err(panic.into())))
    }

    async fn get_bisection(&self, request: Request<BisectionRequest>) -> Answer<Bisection> {
        let id = request.get_ref().bisection;
        answer(self.0.dispatcher.call(move |core| Ok(core.store().bisection(id)?.status)).await)
    }
}
