//! What the page's script is given.

use std::collections::{BTreeMap, HashMap};

use primfleet_model::{Side, Status, Verdict, format::threshold, rule::COVERAGE};
use serde::Serialize;

use crate::{
    page::rounded,
    report::{
        architectures::{Architectures, Speed},
        reproduce,
        view::{Row, View},
    },
};

#[derive(Serialize)]
pub struct Data<'a> {
    /// Of the intervals.
    coverage: String,
    /// The verdicts, most urgent first.
    urgency: [Verdict; 9],
    /// Texts that recur. The first is empty.
    texts: Vec<&'a str>,
    /// Each platform's label, and its command up to the filter.
    platforms: Vec<(&'a str, Option<String>)>,
    /// Each case's id, its family's number, and its command from the filter on.
    cases: Vec<(&'a str, usize, String)>,
    rows: Vec<RowData>,
    /// The titles and rows of the groups, then of the omissions.
    groups: Vec<(&'a str, Vec<usize>)>,
    summaries: Vec<(&'a str, &'a str, Vec<SpeedData>)>,
}

#[derive(Serialize)]
struct RowData {
    case: usize,
    platform: usize,
    verdict: &'static str,
    fails: bool,
    reason: usize,
    /// With its interval.
    change: [Option<f64>; 3],
    resolution: f64,
    base: Option<f64>,
    counted: u32,
    /// At base and at head.
    paths: [usize; 2],
    speed: SpeedData,
    unusual: Option<f64>,
    rounds: Vec<Round>,
}

/// Time, bytes and items per second, and share of the copy bandwidth.
type SpeedData = [Option<f64>; 4];

/// One attempt at a round. Texts are numbered, as in [`Data::texts`].
#[derive(Clone, Default, Serialize)]
#[serde(into = "RoundArray")]
struct Round {
    number: u32,
    base_ns: Option<f64>,
    head_ns: Option<f64>,
    device: usize,
    head_first: bool,
    /// Why it was discarded, and what went wrong.
    discarded: usize,
    fault: usize,
}

/// A page has tens of thousands of rounds, so each is an array without names.
type RoundArray = (u32, Option<f64>, Option<f64>, usize, u8, usize, usize);

impl From<Round> for RoundArray {
    fn from(round: Round) -> RoundArray {
        let Round { number, base_ns, head_ns, device, head_first, discarded, fault } = round;
        (number, base_ns, head_ns, device, head_first.into(), discarded, fault)
    }
}

struct Texts<'a>(HashMap<&'a str, usize>);

impl<'a> Texts<'a> {
    fn number(&mut self, text: &'a str) -> usize {
        let next = self.0.len();
        *self.0.entry(text).or_insert(next)
    }
}

impl<'a> Data<'a> {
    pub fn of(view: &'a View, compared: &'a Architectures) -> Data<'a> {
        let mut cases = BTreeMap::new();
        for (family, rows) in view.families.values().enumerate() {
            cases.extend(rows.iter().map(|&row| (view.rows[row].id(), family)));
        }
        let ids: Vec<&str> = cases.keys().copied().collect();
        let unusual: HashMap<usize, f64> = compared.unusual.iter().copied().collect();
        let mut texts = Texts(HashMap::from([("", 0)]));
        let rows = view.rows.iter().enumerate().map(|(index, row)| RowData {
            case: ids.partition_point(|id| *id < row.id()),
            platform: row.case.platform,
            verdict: row.verdict.verdict.name(),
            fails: row.verdict.fails_run,
            reason: texts.number(&row.verdict.reason),
            change: [row.verdict.change, row.verdict.change_low, row.verdict.change_high]
                .map(|each| each.map(rounded)),
            resolution: row.case.policy.resolution,
            base: row.verdict.base_ns.map(rounded),
            counted: row.verdict.rounds,
            paths: [Side::Base, Side::Head].map(|side| texts.number(row.path(side))),
            speed: speed(&compared.speeds[index]),
            unusual: unusual.get(&index).copied().map(rounded),
            rounds: rounds(row, &mut texts),
        });
        let rows = rows.collect();
        let mut texts: Vec<_> = texts.0.into_iter().collect();
        texts.sort_by_key(|&(_, number)| number);

        let platforms = view.platforms.iter().enumerate();
        let groups = view.groups.iter().map(|group| (group.title.as_str(), group.rows.clone()));
        let summaries = compared.summaries.iter();
        Data {
            coverage: threshold(COVERAGE),
            urgency: Verdict::ALL,
            texts: texts.into_iter().map(|(text, _)| text).collect(),
            platforms: platforms
                .map(|(at, label)| (&**label, reproduce::up_to_filter(view, [at].into_iter())))
                .collect(),
            cases: cases
                .into_iter()
                .map(|(id, family)| {
                    (id, family, reproduce::from_filter(view, &reproduce::exactly(id)))
                })
                .collect(),
            rows,
            groups: groups
                .chain(view.omissions().into_iter().map(|each| (each.reason, each.rows)))
                .collect(),
            summaries: summaries
                .map(|each| (&*each.family, &*each.types, each.speeds.iter().map(speed).collect()))
                .collect(),
        }
    }
}

fn speed(speed: &Speed) -> SpeedData {
    [speed.time_ns, speed.bytes_per_second, speed.items_per_second, speed.share]
        .map(|each| each.map(rounded))
}

/// A round that was done again appears once for each attempt.
fn rounds<'a>(row: &Row<'a>, texts: &mut Texts<'a>) -> Vec<Round> {
    let mut attempts = HashMap::<_, usize>::new();
    let mut rounds = BTreeMap::<_, Round>::new();
    for each in &row.measurements {
        let counts = each.discarded.is_none();
        let attempt = attempts.entry((each.round, counts, each.side)).or_default();
        let round = rounds.entry((each.round, counts, *attempt)).or_default();
        *attempt += 1;
        round.number = each.round;
        *(if each.side == Side::Head { &mut round.head_ns } else { &mut round.base_ns }) =
            each.time_ns().map(rounded);
        round.device = texts.number(&each.invocation.device);
        round.head_first |= each.side == Side::Head && each.invocation.first;
        round.discarded = texts.number(each.discarded.as_deref().unwrap_or(""));
        if each.result.status != Status::Ok {
            let message = each.result.message.as_str();
            round.fault =
                texts.number(if message.is_empty() { each.result.status.name() } else { message });
        }
    }
    let mut rounds = Vec::from_iter(rounds.into_values());
    rounds.shrink_to_fit();
    rounds
}
