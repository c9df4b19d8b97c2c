//! An AMD GPU's sensors, from sysfs. Files are only ever read.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{entries, number, text};
use crate::health::{Probe, Reading};

/// Below this load, a low clock is the governor saving power.
const LOADED_PERCENT: f64 = 80.0;
/// Under load, a clock below this share of the top one is throttled if the GPU is at a limit.
const SLOWED: f64 = 0.9;
/// Below this share it is throttled whatever the cause, unless someone has set the clocks.
const CRIPPLED: f64 = 0.5;
const NEAR_POWER_CAP: f64 = 0.95;
const NEAR_CRITICAL_CELSIUS: f64 = 5.0;

pub struct Sensors {
    /// The PCI device's folder.
    device: PathBuf,
    hwmon: PathBuf,
    /// The `tempN` that is reported.
    thermometer: Option<String>,
    /// The driver's folder of processes.
    processes: PathBuf,
    /// Every partition of the package, since they share memory and power.
    gpu_ids: Vec<u64>,
}

impl Sensors {
    pub fn new(device: PathBuf, processes: PathBuf, gpu_ids: Vec<u64>) -> Self {
        let hwmon = entries(device.join("hwmon")).next().unwrap_or_else(|| device.join("hwmon"));
        let labelled = |label| {
            let mut names = (1..=3).map(|index| format!("temp{index}"));
            names.find(|name| text(hwmon.join(format!("{name}_label"))).as_deref() == Some(label))
        };
        // The junction is what the GPU throttles on, and an MI300 has no edge sensor.
        let thermometer = labelled("junction").or_else(|| labelled("edge"));
        Sensors { device, hwmon, thermometer, processes, gpu_ids }
    }

    fn scaled(&self, file: &str, unit: f64) -> Option<f64> {
        Some(number::<f64>(self.hwmon.join(file))? / unit)
    }

    fn celsius(&self, suffix: &str) -> Option<f64> {
        self.scaled(&format!("{}_{suffix}", self.thermometer.as_ref()?), 1e3)
    }

    fn clock(&self, input: &str, table: &str) -> Option<f64> {
        self.scaled(input, 1e6).or_else(|| {
            let current = self.levels(table).into_iter().find(|level| level.current)?;
            Some(current.mhz)
        })
    }

    /// Rows such as `1: 789Mhz *`.
    fn levels(&self, table: &str) -> Vec<Level> {
        let rows = fs::read_to_string(self.device.join(table)).unwrap_or_default().to_lowercase();
        let level = |row: &str| {
            let (mhz, mark) = row.split_once(':')?.1.split_once("mhz")?;
            Some(Level { mhz: mhz.trim().parse().ok()?, current: mark.contains('*') })
        };
        rows.lines().filter_map(level).collect()
    }

    /// Judged by clocks: some GPUs set the throttle bits of `gpu_metrics` at idle.
    fn is_throttled(&self, now: &Reading) -> Option<bool> {
        let top = self.levels("pp_dpm_sclk").iter().map(|level| level.mhz).reduce(f64::max)?;
        let share = now.core_mhz? / top;
        if now.busy_percent? < LOADED_PERCENT || share >= SLOWED {
            return Some(false);
        }
        let cap = self.scaled("power1_cap", 1e6).filter(|cap| *cap > 0.0);
        let capped = now.watts.zip(cap).is_some_and(|(watts, cap)| watts >= cap * NEAR_POWER_CAP);
        let heat = now.celsius.zip(self.celsius("crit"));
        let hot = heat.is_some_and(|(now, critical)| now >= critical - NEAR_CRITICAL_CELSIUS);
        let level = text(self.device.join("power_dpm_force_performance_level"));
        let free_running = matches!(level.as_deref(), Some("auto" | "high"));
        Some(capped || hot || (free_running && share < CRIPPLED))
    }

    /// Every ROCm process has files for every GPU, but queues only on those that it uses.
    fn users(&self) -> Option<u32> {
        let is_here =
            |queue: &Path| number(queue.join("gpuid")).is_some_and(|id| self.gpu_ids.contains(&id));
        let uses = |process: &PathBuf| entries(process.join("queues")).any(|queue| is_here(&queue));
        let can_tell = !self.gpu_ids.is_empty() && self.processes.is_dir();
        can_tell.then(|| entries(&self.processes).filter(uses).count() as u32)
    }
}

struct Level {
    mhz: f64,
    current: bool,
}

impl Probe for Sensors {
    fn read(&self) -> Reading {
        let watts = |file| self.scaled(file, 1e6);
        let mut reading = Reading {
            celsius: self.celsius("input"),
            core_mhz: self.clock("freq1_input", "pp_dpm_sclk"),
            memory_mhz: self.clock("freq2_input", "pp_dpm_mclk"),
            watts: watts("power1_input").or_else(|| watts("power1_average")),
            busy_percent: number(self.device.join("gpu_busy_percent")),
            users: self.users(),
            throttled: None,
        };
        reading.throttled = self.is_throttled(&reading);
        reading
    }
}
