//! Compiling HIP and CUDA kernels ahead of their first launch, in parallel, into a shared cache.
//!
//! cubecl compiles one kernel at a time, and its own cache does not suit a fleet: the key ignores a
//! kernel's body, every entry is read at start-up, and on HIP a second writer causes a panic. So
//! the runner keeps one file for each kernel, in cubecl's format, in a folder named after the
//! binary's hash. Each process gives cubecl a private index of those files.

mod hiprtc;
mod nvrtc;
mod together;
pub(crate) mod worker;

use std::{
    collections::BTreeSet,
    fmt::Write as _,
    fs,
    io::Write as _,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use cubecl::{hash::StableHash, ir::HardwareProperties};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::{
    device::{Backend, Device},
    family::Unsupported,
    gpu::{Launch, Lower, Source},
    runner::folders::{Folders, digest},
};
use worker::{Request, Workers};

/// What a compiled kernel takes from the device.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Usage {
    /// Vector registers, for each thread.
    pub registers: u32,
    /// Spilled registers on AMD; bytes of spill stores on NVIDIA.
    pub spills: u32,
    /// Private memory outside registers, for each thread.
    pub scratch_bytes: u32,
    /// Shared memory (LDS), for each block.
    pub shared_bytes: usize,
}

impl Usage {
    /// Adds the shared memory that cubecl asks for at launch, which no compiler sees.
    fn with_dynamic(self, source: &Source) -> Self {
        Usage { shared_bytes: self.shared_bytes + source.shared_bytes, ..self }
    }
}

/// A vendor compiler's output.
#[derive(Serialize, Deserialize)]
pub(crate) struct Object {
    pub code: Vec<i8>,
    /// Of each kernel, in the order of their names.
    usages: Vec<Usage>,
}

pub(crate) struct Compiled {
    pub source: Source,
    pub object: Object,
    pub usage: Usage,
}

pub(crate) struct Compiler {
    backend: Backend,
    target: String,
    /// The compiler's version and all else that it is told, apart from the source.
    toolchain: String,
    hardware: HardwareProperties,
    lower: Lower,
    workers: Workers,
    /// Objects by the hash of their source, which any binary may reuse.
    objects: PathBuf,
    /// This binary's kernels by cubecl's key.
    kernels: PathBuf,
}

impl Compiler {
    pub fn new(
        device: &Device,
        hardware: HardwareProperties,
        lower: Lower,
        folders: &Folders,
    ) -> Result<Self> {
        let version = match device.backend {
            Backend::Hip => hiprtc::version()?,
            _ => nvrtc::version()?,
        };
        let toolchain = format!("{} {version}", device.target);
        let objects = folders.shared.join("objects");
        let kernels = folders.binary.join(digest(&toolchain));
        for folder in [&objects, &kernels] {
            fs::create_dir_all(folder)
                .with_context(|| format!("cannot keep kernels in {}", folder.display()))?;
        }
        let (backend, target, workers) =
            (device.backend, device.target.clone(), Workers::default());
        Ok(Compiler { backend, target, toolchain, hardware, lower, workers, objects, kernels })
    }

    /// Compiles a kernel, unless its source was compiled before, and leaves it for cubecl to load.
    pub fn compile(&self, launch: &Launch) -> Result<Compiled> {
        let source = self.source(launch)?;
        let path = self.object_path(&source);
        let object = match fs::read(&path).ok().and_then(|bytes| rmp_serde::from_slice(&bytes).ok())
        {
            Some(object) => object,
            None => {
                let object = self.ask(source.text.clone())?;
                write_whole(&path, &rmp_serde::to_vec(&object)?)?;
                object
            }
        };
        write_whole(&self.path(launch.key()), &self.entry(launch.key(), &source, &object)?)?;
        let usage =
            object.usages.first().context("the source has no kernel")?.with_dynamic(&source);
        Ok(Compiled { source, object, usage })
    }

