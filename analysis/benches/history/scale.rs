//! Time and memory for a synthetic history, read from a real dataset on disk.

use std::{fs, path::Path, process::Command, time::Instant};

use primfleet_analysis::{Analysis, history::Dataset};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;

use crate::{Result, synthetic::SyntheticRun};

fn commit(night: usize) -> String {
    format!("{:016x}{night:024x}", (night as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

/// Every 30 nights a twentieth of the cases step by 5%, and one case in fifty drifts by 7% a year.
fn level(case: usize, night: usize) -> f64 {
    let steps = (1..=night / 30).filter(|event| event % 20 == case % 20).count();
    0.05 * steps as f64 + if case % 50 == 7 { 0.07 * night as f64 / 365.0 } else { 0.0 }
}

pub fn run(nights: usize, cases: usize) -> Result<()> {
    let root = tempfile::tempdir()?;
    let dataset = Dataset::open(root.path())?;
    let run = SyntheticRun::new(1)
        .cases(cases.div_ceil(4))
        .platforms(&["gfx942", "gfx90a", "gfx1100", "sm_90"]);
    let mut analysis = Analysis::of(run.rounds(1).samples(1).build());
    let mut random = ChaCha8Rng::seed_from_u64(1);
    for night in 1..=nights {
        let info = &mut analysis.data.info;
        (info.run, info.base_commit, info.head_commit) =
            (night.to_string(), commit(night - 1), commit(night));
        for row in &mut analysis.verdicts {
            let mut time = |night| {
                1e5 * (level(row.case, night) + 0.01 * random.sample::<f64, _>(StandardNormal))
                    .exp()
            };
            (row.base_ns, row.head_ns) = (Some(time(night - 1)), Some(time(night)));
        }
        dataset.add(&analysis)?;
    }
    // A process of its own, so that its peak memory is that of reading alone.
    let reader = Command::new(std::env::current_exe()?)
        .arg("read")
        .arg(root.path())
        .arg(nights.to_string())
        .status()?;
    if reader.success() { Ok(()) } else { Err(reader.to_string().into()) }
}

pub fn read(root: &Path, nights: usize) -> Result<()> {
    let started = Instant::now();
    let order: Vec<String> = (0..=nights).map(commit).collect();
    let history = Dataset::open(root)?.history("synthetic", &order, None, &Default::default())?;
    let out = std::env::var_os("PRIMFLEET_OUT").map_or(root.join("out"), Into::into);
    history.write(&out)?;
    let table = history.table();
    let wall = started.elapsed().as_secs_f64();

    let (status, stat) =
        (fs::read_to_string("/proc/self/status")?, fs::read_to_string("/proc/self/stat")?);
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("no VmHWM")?;
    let peak_mib = peak.trim_end_matches("kB").trim().parse::<u64>()? / 1024;
    // User and system time, in hundredths of a second.
    let cpu: f64 =
        stat.split(' ').skip(13).take(2).flat_map(str::parse::<f64>).sum::<f64>() / 100.0;
    let page = fs::metadata(out.join("history.html"))?.len() as f64 / 1e6;
    println!("{}", table.lines().last().unwrap_or_default());
    println!(
        "{wall:.1} s, {cpu:.1} s of CPU, {peak_mib} MiB at peak; history.html has {page:.1} MB"
    );
    Ok(())
}
