//! The service behind `coordinator bisect`.

use primfleet_proto::{BisectRequest, Bisection, BisectionRequest, bisections_server::Bisections};
use tonic::Request;

use super::{Answer, answer_with, scope};
use crate::workflows::bisect::Bisector;

#[tonic::async_trait]
impl Bisections for Bisector {
    async fn start_bisection(&self, request: Request<BisectRequest>) -> Answer<Bisection> {
        let (bisector, BisectRequest { ends, budget }) = (self.clone(), request.into_inner());
        // A task, so that a client that goes away cannot leave a bisection stored but not running.
        let started = tokio::spawn(async move {
            let status = bisector.start(scope(ends.unwrap_or_default()), budget).await?;
            let id = status.bisection;
            tokio::spawn(async move { bisector.bisect(id).await });
            Ok(status)
        });
        answer_with(started.await.unwrap_or_else(|panic| Err(panic.into())))
    }

    async fn get_bisection(&self, request: Request<BisectionRequest>) -> Answer<Bisection> {
        answer_with(self.status(request.get_ref().bisection).await)
    }
}
