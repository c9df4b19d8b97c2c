//! The SQLite database. All of the coordinator's SQL is in this module.

mod bisections;
mod gate;
mod imports;
mod journals;
mod nights;
mod numbers;
mod runs;

use std::{cell::RefCell, collections::HashSet, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
pub use bisections::StoredBisection;
pub use gate::StoredWaiver;
pub use nights::StoredNight;
use prost::Message;
use rusqlite::{Connection, ErrorCode, Params, config::DbConfig};

/// Script n takes the database from format n to n + 1. A released script is never edited.
const MIGRATIONS: &[&str] =
    &[include_str!("v1.sql"), include_str!("v2.sql"), include_str!("v3.sql")];

pub struct Store {
    connection: Connection,
    is_read_only: bool,
    numbers: RefCell<numbers::Numbers>,
    /// The queries that have met a damaged row, which is logged once.
    damaged: RefCell<HashSet<String>>,
}

impl Store {
    /// Opens the database, creating or upgrading it.
    pub(super) fn open(path: &Path) -> Result<Store> {
        let opened = Store::connect(path).and_then(Store::check).and_then(Store::migrate);
        opened.map_err(|error| cannot_open(path, error))
    }

    /// Leaves the database in the format that it has, since an earlier release may be using it.
    pub(super) fn open_read_only(path: &Path) -> Result<Store> {
        let opened = Store::connect(path).and_then(|store| {
            store.connection.pragma_update(None, "query_only", true)?;
            store.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
            Ok(Store { is_read_only: true, ..store })
        });
        opened.map_err(|error| cannot_open(path, error))
    }

    /// Writes the database, as of one moment, into a new file. Another process may be using it.
    pub(super) fn copy(from: &Path, to: &Path) -> Result<()> {
        let store = Store::open_read_only(from)?;
        store.connection.pragma_update(None, "query_only", false)?;
        store.execute("VACUUM INTO ?", [to.to_str().context("the path is not UTF-8")?])
    }

    fn connect(path: &Path) -> Result<Store> {
        let store = Store {
            connection: Connection::open(path)?,
            is_read_only: false,
            numbers: RefCell::default(),
            damaged: RefCell::default(),
        };
        store.connection.busy_timeout(Duration::from_secs(10))?;
        let format = store.format()?;
        ensure!(
            format <= MIGRATIONS.len(),
            "it has format {format}, and this release reads up to {}: upgrade primfleet",
            MIGRATIONS.len()
        );
        Ok(store)
    }

    fn format(&self) -> Result<usize> {
        Ok(self.connection.pragma_query_value(None, "user_version", |row| row.get(0))?)
    }

    /// A damaged page would otherwise show only later, in requests that have nothing to do with it.
    fn check(self) -> Result<Store> {
        let found: String =
            self.connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        if found != "ok" {
            let corrupt = rusqlite::ffi::Error::new(rusqlite::ffi::SQLITE_CORRUPT);
            return Err(rusqlite::Error::SqliteFailure(corrupt, Some(found)).into());
        }
        Ok(self)
    }

    fn migrate(mut self) -> Result<Store> {
        self.connection.pragma_update(None, "journal_mode", "WAL")?;
        // An acknowledged result must survive a power cut, not only a crash.
        self.connection.pragma_update(None, "synchronous", "FULL")?;
        for (from, script) in MIGRATIONS.iter().enumerate().skip(self.format()?) {
            let transaction = self.connection.transaction()?;
            transaction.execute_batch(script)?;
            transaction.pragma_update(None, "user_version", from + 1)?;
            transaction.commit()?;
        }
        Ok(self)
    }

    fn execute(&self, sql: &str, params: impl Params) -> Result<()> {
        self.connection.prepare_cached(sql)?.execute(params)?;
        Ok(())
    }

    /// Decodes the first column of every row. A damaged row is left out, so that the others stay of use.
    fn messages<M: Message + Default>(&self, sql: &str, params: impl Params) -> Result<Vec<M>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let (mut rows, mut messages) = (statement.query(params)?, Vec::new());
        while let Some(row) = rows.next()? {
            match M::decode(row.get_ref(0)?.as_blob()?) {
                Ok(message) => messages.push(message),
                Err(error) if self.damaged.borrow_mut().insert(sql.to_owned()) => {
                    tracing::error!(
                        "a damaged row of the database is left out of `{sql}`: {error}"
                    );
                }
                Err(_) => {}
            }
        }
        Ok(messages)
    }

    pub(super) fn begin(&self) -> Result<()> {
        self.execute("BEGIN", [])
    }

    pub(super) fn commit(&self) -> Result<()> {
        self.record_numbers()?;
        self.execute("COMMIT", [])
    }

    pub(super) fn roll_back(&self) {
        // SQLite has already rolled back after some errors, and then refuses to do it again.
        let _ = self.execute("ROLLBACK", []);
    }

    /// Moves what is committed from the write-ahead log into the database's own file.
    pub(super) fn checkpoint(&self) -> Result<()> {
        let sql = "PRAGMA wal_checkpoint(TRUNCATE)";
        let is_blocked: bool = self.connection.query_row(sql, [], |row| row.get(0))?;
        ensure!(!is_blocked, "another process is using the database");
        Ok(())
    }

    /// How many rows this connection has ever changed.
    pub(super) fn changes(&self) -> u64 {
        self.connection.total_changes()
    }

    /// Whether an error is the database's, as opposed to a refused request.
    pub(super) fn caused(error: &anyhow::Error) -> bool {
        error.is::<rusqlite::Error>()
    }

    #[cfg(test)]
    pub(super) fn limit_pages(&self, pages: u32) -> Result<()> {
        Ok(self.connection.pragma_update(None, "max_page_count", pages)?)
    }
}

