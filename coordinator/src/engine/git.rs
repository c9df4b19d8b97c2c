//! A suite's repository: revisions, history and source packs.
//!
//! A repository named by a path is read in place. One named by a URL has a bare mirror in the data
//! directory. No revision passes through a shell, and none can be taken for an option.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use primfleet_suites::config::{Repo, Suite};
use tokio::{
    io::AsyncWriteExt,
    process::{Child, Command},
    sync::Mutex,
};

use crate::error::RequestError;

const LONGEST_REVISION: usize = 256;
/// Long enough for the first fetch of a large repository.
const TIME_LIMIT: Duration = Duration::from_secs(3600);
/// Where a mirror keeps the remote's `HEAD`: apart from the branches, which each fetch prunes.
const REMOTE_HEAD: &str = "refs/primfleet/HEAD";

pub struct Repository {
    suite: String,
    folder: PathBuf,
    /// Set for a mirror. The lock keeps fetches apart.
    url: Option<Mutex<String>>,
    branch: Option<String>,
}

pub struct Commit {
    pub hash: String,
    pub author: String,
    pub message: String,
}

impl Repository {
    pub fn new(suite: &Suite, mirrors: &Path) -> Repository {
        let (folder, url) = match &suite.repo {
            Repo::Path(path) => (path.clone(), None),
            Repo::Url(url) => {
                (mirrors.join(format!("{}.git", suite.name)), Some(Mutex::new(url.clone())))
            }
        };
        Repository { suite: suite.name.clone(), folder, url, branch: suite.branch.clone() }
    }

    /// Brings a mirror's branches and tags up to date, and checks that a path is a repository.
    pub async fn fetch(&self) -> Result<()> {
        if self.url.is_none() {
            return self.git(&["rev-parse", "--git-dir"]).await.map(drop).map_err(|error| {
                let (suite, folder) = (&self.suite, self.folder.display());
                RequestError::BadInput(format!(
                    "the repo of suite `{suite}`, {folder}, cannot be read: {error:#}"
                ))
                .into()
            });
        }
        let refspecs = [
            "+refs/heads/*:refs/heads/*",
            "+refs/heads/*:refs/remotes/origin/*",
            "+refs/tags/*:refs/tags/*",
        ];
        self.fetch_refs(&refspecs).await.map_err(|error| {
            RequestError::NotNow(format!(
                "cannot fetch the repo of suite `{}`: {error:#}",
                self.suite
            ))
        })?;
        // A remote need not have a HEAD; a revision that needs it is then reported as unknown.
        let _ = self.fetch_refs(&[&format!("+HEAD:{REMOTE_HEAD}")]).await;
        Ok(())
    }

    async fn fetch_refs(&self, refspecs: &[&str]) -> Result<()> {
        let url = self.url.as_ref().context("not a mirror")?.lock().await;
        if !self.folder.join("refs").exists() {
            tokio::fs::create_dir_all(&self.folder).await?;
            self.git(&["init", "--quiet", "--bare"]).await?;
        }
        self.git(&["symbolic-ref", "HEAD", REMOTE_HEAD]).await?;
        // Stored runs name commits that no branch holds any more, so nothing is ever pruned from it.
        let fetch = [
            "-c",
            "gc.pruneExpire=never",
            "fetch",
            "--quiet",
            "--prune",
            "--no-tags",
            "--end-of-options",
            &url,
        ];
        self.git(&[&fetch, refspecs].concat()).await.map(drop)
    }

