//! The service that people and their programs call.

use anyhow::Result;
use primfleet_analysis::files::RUN_FILES;
use primfleet_model::{FailOn, Measure, Origin, Waiver, checked_archs};
use primfleet_proto::{
    DeviceList, FetchArtifactsRequest, FileChunk, ImportRequest, ImportResponse,
    ListDevicesRequest, ListRunsRequest, LogList, LogPart, ReadLogsRequest, RunList, RunRequest,
    RunStatus, SetDeviceRequest, SubmitRequest, Wire, runs_server,
};
use tonic::Request;

use super::{Answer, Sink, Streamed, answer, answer_with, scope, stream};
use crate::{
    api::access::Caller,
    engine::{Runs, run_id},
    error::RequestError,
    workflows::{
        gate::{Submission, Submitter},
        import::Importer,
    },
};

const DEFAULT_LISTED: u32 = 20;
const MOST_LISTED: u32 = 1000;

pub struct RunsService(pub Runs);

#[tonic::async_trait]
impl runs_server::Runs for RunsService {
    async fn submit(&self, request: Request<SubmitRequest>) -> Answer<RunStatus> {
        let submitted = async { Submitter(self.0.clone()).submit(submission(request)?).await };
        answer_with(submitted.await)
    }

    async fn cancel(&self, request: Request<RunRequest>) -> Answer<RunStatus> {
        let cancelled = async {
            let run = run_id(&request.get_ref().run)?;
            self.0.cancel(run).await?;
            self.0.status(run).await
        };
        answer_with(cancelled.await)
    }

    async fn import(&self, request: Request<ImportRequest>) -> Answer<ImportResponse> {
        answer(Importer(self.0.clone()).import(request.into_inner()).await)
    }

    async fn set_device(&self, request: Request<SetDeviceRequest>) -> Answer<DeviceList> {
        let SetDeviceRequest { name, drain, reason } = request.into_inner();
        let changed =
            self.0.fleet().set_drained(name, drain.then(|| format!("{reason:.500}"))).await;
        answer(changed.map(|devices| DeviceList { devices: devices.into_wire() }))
    }

    async fn get_run(&self, request: Request<RunRequest>) -> Answer<RunStatus> {
        let status = async {
            let run = run_id(&request.get_ref().run)?;
            self.0.check_report(run)?;
            if request.get_ref().attend {
                // It fails only with a transaction, as on a full disk, and that renews every run's term.
                let _ = self.0.attend(run).await;
            }
            self.0.status(run).await
        };
        answer_with(status.await)
    }

    async fn list_runs(&self, request: Request<ListRunsRequest>) -> Answer<RunList> {
        let limit = match request.get_ref().limit {
            0 => DEFAULT_LISTED,
            limit => limit.min(MOST_LISTED),
        };
        answer(self.0.statuses(limit).await.map(|runs| RunList { runs: runs.into_wire() }))
    }

    async fn list_devices(&self, _: Request<ListDevicesRequest>) -> Answer<DeviceList> {
        let devices = self.0.fleet().devices().await;
        answer(devices.map(|devices| DeviceList { devices: devices.into_wire() }))
    }

    async fn read_logs(&self, request: Request<ReadLogsRequest>) -> Answer<LogList> {
        let ReadLogsRequest { run, offsets } = request.into_inner();
        let read = async {
            let parts = self.0.logs(run_id(&run)?, offsets).await?.into_iter();
            let parts = parts.map(|it| LogPart {
                log: it.log,
                arch: it.arch,
                side: it.side,
                data: it.data,
            });
            Ok(LogList { parts: parts.collect() })
        };
        answer(read.await)
    }

    type FetchReportStream = Streamed<FileChunk>;

    async fn fetch_report(&self, request: Request<RunRequest>) -> Answer<Streamed<FileChunk>> {
        stream(|sink| send_report(self.0.clone(), request.into_inner(), sink))
    }

    type FetchArtifactsStream = Streamed<FileChunk>;

    async fn fetch_artifacts(
        &self,
        request: Request<FetchArtifactsRequest>,
    ) -> Answer<Streamed<FileChunk>> {
        stream(|sink| send_artifacts(self.0.clone(), request.into_inner(), sink))
    }
}

fn submission(request: Request<SubmitRequest>) -> Result<Submission> {
    let (caller, request) = (Caller::of(&request), request.into_inner());
    let signed =
        |waiver: Waiver| Waiver { by: caller.name(&waiver.by), commits: Vec::new(), ..waiver };
    let fail_on = request.fail_on.iter().map(|name| {
        name.parse::<FailOn>().map_err(|_| {
            RequestError::BadInput(format!(
                "a run can fail on removed or inconclusive, not `{name:.80}`"
            ))
        })
    });
    let measure = match request.measure.as_str() {
        "" => None,
        name => Some(name.parse::<Measure>().map_err(|_| {
            RequestError::BadInput(format!("a run measures changed or all, not `{name:.80}`"))
        })?),
    };
    Ok(Submission {
        origin: match (request.check, request.working_tree) {
            (true, _) => Origin::Check,
            (_, true) => Origin::Try,
            _ => Origin::Submit,
        },
        measure,
        budget_ms: request.budget_ms,
        rebuild: request.rebuild,
        waivers: request.waivers.iter().cloned().map(Wire::from_wire).map(signed).collect(),
        fail_on: fail_on.collect::<Result<_, _>>()?,
        supersede_key: request.supersede.clone(),
        cancel_if_unattended: request.cancel_if_unattended,
        scope: scope(request),
    })
}

async fn send_report(runs: Runs, request: RunRequest, sink: Sink<FileChunk>) -> Result<()> {
    let folder = runs.report_folder(run_id(&request.run)?).await?;
    let is_wanted =
        |name: &&str| request.files.is_empty() || request.files.iter().any(|it| it == name);
    let names: Vec<&str> = RUN_FILES.into_iter().filter(is_wanted).collect();
    for name in names {
        if folder.join(name).exists() {
            let file = tokio::fs::File::open(folder.join(name)).await?;
            sink.copy(file, |data| Ok(FileChunk { name: name.into(), data })).await?;
        }
    }
    Ok(())
}

async fn send_artifacts(
    runs: Runs,
    request: FetchArtifactsRequest,
    sink: Sink<FileChunk>,
) -> Result<()> {
    let archs = checked_archs(&request.archs).map_err(RequestError::BadInput)?;
    for ((arch, side), path) in runs.artifacts(run_id(&request.run)?, &archs).await? {
        let (name, file) = (format!("{arch}/{}", side.name()), tokio::fs::File::open(path).await?);
        sink.copy(file, |data| Ok(FileChunk { name: name.clone(), data })).await?;
    }
    Ok(())
}
