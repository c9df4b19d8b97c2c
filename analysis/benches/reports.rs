//! The time from a finished run's measurements to its verdicts and all of its files.
//!
//! `cargo bench --workspace --bench reports`

use std::{error::Error, fs, hint::black_box, time::Instant};

use primfleet_analysis::{Analysis, Verdict, report};
use synthetic::SyntheticRun;

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/support/synthetic.rs"]
mod synthetic;

const REPEATS: usize = 3;

fn main() -> Result<(), Box<dyn Error>> {
    let data = SyntheticRun::new(1)
        .cases(1131)
        .platforms(&["gfx90a", "gfx942", "gfx950", "gfx1201"])
        .rounds(10)
        .samples(20)
        .change(
            |case, arch| {
                if arch == "gfx942" && case.ends_with("value_type: i128") { 0.07 } else { 0.0 }
            },
        )
        .build();
    let samples: usize = data.measurements.iter().map(|m| m.samples_ns.len()).sum();
    println!(
        "{} synthetic cases, {} results, {samples} samples",
        data.cases.len(),
        data.measurements.len()
    );

    let dir = tempfile::tempdir()?;
    for _ in 0..REPEATS {
        let data = data.clone();
        let start = Instant::now();
        let analysis = timed("verdicts", || Analysis::of(data));
        timed("write parquet", || analysis.write_parquet(dir.path()))?;
        let stored = timed("read parquet", || Analysis::read_parquet(dir.path()))?;
        timed("reports", || report::write(&stored, dir.path()))?;
        timed("table and JSON", || {
            black_box((stored.table(), serde_json::to_string(&stored.json()).ok()))
        });
        println!("all {:.2} s", start.elapsed().as_secs_f64());
        assert!(stored == analysis && stored.count(Verdict::Regressed) > 0);
    }
    for file in fs::read_dir(dir.path())? {
        let file = file?;
        println!("{}: {} KiB", file.file_name().display(), file.metadata()?.len() >> 10);
    }
    Ok(())
}

fn timed<T>(step: &str, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    print!("{step} {:.2} s, ", start.elapsed().as_secs_f64());
    result
}
