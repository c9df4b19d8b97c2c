//! `coordinator mute`, `unmute` and `mutes`.

use anyhow::Result;
use chrono::{DateTime, NaiveDate};
use clap::Args;
use primfleet_model::{ExitStatus, Millis, Mute, format::utc_time};
use primfleet_proto::{ListMutesRequest, RemoveMuteRequest, Wire};

use super::{
    connect::{Location, Needs},
    options::{Author, Global},
    output::{show, table, warn},
};

#[derive(Args)]
pub struct Add {
    /// The cases whose id this regular expression is found in
    #[arg(value_name = "REGEX")]
    cases: String,
    /// The mute's last day, in UTC, such as 2027-01-31; or its end, such as 2027-01-31T18:00:00+01:00
    #[arg(long, value_name = "DATE", value_parser = parse_end)]
    until: Millis,
    /// Why; every report that the mute bears on says so
    #[arg(long, value_name = "TEXT")]
    reason: String,
    #[command(flatten)]
    author: Author,
    /// The suite; may be left out where there is one
    #[arg(long, value_name = "NAME")]
    suite: Option<String>,
    #[command(flatten)]
    location: Location,
}

impl Add {
    pub(super) async fn run(self, global: &Global) -> Result<ExitStatus> {
        let mute = Mute {
            suite: self.suite.unwrap_or_default(),
            cases: self.cases,
            until_unix_ms: self.until,
            reason: self.reason,
            by: self.author.name(),
        };
        let session = self.location.connect(global, Needs::Suites).await?;
        let added = session.mutes().add_mute(mute.into_wire()).await?.into_inner();
        added.notes.iter().for_each(|note| warn(note));
        let mutes: Vec<Mute> = Wire::from_wire(added.mutes);
        show(global, &mutes, || mutes.iter().map(Mute::text).collect())?;
        Ok(ExitStatus::Passed)
    }
}

#[derive(Args)]
pub struct Remove {
    /// The regular expression, exactly as it was muted
    #[arg(value_name = "REGEX")]
    cases: String,
    #[command(flatten)]
    author: Author,
    /// The suite; may be left out where there is one
    #[arg(long, value_name = "NAME")]
    suite: Option<String>,
    #[command(flatten)]
    location: Location,
}

impl Remove {
    pub(super) async fn run(self, global: &Global) -> Result<ExitStatus> {
        let session = self.location.connect(global, Needs::Writing).await?;
        let (suite, by) = (self.suite.unwrap_or_default(), self.author.name());
        let request = RemoveMuteRequest { suite, cases: self.cases.clone(), by };
        let mutes: Vec<Mute> =
            Wire::from_wire(session.mutes().remove_mute(request).await?.into_inner().mutes);
        show(global, &mutes, || format!("`{}` is no longer muted", self.cases))?;
        Ok(ExitStatus::Passed)
    }
}

#[derive(Args)]
pub struct List {
    /// Only this suite's
    #[arg(long, value_name = "NAME")]
    suite: Option<String>,
    #[command(flatten)]
    location: Location,
}

impl List {
    pub(super) async fn run(self, global: &Global) -> Result<ExitStatus> {
        let session = self.location.connect(global, Needs::Reading).await?;
        let request = ListMutesRequest { suite: self.suite.unwrap_or_default() };
        let mutes: Vec<Mute> =
            Wire::from_wire(session.mutes().list_mutes(request).await?.into_inner().mutes);
        let rows = mutes.iter().cloned().map(|Mute { suite, cases, until_unix_ms, reason, by }| {
            [suite, cases, utc_time(until_unix_ms), by, reason]
        });
        show(global, &mutes, || match mutes.len() {
            0 => "nothing is muted".into(),
            _ => table(["suite", "cases", "until (UTC)", "by", "reason"], rows),
        })?;
        Ok(ExitStatus::Passed)
    }
}

fn parse_end(text: &str) -> Result<Millis, &'static str> {
    let text = text.trim();
    let day = NaiveDate::parse_from_str(text, "%Y-%m-%d").ok();
    let end_of_day =
        day.and_then(|day| day.and_hms_milli_opt(23, 59, 59, 999)).map(|end| end.and_utc());
    let end = end_of_day.or_else(|| Some(DateTime::parse_from_rfc3339(text).ok()?.to_utc()));
    let end = end.and_then(|end| Millis::try_from(end.timestamp_millis()).ok());
    end.ok_or("give the year, month and day, such as 2027-01-31")
}
