//! How often the gate is right: seeded runs through the real scheduler, rule and reports, on a
//! simulated device. It fails if a target is missed.
//!
//! `cargo bench --workspace --bench gate -- [RUNS]` has made-up cases that fail.
//! `cargo bench --workspace --bench gate -- replay [RUNS] [RECORDING...]` has recorded times.

mod failures;
mod fleet;
#[path = "../../../analysis/benches/rule/recording.rs"]
mod recording;
mod replay;

use std::{error::Error, path::PathBuf};

use fleet::Simulated;
use primfleet_model::ExitStatus;

const RUNS: u64 = 1000;

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = Vec::from_iter(std::env::args().skip(1).filter(|it| it != "--bench"));
    let runs = arguments.iter().find_map(|argument| argument.parse().ok()).unwrap_or(RUNS);
    arguments.retain(|argument| argument.parse::<u64>().is_err());
    let met = match arguments.split_first() {
        None => failures::report(runs),
        Some((first, [])) if first == "replay" => {
            let ours = recording::default_path();
            replay::report(runs, &[ours.with_file_name("h100_nvbench.csv.gz"), ours])?
        }
        Some((first, paths)) if first == "replay" => {
            replay::report(runs, &Vec::from_iter(paths.iter().map(PathBuf::from)))?
        }
        Some((first, _)) => {
            return Err(format!("`{first}` is neither `replay` nor a number").into());
        }
    };
    if met { Ok(()) } else { Err("a target was missed".into()) }
}

/// The result of each numbered run, in no order. Each thread takes its share in one job: a thread
/// that waits for polars takes up other jobs meanwhile, and many of those would overflow its stack.
fn in_parallel<T: Send>(runs: u64, run: impl Fn(u64) -> T + Sync) -> Vec<T> {
    let shares = rayon::broadcast(|thread| {
        Vec::from_iter((thread.index() as u64..runs).step_by(thread.num_threads()).map(&run))
    });
    shares.into_iter().flatten().collect()
}

fn count<T>(runs: &[T], holds: impl Fn(&T) -> bool) -> usize {
    runs.iter().filter(|run| holds(run)).count()
}

fn percent(part: usize, of: u64) -> f64 {
    100.0 * part as f64 / of as f64
}

fn is_red(run: &Simulated) -> bool {
    run.analysis.exit_status() == ExitStatus::Failed
}

fn row(scenario: &str, measured: &str, target: &str, met: bool) -> bool {
    println!("| {scenario} | {measured} | {target}{} |", if met { "" } else { ": MISSED" });
    met
}
