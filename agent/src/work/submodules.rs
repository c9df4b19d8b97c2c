//! Checks out a commit's submodules, which come through the coordinator like the commit itself.

use std::{fs, path::Path};

use anyhow::anyhow;
use primfleet_proto::limits::SUBMODULE_DEPTH;

use super::{Job, WorkError, checkout::Repository};
use crate::{link::Unavailable, store};

/// What could not be checked out. The build may not need it, so it goes ahead.
#[derive(Default)]
pub struct Submodules {
    pub problems: Vec<String>,
    /// Whether one is missing through no fault of the commit.
    pub unreachable: bool,
}

impl Submodules {
    pub fn check_out(job: &Job, top: &Repository, scratch: &Path) -> Result<Submodules, WorkError> {
        let mut submodules = Submodules::default();
        if job.node.link.serves_submodules() {
            submodules.add(job, top, &[], &scratch.join("submodule"))?;
        }
        Ok(submodules)
    }

    /// `chain` holds the paths that lead from the top to `parent`.
    fn add(
        &mut self,
        job: &Job,
        parent: &Repository,
        chain: &[String],
        pack: &Path,
    ) -> Result<(), WorkError> {
        for (path, commit) in parent.submodules()? {
            let chain = [chain, &[path.to_string_lossy().into_owned()]].concat();
            let (name, repository) = (chain.join("/"), parent.submodule(&path));
            if !is_wanted(Path::new(&name), &job.recipe.sparse) {
                continue;
            }
            // Git refuses to commit such a tree, but a commit can be made by other means.
            let mut above = repository.root.ancestors().take_while(|it| *it != parent.root);
            if above.any(Path::is_symlink) {
                return Err(anyhow!("the path of the submodule `{name}` has a link in it").into());
            }
            let fetched = match chain.len() {
                ..=SUBMODULE_DEPTH => {
                    job.node.link.fetch_submodule(job.lease, &chain, pack, job.stop)?
                }
                _ => Err(Unavailable { reason: "it is nested too deeply".into(), for_now: false }),
            };
            match fetched {
                Ok(()) => {
                    repository.switch(pack, &commit, &[])?;
                    self.add(job, &repository, &chain, pack)?;
                }
                Err(Unavailable { reason, for_now }) => {
                    // What an earlier commit had there must not pass for this one's.
                    store::remove(&repository.root)?;
                    fs::create_dir_all(&repository.root)?;
                    self.problems
                        .push(format!("the submodule `{name}` is not checked out: {reason}"));
                    self.unreachable |= for_now;
                }
            }
        }
        Ok(())
    }
}

fn is_wanted(submodule: &Path, sparse: &[String]) -> bool {
    let mut folders = sparse.iter().map(Path::new);
    sparse.is_empty() || folders.any(|it| submodule.starts_with(it) || it.starts_with(submodule))
}
