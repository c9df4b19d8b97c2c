//! One simulated device that serves the real scheduler. Nothing is measured.

use std::collections::BTreeMap;

use primfleet_analysis::Analysis;
use primfleet_coordinator::{
    Assembly,
    scheduler::{Environment, Record, Run, Scheduler, Settings},
};
use primfleet_model::{Side, Status};
use primfleet_proto::{
    Built, CaseResult, Device, Invocation, ListedCase, Measured, Recipe, RegisterRequest, Shard,
    complete_request::Outcome, journal::Spec, lease::Work,
};
use primfleet_suites::config::Suite;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;

pub const CASES: usize = 300;
pub const CASE_TIMEOUT_MS: u64 = 300_000;
/// What a case that does not hang adds to its process.
const CASE_MS: u64 = 50;
/// The noise between processes. It is low, so that most cases stop at the first look, and a rare
/// failure has the fewest chances to be seen.
const NOISE: f64 = 0.004;

/// How a case ends in one process of a side, and its true time as a multiple of base's.
pub type Behaviour = fn(Side, usize, &mut ChaCha8Rng) -> (Status, f64);

pub struct Simulated {
    pub analysis: Analysis,
    /// How many processes of head the device saw fail, counted apart from the product.
    pub head_failures: usize,
    pub device_ms: u64,
}

struct NothingCached;

impl Environment for NothingCached {
    fn cached_build(&self, _: &str) -> Option<Built> {
        None
    }

    fn suite(&self, _: &str) -> Option<&Suite> {
        None
    }

    fn starts_agents(&self, _: &str) -> bool {
        false
    }
}

pub fn case_id(case: usize) -> String {
    format!("family/case {case:03}")
}

pub fn simulate(seed: u64, behaviour: Behaviour) -> Simulated {
    let (settings, coin) = (Settings { lease_ms: 60_000 }, ChaCha8Rng::seed_from_u64(!seed));
    let mut scheduler = Scheduler::restore(settings, coin, 1, vec![], vec![], BTreeMap::new());
    let device = Device { id: "gpu".into(), arch: "gfx942".into(), ..Device::default() };
    scheduler.register(RegisterRequest {
        agent: "node".into(),
        devices: vec![device],
        ..Default::default()
    });
    let spec = Spec {
        recipe: Some(Recipe { case_timeout_ms: CASE_TIMEOUT_MS, ..Recipe::default() }),
        base_commit: "base".into(),
        head_commit: "head".into(),
        archs: vec!["gfx942".into()],
        deadline_unix_ms: u64::MAX,
        ..Spec::default()
    };
    scheduler.submit(1, spec.clone());

    let random = ChaCha8Rng::seed_from_u64(seed);
    let mut agent = Agent { behaviour, random, head_failures: 0, device_ms: 0 };
    while let Some(lease) = scheduler.acquire("node", "gpu", &NothingCached) {
        let outcome = match lease.work.expect("a lease has work") {
            Work::Build(build) => {
                let listed = |case| ListedCase {
                    case: case_id(case),
                    position: case as u32,
                    ..Default::default()
                };
                let cases = (0..CASES).map(listed).collect();
                Outcome::Built(Built { artifact: build.commit, cases, ..Built::default() })
            }
            Work::Shard(shard) => Outcome::Measured(agent.measure(&shard)),
        };
        assert!(scheduler.complete("node", lease.id, outcome, &NothingCached));
    }

    let (mut run, mut assembly) = (Run::new(spec), Assembly::default());
    for record in scheduler.take_records() {
        if let Record::Fact(_, fact) = record {
            assembly.visit(&run, &fact);
            run.apply(&fact);
        }
    }
    assert!(run.ended.is_some(), "the run of seed {seed} did not end");
    let Agent { head_failures, device_ms, .. } = agent;
    Simulated { analysis: Analysis::of(assembly.finish(1, &run)), head_failures, device_ms }
}

/// Keeps the agent's contract: a crashed case is run once more, a hung one is not, and after the
/// first three cases have hung the limit is a tenth of the timeout, as it is for a case that base runs quickly.
struct Agent {
    behaviour: Behaviour,
    random: ChaCha8Rng,
    head_failures: usize,
    device_ms: u64,
}

impl Agent {
    fn measure(&mut self, shard: &Shard) -> Measured {
        let mut hung_cases = shard.hung_cases.clone();
        let sides = [(Side::Base, &shard.base_cases), (Side::Head, &shard.head_cases)];
        let invocations = sides.map(|(side, cases)| {
            let mut invocation = Invocation { side: side.into(), ..Invocation::default() };
            for listed in cases {
                let mut result = self.run(side, listed);
                if result.status() == Status::Crashed {
                    invocation
                        .failures
                        .push(std::mem::replace(&mut result, self.run(side, listed)));
                }
                invocation.duration_ms += match result.status() {
                    Status::Hung if hung_cases.len() >= primfleet_proto::limits::HUNG_CASES => {
                        CASE_TIMEOUT_MS / 10
                    }
                    Status::Hung => {
                        if !hung_cases.contains(&listed.case) {
                            hung_cases.push(listed.case.clone());
                        }
                        CASE_TIMEOUT_MS
                    }
                    _ => CASE_MS,
                };
                invocation.results.push(result);
            }
            self.device_ms += invocation.duration_ms;
            invocation
        });
        Measured { invocations: invocations.into() }
    }

    fn run(&mut self, side: Side, listed: &ListedCase) -> CaseResult {
        let (status, factor) = (self.behaviour)(side, listed.position as usize, &mut self.random);
        self.head_failures += usize::from(side == Side::Head && status.is_broken());
        let noise = (NOISE * self.random.sample::<f64, _>(StandardNormal)).exp();
        let samples_ns = if status == Status::Ok { vec![1e5 * factor * noise] } else { Vec::new() };
        CaseResult {
            case: listed.case.clone(),
            status: status.into(),
            samples_ns,
            ..Default::default()
        }
    }
}
