//! Nightly runs: one task for each suite, which has at most one night under way.
//!
//! A night measures, compares with references, bisects, and reports. Each stage ends in one transaction, and is done
//! again if the coordinator stops before that.

mod acceptance;
mod assess;
mod begin;
mod blame;
mod chat;
mod findings;
mod overlap;
mod references;
mod report;
mod schedule;
mod toolchain;
mod waived;
mod webhook;

use std::{collections::HashSet, time::Duration};

pub use acceptance::Chosen;
use anyhow::Result;
use primfleet_model::{ExitStatus, Millis, Night, NightList, NightState};
use primfleet_suites::config::{Nightly as NightlyConfig, WebhookFormat};
use schedule::Schedule;
use tokio::task::JoinSet;

use crate::{
    engine::{Runs, StoredNight, wall_clock},
    error::{RequestError, is_disk_full},
};

/// Short sleeps follow the wall clock when it is set, and notice nights started by hand.
const POLL: Duration = Duration::from_millis(500);
/// A night that cannot start or go on is tried this often, this far apart, and then given up.
const ATTEMPTS: u32 = 10;
const RETRY_MS: Millis = 60_000;
/// One that finds the disk full is tried this far apart, and never given up.
const DISK_RETRY: Duration = Duration::from_secs(10);
/// How a schedule's last entry begins while its night cannot start or go on.
pub const HELD_UP: &str = "held up";
/// A clock that is set back by less than this starts no night twice.
const CLOCK_SLACK_MS: Millis = 3_600_000;

#[derive(Clone)]
pub struct Nightly {
    pub runs: Runs,
}

