//! Finding a node's devices, and pinning a process to one.

mod amd;
mod amd_package;
mod amd_sensors;
mod builder;
mod files;
mod nvidia;
#[cfg(test)]
mod tests;
mod visibility;

use std::{collections::BTreeSet, env, fs, path::Path, process::Command, sync::Arc};

use primfleet_proto::runner::{ARCH_VARIABLE, BACKEND_VARIABLE};

use crate::{
    Options,
    health::{Probe, Reading},
};
pub use files::DeviceFiles;
use visibility::Visibility;

/// A device that the agent offers.
pub struct Device {
    /// What the coordinator is told.
    pub info: primfleet_proto::Device,
    pub pin: Pin,
    pub files: DeviceFiles,
    pub probe: Arc<dyn Probe>,
}

/// How a process is made to see one device alone.
#[derive(Clone, Debug, PartialEq)]
pub enum Pin {
    /// An entry of `ROCR_VISIBLE_DEVICES`.
    Hip(String),
    /// A UUID, which unlike an index does not depend on CUDA's device order.
    Cuda(String),
    Software,
}

impl Pin {
    /// ROCr skips the GPUs whose render nodes are missing, so the only one in a sandbox has index 0.
    fn renumber_as_only_device(&mut self) {
        if let Pin::Hip(entry) = self
            && entry.parse::<usize>().is_ok()
        {
            *entry = "0".into();
        }
    }
}

/// What a search for GPUs found.
#[derive(Default)]
struct Found {
    devices: Vec<Device>,
    /// Why GPUs that the node has cannot be used.
    problems: Vec<String>,
}

/// The GPUs that this process may use, or one software device if there is none or it is asked for.
/// With them comes the reason that there is no GPU, or that some are missing; empty if all is well.
pub fn discover(agent: &str, options: &Options) -> anyhow::Result<(Vec<Device>, String)> {
    if options.build_only {
        return Ok((builder::devices(agent, &options.archs)?, String::new()));
    }
    let wants_software = options.software || options.archs == ["software"];
    let Found { mut devices, problems } =
        if wants_software { Found::default() } else { gpus(options)? };
    let problem = problems.join("; ");
    if !problem.is_empty() {
        let consequence =
            if devices.is_empty() { "no GPU is offered" } else { "a GPU may be unusable" };
        tracing::warn!("{consequence}: {problem}");
    }
    if devices.is_empty() {
        devices.push(Device::software(agent));
    }
    let found = BTreeSet::from_iter(devices.iter().map(|device| device.info.arch.clone()));
    let is_wanted =
        |arch: &str| options.archs.iter().any(|wanted| wanted.trim().eq_ignore_ascii_case(arch));
    devices.retain(|device| options.archs.is_empty() || is_wanted(&device.info.arch));
    let (wanted, found) = (options.archs.join(" or "), Vec::from_iter(found).join(", "));
    anyhow::ensure!(!devices.is_empty(), "no {wanted} device is visible here, only {found}");
    if options.sandbox {
        devices.iter_mut().for_each(|device| device.pin.renumber_as_only_device());
    }
    Ok((devices, problem))
}

fn gpus(options: &Options) -> anyhow::Result<Found> {
    let (root, visibility) = (&options.system_root, Visibility::from_environment());
    // A Slurm job is kept from the GPUs that it was not given.
    let expects_all = options.slurm_job.is_none();
    let mut found = amd::discover(root, &hostname(), &visibility, expects_all);
    if root == Path::new("/") {
        match nvidia::discover(&visibility, expects_all) {
            Ok(nvidia) => {
                found.devices.extend(nvidia.devices);
                found.problems.extend(nvidia.problems);
            }
            Err(error) if found.devices.is_empty() => return Err(error),
            Err(error) => found.problems.push(format!("{error:#}")),
        }
    }
    if found.devices.is_empty() && found.problems.is_empty() {
        let problem = "neither the amdgpu driver nor NVIDIA's shows a GPU";
        found.problems.push(format!("{problem} (`agent --software` says that this is intended)"));
    }
    Ok(found)
}

pub fn hostname() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}

impl Device {
    pub fn software(agent: &str) -> Self {
        // Times on different processors do not pool, so the processor is the model.
        let processors = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let name = processors.lines().find_map(|line| line.strip_prefix("model name"));
        let info = primfleet_proto::Device {
            id: format!("software-{agent}"),
            arch: "software".into(),
            model: name.unwrap_or("CPU").trim_start_matches(['\t', ' ', ':']).into(),
            ..Default::default()
        };
        Device {
            info,
            pin: Pin::Software,
            files: DeviceFiles::default(),
            probe: Arc::new(NoSensors),
        }
    }

    pub fn pin(&self, command: &mut Command) {
        command.env(ARCH_VARIABLE, &self.info.arch);
        match &self.pin {
            Pin::Hip(entry) => {
                command.env(BACKEND_VARIABLE, "hip").env(visibility::ROCR, entry);
                // These would index the list that now has one entry.
                for variable in [visibility::HIP, visibility::CUDA, "GPU_DEVICE_ORDINAL"] {
                    command.env_remove(variable);
                }
            }
            Pin::Cuda(uuid) => {
                command.env(BACKEND_VARIABLE, "cuda").env(visibility::CUDA, uuid);
            }
            Pin::Software => {
                command.env(BACKEND_VARIABLE, "vulkan");
                let choices = ["VK_DRIVER_FILES", "VK_ICD_FILENAMES", "VK_LOADER_DRIVERS_SELECT"];
                if choices.iter().all(|variable| env::var_os(variable).is_none()) {
                    command.env("VK_LOADER_DRIVERS_SELECT", "*lvp*");
                }
            }
        }
    }
}

struct NoSensors;

impl Probe for NoSensors {
    fn read(&self) -> Reading {
        Reading::default()
    }
}

/// The first line of a sysfs file, if it has one.
fn text(path: impl AsRef<Path>) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let line = text.lines().next()?.trim_matches(['\0', ' ']);
    (!line.is_empty()).then(|| line.to_owned())
}

fn number<T: std::str::FromStr>(path: impl AsRef<Path>) -> Option<T> {
    text(path)?.parse().ok()
}

/// The paths in a folder; none if it cannot be read.
fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = std::path::PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