    /// The full hash of a commit. Call [`Repository::fetch`] first.
    pub async fn resolve(&self, revision: &str) -> Result<String> {
        let revision = revision.trim();
        let odd = |c: char| c.is_whitespace() || c.is_control() || ":*?[\\".contains(c);
        if revision.is_empty()
            || revision.len() > LONGEST_REVISION
            || revision.starts_with(['-', '+', '^'])
            || revision.contains(odd)
        {
            bail!(RequestError::BadInput(format!(
                "{:.80} is not a revision",
                format!("{revision:?}")
            )));
        }
        let name = revision.split(['~', '^']).next().unwrap_or(revision);
        let full = name.strip_prefix("refs/").unwrap_or(name);
        if self.url.is_some()
            && (name.starts_with("refs/")
                || full.starts_with("pull/")
                || full.starts_with("merge-requests/"))
        {
            // Pull-request refs are too many to mirror, and they move, so each is fetched when named.
            self.fetch_refs(&[&format!("+refs/{full}:refs/{full}")]).await.ok();
        }
        let mut commit = self.lookup(revision).await;
        if commit.is_none()
            && self.url.is_some()
            && name.len() >= 40
            && name.bytes().all(|byte| byte.is_ascii_hexdigit())
        {
            self.fetch_refs(&[name]).await.ok();
            commit = self.lookup(revision).await;
        }
        let hint = if self.url.is_some() { "; has it been pushed?" } else { "" };
        Ok(commit.ok_or_else(|| {
            RequestError::BadInput(format!(
                "unknown revision `{revision}` in suite `{}`{hint}",
                self.suite
            ))
        })?)
    }

    async fn lookup(&self, revision: &str) -> Option<String> {
        let commit = format!("{revision}^{{commit}}");
        self.git(&["rev-parse", "--verify", "--quiet", "--end-of-options", &commit]).await.ok()
    }

    /// The tip of the suite's branch, or the repository's `HEAD` where it has none.
    pub async fn tip(&self) -> Result<String> {
        let Some(branch) = &self.branch else {
            return self.resolve("HEAD").await;
        };
        // A clone made for CI often has the branch only as a remote one.
        for name in [branch.clone(), format!("origin/{branch}")] {
            if let Some(commit) = self.lookup(&name).await {
                return Ok(commit);
            }
        }
        bail!(RequestError::BadInput(format!("suite `{}` has no branch `{branch}`", self.suite)))
    }

    /// The merge base with the suite's branch; for a commit on that branch, its first parent.
    pub async fn default_base(&self, commit: &str) -> Result<String> {
        let tip = self.tip().await?;
        let (base, lacking) = match self.merge_base(commit, &tip).await {
            Some(base) if base == commit => (self.lookup(&format!("{commit}^")).await, "no parent"),
            base => (base, "no history in common with the suite's branch"),
        };
        Ok(base.ok_or_else(|| {
            RequestError::BadInput(format!("{commit:.12} has {lacking}: give --base"))
        })?)
    }

    /// `last` and its first parents, oldest first, but for those that `after` has among its ancestors.
    pub async fn first_parents(&self, after: Option<&str>, last: &str) -> Result<Vec<String>> {
        let range = after.map_or(last.to_owned(), |after| format!("{after}..{last}"));
        let listed = self.git(&["rev-list", "--first-parent", "--reverse", &range, "--"]).await?;
        Ok(listed.lines().map(str::to_owned).collect())
    }

    /// The first line of a commit's message.
    pub async fn subject(&self, commit: &str) -> Result<String> {
        self.git(&["log", "-1", "--no-show-signature", "--format=%<(200,trunc)%s", commit, "--"])
            .await
    }

    /// A process that writes a pack of one commit, with its trees and the files under `sparse`.
    pub async fn pack(&self, commit: &str, sparse: &[String]) -> Result<Child> {
        let mut objects = format!(
            "{commit}\n{}\n",
            self.git(&["rev-parse", &format!("{commit}^{{tree}}")]).await?
        );
        for entry in self
            .git(&["ls-tree", "-r", "-t", "-z", "--full-tree", commit])
            .await?
            .split_terminator('\0')
        {
            let (object, path) =
                entry.split_once('\t').context("git listed a tree in an unknown form")?;
            if let [_, kind, id] = object.split(' ').collect::<Vec<_>>()[..]
                && (kind == "tree" || (kind == "blob" && is_checked_out(Path::new(path), sparse)))
            {
                objects.extend([id, "\n"]);
            }
        }
        let mut child =
            self.command(&["pack-objects", "--quiet", "--stdout"]).stdin(Stdio::piped()).spawn()?;
        child.stdin.take().context("git has no input")?.write_all(objects.as_bytes()).await?;
        Ok(child)
    }

