//! Nightly runs: one task for each suite, which has at most one night under way.
//!
//! A night measures, then bisects, then reports. Each stage ends in one transaction, and is done
//! again if the coordinator stops before that.

mod assess;
mod begin;
mod findings;
mod report;
mod schedule;
mod store;
mod webhook;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
pub use findings::OPEN;
use primfleet_proto::{ListNightsRequest, Night, NightList};
use primfleet_suites::config::Nightly;
pub use webhook::PENDING;

use crate::{coordinator::Coordinator, refusal::Refusal, scheduler::Millis};
use schedule::Schedule;
use store::StoredNight;

const MEASURING: &str = "measuring";
const BISECTING: &str = "bisecting";
const FINISHED: &str = "finished";

/// Short sleeps follow the wall clock when it is set, and notice nights started by hand.
const POLL: Duration = Duration::from_millis(500);
/// A night that cannot start or go on is tried this often, this far apart, and then given up.
const ATTEMPTS: u32 = 10;
const RETRY_MS: Millis = 60_000;

/// Schedules follow the wall clock, unlike leases.
fn wall_clock() -> Millis {
    chrono::Utc::now().timestamp_millis() as Millis
}

impl Coordinator {
    /// Starts and attends every suite's nights, for as long as the coordinator lives.
    pub async fn run_nights(self: Arc<Self>) {
        let suites = self.config.suites.values().filter(|suite| suite.nightly.is_some());
        let each = suites.map(|suite| self.clone().attend_nights(suite.name.clone(), true));
        futures::future::join_all(each).await;
    }

    /// Takes a suite's nights to their end and announces them; if `scheduled`, starts them too.
    pub async fn attend_nights(self: Arc<Self>, suite: String, scheduled: bool) {
        let attend = async {
            let mut failures = 0;
            loop {
                let mut pause = POLL;
                match self.attend(&suite, scheduled).await {
                    Ok(()) => failures = 0,
                    Err(error) => {
                        failures += 1;
                        pause = self.set_back(&suite, format!("{error:#}"), failures).await;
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
        let look = self.dispatcher.call(move |core| {
            // A new schedule owes nothing for the times before it.
            if scheduled && core.store().schedule(&name)?.served_unix_ms == 0 {
                core.store().change_schedule(&name, |record| record.served_unix_ms = now)?;
            }
            Ok((core.store().unfinished_night(&name)?, core.store().schedule(&name)?))
        });
        match look.await? {
            (Some(night), _) if night.status.state == MEASURING => self.assess(night).await,
            (Some(night), _) => self.report_night(night).await,
            (None, record) if scheduled => match self.schedule(suite)?.due(record.served_unix_ms) {
                Some(due) if due <= now => self.begin_night(suite, None).await.map(drop),
                _ => Ok(()),
            },
            (None, _) => Ok(()),
        }
    }

    /// Records a failure, and says how long to wait. The last one ends the night, so that the
    /// webhook tells of it and later nights are not held up.
    async fn set_back(&self, suite: &str, cause: String, failures: u32) -> Duration {
        tracing::warn!(suite, failures, "the nightly is held up: {cause}");
        let (name, now) = (suite.to_owned(), wall_clock());
        let announced = self.nightly(suite).is_ok_and(|(_, nightly)| nightly.webhook.is_some());
        let record = self.dispatcher.call(move |core| {
            let store = core.store();
            store.change_schedule(&name, |record| record.last = format!("held up: {cause}"))?;
            if failures < ATTEMPTS {
                return Ok(());
            }
            let mut night = match store.unfinished_night(&name)? {
                Some(night) => night,
                None => {
                    store.change_schedule(&name, |record| record.served_unix_ms = now)?;
                    StoredNight::new(store, &name, now)?
                }
            };
            night.status.notes.push(format!("The night was given up: {cause}"));
            night.finish(3, announced.then_some(""));
            store.save_night(&night)
        });
        if let Err(error) = record.await {
            tracing::error!(suite, "{error:#}");
        }
        let next = self.schedule(suite).ok().and_then(|schedule| schedule.due(now));
        Duration::from_millis(next.map_or(RETRY_MS, |next| RETRY_MS.min(next - now)))
    }

    /// A suite's name and its nightly.
    pub fn nightly(&self, suite: &str) -> Result<(&str, &Nightly)> {
        let (suite, _) = self.suite(suite)?;
        let name = &suite.name;
        let nightly = suite.nightly.as_ref().ok_or_else(|| {
            Refusal::BadInput(format!(
                "suite `{name}` has no nightly: add a [suite.{name}.nightly] table with a schedule"
            ))
        })?;
        Ok((name, nightly))
    }

    fn schedule(&self, suite: &str) -> Result<Schedule> {
        let (_, nightly) = self.nightly(suite)?;
        Schedule::new(&nightly.schedule, &nightly.time_zone)
    }

    pub async fn night(&self, night: u64) -> Result<Night> {
        self.dispatcher.call(move |core| Ok(core.store().night(night)?.status)).await
    }

    pub async fn nights(&self, request: ListNightsRequest) -> Result<NightList> {
        let only = self.suite_or_all(&request.suite)?;
        let mut schedules = Vec::new();
        for (name, suite) in &self.config.suites {
            let wanted = only.as_ref().is_none_or(|only| only == name);
            let Some(nightly) = suite.nightly.as_ref().filter(|_| wanted) else { continue };
            let key = name.clone();
            let record = self.dispatcher.call(move |core| core.store().schedule(&key)).await?;
            let served = Some(record.served_unix_ms).filter(|&served| served > 0);
            schedules.push(primfleet_proto::Schedule {
                suite: name.clone(),
                schedule: nightly.schedule.clone(),
                time_zone: nightly.time_zone.clone(),
                due_unix_ms: self.schedule(name)?.due(served.unwrap_or_else(wall_clock)),
                last: record.last,
            });
        }
        let limit = request.limit.clamp(1, 1000);
        let nights = self.dispatcher.call(move |core| core.store().nights(only.as_deref(), limit));
        Ok(NightList { schedules, nights: nights.await? })
    }
}

impl StoredNight {
    fn new(store: &crate::store::Store, suite: &str, now: Millis) -> Result<StoredNight> {
        let status = Night {
            night: store.next_id("nights")?,
            suite: suite.to_owned(),
            started_unix_ms: now,
            state: MEASURING.into(),
            ..Night::default()
        };
        Ok(StoredNight { status, ..StoredNight::default() })
    }

    /// `summary` is `None` where no webhook is to be told.
    fn finish(&mut self, exit_status: u32, summary: Option<&str>) {
        (self.status.state, self.status.exit_status) = (FINISHED.into(), Some(exit_status));
        if let Some(summary) = summary {
            self.rest.webhook_body = webhook::body(&self.status, summary);
            self.status.webhook = PENDING.into();
        }
    }
}
