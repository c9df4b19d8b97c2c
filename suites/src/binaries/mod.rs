//! The GPU kernels inside a binary, and what became of them between two builds.
//!
//! A binary holds *code objects*, each an ELF file for one architecture, and those hold kernels. A
//! binary is a commit's own output, so every length in it is checked and all work on it is bounded.

mod amd;
mod amd_code;
mod containers;
mod described;
mod digest;
mod disassembly;
mod folders;
mod names;
mod nvidia;
mod nvidia_code;
mod occupancy;
mod pairing;

use std::{fs::File, path::Path, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use memmap2::Mmap;
use object::{LittleEndian, elf, read::elf::ElfFile64};
use primfleet_model::{KernelRow, Resources};

pub use self::{
    described::{DescribedCase, compare_described},
    digest::file_digest,
    folders::{compare_folders, is_library},
};

const MOST_KERNELS: usize = 500_000;
const LONGEST_SYMBOL: usize = 64 << 10;

type Digest = [u8; 32];
type Elf<'a> = ElfFile64<'a, LittleEndian>;

/// One kernel of one code object.
#[derive(Clone, Debug, PartialEq)]
pub struct Kernel {
    pub symbol: String,
    pub arch: String,
    pub resources: Resources,
    /// The limits that bear on its occupancy, if they are known.
    hardware: Option<occupancy::Hardware>,
    /// The largest block that it was compiled for, if it says.
    block_size: Option<u32>,
    /// Of its instructions, and of the constants and functions that they refer to. Offsets are left
    /// out, so it is the same wherever those lie.
    digest: Digest,
    /// Which of the binary's code objects holds it.
    object: usize,
}

impl Kernel {
    /// Adds the shared memory that is asked for at launch, and works out the occupancy.
    fn launched_with(mut self, dynamic_shared_bytes: u64) -> Kernel {
        let resources = &mut self.resources;
        resources.shared_bytes = resources.shared_bytes.saturating_add(dynamic_shared_bytes);
        resources.occupancy = self.hardware.map(|it| it.occupancy(resources, self.block_size));
        self
    }
}

/// A kernel, with the binary that it was read from.
#[derive(Clone)]
struct Located {
    path: Arc<Path>,
    kernel: Kernel,
}

/// A row, with the kernels that it compares.
struct Compared {
    row: KernelRow,
    base: Option<Located>,
    head: Option<Located>,
}

/// The kernels of two builds.
#[derive(Debug, Default)]
pub struct Comparison {
    /// The most telling first.
    pub rows: Vec<KernelRow>,
    /// For each binary or case that was asked about: the number, in the rows' `kernel_sets`, of the
    /// kernels that it may launch. `None` if it has none, or they could not all be read.
    pub sets: Vec<Option<u32>>,
    /// What could not be read, and why.
    pub notes: Vec<String>,
}

/// Whether to run a disassembler, if one is installed, on the most telling changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Diffs {
    With,
    Without,
}

/// The kernels of a program, a shared library, an object file, an offload bundle, a fat binary or a
/// code object. Any other file has none.
pub fn kernels(bytes: &[u8]) -> Result<Vec<Kernel>> {
    let (mut kernels, mut objects, mut has_intermediate_code) = (Vec::new(), 0, false);
    containers::each_entry(bytes, &mut |entry| {
        if !entry.is_code_object() {
            has_intermediate_code = true;
            return Ok(());
        }
        let elf = Elf::parse(entry.bytes).context("a code object is damaged")?;
        let found = match machine(&elf) {
            elf::EM_AMDGPU => amd::kernels(&elf, entry.arch),
            elf::EM_CUDA => nvidia::kernels(&elf, entry.arch),
            other => bail!("a code object is for an unknown machine, {other}"),
        };
        let found = found.context("a code object is damaged")?;
        let numbered = found.into_iter().map(|kernel| Kernel { object: objects, ..kernel });
        kernels.extend(numbered.map(|kernel| kernel.launched_with(0)));
        objects += 1;
        ensure!(kernels.len() <= MOST_KERNELS, "it has more than {MOST_KERNELS} kernels");
        Ok(())
    })?;
    if objects == 0 && has_intermediate_code {
        bail!(
            "it holds only intermediate code, such as PTX: build it for the device's architecture"
        );
    }
    Ok(kernels)
}

/// Compares two files, which may have different names. The rows go by `head`'s.
pub fn compare_files(base: &Path, head: &Path, diffs: Diffs) -> Result<Vec<KernelRow>> {
    let read = |path: &Path| {
        let read = || {
            ensure!(
                containers::is_known(&map(path)?),
                "it is not an ELF file, an offload bundle or a fat binary"
            );
            located(path)
        };
        read().with_context(|| format!("cannot read the kernels of {}", path.display()))
    };
    let (of_base, of_head) = rayon::join(|| read(base), || read(head));
    let name = head.file_name().unwrap_or_default().to_string_lossy();
    Ok(finish(pairing::compare(&name, of_base?, of_head?), diffs))
}

fn located(path: &Path) -> Result<Vec<Located>> {
    let (kernels, path): (_, Arc<Path>) = (kernels(&map(path)?)?, path.into());
    Ok(kernels.into_iter().map(|kernel| Located { path: path.clone(), kernel }).collect())
}

/// Puts the most telling first, and disassembles those.
fn finish(mut compared: Vec<Compared>, diffs: Diffs) -> Vec<KernelRow> {
    compared.sort_by_cached_key(|it| it.row.rank());
    if diffs == Diffs::With {
        disassembly::add_diffs(&mut compared);
    }
    compared.into_iter().map(|it| it.row).collect()
}

fn map(path: &Path) -> Result<Mmap> {
    ensure!(path.metadata()?.is_file(), "it is not a regular file");
    // SAFETY: nothing writes to an unpacked artifact, or to a finished build's files.
    Ok(unsafe { Mmap::map(&File::open(path)?) }?)
}

fn machine(elf: &Elf) -> u16 {
    elf.elf_header().e_machine.get(LittleEndian)
}

fn checked_symbol(name: &str) -> Result<String> {
    ensure!(name.len() <= LONGEST_SYMBOL, "a kernel's name is longer than {LONGEST_SYMBOL} bytes");
    Ok(name.to_owned())
}

/// Reads little-endian fields at given offsets.
#[derive(Clone, Copy)]
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn bytes(self, offset: u64, length: u64) -> Result<&'a [u8]> {
        let rest = self.0.get(offset as usize..).and_then(|rest| rest.get(..length as usize));
        rest.context("it is cut off, or a length in it is wrong")
    }

    fn number(self, offset: u64, length: u64) -> Result<u64> {
        let bytes = self.bytes(offset, length)?;
        Ok(bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }
}

/// How many more bytes may be unpacked or hashed. Entries and symbols may overlap, so the size of a
/// file alone does not bound that.
struct Allowance(u64);

impl Allowance {
    /// For the work on one ELF file.
    fn for_elf(elf: &Elf) -> Allowance {
        Allowance(32 * elf.data().len() as u64)
    }

    fn spend(&mut self, bytes: usize) -> Result<()> {
        self.0 = self.0.checked_sub(bytes as u64).context("its parts overlap too much")?;
        Ok(())
    }
}
