//! Finds the device code in a binary: in clang's offload bundles, and in NVIDIA's fat binaries.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use object::{Object, ObjectSection, elf};

use super::{Elf, Fields, machine};

pub const SECTIONS: [&str; 3] = [".hip_fatbin", ".nv_fatbin", UNLINKED];
/// NVIDIA's relocatable code. A linked file keeps it beside the code that really runs.
const UNLINKED: &str = "__nv_relfatbin";
const BUNDLE: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const COMPRESSED_BUNDLE: &[u8] = b"CCOB";
const FAT_BINARY: &[u8] = &0xBA55_ED50_u32.to_le_bytes();

/// The most that one compressed part may unpack to, and all the device code of one binary.
pub const PART_BYTES: u64 = 1 << 30;
const BINARY_BYTES: u64 = 8 << 30;
const MOST_ENTRIES: u64 = 1 << 20;

/// The flags of a fat binary's entry that say how it is compressed.
const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;

/// A code object, or intermediate code such as PTX or LLVM bitcode.
pub struct Entry<'a> {
    /// Absent for a file that is itself a code object.
    pub arch: Option<&'a str>,
    pub bytes: &'a [u8],
}

impl Entry<'_> {
    pub fn is_code_object(&self) -> bool {
        self.bytes.starts_with(&elf::ELFMAG)
    }
}

type Visit<'a> = dyn FnMut(Entry) -> Result<()> + 'a;

pub fn is_known(bytes: &[u8]) -> bool {
    [&elf::ELFMAG, BUNDLE, COMPRESSED_BUNDLE, FAT_BINARY].iter().any(|it| bytes.starts_with(it))
}

/// Visits the device code of a file, in order.
pub fn each_entry(bytes: &[u8], visit: &mut Visit) -> Result<()> {
    let mut walk = Walk { visit, bytes: 0, entries: 0 };
    if !bytes.starts_with(&elf::ELFMAG) {
        return if is_known(bytes) { walk.containers(bytes) } else { Ok(()) };
    }
    let elf = Elf::parse(bytes).context("it is a damaged ELF file, or not a 64-bit one")?;
    if [elf::EM_AMDGPU, elf::EM_CUDA].contains(&machine(&elf)) {
        return (walk.visit)(Entry { arch: None, bytes });
    }
    let is_linked = elf.section_by_name(".nv_fatbin").is_some();
    let is_wanted = |name: &&str| SECTIONS.contains(name) && !(*name == UNLINKED && is_linked);
    for section in elf.sections() {
        if let Some(name) = section.name().ok().filter(is_wanted) {
            let walked = section.data().map_err(Into::into).and_then(|data| walk.containers(data));
            walked.with_context(|| format!("in section {name}"))?;
        }
    }
    Ok(())
}

struct Walk<'a, 'visit> {
    visit: &'a mut Visit<'visit>,
    /// So far.
    bytes: u64,
    entries: u64,
}

impl Walk<'_, '_> {
    /// The linker joins one container from each translation unit, with zeros between them.
    fn containers(&mut self, mut rest: &[u8]) -> Result<()> {
        while let Some(start) = rest.iter().position(|&byte| byte != 0) {
            rest = &rest[start..];
            let length = if rest.starts_with(BUNDLE) {
                self.bundle(rest)?
            } else if rest.starts_with(COMPRESSED_BUNDLE) {
                self.compressed_bundle(rest)?
            } else if rest.starts_with(FAT_BINARY) {
                self.fat_binary(rest)?
            } else {
                bail!("it holds something that is neither an offload bundle nor a fat binary");
            };
            rest = &rest[length as usize..];
        }
        Ok(())
    }

    /// Each of these three returns the container's length.
    fn bundle(&mut self, bytes: &[u8]) -> Result<u64> {
        let fields = Fields(bytes);
        let count = fields.number(BUNDLE.len() as u64, 8)?;
        let (mut at, mut end) = (BUNDLE.len() as u64 + 8, 0);
        for _ in 0..count {
            let (offset, size) = (fields.number(at, 8)?, fields.number(at + 8, 8)?);
            let name = fields.bytes(at + 24, fields.number(at + 16, 8)?)?;
            let contents = fields.bytes(offset, size)?;
            (at, end) = (at + 24 + name.len() as u64, end.max(offset + size));
            self.count(size)?;
            let name = String::from_utf8_lossy(name);
            if !name.starts_with("host") && !contents.is_empty() {
                (self.visit)(Entry { arch: Some(amd_arch(&name)), bytes: contents })?;
            }
        }
        Ok(end.max(at))
    }

