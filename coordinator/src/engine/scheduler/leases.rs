//! Open leases across all runs: when each expires, and what it keeps busy.

use std::collections::{BTreeMap, HashMap};

use primfleet_model::{
    Millis,
    format::{printable, shortened},
};

use super::{ArchRunId, run::Site};

pub struct Held {
    /// `None` for a probe.
    pub at: Option<ArchRunId>,
    pub site: Site,
    /// The key of the build, if it is one.
    pub build: Option<String>,
    /// The last line that the build has printed.
    pub output: String,
    /// When it was granted, or the coordinator restarted.
    pub started: Millis,
    expires: Millis,
    /// False once the device has asked for more: the outcome is then spooled, or lost.
    running: bool,
}

#[derive(Default)]
pub struct Leases {
    open: BTreeMap<u64, Held>,
    by_host: HashMap<String, Vec<u64>>,
}

impl Leases {
    pub fn insert(
        &mut self,
        lease: u64,
        at: Option<ArchRunId>,
        site: Site,
        build: Option<String>,
        now: Millis,
        term: Millis,
    ) {
        self.by_host.entry(site.hostname.clone()).or_default().push(lease);
        self.open.insert(
            lease,
            Held {
                at,
                site,
                build,
                output: String::new(),
                started: now,
                expires: now + term,
                running: true,
            },
        );
    }

    pub fn remove(&mut self, lease: u64) -> Option<Held> {
        let held = self.open.remove(&lease)?;
        if let Some(leases) = self.by_host.get_mut(&held.site.hostname) {
            leases.retain(|&other| other != lease);
        }
        Some(held)
    }

    pub fn get(&self, lease: u64) -> Option<&Held> {
        self.open.get(&lease)
    }

    /// Returns those of `leases` that are not the agent's.
    pub fn renew(&mut self, agent: &str, leases: &[u64], until: Millis) -> Vec<u64> {
        let mut revoked = Vec::new();
        for &lease in leases {
            match self.open.get_mut(&lease).filter(|held| held.site.agent == agent) {
                Some(held) => held.expires = until,
                None => revoked.push(lease),
            }
        }
        revoked
    }

    pub fn note_output(&mut self, agent: &str, lease: u64, line: &str) {
        if let Some(held) = self.open.get_mut(&lease).filter(|held| held.site.agent == agent) {
            held.output = shortened(&printable(line), 200);
        }
    }

    pub fn of_agent(&self, agent: &str) -> Vec<u64> {
        self.ids(|held| held.site.agent == agent)
    }

    pub fn expired(&self, now: Millis) -> Vec<u64> {
        self.ids(|held| held.expires < now)
    }

    fn ids(&self, wanted: impl Fn(&Held) -> bool) -> Vec<u64> {
        self.open.iter().filter(|(_, held)| wanted(held)).map(|(&lease, _)| lease).collect()
    }

    pub fn building(&self, key: &str) -> Option<&Held> {
        self.open.values().find(|held| held.build.as_deref() == Some(key))
    }

    pub fn mark_idle(&mut self, agent: &str, hostname: &str, device: &str) {
        for lease in self.by_host.get(hostname).into_iter().flatten() {
            if let Some(held) = self.open.get_mut(lease)
                && held.site.agent == agent
                && held.site.device.id == device
            {
                held.running = false;
            }
        }
    }

    /// What a node is working on, whichever of its agents holds it.
    pub fn running_on(&self, hostname: &str) -> impl Iterator<Item = &Held> {
        let leases = self.by_host.get(hostname).into_iter().flatten();
        leases.map(|lease| &self.open[lease]).filter(|held| held.running)
    }

    /// What keeps a node's devices busy. A builder is a node of its own, even on a host with devices.
    pub fn running_beside<'a>(&'a self, site: &'a Site) -> impl Iterator<Item = &'a Held> {
        self.running_on(&site.hostname).filter(|held| match site.device.builds_only {
            true => held.site.agent == site.agent,
            false => !held.site.device.builds_only,
        })
    }

    /// Whether the device must wait: its node builds, or its package is being measured.
    pub fn blocks(&self, site: &Site) -> bool {
        self.running_beside(site).any(|held| {
            let (device, other) = (&site.device, &held.site.device);
            held.build.is_some()
                || other.id == device.id
                || (!device.package.is_empty() && other.package == device.package)
        })
    }
}
