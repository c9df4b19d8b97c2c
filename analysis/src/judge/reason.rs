//! The words that go with a verdict.

use std::collections::BTreeSet;

use primfleet_proto::{Side, Status};

use super::{Case, Invocations};
use crate::{
    Verdict,
    model::{Measurement, Pairing},
    rule::{Basis, Finding, fixed},
    text::{counted, one_line, percent, threshold},
};

/// A message's full text is in the results.
const MESSAGE_CHARS: usize = 300;

/// `crashed at head: signal 11`.
pub(super) fn status(measurement: &Measurement, context: &str) -> String {
    let what = match measurement.result.status() {
        Status::Wrong => "wrong output",
        Status::Unspecified => "no status",
        status => status.name(),
    };
    let message = brief(&measurement.result.message);
    let colon = if message.is_empty() { "" } else { ": " };
    format!("{what} at {}{context}{colon}{message}", side_name(measurement.side))
}

fn brief(message: &str) -> String {
    match message.char_indices().nth(MESSAGE_CHARS) {
        Some((end, _)) => format!("{}...", one_line(&message[..end])),
        None => one_line(message),
    }
}

fn side_name(side: Side) -> &'static str {
    if side == Side::Base { "base" } else { "head" }
}

pub(super) fn no_times(case: &Case) -> Option<String> {
    let sides = [("head", &case.head), ("base", &case.base)];
    let (name, side) = sides.into_iter().find(|(_, side)| side.times.is_empty())?;
    Some(match (side.all.len(), case.counted().count()) {
        (_, 0) => "not measured: run it again".into(),
        (0, _) => format!("not measured at {name}: run it again"),
        _ => format!("{name} ran but reported no positive, finite time: check the benchmark"),
    })
}

pub(super) fn incomparable(case: &Case) -> Option<String> {
    let method = |m: &Measurement| match m.result.method.as_str() {
        "" => Some("unstated".into()),
        method => Some(format!("`{}`", brief(method))),
    };
    let size = |m: &Measurement| (m.result.size > 0).then(|| format!("{} bytes", m.result.size));
    let first = &case.counted().next()?.result;
    if case.counted().all(|m| m.result.method == first.method && m.result.size == first.size) {
        return None;
    }
    let methods = difference(case, method).map(|sides| {
        format!(
            "the timing method differs ({sides}): compare with a base that is timed in the same way"
        )
    });
    methods.or_else(|| {
        Some(format!("the size differs ({}): measure both at one size", difference(case, size)?))
    })
}

/// `A at base, B at head`, if the timed invocations that state a value do not all state the same.
fn difference(case: &Case, value: impl Fn(&Measurement) -> Option<String>) -> Option<String> {
    let values = |side: &Invocations| -> BTreeSet<String> {
        side.all
            .iter()
            .filter(|m| m.result.status() == Status::Ok)
            .filter_map(|m| value(m))
            .collect()
    };
    let (base, head) = (values(&case.base), values(&case.head));
    let list = |values: &BTreeSet<String>| match values.len() {
        0 => "unstated".into(),
        _ => Vec::from_iter(values.iter().map(String::as_str)).join(" and "),
    };
    (base.union(&head).count() > 1)
        .then(|| format!("{} at base, {} at head", list(&base), list(&head)))
}

/// Why a change that no coin flips vouch for may be the node's doing.
pub(super) fn disturbance(case: &Case) -> Option<String> {
    let (base, head) = (case.base.time()?, case.head.time()?);
    let seems = if head > base { "seems slower" } else { "seems faster" };
    let drivers = |side: &Invocations| -> BTreeSet<String> {
        let named = side.all.iter().map(|m| brief(&m.invocation.driver));
        named.filter(|driver| !driver.is_empty()).collect()
    };
    let (base, head) = (drivers(&case.base), drivers(&case.head));
    if let (true, Some(base), Some(head)) = (base.is_disjoint(&head), base.first(), head.first()) {
        return Some(format!(
            "{seems}, but the sides were not paired and the driver changed from {base} to {head}: \
             submit the two commits as one run"
        ));
    }
    let disturbed = rounds_where(case.counted(), is_shared).len() + throttled(case).both > 0;
    disturbed.then(|| {
        format!("{seems}, but on a disturbed device: run it again, or with a higher max_rounds")
    })
}

