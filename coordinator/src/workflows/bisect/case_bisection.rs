//! The search for one case on one platform.
//!
//! A span that got worse is halved. Where the first half is unchanged the second is taken to hold
//! the step, unmeasured; but no span is blamed until a comparison of its own two ends shows it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::workflows::outcome::Reading;

/// A slowdown that the first half leaves unexplained by this much may have a second step.
const UNEXPLAINED: f64 = 0.005;
/// A speed-up of this much may hide a slowdown.
const FASTER: f64 = -0.01;
/// A half that seems to hold this part of a span's slowdown is suspected, significant or not.
const LARGE_PART: f64 = 1.0 / 3.0;

/// Two commits, and so the commits after `base` up to `head`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub base: usize,
    pub head: usize,
}

impl Span {
    pub fn commits(self) -> usize {
        self.head - self.base
    }

    fn split(self, at: usize) -> [Span; 2] {
        [Span { head: at, ..self }, Span { base: at, ..self }]
    }

    /// The commits strictly inside: the middle, then the quarters, and so on. That order leaves a
    /// long unbuildable stretch quickly, and does not shift as more commits turn out unusable.
    fn inside(self) -> impl Iterator<Item = usize> {
        let mut queue = VecDeque::from([self]);
        std::iter::from_fn(move || {
            let span = std::iter::from_fn(|| queue.pop_front()).find(|span| span.commits() > 1)?;
            let middle = span.base.midpoint(span.head);
            queue.extend(span.split(middle));
            Some(middle)
        })
    }
}

/// Why a suspect is not narrowed further.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limit {
    OneCommit,
    /// The case cannot be measured at any commit inside.
    Unmeasurable,
    /// No part shows a change by itself.
    Diffuse,
    /// More comparisons are wanted.
    Unfinished,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Suspect {
    pub span: Span,
    pub limit: Limit,
    /// The logarithm of head time / base time; `None` for a case that broke.
    pub slowdown: Option<f64>,
}

pub struct CaseBisection {
    ends: Span,
    /// What the ends showed: `Slower` or `Broke`.
    symptom: Reading,
    readings: BTreeMap<Span, Reading>,
    /// Commits at which this case shows nothing of the symptom, either way.
    unusable: BTreeSet<usize>,
}

#[derive(Default)]
pub struct Progress {
    pub suspects: Vec<Suspect>,
    pub wanted: Vec<Span>,
}

impl CaseBisection {
    /// `None` unless the case is worse at the bad end.
    pub fn start(ends: Span, symptom: Reading) -> Option<CaseBisection> {
        let readings = BTreeMap::from([(ends, symptom)]);
        symptom.is_worse().then(|| CaseBisection {
            ends,
            symptom,
            readings,
            unusable: BTreeSet::new(),
        })
    }

    pub fn learn(&mut self, span: Span, reading: Reading) {
        use Reading::*;
        let reading = match (self.symptom, reading) {
            (Slower(_), Broke { .. } | StillBroken) => Absent,
            (Broke { .. }, Slower(_) | NoWorse(_) | Unclear(Some(_)) | Works) => NoWorse(0.0),
            // The good end lacks the case too.
            (Broke { new: true }, Absent) => NoWorse(0.0),
            (_, reading) => reading,
        };
        if reading == Absent {
            self.unusable.insert(span.head);
        }
        self.readings.entry(span).or_insert(reading);
    }

    pub fn follow(&self, unbuildable: &BTreeSet<usize>) -> Progress {
        let mut walk = Walk { bisection: self, unbuildable, progress: Progress::default() };
        walk.narrow(self.ends, self.symptom.slowdown());
        walk.progress
    }
}

struct Walk<'a> {
    bisection: &'a CaseBisection,
    unbuildable: &'a BTreeSet<usize>,
    progress: Progress,
}

impl Walk<'_> {
    /// Searches a span that is known or taken to be worse by `slowdown`.
    fn narrow(&mut self, span: Span, slowdown: f64) {
        let (suspects, wanted) = (self.progress.suspects.len(), self.progress.wanted.len());
        let middle = self.middle(span);
        if let Some(middle) = middle {
            self.search_halves(span.split(middle), slowdown);
        }
        if self.progress.suspects.len() > suspects {
            return;
        }
        let reading = if self.progress.wanted.len() > wanted { None } else { self.read(span) };
        match reading {
            None => self.suspect(span, Limit::Unfinished, slowdown),
            Some(reading) if reading.is_worse() => {
                let limit = match middle {
                    _ if span.commits() == 1 => Limit::OneCommit,
                    None => Limit::Unmeasurable,
                    Some(_) => Limit::Diffuse,
                };
                self.suspect(span, limit, reading.slowdown());
            }
            Some(_) => {}
        }
    }

    fn search_halves(&mut self, [first, second]: [Span; 2], slowdown: f64) {
        let is_large = |part: f64| part > 0.0 && part >= slowdown * LARGE_PART;
        let is_suspicious = |reading: Reading| match reading {
            Reading::Unclear(Some(seeming)) => is_large(seeming),
            reading => reading.is_worse(),
        };
        let suspects = self.progress.suspects.len();
        let Some(reading) = self.read(first) else { return };
        let rest = slowdown - reading.slowdown();
        if let Reading::NoWorse(_) = reading {
            return self.narrow(second, rest);
        }
        if is_suspicious(reading) {
            self.narrow(first, reading.slowdown());
        }
        let found = self.progress.suspects.len() > suspects;
        // The first half is slower than the whole: its step may be undone, and not the one sought.
        if found && rest <= FASTER {
            return self.look_into(second);
        }
        if found && rest < UNEXPLAINED {
            return;
        }
        match self.read(second) {
            Some(reading) if is_suspicious(reading) => self.narrow(second, reading.slowdown()),
            None if found && is_large(rest) => self.suspect(second, Limit::Unfinished, rest),
            _ => {}
        }
    }

    /// Searches a span that may have changed either way.
    fn look_into(&mut self, span: Span) {
        match self.read(span) {
            Some(Reading::Slower(by)) => self.narrow(span, by),
            Some(Reading::NoWorse(by)) if by <= FASTER => self.look_behind(span, by),
            _ => {}
        }
    }

    /// Narrows a speed-up, which parts it from any slowdown in the same span.
    fn look_behind(&mut self, span: Span, change: f64) {
        let Some([first, second]) = self.middle(span).map(|middle| span.split(middle)) else {
            return;
        };
        match self.read(first) {
            None => {}
            Some(Reading::NoWorse(by)) if by > FASTER => self.look_behind(second, change - by),
            Some(reading) => {
                self.look_into(first);
                if (change - reading.slowdown()).abs() >= UNEXPLAINED {
                    self.look_into(second);
                }
            }
        }
    }

    fn middle(&self, span: Span) -> Option<usize> {
        span.inside()
            .find(|at| !self.unbuildable.contains(at) && !self.bisection.unusable.contains(at))
    }

    /// `None`, and a wish for the comparison, if it has not been made.
    fn read(&mut self, span: Span) -> Option<Reading> {
        let reading = self.bisection.readings.get(&span).copied();
        self.progress.wanted.extend(reading.is_none().then_some(span));
        reading
    }

    fn suspect(&mut self, span: Span, limit: Limit, slowdown: f64) {
        let slowdown = matches!(self.bisection.symptom, Reading::Slower(_)).then_some(slowdown);
        self.progress.suspects.push(Suspect { span, limit, slowdown });
    }
}
