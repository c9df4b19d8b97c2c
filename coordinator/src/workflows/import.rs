//! Stores result files as a finished run.

use std::{fs, io::ErrorKind};

use anyhow::{Result, bail};
use primfleet_model::{Origin, is_arch};
use primfleet_proto::{ImportRequest, ImportResponse, ImportedFile, journal::Spec};
use tokio::sync::Mutex;

use super::results::{fingerprint, run_of};
use crate::{
    engine::{Runs, Store, wall_clock},
    error::RequestError,
};

/// While this is held, an import that is entered but has no run is one that was interrupted.
static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());

pub struct Importer(pub Runs);

impl Importer {
    /// Carries on if the caller goes away.
    pub async fn import(self, request: ImportRequest) -> Result<ImportResponse> {
        // A fetch may stall, so it comes before the turn.
        check(&request.files)?;
        self.0.suite(&request.suite)?.1.fetch().await?;
        tokio::spawn(async move {
            let _turn = ONE_AT_A_TIME.lock().await;
            self.forget_interrupted_imports().await?;
            self.import_alone(request).await
        })
        .await?
    }

    async fn import_alone(&self, request: ImportRequest) -> Result<ImportResponse> {
        let (suite, repository) = self.0.suite(&request.suite)?;
        let commit = repository.resolve(&request.commit).await?;

        let (name, head) = (suite.name.clone(), commit.clone());
        let stored = self.0.read(move |store| store.imported_files(&name, &head)).await?;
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

        let mut data = run_of(&files).map_err(RequestError::BadInput)?;
        data.cases.iter_mut().for_each(|case| case.policy = suite.full_policy(&case.case));
        let spec = Spec {
            recipe: Some(suite.recipe()),
            head_subject: repository.subject(&commit).await?,
            head_commit: commit,
            seed: data.info.seed,
            origin: Origin::Import.into(),
            submitted_unix_ms: wall_clock(),
            notes: data.info.notes.clone(),
            ..Spec::default()
        };
        let (entered, fingerprints) = (spec.clone(), Vec::from_iter(files.iter().map(fingerprint)));
        let run = self.0.transact(move |store| store.begin_import(&entered, &fingerprints)).await?;

        let status = spec.status(run);
        let info = &mut data.info;
        (info.run, info.suite) = (run.to_string(), status.suite.clone());
        info.origin = Origin::Import;
        (info.head_commit, info.head_subject) =
            (spec.head_commit.clone(), spec.head_subject.clone());
        (info.started_unix_ms, info.finished_unix_ms) =
            (spec.submitted_unix_ms, spec.submitted_unix_ms);
        response.run = run.to_string();
        response.notes = spec.notes.clone();
        response.cases = data.cases.len() as u64;

        let status = self.0.publish(data, status).await?;
        self.0.transact(move |store| store.finish_import(&spec, status)).await?;
        Ok(response)
    }

    /// What they wrote may be in the history already, and must not be there twice after a retry.
    async fn forget_interrupted_imports(&self) -> Result<()> {
        for (suite, run) in self.0.read(Store::unfinished_imports).await? {
            match fs::remove_dir_all(self.0.dataset().run_dir(&suite, &run.to_string())) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                removed => removed?,
            }
            self.0.transact(move |store| store.forget_import(run)).await?;
        }
        Ok(())
    }
}

fn check(files: &[ImportedFile]) -> Result<()> {
    if files.is_empty() || files.iter().any(|file| file.rows.is_empty()) {
        bail!(RequestError::bad_input("an import needs at least one file, and each file a row"));
    }
    for file in files {
        if let Some(row) = file.rows.iter().find(|row| !is_arch(&row.arch)) {
            let (name, arch) = (&file.name, &row.arch);
            bail!(RequestError::BadInput(format!(
                "{name}: `{arch:.80}` is not the name of an architecture"
            )));
        }
    }
    Ok(())
}
