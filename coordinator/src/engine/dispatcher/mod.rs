//! The one thread that owns the scheduler and writes the database.
//!
//! Requests that arrive together share one transaction, and none is answered before it commits. If
//! it cannot commit, all of them fail and the scheduler is read back from the database, so memory
//! never holds what the disk does not.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    ops::Deref,
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use backon::{BlockingRetryable, ConstantBuilder};
use primfleet_model::{Millis, RunId, RunStatus};
use primfleet_proto::{Built, HandedBack, Lease, complete_request::Outcome, journal::Spec};
use primfleet_suites::config::{Config, Suite};
use tokio::sync::{oneshot, watch};

use super::{
    artifacts::Artifacts,
    scheduler::{Environment, Scheduler, Settings},
    store::Store,
    wall_clock,
};

const TICK: Duration = Duration::from_millis(250);
/// How long a transaction goes on taking requests.
const BATCH: Duration = Duration::from_millis(10);

/// What the scheduler may look up.
pub struct Resources {
    pub store: Store,
    pub config: Arc<Config>,
    pub artifacts: Arc<Artifacts>,
}

impl Environment for Resources {
    fn cached_build(&self, key: &str) -> Option<Built> {
        let built =
            self.store.build(key).inspect_err(|error| tracing::warn!("{error:#}")).ok()??;
        // Of a build by an earlier release, nobody can say where or in what environment it was made.
        (!built.builder.is_empty() && self.artifacts.touch(&built.artifact)).then_some(built)
    }

    fn suite(&self, name: &str) -> Option<&Suite> {
        self.config.suites.get(name).map(Arc::as_ref)
    }

    fn starts_agents(&self, arch: &str) -> bool {
        self.config.slurm.contains_key(arch)
    }
}

/// The store inside a request's transaction, to which runs can be submitted too.
pub struct Transaction<'a> {
    store: &'a Store,
    scheduler: &'a mut Scheduler,
}

impl Deref for Transaction<'_> {
    type Target = Store;

    fn deref(&self) -> &Store {
        self.store
    }
}

impl Transaction<'_> {
    /// Stores and queues a run. It starts now, and keeps the time that the spec allows it.
    pub fn submit(&mut self, mut spec: Spec) -> Result<RunId> {
        let allowed = spec.deadline_unix_ms - spec.submitted_unix_ms;
        spec.submitted_unix_ms = wall_clock();
        spec.deadline_unix_ms = spec.submitted_unix_ms.saturating_add(allowed);
        let id = self.store.insert_run(&spec)?;
        tracing::info!(run = id, commit = spec.head_commit, archs = ?spec.archs, "run submitted");
        self.scheduler.submit(id, spec);
        Ok(id)
    }
}

/// What a request works on.
pub struct Core {
    pub scheduler: Scheduler,
    pub resources: Resources,
    /// Idle devices, by agent and device, whose request for work is still open.
    waiting: HashMap<(String, String), oneshot::Sender<Lease>>,
    /// Those that have not been offered the work there is.
    newly_waiting: Vec<(String, String)>,
}

impl Core {
    pub fn store(&self) -> &Store {
        &self.resources.store
    }

