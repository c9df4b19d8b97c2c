//! Digests of AMD machine code that do not depend on where anything lies.
//!
//! Code reaches a constant table or a function by adding a literal offset to the program counter, so
//! its bytes change when another kernel is added, and stay the same when the table changes. In a
//! digest, each such literal is replaced by the digest of what it points to.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Context, Result};
use object::{
    Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget, SymbolKind,
};
use sha2::{Digest as _, Sha256};

use super::{Allowance, Digest, Elf, Fields};

/// Calls that are nested deeper than this count only by their instructions.
const DEEPEST: usize = 64;
/// The opcodes of `s_getpc_b64` on gfx9, on gfx10, and from gfx11 on.
const GET_PC: [u32; 3] = [0x1C, 0x1F, 0x47];
const SOP1: u32 = 0xBE80_0000;
const S_ADD_U32: u32 = 0x8000_0000;
const S_ADDC_U32: u32 = 0x8200_0000;
/// The operand that stands for a literal in the next word.
const LITERAL: u32 = 0xFF;
/// How many other instructions, such as waits, may precede each of the two additions.
const GAP: usize = 3;

/// A use of an address by code or data.
#[derive(Clone, Copy)]
struct Reference {
    /// Where its bytes are: a literal for each half in code, and one pointer in data.
    places: [u64; 2],
    target: u64,
}

#[derive(Clone, Copy)]
struct Symbol<'a> {
    name: &'a str,
    size: u64,
}

pub(super) struct Code<'a> {
    /// By address: the contents of the loaded sections. One that starts as zeros is empty.
    sections: BTreeMap<u64, &'a [u8]>,
    symbols: BTreeMap<u64, Symbol<'a>>,
    addresses: HashMap<&'a str, u64>,
    /// By the address of their first bytes.
    references: BTreeMap<u64, Reference>,
    /// Data without a symbol reaches up to the next of these addresses.
    boundaries: BTreeSet<u64>,
    digests: HashMap<u64, Digest>,
    allowance: Allowance,
}

