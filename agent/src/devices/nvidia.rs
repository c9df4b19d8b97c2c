//! NVIDIA GPUs and their sensors, from NVML. Only its queries are called.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use nvml_wrapper::{
    Nvml,
    bitmasks::device::ThrottleReasons,
    enum_wrappers::device::{Clock, TemperatureSensor},
    error::NvmlError,
};

use super::{Device, DeviceFiles, Found, Pin, Visibility};
use crate::health::{Probe, Reading};

/// The reasons for a low clock that are neither idleness nor an operator's setting.
const THROTTLES: ThrottleReasons = ThrottleReasons::SW_POWER_CAP
    .union(ThrottleReasons::HW_SLOWDOWN)
    .union(ThrottleReasons::SW_THERMAL_SLOWDOWN)
    .union(ThrottleReasons::HW_THERMAL_SLOWDOWN)
    .union(ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN);
/// A reason counts only with the clock below this share of the top one.
const SLOWED: f64 = 0.98;
/// Less than any CUDA context takes.
const CONTEXT_BYTES: u64 = 64 << 20;

/// With `expects_all`, a GPU that this process may not open is a problem. An error means that
/// `visibility` is ambiguous.
pub fn discover(visibility: &Visibility, expects_all: bool) -> anyhow::Result<Found> {
    let open = || {
        let nvml = Arc::new(Nvml::init()?);
        Ok((format!("nvidia {}", nvml.sys_driver_version()?), nvml.device_count()?, nvml))
    };
    let (driver, count, nvml) = match open() {
        Ok(opened) => opened,
        Err(
            NvmlError::LibloadingError(_) | NvmlError::LibraryNotFound | NvmlError::DriverNotLoaded,
        ) if !Path::new("/dev/nvidiactl").exists() => {
            return Ok(Found::default());
        }
        Err(error) => {
            let problem = format!("the NVIDIA driver is installed, but NVML fails: {error}");
            return Ok(Found { devices: Vec::new(), problems: vec![problem] });
        }
    };
    let (mut found, mut problems, mut forbidden) = (Vec::new(), Vec::new(), 0);
    for index in 0..count {
        match describe(&nvml, index, &driver) {
            Ok(device) => found.push(device),
            // A job's control group hides it, and CUDA does not number it either.
            Err(NvmlError::NoPermission) => forbidden += 1,
            Err(error) => problems.push(format!("NVIDIA GPU {index} cannot be used: {error}")),
        }
    }
    if forbidden > 0 && (expects_all || found.is_empty()) {
        problems.push(format!("the agent may not open {forbidden} of {count} NVIDIA GPUs"));
    }
    let uuids: Vec<String> = found.iter().map(|device| device.info.id.clone()).collect();
    let all_alike = found.iter().all(|device| device.info.model == found[0].info.model);
    let visible = visibility.nvidia(&uuids, all_alike)?;
    if visible.is_empty() && !found.is_empty() {
        problems.push(format!("{} every NVIDIA GPU", visibility.what_hides()));
    }
    let mut offered = Vec::new();
    for (at, device) in found.into_iter().enumerate() {
        if !visible.contains(&at) {
            continue;
        }
        if device.info.partition == "MIG" {
            problems.push(format!("{} is in MIG mode, which is not supported", device.info.id));
        } else {
            offered.push(device);
        }
    }
    Ok(Found { devices: offered, problems })
}

fn describe(nvml: &Arc<Nvml>, index: u32, driver: &str) -> Result<Device, NvmlError> {
    let gpu = nvml.device_by_index(index)?;
    let (uuid, capability) = (gpu.uuid()?, gpu.cuda_compute_capability()?);
    let is_mig = gpu.mig_mode().is_ok_and(|mode| mode.current != 0);
    let info = primfleet_proto::Device {
        builds_only: false,
        id: uuid.clone(),
        arch: format!("sm_{}{}", capability.major, capability.minor),
        model: gpu.name()?,
        partition: if is_mig { "MIG".into() } else { String::new() },
        package: String::new(),
        driver: driver.into(),
    };
    let sensors = Sensors {
        nvml: nvml.clone(),
        index,
        top_mhz: gpu.max_clock_info(Clock::SM).ok().map(f64::from),
        least_memory: AtomicU64::new(u64::MAX),
        lists_processes: AtomicBool::new(false),
    };
    let files = DeviceFiles::nvidia(gpu.minor_number().ok());
    Ok(Device { info, pin: Pin::Cuda(uuid), files, probe: Arc::new(sensors) })
}

struct Sensors {
    nvml: Arc<Nvml>,
    index: u32,
    top_mhz: Option<f64>,
    /// The least memory ever seen in use.
    least_memory: AtomicU64,
    /// Whether NVML has ever listed a process. In some containers it never does.
    lists_processes: AtomicBool,
}

impl Sensors {
    fn users(&self, gpu: &nvml_wrapper::Device) -> Option<u32> {
        let listed = gpu.running_compute_processes().ok().map(|list| list.len() as u32);
        if listed > Some(0) {
            self.lists_processes.store(true, Relaxed);
        }
        if self.lists_processes.load(Relaxed) {
            return listed;
        }
        // Memory in use still shows that someone is there, though not how many.
        let drives_a_display = gpu.running_graphics_processes_count().is_ok_and(|count| count > 0);
        let Some(memory) = gpu.memory_info().ok().filter(|_| !drives_a_display) else {
            return listed;
        };
        let least = self.least_memory.fetch_min(memory.used, Relaxed);
        Some(u32::from(memory.used.saturating_sub(least) > CONTEXT_BYTES))
    }
}

impl Probe for Sensors {
    fn read(&self) -> Reading {
        let Ok(gpu) = self.nvml.device_by_index(self.index) else { return Reading::default() };
        let core_mhz = gpu.clock_info(Clock::SM).ok().map(f64::from);
        let slowed = core_mhz.zip(self.top_mhz).is_none_or(|(now, top)| now < top * SLOWED);
        let reasons = gpu.current_throttle_reasons().ok();
        Reading {
            celsius: gpu.temperature(TemperatureSensor::Gpu).ok().map(f64::from),
            core_mhz,
            memory_mhz: gpu.clock_info(Clock::Memory).ok().map(f64::from),
            watts: gpu.power_usage().ok().map(|milliwatts| f64::from(milliwatts) / 1e3),
            busy_percent: gpu.utilization_rates().ok().map(|rates| f64::from(rates.gpu)),
            users: self.users(&gpu),
            throttled: reasons.map(|reasons| {
                reasons.intersects(THROTTLES)
                    && !reasons.contains(ThrottleReasons::GPU_IDLE)
                    && slowed
            }),
            ..Reading::default()
        }
    }
}
