//! The types that the primitives work on, from 8 to 128 bits.
//!
//! Kernels are not generic over a Rust element type. They hold an item as one, two or four 32-bit
//! words ([`Item`]) and take its [`Layout`] as compile-time data. One Rust function therefore
//! serves every type, and types that differ only in sign share a compiled kernel. [`Element`] ties
//! a host type to its layout.

mod host;
mod item;
mod layout;

pub use half::f16;
pub use host::{Element, ElementType, PaddedPair, Pair};
pub(crate) use item::join_words;
pub use item::{
    Chunk, Item, chunk_item, load, load_vectors, long, pack, set_chunk_item, set_long, set_word,
    store, unpack, word,
};
pub use layout::{CHUNK_BYTES, Field, Layout};
