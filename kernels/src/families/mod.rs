//! The benchmark families. Each has a `cases` function, which is listed in [`FAMILIES`].

pub mod block_discontinuity;
pub mod device_reduce_by_key;
pub mod device_search_n;
pub mod device_segmented_scan;
pub mod warp_scan;

use crate::family::Case;

const FAMILIES: &[fn() -> Vec<Case>] = &[
    block_discontinuity::cases,
    device_reduce_by_key::cases,
    device_search_n::cases,
    device_segmented_scan::cases,
    warp_scan::cases,
];

/// Every family's default cases, sorted by id.
pub fn cases() -> Vec<Case> {
    let mut cases: Vec<Case> = FAMILIES.iter().flat_map(|cases| cases()).collect();
    cases.sort_by_cached_key(Case::id);
    cases
}
