//! Vulkan devices, Mesa's software one among them.

use anyhow::{Result, ensure};
use cubecl::{future::block_on, wgpu::WgpuDevice};
use wgpu::{AdapterInfo, Backends, DeviceType, Instance, InstanceDescriptor};

use super::{Backend, Device, SOFTWARE};

pub const MEND: &str =
    "install Mesa's (on Debian and Ubuntu: apt-get install mesa-vulkan-drivers libvulkan1)";

/// Vulkan does not tell the size of the caches. This is twice the largest on a graphics card.
const CACHE_CLEAR_BYTES: u64 = 256 << 20;

/// The adapters that cubecl can select, hardware first, each with the name that selects it.
fn adapters() -> Vec<(WgpuDevice, AdapterInfo)> {
    let instance = Instance::new(InstanceDescriptor {
        backends: Backends::VULKAN,
        ..InstanceDescriptor::new_without_display_handle()
    });
    let adapters = block_on(instance.enumerate_adapters(Backends::VULKAN));
    let of_type = |kind: DeviceType, select: fn(usize) -> WgpuDevice| {
        let infos = adapters.iter().map(wgpu::Adapter::get_info);
        (0..).map(select).zip(infos.filter(move |info| info.device_type == kind))
    };
    of_type(DeviceType::DiscreteGpu, WgpuDevice::DiscreteGpu)
        .chain(of_type(DeviceType::IntegratedGpu, WgpuDevice::IntegratedGpu))
        .chain(of_type(DeviceType::VirtualGpu, WgpuDevice::VirtualGpu))
        .chain(of_type(DeviceType::Cpu, |_| WgpuDevice::Cpu).take(1))
        .collect()
}

static ADAPTERS: std::sync::LazyLock<Vec<(WgpuDevice, AdapterInfo)>> =
    std::sync::LazyLock::new(adapters);

pub fn select(index: usize) -> WgpuDevice {
    ADAPTERS[index].0.clone()
}

pub fn devices() -> Result<Vec<Device>> {
    ensure!(!ADAPTERS.is_empty(), "there is no Vulkan driver; {MEND}");
    let devices = ADAPTERS.iter().enumerate().map(|(index, (_, info))| {
        let software = info.device_type == DeviceType::Cpu;
        let (narrowest, widest) = (info.subgroup_min_size, info.subgroup_max_size);
        Device {
            backend: Backend::Vulkan,
            index,
            arch: if software { SOFTWARE } else { "vulkan" }.to_owned(),
            name: info.name.clone(),
            driver: info.driver_info.clone(),
            memory: None,
            // Clearing would take far longer than the work, and time a CPU no more truly.
            cache_clear_bytes: if software { 0 } else { CACHE_CLEAR_BYTES },
            unsupported: (narrowest != widest).then(|| {
                format!(
                    "the plane width of {} varies from {narrowest} to {widest} under Vulkan, and \
                     the kernels need a fixed one; use HIP or CUDA",
                    info.name
                )
            }),
            target: format!("planes of {widest}"),
            serial: info.device_pci_bus_id.clone(),
            tick_ns: None,
        }
    });
    Ok(devices.collect())
}
