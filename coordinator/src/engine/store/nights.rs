//! The tables of schedules, nights, findings and references.

use anyhow::Result;
use primfleet_model::{Finding, FindingState, Millis, Night, Reference};
use primfleet_proto::{
    self as proto, Wire,
    journal::{NightRecord, ScheduleRecord},
};
use prost::Message;
use rusqlite::params;

use super::Store;
use crate::error::RequestError;

/// The first format with references. A database that is only read stays in the format that it has.
const FORMAT_WITH_REFERENCES: usize = 3;

#[derive(Clone, Default)]
pub struct StoredNight {
    pub status: Night,
    /// The webhook's body, until it is delivered or given up.
    pub webhook_body: String,
    pub webhook_attempts: u32,
    pub webhook_due_unix_ms: Millis,
    /// Whether its reference runs have been chosen.
    pub has_reference_runs: bool,
}

impl From<NightRecord> for StoredNight {
    fn from(record: NightRecord) -> StoredNight {
        StoredNight {
            status: Wire::from_wire(record.status.unwrap_or_default()),
            webhook_body: record.webhook_body,
            webhook_attempts: record.webhook_attempts,
            webhook_due_unix_ms: record.webhook_due_unix_ms,
            has_reference_runs: record.has_reference_runs,
        }
    }
}

impl Store {
    /// A night with the next number. It is not stored until it is saved.
    pub fn new_night(&self, suite: &str, started_unix_ms: Millis) -> Result<StoredNight> {
        let (night, suite) = (self.next_id("nights")?, suite.to_owned());
        let status = Night { night, suite, started_unix_ms, ..Night::default() };
        Ok(StoredNight { status, ..StoredNight::default() })
    }

    /// The default for a suite whose schedule has never been looked at.
    pub fn schedule(&self, suite: &str) -> Result<ScheduleRecord> {
        let mut found = self.messages("SELECT record FROM schedules WHERE suite = ?", [suite])?;
        Ok(found.pop().unwrap_or_default())
    }

    pub fn change_schedule(
        &self,
        suite: &str,
        change: impl FnOnce(&mut ScheduleRecord),
    ) -> Result<()> {
        let mut record = self.schedule(suite)?;
        change(&mut record);
        let row = params![suite, record.encode_to_vec()];
        self.execute("REPLACE INTO schedules VALUES (?, ?)", row)
    }

    pub fn save_night(&self, night: &StoredNight) -> Result<()> {
        let record = NightRecord {
            runs_exit_status: 0,
            status: Some(night.status.clone().into_wire()),
            webhook_body: night.webhook_body.clone(),
            webhook_attempts: night.webhook_attempts,
            webhook_due_unix_ms: night.webhook_due_unix_ms,
            has_reference_runs: night.has_reference_runs,
        };
        let due = (!night.webhook_body.is_empty()).then_some(night.webhook_due_unix_ms);
        let Night { night, suite, exit_status, .. } = &night.status;
        let row = params![night, suite, exit_status.is_some(), due, record.encode_to_vec()];
        self.execute("REPLACE INTO nights VALUES (?, ?, ?, ?, ?)", row)
    }

    pub fn night(&self, night: u64) -> Result<StoredNight> {
        let id = i64::try_from(night).unwrap_or(-1);
        let found = self.one_night("SELECT record FROM nights WHERE id = ?", [id])?;
        Ok(found.ok_or_else(|| RequestError::NotFound(format!("there is no night {night}")))?)
    }

    pub fn unfinished_night(&self, suite: &str) -> Result<Option<StoredNight>> {
        self.one_night("SELECT record FROM nights WHERE suite = ? AND NOT finished", [suite])
    }

    pub fn unfinished_nights(&self) -> Result<Vec<Night>> {
        let records =
            self.messages::<NightRecord>("SELECT record FROM nights WHERE NOT finished", [])?;
        Ok(records.into_iter().map(|record| StoredNight::from(record).status).collect())
    }

