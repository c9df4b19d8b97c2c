//! The agents that the coordinator knows, and the standing of their devices.

use std::collections::BTreeMap;

use primfleet_model::Millis;
use primfleet_proto::{
    Device, Lease, RegisterRequest,
    journal::{AgentRecord, DeviceRecord, device_record::Withdrawn},
    lease::Work,
};

use super::{Record, UnknownAgent};

/// Failures that are shown to be its own, with no good work between them, after which a device is quarantined.
const STRIKES_TO_QUARANTINE: u32 = 3;
/// How long an offline agent stays listed, and its architecture worth waiting for.
const REMEMBER_MS: Millis = 7 * 24 * 3600 * 1000;

pub struct Agent {
    pub info: RegisterRequest,
    last_seen: Millis,
    pub online: bool,
}

#[derive(Default)]
pub struct Fleet {
    agents: BTreeMap<String, Agent>,
    /// Kept by device, so that a quarantine outlasts the agent and a reboot.
    standing: BTreeMap<String, DeviceRecord>,
    pub records: Vec<Record>,
}

impl Fleet {
    pub fn restore(agents: Vec<AgentRecord>, devices: Vec<DeviceRecord>, now: Millis) -> Fleet {
        let agents = agents.into_iter().map(|record| {
            let info = record.registration.unwrap_or_default();
            let online = record.offline_since_unix_ms == 0;
            let last_seen = if online { now } else { record.offline_since_unix_ms.min(now) };
            (info.agent.clone(), Agent { info, last_seen, online })
        });
        let standing = devices.into_iter().map(|record| (record.device.clone(), record));
        Fleet { agents: agents.collect(), standing: standing.collect(), records: Vec::new() }
    }

    pub fn register(&mut self, info: RegisterRequest, now: Millis) {
        for device in &info.devices {
            self.update(&device.id, |record| {
                if !record.driver.is_empty() && record.driver != device.driver {
                    record.driver_note = format!("the driver was {} before", record.driver);
                }
                record.driver = device.driver.clone();
            });
        }
        // A node that comes back under a new agent id, as Slurm jobs do, replaces its old entry.
        let offers = |old: &Device| info.devices.iter().any(|device| device.id == old.id);
        self.forget(|agent| !agent.online && agent.info.devices.iter().all(offers));
        let record = AgentRecord { registration: Some(info.clone()), offline_since_unix_ms: 0 };
        self.records.push(Record::Agent(record));
        self.agents.insert(info.agent.clone(), Agent { info, last_seen: now, online: true });
    }

    pub fn touch(&mut self, agent: &str, now: Millis) -> Result<(), UnknownAgent> {
        let agent = self.agents.get_mut(agent).filter(|agent| agent.online).ok_or(UnknownAgent)?;
        agent.last_seen = now;
        Ok(())
    }

    pub fn set_offline(&mut self, id: &str, now: Millis) {
        if let Some(agent) = self.agents.get_mut(id) {
            (agent.online, agent.last_seen) = (false, now);
            let registration = Some(agent.info.clone());
            let record = AgentRecord { registration, offline_since_unix_ms: now.max(1) };
            self.records.push(Record::Agent(record));
        }
    }

    pub fn expire(&mut self, now: Millis, term: Millis) {
        let silent = self.agents().filter(|agent| agent.online && agent.last_seen + term < now);
        for id in silent.map(|agent| agent.info.agent.clone()).collect::<Vec<_>>() {
            self.set_offline(&id, now);
        }
        self.forget(|agent| !agent.online && agent.last_seen + REMEMBER_MS < now);
    }

    fn forget(&mut self, gone: impl Fn(&Agent) -> bool) {
        let forgotten = self.agents.extract_if(.., |_, agent| gone(agent));
        self.records.extend(forgotten.map(|(id, _)| Record::AgentForgotten(id)));
    }

    pub fn agent(&self, id: &str) -> Option<&Agent> {
        self.agents.get(id)
    }

    pub fn agents(&self) -> impl Iterator<Item = &Agent> {
        self.agents.values()
    }

    /// Every known device, online or not.
    pub fn devices(&self) -> impl Iterator<Item = (&Agent, &Device)> {
        self.agents().flat_map(|agent| agent.info.devices.iter().map(move |device| (agent, device)))
    }

