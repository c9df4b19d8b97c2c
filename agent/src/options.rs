//! What an agent can be told.

use std::{ops::RangeInclusive, path::PathBuf, time::Duration};

use crate::Endpoint;

/// An agent's settings. Start from [`Options::new`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The coordinator's URL.
    pub coordinator: String,
    /// Holds the agent's id, its caches and its spool. One agent uses it at a time.
    pub data: PathBuf,
    pub endpoint: Endpoint,
    /// Offer one software device and no GPU.
    pub software: bool,
    /// Offer only devices of these architectures, and fail if there is none. Empty for any.
    pub archs: Vec<String>,
    /// Offer no device, and build for `archs`.
    pub build_only: bool,
    /// Where `sys` and `dev` are. Under any root but `/`, only AMD GPUs are looked for.
    pub system_root: PathBuf,
    /// Stop after this long without work.
    pub idle_exit: Option<Duration>,
    /// The Slurm job that runs this agent.
    pub slurm_job: Option<String>,
    /// A shell command whose output stands for the toolchain, in place of the compilers' versions.
    pub toolchain_command: Option<String>,
    /// The most bytes of unpacked artifacts to keep, with their compiled kernels.
    pub artifact_cache: u64,
    /// The most bytes of build trees to keep.
    pub build_cache: u64,
    /// How long a lease waits for room on a full disk.
    pub disk_wait: Duration,
    pub health: HealthPolicy,
    /// Run builds and binaries under bubblewrap. Only the `agent` binary can, since each sandbox
    /// starts this program again.
    pub(crate) sandbox: bool,
    /// Further paths that sandboxes can read.
    pub(crate) sandbox_show: Vec<PathBuf>,
    /// Folders that sandboxed builds can write.
    pub(crate) sandbox_share: Vec<PathBuf>,
}

/// When a device is fit to be measured on, and how long to insist.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HealthPolicy {
    /// A round starts within these temperatures.
    pub celsius: RangeInclusive<f64>,
    /// The longest wait before a round.
    pub wait: Duration,
    /// How often a throttled or shared round is done again.
    pub redos: u32,
}

impl Options {
    /// The defaults of the `agent` binary.
    pub fn new(coordinator: String, data: PathBuf) -> Self {
        Options {
            coordinator,
            data,
            endpoint: Endpoint::default(),
            software: false,
            archs: Vec::new(),
            build_only: false,
            system_root: "/".into(),
            idle_exit: None,
            slurm_job: None,
            toolchain_command: None,
            artifact_cache: 20 << 30,
            build_cache: 100 << 30,
            disk_wait: Duration::from_secs(600),
            health: HealthPolicy::default(),
            sandbox: false,
            sandbox_show: Vec::new(),
            sandbox_share: Vec::new(),
        }
    }
}

impl Default for HealthPolicy {
    fn default() -> Self {
        HealthPolicy { celsius: 0.0..=80.0, wait: Duration::from_secs(60), redos: 2 }
    }
}
