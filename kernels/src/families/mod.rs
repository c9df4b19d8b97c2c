//! The benchmark families. Each `pub mod` line registers one, through its `cases` function.

pub mod block_discontinuity;
pub mod device_reduce_by_key;
pub mod device_search_n;
pub mod device_segmented_scan;
pub mod warp_scan;

use crate::family::Case;

const FAMILIES: &[fn() -> Vec<Case>] = include!(concat!(env!("OUT_DIR"), "/families.rs"));

/// Every family's default cases, sorted by id.
pub fn cases() -> Vec<Case> {
    let mut cases: Vec<Case> = FAMILIES.iter().flat_map(|cases| cases()).collect();
    cases.sort_by_cached_key(Case::id);
    cases
}