    pub fn transaction(&mut self) -> Transaction<'_> {
        Transaction { store: &self.resources.store, scheduler: &mut self.scheduler }
    }

    /// The receiver gets a lease once it is stored. Dropping the receiver ends the wait.
    pub fn wait_for_work(&mut self, agent: String, device: String) -> oneshot::Receiver<Lease> {
        let (sender, receiver) = oneshot::channel();
        self.newly_waiting.push((agent.clone(), device.clone()));
        self.waiting.insert((agent, device), sender);
        receiver
    }

    /// Returns whether there was anything to write.
    fn write_records(&mut self) -> Result<bool> {
        let records = self.scheduler.take_records();
        records.iter().try_for_each(|record| self.store().write(record))?;
        Ok(!records.is_empty())
    }

    fn offer_work(&mut self, to_all: bool, offers: &mut Vec<Offer>) -> Result<()> {
        let mut devices = std::mem::take(&mut self.newly_waiting);
        if to_all {
            self.waiting.retain(|_, sender| !sender.is_closed());
            devices = self.waiting.keys().cloned().collect();
        }
        let started = Instant::now();
        while let Some(key) = devices.pop() {
            if self.waiting.get(&key).is_some_and(|sender| !sender.is_closed())
                && let Some(lease) = self.scheduler.acquire(&key.0, &key.1, &self.resources)
                && let Some(sender) = self.waiting.remove(&key)
            {
                offers.push(Offer { agent: key.0, lease, sender });
                if started.elapsed() > BATCH {
                    break;
                }
            }
        }
        self.newly_waiting = devices;
        self.write_records().map(drop)
    }

    /// A device that stopped waiting while its lease was stored would hold the work until it expired.
    fn deliver(&mut self, Offer { agent, lease, sender }: Offer) {
        if let Err(lease) = sender.send(lease) {
            self.scheduler.complete(
                &agent,
                lease.id,
                Outcome::HandedBack(HandedBack {}),
                &self.resources,
            );
        }
    }
}

/// A lease that is sent once it is stored.
struct Offer {
    agent: String,
    lease: Lease,
    sender: oneshot::Sender<Lease>,
}

type Unfinished = BTreeMap<RunId, RunStatus>;

/// Answers a request, given why its transaction failed, if it did.
type Reply = Box<dyn FnOnce(Option<&anyhow::Error>) + Send>;
/// Returns its reply, and any failure of the database.
type Request = Box<dyn FnOnce(&mut Core) -> (Reply, Result<()>) + Send>;

/// A large fleet keeps many requests for work waiting, and nothing else should wait behind them.
#[derive(Clone, Copy)]
enum Queue {
    Prompt,
    Bulk,
}

#[derive(Clone)]
pub struct Dispatcher {
    requests: mpsc::Sender<(Queue, Request)>,
    /// The runs that have ended and await their reports.
    pub ended: watch::Receiver<BTreeSet<RunId>>,
    /// Lets `status` answer while the thread is busy. It shows every answered [`Dispatcher::call`],
    /// and bulk work within a tick.
    pub unfinished: watch::Receiver<Unfinished>,
}

impl Dispatcher {
    /// The thread ends when the last handle is dropped.
    pub fn start(settings: Settings, resources: Resources) -> Result<Dispatcher> {
        let clock = Clock::new();
        let scheduler = resources.store.scheduler(settings, clock.now())?;
        let core =
            Core { scheduler, resources, waiting: HashMap::new(), newly_waiting: Vec::new() };
        let (requests, inbox) = mpsc::channel();
        let (told_ended, ended) = watch::channel(core.scheduler.ended().collect());
        let (shown, unfinished) = watch::channel(core.scheduler.run_statuses());
        let mut worker = Worker {
            core,
            settings,
            clock,
            inbox,
            queues: Default::default(),
            ended: told_ended,
            shown,
            last_tick: Instant::now(),
        };
        std::thread::Builder::new().name("dispatcher".into()).spawn(move || {
            // Nothing works without this thread, and a restart resumes from the journal.
            if std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| worker.run())).is_err() {
                std::process::abort();
            }
        })?;
        Ok(Dispatcher { requests, ended, unfinished })
    }

    /// Runs `work` on the dispatcher's thread, and returns once its changes are on disk. It must be
    /// quick: everything else waits for it.
    pub async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Core) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.call_in(Queue::Prompt, work).await
    }

    /// As [`Dispatcher::call`], for work that needs only the scheduler.
    pub async fn change<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Scheduler) -> T + Send + 'static,
    ) -> Result<T> {
        self.call(|core| Ok(work(&mut core.scheduler))).await
    }

    /// As [`Dispatcher::call`], behind every call of that kind.
    pub async fn call_bulk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Core) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.call_in(Queue::Bulk, work).await
    }

    async fn call_in<T: Send + 'static>(
        &self,
        queue: Queue,
        work: impl FnOnce(&mut Core) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, receiver) = oneshot::channel();
        let request: Request = Box::new(move |core| {
            let answer = work(core);
            let database = match &answer {
                Err(error) if Store::caused(error) => Err(anyhow!("{error:#}")),
                _ => Ok(()),
            };
            let reply: Reply = Box::new(move |failure| {
                let _ = sender.send(failure.map_or(answer, |failure| Err(anyhow!("{failure:#}"))));
            });
            (reply, database)
        });
        self.requests.send((queue, request)).ok().context("the coordinator is stopping")?;
        receiver.await.context("the coordinator is stopping")?
    }
}

