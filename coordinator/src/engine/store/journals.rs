//! The journals of unfinished runs, and what is done about a damaged one.

use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
};

use anyhow::{Result, bail};
use primfleet_model::{RunId, RunStatus};
use primfleet_proto::journal::Fact;
use prost::Message;
use rusqlite::{OptionalExtension, params};

use super::Store;
use crate::engine::scheduler::Run;

#[derive(Debug, thiserror::Error)]
#[error(
    "row {row} of the journal of run {run} is damaged; a restart of the coordinator repairs that"
)]
struct DamagedJournal {
    run: RunId,
    row: i64,
}

impl Store {
    /// A run that cannot be read holds up no other. It is repaired, unless the database is only read.
    pub(super) fn unfinished_runs(&self) -> Result<BTreeMap<RunId, Run>> {
        let mut statement = self.connection.prepare("SELECT id FROM runs WHERE status IS NULL")?;
        let ids = statement.query_map([], |row| row.get(0))?.collect::<Result<Vec<RunId>, _>>()?;
        let mut runs = BTreeMap::new();
        for id in ids {
            match self.replay(id, |_, _| Ok(())) {
                Ok(run) => drop(runs.insert(id, run)),
                Err(error) if Store::caused(&error) => return Err(error),
                Err(error) if self.is_read_only => tracing::warn!("{error:#}"),
                Err(error) => runs.extend(self.repair(id, &error)?.map(|run| (id, run))),
            }
        }
        Ok(runs)
    }

    /// Each fact builds on those before it, so a journal is cut at its damage, and the run goes on
    /// from there. A run without a spec cannot go on.
    fn repair(&self, run: RunId, error: &anyhow::Error) -> Result<Option<Run>> {
        let Some(&DamagedJournal { row, .. }) = error.downcast_ref() else {
            tracing::error!(run, "{error:#}");
            let status = RunStatus { run, ..RunStatus::default() };
            self.finish_run(status.without_report(format!("{error:#}")))?;
            return Ok(None);
        };
        tracing::error!(run, row, "the journal is damaged; the work from there on is done again");
        let mut spec = self.spec(run)?;
        spec.notes.push(
            "The run's journal was damaged, and the work from there on was done again.".into(),
        );
        self.execute("DELETE FROM facts WHERE run = ? AND id >= ?", params![run, row])?;
        self.execute("UPDATE runs SET spec = ? WHERE id = ?", params![spec.encode_to_vec(), run])?;
        self.replay(run, |_, _| Ok(())).map(Some)
    }

    /// Folds a run's journal. `visit` sees each fact with the state that the fact is applied to.
    pub(in crate::engine) fn replay(
        &self,
        id: RunId,
        mut visit: impl FnMut(&Run, &Fact) -> Result<()>,
    ) -> Result<Run> {
        let mut run = Run::new(self.spec(id)?);
        let mut statement =
            self.connection.prepare("SELECT fact, id FROM facts WHERE run = ? ORDER BY id")?;
        let mut rows = statement.query([id])?;
        while let Some(row) = rows.next()? {
            let damaged = DamagedJournal { run: id, row: row.get(1)? };
            let Ok(fact @ Fact { kind: Some(_), .. }) = Fact::decode(row.get_ref(0)?.as_blob()?)
            else {
                bail!(damaged);
            };
            // Damage can leave a fact that decodes, and names a case or a lease that the run lacks.
            let apply = || visit(&run, &fact).map(|()| run.apply(&fact));
            catch_unwind(AssertUnwindSafe(apply)).map_err(|_| damaged)??;
        }
        Ok(run)
    }

    /// Deletes a little of the journals of finished runs, so as not to hold the database for long.
    /// Returns whether there was any.
    pub(in crate::engine) fn trim_journals(&self) -> Result<bool> {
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
