//! The tables of runs, builds, agents and devices.

use std::collections::HashSet;

use anyhow::{Context, Result};
use primfleet_model::{Millis, RunId, RunStatus};
use primfleet_proto::{
    self as proto, Built, ListedCase, Wire,
    journal::{AgentRecord, DeviceRecord, Spec},
};
use prost::Message;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rusqlite::params;

use super::Store;
use crate::engine::scheduler::{Record, Scheduler, Settings};

impl Store {
    /// The scheduler as the last commit left it.
    pub(in crate::engine) fn scheduler(
        &self,
        settings: Settings,
        now: Millis,
    ) -> Result<Scheduler> {
        // Another process may be writing, and the tables must be read as of one moment.
        let snapshot = self.connection.unchecked_transaction()?;
        let (agents, devices, runs) = (self.agents()?, self.devices()?, self.unfinished_runs()?);
        snapshot.commit()?;
        Ok(Scheduler::restore(settings, ChaCha8Rng::from_os_rng(), now, agents, devices, runs))
    }

    pub(in crate::engine) fn write(&self, record: &Record) -> Result<()> {
        match record {
            Record::Fact(run, fact) => self.execute(
                "INSERT INTO facts (run, fact) VALUES (?, ?)",
                params![run, fact.encode_to_vec()],
            ),
            Record::Agent(agent) => {
                let id = agent.registration.as_ref().map(|info| &info.agent);
                self.execute(
                    "REPLACE INTO agents VALUES (?, ?)",
                    params![id, agent.encode_to_vec()],
                )
            }
            Record::AgentForgotten(id) => self.execute("DELETE FROM agents WHERE id = ?", [id]),
            Record::Device(device) => self.execute(
                "REPLACE INTO devices VALUES (?, ?)",
                params![device.device, device.encode_to_vec()],
            ),
            Record::Build { key, artifact, encoded } => self
                .execute("REPLACE INTO builds VALUES (?, ?, ?)", params![key, artifact, encoded]),
        }
    }

    pub(super) fn agents(&self) -> Result<Vec<AgentRecord>> {
        self.messages("SELECT record FROM agents", [])
    }

    pub(super) fn devices(&self) -> Result<Vec<DeviceRecord>> {
        self.messages("SELECT record FROM devices", [])
    }

    pub(in crate::engine) fn build(&self, key: &str) -> Result<Option<Built>> {
        Ok(self.messages("SELECT built FROM builds WHERE key = ?", [key])?.pop())
    }

    pub(in crate::engine) fn forget_builds(&self, artifact: &str) -> Result<()> {
        self.execute("DELETE FROM builds WHERE artifact = ?", [artifact])
    }

    pub(in crate::engine) fn insert_run(&self, spec: &Spec) -> Result<RunId> {
        self.execute("INSERT INTO runs (spec) VALUES (?)", [spec.encode_to_vec()])?;
        Ok(self.connection.last_insert_rowid() as RunId)
    }

    pub fn spec(&self, run: RunId) -> Result<Spec> {
        let found = self.messages("SELECT spec FROM runs WHERE id = ?", [run])?.pop();
        let found = found.filter(|spec: &Spec| spec.recipe.is_some());
        found.with_context(|| format!("the database's record of run {run} is missing or damaged"))
    }

    /// The longest listing of an artifact. An ordinary build can have the hash of one that also lists
    /// its tuning grid.
    pub fn listing(&self, artifact: &str) -> Result<Option<Vec<ListedCase>>> {
        let builds =
            self.messages::<Built>("SELECT built FROM builds WHERE artifact = ?", [artifact])?;
        Ok(builds.into_iter().map(|built| built.cases).max_by_key(Vec::len))
    }

    /// A build whose artifact this is, with its cases listed.
    pub fn build_of(&self, artifact: &str) -> Result<Option<Built>> {
        let builds =
            self.messages::<Built>("SELECT built FROM builds WHERE artifact = ?", [artifact])?;
        Ok(builds.into_iter().find(|built| !built.unlisted))
    }

    pub fn finish_run(&self, status: RunStatus) -> Result<()> {
        let (run, status): (RunId, proto::RunStatus) = (status.run, status.into_wire());
        self.execute(
            "UPDATE runs SET status = ? WHERE id = ?",
            params![status.encode_to_vec(), run],
        )
    }

    /// Stores a finished run in place of whatever is known of it.
    pub(in crate::engine) fn recover_run(&self, spec: &Spec, status: RunStatus) -> Result<()> {
        let sql = "INSERT INTO runs (id, spec) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET spec = ?2";
        self.execute(sql, params![status.run, spec.encode_to_vec()])?;
        self.finish_run(status)
    }

    pub(in crate::engine) fn finished_run_ids(&self) -> Result<HashSet<RunId>> {
        Ok(self.finished_runs(u32::MAX)?.into_iter().map(|status| status.run).collect())
    }

    pub fn finished_run(&self, run: RunId) -> Result<Option<RunStatus>> {
        let sql = "SELECT status FROM runs WHERE id = ? AND status IS NOT NULL";
        Ok(Wire::from_wire(self.messages::<proto::RunStatus>(sql, [run])?.pop()))
    }

    /// Newest first.
    pub fn finished_runs(&self, limit: u32) -> Result<Vec<RunStatus>> {
        let sql = "SELECT status FROM runs WHERE status IS NOT NULL ORDER BY id DESC LIMIT ?";
        self.messages::<proto::RunStatus>(sql, [limit]).map(Wire::from_wire)
    }
}
