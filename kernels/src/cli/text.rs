//! What people read.

use std::fmt;

use primfleet_proto::{CaseResult, Status};
use serde::{Deserialize, Serialize};

use crate::{device::Device, runner::sampling::median};

pub fn bytes(bytes: u64) -> String {
    let (unit, name) = [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")]
        .into_iter()
        .find(|&(unit, _)| bytes >= unit)
        .unwrap_or((1, "B"));
    format!("{} {name}", (10.0 * bytes as f64 / unit as f64).round() / 10.0)
}

pub fn time(ns: f64) -> String {
    if ns < 1e6 { format!("{:.1} us", ns / 1e3) } else { format!("{:.2} ms", ns / 1e6) }
}

pub fn device(device: &Device) -> String {
    let memory = device.memory.map(|memory| format!(", {}", bytes(memory)));
    let unsupported =
        device.unsupported.as_ref().map(|reason| format!("\n  unsupported: {reason}"));
    format!("{device}{}{}", memory.unwrap_or_default(), unsupported.unwrap_or_default())
}

pub const HEADER: &str = "status            time       GB/s  of copy  samples  case";

/// A line under [`HEADER`], and the reason if there is no time.
pub fn result(result: &CaseResult) -> String {
    let CaseResult { case, samples_ns, message, path, .. } = result;
    let mut figures = String::new();
    if !samples_ns.is_empty() {
        let ns = median(samples_ns);
        let share = 100e9 * result.bytes_moved() / ns / result.copy_bytes_per_second();
        let (rate, count) = (result.bytes() / ns, samples_ns.len());
        figures = format!("{:>10} {rate:>10.2} {share:>7.1}% {count:>8}", time(ns));
    }
    let path = if path.is_empty() { String::new() } else { format!(" [{path}]") };
    let message: String = message.lines().flat_map(|line| ["\n    ", line]).collect();
    format!("{:<11} {figures:<39}  {case}{path}{message}", result.status().name())
}

/// How many cases ended with each status.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Tally {
    pub ok: usize,
    wrong: usize,
    failed: usize,
    unsupported: usize,
}

impl Tally {
    pub fn add(&mut self, status: Status) {
        *match status {
            Status::Ok => &mut self.ok,
            Status::Wrong => &mut self.wrong,
            Status::Unsupported => &mut self.unsupported,
            _ => &mut self.failed,
        } += 1;
    }

    pub fn total(&self) -> usize {
        self.ok + self.broken() + self.unsupported
    }

    pub fn broken(&self) -> usize {
        self.wrong + self.failed
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Tally { ok, wrong, failed, unsupported } = self;
        write!(f, "{ok} ok, {wrong} wrong, {failed} failed, {unsupported} unsupported")
    }
}
