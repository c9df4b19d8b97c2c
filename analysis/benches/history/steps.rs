//! Planted steps, found by primfleet and by a peer.

use std::{
    collections::BTreeMap,
    fmt::Write,
    fs::{self, File},
    io::Read,
    path::PathBuf,
};

use flate2::read::GzDecoder;
use primfleet_analysis::history::History;
use rand::{Rng, SeedableRng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;
use rand_distr::{StandardNormal, StudentT};

use crate::Result;

/// A step that is found within this many commits of its place is a hit.
const NEAR: usize = 5;

/// Each series' times, and the first commit after its step if it has one.
type Planted = Vec<(Vec<f64>, Option<usize>)>;

pub fn run() -> Result<()> {
    let shared = std::env::var_os("PRIMFLEET_SHARED")
        .map_or(concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared").into(), PathBuf::from);
    let open = |name: &str| {
        let path = shared.join("data").join(name);
        File::open(&path)
            .map_err(|cause| format!("{}: {cause}; set PRIMFLEET_SHARED", path.display()))
    };
    println!("{:34}{:>21}{:>33}", "", "primfleet", "rank segmentation, z > 3.5");
    println!(
        "{:34}{:>8}{:>13}{:>20}{:>13}",
        "308 series, 77 of them flat", "F1", "flat alarms", "F1", "flat alarms"
    );

    let times = by_case(GzDecoder::new(open("history/planted.csv.gz")?), "time_ns")?;
    let truth = by_case(open("history/planted_truth.csv")?, "commit")?;
    let planted = times
        .into_iter()
        .map(|(case, times)| (times, truth.get(&case).map(|commit| commit[0] as usize)));
    compare("planted.csv.gz", &planted.collect())?;

    let bell = |random: &mut ChaCha8Rng| random.sample::<f64, _>(StandardNormal);
    let (h100, student) =
        (invocations(GzDecoder::new(open("noise/h100.csv.gz")?))?, StudentT::new(2.0)?);
    compare(
        "H100 invocations, resampled",
        &plant(|random, series| h100[series / 4 % h100.len()].choose(random).unwrap().ln()),
    )?;
    compare("normal, 1.5%", &plant(|random, _| 0.015 * bell(random)))?;
    compare("heavy tails (t, 2 degrees)", &plant(|random, _| 0.012 * random.sample(student)))?;
    compare(
        "two modes 6% apart",
        &plant(|random, _| 0.005 * bell(random) + 0.06 * f64::from(random.random_bool(0.35))),
    )?;
    compare("timer ticks of 2%", &plant(|random, _| 0.02 * (0.6 * bell(random)).round()))?;
    let mut last = 0.0;
    let wandering = plant(|random, _| {
        last = 0.5 * last + 0.013 * bell(random);
        last
    });
    compare("wandering (autocorrelation 0.5)", &wandering)
}

fn rows(file: impl Read) -> Result<Vec<BTreeMap<String, String>>> {
    Ok(csv::Reader::from_reader(file).into_deserialize().collect::<csv::Result<_>>()?)
}

/// Commits are named `c000` and so on, and are read as their numbers.
fn by_case(file: impl Read, column: &str) -> Result<BTreeMap<String, Vec<f64>>> {
    let mut cases = BTreeMap::<_, Vec<_>>::new();
    for row in rows(file)? {
        cases
            .entry(row["case"].clone())
            .or_default()
            .push(row[column].trim_start_matches('c').parse()?);
    }
    Ok(cases)
}

/// Each case's median in each process.
fn invocations(file: impl Read) -> Result<Vec<Vec<f64>>> {
    let mut cases = BTreeMap::<_, BTreeMap<_, Vec<f64>>>::new();
    for row in rows(file)? {
        cases
            .entry(row["case"].clone())
            .or_default()
            .entry(row["invocation"].clone())
            .or_default()
            .push(row["time_ns"].parse()?);
    }
    let median = |samples: &Vec<f64>| primfleet_analysis::rule::invocation_time(samples);
    Ok(cases.values().map(|processes| processes.values().filter_map(median).collect()).collect())
}

/// Steps of 0, 2, 5 and 10% in series of 100 commits, with noise in log time.
fn plant(mut noise: impl FnMut(&mut ChaCha8Rng, usize) -> f64) -> Planted {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let one = |series: usize| {
        let (size, at) = ([0.0, 0.02, 0.05, 0.1][series % 4], random.random_range(20..80));
        let times = (0..100).map(|commit| {
            noise(&mut random, series).exp() * (1.0 + size * f64::from(commit >= at))
        });
        (times.collect(), (size > 0.0).then_some(at))
    };
    (0..308).map(one).collect()
}

fn compare(name: &str, planted: &Planted) -> Result<()> {
    let mut text = "case,commit,time_ns\n".to_owned();
    for (case, (times, _)) in planted.iter().enumerate() {
        times
            .iter()
            .enumerate()
            .try_for_each(|(commit, time)| writeln!(text, "{case},{commit},{time}"))?;
    }
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, text)?;
    let json = History::from_file(file.path(), None)?.to_json();
    let mut ours = vec![Vec::new(); planted.len()];
    for step in json["events"]
        .as_array()
        .into_iter()
        .flatten()
        .flat_map(|event| event["steps"].as_array())
        .flatten()
    {
        let [case, commit] =
            ["case", "commit"].map(|name| step[name].as_str().unwrap_or_default().parse::<usize>());
        ours[case?].push(commit?);
    }
    let peers = planted.iter().map(|(times, _)| rank_segmentation(times, 0)).collect();
    let [(f1, flat), (peer_f1, peer_flat)] = [ours, peers].map(|found| score(planted, &found));
    println!("{name:34}{f1:8.3}{flat:13}{peer_f1:20.3}{peer_flat:13}");
    Ok(())
}

fn score(planted: &Planted, found: &[Vec<usize>]) -> (f64, usize) {
    let (mut hits, mut truths, mut alarms, mut flat) = (0, 0, 0, 0);
    for ((_, truth), found) in planted.iter().zip(found) {
        hits += usize::from(
            truth.is_some_and(|truth| found.iter().any(|at| at.abs_diff(truth) <= NEAR)),
        );
        truths += usize::from(truth.is_some());
        alarms += found.len();
        flat += if truth.is_none() { found.len() } else { 0 };
    }
    (2.0 * hits as f64 / (truths + alarms) as f64, flat)
}

/// The best of the published detectors that were tried: cut where the rank sum is most unusual.
fn rank_segmentation(times: &[f64], offset: usize) -> Vec<usize> {
    let n = times.len();
    let rank = |time: &f64| {
        times.iter().map(|other| f64::from(time.total_cmp(other) as i8) / 2.0).sum::<f64>()
    };
    let ranks: Vec<f64> = times.iter().map(rank).collect();
    let variance = ranks.iter().map(|rank| rank * rank).sum::<f64>() / (n - 1).max(1) as f64;
    let z = |cut: usize| {
        ranks[..cut].iter().sum::<f64>().abs()
            / (variance * (cut * (n - cut)) as f64 / n as f64).sqrt()
    };
    match (3..n.saturating_sub(2))
        .filter(|&cut| z(cut) > 3.5)
        .max_by(|&a, &b| z(a).total_cmp(&z(b)))
    {
        Some(cut) => [
            rank_segmentation(&times[..cut], offset),
            vec![offset + cut],
            rank_segmentation(&times[cut..], offset + cut),
        ]
        .concat(),
        None => Vec::new(),
    }
}
