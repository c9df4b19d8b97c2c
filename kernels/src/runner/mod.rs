//! Verifying and timing cases.

pub(crate) mod describe;
pub(crate) mod events;
pub(crate) mod folders;
mod method_sources;
pub(crate) mod outcome;
pub(crate) mod plan;
pub(crate) mod sampling;
mod session;
mod station;
#[cfg(test)]
mod tests;
mod timer;
mod tuning;
pub(crate) mod verify;

use crate::{
    device::Device,
    family::{Case, Config},
};
pub(crate) use session::{Method, Session};
pub(crate) use station::Station;
pub(crate) use timer::{Order, Timer};
pub use tuning::Tuning;

/// The version of the timing method and of the inputs. Raise it with any change that moves times
/// though no kernel changed, so that the two sides of such a commit are not compared.
pub const METHOD: u32 = 1;

/// rocPRIM's sizes would take a CPU hours.
pub const SOFTWARE_SIZE: u64 = 64 << 10;

/// A case with everything fixed that its outputs depend on.
#[derive(Clone)]
pub(crate) struct Job {
    pub case: Case,
    pub id: String,
    pub size: u64,
    pub seed: u32,
    pub config: Config,
}

impl Job {
    pub fn new(case: Case, device: &Device, size: Option<u64>, seed: u32, tuning: &Tuning) -> Self {
        let size =
            size.unwrap_or(if device.is_software() { SOFTWARE_SIZE } else { case.default_size });
        Job { id: case.id(), size, seed, config: tuning.config(&device.arch, &case), case }
    }

    /// The configuration, as `bs: 256, ipt: 8`.
    pub fn settings(&self) -> String {
        let settings = self.config.spelt().map(|(key, value)| format!("{key}: {value}"));
        settings.collect::<Vec<_>>().join(", ")
    }

    /// Equal for jobs that launch the same kernels.
    fn kernels_key(&self) -> String {
        format!("{}; {}", self.id, self.settings())
    }

    /// Equal for jobs that give the same outputs.
    fn outputs_key(&self) -> String {
        format!("{}; {} bytes; seed {}", self.kernels_key(), self.size, self.seed)
    }
}