impl Nightly {
    /// Starts and attends every suite's nights, for as long as the coordinator lives.
    pub async fn run(self) {
        let (mut attended, mut tasks) = (HashSet::new(), JoinSet::new());
        loop {
            // A reload can add a suite, or a nightly.
            for (name, suite) in &self.runs.config().suites {
                if suite.nightly.is_some() && attended.insert(name.clone()) {
                    tasks.spawn(self.clone().attend_nights(name.clone(), true));
                }
            }
            if let Ok(Some(Err(failure))) = tokio::time::timeout(POLL, tasks.join_next()).await {
                std::panic::resume_unwind(failure.into_panic());
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Takes a suite's nights to their end and announces them; if `scheduled`, starts them too.
    pub async fn attend_nights(self, suite: String, scheduled: bool) {
        let attend = async {
            let mut failures = 0;
            loop {
                let mut pause = POLL;
                match self.attend(&suite, scheduled).await {
                    Ok(()) => failures = 0,
                    Err(error) if is_disk_full(&error) => {
                        pause = self
                            .record_failure(&suite, format!("{error:#}"), 0)
                            .await
                            .min(DISK_RETRY);
                    }
                    Err(error) => {
                        let is_final =
                            matches!(error.downcast_ref(), Some(RequestError::NoReport(_)));
                        failures = if is_final { ATTEMPTS } else { failures + 1 };
                        pause = self.record_failure(&suite, format!("{error:#}"), failures).await;
                        failures %= ATTEMPTS;
                    }
                }
                tokio::time::sleep(pause).await;
            }
        };
        tokio::join!(attend, self.deliver_webhooks(&suite));
    }

    async fn attend(&self, suite: &str, scheduled: bool) -> Result<()> {
        let (name, now) = (suite.to_owned(), wall_clock());
        let scheduled = scheduled && self.config(suite).is_ok();
        let look = self
            .runs
            .read(move |store| Ok((store.unfinished_night(&name)?, store.schedule(&name)?)));
        match look.await? {
            // A new schedule owes nothing for the times before it.
            // Nor is it held up by a clock that was once ahead.
            (_, record)
                if scheduled && !(1..now + CLOCK_SLACK_MS).contains(&record.served_unix_ms) =>
            {
                let name = suite.to_owned();
                self.runs
                    .transact(move |store| {
                        store.change_schedule(&name, |it| it.served_unix_ms = now)
                    })
                    .await
            }
            (Some(night), _)
                if night.status.state == NightState::Measuring && !night.has_reference_runs =>
            {
                self.start_reference_runs(night).await
            }
            (Some(night), _) if night.status.state == NightState::Measuring => {
                self.assess(night).await
            }
            (Some(night), _) => self.report_night(night).await,
            (None, record) if scheduled => match self.schedule(suite)?.due(record.served_unix_ms) {
                Some(due) if due <= now => self.begin(suite, None).await.map(drop),
                _ => Ok(()),
            },
            (None, _) => Ok(()),
        }
    }

    /// Records a failure, and says how long to wait. The last one ends the night, so that the
    /// webhook tells of it and later nights are not held up.
    async fn record_failure(&self, suite: &str, cause: String, failures: u32) -> Duration {
        tracing::warn!(suite, failures, "the nightly is held up: {cause}");
        let (name, now) = (suite.to_owned(), wall_clock());
        let format = self.webhook_format(suite);
        let record = self.runs.transact(move |store| {
            store.change_schedule(&name, |record| record.last = format!("{HELD_UP}: {cause}"))?;
            if failures < ATTEMPTS {
                return Ok(());
            }
            let mut night = match store.unfinished_night(&name)? {
                Some(night) => night,
                None => {
                    store.change_schedule(&name, |record| record.served_unix_ms = now)?;
                    store.new_night(&name, now)?
                }
            };
            night.status.notes.push(format!("The night was given up: {cause}"));
            finish(&mut night, ExitStatus::Incomplete, format, "");
            store.save_night(&night)
        });
        match record.await {
            // The next night need not wait.
            Ok(()) if failures >= ATTEMPTS => return POLL,
            Ok(()) => {}
            Err(error) => tracing::error!(suite, "{error:#}"),
        }
        let next = self.schedule(suite).ok().and_then(|schedule| schedule.due(now));
        Duration::from_millis(next.map_or(RETRY_MS, |next| RETRY_MS.min(next - now)))
    }

    /// A suite's name and its nightly.
    fn config(&self, suite: &str) -> Result<(String, NightlyConfig)> {
        let config = self.runs.config();
        let suite = config.suite(Some(suite).filter(|name| !name.is_empty()));
        let suite = suite.map_err(RequestError::bad_input)?;
        let name = suite.name.clone();
        let nightly = suite.nightly.clone().ok_or_else(|| {
            RequestError::BadInput(format!(
                "suite `{name}` has no nightly: add a [suite.{name}.nightly] table with a schedule"
            ))
        })?;
        Ok((name, nightly))
    }

    fn webhook(&self, suite: &str) -> Option<String> {
        self.config(suite).ok()?.1.webhook
    }

    /// `None` without a webhook.
    fn webhook_format(&self, suite: &str) -> Option<WebhookFormat> {
        let (_, nightly) = self.config(suite).ok()?;
        nightly.webhook.and(Some(nightly.webhook_format))
    }

    fn schedule(&self, suite: &str) -> Result<Schedule> {
        let (_, nightly) = self.config(suite)?;
        Schedule::new(&nightly.schedule, &nightly.time_zone)
    }

    pub async fn night(&self, night: u64) -> Result<Night> {
        self.runs.read(move |store| Ok(store.night(night)?.status)).await
    }

    pub async fn nights(&self, suite: &str, limit: u32) -> Result<NightList> {
        let only = self.runs.suite_or_all(suite)?;
        let mut schedules = Vec::new();
        for (name, suite) in &self.runs.config().suites {
            let wanted = only.as_ref().is_none_or(|only| only == name);
            let Some(nightly) = suite.nightly.as_ref().filter(|_| wanted) else { continue };
            let key = name.clone();
            let record = self.runs.read(move |store| store.schedule(&key)).await?;
            let served = Some(record.served_unix_ms).filter(|&served| served > 0);
            schedules.push(primfleet_model::Schedule {
                suite: name.clone(),
                schedule: nightly.schedule.clone(),
                time_zone: nightly.time_zone.clone(),
                due_unix_ms: self.schedule(name)?.due(served.unwrap_or_else(wall_clock)),
                last: record.last,
            });
        }
        let nights = self.runs.read(move |store| store.nights(only.as_deref(), limit));
        Ok(NightList { schedules, nights: nights.await? })
    }
}

/// `format` is `None` where no webhook is to be told.
fn finish(
    night: &mut StoredNight,
    exit_status: ExitStatus,
    format: Option<WebhookFormat>,
    summary: &str,
) {
    (night.status.state, night.status.exit_status) = (NightState::Finished, Some(exit_status));
    if let Some(format) = format {
        night.webhook_body = webhook::body(&night.status, format, summary);
        night.status.webhook = Night::WEBHOOK_PENDING.into();
    }
}
