//! Made-up runs for tests and benchmarks. Nothing here was measured.

use std::{collections::BTreeMap, sync::Arc};

use primfleet_proto::{CaseResult, Sensors, Side, Status};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;

use primfleet_analysis::{
    model::{
        InvocationInfo, Measurement, PlannedCase, Platform, PlatformInfo, Policy, RunData, RunInfo,
    },
    rule::{Evidence, Pair, invocation_time, wanted_rounds},
};

const SIZE: u64 = 128 << 20;
const FAMILIES: [&str; 5] = [
    "block_discontinuity",
    "device_reduce_by_key",
    "device_search_n",
    "device_segmented_scan",
    "warp_scan",
];
const TYPES: [&str; 6] = ["i8", "i32", "f32", "i64", "f64", "i128"];

/// The true change of a case, given its id and architecture.
type Change = Box<dyn Fn(&str, &str) -> f64>;

/// Builds a seeded [`RunData`]: by default 12 unchanged cases on gfx942, with the rounds that the
/// rule asks for.
pub struct SyntheticRun {
    seed: u64,
    ids: Vec<String>,
    archs: Vec<String>,
    rounds: Option<u32>,
    samples: usize,
    noise: f64,
    timing_part: f64,
    change: Change,
}

impl SyntheticRun {
    pub fn new(seed: u64) -> Self {
        let (ids, archs, change) =
            (Vec::new(), vec!["gfx942".into()], Box::new(|_: &str, _: &str| 0.0));
        SyntheticRun {
            seed,
            ids,
            archs,
            rounds: None,
            samples: 5,
            noise: 0.004,
            timing_part: 1.0,
            change,
        }
        .cases(12)
    }

    /// This many cases on each platform, with ids like `warp_scan/key_type: i8, length: 1, value_type: f32`.
    pub fn cases(self, count: usize) -> Self {
        let id = |n: usize| {
            let (family, key, value, length) =
                (FAMILIES[n % 5], TYPES[n / 30 % 6], TYPES[n / 5 % 6], n / 180 + 1);
            format!("{family}/key_type: {key}, length: {length}, value_type: {value}")
        };
        self.case_ids((0..count).map(id).collect())
    }

    /// Each `name: value` after an id's slash becomes a parameter.
    pub fn case_ids(self, ids: Vec<String>) -> Self {
        SyntheticRun { ids, ..self }
    }

    pub fn platforms(self, archs: &[&str]) -> Self {
        SyntheticRun { archs: archs.iter().map(|&arch| arch.into()).collect(), ..self }
    }

    /// Gives every case exactly this many rounds, and makes that its cap.
    pub fn rounds(self, rounds: u32) -> Self {
        SyntheticRun { rounds: Some(rounds), ..self }
    }

    /// Gives the rounds that the rule asks for where failures take their part of the budget. For a run
    /// into which failures are edited afterwards.
    pub fn with_room_for_failures(self) -> Self {
        SyntheticRun { timing_part: 0.75, ..self }
    }

    pub fn samples(self, samples: usize) -> Self {
        SyntheticRun { samples, ..self }
    }

    /// The relative standard deviation between invocations, and between an invocation's samples.
    pub fn noise(self, noise: f64) -> Self {
        SyntheticRun { noise, ..self }
    }

    /// The true change of a case, given its id and architecture.
    pub fn change(self, change: impl Fn(&str, &str) -> f64 + 'static) -> Self {
        SyntheticRun { change: Box::new(change), ..self }
    }

    pub fn build(&self) -> RunData {
        let mut random = ChaCha8Rng::seed_from_u64(self.seed);
        let mut data = RunData { info: self.info(), ..RunData::default() };
        let policy = Policy { max_rounds: self.rounds, ..Policy::default() };
        for platform in 0..self.archs.len() {
            data.cases.extend(self.ids.iter().map(|id| PlannedCase {
                binary: String::new(),
                kernel_set: None,
                same_code: false,
                case: id.clone(),
                platform,
                parameters: parameters(id).into(),
                in_base: true,
                in_head: true,
                policy,
                renamed_from: None,
            }));
            let mut pairs: Vec<Vec<Pair>> = vec![Vec::new(); self.ids.len()];
            loop {
                let evidence: Vec<_> =
                    pairs.iter().map(|rounds| Evidence { policy, rounds }).collect();
                let wanted = match self.rounds {
                    Some(rounds) => vec![rounds; pairs.len()],
                    None => wanted_rounds(
                        &evidence,
                        data.info.platforms[platform].share * self.timing_part,
                    ),
                };
                let before = data.measurements.len();
                while self.add_round(&mut data, platform, &wanted, &mut pairs, &mut random) {}
                if data.measurements.len() == before {
                    break;
                }
            }
        }
        data
    }

