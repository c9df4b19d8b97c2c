//! Digests of NVIDIA machine code that do not depend on where anything lies.
//!
//! Code reaches `__constant__` variables through constant bank 3, and global ones through their
//! addresses in bank 4. Both banks are shared by a cubin's kernels, so an offset into one moves when
//! another kernel is added. In a digest, it is replaced by the digest of the variable.
//!
//! The encodings are those of sm_70 and later, whose instructions have 128 bits. All that is read
//! here is in the first 64.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use object::{
    LittleEndian, Object, ObjectSection, ObjectSymbol, RelocationTarget, SectionIndex, SymbolIndex,
    SymbolKind, read::elf::ElfSection64,
};
use sha2::{Digest as _, Sha256};

use super::{Allowance, Digest, Elf, Fields, names::demangled};

pub(super) type Section<'a, 'file> = ElfSection64<'a, 'file, LittleEndian>;

/// References that are nested deeper than this are not followed.
const DEEPEST: usize = 64;
const VARIABLES: u64 = 3;
const ADDRESSES: u64 = 4;
/// With these values in bits 9 to 11, an instruction has a constant operand.
const CONSTANT_FORMS: [u64; 2] = [3, 5];
/// Opcodes, in bits 0 to 11: two loads of a constant, and `MOV`, `UMOV` and `IMAD.MOV` of a literal.
const LDC: u64 = 0xB82;
const LDCU: u64 = 0x7AC;
const MOVES: [u64; 3] = [0x802, 0x882, 0x424];
const NO_REGISTER: u64 = 0xFF;

/// An instruction's operand in a constant bank.
struct Constant {
    bank: u64,
    offset: u64,
    /// The bit at which the offset begins.
    shift: u32,
    /// Whether a register is added to the offset.
    is_indexed: bool,
}

impl Constant {
    fn of(instruction: u64) -> Option<Constant> {
        let opcode = instruction & 0xFFF;
        let shift = match opcode {
            LDCU => 37,
            _ if CONSTANT_FORMS.contains(&(opcode >> 9)) => 38,
            _ => return None,
        };
        Some(Constant {
            bank: instruction >> 54 & 0x1F,
            offset: instruction >> shift & 0xFFFF,
            shift,
            is_indexed: [LDC, LDCU].contains(&opcode) && instruction >> 24 & 0xFF != NO_REGISTER,
        })
    }

    /// Such a load may have the whole offset of its table in the register.
    fn may_hide_its_table(&self) -> bool {
        self.bank == VARIABLES && self.is_indexed && self.offset == 0
    }
}

pub(super) struct Code<'a, 'file> {
    elf: &'file Elf<'a>,
    /// By bank and offset: a variable's size in the bank, and its symbol.
    constants: BTreeMap<(u64, u64), (u64, SymbolIndex)>,
    /// By section and offset: the symbol whose address the loader writes there.
    relocations: BTreeMap<(usize, u64), SymbolIndex>,
    /// By a function's name: its own bank 2, which holds literals that its instructions have no room for.
    literals: HashMap<&'a str, &'a [u8]>,
    digests: HashMap<SymbolIndex, Digest>,
    allowance: Allowance,
}

impl<'a, 'file> Code<'a, 'file> {
    pub fn new(elf: &'file Elf<'a>) -> Result<Self> {
        let (mut constants, mut relocations, mut literals) =
            (BTreeMap::new(), BTreeMap::new(), HashMap::new());
        let (mut variables, mut allowance) = (None, Allowance::for_elf(elf));
        for section in elf.sections() {
            let name = section.name()?;
            allowance.spend(name.len())?;
            if name == ".nv.constant3" {
                variables = Some(section.index());
            } else if let Some(function) = name.strip_prefix(".nv.constant2.") {
                literals.insert(function, section.data()?);
            }
            for (offset, relocation) in section.relocations() {
                allowance.spend(size_of::<Digest>())?;
                if let RelocationTarget::Symbol(symbol) = relocation.target() {
                    relocations.insert((section.index().0, offset), symbol);
                    if name == ".nv.constant4" {
                        constants.insert((ADDRESSES, offset), (8, symbol));
                    }
                }
            }
        }
        for symbol in elf.symbols().filter(|it| it.size() > 0 && variables.is_some()) {
            if symbol.section_index() == variables {
                constants.insert((VARIABLES, symbol.address()), (symbol.size(), symbol.index()));
            }
        }
        Ok(Code { elf, constants, relocations, literals, digests: HashMap::new(), allowance })
    }

    /// Of a function's instructions, and of all that they refer to.
    pub fn digest_of_function(&mut self, text: &Section) -> Result<Digest> {
        self.function(text, 0)
    }

