//! `coordinator nightly` and `coordinator nights`.

use anyhow::Result;
use chrono::{DateTime, Local};
use clap::Args;
use primfleet_agent::Connection;
use primfleet_proto::{
    ListNightsRequest, Night, NightList, NightRequest, StartNightRequest, limits::MESSAGE_BYTES,
    nights_client::NightsClient,
};

use super::{
    Global,
    bisect::culprit_text,
    connect::{Location, Needs, Session},
    exit,
    output::{show, table},
    watch::{Stage, watch},
};
use crate::{bisect::culprit_name, nightly::PENDING};

impl Session {
    pub fn nights(&self) -> NightsClient<Connection> {
        NightsClient::new(self.connection.clone()).max_decoding_message_size(MESSAGE_BYTES)
    }
}

#[derive(Args)]
pub struct Start {
    /// The suite; may be left out where there is one
    #[arg(long, value_name = "NAME")]
    suite: Option<String>,
    /// The revision to compare the tip with [default: the last nightly commit measured]
    #[arg(long, value_name = "REV")]
    base: Option<String>,
    /// Wait for the culprits, and exit by the verdicts; implied by --local
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    location: Location,
}

impl Start {
    pub(super) async fn run(self, global: &Global) -> Result<u8> {
        let mut session = self.location.connect(global, Needs::Agent).await?;
        let outcome = self.start(&mut session).await;
        let night = session.close(outcome).await?;
        show(global, &night, || match &night {
            Some(night) => night_text(night),
            None => "the tip is already measured; give --base to measure it again".into(),
        })?;
        Ok(night.and_then(|night| night.exit_status).map_or(exit::OK, |status| status as u8))
    }

    async fn start(&self, session: &mut Session) -> Result<Option<Night>> {
        let [suite, base] = [&self.suite, &self.base].map(|text| text.clone().unwrap_or_default());
        let started = session.nights().start_night(StartNightRequest { suite, base }).await?;
        let (night, suite) = match started.into_inner().night {
            Some(night) if self.wait || self.location.local => (night.night, night.suite),
            other => return Ok(other),
        };
        if let Some(server) = &mut session.server {
            server.spawn(server.coordinator.clone().attend_nights(suite, false));
        }
        let session = &*session;
        let ask = async || {
            let status = session.nights().get_night(NightRequest { night }).await?.into_inner();
            // A coordinator of this command's own must stay to call the webhook.
            let owes = session.server.is_some() && status.webhook == PENDING;
            let run = status.runs.first().copied().filter(|_| status.state == "measuring");
            Ok(match status.exit_status {
                Some(_) if !owes => Stage::Done(Some(status)),
                _ => Stage::Busy(format!("night {night}: {}", status.state), run),
            })
        };
        watch(session, &format!("night {night}"), ask).await
    }
}

#[derive(Args)]
pub struct List {
    night: Option<u64>,
    /// Only this suite's
    #[arg(long, value_name = "NAME", conflicts_with = "night")]
    suite: Option<String>,
    /// How many nights to list
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=1000))]
    limit: u32,
    #[command(flatten)]
    location: Location,
}

impl List {
    pub(super) async fn run(self, global: &Global) -> Result<u8> {
        let session = self.location.connect(global, Needs::Stored).await?;
        if let Some(night) = self.night {
            let night = session.nights().get_night(NightRequest { night }).await?.into_inner();
            show(global, &night, || night_text(&night))?;
        } else {
            let request =
                ListNightsRequest { suite: self.suite.unwrap_or_default(), limit: self.limit };
            let list = session.nights().list_nights(request).await?.into_inner();
            show(global, &list, || list_text(&list))?;
        }
        Ok(exit::OK)
    }
}

fn list_text(NightList { schedules, nights }: &NightList) -> String {
    let schedules = schedules.iter().map(|each| {
        let due = each.due_unix_ms.map_or("never".into(), local_time);
        let last = if each.last.is_empty() { "nothing yet" } else { &each.last };
        let (suite, cron, zone) = (&each.suite, &each.schedule, &each.time_zone);
        format!("{suite}: \"{cron}\" in {zone}; next: {due}; last: {last}\n")
    });
    let rows = nights.iter().map(|night| {
        [
            night.night.to_string(),
            local_time(night.started_unix_ms),
            night.suite.clone(),
            format!("{:.12}", night.head_commit),
            numbers(&night.runs),
            state_text(night),
            short_names(night.culprits.iter().map(culprit_name)),
        ]
    });
    let header = ["night", "started", "suite", "tip", "run", "state", "culprits"];
    let nights = if nights.is_empty() { "no nights".into() } else { table(header, rows) };
    schedules.collect::<String>() + &nights
}

fn night_text(night: &Night) -> String {
    let mut lines =
        vec![format!("night {} of {}: {}", night.night, night.suite, state_text(night))];
    let facts = [
        ("tip", night.head_commit.clone()),
        ("runs", numbers(&night.runs)),
        ("runs of open findings", numbers(&night.rechecks)),
        ("webhook", night.webhook.clone()),
    ];
    let facts = facts.into_iter().filter(|(_, value)| !value.is_empty());
    lines.extend(facts.map(|(name, value)| format!("{name}: {value}")));
    lines.extend(night.notes.iter().cloned());
    lines.extend(night.culprits.iter().map(|each| format!("culprit: {}", culprit_text(each))));
    lines.join("\n")
}

fn state_text(night: &Night) -> String {
    let Night { opened, closed, open, .. } = night;
    match night.exit_status {
        None => night.state.clone(),
        Some(_) if !night.unbuildable.is_empty() => {
            format!("does not build for {}", night.unbuildable.join(", "))
        }
        Some(status) => {
            format!("exit status {status}; {opened} opened, {closed} closed, {open} open")
        }
    }
}

/// Culprits, with their hashes abbreviated.
pub fn short_names(culprits: impl Iterator<Item = String>) -> String {
    let short = |name: String| {
        name.split("..").map(|hash| format!("{hash:.12}")).collect::<Vec<_>>().join("..")
    };
    culprits.map(short).collect::<Vec<_>>().join(" ")
}

fn numbers(runs: &[u64]) -> String {
    runs.iter().map(u64::to_string).collect::<Vec<_>>().join(", ")
}

fn local_time(unix_ms: u64) -> String {
    let time = DateTime::from_timestamp_millis(unix_ms as i64).unwrap_or_default();
    time.with_timezone(&Local).format("%F %R %:z").to_string()
}
