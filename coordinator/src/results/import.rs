//! Stores result files as a finished run.

use std::{collections::HashMap, fs, io::ErrorKind, sync::Arc};

use anyhow::{Result, bail};
use primfleet_proto::{
    ImportRequest, ImportResponse, ImportedFile, RunStatus,
    journal::{Origin, Spec},
};
use prost::Message;
use rusqlite::params;
use tokio::sync::Mutex;

use super::{fingerprint, run_of};
use crate::{
    coordinator::Coordinator,
    dispatcher::suite_policy,
    refusal::Refusal,
    scheduler::{RunId, spec_status},
    store::Store,
    submission::is_arch,
};

/// While this is held, an import that is entered but has no run is one that was interrupted.
static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());

impl Coordinator {
    /// Carries on if the caller goes away.
    pub async fn import(self: Arc<Self>, request: ImportRequest) -> Result<ImportResponse> {
        tokio::spawn(async move {
            let _turn = ONE_AT_A_TIME.lock().await;
            self.forget_interrupted_imports().await?;
            self.import_alone(request).await
        })
        .await?
    }

    async fn import_alone(self: Arc<Self>, request: ImportRequest) -> Result<ImportResponse> {
        let (suite, repository) = self.suite(&request.suite)?;
        check(&request.files)?;
        repository.fetch().await?;
        let commit = repository.resolve(&request.commit).await?;

        let keys = [suite.name.clone(), commit.clone()];
        let stored = self.dispatcher.call(move |core| stored(core.store(), keys)).await?;
        let mut response = ImportResponse::default();
        let mut files = Vec::new();
        for file in request.files {
            match stored.get(&fingerprint(&file)) {
                Some(run) => drop(response.known.insert(file.name, run.to_string())),
                None => files.push(file),
            }
        }
        if files.is_empty() {
            response.run = response.known.values().next().cloned().unwrap_or_default();
            return Ok(response);
        }

        let mut data = run_of(&files).map_err(Refusal::BadInput)?;
        data.cases.iter_mut().for_each(|case| case.policy = suite_policy(suite, &case.case));
        let spec = Spec {
            recipe: Some(suite.recipe()),
            head_subject: repository.subject(&commit).await?,
            head_commit: commit,
            seed: data.info.seed,
            origin: Origin::Import.into(),
            submitted_unix_ms: self.dispatcher.call(|core| Ok(core.scheduler.now())).await?,
            notes: data.info.notes.clone(),
            ..Spec::default()
        };
        let (entered, fingerprints) = (spec.clone(), files.iter().map(fingerprint).collect());
        let run =
            self.dispatcher.call(move |core| enter(core.store(), &entered, fingerprints)).await?;

        let status = spec_status(run, &spec);
        let info = &mut data.info;
        (info.run, info.suite) = (status.run.clone(), status.suite.clone());
        (info.head_commit, info.head_subject) =
            (spec.head_commit.clone(), spec.head_subject.clone());
        (info.started_unix_ms, info.finished_unix_ms) =
            (spec.submitted_unix_ms, spec.submitted_unix_ms);
        response.run = status.run.clone();
        response.notes = spec.notes.clone();
        response.cases = data.cases.len() as u64;

        let this = self.clone();
        let status = tokio::task::spawn_blocking(move || this.publish(data, status)).await??;
        self.dispatcher.call(move |core| finish(core.store(), run, &spec, &status)).await?;
        Ok(response)
    }

    /// What they wrote may be in the history already, and must not be there twice after a retry.
    async fn forget_interrupted_imports(&self) -> Result<()> {
        let interrupted = self.dispatcher.call(|core| {
            let sql =
                "SELECT DISTINCT suite, run FROM imports WHERE run NOT IN (SELECT id FROM runs)";
            let mut statement = core.store().sql().prepare(sql)?;
            let rows = statement.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?;
            Ok(rows.collect::<Result<Vec<(String, RunId)>, _>>()?)
        });
        for (suite, run) in interrupted.await? {
            match fs::remove_dir_all(self.dataset.run_dir(&suite, &run.to_string())) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                removed => removed?,
            }
            let forget = "DELETE FROM imports WHERE run = ?";
            self.dispatcher.call(move |core| core.store().execute(forget, [run])).await?;
        }
        Ok(())
    }
}

fn check(files: &[ImportedFile]) -> Result<()> {
    if files.is_empty() || files.iter().any(|file| file.rows.is_empty()) {
        bail!(Refusal::bad_input("an import needs at least one file, and each file a row"));
    }
    for file in files {
        if let Some(row) = file.rows.iter().find(|row| !is_arch(&row.arch)) {
            let (name, arch) = (&file.name, &row.arch);
            bail!(Refusal::BadInput(format!(
                "{name}: `{arch:.80}` is not the name of an architecture"
            )));
        }
    }
    Ok(())
}

/// The run of each file that a suite and commit already have, by fingerprint.
fn stored(store: &Store, suite_and_commit: [String; 2]) -> Result<HashMap<String, RunId>> {
    let sql = "SELECT fingerprint, run FROM imports WHERE suite = ? AND head_commit = ?";
    let mut statement = store.sql().prepare(sql)?;
    let rows = statement.query_map(suite_and_commit, |row| Ok((row.get(0)?, row.get(1)?)))?;
    Ok(rows.collect::<Result<_, _>>()?)
}

/// Takes a run number, which is never given out again. The run itself waits for [`finish`], or the
/// scheduler would resume it after a restart.
fn enter(store: &Store, spec: &Spec, fingerprints: Vec<String>) -> Result<RunId> {
    let run = store.insert_run(spec)?;
    store.execute("DELETE FROM runs WHERE id = ?", [run])?;
    let suite = spec.recipe.as_ref().map(|recipe| &recipe.suite);
    for fingerprint in fingerprints {
        let row = params![suite, spec.head_commit, fingerprint, run];
        store.execute("REPLACE INTO imports VALUES (?, ?, ?, ?)", row)?;
    }
    Ok(run)
}

fn finish(store: &Store, run: RunId, spec: &Spec, status: &RunStatus) -> Result<()> {
    let row = params![run, spec.encode_to_vec(), status.encode_to_vec()];
    store.execute("INSERT INTO runs (id, spec, status) VALUES (?, ?, ?)", row).map(drop)
}