    /// The night whose webhook has been due the longest. One that is due in over an hour was dated by
    /// a clock that was ahead, since no pause is that long.
    pub fn night_to_announce(&self, suite: &str, now: Millis) -> Result<Option<StoredNight>> {
        self.one_night(
            "SELECT record FROM nights WHERE suite = ?1 AND webhook_due IS NOT NULL AND webhook_due NOT BETWEEN ?2 + 1 AND ?2 + 3600000 ORDER BY webhook_due LIMIT 1",
            params![suite, now],
        )
    }

    fn one_night(&self, sql: &str, params: impl rusqlite::Params) -> Result<Option<StoredNight>> {
        Ok(self.messages::<NightRecord>(sql, params)?.pop().map(Into::into))
    }

    /// Newest first.
    pub fn nights(&self, suite: Option<&str>, limit: u32) -> Result<Vec<Night>> {
        let records = self.messages::<NightRecord>(
            "SELECT record FROM nights WHERE suite = coalesce(?, suite) ORDER BY id DESC LIMIT ?",
            params![suite, limit],
        )?;
        Ok(records.into_iter().map(|record| StoredNight::from(record).status).collect())
    }

    pub fn references(&self, suite: &str) -> Result<Vec<Reference>> {
        if self.format()? < FORMAT_WITH_REFERENCES {
            return Ok(Vec::new());
        }
        let sql = "SELECT record FROM nightly_references WHERE suite = ?";
        let found = self.messages::<proto::ReferenceList>(sql, [suite])?.pop();
        Ok(Wire::from_wire(found.unwrap_or_default().references))
    }

    pub fn save_references(&self, suite: &str, references: Vec<Reference>) -> Result<()> {
        let record = proto::ReferenceList { references: references.into_wire() };
        self.execute(
            "REPLACE INTO nightly_references VALUES (?, ?)",
            params![suite, record.encode_to_vec()],
        )
    }

    /// The artifacts that a later night may compare with, and that no build would give again.
    pub(in crate::engine) fn artifacts_of_nights(&self) -> Result<Vec<String>> {
        let schedules = self.messages::<ScheduleRecord>("SELECT record FROM schedules", [])?;
        let findings = self.findings(None, Some(FindingState::Open))?.into_iter();
        let last = schedules.into_iter().flat_map(|record| record.artifacts.into_values());
        Ok(last.chain(findings.map(|finding| finding.good_artifact)).collect())
    }

    /// Numbers a finding, and stores it.
    pub fn insert_finding(&self, finding: Finding) -> Result<()> {
        self.save_finding(&Finding { finding: self.next_id("findings")?, ..finding })
    }

    pub fn save_finding(&self, finding: &Finding) -> Result<()> {
        let finding: proto::Finding = finding.clone().into_wire();
        let row = params![finding.finding, finding.suite, finding.state, finding.encode_to_vec()];
        self.execute("REPLACE INTO findings VALUES (?, ?, ?, ?)", row)
    }

    pub fn finding(&self, finding: u64) -> Result<Finding> {
        let id = i64::try_from(finding).unwrap_or(-1);
        let found =
            self.messages::<proto::Finding>("SELECT record FROM findings WHERE id = ?", [id])?;
        let found = found.into_iter().next().map(Wire::from_wire);
        Ok(found.ok_or_else(|| RequestError::NotFound(format!("there is no finding {finding}")))?)
    }

    /// Oldest first.
    pub fn findings(
        &self,
        suite: Option<&str>,
        state: Option<FindingState>,
    ) -> Result<Vec<Finding>> {
        let all = "SELECT record FROM findings WHERE suite = coalesce(?, suite)";
        let found: Vec<proto::Finding> = match state {
            Some(state) => {
                let sql = format!("{all} AND state = ? ORDER BY id");
                self.messages(&sql, params![suite, state.to_string()])?
            }
            None => self.messages(&format!("{all} ORDER BY id"), [suite])?,
        };
        Ok(Wire::from_wire(found))
    }
}
