//! Checking outputs: against the reference once, and against that run's checksums afterwards.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::Write,
    path::Path,
};

use anyhow::{Context, Result};

use crate::{
    family::{Client, POISON, Workload},
    gpu::{self, memory},
};

pub fn poison(client: &Client, workload: &dyn Workload) {
    for output in workload.outputs() {
        memory::fill(client, &output.handle, POISON);
    }
}

/// Launches once onto poisoned outputs, and compares them with the reference.
pub fn check_once(client: &Client, workload: &dyn Workload) -> Result<()> {
    poison(client, workload);
    workload.launch(client)?;
    // A launch that failed must not pass for a wrong result.
    gpu::wait(client)?;
    workload.check(client)
}

/// A checksum of each exact output.
pub fn checksums(client: &Client, workload: &dyn Workload) -> Result<Vec<u32>> {
    let outputs = workload.outputs();
    let exact: Vec<_> = outputs.iter().filter(|output| output.exact).map(|o| &o.handle).collect();
    memory::checksums(client, &exact)
}

/// The checksums of the outputs that have matched the reference, for one binary on one device.
pub struct Verified {
    checksums: HashMap<String, Vec<u32>>,
    log: File,
}

impl Verified {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            fs::create_dir_all(path.parent().unwrap_or(path))?;
            let log = File::options().create(true).append(true).open(path)?;
            // A line cut short by a killed process only means that its case is checked again.
            let text = fs::read(path)?;
            let lines = text.split(|&byte| byte == b'\n');
            let checksums = lines.filter_map(|line| serde_json::from_slice(line).ok()).collect();
            anyhow::Ok(Verified { checksums, log })
        };
        open().with_context(|| format!("cannot keep state in {}", path.display()))
    }

    pub fn get(&self, key: &str) -> Option<&[u32]> {
        self.checksums.get(key).map(Vec::as_slice)
    }

    pub fn insert(&mut self, key: String, checksums: Vec<u32>) -> Result<()> {
        // One write, which begins its own line, so that neither another process nor a cut line can
        // spoil it.
        let line = format!("\n{}", serde_json::to_string(&(&key, &checksums))?);
        self.checksums.insert(key, checksums);
        self.log.write_all(line.as_bytes()).context("cannot record the case as verified")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_line_loses_only_its_own_case() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state/verified");
        let mut verified = Verified::open(&path).unwrap();
        verified.insert("first".into(), vec![1, 2]).unwrap();
        verified.log.write_all(b"\n[\"cut\",[1").unwrap();
        verified.insert("last".into(), vec![]).unwrap();

        let verified = Verified::open(&path).unwrap();
        let found = ["first", "cut", "last"].map(|key| verified.get(key));
        assert_eq!(found, [Some(&[1, 2][..]), None, Some(&[])]);
    }
}
