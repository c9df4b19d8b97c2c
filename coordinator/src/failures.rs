//! What runners printed when cases broke. It is kept beside a run's reports, for the web page.

use std::{collections::HashSet, fs, io, path::Path};

use anyhow::{Context, Result, ensure};
use primfleet_proto::{
    Side,
    journal::{Fact, fact::Kind},
};
use serde::{Deserialize, Serialize};

use crate::scheduler::run::{Run, Site};

const FILE: &str = "failures.json";
const FORMAT: u32 = 1;
/// A commit that breaks every case must not fill the disk.
const MOST_LOGS: usize = 100;

#[derive(Default, Serialize, Deserialize)]
pub struct Failures {
    format: u32,
    pub logs: Vec<Failure>,
    /// Logs past the limit.
    pub left_out: usize,
    /// A case is shown once for each side and architecture, however often it was tried.
    #[serde(skip)]
    seen: HashSet<(u32, Side, String)>,
}

/// An invocation in which cases broke.
#[derive(Serialize, Deserialize)]
pub struct Failure {
    pub side: String,
    pub arch: String,
    pub hostname: String,
    pub device: String,
    pub cases: Vec<BrokenCase>,
    pub log: String,
}

#[derive(Serialize, Deserialize)]
pub struct BrokenCase {
    pub case: String,
    pub status: String,
    pub message: String,
}

impl Failures {
    /// `run` is the state before `fact`.
    pub fn visit(&mut self, run: &Run, fact: &Fact) {
        let Some(Kind::Measured(result)) = &fact.kind else { return };
        for invocation in &result.invocations {
            let side = invocation.side();
            let broken = invocation.results.iter().filter(|outcome| {
                outcome.status().is_broken()
                    && self.seen.insert((fact.target, side, outcome.case.clone()))
            });
            let cases = Vec::from_iter(broken.map(|outcome| BrokenCase {
                case: outcome.case.clone(),
                status: outcome.status().name().into(),
                message: outcome.message.clone(),
            }));
            if cases.is_empty() {
                continue;
            }
            if self.logs.len() == MOST_LOGS {
                self.left_out += 1;
                continue;
            }
            let site = Site::of(&run.targets[fact.target as usize].grants[&result.lease]);
            self.logs.push(Failure {
                side: if side == Side::Base { "base" } else { "head" }.into(),
                arch: site.device.arch,
                hostname: site.hostname,
                device: site.device.id,
                cases,
                log: invocation.log.clone(),
            });
        }
    }

    pub fn write(self, folder: &Path) -> Result<()> {
        if self.logs.is_empty() {
            return Ok(());
        }
        let (path, json) =
            (folder.join(FILE), serde_json::to_vec(&Self { format: FORMAT, ..self })?);
        fs::write(&path, json).with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn read(folder: &Path) -> Result<Failures> {
        let failures: Failures = match fs::read(folder.join(FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Failures::default(),
            json => serde_json::from_slice(&json?).with_context(|| format!("{FILE} is damaged"))?,
        };
        ensure!(failures.format <= FORMAT, "{FILE} is from a later release: upgrade primfleet");
        Ok(failures)
    }
}
