//! The types that every part of primfleet shares, and the rule that decides verdicts.
//!
//! Nothing here does input or output, or knows of polars, tokio or protobuf.

pub mod format;
pub mod night;
pub mod ranking;
pub mod rule;
pub mod stats;
pub mod tuning;

mod bisection;
mod case;
mod device;
mod disk;
mod exit;
mod gate;
mod kernel;
mod metric;
mod reference;
mod rename;
mod run;
mod verdict;

pub use bisection::{Bisection, Culprit, Effect};
pub use case::{CaseKey, Platform, Policy, Side, Status, checked_archs, is_arch};
pub use device::{DeviceState, DeviceStatus, SOFTWARE_ARCH};
pub use disk::{Disk, DiskPart};
pub use exit::ExitStatus;
pub use gate::{FailOn, Gate, Mute, Waiver};
pub use kernel::{KernelRow, KernelState, Resources};
pub use metric::{Better, Metric, MetricRow, counter};
pub use night::{Finding, FindingState, Night, NightList, NightState, Schedule};
pub use reference::{Reference, ReferenceReason};
pub use rename::{CaseIndex, Rename, Renames};
pub use run::{
    ArchStatus, DEFAULT_VARIANT, Measure, Origin, Problem, ProblemKind, RunId, RunState, RunStatus,
};
pub use verdict::{Verdict, VerdictRow};

/// Milliseconds since the Unix epoch, or a length of time in milliseconds.
pub type Millis = u64;