struct Worker {
    core: Core,
    settings: Settings,
    clock: Clock,
    inbox: mpsc::Receiver<(Queue, Request)>,
    /// By [`Queue`].
    queues: [VecDeque<Request>; 2],
    ended: watch::Sender<BTreeSet<RunId>>,
    shown: watch::Sender<Unfinished>,
    last_tick: Instant,
}

impl Worker {
    fn run(&mut self) {
        loop {
            if self.core.newly_waiting.is_empty() && self.queues.iter().all(VecDeque::is_empty) {
                match self.inbox.recv_timeout(TICK) {
                    Ok((queue, request)) => self.queues[queue as usize].push_back(request),
                    Err(mpsc::RecvTimeoutError::Timeout) => {}
                    Err(mpsc::RecvTimeoutError::Disconnected) => return,
                }
            }
            let (mut replies, mut offers) = (Vec::new(), Vec::new());
            let outcome = self
                .transact(&mut replies, &mut offers)
                .context("the coordinator cannot write its database");
            replies.into_iter().for_each(|reply| reply(outcome.as_ref().err()));
            if let Err(error) = outcome {
                tracing::error!("{error:#}");
                self.recover();
            } else {
                offers.into_iter().for_each(|offer| self.core.deliver(offer));
            }
            let ended = BTreeSet::from_iter(self.core.scheduler.ended());
            if *self.ended.borrow() != ended {
                self.ended.send_replace(ended);
            }
        }
    }

    fn transact(&mut self, replies: &mut Vec<Reply>, offers: &mut Vec<Offer>) -> Result<()> {
        let core = &mut self.core;
        let started = Instant::now();
        let (mut changed, mut show) = (false, false);
        core.scheduler.set_time(self.clock.now());
        core.store().begin()?;
        let written = core.store().changes();
        loop {
            self.inbox
                .try_iter()
                .for_each(|(queue, request)| self.queues[queue as usize].push_back(request));
            show |= !self.queues[Queue::Prompt as usize].is_empty();
            let Some(request) = self.queues.iter_mut().find_map(VecDeque::pop_front) else { break };
            let (reply, database) = request(core);
            replies.push(reply);
            database?;
            changed |= core.write_records()?;
            if started.elapsed() > BATCH {
                break;
            }
        }
        if self.last_tick.elapsed() >= TICK {
            self.last_tick = started;
            core.scheduler.tick(&core.resources);
            (changed, show) = (true, true);
        }
        core.offer_work(changed || core.store().changes() != written, offers)?;
        core.store().commit()?;
        if show {
            self.shown.send_replace(core.scheduler.run_statuses());
        }
        Ok(())
    }

    fn recover(&mut self) {
        let store = self.core.store();
        store.roll_back();
        // The stored times are the system's, whose clock may have been set since the start.
        self.clock = Clock::new();
        let reload = || store.scheduler(self.settings, self.clock.now());
        let reloaded = (reload.retry(ConstantBuilder::new().without_max_times()))
            .notify(|error, _| {
                tracing::error!("the coordinator cannot read its database: {error:#}")
            })
            .call();
        self.core.scheduler = reloaded.expect("it is tried until it succeeds");
    }
}

/// Unix time that never jumps, so that setting the system's clock expires no lease.
struct Clock {
    epoch: Duration,
    started: Instant,
}

impl Clock {
    fn new() -> Clock {
        Clock { epoch: Duration::from_millis(wall_clock()), started: Instant::now() }
    }

    fn now(&self) -> Millis {
        (self.epoch + self.started.elapsed()).as_millis() as Millis
    }
}

#[cfg(test)]
mod tests;
