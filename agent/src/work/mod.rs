//! Doing what a lease asks. Everything here blocks, and runs on a thread of its own.

mod advice;
mod build;
mod build_log;
mod checkout;
mod code;
mod describe;
pub mod disk;
mod hang;
mod invocation;
mod job;
mod listing;
mod message_size;
mod outputs;
mod redact;
mod round;
mod search;
mod shard;
mod sticky;
mod submodules;
mod timer;

use std::{
    collections::{BTreeMap, HashMap},
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock},
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow};
use nix::sys::{prctl, resource};
use primfleet_proto::{
    BuildFailed, CompleteRequest, HandedBack, Lease, NodeFault, complete_request::Outcome,
    lease::Work, limits::MESSAGE_BYTES,
};
use prost::Message;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use self::{hang::RecentTimes, job::Job, redact::redact};
use crate::{
    Options,
    devices::{self, Device},
    health::Gate,
    link::{Link, Refused},
    sandbox::{NoRoom, Sandbox},
    store::Store,
    toolchain,
};

/// How often an idle agent looks for a new toolchain. It also looks before and after each build.
const TOOLCHAIN_REVIEW: Duration = Duration::from_secs(60);
const PROGRESS_CHARS: usize = 200;
/// Stands in for a time limit that the recipe leaves out.
const NO_LIMIT: Duration = Duration::from_secs(365 * 24 * 3600);

/// Why a lease yields no artifact or measurement.
#[derive(Debug)]
pub enum WorkError {
    /// Nobody's fault.
    HandBack,
    Node(anyhow::Error),
    Build(BuildFailed),
}

impl WorkError {
    /// A build that fails in a way that the suite's configuration could cause.
    fn misconfigured(reason: String, log: String) -> Self {
        WorkError::Build(BuildFailed { reason, log, configuration: true, source_incomplete: false })
    }

    /// A folder or a glob that is not there may be why a build failed.
    fn with_warnings(self, warnings: &[String]) -> Self {
        match self {
            WorkError::Build(failure) if !warnings.is_empty() => {
                let reason = format!("{}; {}", failure.reason, warnings.join("; "));
                WorkError::Build(BuildFailed { reason, configuration: true, ..failure })
            }
            other => other,
        }
    }
}

impl From<anyhow::Error> for WorkError {
    fn from(error: anyhow::Error) -> Self {
        WorkError::Node(error)
    }
}

impl From<io::Error> for WorkError {
    fn from(error: io::Error) -> Self {
        WorkError::Node(error.into())
    }
}

/// What all of an agent's devices share.
pub struct Node {
    pub options: Options,
    pub store: Store,
    pub link: Link,
    sandbox: Option<Sandbox>,
    pub devices: Vec<Arc<Device>>,
    /// Why the node offers no GPU, or not all that it has; empty if all is well.
    pub gpu_problem: String,
    pub toolchain: watch::Sender<String>,
    toolchain_reviewed: Mutex<Instant>,
    /// Shards share it and a build has it alone, whatever the coordinator leases.
    quiet: RwLock<()>,
    /// By package, and locked for the whole of a round.
    gates: HashMap<String, Mutex<Gate>>,
    /// By device.
    recent_times: Mutex<HashMap<String, RecentTimes>>,
    /// By lease: the last line that a running build has printed, or that it waits for the disk.
    build_output: Mutex<HashMap<u64, String>>,
    token: Option<String>,
}

impl Node {
    pub fn open(options: Options) -> anyhow::Result<Self> {
        let link = Link::new(options.endpoint.channel(&options.coordinator)?);
        let token = options.endpoint.token()?;
        if token.is_some() {
            // Otherwise a build could read the token in this process's environment or memory.
            prctl::set_dumpable(false)?;
        }
        // Crashes are expected here, and a GPU process's core file is huge.
        let (_, hard) = resource::getrlimit(resource::Resource::RLIMIT_CORE)?;
        resource::setrlimit(resource::Resource::RLIMIT_CORE, 0, hard)?;

        let store = Store::open(&options)?;
        checkout::park_all(&store.builds).context("cannot tidy the build cache")?;
        let (devices, gpu_problem) = devices::discover(&store.id, &options)?;
        for Device { info, .. } in &devices {
            tracing::info!(id = info.id, arch = info.arch, model = info.model, "found a device");
        }
        let sandbox = if options.sandbox {
            let sandbox = Sandbox::open(&options, &store, &devices, token.as_deref());
            Some(sandbox.map_err(|error| match store.is_full() {
                true => error.context(NoRoom),
                false => error.context("--sandbox cannot work here"),
            })?)
        } else {
            None
        };
        let toolchain =
            toolchain::describe(options.toolchain_command.as_deref(), &CancellationToken::new())?;
        Ok(Node {
            gates: devices
                .iter()
                .map(|device| (package(device).into(), Mutex::default()))
                .collect(),
            devices: devices.into_iter().map(Arc::new).collect(),
            toolchain: watch::Sender::new(toolchain),
            toolchain_reviewed: Mutex::new(Instant::now()),
            quiet: RwLock::default(),
            recent_times: Mutex::default(),
            build_output: Mutex::default(),
            gpu_problem,
            options,
            store,
            link,
            sandbox,
            token,
        })
    }

