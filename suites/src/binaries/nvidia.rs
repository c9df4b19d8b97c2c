//! The kernels of a cubin.

use std::collections::HashMap;

use anyhow::{Context, Result};
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, read::elf::Sym};
use primfleet_model::Resources;

use super::{
    Allowance, Elf, Fields, Kernel, checked_symbol,
    nvidia_code::{Code, Section},
    occupancy::Hardware,
};

/// Marks the functions that are kernels, in a symbol's `st_other`.
const ENTRY: u8 = 0x10;
/// The attributes of `.nv.info` sections that are read, and the format of those that have a length.
const MAX_THREADS: u64 = 0x05;
const REQUIRED_THREADS: u64 = 0x10;
const STACK_BYTES: u64 = 0x12;
const REGISTERS: u64 = 0x2F;
const WITH_LENGTH: u64 = 4;

/// `arch` is what the cubin's fat binary says, if it is in one.
pub(super) fn kernels(elf: &Elf, arch: Option<&str>) -> Result<Vec<Kernel>> {
    let arch = arch.map_or_else(|| own_arch(elf), str::to_owned);
    let (mut cubin, mut code) = (Cubin::new(elf)?, Code::new(elf)?);
    let mut figures = HashMap::new();
    for (attribute, value) in cubin.attributes(".nv.info")? {
        if [REGISTERS, STACK_BYTES].contains(&attribute) {
            figures.insert((attribute, value.number(0, 4)? as usize), value.number(4, 4)?);
        }
    }
    let mut kernels = Vec::new();
    for symbol in elf.symbols().filter(|it| it.elf_symbol().st_other() & ENTRY != 0) {
        let name = checked_symbol(symbol.name()?)?;
        cubin.allowance.spend(name.len())?;
        let Some(text) = symbol.section_index() else { continue };
        let text = elf.section_by_index(text)?;
        let figure = |attribute| figures.get(&(attribute, symbol.index().0)).copied();
        let resources = Resources {
            registers: figure(REGISTERS).context("a kernel has no count of registers")? as u32,
            shared_bytes: cubin
                .sections
                .get(&*format!(".nv.shared.{name}"))
                .map_or(0, |it| it.size()),
            // All ones means that the kernel recurses, so that its stack has no known size.
            scratch_bytes: figure(STACK_BYTES).filter(|&it| it < u32::MAX.into()).unwrap_or(0),
            spills: None,
            code_bytes: text.size(),
            occupancy: None,
        };
        kernels.push(Kernel {
            block_size: cubin.block_size(&name)?,
            symbol: name,
            hardware: Hardware::nvidia(&arch),
            arch: arch.clone(),
            resources,
            digest: code.digest_of_function(&text)?,
            object: 0,
        });
    }
    Ok(kernels)
}

/// Version 8 of the ABI moved the architecture from the first byte of the flags to the second.
fn own_arch(elf: &Elf) -> String {
    let header = elf.elf_header();
    let shift = if header.e_ident.abi_version >= 8 { 8 } else { 0 };
    format!("sm_{}", header.e_flags.get(LittleEndian) >> shift & 0xFF)
}

struct Cubin<'a, 'file> {
    sections: HashMap<&'a str, Section<'a, 'file>>,
    allowance: Allowance,
}

impl<'a, 'file> Cubin<'a, 'file> {
    fn new(elf: &'file Elf<'a>) -> Result<Self> {
        let (mut sections, mut allowance) = (HashMap::new(), Allowance::for_elf(elf));
        for section in elf.sections() {
            allowance.spend(section.name()?.len())?;
            sections.insert(section.name()?, section);
        }
        Ok(Cubin { sections, allowance })
    }

    /// Of a section, which is empty if there is none of that name.
    fn data(&mut self, name: &str) -> Result<&'a [u8]> {
        let data = self.sections.get(name).map_or(Ok(&[][..]), |section| section.data())?;
        self.allowance.spend(data.len())?;
        Ok(data)
    }

    fn attributes(&mut self, section: &str) -> Result<Vec<(u64, Fields<'a>)>> {
        let (data, mut at, mut found) = (Fields(self.data(section)?), 0, Vec::new());
        while at < data.0.len() as u64 {
            let has_length = data.number(at, 1)? == WITH_LENGTH;
            let length = if has_length { data.number(at + 2, 2)? } else { 0 };
            if has_length {
                found.push((data.number(at + 1, 1)?, Fields(data.bytes(at + 4, length)?)));
            }
            at += 4 + length;
        }
        Ok(found)
    }

    fn block_size(&mut self, kernel: &str) -> Result<Option<u32>> {
        let attributes = self.attributes(&format!(".nv.info.{kernel}"))?;
        let bound = attributes.iter().find(|(it, _)| [MAX_THREADS, REQUIRED_THREADS].contains(it));
        let Some((_, sides)) = bound else { return Ok(None) };
        let [x, y, z] = [0, 4, 8].map(|at| sides.number(at, 4).map(|side| side as u32));
        Ok(Some(x?.saturating_mul(y?).saturating_mul(z?)))
    }
}
