//! A full disk is waited out, and is never held against a commit.
//!
//! A program that cannot write may fail in any way, or not notice. So nothing is believed of a process
//! that ran while the disk was full: its lease's work is done again once there is room.

use std::{
    fs::File,
    io, thread,
    time::{Duration, Instant},
};

use anyhow::anyhow;
use primfleet_proto::CompleteRequest;
use tokio_util::sync::CancellationToken;

use super::{Job, Node, WorkError};
use crate::process::{self, Ended, Process, Running};

/// The last is git's.
const COMPLAINTS: [&str; 3] =
    ["No space left on device", "Disk quota exceeded", "Out of diskspace"];
const POLL: Duration = Duration::from_millis(100);
/// The pause before work is tried again doubles between these, since the work itself may be what
/// fills the disk.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(120);

/// The first line that tells of a full disk.
pub fn complaint(text: &str) -> Option<&str> {
    text.lines().find(|line| COMPLAINTS.iter().any(|complaint| line.contains(complaint)))
}

fn no_space() -> io::Error {
    io::Error::from_raw_os_error(libc::ENOSPC)
}

impl Node {
    /// Does `work`, and does it again for up to `--disk-wait` while it fails for want of disk.
    pub(super) fn with_room<T>(
        &self,
        lease: u64,
        stop: &CancellationToken,
        work: impl Fn() -> Result<T, WorkError>,
    ) -> Result<T, WorkError> {
        let (mut first_failure, mut pause) = (None, FIRST_PAUSE);
        loop {
            let error = match work() {
                Err(WorkError::Node(error)) if self.is_for_want_of_disk(&error) => error,
                other => return other,
            };
            let failed = Instant::now();
            let is_repeat = first_failure.is_some();
            let first_failure = *first_failure.get_or_insert(failed);
            let problem = self.full_disk();
            tracing::warn!("{problem}, so waiting for room: {error:#}");
            self.build_output().insert(lease, format!("{problem}, so waiting for room"));
            self.store.make_room(is_repeat);
            let has_expired = || first_failure.elapsed() >= self.options.disk_wait;
            while !has_expired()
                && !stop.is_cancelled()
                && (failed.elapsed() < pause || !self.has_room())
            {
                thread::sleep(POLL);
            }
            self.build_output().remove(&lease);
            if stop.is_cancelled() || (has_expired() && self.store.is_full()) {
                return Err(WorkError::HandBack);
            } else if has_expired() {
                return Err(error.context(format!("{problem} whenever this work is tried")).into());
            }
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    pub(super) fn is_for_want_of_disk(&self, error: &anyhow::Error) -> bool {
        complaint(&format!("{error:#}")).is_some() || self.store.is_full()
    }

    /// Whether the disk has room, after removing what the caches can spare if it had none.
    pub fn has_room(&self) -> bool {
        if self.store.is_full() {
            self.store.make_room(false);
        }
        !self.store.is_full()
    }

    pub fn full_disk(&self) -> String {
        format!("the disk of {} is full", self.options.data.display())
    }

    pub fn spool(&self, outcome: &CompleteRequest) -> io::Result<()> {
        self.store.spool.keep(outcome).or_else(|_| {
            self.store.make_room(false);
            self.store.spool.keep(outcome)
        })
    }
}

impl Job<'_> {
    /// As [`process::supervise`], but stops the process, and fails, if the disk fills.
    pub(super) fn supervise(
        &self,
        process: Process,
        stdout: Option<File>,
        mut time_left: impl FnMut(&Running) -> Option<Duration>,
    ) -> io::Result<Ended> {
        let mut was_full = false;
        let ended = process::supervise(process, stdout, self.stop, |running| {
            was_full |= self.node.store.is_full();
            if was_full { None } else { time_left(running) }
        })?;
        if was_full || self.node.store.is_full() { Err(no_space()) } else { Ok(ended) }
    }

    /// For a process that failed. A quota, or a disk that was full only for a moment, shows in its log.
    pub(super) fn check_disk(&self, log: &str) -> anyhow::Result<()> {
        match complaint(log) {
            Some(line) => Err(anyhow!("a process ran out of disk: {line}")),
            None => Ok(()),
        }
    }
}

/// Marks an error as the disk's, while that still shows.
pub fn blame_disk(error: anyhow::Error) -> anyhow::Error {
    if complaint(&format!("{error:#}")).is_some() { error } else { error.context(no_space()) }
}
