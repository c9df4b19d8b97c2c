//! The table of imported result files.

use std::collections::HashMap;

use anyhow::Result;
use primfleet_model::{RunId, RunStatus};
use primfleet_proto::{self as proto, Wire, journal::Spec};
use prost::Message;
use rusqlite::params;

use super::Store;

impl Store {
    /// The run of each file that a suite and commit already have, by fingerprint.
    pub fn imported_files(&self, suite: &str, commit: &str) -> Result<HashMap<String, RunId>> {
        let sql = "SELECT fingerprint, run FROM imports WHERE suite = ? AND head_commit = ?";
        self.pairs(sql, [suite, commit])
    }

    /// Takes a run number, which is never given out again. The run itself waits for
    /// [`Store::finish_import`], or the scheduler would resume it after a restart.
    pub fn begin_import(&self, spec: &Spec, fingerprints: &[String]) -> Result<RunId> {
        let run = self.insert_run(spec)?;
        self.execute("DELETE FROM runs WHERE id = ?", [run])?;
        for fingerprint in fingerprints {
            let row = params![spec.suite(), spec.head_commit, fingerprint, run];
            self.execute("REPLACE INTO imports VALUES (?, ?, ?, ?)", row)?;
        }
        Ok(run)
    }

    pub fn finish_import(&self, spec: &Spec, status: RunStatus) -> Result<()> {
        let (run, status): (RunId, proto::RunStatus) = (status.run, status.into_wire());
        let row = params![run, spec.encode_to_vec(), status.encode_to_vec()];
        self.execute("INSERT INTO runs (id, spec, status) VALUES (?, ?, ?)", row)
    }

    /// The suite and run of each import that began and has not finished.
    pub fn unfinished_imports(&self) -> Result<Vec<(String, RunId)>> {
        self.pairs(
            "SELECT DISTINCT suite, run FROM imports WHERE run NOT IN (SELECT id FROM runs)",
            [],
        )
    }

    pub fn forget_import(&self, run: RunId) -> Result<()> {
        self.execute("DELETE FROM imports WHERE run = ?", [run])
    }

    fn pairs<C: FromIterator<(String, RunId)>>(
        &self,
        sql: &str,
        params: impl rusqlite::Params,
    ) -> Result<C> {
        let mut statement = self.connection.prepare(sql)?;
        let rows = statement.query_map(params, |row| Ok((row.get(0)?, row.get(1)?)))?;
        Ok(rows.collect::<Result<_, _>>()?)
    }
}
