//! AMD's run-time compiler.

use std::{env, ffi::CString, panic::catch_unwind, process::Command, ptr, sync::LazyLock};

use anyhow::{Context, Result, anyhow, bail, ensure};
use cubecl_hip_sys as sys;
use object::{
    Endianness,
    elf::FileHeader64,
    read::elf::{FileHeader, ProgramHeader},
};
use serde::Deserialize;

use super::{Object, Usage};

const NT_AMDGPU_METADATA: u32 = 32;

fn check(status: sys::hiprtcResult) -> Result<()> {
    ensure!(status == sys::hiprtcResult_HIPRTC_SUCCESS, "hiprtc failed with error {status}");
    Ok(())
}

/// ROCm's full version, which hiprtc's own does not follow, and any options forced on hiprtc.
pub fn version() -> Result<String> {
    let output = Command::new(sys::HIPCONFIG).arg("--version").output().context(
        "cubecl needs ROCm's `hipconfig`; add its folder, usually /opt/rocm/bin, to PATH",
    )?;
    let forced = env::var("HIPRTC_COMPILE_OPTIONS_APPEND").unwrap_or_default();
    Ok(format!("HIP {} {forced}", String::from_utf8_lossy(&output.stdout).trim()))
}

pub fn compile(source: &str, target: &str) -> Result<Object> {
    static INCLUDE: LazyLock<Option<String>> =
        LazyLock::new(|| catch_unwind(sys::get_hip_include_path).ok()?.ok());
    let include = INCLUDE.as_ref().context("`hipconfig -p` failed")?;
    // These are cubecl's own options, and the target, which it leaves to the current device.
    let options =
        ["--std=c++17", &format!("-I{include}"), "-O3", &format!("--offload-arch={target}")];
    let options = options.map(CString::new).into_iter().collect::<Result<Vec<_>, _>>()?;
    let mut options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
    let source = CString::new(source)?;
    let (mut program, mut size) = (ptr::null_mut(), 0);
    // SAFETY: every pointer outlives the program, and each buffer has the size that hiprtc asks for.
    let code = unsafe {
        let (name, none) = (ptr::null(), ptr::null_mut());
        check(sys::hiprtcCreateProgram(&mut program, source.as_ptr(), name, 0, none, none))?;
        let compiled =
            sys::hiprtcCompileProgram(program, options.len() as i32, options.as_mut_ptr());
        let code = if check(compiled).is_ok() {
            check(sys::hiprtcGetCodeSize(program, &mut size))?;
            let mut code = vec![0i8; size];
            check(sys::hiprtcGetCode(program, code.as_mut_ptr().cast())).map(|()| code)
        } else {
            check(sys::hiprtcGetProgramLogSize(program, &mut size))?;
            let mut log = vec![0u8; size + 1];
            check(sys::hiprtcGetProgramLog(program, log.as_mut_ptr().cast()))?;
            let log = String::from_utf8_lossy(&log);
            Err(anyhow!("hiprtc cannot compile a kernel for {target}:\n{}", log.trim_matches('\0')))
        };
        check(sys::hiprtcDestroyProgram(&mut program))?;
        code?
    };
    let usages = usages(bytemuck::cast_slice(&code)).context("cannot read hiprtc's code object")?;
    Ok(Object { code, usages })
}

#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "amdhsa.kernels")]
    kernels: Vec<Kernel>,
}

#[derive(Deserialize)]
struct Kernel {
    #[serde(rename = ".name")]
    name: String,
    #[serde(rename = ".vgpr_count")]
    vector_registers: u32,
    #[serde(rename = ".vgpr_spill_count")]
    vector_spills: u32,
    #[serde(rename = ".sgpr_spill_count")]
    scalar_spills: u32,
    #[serde(rename = ".private_segment_fixed_size")]
    scratch_bytes: u32,
    #[serde(rename = ".group_segment_fixed_size")]
    shared_bytes: usize,
}

/// Reads the note in which a code object describes its kernels.
fn usages(code: &[u8]) -> Result<Vec<Usage>> {
    let header = FileHeader64::<Endianness>::parse(code)?;
    let endian = header.endian()?;
    for segment in header.program_headers(endian, code)? {
        let Some(mut notes) = segment.notes(endian, code)? else { continue };
        while let Some(note) = notes.next()? {
            if note.name() == b"AMDGPU" && note.n_type(endian) == NT_AMDGPU_METADATA {
                let Metadata { mut kernels } = rmp_serde::from_slice(note.desc())?;
                kernels.sort_by(|a, b| a.name.cmp(&b.name));
                let usages = kernels.into_iter().map(|kernel| Usage {
                    registers: kernel.vector_registers,
                    spills: kernel.vector_spills + kernel.scalar_spills,
                    scratch_bytes: kernel.scratch_bytes,
                    shared_bytes: kernel.shared_bytes,
                });
                return Ok(usages.collect());
            }
        }
    }
    bail!("it has no metadata")
}
