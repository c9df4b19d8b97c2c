//! The kernels of an AMD code object, of version 3 or later.

use anyhow::{Context, Result, ensure};
use object::{LittleEndian, read::elf::SectionHeader};
use primfleet_model::Resources;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::{Elf, Kernel, amd_code::Code, checked_symbol, containers::amd_arch, occupancy};

const NT_AMDGPU_METADATA: u32 = 32;
/// The bytes of a kernel descriptor that hold the offset of the kernel's code.
const ENTRY_OFFSET: std::ops::Range<usize> = 16..24;

#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "amdhsa.kernels", default)]
    kernels: Vec<KernelMetadata>,
    #[serde(rename = "amdhsa.target", default)]
    target: String,
}

#[derive(Deserialize)]
struct KernelMetadata {
    #[serde(rename = ".name")]
    name: String,
    /// Its descriptor's: the symbol of its code, and `.kd`.
    #[serde(rename = ".symbol")]
    symbol: String,
    #[serde(rename = ".vgpr_count")]
    vector_registers: u32,
    #[serde(rename = ".sgpr_count")]
    scalar_registers: u32,
    #[serde(rename = ".vgpr_spill_count", default)]
    spills: u32,
    #[serde(rename = ".private_segment_fixed_size")]
    scratch_bytes: u64,
    #[serde(rename = ".group_segment_fixed_size")]
    shared_bytes: u64,
    #[serde(rename = ".max_flat_workgroup_size")]
    block_size: u32,
    #[serde(rename = ".wavefront_size")]
    wave_size: u32,
}

/// `arch` is what the object's bundle says, if it is in one.
pub(super) fn kernels(elf: &Elf, arch: Option<&str>) -> Result<Vec<Kernel>> {
    let (notes, mut code) = (metadata(elf)?, Code::new(elf)?);
    ensure!(!notes.is_empty(), "it has no metadata of code object version 3 or later");
    let mut kernels = Vec::new();
    for Metadata { kernels: listed, target } in notes {
        let arch = arch.unwrap_or(amd_arch(&target));
        for kernel in listed {
            let symbol = kernel.symbol.strip_suffix(".kd").unwrap_or(&kernel.name);
            let (start, instructions) = code.symbol(symbol)?;
            let descriptor = code.symbol(&kernel.symbol)?.1;
            let rest = descriptor.get(ENTRY_OFFSET.end..64).context("a descriptor is cut off")?;
            let digest = Sha256::new().chain_update(&descriptor[..ENTRY_OFFSET.start]);
            let digest = digest.chain_update(rest).chain_update(code.digest_at(start)?);
            kernels.push(Kernel {
                symbol: checked_symbol(symbol)?,
                arch: format!("{arch:.64}"),
                resources: Resources {
                    registers: kernel.vector_registers,
                    shared_bytes: kernel.shared_bytes,
                    scratch_bytes: kernel.scratch_bytes,
                    spills: Some(kernel.spills),
                    code_bytes: instructions.len() as u64,
                    occupancy: None,
                },
                hardware: occupancy::Hardware::amd(arch, kernel.wave_size, kernel.scalar_registers),
                block_size: Some(kernel.block_size),
                digest: digest.finalize().into(),
                object: 0,
            });
        }
    }
    Ok(kernels)
}

/// An object that was linked from several has a note for each.
fn metadata(elf: &Elf) -> Result<Vec<Metadata>> {
    let (mut all, mut allowance) = (Vec::new(), super::Allowance::for_elf(elf));
    for section in elf.elf_section_table().iter() {
        let Some(mut notes) = section.notes(LittleEndian, elf.data())? else { continue };
        allowance.spend(section.sh_size(LittleEndian) as usize)?;
        while let Some(note) = notes.next()? {
            if note.name() == b"AMDGPU" && note.n_type(LittleEndian) == NT_AMDGPU_METADATA {
                all.push(rmp_serde::from_slice(note.desc()).context("cannot read its metadata")?);
            }
        }
    }
    Ok(all)
}
