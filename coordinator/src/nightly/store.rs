//! The tables of schedules, nights and findings.

use anyhow::Result;
use primfleet_proto::{
    Finding, Night,
    journal::{NightRecord, ScheduleRecord},
};
use prost::Message;
use rusqlite::params;

use crate::{refusal::Refusal, scheduler::Millis, store::Store};

/// A [`NightRecord`], whose status is always there.
#[derive(Clone, Default)]
pub struct StoredNight {
    pub status: Night,
    pub rest: NightRecord,
}

impl From<NightRecord> for StoredNight {
    fn from(mut rest: NightRecord) -> StoredNight {
        StoredNight { status: rest.status.take().unwrap_or_default(), rest }
    }
}

impl Store {
    /// The number for a new row of a table whose rows are never deleted.
    pub fn next_id(&self, table: &'static str) -> Result<u64> {
        let sql = format!("SELECT coalesce(max(id), 0) + 1 FROM {table}");
        Ok(self.sql().query_row(&sql, [], |row| row.get(0))?)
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
        self.execute("REPLACE INTO schedules VALUES (?, ?)", row).map(drop)
    }

    pub fn save_night(&self, StoredNight { status, rest }: &StoredNight) -> Result<()> {
        let record = NightRecord { status: Some(status.clone()), ..rest.clone() }.encode_to_vec();
        let due = (!rest.webhook_body.is_empty()).then_some(rest.webhook_due_unix_ms);
        let row = params![status.night, status.suite, status.exit_status.is_some(), due, record];
        self.execute("REPLACE INTO nights VALUES (?, ?, ?, ?, ?)", row).map(drop)
    }

    pub fn night(&self, night: u64) -> Result<StoredNight> {
        let id = i64::try_from(night).unwrap_or(-1);
        let found = self.one_night("SELECT record FROM nights WHERE id = ?", [id])?;
        Ok(found.ok_or_else(|| Refusal::NotFound(format!("there is no night {night}")))?)
    }

    pub fn unfinished_night(&self, suite: &str) -> Result<Option<StoredNight>> {
        self.one_night("SELECT record FROM nights WHERE suite = ? AND NOT finished", [suite])
    }

    /// The night whose webhook has been due the longest.
    pub fn night_to_announce(&self, suite: &str, now: Millis) -> Result<Option<StoredNight>> {
        self.one_night(
            "SELECT record FROM nights WHERE suite = ? AND webhook_due <= ? ORDER BY webhook_due LIMIT 1",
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
        Ok(records.into_iter().filter_map(|record| record.status).collect())
    }

    pub fn save_finding(&self, finding: &Finding) -> Result<()> {
        let row = params![finding.finding, finding.suite, finding.state, finding.encode_to_vec()];
        self.execute("REPLACE INTO findings VALUES (?, ?, ?, ?)", row).map(drop)
    }

    pub fn finding(&self, finding: u64) -> Result<Finding> {
        let id = i64::try_from(finding).unwrap_or(-1);
        let found = self.messages("SELECT record FROM findings WHERE id = ?", [id])?.pop();
        Ok(found.ok_or_else(|| Refusal::NotFound(format!("there is no finding {finding}")))?)
    }

    /// Oldest first.
    pub fn findings(&self, suite: Option<&str>, state: Option<&str>) -> Result<Vec<Finding>> {
        let all = "SELECT record FROM findings WHERE suite = coalesce(?, suite)";
        match state {
            Some(state) => {
                self.messages(&format!("{all} AND state = ? ORDER BY id"), params![suite, state])
            }
            None => self.messages(&format!("{all} ORDER BY id"), [suite]),
        }
    }
}
