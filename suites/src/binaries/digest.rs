//! A digest of what a file does when it runs.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use object::{
    LittleEndian, Object, ObjectSection, elf,
    pod::bytes_of_slice,
    read::elf::{FileHeader, SectionHeader},
};
use sha2::{Digest as _, Sha256};

use super::{Allowance, Digest, Elf, containers, machine, map};

/// The sections that only a debugger reads, or that only identify the build.
const IGNORED: [&str; 7] = [
    ".debug",
    ".zdebug",
    ".gnu_debug",
    ".gdb_index",
    ".nv_debug",
    ".comment",
    ".note.gnu.build-id",
];
/// A program's own loader never reads these, but a device's driver does.
const IGNORED_ON_THE_HOST: [&str; 3] = [".symtab", ".strtab", ".shstrtab"];

/// Equal for files that are the same apart from build ids and debug information, in the file itself
/// and in its device code. A file that cannot be taken apart counts with all of its bytes.
pub fn file_digest(path: &Path) -> Result<[u8; 32]> {
    Ok(digest(&map(path)?, true))
}

fn digest(bytes: &[u8], with_device_code: bool) -> Digest {
    elf_digest(bytes, with_device_code).unwrap_or_else(|_| Sha256::digest(bytes).into())
}

fn elf_digest(bytes: &[u8], with_device_code: bool) -> Result<Digest> {
    let elf = Elf::parse(bytes)?;
    let (header, mut allowance) = (elf.elf_header(), Allowance::for_elf(&elf));
    ensure!(!elf.elf_section_table().is_empty(), "it has no sections");
    let is_cubin = machine(&elf) == elf::EM_CUDA;
    let mut hasher = Sha256::new();
    let mut add = |bytes: &[u8]| {
        hasher.update((bytes.len() as u64).to_le_bytes());
        hasher.update(bytes);
    };
    add(&header.e_entry(LittleEndian).to_le_bytes());
    add(&header.e_flags(LittleEndian).to_le_bytes());
    // A cubin's debug sections come first, so they move all the rest.
    if !is_cubin {
        add(bytes_of_slice(elf.elf_program_headers()));
    }

    let table_bytes = size_of_val(elf.elf_section_table().iter().as_slice()) as u64;
    let mut end = header.e_shoff(LittleEndian) + table_bytes;
    for section in elf.sections() {
        let (name, data) = (section.name()?, section.data()?);
        allowance.spend(name.len() + data.len())?;
        end = end.max(section.file_range().map_or(0, |(start, size)| start + size));
        let subject = name.strip_prefix(".rela").or(name.strip_prefix(".rel")).unwrap_or(name);
        let is_loaded =
            section.elf_section_header().sh_flags(LittleEndian) & u64::from(elf::SHF_ALLOC) != 0;
        let is_linked = header.e_type(LittleEndian) != elf::ET_REL;
        if IGNORED.iter().any(|prefix| subject.starts_with(prefix))
            || (IGNORED_ON_THE_HOST.contains(&name) && is_linked && !is_cubin && !is_loaded)
        {
            continue;
        }
        add(name.as_bytes());
        add(&section.address().to_le_bytes());
        add(&section.size().to_le_bytes());
        if !(with_device_code && containers::SECTIONS.contains(&name)) {
            add(data);
        }
    }
    if with_device_code && ![elf::EM_AMDGPU, elf::EM_CUDA].contains(&machine(&elf)) {
        containers::each_entry(bytes, &mut |entry| {
            add(entry.arch.unwrap_or_default().as_bytes());
            if entry.is_code_object() {
                add(&digest(entry.bytes, false));
            } else {
                let lines = entry.bytes.split(|&byte| byte == b'\n');
                lines.filter(|line| !is_source_position(line)).for_each(&mut add);
            }
            Ok(())
        })?;
    }
    // A self-extracting program keeps its payload here. A cubin ends in its program headers.
    if !is_cubin {
        add(bytes.get(end as usize..).context("it is cut off")?);
    }
    Ok(hasher.finalize().into())
}

/// PTX has its debug information among its instructions.
fn is_source_position(line: &[u8]) -> bool {
    let directive = line.trim_ascii_start().split(u8::is_ascii_whitespace).next();
    matches!(directive, Some(b".loc" | b".file"))
}
