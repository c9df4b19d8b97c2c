//! An agent's calls to its coordinator: registering, heartbeats, leases, outcomes and leaving.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use anyhow::bail;
use futures::future::{join_all, try_join_all};
use primfleet_proto::{
    AcquireRequest, CompleteRequest, HeartbeatRequest, Lease, LeaveRequest, NodeFault,
    RegisterRequest, complete_request::Outcome,
};
use tokio::{
    sync::watch,
    task::spawn_blocking,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tonic::{Code, Response, Status};

use crate::{
    Options,
    devices::{self, Device},
    link::{Backoff, explain},
    work::Node,
};

/// A call that takes longer is taken to be lost.
const CALL_LIMIT: Duration = Duration::from_secs(60);
/// How long a stopping agent tries to deliver each outcome, and then to say that it is leaving.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(3);
const LONGEST_HEARTBEAT: Duration = Duration::from_secs(30);
/// The least time between two requests for work that bring none.
const IDLE_PAUSE: Duration = Duration::from_millis(50);
const DISK_POLL: Duration = Duration::from_millis(500);

/// Works for a coordinator until `stop` is cancelled or the agent has been idle for long enough,
/// then hands its work back. An absent coordinator is waited for; an error means that the settings
/// cannot work, or that the coordinator refuses the token.
pub async fn run(options: Options, stop: CancellationToken) -> anyhow::Result<()> {
    let stop = stop.child_token();
    let _stops_work_if_dropped = stop.clone().drop_guard();
    let node = Arc::new(spawn_blocking(move || Node::open(options)).await??);
    let spooled = node.store.spool.recover()?;
    let held = spooled.iter().map(|outcome| (outcome.lease, stop.child_token())).collect();
    let session = Session {
        node,
        stop,
        held: Mutex::new(held),
        activity: Mutex::new(Activity { running: 0, since: Instant::now() }),
        registered: watch::Sender::new(None),
    };

    let work = async {
        join_all(spooled.into_iter().map(|outcome| session.deliver(outcome))).await;
        try_join_all(session.node.devices.iter().map(|device| session.serve(device))).await
    };
    let contact = async {
        let ended = session.stop.run_until_cancelled(session.stay_registered()).await;
        session.stop.cancel();
        ended.unwrap_or(Ok(()))
    };
    let idle = session.stop.run_until_cancelled(session.stop_when_idle());
    let work = async { work.await.inspect_err(|_| session.stop.cancel()) };
    let (worked, contacted, _) = tokio::join!(work, contact, idle);

    let leave = LeaveRequest { agent: session.node.store.id.clone() };
    let _ = timeout(SHUTDOWN_GRACE, session.node.link.client().leave(leave)).await;
    tracing::info!("stopped");
    worked.and(contacted)
}

struct Session {
    node: Arc<Node>,
    stop: CancellationToken,
    /// Leases that are running or undelivered, each with the token that stops its work.
    held: Mutex<HashMap<u64, CancellationToken>>,
    activity: Mutex<Activity>,
    /// The toolchain that the coordinator has on record; `None` if it must be told of this agent.
    registered: watch::Sender<Option<String>>,
}

struct Activity {
    running: usize,
    /// When work last ended.
    since: Instant,
}

impl Session {
    /// Registers whenever that is needed, and sends heartbeats. It never waits for any work.
    async fn stay_registered(&self) -> anyhow::Result<()> {
        let mut backoff = Backoff::default();
        let mut interval = LONGEST_HEARTBEAT;
        let mut toolchain = self.node.toolchain.subscribe();
        let mut registered = self.registered.subscribe();
        loop {
            toolchain.mark_unchanged();
            let done = if self.is_registered() {
                self.heartbeat().await
            } else {
                self.register().await.map(|asked| interval = asked)
            };
            match done {
                Ok(()) => {
                    backoff = Backoff::default();
                    tokio::select! {
                        () = sleep(interval) => {}
                        _ = toolchain.changed() => {}
                        _ = registered.wait_for(Option::is_none) => {}
                    }
                }
                Err(status) if is_refusal(&status) => {
                    bail!(
                        "{} refuses this agent: {}",
                        self.node.options.coordinator,
                        explain(&status)
                    )
                }
                Err(status) => {
                    if backoff.is_fresh() && status.code() != Code::NotFound {
                        let url = &self.node.options.coordinator;
                        tracing::warn!(
                            "cannot reach {url}, and will keep trying: {}",
                            explain(&status)
                        );
                    }
                    // Leases are running out meanwhile, so never pause for longer than a beat.
                    let _ = timeout(interval, backoff.pause()).await;
                }
            }
        }
    }

    async fn register(&self) -> Result<Duration, Status> {
        let toolchain = self.node.toolchain.borrow().clone();
        let request = RegisterRequest {
            agent: self.node.store.id.clone(),
            hostname: devices::hostname(),
            version: env!("CARGO_PKG_VERSION").into(),
            devices: self.node.devices.iter().map(|device| device.info.clone()).collect(),
            toolchain: toolchain.clone(),
            held: self.held().keys().copied().collect(),
            slurm_job: self.node.options.slurm_job.clone().unwrap_or_default(),
            gpu_problem: self.node.gpu_problem.clone(),
            describes: true,
            knows_variants: true,
        };
        let response = self.call(self.node.link.client().register(request)).await?;
        if self.node.options.build_only && !response.knows_builders {
            return Err(Status::invalid_argument("it is too old for --build-only: upgrade it"));
        }
        self.node.link.set_serves_submodules(response.knows_builders);
        tracing::info!(agent = self.node.store.id, toolchain, "registered");
        self.registered.send_replace(Some(toolchain));
        Ok(Duration::from_millis(response.heartbeat_ms).clamp(IDLE_PAUSE, LONGEST_HEARTBEAT))
    }

    async fn heartbeat(&self) -> Result<(), Status> {
        let held = self.held().keys().copied().collect();
        let request = HeartbeatRequest {
            agent: self.node.store.id.clone(),
            held,
            progress: self.node.progress(),
        };
        for lease in self.call(self.node.link.client().heartbeat(request)).await?.revoked {
            if let Some(work) = self.held().get(&lease).filter(|work| !work.is_cancelled()) {
                tracing::debug!(lease, "revoked");
                work.cancel();
            }
        }
        Ok(())
    }

    /// Leases work for one device, and does it.
    async fn serve(&self, device: &Arc<Device>) -> anyhow::Result<()> {
        while let Some(lease) = self.stop.run_until_cancelled(self.acquire(device)).await {
            let (id, stop) = (lease.id, self.stop.child_token());
            self.held().insert(id, stop.clone());
            self.activity().running += 1;
            let (node, device) = (self.node.clone(), device.clone());
            let outcome = spawn_blocking(move || node.perform(&lease, &device, &stop)).await;
            {
                let mut activity = self.activity();
                *activity = Activity { running: activity.running - 1, since: Instant::now() };
            }
            self.deliver(outcome?).await;
        }
        Ok(())
    }

    /// A node with a full disk takes no work, which so goes to others.
    async fn until_disk_has_room(&self) {
        let mut has_warned = false;
        loop {
            let node = self.node.clone();
            if spawn_blocking(move || node.has_room()).await.unwrap_or(true) {
                return;
            }
            if !std::mem::replace(&mut has_warned, true) {
                tracing::warn!("{}, so waiting for room before taking work", self.node.full_disk());
            }
            sleep(DISK_POLL).await;
        }
    }

    async fn acquire(&self, device: &Device) -> Lease {
        self.until_disk_has_room().await;
        let mut backoff = Backoff::default();
        loop {
            let node = self.node.clone();
            let _ = spawn_blocking(move || node.review_toolchain()).await;
            self.until_registered().await;
            let request = AcquireRequest {
                agent: self.node.store.id.clone(),
                device: device.info.id.clone(),
            };
            let earliest_retry = sleep(IDLE_PAUSE);
            match self.call(self.node.link.client().acquire(request)).await.map(|got| got.lease) {
                Ok(Some(lease)) => return lease,
                Ok(None) => {
                    backoff = Backoff::default();
                    earliest_retry.await;
                }
                Err(status) => {
                    tracing::debug!("cannot ask for work: {}", explain(&status));
                    self.pause(&mut backoff).await;
                }
            }
        }
    }

    /// Sends an outcome until it is acknowledged. If the agent stops first, it stays in the spool.
    async fn deliver(&self, mut outcome: CompleteRequest) {
        let lease = outcome.lease;
        let send = async {
            let mut backoff = Backoff::default();
            loop {
                // A build handed back for a new toolchain must not be leased again under the old one.
                self.stop.run_until_cancelled(self.until_registered()).await;
                match self.call(self.node.link.client().complete(outcome.clone())).await {
                    Ok(response) => return response.accepted,
                    Err(status)
                        if matches!(status.code(), Code::InvalidArgument | Code::OutOfRange) =>
                    {
                        let reason = format!("its outcome was refused: {}", explain(&status));
                        tracing::error!(lease, "{reason}");
                        let fault =
                            Outcome::NodeFault(NodeFault { reason, coordinator_failed: false });
                        if matches!(outcome.outcome.replace(fault), Some(Outcome::NodeFault(_))) {
                            return false;
                        }
                    }
                    Err(status) => {
                        if backoff.is_fresh() {
                            tracing::warn!(
                                lease,
                                "cannot deliver an outcome yet: {}",
                                explain(&status)
                            );
                        }
                        // The disk may have been full when the work ended.
                        if !self.node.store.spool.has(lease) {
                            let (node, outcome) = (self.node.clone(), outcome.clone());
                            let _ = spawn_blocking(move || node.spool(&outcome)).await;
                        }
                        self.pause(&mut backoff).await;
                    }
                }
            }
        };
        let give_up = async {
            self.stop.cancelled().await;
            sleep(SHUTDOWN_GRACE).await;
        };
        tokio::select! {
            accepted = send => {
                tracing::debug!(lease, accepted, "delivered");
                self.node.store.spool.forget(lease);
                self.held().remove(&lease);
            }
            () = give_up => {}
        }
    }

    async fn stop_when_idle(&self) {
        let Some(limit) = self.node.options.idle_exit else { return };
        loop {
            let idle = match *self.activity() {
                Activity { running: 0, since } => since.elapsed(),
                _ => Duration::ZERO,
            };
            if idle > limit {
                tracing::info!("no work for {}", humantime::format_duration(limit));
                return self.stop.cancel();
            }
            sleep((limit - idle).max(IDLE_PAUSE)).await;
        }
    }

    /// Bounds a call's time, and notes when the coordinator no longer knows this agent.
    async fn call<T>(
        &self,
        call: impl Future<Output = Result<Response<T>, Status>>,
    ) -> Result<T, Status> {
        let answer = timeout(CALL_LIMIT, call).await;
        let answer = answer.unwrap_or_else(|_| Err(Status::deadline_exceeded("no answer")));
        if answer.as_ref().is_err_and(|status| status.code() == Code::NotFound) {
            self.registered.send_replace(None);
        }
        answer.map(Response::into_inner)
    }

    /// Backs off, but only until the agent has registered again.
    async fn pause(&self, backoff: &mut Backoff) {
        let mut registered = self.registered.subscribe();
        tokio::select! {
            () = backoff.pause() => {}
            _ = registered.changed() => {}
        }
    }

    fn is_registered(&self) -> bool {
        self.registered.borrow().as_ref() == Some(&*self.node.toolchain.borrow())
    }

    async fn until_registered(&self) {
        let mut registered = self.registered.subscribe();
        while !self.is_registered() {
            let _ = timeout(LONGEST_HEARTBEAT, registered.changed()).await;
        }
    }

    fn held(&self) -> MutexGuard<'_, HashMap<u64, CancellationToken>> {
        self.held.lock().expect("no holder panics")
    }

    fn activity(&self) -> MutexGuard<'_, Activity> {
        self.activity.lock().expect("no holder panics")
    }
}

/// Whether trying again cannot help.
fn is_refusal(status: &Status) -> bool {
    matches!(status.code(), Code::Unauthenticated | Code::PermissionDenied | Code::InvalidArgument)
}
