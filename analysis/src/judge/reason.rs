//! The words that go with a verdict.

use std::collections::BTreeSet;

use primfleet_model::{
    Status,
    format::{count, percent, shortened, threshold},
    rule::{Basis, Health, LAST_OPTIONAL_LOOK, Timing, fixed},
};

use super::{Case, SideResults};
use crate::{
    Verdict,
    model::{Measurement, Pairing, Policy, RunInfo},
};

/// A message's full text is in the results.
const MESSAGE_CHARS: usize = 300;

/// The verdict and reason of a case, unless its times are compared.
pub(super) fn of_health(case: &Case, health: Health, info: &RunInfo) -> (Verdict, String) {
    let (base, head) = (&case.base, &case.head);
    let told = |measurement: Option<&Measurement>, context: &str| {
        measurement.map(|measurement| status(measurement, context)).unwrap_or_default()
    };
    let skip =
        |side: &SideResults, context: &str| told(side.first_with(Status::Unsupported), context);
    let platform = info.platforms.get(case.planned.platform).filter(|it| it.untimed);
    if let Some(untimed) = platform.filter(|_| health != Health::Removed) {
        return (
            Verdict::Unsupported,
            format!("not timed: only a builder offers {}", untimed.platform.arch),
        );
    }
    match health {
        Health::Removed => (Verdict::Removed, "only base has this case".into()),
        Health::Broke if case.planned.in_base => (Verdict::Broken, told(head.failure(), "")),
        Health::Broke => (Verdict::Broken, told(head.failure(), " (base does not have this case)")),
        Health::BrokenOnBothSides => {
            (Verdict::Broken, told(head.failure(), " (broken at base too)"))
        }
        Health::SkippedAtHead => (Verdict::Unsupported, skip(head, " (base runs it)")),
        Health::Skipped => (Verdict::Unsupported, skip(head, "")),
        Health::Fixed => (Verdict::Fixed, told(base.failure(), "")),
        Health::New if case.planned.in_base => (Verdict::New, skip(base, "")),
        Health::New if info.base_commit.is_empty() && info.pairing == Pairing::Adaptive => {
            (Verdict::New, "there is no base to compare with".into())
        }
        Health::New => (Verdict::New, "only head has this case".into()),
        Health::Unconfirmed => {
            let seen = head.failure().or(head.first_with(Status::Unsupported));
            let context = " (the run ended before that was confirmed)";
            (Verdict::Inconclusive, told(seen, context))
        }
        Health::Works if case.planned.same_code => (
            Verdict::Unchanged,
            "not measured: both sides run the same code on the same input".into(),
        ),
        Health::Works => (
            Verdict::Inconclusive,
            no_times(case).or_else(|| incomparable(case)).unwrap_or_default(),
        ),
    }
}

/// `crashed at head: signal 11`.
pub(super) fn status(measurement: &Measurement, context: &str) -> String {
    let what = match measurement.result.status {
        Status::Wrong => "wrong output",
        Status::Unspecified => "no status",
        Status::Ok => "no positive, finite time",
        status => status.name(),
    };
    let message = brief(&measurement.result.message);
    let colon = if message.is_empty() { "" } else { ": " };
    format!("{what} at {}{context}{colon}{message}", measurement.side.name())
}

pub(super) fn brief(message: &str) -> String {
    shortened(message, MESSAGE_CHARS)
}

pub(super) fn no_times(case: &Case) -> Option<String> {
    let sides = [("head", &case.head), ("base", &case.base)];
    let (name, _) = sides.into_iter().find(|(_, side)| side.times.is_empty())?;
    Some(match case.counted().count() {
        0 => "not measured: run it again".into(),
        _ => format!("not measured at {name}: run it again"),
    })
}

fn incomparable(case: &Case) -> Option<String> {
    let method = |m: &Measurement| match m.result.method.as_str() {
        "" => Some("unstated".into()),
        method => Some(format!("`{}`", brief(method))),
    };
    let size = |m: &Measurement| (m.result.size > 0).then(|| format!("{} bytes", m.result.size));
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
    let values = |side: &SideResults| -> BTreeSet<String> {
        side.counted().filter(|m| m.result.status == Status::Ok).filter_map(&value).collect()
    };
    let (base, head) = (values(&case.base), values(&case.head));
    let list = |values: &BTreeSet<String>| match values.len() {
        0 => "unstated".into(),
        _ => Vec::from_iter(values.iter().map(String::as_str)).join(" and "),
    };
    (base.union(&head).count() > 1)
        .then(|| format!("{} at base, {} at head", list(&base), list(&head)))
}