    /// The last ancestor that two commits have in common.
    pub async fn merge_base(&self, first: &str, second: &str) -> Option<String> {
        self.git(&["merge-base", first, second]).await.ok()
    }

    /// The first parents of a commit, nearest first.
    pub async fn ancestors(&self, commit: &str, most: usize) -> Result<Vec<String>> {
        let most = format!("--max-count={most}");
        let listed =
            self.git(&["rev-list", "--first-parent", "--skip=1", &most, commit, "--"]).await?;
        Ok(listed.lines().map(str::to_owned).collect())
    }

    /// The commits that `head` has and `base` lacks.
    pub async fn commits(&self, base: &str, head: &str) -> Result<Vec<Commit>> {
        let (format, range) = ("--format=%H%n%an%n%B", format!("{base}..{head}"));
        let log = self.git(&["log", "-z", "--no-show-signature", format, &range, "--"]).await?;
        let commits = log.split('\0').filter_map(|entry| {
            let mut parts = entry.splitn(3, '\n').map(str::to_owned);
            let (hash, author) = (parts.next()?, parts.next()?);
            Some(Commit { hash, author, message: parts.next().unwrap_or_default() })
        });
        Ok(commits.collect())
    }

    /// Git's patch id of the change from `base` to `head`: equal for the same edits, wherever in
    /// their files they land. Empty if there is no change.
    pub async fn patch_id(&self, base: &str, head: &str) -> Result<String> {
        let ids =
            self.patch_ids(&["diff-tree", "-p", "-U0", "--full-index", base, head, "--"]).await?;
        Ok(ids.into_iter().next().map(|(id, _)| id).unwrap_or_default())
    }

    /// The patch id and hash of each commit that `head` has and `base` lacks, but for merges.
    pub async fn commit_patch_ids(&self, base: &str, head: &str) -> Result<Vec<(String, String)>> {
        let range = format!("{base}..{head}");
        // The options after the format undo settings that would change a diff's text.
        self.patch_ids(&[
            "log",
            "-p",
            "-U0",
            "--full-index",
            "--no-merges",
            "--format=commit %H",
            "--no-renames",
            "--no-ext-diff",
            "--no-textconv",
            "--no-color",
            "--no-show-signature",
            &range,
            "--",
        ])
        .await
    }

    async fn patch_ids(&self, diff: &[&str]) -> Result<Vec<(String, String)>> {
        let mut diff = self.command(diff).spawn().context("cannot run git")?;
        let patches: Stdio = diff.stdout.take().context("git has no output")?.try_into()?;
        let ids = output(self.command(&["patch-id", "--stable"]).stdin(patches)).await?;
        ensure!(diff.wait().await?.success(), "git cannot compare the commits");
        let pairs = ids.lines().filter_map(|line| line.split_once(' '));
        Ok(pairs.map(|(id, commit)| (id.to_owned(), commit.to_owned())).collect())
    }

    /// Runs git and returns its output. Each argument is fixed text, a full hash, or comes after
    /// `--end-of-options`.
    async fn git(&self, args: &[&str]) -> Result<String> {
        output(&mut self.command(args)).await
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new("git");
        command.arg("-C").arg(&self.folder).args(args).env("GIT_TERMINAL_PROMPT", "0");
        // Git sets these for its hooks, where they would override the folder.
        for variable in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY"] {
            command.env_remove(variable);
        }
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        command
    }
}

async fn output(git: &mut Command) -> Result<String> {
    let output = tokio::time::timeout(TIME_LIMIT, git.output()).await;
    let output = output.context("git did not finish")?.context("cannot run git")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim_end().to_owned())
}

/// As in git's cone mode: what is under the folders, and the files of the folders above them.
fn is_checked_out(file: &Path, sparse: &[String]) -> bool {
    let parent = file.parent().unwrap_or(file);
    sparse.is_empty()
        || sparse
            .iter()
            .map(Path::new)
            .any(|folder| file.starts_with(folder) || folder.starts_with(parent))
}
