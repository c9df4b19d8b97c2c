//! The SQLite database: runs, the journals of unfinished ones, builds, agents and devices.

use std::{collections::BTreeMap, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use primfleet_proto::{
    Built, RunStatus,
    journal::{AgentRecord, DeviceRecord, Fact, Spec},
};
use prost::Message;
use rusqlite::{Connection, OptionalExtension, Params, params};

use crate::scheduler::{Record, RunId, run::Run};

/// Script n takes the database from version n to n + 1. A released script is never edited.
const MIGRATIONS: &[&str] = &[include_str!("v1.sql")];

pub struct Store {
    connection: Connection,
}

impl Store {
    /// Opens the database, creating or upgrading it.
    pub fn open(path: &Path) -> Result<Store> {
        Store::migrate(path).with_context(|| format!("cannot open the database {}", path.display()))
    }

    fn migrate(path: &Path) -> Result<Store> {
        let mut connection = Connection::open(path)?;
        connection.busy_timeout(Duration::from_secs(10))?;
        let version: usize =
            connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        ensure!(
            version <= MIGRATIONS.len(),
            "it has format {version}, and this release reads up to {}: upgrade primfleet",
            MIGRATIONS.len()
        );
        connection.pragma_update(None, "journal_mode", "WAL")?;
        // An acknowledged result must survive a power cut, not only a crash.
        connection.pragma_update(None, "synchronous", "FULL")?;
        for (from, script) in MIGRATIONS.iter().enumerate().skip(version) {
            let transaction = connection.transaction()?;
            transaction.execute_batch(script)?;
            transaction.pragma_update(None, "user_version", from + 1)?;
            transaction.commit()?;
        }
        Ok(Store { connection })
    }

    /// For the modules that keep tables of their own.
    pub fn sql(&self) -> &Connection {
        &self.connection
    }

    /// Returns the number of rows changed.
    pub fn execute(&self, sql: &str, params: impl Params) -> Result<usize> {
        Ok(self.connection.prepare_cached(sql)?.execute(params)?)
    }

    /// Decodes the first column of every row.
    pub fn messages<M: Message + Default>(&self, sql: &str, params: impl Params) -> Result<Vec<M>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let rows =
            statement.query_and_then(params, |row| Ok(M::decode(row.get_ref(0)?.as_blob()?)?))?;
        rows.collect()
    }

    pub fn write(&self, record: &Record) -> Result<()> {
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
            Record::Build { key, built } => self.execute(
                "REPLACE INTO builds VALUES (?, ?, ?)",
                params![key, built.artifact, built.encode_to_vec()],
            ),
        }
        .map(drop)
    }

    pub fn agents(&self) -> Result<Vec<AgentRecord>> {
        self.messages("SELECT record FROM agents", [])
    }

    pub fn devices(&self) -> Result<Vec<DeviceRecord>> {
        self.messages("SELECT record FROM devices", [])
    }

    pub fn build(&self, key: &str) -> Result<Option<Built>> {
        Ok(self.messages("SELECT built FROM builds WHERE key = ?", [key])?.pop())
    }

    pub fn forget_builds(&self, artifact: &str) -> Result<()> {
        self.execute("DELETE FROM builds WHERE artifact = ?", [artifact]).map(drop)
    }

    pub fn insert_run(&self, spec: &Spec) -> Result<RunId> {
        self.execute("INSERT INTO runs (spec) VALUES (?)", [spec.encode_to_vec()])?;
        Ok(self.connection.last_insert_rowid() as RunId)
    }

    pub fn finish_run(&self, run: RunId, status: &RunStatus) -> Result<()> {
        self.execute(
            "UPDATE runs SET status = ? WHERE id = ?",
            params![status.encode_to_vec(), run],
        )
        .map(drop)
    }

    pub fn finished_run(&self, run: RunId) -> Result<Option<RunStatus>> {
        Ok(self
            .messages("SELECT status FROM runs WHERE id = ? AND status IS NOT NULL", [run])?
            .pop())
    }

    /// Newest first.
    pub fn finished_runs(&self, limit: u32) -> Result<Vec<RunStatus>> {
        self.messages(
            "SELECT status FROM runs WHERE status IS NOT NULL ORDER BY id DESC LIMIT ?",
            [limit],
        )
    }

    pub fn unfinished_runs(&self) -> Result<BTreeMap<RunId, Run>> {
        let mut statement = self.connection.prepare("SELECT id FROM runs WHERE status IS NULL")?;
        let ids = statement.query_map([], |row| row.get(0))?.collect::<Result<Vec<RunId>, _>>()?;
        ids.into_iter().map(|id| Ok((id, self.replay(id, |_, _| {})?))).collect()
    }

    /// Folds a run's journal. `visit` sees each fact with the state that the fact is applied to.
    pub fn replay(&self, id: RunId, mut visit: impl FnMut(&Run, &Fact)) -> Result<Run> {
        let spec = self.messages::<Spec>("SELECT spec FROM runs WHERE id = ?", [id])?.pop();
        let mut run = Run::new(spec.with_context(|| format!("run {id} is not in the database"))?);
        let mut statement =
            self.connection.prepare("SELECT fact FROM facts WHERE run = ? ORDER BY id")?;
        let mut rows = statement.query([id])?;
        while let Some(row) = rows.next()? {
            let fact = Fact::decode(row.get_ref(0)?.as_blob()?)?;
            visit(&run, &fact);
            run.apply(&fact);
        }
        Ok(run)
    }

    /// Deletes a little of the journals of finished runs, so as not to hold the database for long.
    /// Returns whether there was any.
    pub fn trim_journals(&self) -> Result<bool> {
        let finished = "SELECT id FROM runs WHERE status IS NOT NULL AND id IN (SELECT run FROM facts) LIMIT 1";
        let Some(run) =
            self.connection.query_row(finished, [], |row| row.get::<_, RunId>(0)).optional()?
        else {
            return Ok(false);
        };
        self.execute(
            "DELETE FROM facts WHERE id IN (SELECT id FROM facts WHERE run = ? LIMIT 200)",
            [run],
        )?;
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use primfleet_proto::Side;

    use super::*;

    fn open_after(script: &str) -> (tempfile::TempDir, Result<Store>) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("db");
        let dump = format!("PRAGMA foreign_keys = OFF; {script}");
        Connection::open(&path).unwrap().execute_batch(&dump).unwrap();
        (folder, Store::open(&path))
    }

    #[test]
    fn a_format_1_database_opens_whole_and_its_run_resumes() {
        let (_folder, store) = open_after(include_str!("fixture-v1.sql"));
        let store = store.unwrap();
        let finished = store.finished_run(1).unwrap().unwrap();
        assert_eq!((finished.exit_status, finished.verdicts["regressed"]), (Some(1), 1));
        assert_eq!((store.agents().unwrap().len(), store.devices().unwrap().len()), (1, 1));

        let run = store.unfinished_runs().unwrap().remove(&2).unwrap();
        assert!(store.build(&run.build_key(0, Side::Head)).unwrap().is_some());
        let pairs = run.targets[0].lanes[0].cases[0].pairs();
        assert!(!pairs.is_empty() && !run.targets[0].is_finished());
        assert!(pairs.iter().all(|pair| (pair.head_ns / pair.base_ns - 2.0).abs() < 0.01));
    }

    #[test]
    fn a_newer_database_is_refused() {
        let refusal = open_after("PRAGMA user_version = 99").1.err().unwrap();
        assert!(format!("{refusal:#}").contains("it has format 99"), "{refusal:#}");
    }
}
