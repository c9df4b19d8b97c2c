//! NVIDIA devices.

use anyhow::{Context, Result, ensure};
use cudarc::driver::{
    result::{self, device},
    sys::{self, CUdevice_attribute::*},
};

use super::{Backend, Device};

pub fn devices() -> Result<Vec<Device>> {
    // SAFETY: this only loads the library.
    ensure!(unsafe { sys::is_culib_present() }, "there is no NVIDIA driver (libcuda.so)");
    result::init().context("the NVIDIA driver offers no device")?;
    let count = device::get_count()?;
    ensure!(count > 0, "the NVIDIA driver offers no device");
    (0..count).map(describe).collect()
}

fn describe(index: i32) -> Result<Device> {
    let handle = device::get(index)?;
    // SAFETY: the handle comes from the driver.
    let attribute = |name| unsafe { device::get_attribute(handle, name) };
    let mut version = 0;
    // SAFETY: as above, and `version` outlives the call.
    let memory = unsafe {
        sys::cuDriverGetVersion(&mut version).result()?;
        device::total_mem(handle)?
    };
    let major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    Ok(Device {
        backend: Backend::Cuda,
        index: index as usize,
        arch: format!("sm_{major}{minor}"),
        target: format!("sm_{major}{minor}"),
        name: device::get_name(handle)?,
        driver: format!("CUDA {}.{}", version / 1000, version % 1000 / 10),
        memory: Some(memory as u64),
        cache_clear_bytes: 2 * attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)? as u64,
        unsupported: None,
        serial: hex::encode(bytemuck::cast_slice::<_, u8>(&device::get_uuid(handle)?.bytes)),
        // `%globaltimer` counts nanoseconds.
        tick_ns: Some(1.0),
    })
}
