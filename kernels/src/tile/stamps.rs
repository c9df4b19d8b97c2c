//! Numbers that mark what one launch wrote, since recycled memory is unlikely to hold them.

use std::sync::atomic::{AtomicU32, Ordering};

const FIRST: u32 = 0x9E37_79B9;
static NEXT: AtomicU32 = AtomicU32::new(FIRST);

pub fn next() -> u32 {
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// Makes a launch's arguments the same whatever came before it. Only for a process that runs nothing.
pub fn restart() {
    NEXT.store(FIRST, Ordering::Relaxed);
}
