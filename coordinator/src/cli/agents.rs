//! `coordinator agents`, `drain` and `restore`.

use anyhow::Result;
use clap::Args;
use primfleet_proto::{DeviceStatus, ListDevicesRequest, SetDeviceRequest};

use super::{
    Global,
    connect::{Location, Needs},
    exit,
    output::{show, table},
};

#[derive(Args)]
pub struct List {
    #[command(flatten)]
    location: Location,
}

impl List {
    pub(super) async fn run(self, global: &Global) -> Result<u8> {
        let session = self.location.connect(global, Needs::Stored).await?;
        show_devices(
            global,
            &session.runs().list_devices(ListDevicesRequest {}).await?.into_inner().devices,
        )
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
    pub(super) async fn run(self, global: &Global) -> Result<u8> {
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
    pub(super) async fn run(self, global: &Global) -> Result<u8> {
        self.set(global, None).await
    }

    async fn set(self, global: &Global, reason: Option<String>) -> Result<u8> {
        let session = self.location.connect(global, Needs::Stored).await?;
        let request = SetDeviceRequest {
            name: self.name,
            drain: reason.is_some(),
            reason: reason.unwrap_or_default(),
        };
        show_devices(global, &session.runs().set_device(request).await?.into_inner().devices)
    }
}

fn show_devices(global: &Global, devices: &[DeviceStatus]) -> Result<u8> {
    let rows = devices.iter().map(|status| {
        let model = format!("{} {}", status.model, status.partition);
        [
            &status.hostname,
            &status.device,
            &status.arch,
            &model,
            &status.driver,
            &status.state,
            &status.run,
            &status.reason,
        ]
        .map(String::clone)
    });
    show(global, &devices, || match devices {
        [] => "no agents".into(),
        _ => table(["host", "device", "arch", "model", "driver", "state", "run", "note"], rows),
    })?;
    Ok(exit::OK)
}
