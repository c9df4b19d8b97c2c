//! Turns each `pub mod NAME;` line of `src/families/mod.rs` into an entry of the registry.

use std::{env, error::Error, fs, path::Path};

const REGISTRY: &str = "src/families/mod.rs";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={REGISTRY}");
    let entries: String = fs::read_to_string(REGISTRY)?
        .lines()
        .filter_map(|line| line.strip_prefix("pub mod ")?.split_once(';'))
        .map(|(name, _)| format!("{name}::cases,"))
        .collect();
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("families.rs"), format!("&[{entries}]"))?)
}
