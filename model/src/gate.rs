//! What fails a run, and the ways past that which people put on the record.

use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr};

use crate::{
    Millis, Verdict, VerdictRow,
    format::{parse_percentage, threshold, utc_time},
};

/// The terms on which a run is judged. They are fixed when it is submitted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gate {
    pub waivers: Vec<Waiver>,
    pub mutes: Vec<Mute>,
    pub fail_on: Vec<FailOn>,
    /// The run is incomplete unless head has a time on each of these architectures.
    pub required_archs: Vec<String>,
    /// Architectures that the suite needs, and that the submitter chose not to measure.
    pub left_out_archs: Vec<String>,
}

/// A verdict that fails a run only on request.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum FailOn {
    #[default]
    Removed,
    Inconclusive,
}

/// Leave for one change to slow some cases by up to a stated amount.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Waiver {
    /// A regular expression, searched for in case ids.
    pub cases: String,
    /// 0.1 is 10%.
    pub up_to: f64,
    pub reason: String,
    pub by: String,
    /// Once the change is merged: the commits of the branch that brought it in.
    pub commits: Vec<String>,
}

/// A dated order that some cases fail no run. They are still measured and shown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Mute {
    pub suite: String,
    /// A regular expression, searched for in case ids.
    pub cases: String,
    /// It holds for runs that are submitted before this.
    pub until_unix_ms: Millis,
    pub reason: String,
    pub by: String,
}

impl Waiver {
    /// The key of a commit message's line that holds a waiver.
    pub const TRAILER: &str = "Perf-Waiver";

    /// Reads what follows the trailer's key: `REGEX up to 10%: REASON`.
    pub fn from_trailer(value: &str, author: &str) -> Result<Waiver, String> {
        static FORM: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?i)^(.+?),?\s+up[ -]to\s+(\S+?\s*%)[\s:;,-]*(.*)$").expect("it is valid")
        });
        let parts = FORM.captures(value.trim()).ok_or("write it as `REGEX up to 10%: REASON`")?;
        let [cases, up_to, reason] = parts.extract().1;
        let waiver = Waiver {
            cases: cases.to_owned(),
            up_to: parse_percentage(up_to)?,
            reason: reason.to_owned(),
            by: author.to_owned(),
            commits: Vec::new(),
        };
        waiver.check().map(|()| waiver)
    }

    pub fn check(&self) -> Result<(), String> {
        if !(self.up_to > 0.0 && self.up_to.is_finite()) {
            return Err("a waiver must allow more than 0%".into());
        }
        check_entry(&self.cases, &self.reason)
    }

    /// Whether it names a case by any of its ids.
    pub fn covers(&self, ids: &[&str]) -> bool {
        Regex::new(&self.cases).is_ok_and(|cases| ids.iter().any(|id| cases.is_match(id)))
    }

    /// `` `scan` is waived up to 10% by ann: needed for a fix ``
    pub fn text(&self) -> String {
        let Waiver { cases, reason, by, .. } = self;
        format!("`{cases}` is waived up to {} by {by}: {reason}", threshold(self.up_to))
    }
}

impl Mute {
    pub fn check(&self) -> Result<(), String> {
        check_entry(&self.cases, &self.reason)
    }

    pub fn text(&self) -> String {
        let Mute { cases, reason, by, .. } = self;
        format!("`{cases}` is muted until {} UTC by {by}: {reason}", utc_time(self.until_unix_ms))
    }
}

fn check_entry(cases: &str, reason: &str) -> Result<(), String> {
    const LONGEST_PATTERN: usize = 4096;
    // An empty pattern matches every case, and is what an unset variable of a CI job becomes.
    if cases.trim().is_empty() || cases.len() > LONGEST_PATTERN {
        return Err(format!(
            "name the cases by a regular expression of 1 to {LONGEST_PATTERN} bytes; `.` is all"
        ));
    }
    Regex::new(cases).map_err(|error| {
        format!("the cases must be a regular expression, with \\ before a literal {{ or (: {error}")
    })?;
    crate::format::check_reason(reason)
}

