//! A history as files, as JSON and for a terminal.

use std::{collections::BTreeSet, path::Path};

use polars::prelude::*;
use primfleet_model::{
    Culprit,
    format::{change_range, count, list, number, one_line, percent, short_commit},
};
use serde_json::{Value, json};

use super::{
    CommitInfo, History,
    detect::SHORTEST_LEVEL,
    events::{Event, Step},
};
use crate::{Error, FORMAT_VERSION, parquet::write_frame};

/// The terminal gets the largest events and drifts, and the largest steps of each event.
const EVENTS: usize = 30;
const DRIFTS: usize = 10;
const EXAMPLES: usize = 3;
/// It gets this many of the commits of a range.
const CANDIDATES: usize = 5;

impl History {
    /// Writes `changepoints.parquet` and `history.html`, making `dir` if need be.
    pub fn write(&self, dir: &Path) -> Result<(), Error> {
        let path = dir.join("changepoints.parquet");
        let mut frame =
            self.changepoints().map_err(|cause| Error::Parquet { path: path.clone(), cause })?;
        write_frame(&path, &mut frame, &[])?;
        crate::files::replace(&dir.join("history.html"), self.html().as_bytes())
    }

    fn changepoints(&self) -> PolarsResult<DataFrame> {
        let events = self.events.iter().zip(0u32..);
        let (steps, numbers): (Vec<&Step>, Vec<u32>) = events
            .flat_map(|(event, number)| event.steps.iter().map(move |step| (step, number)))
            .unzip();
        fn column<'a, T>(steps: &[&'a Step], of: impl Fn(&'a Step) -> T) -> Vec<T> {
            steps.iter().copied().map(of).collect()
        }
        let key = |step: &Step| &self.series[step.series].key;
        let causes =
            |step: &Step| step.causes.iter().map(ToString::to_string).reduce(|a, b| a + "; " + &b);
        let culprits = |step: &Step| {
            Some(self.culprit_names(step).join(" ")).filter(|names| !names.is_empty())
        };
        df! {
            "case" => column(&steps, |step| key(step).case.as_str()),
            "commit" => column(&steps, |step| self.commit(step.series, step.point)),
            "change" => column(&steps, Step::change),
            "previous_commit" => column(&steps, |step| self.commit(step.series, step.point - 1)),
            "before_ns" => column(&steps, |step| step.before_ns),
            "after_ns" => column(&steps, |step| step.after_ns),
            "event" => numbers,
            "environment" => column(&steps, causes),
            "suite" => column(&steps, |step| key(step).suite.as_str()),
            "arch" => column(&steps, |step| key(step).platform.arch.as_str()),
            "model" => column(&steps, |step| key(step).platform.model.as_str()),
            "partition" => column(&steps, |step| key(step).platform.partition.as_str()),
            "size" => column(&steps, |step| key(step).size),
            "seed" => column(&steps, |step| key(step).seed),
            "culprit" => column(&steps, culprits),
        }
    }

    /// `events`, oldest first, each with its `steps`; and `drifts`, the largest first.
    pub fn to_json(&self) -> Value {
        let with_key = |series: usize, mut object: Value| {
            let key = &self.series[series].key;
            let platform = &key.platform;
            for (name, text) in [
                ("case", &key.case),
                ("suite", &key.suite),
                ("arch", &platform.arch),
                ("model", &platform.model),
                ("partition", &platform.partition),
            ] {
                object[name] = json!(text);
            }
            (object["size"], object["seed"]) = (json!(key.size), json!(key.seed));
            object
        };
        let step = |step: &Step| {
            let figures = json!({
                "commit": self.commit(step.series, step.point),
                "previous_commit": self.commit(step.series, step.point - 1),
                "change": step.change(),
                "before_ns": step.before_ns,
                "after_ns": step.after_ns,
                "culprits": self.culprit_names(step),
            });
            with_key(step.series, figures)
        };
        let events = self.events.iter().map(|event| {
            let range = self.gap(event).map(|gap| {
                let (previous, commit) = self.names(gap);
                json!({ "previous_commit": previous, "commit": commit, "commits": self.candidates(gap) })
            });
            let culprits = Vec::from_iter(self.culprits_of(event).into_iter().map(|(info, _)| info));
            json!({
                "culprits": culprits,
                "range": range,
                "commit": self.commits[event.commit as usize],
                "environment": BTreeSet::from_iter(event.steps.iter().flat_map(|step| &step.causes)),
                "steps": Value::from_iter(event.steps.iter().map(step)),
            })
        });
        let drifts = self.drifts.iter().map(|drift| {
            let [from, to] = [drift.points.start(), drift.points.end()]
                .map(|&point| self.commit(drift.series, point));
            with_key(
                drift.series,
                json!({ "from_commit": from, "to_commit": to, "change": drift.change }),
            )
        });
        json!({
            "format_version": FORMAT_VERSION,
            "commits": self.commits,
            "series": self.series.len(),
            "events": Value::from_iter(events),
            "drifts": Value::from_iter(drifts),
            "notes": self.remarks(),
        })
    }

    /// The events in the order of their commits, then drift, then the counts. Ends with a newline.
    pub fn table(&self) -> String {
        let named = |series: usize| match self.labels[series].as_str() {
            "" => one_line(&self.series[series].key.case),
            label => one_line(&format!("{} [{label}]", self.series[series].key.case)),
        };
        let mut shown: Vec<&Event> = self.events.iter().rev().collect();
        shown.sort_by_key(|event| std::cmp::Reverse(event.steps.len()));
        shown.truncate(EVENTS);
        shown.sort_by_key(|event| event.commit);

        let mut lines = Vec::new();
        for event in shown {
            lines.push(one_line(&format!("{}  {}", self.heading(event), self.describe(event))));
            lines.extend(
                self.attribution(event).iter().map(|line| format!("    {}", one_line(line))),
            );
            lines.extend(causes(event).map(|causes| format!("    {}", one_line(&causes))));
            lines.extend(
                event
                    .steps
                    .iter()
                    .take(EXAMPLES)
                    .map(|step| format!("  {:>8}  {}", percent(step.change()), named(step.series))),
            );
        }
        if self.events.len() > EVENTS {
            lines.push(format!("... and {}", count(self.events.len() - EVENTS, "smaller event")));
        }
        lines.extend((!self.drifts.is_empty()).then(|| "Slow drift".to_owned()));
        for drift in self.drifts.iter().take(DRIFTS) {
            let [from, to] = [drift.points.start(), drift.points.end()]
                .map(|&point| one_line(short_commit(self.commit(drift.series, point))));
            lines.push(format!(
                "  {:>8}  {}, from {from} to {to}",
                percent(drift.change),
                named(drift.series)
            ));
        }
        if self.drifts.len() > DRIFTS {
            lines.push(format!("... and {} more", number(self.drifts.len() - DRIFTS)));
        }
        lines.extend((!lines.is_empty()).then(String::new));
        lines.extend(self.remarks().iter().map(|note| format!("note: {note}")));
        lines.push(format!("{}: {}", self.extent(), self.found()));
        lines.join("\n") + "\n"
    }

    /// An event's culprits, or the one commit that it can be due to, or else a range as git writes it.
    pub(super) fn heading(&self, event: &Event) -> String {
        let Some(gap) = self.gap(event) else {
            let culprits = self.culprits_of(event);
            return Vec::from_iter(culprits.iter().map(|(info, _)| short_commit(&info.commit)))
                .join(", ");
        };
        let (previous, commit) = self.names(gap);
        match &self.candidates(gap)[..] {
            [only] => short_commit(&only.commit).to_owned(),
            _ => format!("{}..{}", short_commit(&previous), short_commit(&commit)),
        }
    }

    /// What is known of the commits of an event's steps that have no culprit.
    pub(super) fn range_text(&self, event: &Event, candidates: usize) -> String {
        let gap = self.gap(event);
        let others = Vec::from_iter(event.steps.iter().filter(|step| step.culprits.is_empty()));
        let in_gap = others.iter().filter(|step| Some(self.own_gap(step)) == gap).count();
        let mut lead = "no bisected culprit".to_owned();
        if others.len() < event.steps.len() {
            lead += &format!(" for {}", count(others.len(), "case"));
        }
        if in_gap < others.len() {
            lead += &format!(
                "; the range is that of {} of {}",
                number(in_gap),
                count(others.len(), "case")
            );
        }
        match candidates {
            0 => format!("{lead}; no commit in the range changes the suite's source"),
            1 => format!("{lead}; the only commit in the range:"),
            _ => format!("{lead}; one of {}:", count(candidates, "commit")),
        }
    }

    fn attribution(&self, event: &Event) -> Vec<String> {
        let named = |info: &CommitInfo| {
            let by = if info.author.is_empty() {
                String::new()
            } else {
                format!(", by {}", info.author)
            };
            if info.commit == Culprit::TOOLCHAIN {
                return info.subject.clone();
            }
            format!("{} {}{by}", short_commit(&info.commit), info.subject)
        };
        let mut lines = Vec::new();
        for (culprit, steps) in self.culprits_of(event) {
            lines.push(format!("culprit of {}: {}", count(steps, "case"), named(&culprit)));
        }
        // A table has no repository, and so no subjects to show.
        if let Some(gap) = self.gap(event).filter(|_| !self.infos.is_empty()) {
            let candidates = self.candidates(gap);
            lines.push(self.range_text(event, candidates.len()));
            lines.extend(
                candidates.iter().take(CANDIDATES).map(|info| format!("- {}", named(info))),
            );
            if candidates.len() > CANDIDATES {
                lines.push(format!("- and {} more", number(candidates.len() - CANDIDATES)));
            }
        }
        lines
    }

    pub(super) fn extent(&self) -> String {
        format!("{} over {}", count(self.series.len(), "case"), count(self.commits.len(), "commit"))
    }

    pub(super) fn found(&self) -> String {
        let steps = match self.events.iter().map(|event| event.steps.len()).sum() {
            0 => "no steps".to_owned(),
            steps => format!("{} in {}", count(steps, "step"), count(self.events.len(), "event")),
        };
        let drifting: BTreeSet<usize> = self.drifts.iter().map(|drift| drift.series).collect();
        if drifting.is_empty() {
            steps
        } else {
            format!("{steps}, {} drifting", count(drifting.len(), "case"))
        }
    }

    pub(super) fn remarks(&self) -> Vec<String> {
        let needed = 2 * SHORTEST_LEVEL;
        let too_short =
            !self.is_empty() && self.series.iter().all(|series| series.times.len() < needed);
        let remark = too_short.then(|| {
            format!("A step can be told from a spike only once a case has {needed} commits.")
        });
        self.notes.iter().cloned().chain(remark).collect()
    }

    /// `24 cases slower (+6.1 to +8.9%) on gfx942`
    pub(super) fn describe(&self, event: &Event) -> String {
        let ways = [("slower", 1.0), ("faster", -1.0)].into_iter().filter_map(|(way, sign)| {
            let changes =
                event.steps.iter().map(Step::change).filter(move |change| change * sign > 0.0);
            Some(format!(
                "{} {way} ({})",
                count(changes.clone().count(), "case"),
                change_range(changes)?
            ))
        });
        let ways = list(&ways.collect::<Vec<_>>(), "and");
        let labels = event.steps.iter().map(|step| self.labels[step.series].as_str());
        let labels =
            Vec::from_iter(labels.filter(|label| !label.is_empty()).collect::<BTreeSet<_>>());
        if labels.is_empty() { ways } else { format!("{ways} on {}", list(&labels, "and")) }
    }
}

/// What changed besides the commit, if anything did.
pub(super) fn causes(event: &Event) -> Option<String> {
    let causes: BTreeSet<String> =
        event.steps.iter().flat_map(|step| &step.causes).map(ToString::to_string).collect();
    let more = (causes.len() > EXAMPLES).then(|| format!("and {} more", causes.len() - EXAMPLES));
    causes.into_iter().take(EXAMPLES).chain(more).reduce(|a, b| a + "; " + &b)
}
