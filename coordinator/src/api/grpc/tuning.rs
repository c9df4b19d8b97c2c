//! The service behind `coordinator tune`.

use primfleet_proto::{TuneEvent, TuneRequest, Wire, tune_event::Event, tuning_server::Tuning};
use tokio::sync::mpsc;
use tonic::Request;

use super::{Answer, Streamed, scope, stream};
use crate::workflows::tune::Tuner;

#[tonic::async_trait]
impl Tuning for Tuner {
    type TuneStream = Streamed<TuneEvent>;

    async fn tune(&self, request: Request<TuneRequest>) -> Answer<Streamed<TuneEvent>> {
        let (tuner, request) = (self.clone(), request.into_inner());
        stream(|sink| async move {
            let (stages, mut started) = mpsc::channel(1);
            let scope = scope(request.scope.unwrap_or_default());
            let tuning = tuner.run(scope, request.exhaustive_rounds, stages);
            // When the client goes, this ends and drops `started`, which stops the tuning.
            let announcing = async {
                let announce = async {
                    while let Some(stage) = started.recv().await {
                        sink.send(TuneEvent { event: Some(Event::Stage(stage.into_wire())) })
                            .await?;
                    }
                    anyhow::Ok(())
                };
                tokio::select! { _ = announce => {}, () = sink.closed() => {} }
                drop(started);
            };
            let (report, ()) = tokio::join!(tuning, announcing);
            sink.send(TuneEvent { event: Some(Event::Report(report?.into_wire())) }).await
        })
    }
}
