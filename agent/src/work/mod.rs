//! Doing what a lease asks. Everything here blocks, and runs on a thread of its own.

mod build;
mod checkout;
mod invocation;
mod outputs;
mod search;
mod shard;

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Mutex, PoisonError, RwLock},
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow};
use nix::sys::{prctl, resource};
use primfleet_proto::{
    BuildFailed, CompleteRequest, HandedBack, Lease, NodeFault, Recipe, complete_request::Outcome,
    lease::Work, limits::MESSAGE_BYTES,
};
use primfleet_suites::{Binary, Harness};
use prost::Message;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{
    Options,
    devices::{self, Device},
    health::Gate,
    link::Link,
    store::Store,
    toolchain,
};

/// How often an idle agent looks for a new toolchain. It also looks before and after each build.
const TOOLCHAIN_REVIEW: Duration = Duration::from_secs(60);
/// Stands in for a time limit that the recipe leaves out.
const NO_LIMIT: Duration = Duration::from_secs(365 * 24 * 3600);

/// Why a lease yields no artifact or measurement.
#[derive(Debug)]
pub enum Setback {
    /// Nobody's fault.
    HandBack,
    Node(anyhow::Error),
    Commit(BuildFailed),
}

impl From<anyhow::Error> for Setback {
    fn from(error: anyhow::Error) -> Self {
        Setback::Node(error)
    }
}

impl From<io::Error> for Setback {
    fn from(error: io::Error) -> Self {
        Setback::Node(error.into())
    }
}

/// What all of an agent's devices share.
pub struct Node {
    pub options: Options,
    pub store: Store,
    pub link: Link,
    pub devices: Vec<Arc<Device>>,
    pub toolchain: watch::Sender<String>,
    toolchain_reviewed: Mutex<Instant>,
    /// Shards share it and a build has it alone, whatever the coordinator leases.
    quiet: RwLock<()>,
    /// By package, and locked for the whole of a round.
    gates: HashMap<String, Mutex<Gate>>,
    token: Option<String>,
}

/// One lease's work on one device.
struct Job<'a> {
    node: &'a Node,
    device: &'a Device,
    recipe: &'a Recipe,
    harness: Harness,
    stop: &'a CancellationToken,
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
        let devices = devices::discover(&store.id, &options)?;
        for Device { info, .. } in &devices {
            tracing::info!(id = info.id, arch = info.arch, model = info.model, "found a device");
        }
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
            options,
            store,
            link,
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
        let mut outcome = match self.attempt(lease, device, stop) {
            Ok(outcome) => outcome,
            // Whatever signalled the agent may have signalled its children too.
            Err(_) if stop.is_cancelled() => Outcome::HandedBack(HandedBack {}),
            Err(Setback::HandBack) => Outcome::HandedBack(HandedBack {}),
            Err(Setback::Commit(failure)) => Outcome::BuildFailed(failure),
            Err(Setback::Node(error)) => Outcome::NodeFault(self.fault(&error)),
        };
        if let Some(token) = &self.token {
            redact(&mut outcome, token);
        }
        match &outcome {
            Outcome::Built(built) => tracing::info!(artifact = built.artifact, "built"),
            Outcome::BuildFailed(failure) => tracing::info!("not built: {}", failure.reason),
            Outcome::Measured(_) => tracing::debug!("measured"),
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
            request.outcome = Some(Outcome::NodeFault(self.fault(&error)));
        }
        if let Err(error) = self.store.spool.keep(&request) {
            tracing::warn!("cannot spool the outcome, so it is sent from memory: {error}");
        }
        request
    }

    fn attempt(
        &self,
        lease: &Lease,
        device: &Device,
        stop: &CancellationToken,
    ) -> Result<Outcome, Setback> {
        let recipe = lease.recipe.as_ref().context("the lease has no recipe")?;
        let harness = recipe.harness.parse().context("this agent is too old")?;
        let job = Job { node: self, device, recipe, harness, stop };
        match lease.work.as_ref().context("this agent is too old for the work that it was given")? {
            Work::Build(build) => {
                let _alone = self.quiet.write().unwrap_or_else(PoisonError::into_inner);
                job.build(lease.id, build).map(Outcome::Built)
            }
            Work::Shard(shard) => {
                let _no_build = self.quiet.read().unwrap_or_else(PoisonError::into_inner);
                job.measure(shard).map(Outcome::Measured)
            }
        }
    }

    /// A full disk is named as such, and room is made for the next lease.
    fn fault(&self, error: &anyhow::Error) -> NodeFault {
        if !self.store.is_full() {
            return NodeFault { reason: format!("{error:#}") };
        }
        let _ = self.store.artifacts.cache.trim_to(0);
        if self.store.is_full() {
            let _ = self.store.builds.trim_to(0);
        }
        NodeFault {
            reason: format!("the disk of {} is full: {error:#}", self.options.data.display()),
        }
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

impl Job<'_> {
    fn binary<'a>(&'a self, path: &'a str) -> Binary<'a> {
        Binary { harness: self.harness, path, args: &self.recipe.args }
    }

    /// Keeps a process that failed for want of disk from being held against the commit.
    fn check_disk(&self, log: &str) -> anyhow::Result<()> {
        let complaints = ["No space left on device", "Disk quota exceeded"];
        match log.lines().find(|line| complaints.iter().any(|complaint| line.contains(complaint))) {
            Some(line) => Err(anyhow!("a process ran out of disk: {line}")),
            None if self.node.store.is_full() => Err(anyhow!("a process failed")),
            None => Ok(()),
        }
    }
}

fn time_limit(milliseconds: u64) -> Duration {
    if milliseconds == 0 { NO_LIMIT } else { NO_LIMIT.min(Duration::from_millis(milliseconds)) }
}

fn package(device: &Device) -> &str {
    if device.info.package.is_empty() { &device.info.id } else { &device.info.package }
}

/// A build runs as the agent's user, so it may come upon the token's file and print it.
fn redact(outcome: &mut Outcome, token: &str) {
    let texts = match outcome {
        Outcome::BuildFailed(BuildFailed { reason, log, .. }) => vec![reason, log],
        Outcome::NodeFault(fault) => vec![&mut fault.reason],
        Outcome::Measured(measured) => {
            let invocations = measured.invocations.iter_mut();
            let texts = invocations.flat_map(|one| {
                one.results.iter_mut().map(|result| &mut result.message).chain([&mut one.log])
            });
            texts.collect()
        }
        Outcome::Built(_) | Outcome::HandedBack(_) => Vec::new(),
    };
    for text in texts {
        *text = text.replace(token, "[token]");
    }
}
