//! Has glibc give back memory that is free. By default it keeps much of that for the thread that freed
//! it, so the peaks of a large run's steps would add up.

/// Call it once, at the start.
pub(super) fn configure() {
    // A fixed threshold also stops glibc from raising the one at which a heap shrinks.
    #[cfg(target_env = "gnu")]
    // SAFETY: it only sets a parameter of the allocator, under the allocator's lock.
    unsafe {
        nix::libc::mallopt(nix::libc::M_MMAP_THRESHOLD, 1 << 20);
    }
}

pub(super) fn release() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it has no preconditions, and touches only memory that is free.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