fn cannot_open(path: &Path, error: anyhow::Error) -> anyhow::Error {
    let code = error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
    let advice = match code {
        Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => {
            " (restore a backup of it, or move it away: finished runs are then recovered from the dataset)"
        }
        _ => "",
    };
    error.context(format!("cannot open the database {}{advice}", path.display()))
}

#[cfg(test)]
mod tests {
    use primfleet_model::{ExitStatus, Side, Verdict, rule::Round};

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
        assert_eq!(
            (finished.exit_status, finished.verdicts[&Verdict::Regressed]),
            (Some(ExitStatus::Failed), 1)
        );
        assert_eq!((store.agents().unwrap().len(), store.devices().unwrap().len()), (1, 1));

        assert_eq!((store.format().unwrap(), store.mutes(None, 0).unwrap()), (3, Vec::new()));

        let run = store.unfinished_runs().unwrap().remove(&2).unwrap();
        assert!(store.build(&run.build_key(0, Side::Head)).unwrap().is_some());
        let pairs = Vec::from_iter(
            run.archs[0].platforms[0].cases[0].rounds.iter().filter_map(Round::pair),
        );
        assert!(!pairs.is_empty() && !run.archs[0].is_finished());
        assert!(pairs.iter().all(|pair| (pair.head_ns / pair.base_ns - 2.0).abs() < 0.01));
    }

    #[test]
    fn a_damaged_page_is_found_at_the_start() {
        use std::os::unix::fs::FileExt;

        let (folder, store) = open_after("");
        let sql = "SELECT rootpage * page_size FROM sqlite_schema, pragma_page_size WHERE name = 'findings'";
        let end: u64 = store.unwrap().connection.query_row(sql, [], |row| row.get(0)).unwrap();
        let path = folder.path().join("db");
        let file = std::fs::File::options().write(true).open(&path).unwrap();
        file.write_all_at(&[0; 4096], end - 4096).unwrap();
        assert!(Store::open(&path).err().unwrap().to_string().contains("restore a backup"));
    }

    #[test]
    fn a_newer_database_is_refused() {
        let refusal = open_after("PRAGMA user_version = 99").1.err().unwrap();
        assert!(format!("{refusal:#}").contains("it has format 99"), "{refusal:#}");
    }
}
