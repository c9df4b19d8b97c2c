//! The bare mirror of a repository that is named by a URL.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::{fs, sync::OwnedMutexGuard, time::timeout};

use super::Git;

/// Where a mirror keeps the remote's `HEAD`: apart from the branches, which each fetch prunes.
const REMOTE_HEAD: &str = "refs/primfleet/HEAD";
/// A fetch that has printed nothing for this long no longer holds up the next.
const STALLED: Duration = Duration::from_secs(10);
const LOG_INTERVAL: Duration = Duration::from_secs(10);
const SHA256_DIGITS: usize = 64;

/// The mirrors of a data directory.
pub struct Mirrors {
    folder: PathBuf,
    fetches: Mutex<HashMap<String, Arc<Fetches>>>,
}

/// The fetches into one mirror, which take turns. If one stalls, the others move to a new queue.
type Fetches = Mutex<Arc<Queue>>;

#[derive(Default)]
struct Queue {
    turn: Arc<tokio::sync::Mutex<()>>,
    /// Of the fetch that has the turn, or last had it.
    progress: Mutex<Option<Progress>>,
}

struct Progress {
    line: String,
    printed: Instant,
    logged: Instant,
}

#[derive(Clone)]
pub(super) struct Mirror {
    pub folder: PathBuf,
    pub url: String,
    name: String,
    /// Whether a file's contents are fetched only once something needs them.
    without_blobs: bool,
    /// Whether the URL may be a path of this machine.
    allows_paths: bool,
    fetches: Arc<Fetches>,
}

impl Mirrors {
    pub fn new(folder: PathBuf) -> Mirrors {
        Mirrors { folder, fetches: Mutex::default() }
    }

    pub(super) fn get(
        &self,
        name: &str,
        url: &str,
        without_blobs: bool,
        allows_paths: bool,
    ) -> Mirror {
        let mut all = self.fetches.lock().expect("no holder panics");
        Mirror {
            folder: self.folder.join(format!("{name}.git")),
            url: url.to_owned(),
            name: name.to_owned(),
            without_blobs,
            allows_paths,
            fetches: all.entry(name.to_owned()).or_default().clone(),
        }
    }
}

impl Mirror {
    /// A git that cannot reach the remote.
    pub fn git(&self) -> Git {
        // Named outright, or git would look for a repository above a folder that holds none yet.
        Git::new(Path::new("/")).env("GIT_DIR", &self.folder)
    }

    pub fn git_with_remote(&self) -> Git {
        let git = self.git().origin(&self.url);
        if self.allows_paths { git } else { git.env("GIT_PROTOCOL_FROM_USER", "0") }
    }

    /// The last line of the fetch that is under way, if one is.
    pub fn progress(&self) -> Option<String> {
        let queue = self.queue();
        let is_fetching = queue.turn.try_lock().is_err();
        let progress = queue.progress.lock().expect("no holder panics");
        progress.as_ref().filter(|_| is_fetching).map(|it| it.line.clone())
    }

    /// Brings the branches and the tags up to date.
    pub async fn update(&self) -> Result<()> {
        self.fetch(&[
            "+refs/heads/*:refs/heads/*",
            "+refs/heads/*:refs/remotes/origin/*",
            "+refs/tags/*:refs/tags/*",
        ])
        .await?;
        // A remote need not have a HEAD; a revision that needs it is then reported as unknown.
        let _ = self.fetch(&[&format!("+HEAD:{REMOTE_HEAD}")]).await;
        Ok(())
    }

    /// Fetches a ref that is not mirrored. Returns whether the remote has it.
    pub async fn fetch_ref(&self, name: &str) -> Result<bool> {
        match self.fetch(&[&format!("+{name}:{name}")]).await {
            Err(error) if error.to_string().contains("couldn't find remote ref") => Ok(false),
            fetched => fetched.map(|()| true),
        }
    }

