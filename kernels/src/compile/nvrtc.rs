//! NVIDIA's run-time compiler.

use std::{
    ffi::{CStr, CString},
    sync::LazyLock,
};

use anyhow::{Context, Result, bail, ensure};
use cubecl::cuda::install;
use cudarc::nvrtc::{result, sys};
use regex::Regex;

use super::{Object, Usage};

pub fn version() -> Result<String> {
    const MEND: &str = "install the CUDA toolkit";
    // SAFETY: this only loads the library.
    let present = unsafe { sys::is_culib_present() };
    ensure!(present, "there is no libnvrtc.so; {MEND}, or add its folder to LD_LIBRARY_PATH");
    let headers = install::cuda_path().filter(|path| path.join("include").is_dir());
    headers.with_context(|| format!("there are no CUDA headers; {MEND}, or set CUDA_PATH"))?;
    let (mut major, mut minor) = (0, 0);
    // SAFETY: both pointers outlive the call.
    unsafe { sys::nvrtcVersion(&mut major, &mut minor) }.result()?;
    Ok(format!("NVRTC {major}.{minor}"))
}

pub fn compile(source: &str, target: &str) -> Result<Object> {
    let options = [
        format!("--gpu-architecture={target}"),
        format!("--include-path={}", install::include_path().display()),
        format!("--include-path={}", install::cccl_include_path().display()),
        "--ptxas-options=-v".to_owned(),
        // cubecl's code draws many, which would crowd an error out of its message.
        "--disable-warnings".to_owned(),
    ];
    let source = CString::new(source)?;
    let program = result::create_program(&source, None)?;
    // SAFETY: the program and its source live until the program is destroyed, the log ends in a
    // zero, and the code's buffer has the size that NVRTC asks for.
    unsafe {
        let compiled = result::compile_program(program, &options);
        let log = result::get_program_log(program)?;
        let log = CStr::from_ptr(log.as_ptr()).to_string_lossy();
        let mut size = 0;
        let sized = compiled.and_then(|()| sys::nvrtcGetCUBINSize(program, &mut size).result());
        let mut code = vec![0i8; size];
        let got =
            sized.and_then(|()| sys::nvrtcGetCUBIN(program, code.as_mut_ptr().cast()).result());
        result::destroy_program(program)?;
        if let Err(error) = got {
            bail!("NVRTC cannot compile a kernel for {target} ({:?}):\n{log}", error.0);
        }
        Ok(Object { code, usages: vec![usage(&log)] })
    }
}

/// Reads the assembler's report.
fn usage(log: &str) -> Usage {
    static FIGURE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(\d+) (registers|bytes spill stores|bytes stack frame|bytes smem)").unwrap()
    });
    let figure = |name: &str| {
        let figures = FIGURE.captures_iter(log).filter(|figure| &figure[2] == name);
        figures.filter_map(|figure| figure[1].parse().ok()).max().unwrap_or(0)
    };
    Usage {
        registers: figure("registers"),
        spills: figure("bytes spill stores"),
        scratch_bytes: figure("bytes stack frame"),
        shared_bytes: figure("bytes smem") as usize,
    }
}