    /// Does a lease's work, and spools the outcome.
    pub fn perform(
        &self,
        lease: &Lease,
        device: &Device,
        stop: &CancellationToken,
    ) -> CompleteRequest {
        let _span = tracing::info_span!("lease", id = lease.id, device = device.info.id).entered();
        let mut outcome = match self.with_room(lease.id, stop, || self.attempt(lease, device, stop))
        {
            Ok(outcome) => outcome,
            // Whatever signalled the agent may have signalled its children too.
            Err(_) if stop.is_cancelled() => Outcome::HandedBack(HandedBack {}),
            Err(WorkError::HandBack) => Outcome::HandedBack(HandedBack {}),
            Err(WorkError::Build(failure)) => Outcome::BuildFailed(failure),
            Err(WorkError::Node(error)) => Outcome::NodeFault(fault(&error)),
        };
        if let Some(token) = &self.token {
            redact(&mut outcome, token);
        }
        match &outcome {
            Outcome::Built(built) => tracing::info!(artifact = built.artifact, "built"),
            Outcome::BuildFailed(failure) => tracing::info!("not built: {}", failure.reason),
            Outcome::Measured(_) => tracing::debug!("measured"),
            Outcome::Described(_) => tracing::debug!("described"),
            Outcome::NodeFault(fault) => tracing::error!("{}", fault.reason),
            Outcome::HandedBack(_) => tracing::info!("handing the work back"),
        }
        let mut request = CompleteRequest {
            agent: self.store.id.clone(),
            lease: lease.id,
            outcome: Some(outcome),
        };
        if request.encoded_len() > MESSAGE_BYTES {
            let error = anyhow!("the outcome is larger than {} MiB", MESSAGE_BYTES >> 20);
            request.outcome = Some(Outcome::NodeFault(fault(&error)));
        }
        if let Err(error) = self.spool(&request) {
            tracing::warn!("cannot spool the outcome, so it is sent from memory: {error}");
        }
        request
    }

    fn attempt(
        &self,
        lease: &Lease,
        device: &Device,
        stop: &CancellationToken,
    ) -> Result<Outcome, WorkError> {
        let recipe = lease.recipe.as_ref().context("the lease has no recipe")?;
        let harness = recipe.harness.parse().context("this agent is too old")?;
        let base_recipe = lease.base_recipe.as_ref().unwrap_or(recipe);
        let job = Job { lease: lease.id, node: self, device, recipe, base_recipe, harness, stop };
        match lease.work.as_ref().context("this agent is too old for the work that it was given")? {
            Work::Build(build) => {
                let _alone = self.quiet.write().unwrap_or_else(PoisonError::into_inner);
                let built = job.build(build);
                self.build_output().remove(&lease.id);
                built.map(Outcome::Built)
            }
            Work::List(list) => {
                let _no_build = self.quiet.read().unwrap_or_else(PoisonError::into_inner);
                let built = list.built.clone().unwrap_or_default();
                job.list_built(&built, list.grid, || job.artifact(&built.artifact))
                    .map(Outcome::Built)
            }
            Work::Shard(shard) => {
                let _no_build = self.quiet.read().unwrap_or_else(PoisonError::into_inner);
                job.measure(shard).map(Outcome::Measured)
            }
            Work::Describe(cases) => {
                let _no_build = self.quiet.read().unwrap_or_else(PoisonError::into_inner);
                job.describe(cases).map(Outcome::Described)
            }
        }
    }

    /// What each running build last printed, for the heartbeat.
    pub fn progress(&self) -> BTreeMap<u64, String> {
        let shown = |line: &str| {
            let line: String = redact::without_escapes(line).collect();
            redact::without_token(&line, self.token.as_deref())
                .chars()
                .take(PROGRESS_CHARS)
                .collect()
        };
        self.build_output().iter().map(|(lease, line)| (*lease, shown(line))).collect()
    }

    fn build_output(&self) -> MutexGuard<'_, HashMap<u64, String>> {
        self.build_output.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Now and then, while nothing runs, notices an upgrade, so that the next run is planned for it.
    pub fn review_toolchain(&self) {
        let Ok(mut reviewed) = self.toolchain_reviewed.try_lock() else { return };
        if reviewed.elapsed() >= TOOLCHAIN_REVIEW
            && let Ok(_alone) = self.quiet.try_write()
        {
            if let Err(error) = self.refresh_toolchain(&CancellationToken::new()) {
                tracing::warn!("{error:#}");
            }
            *reviewed = Instant::now();
        }
    }

    /// Whether the toolchain has changed. If so, the session registers again.
    fn refresh_toolchain(&self, stop: &CancellationToken) -> anyhow::Result<bool> {
        let now = toolchain::describe(self.options.toolchain_command.as_deref(), stop)?;
        Ok(self.toolchain.send_if_modified(|known| std::mem::replace(known, now) != *known))
    }
}

fn fault(error: &anyhow::Error) -> NodeFault {
    NodeFault { reason: format!("{error:#}"), coordinator_failed: error.is::<Refused>() }
}

fn time_limit(milliseconds: u64) -> Duration {
    if milliseconds == 0 { NO_LIMIT } else { NO_LIMIT.min(Duration::from_millis(milliseconds)) }
}

fn package(device: &Device) -> &str {
    if device.info.package.is_empty() { &device.info.id } else { &device.info.package }
}
