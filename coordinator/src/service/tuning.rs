//! The service behind `coordinator tune`.

use std::sync::Arc;

use primfleet_proto::{
    TuneEvent, TuneRequest,
    tune_event::Event,
    tuning_server::{Tuning, TuningServer},
};
use tonic::Request;

use super::{Answer, Streamed, stream};
use crate::coordinator::Coordinator;

pub struct TuningService(Arc<Coordinator>);

pub fn server(coordinator: Arc<Coordinator>) -> TuningServer<TuningService> {
    TuningServer::new(TuningService(coordinator))
}

#[tonic::async_trait]
impl Tuning for TuningService {
    type TuneStream = Streamed<TuneEvent>;

    async fn tune(&self, request: Request<TuneRequest>) -> Answer<Streamed<TuneEvent>> {
        let coordinator = self.0.clone();
        stream(|sink| async move {
            let report = coordinator.tune(request.into_inner(), &sink).await?;
            sink.send(TuneEvent { event: Some(Event::Report(report)) }).await
        })
    }
}
