//! What a case is prepared from, and transfers to and from the device.

use std::{any::Any, cell::RefCell, marker::PhantomData, ops::Deref, ops::Range, rc::Rc};

use anyhow::Result;
use bytemuck::{AnyBitPattern, NoUninit};
use cubecl::{bytes::Bytes, server::Handle};

use super::{Client, Config};

/// Buffers are whole 16-byte vectors, the widest load.
const VECTOR_BYTES: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Input {
    /// rocPRIM's input, which is the one that is timed.
    Timed,
    /// One that can expose mistakes, and whose sums are exact. It is only checked.
    Random,
}

/// Everything that preparing a case may depend on.
pub struct Setup<'a> {
    pub client: &'a Client,
    /// The size of the input in bytes; at least 1 KiB, and not always a multiple of anything.
    pub size: u64,
    pub seed: u32,
    pub input: Input,
    /// The case's row of the tuning table, with overrides applied. Empty if it names no row.
    pub config: &'a Config,
    pub reused: &'a Reused,
}

impl Setup<'_> {
    /// An uninitialised device buffer of at least `bytes`, rounded up to 16 bytes.
    pub fn empty(&self, bytes: usize) -> Handle {
        self.client.empty(bytes.max(1).next_multiple_of(VECTOR_BYTES))
    }

    /// What `make` gave for an earlier case with this `key`, or else what it gives now. The key
    /// must name all that the value depends on but the seed. `bytes` is roughly what it holds, on
    /// the host and the device; the longest unused values are dropped when there are too many.
    pub fn reuse<T: 'static>(
        &self,
        key: &str,
        bytes: u64,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<Rc<T>> {
        let value = match self.reused.take(key) {
            Some(value) => value,
            None => Rc::new(make()?),
        };
        self.reused.keep(Kept { key: key.to_owned(), bytes, value: value.clone() });
        Ok(value)
    }
}

/// Inputs kept from one case to the next, most recently used last.
pub struct Reused {
    budget: u64,
    kept: RefCell<Vec<Kept>>,
}

struct Kept {
    key: String,
    bytes: u64,
    value: Rc<dyn Any>,
}

impl Reused {
    /// Keeps up to `budget` bytes.
    pub fn new(budget: u64) -> Self {
        Reused { budget, kept: RefCell::default() }
    }

    pub(crate) fn clear(&self) {
        self.kept.borrow_mut().clear();
    }

    fn take<T: 'static>(&self, key: &str) -> Option<Rc<T>> {
        let mut kept = self.kept.borrow_mut();
        let index = kept.iter().position(|kept| kept.key == key && kept.value.is::<T>())?;
        kept.remove(index).value.downcast().ok()
    }

    fn keep(&self, value: Kept) {
        let mut kept = self.kept.borrow_mut();
        kept.push(value);
        while kept.iter().map(|kept| kept.bytes).sum::<u64>() > self.budget {
            kept.remove(0);
        }
    }
}

/// Copies `items` to a new device buffer, padded with zeros to 16 bytes.
pub fn upload<T: NoUninit>(client: &Client, items: &[T]) -> Handle {
    let source: &[u8] = bytemuck::cast_slice(items);
    let mut vectors = vec![0u128; source.len().div_ceil(VECTOR_BYTES).max(1)];
    bytemuck::cast_slice_mut(&mut vectors)[..source.len()].copy_from_slice(source);
    client.create(Bytes::from_elems(vectors))
}

/// The first `count` items of a device buffer, once all queued work is done.
pub fn read<T: AnyBitPattern + Send + Sync>(
    client: &Client,
    handle: &Handle,
    count: usize,
) -> Result<impl Deref<Target = [T]> + Send + Sync + use<T>> {
    read_range(client, handle, 0..count)
}

/// Some items of a device buffer, once all queued work is done.
pub fn read_range<T: AnyBitPattern + Send + Sync>(
    client: &Client,
    handle: &Handle,
    items: Range<usize>,
) -> Result<impl Deref<Target = [T]> + Send + Sync + use<T>> {
    /// Vulkan copies from offsets that are multiples of up to this.
    const ALIGNMENT: usize = 256;
    let (start, end) = (items.start * size_of::<T>(), items.end * size_of::<T>());
    let size = handle.size_in_used() as usize;
    anyhow::ensure!(end <= size, "cannot read {end} bytes from a buffer of {size}");
    let first = start.min(size.saturating_sub(1)) / ALIGNMENT * ALIGNMENT;
    let last = end.max(first + 1).next_multiple_of(VECTOR_BYTES).min(size);
    let part = handle.clone().offset_start(first as u64).offset_end((size - last) as u64);
    let mut bytes = client.read_one(part)?;
    if !bytes.as_ptr().cast::<T>().is_aligned() {
        bytes = Bytes::from_elems(bytemuck::pod_collect_to_vec::<u8, u128>(&bytes));
    }
    Ok(Items { bytes, range: start - first..end - first, item: PhantomData })
}

/// A typed view of the transfer buffer itself, which spares large outputs a copy.
struct Items<T> {
    bytes: Bytes,
    range: Range<usize>,
    item: PhantomData<T>,
}

impl<T: AnyBitPattern> Deref for Items<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        bytemuck::cast_slice(&self.bytes[self.range.clone()])
    }
}
