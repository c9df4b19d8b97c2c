//! The numbers of runs, nights, findings and bisections.
//!
//! The highest of each is also kept in a file of the dataset. So none is given out twice, even if the
//! database is replaced by an older one.

use std::{collections::BTreeMap, fs, io::ErrorKind, path::PathBuf};

use anyhow::Result;
use primfleet_analysis::files;
use primfleet_model::RunId;

use super::Store;

const RUNS: &str = "runs";
const OTHER_TABLES: [&str; 3] = ["nights", "findings", "bisections"];

#[derive(Default)]
pub(super) struct Numbers {
    file: Option<PathBuf>,
    /// By table.
    highest: BTreeMap<String, u64>,
    /// What [`Store::changes`] was when they were last compared with the tables.
    checked_at: u64,
}

impl Store {
    /// Numbers go on from those in `file`, and those of runs from `last_run` at least.
    pub(in crate::engine) fn keep_numbers_in(&self, file: PathBuf, last_run: RunId) -> Result<()> {
        let read = match fs::read(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(BTreeMap::new()),
            read => read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        let highest: BTreeMap<String, u32> = read.unwrap_or_else(|error| {
            tracing::error!("{} is not used, and will be written again: {error}", file.display());
            BTreeMap::new()
        });
        let highest =
            BTreeMap::from_iter(highest.into_iter().map(|(table, it)| (table, u64::from(it))));
        let last_run = last_run.max(highest.get(RUNS).copied().unwrap_or(0));
        if self.last_run()? < last_run {
            self.execute("DELETE FROM sqlite_sequence WHERE name = ?", [RUNS])?;
            self.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", (RUNS, last_run))?;
        }
        self.numbers.replace(Numbers { file: Some(file), highest, checked_at: self.changes() });
        Ok(())
    }

    /// The number for a new row of a table whose rows are never deleted.
    pub(super) fn next_id(&self, table: &'static str) -> Result<u64> {
        let recorded = self.numbers.borrow().highest.get(table).copied().unwrap_or(0);
        Ok(self.last_id(table)?.max(recorded) + 1)
    }

    /// Writes the file if a number has been taken. Nobody may be told of a number before that.
    pub(super) fn record_numbers(&self) -> Result<()> {
        let mut numbers = self.numbers.borrow_mut();
        let Some(file) = numbers.file.as_ref().filter(|_| numbers.checked_at != self.changes())
        else {
            return Ok(());
        };
        let mut highest = numbers.highest.clone();
        let others = OTHER_TABLES.map(|table| (table, self.last_id(table)));
        for (table, last) in others.into_iter().chain([(RUNS, self.last_run())]) {
            let last = last?;
            if last > highest.get(table).copied().unwrap_or(0) {
                highest.insert(table.to_owned(), last);
            }
        }
        if highest != numbers.highest {
            files::replace(file, &serde_json::to_vec(&highest)?)?;
        }
        (numbers.highest, numbers.checked_at) = (highest, self.changes());
        Ok(())
    }

    fn last_id(&self, table: &'static str) -> Result<u64> {
        let sql = format!("SELECT coalesce(max(id), 0) FROM {table}");
        Ok(self.connection.prepare_cached(&sql)?.query_row([], |row| row.get(0))?)
    }

    /// An import takes a number before it has a row.
    fn last_run(&self) -> Result<RunId> {
        let sql = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = ?";
        Ok(self.connection.prepare_cached(sql)?.query_row([RUNS], |row| row.get(0))?)
    }
}