    fn ask(&self, source: String) -> Result<Object> {
        self.workers.compile(&Request {
            backend: self.backend,
            target: self.target.clone(),
            source,
        })
    }

    fn object_path(&self, source: &Source) -> PathBuf {
        self.objects.join(digest(format!("{}\n{}", self.toolchain, source.text)))
    }

    /// The kernel's source, if it fits the device. cubecl checks that only for what it compiles itself.
    fn source(&self, launch: &Launch) -> Result<Source> {
        let source = (self.lower)(launch)?;
        let (threads, most) =
            (launch.task.id().cube_dim.num_elems(), self.hardware.max_units_per_cube);
        if threads > most {
            bail!(Unsupported::threads(threads, most));
        }
        if source.shared_bytes > self.hardware.max_shared_memory_size {
            bail!(Unsupported::shared(source.shared_bytes, self.hardware.max_shared_memory_size));
        }
        Ok(source)
    }

    fn path(&self, key: StableHash) -> PathBuf {
        self.kernels.join(key.to_string())
    }

    pub fn has(&self, key: StableHash) -> bool {
        self.path(key).exists()
    }

    fn marker(&self, case_key: &str) -> PathBuf {
        self.kernels.join(format!("case-{}", digest(case_key)))
    }

    /// Whether [`Self::mark`] has said that the cache holds all of a case's kernels.
    pub fn is_marked(&self, case_key: &str) -> bool {
        self.marker(case_key).exists()
    }

    pub fn mark(&self, case_key: &str) -> Result<()> {
        Ok(fs::write(self.marker(case_key), "")?)
    }

    /// A chunk of cubecl 0.10's compilation cache with one entry.
    fn entry(&self, key: StableHash, source: &Source, object: &Object) -> Result<Vec<u8>> {
        #[derive(Serialize)]
        struct Entry<'a> {
            key: StableHash,
            value: Value<'a>,
        }
        #[derive(Serialize)]
        struct Value<'a> {
            entrypoint_name: &'a str,
            shared_mem_bytes: usize,
            #[serde(flatten)]
            code: Code<'a>,
        }
        #[derive(Serialize)]
        #[serde(rename_all = "lowercase")]
        enum Code<'a> {
            Binary(&'a [i8]),
            // The driver takes a cubin where cubecl would give it PTX, and has nothing left to compile.
            Ptx(&'a [i8]),
        }
        let code =
            if self.backend == Backend::Hip { Code::Binary } else { Code::Ptx }(&object.code);
        let value =
            Value { entrypoint_name: &source.entry, shared_mem_bytes: source.shared_bytes, code };
        let mut bytes = Vec::new();
        ciborium::into_writer(&Entry { key, value }, &mut bytes)?;
        Ok(bytes)
    }

    /// Makes `root` a cubecl cache that points to the stored kernels and to the `coming` ones.
    /// cubecl reads the index once, and a kernel's file only at its first launch.
    pub fn write_index(&self, root: &Path, coming: impl Iterator<Item = StableHash>) -> Result<()> {
        let names = fs::read_dir(&self.kernels)?.flatten().map(|entry| entry.file_name());
        let stored = names.filter_map(|name| name.to_str()?.parse().ok());
        let mut index = String::new();
        for key in stored.chain(coming).collect::<BTreeSet<StableHash>>() {
            let path = serde_json::to_string(&self.path(key))?;
            writeln!(index, r#"{{"key":{key},"value":{path}}}"#)?;
        }
        let hip = self.backend == Backend::Hip;
        let folder = root.join(if hip { "hip/0.10.0/hip-kernel" } else { "cuda/0.10.0/ptx" });
        fs::create_dir_all(&folder)?;
        Ok(fs::write(folder.join("toc.json.log"), index)?)
    }
}

/// Other processes see the whole file or none.
fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        file.write_all(bytes)?;
        anyhow::Ok(file.persist(path)?)
    };
    write().map(drop).with_context(|| format!("cannot write {}", path.display()))
}
