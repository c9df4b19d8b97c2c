//! How often the gate is right about times, with default settings, on recordings of unchanged cases.
//!
//! Each process of either side is one of the recorded ones, drawn at random, so cases that moved
//! together still do.

use std::{error::Error, path::PathBuf};

use primfleet_model::{Side, Status, Verdict};
use rand::Rng;
use rand_chacha::ChaCha8Rng;

use crate::{
    count,
    fleet::{Ran, Suite, simulate},
    in_parallel, is_red, percent,
    recording::{self, Recording},
    row,
};

/// What a process of CUB under NVBench costs on an H100, besides its samples.
const START_MS: u64 = 500;
const CASE_MS: u64 = 10;
const SLOWDOWN: f64 = 1.02;

struct Replay<'a> {
    recording: &'a Recording,
    /// The case that is slower at head.
    slower: Option<usize>,
    process: usize,
}

impl Suite for Replay<'_> {
    fn cases(&self) -> usize {
        self.recording.len()
    }

    fn start_process(&mut self, random: &mut ChaCha8Rng) -> u64 {
        self.process = random.random_range(0..self.recording[0].len());
        START_MS
    }

    fn run(&mut self, side: Side, case: usize, _: &mut ChaCha8Rng) -> Ran {
        let factor = if side == Side::Head && self.slower == Some(case) { SLOWDOWN } else { 1.0 };
        let samples_ns =
            Vec::from_iter(self.recording[case][self.process].iter().map(|ns| ns * factor));
        let duration_ms = CASE_MS + (samples_ns.iter().sum::<f64>() / 1e6) as u64;
        Ran { status: Status::Ok, samples_ns, duration_ms }
    }
}

/// Prints a table for each recording, and returns whether every target is met.
pub fn report(runs: u64, paths: &[PathBuf]) -> Result<bool, Box<dyn Error>> {
    let mut met = true;
    for path in paths {
        let recording = &recording::read(path)?;
        let (name, cases) = (path.file_name().unwrap_or_default().display(), recording.len());
        println!("\n| {name}: {cases} cases, in {runs} runs | Measured | Target |\n|---|---|---|");
        let run = |seed, slower| simulate(seed, Replay { recording, slower, process: 0 });

        let clean = in_parallel(runs, |seed| {
            let run = run(seed, None);
            (run.analysis.count(Verdict::Unchanged), is_red(&run), run.device_ms)
        });
        let unchanged = percent(clean.iter().map(|it| it.0).sum(), runs * cases as u64);
        let alarms = percent(count(&clean, |&(_, red, _)| red), runs);
        let seconds = clean.iter().map(|it| it.2).sum::<u64>() / runs / 1000;

        // Each case takes its turn as the only one that is slower.
        let found = in_parallel(runs, |number| {
            let case = number as usize % cases;
            run(runs + number, Some(case)).analysis.verdicts[case].verdict == Verdict::Regressed
        });
        let found = percent(count(&found, |&found| found), runs);

        met &= row(
            "Cases of clean runs that are `unchanged`",
            &format!("{unchanged:.1}%"),
            "At least 93%",
            unchanged >= 93.0,
        );
        met &= row(
            "Slowdowns of 2% that are found",
            &format!("{found:.1}%"),
            "At least 88%",
            found >= 88.0,
        );
        met &=
            row("Clean runs with an alarm", &format!("{alarms:.1}%"), "At most 1%", alarms <= 1.0);
        row("Simulated device time of a clean run", &format!("{seconds} s"), "", true);
    }
    Ok(met)
}
