//! Sensors around one invocation.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use nix::unistd::Pid;
use primfleet_proto::Sensors;

use super::{Probe, Reading};
use crate::process::Running;

const PERIOD: Duration = Duration::from_millis(100);
/// A driver may go on listing a process for this long after its end.
const LINGER: Duration = Duration::from_secs(3);
const LINGER_POLL: Duration = Duration::from_millis(5);
/// From this load, the clocks are those that the work ran at.
const BUSY_PERCENT: f64 = 10.0;

/// Gathers one invocation's [`Sensors`].
pub struct Watch<'a> {
    probe: &'a dyn Probe,
    read_at: Instant,
    tally: Tally,
}

impl<'a> Watch<'a> {
    /// Call it just before the process starts.
    pub fn begin(probe: &'a dyn Probe) -> Self {
        Watch { probe, tally: Tally::new(probe.read()), read_at: Instant::now() }
    }

    /// Call it often while the process runs.
    pub fn tick(&mut self, running: &Running) {
        if self.read_at.elapsed() >= PERIOD {
            self.read_at = Instant::now();
            self.tally.during(self.probe.read(), || holders_in(running));
        }
    }

    /// Call it once the process is gone. On a quiet device it takes one reading.
    pub fn end(self) -> Sensors {
        let (ended, first) = (Instant::now(), self.probe.read());
        let mut users = first.users;
        while users > self.tally.sensors.other_users && ended.elapsed() < LINGER {
            thread::sleep(LINGER_POLL);
            users = self.probe.read().users;
        }
        let sensors = self.tally.sensors;
        let other_users = match sensors.other_users.max(users) {
            // Seeing none does not show that there were none.
            Some(0) if first.may_have_hidden_users => None,
            seen => seen,
        };
        Sensors { end_celsius: first.celsius, other_users, ..sensors }
    }
}

/// A fault counts when two readings in a row show it, so that one of our processes giving way to
/// the next, or a clock caught on its way up, is not one.
struct Tally {
    sensors: Sensors,
    /// The most processes of ours that had the GPU driver open at one time.
    ours: u32,
    previous_others: u32,
    previously_throttled: bool,
}

impl Tally {
    fn new(before: Reading) -> Self {
        let sensors = Sensors {
            start_celsius: before.celsius,
            peak_watts: before.watts,
            other_users: before.users,
            throttled: before.throttled.map(|_| false),
            ..Default::default()
        };
        Tally { sensors, ours: 1, previous_others: 0, previously_throttled: false }
    }

    fn during(&mut self, now: Reading, count_ours: impl FnOnce() -> u32) {
        let sensors = &mut self.sensors;
        sensors.peak_watts = merge(sensors.peak_watts, now.watts, f64::max);
        if now.busy_percent.is_none_or(|busy| busy >= BUSY_PERCENT) {
            sensors.core_mhz = merge(sensors.core_mhz, now.core_mhz, f64::min);
            sensors.memory_mhz = merge(sensors.memory_mhz, now.memory_mhz, f64::min);
        }
        if let Some(throttled) = now.throttled {
            sensors.throttled = sensors.throttled.max(Some(throttled && self.previously_throttled));
            self.previously_throttled = throttled;
        }
        if let Some(users) = now.users {
            if users > self.ours + sensors.other_users.unwrap_or_default() {
                self.ours = self.ours.max(count_ours());
            }
            let others = users.saturating_sub(self.ours);
            sensors.other_users = sensors.other_users.max(Some(others.min(self.previous_others)));
            self.previous_others = others;
        }
    }
}

fn merge(kept: Option<f64>, new: Option<f64>, pick: fn(f64, f64) -> f64) -> Option<f64> {
    kept.into_iter().chain(new).reduce(pick)
}

/// How many processes of an invocation have a GPU compute driver open.
fn holders_in(running: &Running) -> u32 {
    let list = |folder: String| fs::read_dir(folder).into_iter().flatten().flatten();
    let holds = |pid: &i32| {
        let mut files = list(format!("/proc/{pid}/fd")).filter_map(|fd| fd.path().read_link().ok());
        files.any(|file| matches!(file.to_str(), Some("/dev/kfd" | "/dev/nvidia-uvm")))
    };
    list("/proc".into())
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter(|&pid| running.includes(Pid::from_raw(pid)))
        .filter(holds)
        .count() as u32
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;

    fn users(count: u32) -> Reading {
        Reading { users: Some(count), ..Default::default() }
    }

    fn tally(before: Reading, during: impl IntoIterator<Item = Reading>, ours: u32) -> Sensors {
        let mut tally = Tally::new(before);
        during.into_iter().for_each(|reading| tally.during(reading, || ours));
        tally.sensors
    }

    #[test]
    fn other_users_are_those_beyond_our_own() {
        let others = |before, during: &[u32], ours| {
            tally(users(before), during.iter().copied().map(users), ours).other_users
        };
        assert_eq!(others(0, &[0, 1, 1, 1], 0), Some(0), "ours need not be recognised");
        assert_eq!(others(0, &[1, 2, 2, 1], 1), Some(1));
        assert_eq!(others(0, &[1, 3, 3, 3], 3), Some(0), "a runner may fork");
        assert_eq!(others(0, &[1, 2, 1, 2], 1), Some(0), "one of ours follows another");
        assert_eq!(others(2, &[1, 1], 1), Some(2), "they were there at the start");
    }

    #[test]
    fn clocks_count_only_under_load_and_throttling_only_if_it_lasts() {
        let at = |busy, mhz: f64, throttled| Reading {
            busy_percent: Some(busy),
            core_mhz: Some(mhz),
            watts: Some(mhz / 4.0),
            throttled: Some(throttled),
            ..Default::default()
        };
        let idle = at(0.0, 300.0, false);
        let blip = tally(idle, [idle, at(99.0, 1800.0, true), at(99.0, 2000.0, false)], 1);
        assert_eq!((blip.core_mhz, blip.peak_watts), (Some(1800.0), Some(500.0)));
        assert_eq!(blip.throttled, Some(false));
        let slow = at(99.0, 1500.0, true);
        assert_eq!(tally(idle, [slow, slow, idle], 1).throttled, Some(true));
    }

    #[test]
    fn missing_sensors_stay_missing() {
        assert_eq!(tally(Reading::default(), [Reading::default(); 3], 1), Sensors::default());
    }

    #[test]
    fn our_own_process_may_linger_in_the_list() {
        struct Fading(Mutex<Vec<u32>>);
        impl Probe for Fading {
            fn read(&self) -> Reading {
                users(self.0.lock().unwrap().remove(0))
            }
        }
        let probe = Fading(Mutex::new(vec![0, 1, 1, 0]));
        assert_eq!(Watch::begin(&probe).end().other_users, Some(0));
        assert!(probe.0.lock().unwrap().is_empty());
    }
}
