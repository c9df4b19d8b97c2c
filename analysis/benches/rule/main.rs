//! How well the rule decides, on recorded noise. Seeded; fails if a target is missed.
//!
//! `cargo bench -p primfleet-analysis --bench rule -- [replay|matrix] [RECORDING.csv.gz]`

mod files;
mod matrix;
mod peers;
mod recording;
mod replay;
#[allow(dead_code)]
#[path = "../../tests/it/simulation.rs"]
mod simulation;

use std::{env, error::Error, path::PathBuf};

use comfy_table::{Table, presets};

/// Names the targets that were missed.
type Missed = Vec<String>;

fn main() -> Result<(), Box<dyn Error>> {
    let (parts, paths): (Vec<String>, Vec<String>) = env::args()
        .skip(1)
        .filter(|arg| arg != "--bench")
        .partition(|arg| arg == "replay" || arg == "matrix");
    let recording =
        recording::read(&paths.first().map_or_else(recording::default_path, PathBuf::from))?;
    let wanted = |part: &str| parts.is_empty() || parts.iter().any(|asked| asked == part);
    let mut missed = Missed::new();
    if wanted("replay") {
        missed.extend(replay::report(&recording));
    }
    if wanted("matrix") {
        missed.extend(matrix::report(&recording));
    }
    if missed.is_empty() { Ok(()) } else { Err(format!("missed: {}", missed.join("; ")).into()) }
}

fn table(header: &[&str]) -> Table {
    let mut table = Table::new();
    table.load_preset(presets::ASCII_MARKDOWN).set_header(header);
    table
}

fn percent(part: usize, whole: usize) -> String {
    format!("{:.1}%", 100.0 * simulation::ratio(part, whole))
}

fn missed(subject: &str, targets: &[(&str, bool)]) -> Missed {
    targets
        .iter()
        .filter(|(_, met)| !met)
        .map(|(target, _)| format!("{subject}: {target}"))
        .collect()
}
