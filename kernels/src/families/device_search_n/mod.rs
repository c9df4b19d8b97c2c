//! The search for consecutive matches: rocPRIM's `device_search_n`.

mod cases;
mod kernel;
pub mod reference;
#[cfg(test)]
mod tests;

use cubecl::{prelude::*, server::Handle};

use crate::{
    element::{Element, Layout},
    operator::Predicate,
    tile::{LaunchError, Shape, States, TileConfig, array, grid},
};
pub use cases::cases;

/// Positions, up to the end of the last tile, are `u32`s.
const MAX_ITEMS: usize = u32::MAX as usize - (1 << 17);
/// A thread keeps one bit for each of its items in a `u64`.
const MAX_ITEMS_PER_THREAD: u32 = 64;

/// What [`search_n`] works on.
#[derive(Debug, Clone, Copy)]
pub struct SearchN<'a> {
    pub input: &'a Handle,
    /// The number of items in it.
    pub len: usize,
    /// How many consecutive items must match.
    pub count: usize,
    /// The one item that they are tested against.
    pub value: &'a Handle,
    /// Receives the answer, as a `u32`.
    pub position: &'a Handle,
}

/// The tunable shape of [`search_n`]. It changes only the speed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct SearchConfig {
    pub tile: TileConfig,
    /// The largest count for which a block reads the items before its tile itself. Above it, or
    /// above one 16-byte load a thread, the block asks earlier blocks by a look-back.
    pub threshold: u32,
}

impl SearchConfig {
    /// `items_per_thread` is rounded up to whole 16-byte loads.
    pub fn new(block_size: u32, items_per_thread: u32, threshold: u32) -> Self {
        Self { tile: TileConfig::new(block_size, items_per_thread), threshold }
    }

    fn untuned(layout: Layout) -> Self {
        Self::new(256, 4 * layout.per_chunk() as u32, 64)
    }

    fn looks_back(self, count: usize, layout: Layout) -> bool {
        let halo = self.tile.block_size as usize * layout.per_chunk();
        count > halo.min(self.threshold as usize)
    }
}

/// Queues the search for the lowest position at which `count` consecutive items all pass
/// `P::test(item, value)`. If there is none, the answer is `len`.
///
/// - A `count` above `len` is an error. A `count` of 0 is found at 0, in an empty input too.
/// - Nothing goes back to the host, and no block relies on another making progress.
/// - Tiles that start after a match has been found are not read.
///
/// Without a `config`, one is chosen from the type's size.
///
/// ```
/// use primfleet_kernels::{SearchN, operator::Equal, search_n};
/// # let client = primfleet_kernels::testing::client();
///
/// let input = client.create_from_slice(&[7, 7, 9, 7, 7, 7, 7, 9]);
/// let (value, position) = (client.create_from_slice(&[7]), client.empty(4));
/// let search = SearchN { input: &input, len: 8, count: 3, value: &value, position: &position };
/// search_n::<u8, Equal, _>(&client, search, None)?;
/// assert_eq!(client.read_one(position)?[..], 3u32.to_le_bytes());
/// # anyhow::Ok(())
/// ```
pub fn search_n<T: Element, P: Predicate, R: Runtime>(
    client: &ComputeClient<R>,
    search: SearchN,
    config: Option<SearchConfig>,
) -> Result<(), LaunchError> {
    launch::<P, R>(client, search, T::LAYOUT, config.unwrap_or(SearchConfig::untuned(T::LAYOUT)))
}

fn launch<P: Predicate, R: Runtime>(
    client: &ComputeClient<R>,
    search: SearchN,
    layout: Layout,
    config: SearchConfig,
) -> Result<(), LaunchError> {
    let SearchN { input, len, count, value, position } = search;
    LaunchError::check_count("items", len, MAX_ITEMS)?;
    LaunchError::check_count("consecutive matches", count, len)?;
    LaunchError::check_items_per_thread(config.tile, MAX_ITEMS_PER_THREAD)?;
    let span = config.tile.items_per_thread.next_multiple_of(layout.per_chunk() as u32);
    // What the blocks scan is the length of a run of matches.
    let shape = Shape::new(client, config.tile, u32::LAYOUT, 1, span)?;
    let tiles = (len as u32).div_ceil(shape.tile_items());
    // The look-back counts heads, of which each thread has one at most, in 31 bits.
    let threads = tiles as usize * shape.block_size as usize;
    LaunchError::check_count("threads", threads, i32::MAX as usize - 1)?;
    let input = || array(client, "input", input, len, layout.size());
    let position = || array(client, "position", position, 1, 4);
    let (chunks, items) = (input()?, input()?);
    let value = array(client, "value", value, 1, layout.size())?;

    let looks_back = config.looks_back(count, layout);
    let states = States::new(client, if looks_back { tiles } else { 0 }, shape);
    let block = CubeDim::new_1d(shape.block_size);
    // SAFETY: `array` has checked every buffer against the lengths that the kernels keep within.
    unsafe {
        let unless_found = if count == 0 { 0 } else { len as u32 };
        let blocks = grid(client, states.words.div_ceil(shape.block_size));
        kernel::start_search::launch_unchecked(
            client,
            blocks,
            block,
            states.argument(),
            position()?,
            unless_found,
        );
        if count > 0 {
            kernel::search_tiles::launch_unchecked::<P, R>(
                client,
                grid(client, tiles),
                block,
                layout.words(),
                chunks,
                items,
                value,
                position()?,
                states.argument(),
                len as u32,
                count as u32,
                tiles,
                kernel::Plan { layout, shape, looks_back },
                layout.storage(),
            );
        }
    }
    Ok(())
}
