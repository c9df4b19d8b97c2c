//! How an element lies in memory and in registers.

use cubecl::ir::{ElemType, StorageType, UIntKind};

/// The width of the widest load or store that a thread can issue.
pub const CHUNK_BYTES: usize = 16;

/// A number within an element. Integers have no sign here: sums and equality do not depend on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Field {
    Int8,
    Int16,
    Int32,
    Int64,
    Int128,
    F16,
    F32,
    F64,
}

impl Field {
    /// Its size in bytes.
    pub const fn size(self) -> usize {
        match self {
            Self::Int8 => 1,
            Self::Int16 | Self::F16 => 2,
            Self::Int32 | Self::F32 => 4,
            Self::Int64 | Self::F64 => 8,
            Self::Int128 => 16,
        }
    }

    /// The bits of precision of a float; `None` for an integer.
    pub const fn precision(self) -> Option<u32> {
        match self {
            Self::F16 => Some(11),
            Self::F32 => Some(f32::MANTISSA_DIGITS),
            Self::F64 => Some(f64::MANTISSA_DIGITS),
            _ => None,
        }
    }
}

/// An element of one field, or of two laid out as a C struct.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    first: Field,
    second: Option<Field>,
}

impl Layout {
    /// A single number.
    pub const fn scalar(field: Field) -> Self {
        Self { first: field, second: None }
    }

    /// A struct of two numbers.
    ///
    /// # Panics
    /// Unless each has 4 or 8 bytes.
    pub const fn pair(first: Field, second: Field) -> Self {
        assert!(
            matches!(first.size(), 4 | 8) && matches!(second.size(), 4 | 8),
            "a pair's fields have 4 or 8 bytes"
        );
        Self { first, second: Some(second) }
    }

    /// The element's size in bytes, padding included: 1, 2, 4, 8 or 16.
    pub const fn size(self) -> usize {
        match self.second {
            None => self.first.size(),
            Some(second) => (self.first.size() + second.size()).next_power_of_two(),
        }
    }

    /// The `N` of its [`Item`](super::Item).
    pub const fn words(self) -> usize {
        self.size().div_ceil(4)
    }

    /// The `S` of an `Array<Vector<S, N>>` that holds one element at each index.
    pub const fn storage(self) -> StorageType {
        StorageType::Scalar(ElemType::UInt(match self.size() {
            1 => UIntKind::U8,
            2 => UIntKind::U16,
            _ => UIntKind::U32,
        }))
    }

    /// How many elements a [`Chunk`](super::Chunk) holds.
    pub const fn per_chunk(self) -> usize {
        CHUNK_BYTES / self.size()
    }

    /// The bits of an item's first word that belong to the element.
    pub const fn mask(self) -> u32 {
        if self.size() < 4 { (1 << (8 * self.size())) - 1 } else { u32::MAX }
    }

    /// One or two.
    pub const fn field_count(self) -> usize {
        if self.second.is_some() { 2 } else { 1 }
    }

    /// The field of that index.
    pub const fn field(self, index: usize) -> Field {
        match self.second {
            Some(second) if index == 1 => second,
            _ => self.first,
        }
    }

    /// The word at which the field of that index starts.
    pub const fn field_word(self, index: usize) -> usize {
        index * self.words() / 2
    }

    /// Whether a word is padding, which need not be moved between threads.
    pub fn is_padding(self, word: usize) -> bool {
        !(0..self.field_count()).any(|index| {
            let start = self.field_word(index);
            (start..start + self.field(index).size().div_ceil(4)).contains(&word)
        })
    }

    /// Whether any field is a float, so that sums depend on how they are grouped.
    pub fn has_floats(self) -> bool {
        (0..self.field_count()).any(|index| self.field(index).precision().is_some())
    }
}