impl<'a> Code<'a> {
    pub fn new(elf: &Elf<'a>) -> Result<Code<'a>> {
        let mut code = Code {
            sections: BTreeMap::new(),
            symbols: BTreeMap::new(),
            addresses: HashMap::new(),
            references: BTreeMap::new(),
            boundaries: BTreeSet::new(),
            digests: HashMap::new(),
            allowance: Allowance::for_elf(elf),
        };
        for section in elf.sections().filter(|section| section.address() > 0) {
            code.sections.insert(section.address(), section.data()?);
        }
        let mut functions = BTreeSet::new();
        for symbol in elf.symbols().chain(elf.dynamic_symbols()).filter(|it| it.size() > 0) {
            let (name, address, size) = (symbol.name()?, symbol.address(), symbol.size());
            code.allowance.spend(name.len())?;
            code.symbols.insert(address, Symbol { name, size });
            code.addresses.insert(name, address);
            if symbol.kind() == SymbolKind::Text {
                functions.insert(address);
            }
        }
        for start in functions {
            let instructions = code.contents(start, code.symbols[&start].size);
            code.allowance.spend(instructions.len())?;
            let found = references(start, instructions);
            code.references.extend(found.into_iter().map(|it| (it.places[0], it)));
        }
        for (place, relocation) in elf.dynamic_relocations().into_iter().flatten() {
            let base = match (relocation.target(), elf.dynamic_symbol_table()) {
                (RelocationTarget::Symbol(at), Some(table)) => table.symbol_by_index(at)?.address(),
                _ => 0,
            };
            let target = base.wrapping_add_signed(relocation.addend());
            code.references
                .insert(place, Reference { places: [place, place.wrapping_add(4)], target });
        }
        code.boundaries.extend(code.symbols.keys());
        code.boundaries.extend(code.references.values().map(|it| it.target));
        Ok(code)
    }

    /// A symbol's address and contents.
    pub fn symbol(&self, name: &str) -> Result<(u64, &'a [u8])> {
        let address = self.addresses.get(name);
        let &address = address.with_context(|| format!("it lacks the symbol `{name:.200}`"))?;
        Ok((address, self.contents(address, self.symbols[&address].size)))
    }

    /// Of the function or the data at this address, and of all that it refers to.
    pub fn digest_at(&mut self, address: u64) -> Result<Digest> {
        self.digest(address, 0)
    }

    fn digest(&mut self, address: u64, depth: usize) -> Result<Digest> {
        let before = self.symbols.range(..=address).next_back();
        let symbol = before.filter(|(start, symbol)| address - **start < symbol.size);
        let (start, bytes, label) = match symbol.map(|(&start, &symbol)| (start, symbol)) {
            Some((start, Symbol { name, size })) => {
                let bytes = self.contents(start, size);
                // Variables that start as zeros can be told apart only by their names.
                (start, bytes, if bytes.is_empty() { name } else { "" })
            }
            None => {
                let end = self.boundaries.range(address.saturating_add(1)..).next();
                (address, self.contents(address, end.unwrap_or(&u64::MAX) - address), "")
            }
        };
        if !self.digests.contains_key(&start) {
            // A function that calls itself finds this.
            self.digests.insert(start, Digest::default());
            let digest = self.digest_of(start, bytes, depth)?;
            self.digests.insert(start, digest.chain_update(label).finalize().into());
        }
        let within = (address - start).to_le_bytes();
        Ok(Sha256::new().chain_update(self.digests[&start]).chain_update(within).finalize().into())
    }

    fn digest_of(&mut self, start: u64, bytes: &[u8], depth: usize) -> Result<Sha256> {
        self.allowance.spend(bytes.len())?;
        let own = start..start.saturating_add(bytes.len() as u64);
        let found = self.references.range(own.clone()).map(|(_, reference)| *reference);
        // A long branch within the function is an ordinary part of it.
        let found: Vec<Reference> = found.filter(|it| !own.contains(&it.target)).collect();
        let (mut hasher, mut masked) = (Sha256::new(), bytes.to_vec());
        for Reference { places, target } in found {
            for place in places {
                masked
                    .iter_mut()
                    .skip(place.wrapping_sub(start) as usize)
                    .take(4)
                    .for_each(|it| *it = 0);
            }
            if depth < DEEPEST {
                hasher.update(self.digest(target, depth + 1)?);
            }
        }
        // Data without a symbol ends in whatever padding its neighbour needs.
        let end = masked.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        Ok(hasher.chain_update(&masked[..end]))
    }

    /// Up to `size` bytes, as far as their section goes.
    fn contents(&self, address: u64, size: u64) -> &'a [u8] {
        let Some((start, data)) = self.sections.range(..=address).next_back() else { return &[] };
        let offset = address - start;
        let length = size.min((data.len() as u64).saturating_sub(offset));
        Fields(data).bytes(offset, length).unwrap_or_default()
    }
}

/// Finds `s_getpc_b64 s[n:n+1]`, `s_add_u32 sn, sn, LOW` and `s_addc_u32 sn+1, sn+1, HIGH`.
fn references(start: u64, instructions: &[u8]) -> Vec<Reference> {
    let words: &[[u8; 4]] = instructions.as_chunks().0;
    let word = |at: usize| words.get(at).map(|&bytes| u32::from_le_bytes(bytes));
    let address = |at: usize| start.wrapping_add(4 * at as u64);
    // The index of the literal that is added to a register.
    let literal = |from: usize, opcode: u32, register: u32| {
        let addition = opcode | register << 16 | LITERAL << 8 | register;
        (from..=from + GAP).find(|&at| word(at) == Some(addition)).map(|at| at + 1)
    };
    let reference = |at: usize, register: u32| {
        let low = literal(at + 1, S_ADD_U32, register)?;
        let high = literal(low + 1, S_ADDC_U32, register + 1)?;
        let offset = u64::from(word(high)?) << 32 | u64::from(word(low)?);
        let target = address(at + 1).wrapping_add(offset);
        Some(Reference { places: [address(low), address(high)], target })
    };
    let mut found = Vec::new();
    for (at, &bytes) in words.iter().enumerate() {
        let instruction = u32::from_le_bytes(bytes);
        if instruction & 0xFF80_0000 == SOP1 && GET_PC.contains(&(instruction >> 8 & 0xFF)) {
            found.extend(reference(at, instruction >> 16 & 0x7F));
        }
    }
    found
}
