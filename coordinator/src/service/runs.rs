//! The service that people and their programs call.

use std::sync::Arc;

use anyhow::{Result, bail};
use primfleet_proto::{
    DeviceList, FileChunk, ImportRequest, ImportResponse, ListDevicesRequest, ListRunsRequest,
    RunList, RunRequest, RunStatus, SetDeviceRequest, SubmitRequest, runs_server::Runs,
};
use tonic::Request;

use super::{Answer, Sink, Streamed, answer, stream};
use crate::{
    coordinator::{Coordinator, run_id},
    refusal::Refusal,
};

/// The files of a finished run. `samples.parquet` is absent once it has been pruned.
pub const REPORT_FILES: [&str; 6] = [
    "verdicts.parquet",
    "results.parquet",
    "samples.parquet",
    "report.html",
    "summary.md",
    "junit.xml",
];

const DEFAULT_LISTED: u32 = 20;
const MOST_LISTED: u32 = 1000;

pub struct RunsService(pub Arc<Coordinator>);

#[tonic::async_trait]
impl Runs for RunsService {
    async fn submit(&self, request: Request<SubmitRequest>) -> Answer<RunStatus> {
        let submitted = async {
            let spec = self.0.spec(request.into_inner()).await?;
            self.0.status(self.0.dispatcher.call(|core| core.submit(spec)).await?).await
        };
        answer(submitted.await)
    }

    async fn cancel(&self, request: Request<RunRequest>) -> Answer<RunStatus> {
        let cancelled = async {
            let run = run_id(&request.get_ref().run)?;
            let cancel = self.0.dispatcher.call(move |core| {
                core.scheduler.cancel(run);
                Ok(())
            });
            cancel.await?;
            self.0.status(run).await
        };
        answer(cancelled.await)
    }

    async fn import(&self, request: Request<ImportRequest>) -> Answer<ImportResponse> {
        answer(self.0.clone().import(request.into_inner()).await)
    }

    async fn set_device(&self, request: Request<SetDeviceRequest>) -> Answer<DeviceList> {
        let SetDeviceRequest { name, drain, reason } = request.into_inner();
        let changed = self.0.dispatcher.call(move |core| {
            let ids = core.scheduler.set_drained(&name, drain.then_some(&format!("{reason:.500}")));
            if ids.is_empty() {
                bail!(Refusal::NotFound(format!(
                    "no device, agent or host is called `{name:.80}`"
                )));
            }
            let mut devices = core.scheduler.device_statuses();
            devices.retain(|status| ids.contains(&status.device));
            Ok(DeviceList { devices })
        });
        answer(changed.await)
    }

    async fn get_run(&self, request: Request<RunRequest>) -> Answer<RunStatus> {
        let status = async {
            let run = run_id(&request.get_ref().run)?;
            if let Some(cause) = self.0.report_failures.lock().expect("no holder panics").get(&run)
            {
                let message = format!(
                    "the results of run {run} are kept, but its report cannot be written yet: {cause}"
                );
                bail!(Refusal::NotNow(message));
            }
            self.0.status(run).await
        };
        answer(status.await)
    }

    async fn list_runs(&self, request: Request<ListRunsRequest>) -> Answer<RunList> {
        let limit = match request.get_ref().limit {
            0 => DEFAULT_LISTED,
            limit => limit.min(MOST_LISTED),
        };
        answer(self.0.statuses(limit).await.map(|runs| RunList { runs }))
    }

    async fn list_devices(&self, _: Request<ListDevicesRequest>) -> Answer<DeviceList> {
        answer(
            self.0
                .dispatcher
                .call(|core| Ok(DeviceList { devices: core.scheduler.device_statuses() }))
                .await,
        )
    }

    type FetchReportStream = Streamed<FileChunk>;

    async fn fetch_report(&self, request: Request<RunRequest>) -> Answer<Streamed<FileChunk>> {
        stream(|sink| send_report(self.0.clone(), request.into_inner().run, sink))
    }
}

async fn send_report(
    coordinator: Arc<Coordinator>,
    run: String,
    sink: Sink<FileChunk>,
) -> Result<()> {
    let folder = coordinator.run_folder(run_id(&run)?).await?;
    for name in REPORT_FILES.into_iter().filter(|name| folder.join(name).exists()) {
        let file = tokio::fs::File::open(folder.join(name)).await?;
        sink.copy(file, |data| Ok(FileChunk { name: name.into(), data })).await?;
    }
    Ok(())
}