    pub async fn fetch(&self, refspecs: &[&str]) -> Result<()> {
        let filter: &[&str] = if self.without_blobs { &["--filter=blob:none"] } else { &[] };
        self.in_turn(
            self.fetch_command(&[])
                .args(filter)
                .args(&["--prune", "--end-of-options", "origin"])
                .args(refspecs),
        )
        .await
    }

    /// Fetches blobs that an earlier fetch left out, all in one request.
    pub async fn fetch_blobs(&self, ids: &[&str]) -> Result<()> {
        let fetch = self.fetch_command(&["-c", "fetch.negotiationAlgorithm=noop"]);
        let fetch = fetch.args(&["--filter=blob:none", "--stdin", "origin"]);
        self.in_turn(fetch.input(ids.join("\n") + "\n")).await
    }

    fn fetch_command(&self, settings: &[&str]) -> Git {
        // Stored runs name commits that no branch holds any more, so no object is ever pruned.
        let git = self.git_with_remote().args(&["-c", "gc.pruneExpire=never"]).args(settings);
        git.args(&[
            "fetch",
            "--progress",
            "--no-tags",
            "--no-write-fetch-head",
            "--no-recurse-submodules",
        ])
    }

    fn queue(&self) -> Arc<Queue> {
        self.fetches.lock().expect("no holder panics").clone()
    }

    async fn in_turn(&self, fetch: Git) -> Result<()> {
        let (queue, _turn) = self.wait_for_turn().await;
        let (line, now) = ("connecting".to_owned(), Instant::now());
        *queue.progress.lock().expect("no holder panics") =
            Some(Progress { line, printed: now, logged: now });
        self.prepare().await?;
        fetch.with_progress(|line| self.note_progress(&queue, line)).await
    }

    async fn wait_for_turn(&self) -> (Arc<Queue>, OwnedMutexGuard<()>) {
        loop {
            let queue = self.queue();
            let turn = timeout(Duration::from_secs(1), queue.turn.clone().lock_owned()).await;
            let mut current = self.fetches.lock().expect("no holder panics");
            if !Arc::ptr_eq(&current, &queue) {
                continue;
            }
            if let Ok(turn) = turn {
                return (queue, turn);
            }
            let progress = queue.progress.lock().expect("no holder panics");
            if progress.as_ref().is_some_and(|it| it.printed.elapsed() > STALLED) {
                tracing::warn!(
                    mirror = self.name,
                    "a fetch has stalled, and others go ahead of it"
                );
                *current = Arc::default();
            }
        }
    }

    fn note_progress(&self, queue: &Queue, line: &str) {
        let mut progress = queue.progress.lock().expect("no holder panics");
        let Some(progress) = progress.as_mut() else { return };
        (progress.line, progress.printed) = (line.to_owned(), Instant::now());
        if progress.logged.elapsed() > LOG_INTERVAL {
            tracing::info!(mirror = self.name, "fetching: {line}");
            progress.logged = progress.printed;
        }
    }

    /// Creates the mirror, with the remote's kind of hash.
    async fn prepare(&self) -> Result<()> {
        if !self.folder.join("refs").exists() {
            self.create("sha1").await?;
        }
        if self.git().args(&["for-each-ref", "--count=1"]).text().await?.is_empty() {
            let listed =
                self.git_with_remote().args(&["ls-remote", "--heads", "origin"]).text().await?;
            let format = if listed.find('\t') == Some(SHA256_DIGITS) { "sha256" } else { "sha1" };
            if self.git().args(&["rev-parse", "--show-object-format"]).text().await? != format {
                fs::remove_dir_all(&self.folder).await?;
                self.create(format).await?;
            }
        }
        Ok(())
    }

    async fn create(&self, object_format: &str) -> Result<()> {
        fs::create_dir_all(&self.folder).await?;
        let init = ["init", "--quiet", "--bare", "--object-format", object_format];
        self.git().args(&init).bytes().await?;
        self.git().args(&["symbolic-ref", "HEAD", REMOTE_HEAD]).bytes().await.map(drop)
    }
}