impl Gate {
    /// Decides for each row whether it fails the run. A row comes with its case's ids: head's, and
    /// base's if that differs. Returns a note for each waiver that matches no case.
    pub fn apply<'a>(
        &self,
        rows: impl Iterator<Item = (Vec<&'a str>, &'a mut VerdictRow)>,
    ) -> Vec<String> {
        let compile = |cases: &str| Regex::new(cases).ok();
        let waivers: Vec<_> = self.waivers.iter().map(|waiver| compile(&waiver.cases)).collect();
        let mutes: Vec<_> = self.mutes.iter().map(|mute| compile(&mute.cases)).collect();
        let mut matched = vec![false; waivers.len()];
        for (ids, row) in rows {
            let covering: Vec<usize> = matching(&waivers, &ids).collect();
            covering.iter().for_each(|&index| matched[index] = true);
            let widest = covering.iter().map(|&index| &self.waivers[index]);
            if let Some(waiver) = widest.max_by(|a, b| a.up_to.total_cmp(&b.up_to)) {
                waive(waiver, row);
            }
            let would_fail = row.waiver.is_none() && (row.is_worse() || self.fails_on(row.verdict));
            let mute = matching(&mutes, &ids).next().map(|index| &self.mutes[index]);
            if let Some(mute) = mute
                && would_fail
            {
                row.reason += &format!("; {}", mute.text());
            }
            row.muted = mute.is_some();
            row.fails_run = would_fail && !row.muted;
        }
        let unmatched = self.waivers.iter().zip(matched).filter(|(_, matched)| !matched);
        unmatched
            .map(|(waiver, _)| {
                format!("The waiver `{}` matches no case of this run.", waiver.cases)
            })
            .collect()
    }

    fn fails_on(&self, verdict: Verdict) -> bool {
        match verdict {
            Verdict::Removed => self.fail_on.contains(&FailOn::Removed),
            Verdict::Inconclusive => self.fail_on.contains(&FailOn::Inconclusive),
            _ => false,
        }
    }
}

fn matching(patterns: &[Option<Regex>], ids: &[&str]) -> impl Iterator<Item = usize> {
    let is_found = |pattern: &Regex| ids.iter().any(|id| pattern.is_match(id));
    (0..patterns.len()).filter(move |&at| patterns[at].as_ref().is_some_and(is_found))
}

/// A waiver covers slowdowns alone: never a case that broke or went missing.
fn waive(waiver: &Waiver, row: &mut VerdictRow) {
    match (row.verdict, row.worsening()) {
        (Verdict::Regressed, Some(change)) if change <= waiver.up_to => {
            row.waiver = Some(waiver.reason.clone());
            row.reason += &format!("; {}", waiver.text());
        }
        (Verdict::Regressed, _) => {
            row.reason += &format!("; that is past its waiver's {}", threshold(waiver.up_to));
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judged(gate: &Gate, case: &str, verdict: Verdict, change: f64) -> VerdictRow {
        let mut row = VerdictRow { verdict, change: Some(change), ..VerdictRow::default() };
        gate.apply([(vec![case], &mut row)].into_iter());
        row
    }

    #[test]
    fn a_waiver_covers_its_cases_slowdowns_up_to_its_amount_and_nothing_else() {
        let waiver = Waiver::from_trailer("^scan/ up to 10%: a needed fix", "ann").unwrap();
        let gate = Gate { waivers: vec![waiver], ..Gate::default() };
        let covered = judged(&gate, "scan/a", Verdict::Regressed, 0.09);
        assert_eq!((covered.fails_run, covered.waiver.as_deref()), (false, Some("a needed fix")));
        assert!(judged(&gate, "scan/a", Verdict::Regressed, 0.11).fails_run);
        assert!(judged(&gate, "sort/a", Verdict::Regressed, 0.05).fails_run);
        assert!(judged(&gate, "scan/a", Verdict::Broken, 0.0).fails_run);
    }

    #[test]
    fn a_mute_outweighs_fail_on() {
        let mutes = vec![Mute { cases: "old".into(), ..Mute::default() }];
        let gate = Gate { mutes, fail_on: vec![FailOn::Removed], ..Gate::default() };
        assert!(judged(&gate, "other", Verdict::Removed, 0.0).fails_run);
        assert!(!judged(&gate, "other", Verdict::Inconclusive, 0.0).fails_run);
        for verdict in [Verdict::Removed, Verdict::Broken, Verdict::Regressed] {
            let row = judged(&gate, "old", verdict, 0.5);
            assert!(row.muted && !row.fails_run);
        }
    }

    #[test]
    fn a_trailer_is_read_as_people_type_it_or_refused() {
        for text in ["a: b up to 7.5%: why", " a: b, Up to 7.5 % - why\r", "a: b up-to 7.5% why"] {
            let waiver = Waiver::from_trailer(text, "ann").unwrap();
            assert_eq!((&*waiver.cases, waiver.up_to, &*waiver.reason), ("a: b", 0.075, "why"));
        }
        for text in ["a", "a up to 10: why", "a up to 10%", "( up to 1%: why", "a up to 0%: why"] {
            assert!(Waiver::from_trailer(text, "ann").is_err(), "{text}");
        }
    }
}
