//! `coordinator agents`, `drain` and `restore`.

use anyhow::Result;
use clap::Args;
use primfleet_model::{DeviceStatus, ExitStatus};
use primfleet_proto::{DeviceList, ListDevicesRequest, SetDeviceRequest, Wire};

use super::{
    connect::{Location, Needs},
    options::Global,
    output::{show, table},
};

#[derive(Args)]
pub struct List {
    #[command(flatten)]
    location: Location,
}

impl List {
    pub(super) async fn run(self, global: &Global) -> Result<ExitStatus> {
        let session = self.location.connect(global, Needs::Reading).await?;
        show_devices(global, session.runs().list_devices(ListDevicesRequest {}).await?.into_inner())
    }
}

#[derive(Args)]
pub struct Drain {
    #[command(flatten)]
    devices: Restore,
    /// Shown beside the device until it is restored
    #[arg(long, default_value = "drained by an operator")]
    reason: String,
}

impl Drain {
    pub(super) async fn run(self, global: &Global) -> Result<ExitStatus> {
        self.devices.set(global, Some(self.reason)).await
    }
}

#[derive(Args)]
pub struct Restore {
    /// A device, or an agent or host for all of its devices
    name: String,
    #[command(flatten)]
    location: Location,
}

impl Restore {
    pub(super) async fn run(self, global: &Global) -> Result<ExitStatus> {
        self.set(global, None).await
    }

    async fn set(self, global: &Global, reason: Option<String>) -> Result<ExitStatus> {
        let session = self.location.connect(global, Needs::Writing).await?;
        let request = SetDeviceRequest {
            name: self.name,
            drain: reason.is_some(),
            reason: reason.unwrap_or_default(),
        };
        show_devices(global, session.runs().set_device(request).await?.into_inner())
    }
}

fn show_devices(global: &Global, list: DeviceList) -> Result<ExitStatus> {
    let devices: Vec<DeviceStatus> = Wire::from_wire(list.devices);
    let rows = devices.iter().map(|status| {
        let model = format!("{} {}", status.model, status.partition);
        [
            &status.hostname,
            &status.device,
            &status.arch,
            &model,
            &status.driver,
            &status.state.to_string(),
            &status.run,
            &status.reason,
        ]
        .map(String::clone)
    });
    show(global, &devices, || match devices[..] {
        [] => "no agents".into(),
        _ => table(["host", "device", "arch", "model", "driver", "state", "run", "note"], rows),
    })?;
    Ok(ExitStatus::Passed)
}