    /// The devices of an architecture that can be given work, builders included.
    pub fn available(&self, arch: &str) -> impl Iterator<Item = (&Agent, &Device)> {
        self.devices().filter(move |(agent, device)| {
            agent.online && device.arch == arch && self.in_service(&device.id)
        })
    }

    pub fn standing(&self, device: &str) -> Option<&DeviceRecord> {
        self.standing.get(device)
    }

    pub fn in_service(&self, device: &str) -> bool {
        self.standing(device).is_none_or(|record| record.withdrawn.is_none())
    }

    pub fn quarantined(&self) -> impl Iterator<Item = &DeviceRecord> {
        self.standing.values().filter(|it| matches!(it.withdrawn, Some(Withdrawn::Quarantined(_))))
    }

    /// `probe` is work that failed on the device, and passed on another.
    pub fn strike(&mut self, device: &str, strikes: u32, reason: &str, probe: Option<Lease>) {
        self.update(device, |record| {
            record.strikes += strikes;
            if record.strikes >= STRIKES_TO_QUARANTINE && record.withdrawn.is_none() {
                let reason = format!("failed {} times in a row; last: {reason}", record.strikes);
                tracing::warn!(device, reason, "device quarantined");
                (record.withdrawn, record.probe) = (Some(Withdrawn::Quarantined(reason)), probe);
            }
        });
    }

    /// The device has done some work well.
    pub fn clear_strikes(&mut self, device: &str) {
        self.update(device, |record| (record.strikes, record.failed_probes) = (0, 0));
    }

    pub fn return_to_service(&mut self, device: &str) {
        tracing::info!(device, "device passed its probes, and is back in service");
        self.update(device, |it| (it.strikes, it.withdrawn, it.probe) = (0, None, None));
    }

    /// Its next strike quarantines it again, for longer.
    pub fn return_on_probation(&mut self, device: &str) {
        tracing::info!(device, "device has no probe, and is back in service on probation");
        self.update(device, |record| {
            (record.strikes, record.withdrawn) = (STRIKES_TO_QUARANTINE - 1, None);
            record.failed_probes += 1;
        });
    }

    pub fn note_failed_probe(&mut self, device: &str, drop_probe: bool) {
        self.update(device, |record| {
            record.failed_probes += 1;
            record.probe.take_if(|_| drop_probe);
        });
    }

    /// Each artifact that a probe needs, with its device.
    pub fn probe_artifacts(&self) -> impl Iterator<Item = (&str, &str)> {
        let shards = self.quarantined().filter_map(|it| match &it.probe.as_ref()?.work {
            Some(Work::Shard(shard)) => Some((it.device.as_str(), shard)),
            _ => None,
        });
        shards.flat_map(|(device, it)| [(device, &*it.base_artifact), (device, &*it.head_artifact)])
    }

    pub fn drop_probes_of(&mut self, artifact: &str) {
        let needing = self.probe_artifacts().filter(|(_, hash)| *hash == artifact);
        for device in Vec::from_iter(needing.map(|(device, _)| device.to_owned())) {
            self.update(&device, |record| record.probe = None);
        }
    }

    pub fn set_drained(&mut self, name: &str, reason: Option<&str>) -> Vec<String> {
        let named = self.devices().filter(|(agent, device)| {
            [&device.id, &agent.info.agent, &agent.info.hostname].iter().any(|id| *id == name)
        });
        let ids: Vec<String> = named.map(|(_, device)| device.id.clone()).collect();
        for id in &ids {
            self.update(id, |record| {
                (record.strikes, record.failed_probes, record.probe) = (0, 0, None);
                record.withdrawn = reason.map(|reason| Withdrawn::Drained(reason.to_owned()));
            });
        }
        ids
    }

    fn update(&mut self, device: &str, change: impl FnOnce(&mut DeviceRecord)) {
        let record = self
            .standing
            .entry(device.to_owned())
            .or_insert_with(|| DeviceRecord { device: device.to_owned(), ..Default::default() });
        let before = record.clone();
        change(record);
        if *record != before {
            self.records.push(Record::Device(Box::new(record.clone())));
        }
    }
}
