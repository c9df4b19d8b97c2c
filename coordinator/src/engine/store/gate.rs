//! The tables of mutes and waivers.

use anyhow::Result;
use primfleet_model::{Millis, Mute, RunId, Waiver};
use primfleet_proto::{self as proto, Wire, journal::WaiverRecord};
use prost::Message;
use rusqlite::params;

use super::Store;

/// The format that added these tables. A database that is only read may still be older.
const FORMAT: usize = 2;

/// A waiver that was given by flag, with what it takes to know its change again after the merge.
pub struct StoredWaiver {
    pub waiver: Waiver,
    pub head_commit: String,
    /// Git's patch ids: of the whole change, as a squash or a merge has it, and of each of its commits.
    pub patch: String,
    pub commit_patches: Vec<String>,
}

impl Store {
    /// Those in force at `now`, oldest first.
    pub fn mutes(&self, suite: Option<&str>, now: Millis) -> Result<Vec<Mute>> {
        if self.format()? < FORMAT {
            return Ok(Vec::new());
        }
        let sql =
            "SELECT record FROM mutes WHERE suite = coalesce(?, suite) AND until > ? ORDER BY id";
        self.messages::<proto::Mute>(sql, params![suite, now]).map(Wire::from_wire)
    }

    pub fn add_mute(&self, mute: Mute) -> Result<()> {
        let mute: proto::Mute = mute.into_wire();
        let row = params![mute.suite, mute.cases, mute.until_unix_ms, mute.encode_to_vec()];
        self.execute("INSERT INTO mutes (suite, cases, until, record) VALUES (?, ?, ?, ?)", row)
    }

    pub fn end_mute(&self, suite: &str, cases: &str, by: &str, now: Millis) -> Result<()> {
        self.execute(
            "UPDATE mutes SET until = ?1, ended_by = ?2 WHERE suite = ?3 AND cases = ?4 AND until > ?1",
            params![now, by, suite, cases],
        )
    }

    pub fn add_waiver(&self, suite: &str, run: RunId, stored: StoredWaiver) -> Result<()> {
        let StoredWaiver { waiver, head_commit, patch, commit_patches } = stored;
        let record =
            WaiverRecord { waiver: Some(waiver.into_wire()), head_commit, patch, commit_patches };
        let row = params![suite, run, record.encode_to_vec()];
        self.execute("INSERT INTO waivers (suite, run, record) VALUES (?, ?, ?)", row)
    }

    /// Newest first.
    pub fn waivers(&self, suite: &str) -> Result<Vec<StoredWaiver>> {
        let records =
            self.messages("SELECT record FROM waivers WHERE suite = ? ORDER BY id DESC", [suite])?;
        let stored = |WaiverRecord { waiver, head_commit, patch, commit_patches }| StoredWaiver {
            waiver: Wire::from_wire(waiver.unwrap_or_default()),
            head_commit,
            patch,
            commit_patches,
        };
        Ok(records.into_iter().map(stored).collect())
    }
}