pub(super) fn timed(finding: &Finding, case: &Case, pairing: Pairing, rounds: u32) -> String {
    let policy = case.planned.policy;
    let paired =
        pairing == Pairing::Adaptive || pairing == Pairing::Files && !case.pairs.is_empty();
    let evidence = match pairing {
        _ if !paired => {
            format!(
                "{} and {} at head",
                counted(case.base.times.len(), "base invocation"),
                case.head.times.len()
            )
        }
        Pairing::Files if rounds == 1 => "one file a side".into(),
        _ => counted(rounds as usize, "round"),
    };
    let (Some(change), Some((low, high))) = (finding.change, finding.interval) else {
        let advice = if finding.finished { "raise max_rounds" } else { "run it again" };
        return format!("only {evidence}, too few to tell a change from noise: {advice}");
    };
    let size =
        format!("{:.1}% {}", 100.0 * change.abs(), if change > 0.0 { "slower" } else { "faster" });
    let resolution = threshold(policy.resolution);
    let mut reason = match finding.verdict {
        Verdict::Regressed | Verdict::Improved => format!("{size} in {evidence}"),
        Verdict::Unchanged if finding.suspect => {
            format!("a change of {resolution} is ruled out by {evidence}, though it may be {size}")
        }
        Verdict::Unchanged => format!("a change of {resolution} is ruled out by {evidence}"),
        _ if (policy.resolution..policy.smallest_effect).contains(&change.abs()) => format!(
            "seems {size} in {evidence}, which is past the resolution but under the smallest effect: \
             a lower smallest_effect, or a higher resolution, would settle it"
        ),
        _ => {
            let doubt = if finding.suspect {
                format!("seems {size} in {evidence}, which is not significant over the whole run")
            } else if high < policy.resolution {
                format!(
                    "a slowdown of {resolution} is ruled out by {evidence}, but not such a speed-up"
                )
            } else {
                format!("anything from {} to {} fits {evidence}", percent(low), percent(high))
            };
            format!("{doubt}: {}", advice(finding, pairing, paired, low.abs().max(high)))
        }
    };
    if finding.basis == Basis::Allowance {
        reason += &format!(
            "; the noise between processes is unknown, so an allowance of {} beyond the samples' spread stands in for it",
            threshold(fixed::ALLOWANCE)
        );
    } else if !paired {
        reason += &format!(
            "; a change must exceed an allowance of {} for drift",
            threshold(fixed::DRIFT)
        );
    } else if finding.basis == Basis::Student && pairing == Pairing::Adaptive && finding.suspect {
        reason += "; judged by Student's t, as max_rounds is too low for the exact test";
    }
    if !paired {
        reason += "; the sides were not paired";
    }
    reason
}

fn advice(finding: &Finding, pairing: Pairing, paired: bool, reach: f64) -> String {
    let coarser = format!("a resolution of {}", threshold((reach * 100.0).floor() / 100.0 + 0.01));
    match (pairing, finding.rounds_to_settle) {
        _ if !paired => "submit the two commits as one run to settle it".into(),
        _ if !finding.finished => "the run ended first, so run it again".into(),
        _ if finding.basis == Basis::Allowance => {
            "give five or more files a side to settle it".into()
        }
        (Pairing::Files, Some(rounds)) => format!("about {rounds} files a side would settle it"),
        (_, Some(rounds)) if finding.suspect => {
            format!("a run of this case alone, or max_rounds of about {rounds}, would settle it")
        }
        (_, Some(rounds)) => format!("max_rounds of about {rounds}, or {coarser}, would settle it"),
        (_, None) => format!("steadier timing, or {coarser}, would settle it"),
    }
}

fn is_shared(measurement: &Measurement) -> bool {
    measurement.invocation.sensors.other_users.is_some_and(|users| users > 0)
}

fn rounds_where<'a>(
    measurements: impl IntoIterator<Item = &'a Measurement>,
    test: impl Fn(&Measurement) -> bool,
) -> BTreeSet<u32> {
    measurements.into_iter().filter(|m| test(m)).map(|m| m.round).collect()
}

/// Numbers of rounds.
struct Throttled {
    only_base: usize,
    only_head: usize,
    both: usize,
}

fn throttled(case: &Case) -> Throttled {
    let rounds = |side: &Invocations| {
        rounds_where(side.all.iter().copied(), |m| m.invocation.sensors.throttled == Some(true))
    };
    let (base, head) = (rounds(&case.base), rounds(&case.head));
    let both = base.intersection(&head).count();
    Throttled { only_base: base.len() - both, only_head: head.len() - both, both }
}

/// What else a reader should know, whatever the verdict.
pub(super) fn remarks(case: &Case, pairing: Pairing) -> Vec<String> {
    let Throttled { only_base, only_head, both } = throttled(case);
    let conditions = [
        ("only head was throttled", only_head),
        ("only base was throttled", only_base),
        ("both sides were throttled", both),
        ("the device was shared", rounds_where(case.counted(), is_shared).len()),
    ];
    let mut remarks: Vec<String> = (conditions.into_iter().filter(|(_, rounds)| *rounds > 0))
        .map(|(what, rounds)| format!("{what} in {}", counted(rounds, "round")))
        .collect();

    let alone = (case.base.times.len() + case.head.times.len()) - 2 * case.pairs.len();
    if pairing == Pairing::Files && !case.pairs.is_empty() && alone > 0 {
        remarks
            .push(format!("the test leaves out {} with no partner", counted(alone, "invocation")));
    }

    let passed_since = |m: &Measurement| {
        let side = if m.side == Side::Base { &case.base } else { &case.head };
        !side.all.is_empty() && side.failure().is_none()
    };
    if let Some(failure) =
        case.discarded.iter().find(|m| m.result.status().is_broken() && passed_since(m))
    {
        remarks.push(format!("a failure did not repeat ({})", status(failure, "")));
    }
    if !case.discarded.is_empty() {
        let redone = rounds_where(case.discarded.iter().copied(), |_| true).len();
        remarks.push(format!("{} done again", counted(redone, "round")));
    }
    remarks
}