    /// Measures the cases that have fewer rounds than are wanted, if there are any.
    fn add_round(
        &self,
        data: &mut RunData,
        platform: usize,
        wanted: &[u32],
        pairs: &mut [Vec<Pair>],
        random: &mut ChaCha8Rng,
    ) -> bool {
        let arch = &self.archs[platform];
        let before = data.measurements.len();
        let head_first: bool = random.random();
        let started = data.info.started_unix_ms + before as u64;
        let sides = [(Side::Base, !head_first), (Side::Head, head_first)].map(|(side, first)| {
            (side, Arc::new(invocation(arch, started + u64::from(!first), first)))
        });
        for (index, id) in self.ids.iter().enumerate() {
            let round = pairs[index].len() as u32;
            if round >= wanted[index] {
                continue;
            }
            let [base_ns, head_ns] = sides.clone().map(|(side, invocation)| {
                let change = if side == Side::Head { (self.change)(id, arch) } else { 0.0 };
                let result = self.result(index, platform, change, random);
                let time = invocation_time(&result.samples_ns).expect("an invocation has samples");
                let case = platform * self.ids.len() + index;
                data.measurements.push(Measurement::new(case, side, round, invocation, result));
                time
            });
            pairs[index].push(Pair { base_ns, head_ns });
        }
        data.measurements.len() > before
    }

    fn result(
        &self,
        index: usize,
        platform: usize,
        change: f64,
        random: &mut ChaCha8Rng,
    ) -> CaseResult {
        let mut jitter = || (self.noise * random.sample::<f64, _>(StandardNormal)).exp();
        let (bytes, copy_bytes_per_second) = (SIZE as f64, 4e12 / (platform + 1) as f64);
        let share_of_copy = 0.3 + 0.05 * (index % 13) as f64;
        let time =
            2e9 * bytes / (copy_bytes_per_second * share_of_copy) * (1.0 + change) * jitter();
        CaseResult {
            case: self.ids[index].clone(),
            status: Status::Ok.into(),
            samples_ns: (0..self.samples).map(|_| (time * jitter()).round()).collect(),
            protocol: 1,
            method: "1".into(),
            size: SIZE,
            items: Some(bytes / 4.0),
            bytes: Some(bytes),
            bytes_moved: Some(2.0 * bytes),
            copy_bytes_per_second: Some(copy_bytes_per_second),
            ..CaseResult::default()
        }
    }

    fn info(&self) -> RunInfo {
        let platform = |arch: &String| PlatformInfo {
            platform: Platform {
                arch: arch.clone(),
                model: "Synthetic".into(),
                partition: String::new(),
            },
            share: 1.0 / self.archs.len() as f64,
            toolchain: "synthetic 1.0".into(),
            base_artifact: "a".repeat(64),
            head_artifact: "b".repeat(64),
            ..PlatformInfo::default()
        };
        RunInfo {
            run: self.seed.to_string(),
            suite: "synthetic".into(),
            base_commit: "ba5e".repeat(10),
            head_commit: "4ead".repeat(10),
            head_subject: "A synthetic commit".into(),
            size: Some(SIZE),
            started_unix_ms: 1_800_000_000_000,
            finished_unix_ms: 1_800_000_600_000,
            platforms: self.archs.iter().map(platform).collect(),
            ..RunInfo::default()
        }
    }
}

fn parameters(id: &str) -> BTreeMap<String, String> {
    let fields = id
        .split_once('/')
        .map_or("", |(_, fields)| fields)
        .split(", ")
        .flat_map(|field| field.split(['{', '}']));
    let pairs = fields
        .filter_map(|field| field.split_once(':'))
        .map(|(name, value)| (name.trim(), value.trim()));
    pairs
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

fn invocation(arch: &str, started_unix_ms: u64, first: bool) -> InvocationInfo {
    InvocationInfo {
        device: format!("synthetic-{arch}"),
        hostname: format!("node-{arch}"),
        driver: "1.0".into(),
        started_unix_ms,
        first,
        sensors: Sensors {
            start_celsius: Some(50.0),
            end_celsius: Some(55.0),
            core_mhz: Some(2100.0),
            other_users: Some(0),
            throttled: Some(false),
            ..Sensors::default()
        },
    }
}
