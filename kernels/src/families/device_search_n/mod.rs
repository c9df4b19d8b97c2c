//! The search for consecutive matches: rocPRIM's `device_search_n`.

mod cases;
mod kernel;
pub mod reference;
#[cfg(test)]
mod tests;
mod tree;

use cubecl::{prelude::*, server::Handle};

use crate::{
    WarpShape,
    element::{Element, Layout},
    operator::Predicate,
    tile::{LaunchError, Schedule, Shape, TileConfig, array, grid},
};
pub use cases::cases;
use kernel::{Path, Plan};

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
    /// above one 16-byte load a thread, blocks join the runs at their tiles' ends.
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

    fn path(self, count: usize, layout: Layout) -> Path {
        let halo = self.tile.block_size as usize * layout.per_chunk();
        if count <= halo.min(self.threshold as usize) { Path::Halo } else { Path::Tree }
    }
}

/// Queues the search for the lowest position at which `count` consecutive items all pass
/// `P::test(item, value)`. If there is none, the answer is `len`.
///
/// - A `count` above `len` is an error. A `count` of 0 is found at 0, in an empty input too.
/// - Nothing goes back to the host, and no block ever waits for another.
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
    let Shape { block_size: block, plane, schedule, .. } =
        Shape::new(client, config.tile, layout, 1, span)?;
    let plan = Plan {
        layout,
        path: config.path(count, layout),
        block,
        plane,
        span,
        whole_block: WarpShape::new(client, block, block).expect("a block divides itself"),
        in_lockstep: !Shape::is_gpu(client),
        backwards: schedule == Schedule::Backwards,
    };
    let input = || array(client, "input", input, len, layout.size());
    let position = || array(client, "position", position, 1, 4);
    let (chunks, items) = (input()?, input()?);
    let value = array(client, "value", value, 1, layout.size())?;

    let tiles = (len as u32).div_ceil(plan.tile_items());
    let joint_count = if plan.path == Path::Tree { tiles.max(1) } else { 1 };
    let joints = client.empty(8 * joint_count as usize);
    let joints = || array(client, "joints", &joints, joint_count as usize, 8);
    // SAFETY: `array` has checked every buffer against the lengths that the kernels keep within.
    unsafe {
        kernel::start_search::launch_unchecked(
            client,
            grid(client, joint_count.div_ceil(block)),
            CubeDim::new_1d(block),
            joints()?,
            position()?,
            if count == 0 { 0 } else { len as u32 },
        );
        if count > 0 {
            kernel::search_tiles::launch_unchecked::<P, R>(
                client,
                grid(client, tiles),
                CubeDim::new_1d(block),
                layout.words(),
                chunks,
                items,
                value,
                position()?,
                joints()?,
                len as u32,
                count as u32,
                plan,
                layout.storage(),
            );
        }
    }
    Ok(())
}
