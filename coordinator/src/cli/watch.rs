//! Waits for something that is made of several runs.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use primfleet_proto::RunRequest;
use tonic::Status;

use super::{
    connect::{Session, is_unreachable},
    follow::{Interrupts, PATIENCE, Progress},
    status::progress_text,
};
use crate::refusal::Refusal;

const POLL: Duration = Duration::from_millis(200);

pub enum Stage<T> {
    Done(T),
    /// What is going on, and the run that it waits for.
    Busy(String, Option<u64>),
}

/// Asks until the answer is done. An interrupt cancels nothing.
pub async fn watch<T>(
    session: &Session,
    what: &str,
    ask: impl AsyncFn() -> Result<Stage<T>, Status>,
) -> Result<T> {
    let (mut interrupts, mut progress) = (Interrupts::new()?, Progress::default());
    let mut answered = Instant::now();
    loop {
        match ask().await {
            Ok(Stage::Done(done)) => return Ok(done),
            Ok(Stage::Busy(stage, run)) => {
                answered = Instant::now();
                let mut line = stage.clone();
                if let Some(run) = run.map(|run| run.to_string())
                    && let Ok(status) = session.runs().get_run(RunRequest { run }).await
                {
                    let status = status.into_inner();
                    line += &format!(
                        ", run {}: {:.12} against {:.12}: {}",
                        status.run,
                        status.head_commit,
                        status.base_commit,
                        progress_text(&status)
                    );
                }
                progress.update(format!("{stage}{run:?}"), &line);
            }
            Err(error) if is_unreachable(&error) && answered.elapsed() < PATIENCE => {
                progress.update("away".into(), "waiting for the coordinator to come back");
            }
            Err(error) => return Err(error.into()),
        }
        let interrupted = tokio::time::timeout(POLL, interrupts.next()).await.is_ok();
        if interrupted || session.agent_has_ended() {
            let cause = if interrupted { "interrupted" } else { "the local agent has ended" };
            bail!(Refusal::NotNow(match session.server {
                Some(_) => format!("{cause}; repeat the command to resume {what}"),
                None => format!("{cause}; {what} goes on, and the same command waits for it again"),
            }));
        }
    }
}
