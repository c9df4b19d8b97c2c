//! Simulated nodes: they speak the agents' protocol, and make their results up.

use std::{
    collections::BTreeSet,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use primfleet_proto::{
    AcquireRequest, ArtifactChunk, Built, CaseResult, CompleteRequest, Device, HeartbeatRequest,
    Invocation, ListedCase, Measured, RegisterRequest, Shard, Side, Status,
    complete_request::Outcome, fleet_client::FleetClient, lease::Work,
};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::{LogNormal, StandardNormal};
use sha2::{Digest, Sha256};
use tokio::task::JoinSet;
use tonic::transport::Channel;

const DEVICES_A_NODE: usize = 8;
const SAMPLES: usize = 10;
/// Seconds to start a process: about as long as a median case takes.
const STARTUP: f64 = 0.01;

pub struct Workload {
    listed: Vec<ListedCase>,
    /// Seconds for one invocation of each case.
    pub costs: Vec<f64>,
    /// Each case's relative spread between invocations.
    noise: Vec<f64>,
    /// Whether devices really take that long.
    paced: bool,
    rounds: Vec<AtomicU32>,
    /// Acknowledged so far.
    pub results: AtomicU64,
    span: Mutex<Option<(Instant, Instant)>>,
}

impl Workload {
    pub fn new(cases: usize, paced: bool) -> Workload {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let mut draw = |median: f64, spread: f64| -> Vec<f64> {
            let distribution = LogNormal::new(median.ln(), spread).expect("the spread is positive");
            (0..cases).map(|_| rng.sample(distribution)).collect()
        };
        let listed = (0..cases).map(|n| {
            let parameters =
                [("key_type", format!("k{}", n / 100)), ("value_type", format!("v{}", n % 100))];
            ListedCase {
                case: format!(
                    "device_reduce_by_key/key_type: k{}, max_segment_length: 10, value_type: v{}",
                    n / 100,
                    n % 100
                ),
                parameters: parameters.map(|(key, value)| (key.to_owned(), value)).into(),
                binary: "runner".into(),
                selector: vec![n.to_string()],
                ..Default::default()
            }
        });
        Workload {
            listed: listed.collect(),
            costs: draw(0.012, 1.2),
            noise: draw(0.003, 0.6),
            paced,
            rounds: (0..cases).map(|_| AtomicU32::new(0)).collect(),
            results: AtomicU64::new(0),
            span: Mutex::new(None),
        }
    }

    pub fn rounds(&self) -> Vec<u32> {
        self.rounds.iter().map(|rounds| rounds.load(Ordering::Relaxed)).collect()
    }

    /// When the first shard was leased, and the last acknowledged.
    pub fn span(&self) -> Option<(Instant, Instant)> {
        *self.span.lock().expect("no holder panics")
    }

    fn extend_span(&self) {
        let now = Instant::now();
        self.span.lock().expect("no holder panics").get_or_insert((now, now)).1 = now;
    }

    pub fn result(&self, case: usize, rng: &mut impl Rng) -> CaseResult {
        let drift = self.noise[case] * rng.sample::<f64, _>(StandardNormal);
        let time_ns = self.costs[case] * 1e9 / SAMPLES as f64 * drift.exp();
        CaseResult {
            case: self.listed[case].case.clone(),
            status: Status::Ok.into(),
            samples_ns: (0..SAMPLES).map(|_| time_ns * rng.random_range(0.999..1.001)).collect(),
            protocol: 1,
            method: "1".into(),
            size: 128 << 20,
            items: Some(1e6),
            bytes: Some(4e6),
            ..Default::default()
        }
    }

    fn invocations(&self, shard: &Shard, rng: &mut impl Rng) -> Result<Vec<Invocation>> {
        let cases = shard
            .head_cases
            .iter()
            .map(|listed| listed.selector[0].parse())
            .collect::<Result<Vec<usize>, _>>()?;
        cases.iter().for_each(|&case| _ = self.rounds[case].fetch_add(1, Ordering::Relaxed));
        let seconds = STARTUP + cases.iter().map(|&case| self.costs[case]).sum::<f64>();
        let invocation = |side: Side| Invocation {
            side: side.into(),
            results: cases.iter().map(|&case| self.result(case, rng)).collect(),
            duration_ms: (seconds * 1e3).round() as u64,
            ..Default::default()
        };
        Ok([Side::Base, Side::Head].map(invocation).into())
    }
}

/// The nodes stop when this is dropped.
pub struct Fleet(JoinSet<Result<()>>);

#[derive(Clone)]
struct Node {
    name: String,
    client: FleetClient<Channel>,
    held: Arc<Mutex<BTreeSet<u64>>>,
    workload: Arc<Workload>,
}

impl Fleet {
    pub async fn start(
        url: &str,
        workload: &Arc<Workload>,
        archs: &[&str],
        devices: usize,
    ) -> Result<Fleet> {
        let mut tasks = JoinSet::new();
        for number in 0..devices / DEVICES_A_NODE {
            let client = FleetClient::connect(url.to_owned()).await?;
            let mut node = Node {
                name: format!("node{number}"),
                client,
                held: Arc::default(),
                workload: workload.clone(),
            };
            let arch = archs[number % archs.len()];
            let ids: Vec<String> =
                (0..DEVICES_A_NODE).map(|n| format!("{}.{n}", node.name)).collect();
            let devices = ids
                .iter()
                .map(|id| Device { id: id.clone(), arch: arch.into(), ..Default::default() })
                .collect();
            let request = RegisterRequest {
                agent: node.name.clone(),
                hostname: node.name.clone(),
                devices,
                ..Default::default()
            };
            let heartbeat_ms = node.client.register(request).await?.into_inner().heartbeat_ms;
            for (n, id) in ids.into_iter().enumerate() {
                tasks.spawn(
                    node.clone()
                        .work(id, ChaCha8Rng::seed_from_u64((number * DEVICES_A_NODE + n) as u64)),
                );
            }
            tasks.spawn(node.beat(Duration::from_millis(heartbeat_ms)));
        }
        Ok(Fleet(tasks))
    }

    /// Fails if a node has.
    pub fn check(&mut self) -> Result<()> {
        self.0.try_join_next().map_or(Ok(()), |ended| ended?)
    }
}

impl Node {
    async fn beat(mut self, interval: Duration) -> Result<()> {
        loop {
            tokio::time::sleep(interval).await;
            let held = self.held.lock().expect("no holder panics").iter().copied().collect();
            self.client
                .heartbeat(HeartbeatRequest {
                    agent: self.name.clone(),
                    held,
                    ..Default::default()
                })
                .await?;
        }
    }

    async fn work(mut self, device: String, mut rng: ChaCha8Rng) -> Result<()> {
        loop {
            let request = AcquireRequest { agent: self.name.clone(), device: device.clone() };
            let Some(lease) = self.client.acquire(request).await?.into_inner().lease else {
                continue;
            };
            self.held.lock().expect("no holder panics").insert(lease.id);
            let mut results = 0;
            let outcome = if let Some(Work::Shard(shard)) = &lease.work {
                self.workload.extend_span();
                let invocations = self.workload.invocations(shard, &mut rng)?;
                if self.workload.paced {
                    tokio::time::sleep(Duration::from_millis(
                        invocations.iter().map(|i| i.duration_ms).sum(),
                    ))
                    .await;
                }
                results = 2 * shard.head_cases.len() as u64;
                Outcome::Measured(Measured { invocations })
            } else {
                let data = lease.id.to_le_bytes().to_vec();
                let artifact = hex::encode(Sha256::digest(&data));
                self.client
                    .upload_artifact(tokio_stream::once(ArtifactChunk {
                        artifact: artifact.clone(),
                        data,
                    }))
                    .await?;
                Outcome::Built(Built {
                    artifact,
                    cases: self.workload.listed.clone(),
                    ..Default::default()
                })
            };
            let request = CompleteRequest {
                agent: self.name.clone(),
                lease: lease.id,
                outcome: Some(outcome),
            };
            ensure!(
                self.client.complete(request).await?.get_ref().accepted,
                "an outcome was refused"
            );
            self.held.lock().expect("no holder panics").remove(&lease.id);
            if results > 0 {
                self.workload.results.fetch_add(results, Ordering::Relaxed);
                self.workload.extend_span();
            }
        }
    }
}