pub(super) fn timed(timing: &Timing, case: &Case, info: &RunInfo, rounds: u32) -> String {
    let (policy, pairing) = (case.planned.policy, info.pairing);
    let paired =
        pairing == Pairing::Adaptive || pairing == Pairing::Files && !case.pairs.is_empty();
    let evidence = match pairing {
        _ if !paired => {
            format!(
                "{} and {} at head",
                count(case.base.times.len(), "base invocation"),
                case.head.times.len()
            )
        }
        Pairing::Files if rounds == 1 => "one file a side".into(),
        _ => count(rounds as usize, "round"),
    };
    let (Some(change), Some((low, high))) = (timing.change, timing.interval) else {
        let advice = if timing.finished { "raise max_rounds" } else { "run it again" };
        return format!("only {evidence}, too few to tell a change from noise: {advice}");
    };
    let size =
        format!("{:.1}% {}", 100.0 * change.abs(), if change > 0.0 { "slower" } else { "faster" });
    let resolution = threshold(policy.resolution);
    let mut reason = match timing.verdict {
        Verdict::Regressed | Verdict::Improved => format!("{size} in {evidence}"),
        Verdict::Unchanged if timing.suspect => {
            format!("a change of {resolution} is ruled out by {evidence}, though it may be {size}")
        }
        Verdict::Unchanged => format!("a change of {resolution} is ruled out by {evidence}"),
        _ if (policy.resolution..policy.smallest_effect).contains(&change.abs()) => format!(
            "seems {size} in {evidence}, which is past the resolution but under the smallest effect: \
             a lower smallest_effect, or a higher resolution, would settle it"
        ),
        _ => {
            let doubt = if timing.suspect {
                format!("seems {size} in {evidence}, which is not significant over the whole run")
            } else if high < policy.resolution {
                format!(
                    "a slowdown of {resolution} is ruled out by {evidence}, but not such a speed-up"
                )
            } else {
                format!("anything from {} to {} fits {evidence}", percent(low), percent(high))
            };
            format!("{doubt}: {}", advice(timing, info, policy, paired, low.abs().max(high)))
        }
    };
    if timing.basis == Basis::Allowance {
        reason += &format!(
            "; the noise between processes is unknown, so an allowance of {} beyond the samples' spread stands in for it",
            threshold(fixed::ALLOWANCE)
        );
    } else if !paired {
        reason += &format!(
            "; a change must exceed an allowance of {} for drift",
            threshold(fixed::DRIFT)
        );
    } else if timing.basis == Basis::Student && pairing == Pairing::Adaptive && timing.suspect {
        reason += "; judged by Student's t, as max_rounds is too low for the exact test";
    }
    if !paired {
        reason += "; the sides were not paired";
    }
    reason
}

fn advice(timing: &Timing, info: &RunInfo, policy: Policy, paired: bool, reach: f64) -> String {
    let more = |rounds: u32| match policy.max_rounds {
        None if rounds <= LAST_OPTIONAL_LOOK => format!("a --budget for about {rounds} rounds"),
        _ => format!("max_rounds of about {rounds}"),
    };
    let coarser = format!("a resolution of {}", threshold((reach * 100.0).floor() / 100.0 + 0.01));
    match (info.pairing, timing.rounds_to_settle) {
        _ if !paired => "submit the two commits as one run to settle it".into(),
        _ if !timing.finished && info.is_cut_short() => {
            "the run ended first, so run it again".into()
        }
        _ if timing.basis == Basis::Allowance => {
            "give five or more files a side to settle it".into()
        }
        (Pairing::Files, Some(rounds)) => format!("about {rounds} files a side would settle it"),
        (_, Some(rounds)) if timing.suspect => {
            format!("a run of this case alone, or {}, would settle it", more(rounds))
        }
        (_, Some(rounds)) => format!("{}, or {coarser}, would settle it", more(rounds)),
        (_, None) => format!("steadier timing, or {coarser}, would settle it"),
    }
}
