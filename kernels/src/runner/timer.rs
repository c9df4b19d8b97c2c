//! Timing launches on the device.

use std::time::Instant;

use anyhow::{Result, ensure};
use cubecl::{future::block_on, server::Handle};

use crate::{
    device::Device,
    family::{Client, read, upload},
    gpu::{self, Native, memory},
};

const STAMP: Native = Native {
    entry: "stamp",
    source: concat!(
        include_str!("clock.cpp"),
        r#"extern "C" __global__ void stamp(unsigned long long* time) { *time = now(); }"#
    ),
};
/// Keeps the stream busy while the host queues the work behind it.
const HOLD: Native = Native {
    entry: "hold",
    source: concat!(
        include_str!("clock.cpp"),
        r#"extern "C" __global__ void hold(unsigned long long* time, const unsigned long long* ticks) {
            const unsigned long long start = now(), length = *ticks;
            *time = start;
            while (now() - start < length) {}
        }"#
    ),
};

pub const LARGEST_BATCH: usize = 32;
/// The holds to choose from, each twice the last: 0.25 ms to 16 ms.
const HOLDS: usize = 7;
const SHORTEST_HOLD_NS: f64 = 250e3;

/// A batch to take.
#[derive(Debug, Clone, Copy)]
pub struct Order {
    /// At most [`LARGEST_BATCH`].
    pub count: usize,
    /// How many times to double the host's head start.
    pub hold: usize,
}

impl Order {
    pub const ONE: Order = Order { count: 1, hold: 0 };
}

/// The times of some launches, in nanoseconds.
#[derive(Debug, Default)]
pub struct Batch {
    pub samples: Vec<f64>,
    /// Launches that the device began before the host had queued all of them. Their times may
    /// include a wait for the host.
    pub exposed: Vec<f64>,
}

pub struct Timer {
    client: Client,
    /// Written before each sample, to push the last one's data out of the caches.
    scratch: Option<Handle>,
    /// Absent on Vulkan, which has timestamp queries instead.
    clock: Option<Clock>,
}

struct Clock {
    tick_ns: f64,
    times: Handle,
    hold_ticks: Handle,
}

impl Timer {
    pub fn new(client: &Client, device: &Device, hot: bool) -> Self {
        let clears = !hot && device.cache_clear_bytes > 0;
        let clock = device.tick_ns.map(|tick_ns| {
            let ticks = |step| ((SHORTEST_HOLD_NS / tick_ns) as u64) << step;
            Clock {
                tick_ns,
                times: client.empty(8 * (2 * LARGEST_BATCH + 2)),
                hold_ticks: upload(client, &std::array::from_fn::<_, HOLDS, _>(ticks)),
            }
        });
        let scratch = clears.then(|| client.empty(device.cache_clear_bytes as usize));
        Timer { client: client.clone(), scratch, clock }
    }

    pub fn clears_cache(&self) -> bool {
        self.scratch.is_some()
    }

    /// Times calls of `launch`.
    pub fn batch(&self, order: Order, launch: &dyn Fn() -> Result<()>) -> Result<Batch> {
        match &self.clock {
            Some(clock) => self.stamped(clock, order, launch),
            None => {
                let samples =
                    (0..order.count).map(|_| self.queried(launch)).collect::<Result<_>>()?;
                Ok(Batch { samples, exposed: Vec::new() })
            }
        }
    }

    fn clear_cache(&self) {
        if let Some(scratch) = &self.scratch {
            memory::fill(&self.client, scratch, 0);
        }
    }

    /// Queues the timer's own kernels around the launches.
    pub fn queue(&self, order: Order, launch: &dyn Fn() -> Result<()>) -> Result<()> {
        let Some(clock) = &self.clock else { return Ok(()) };
        let slot = |buffer: &Handle, index: usize| buffer.clone().offset_start(8 * index as u64);
        HOLD.launch(
            &self.client,
            [clock.times.clone(), slot(&clock.hold_ticks, order.hold.min(HOLDS - 1))],
        );
        for sample in 0..order.count {
            self.clear_cache();
            STAMP.launch(&self.client, [slot(&clock.times, 2 * sample + 1)]);
            launch()?;
            STAMP.launch(&self.client, [slot(&clock.times, 2 * sample + 2)]);
        }
        Ok(())
    }

    fn stamped(
        &self,
        clock: &Clock,
        order: Order,
        launch: &dyn Fn() -> Result<()>,
    ) -> Result<Batch> {
        self.queue(order, launch)?;
        let ticks = read::<u64>(&self.client, &clock.times, 2 * order.count + 1)?;
        let device: Vec<f64> =
            ticks.iter().map(|tick| tick.wrapping_sub(ticks[0]) as f64 * clock.tick_ns).collect();
        // Launches of an earlier batch that failed may come first.
        let host = std::mem::take(&mut *self.client.info().native_launches.lock().unwrap());
        Ok(sort_out(&device, &host[host.len() - device.len()..]))
    }

    fn queried(&self, launch: &dyn Fn() -> Result<()>) -> Result<f64> {
        struct Lent<'a>(&'a dyn Fn() -> Result<()>);
        // SAFETY: `profile` calls the closure on another thread, but blocks this one meanwhile.
        unsafe impl Send for Lent<'_> {}

        self.clear_cache();
        // `profile` would turn an earlier error into text, and hide what kind it is.
        gpu::wait(&self.client)?;
        let lent = Lent(launch);
        let profiled = self.client.profile(move || { lent }.0(), "sample");
        gpu::wait(&self.client)?;
        let (launched, profile) = profiled?;
        launched?;
        let time = block_on(profile.resolve()).duration().as_nanos() as f64;
        ensure!(time > 0.0, "the device's timestamps did not advance");
        Ok(time)
    }
}

/// `device` is when the hold and then each stamp ran, counted from the hold's start. `host` is when
/// each was being queued. The hold cannot start before it is queued, so a sample whose last stamp
/// was queued sooner after that than its first one ran never waited for the host.
fn sort_out(device: &[f64], host: &[(Instant, Instant)]) -> Batch {
    let mut batch = Batch::default();
    for (ran, queued) in device[1..].chunks(2).zip(host[1..].chunks(2)) {
        let hidden = ((queued[1].1 - host[0].0).as_nanos() as f64) < ran[0];
        if hidden { &mut batch.samples } else { &mut batch.exposed }.push(ran[1] - ran[0]);
    }
    batch
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_sample_queued_after_it_began_is_set_aside() {
        let start = Instant::now();
        let at = |ns| (start + Duration::from_nanos(ns), start + Duration::from_nanos(ns + 5));
        let batch = sort_out(&[0.0, 100.0, 150.0, 200.0, 290.0], &[0, 10, 90, 110, 280].map(at));
        assert_eq!((batch.samples, batch.exposed), (vec![50.0], vec![90.0]));
    }
}