    fn function(&mut self, text: &Section, depth: usize) -> Result<Digest> {
        let (mut hasher, mut code) = (Sha256::new(), text.data()?.to_vec());
        self.allowance.spend(code.len())?;
        let first_halves = code.as_chunks().0.iter().step_by(2).map(|&it| u64::from_le_bytes(it));
        let mut instructions = Vec::from_iter(first_halves);

        // A literal that is the offset of a table is taken to be one, if a load may need it.
        let hiding = instructions.iter().filter_map(|&it| Constant::of(it));
        let (hiding, mut found) = (hiding.filter(Constant::may_hide_its_table).count(), 0);
        let name = text.name()?.strip_prefix(".text.").unwrap_or_default();
        let mut literals = self.literals.get(name).map_or(Vec::new(), |bank| bank.to_vec());
        self.allowance.spend(name.len() + literals.len())?;
        let mut is_table = |literal: u64| -> Result<bool> {
            let table = self.constants.get(&(VARIABLES, literal)).copied();
            let Some((_, table)) = table.filter(|_| hiding > 0 && literal > 0) else {
                return Ok(false);
            };
            hasher.update(self.symbol(table, depth + 1)?);
            found += 1;
            Ok(true)
        };
        for instruction in &mut instructions {
            if MOVES.contains(&(*instruction & 0xFFF)) && is_table(*instruction >> 32)? {
                *instruction &= u64::from(u32::MAX);
            }
        }
        for literal in literals.as_chunks_mut().0 {
            if is_table(u32::from_le_bytes(*literal).into())? {
                *literal = [0; 4];
            }
        }
        for instruction in &mut instructions {
            if let Some(constant @ Constant { bank, offset, shift, .. }) =
                Constant::of(*instruction)
                && !(constant.may_hide_its_table() && found >= hiding)
                && let Some((&(_, start), &(size, symbol))) =
                    self.constants.range((bank, 0)..=(bank, offset)).next_back()
                && offset - start < size
            {
                hasher.update(self.symbol(symbol, depth + 1)?);
                *instruction -= start << shift;
            }
        }
        for (half, instruction) in code.as_chunks_mut().0.iter_mut().step_by(2).zip(instructions) {
            *half = instruction.to_le_bytes();
        }
        self.add_relocations(&mut hasher, text.index(), 0, text.size(), depth)?;
        Ok(hasher.chain_update(literals).chain_update(code).finalize().into())
    }

    fn symbol(&mut self, index: SymbolIndex, depth: usize) -> Result<Digest> {
        if depth > DEEPEST {
            return Ok(Digest::default());
        }
        if !self.digests.contains_key(&index) {
            // A function that calls itself finds this.
            self.digests.insert(index, Digest::default());
            let digest = self.new_symbol(index, depth)?;
            self.digests.insert(index, digest);
        }
        Ok(self.digests[&index])
    }

    fn new_symbol(&mut self, index: SymbolIndex, depth: usize) -> Result<Digest> {
        let elf = self.elf;
        let symbol = elf.symbol_by_index(index)?;
        let (start, size) = (symbol.address(), symbol.size());
        if let Some(section) = symbol.section_index() {
            let section = elf.section_by_index(section)?;
            if symbol.kind() == SymbolKind::Text {
                let within = Sha256::new().chain_update(start.to_le_bytes());
                return Ok(within.chain_update(self.function(&section, depth)?).finalize().into());
            }
            // Before linking, these sections have a size and an offset though they have no contents.
            let name = section.name()?;
            let is_empty = name == ".nv.global" || name.starts_with(".nv.shared");
            let data = if is_empty { &[] } else { section.data()? };
            if let Ok(contents @ [_, ..]) = Fields(data).bytes(start, size) {
                self.allowance.spend(contents.len())?;
                let mut hasher = Sha256::new().chain_update(contents);
                self.add_relocations(&mut hasher, section.index(), start, size, depth)?;
                return Ok(hasher.finalize().into());
            }
        }
        // What has no contents here is known only by its name. An anonymous namespace's own name
        // depends on the build's folder.
        self.allowance.spend(symbol.name()?.len())?;
        let name = demangled(symbol.name()?);
        Ok(Sha256::digest(name.rsplit("::").next().unwrap_or_default()).into())
    }

    fn add_relocations(
        &mut self,
        hasher: &mut Sha256,
        SectionIndex(section): SectionIndex,
        start: u64,
        size: u64,
        depth: usize,
    ) -> Result<()> {
        let own = self.relocations.range((section, start)..(section, start.saturating_add(size)));
        for (offset, symbol) in Vec::from_iter(own.map(|(&(_, offset), &symbol)| (offset, symbol)))
        {
            self.allowance.spend(size_of::<Digest>())?;
            hasher.update((offset - start).to_le_bytes());
            hasher.update(self.symbol(symbol, depth + 1)?);
        }
        Ok(())
    }
}
