//! How long it takes to compare the kernels of two large binaries, beside `sha256sum` of both.
//!
//! `cargo bench --workspace --bench binaries [-- BASE HEAD]`. Without files it makes up two of 100 MB,
//! whose kernels have names as long as CUB's. In head, one kernel of fifty has another name and code.

#[path = "../tests/support/made_up.rs"]
mod made_up;

use std::{fs, path::PathBuf, process::Command, time::Instant};

use anyhow::{Result, ensure};
use made_up::MadeUp;
use primfleet_suites::binaries::{Diffs, compare_files};
use sha2::{Digest, Sha256};

const UNITS: usize = 100;
const KERNELS_PER_UNIT: usize = 100;
const CODE_BYTES: usize = 8500;

fn made_up_kernel(number: usize, is_tuned: bool) -> MadeUp {
    let types =
        String::from_iter((0..12).map(|at| format!("N7library6detail14policy_number{at:x}IifEE")));
    let items = if is_tuned { 16 } else { 8 };
    let symbol = format!("_Z4scanI10type_{number:05}Lj{items}E{types}Evv");
    let code = Sha256::digest(&symbol).repeat(CODE_BYTES / 32);
    MadeUp { code, ..made_up::kernel(&symbol, 5 * items) }
}

fn made_up_binary(is_head: bool) -> Vec<u8> {
    let mut bytes = Vec::new();
    for unit in 0..UNITS {
        let numbers = unit * KERNELS_PER_UNIT..(unit + 1) * KERNELS_PER_UNIT;
        let kernels = Vec::from_iter(numbers.map(|at| made_up_kernel(at, is_head && at % 50 == 0)));
        bytes.extend(made_up::bundle("gfx942", &kernels));
    }
    bytes
}

fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut paths =
        Vec::from_iter(std::env::args().skip(1).filter(|it| it != "--bench").map(PathBuf::from));
    if paths.is_empty() {
        for (name, is_head) in [("base", false), ("head", true)] {
            paths.push(folder.path().join(name));
            fs::write(folder.path().join(name), made_up_binary(is_head))?;
        }
    }
    ensure!(paths.len() == 2, "give two files, or none");

    let start = Instant::now();
    ensure!(Command::new("sha256sum").args(&paths).output()?.status.success(), "sha256sum failed");
    let (peer, start) = (start.elapsed(), Instant::now());
    let rows = compare_files(&paths[0], &paths[1], Diffs::Without)?;
    let own = start.elapsed();

    let [base, head] =
        [paths[0].metadata()?.len(), paths[1].metadata()?.len()].map(|bytes| bytes / 1_000_000);
    let differing = rows.iter().filter(|row| row.differs()).count();
    println!("{base} MB and {head} MB: {differing} of {} kernels differ", rows.len());
    println!("compared in {own:.2?}; sha256sum of both takes {peer:.2?}");
    Ok(())
}