    fn compressed_bundle(&mut self, bytes: &[u8]) -> Result<u64> {
        let fields = Fields(bytes);
        // Version 1 does not state its own length, so it ends where its compressed stream does.
        let (header, length, unpacked) = match fields.number(4, 2)? {
            1 => (20, None, fields.number(8, 4)?),
            2 => (24, Some(fields.number(8, 4)?), fields.number(12, 4)?),
            3 => (32, Some(fields.number(8, 8)?), fields.number(16, 8)?),
            version => bail!("a compressed bundle has the unknown version {version}"),
        };
        let whole = fields.bytes(0, length.unwrap_or(bytes.len() as u64))?;
        let mut stream = whole.get(header..).context("a compressed bundle is cut off")?;
        let bundle = match fields.number(6, 2)? {
            0 => self.unpack(flate2::bufread::ZlibDecoder::new(&mut stream), unpacked)?,
            1 => self.unpack(zstd::Decoder::with_buffer(&mut stream)?.single_frame(), unpacked)?,
            method => bail!("a bundle is compressed by the unknown method {method}"),
        };
        ensure!(bundle.starts_with(BUNDLE), "a compressed bundle holds no bundle");
        self.bundle(&bundle)?;
        Ok(length.unwrap_or((whole.len() - stream.len()) as u64))
    }

    fn fat_binary(&mut self, bytes: &[u8]) -> Result<u64> {
        let fields = Fields(bytes);
        let header = fields.number(6, 2)?;
        ensure!(header >= 16, "a fat binary's header is too short");
        let body = fields.bytes(header, fields.number(8, 8)?)?;
        let mut rest = body;
        while !rest.is_empty() {
            let entry = Fields(rest);
            let entry_header = entry.number(4, 4)?;
            ensure!(entry_header >= 64, "a fat binary's entry has too short a header");
            let stored = entry.bytes(entry_header, entry.number(8, 8)?)?;
            let arch = format!("sm_{}", entry.number(28, 4)?);
            let (flags, unpacked) = (entry.number(40, 8)?, entry.number(56, 8)?);
            let packed = || Fields(stored).bytes(0, entry.number(16, 4)?);
            let contents = if flags & ZSTD != 0 {
                &self.unpack(zstd::Decoder::with_buffer(packed()?)?.single_frame(), unpacked)?
            } else if flags & LZ4 != 0 {
                self.count_unpacked(unpacked)?;
                &lz4_flex::decompress(packed()?, unpacked as usize).context("cannot unpack it")?
            } else {
                self.count(stored.len() as u64)?;
                stored
            };
            (self.visit)(Entry { arch: Some(&arch), bytes: contents })?;
            rest = &rest[entry_header as usize + stored.len()..];
        }
        Ok(header + body.len() as u64)
    }

    fn unpack(&mut self, decoder: impl Read, stated: u64) -> Result<Vec<u8>> {
        self.count_unpacked(stated)?;
        let mut bytes = Vec::new();
        decoder.take(stated + 1).read_to_end(&mut bytes).context("cannot unpack it")?;
        ensure!(bytes.len() as u64 == stated, "it does not unpack to the size that it states");
        Ok(bytes)
    }

    fn count_unpacked(&mut self, bytes: u64) -> Result<()> {
        ensure!(bytes <= PART_BYTES, "a part unpacks to more than {} GiB", PART_BYTES >> 30);
        self.count(bytes)
    }

    fn count(&mut self, bytes: u64) -> Result<()> {
        (self.bytes, self.entries) = (self.bytes + bytes, self.entries + 1);
        ensure!(self.entries <= MOST_ENTRIES, "it has more than {MOST_ENTRIES} entries");
        ensure!(self.bytes <= BINARY_BYTES, "it has over {} GiB of code", BINARY_BYTES >> 30);
        Ok(())
    }
}

/// `gfx90a`, from a target such as `hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-`.
pub fn amd_arch(target: &str) -> &str {
    let processor = target.find("gfx").map_or(target, |start| &target[start..]);
    processor.split(':').next().unwrap_or_default()
}
