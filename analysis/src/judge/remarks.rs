//! What else a reader should know of a case, whatever its verdict.

use std::collections::BTreeSet;

use primfleet_model::{Status, format::count};

use super::{
    Case, SideResults,
    reason::{brief, status},
};
use crate::{
    VerdictRow,
    model::{Measurement, Pairing},
};

/// Why a change that did not pass the sign-flip test may be the node's doing.
pub(super) fn disturbance(case: &Case) -> Option<String> {
    let (base, head) = (case.base.time()?, case.head.time()?);
    let seems = if head > base { "seems slower" } else { "seems faster" };
    let drivers = |side: &SideResults| -> BTreeSet<String> {
        let named = side.counted().map(|m| brief(&m.invocation.driver));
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
    let rounds = |side: &SideResults| {
        rounds_where(side.counted(), |m| m.invocation.sensors.throttled == Some(true))
    };
    let (base, head) = (rounds(&case.base), rounds(&case.head));
    let both = base.intersection(&head).count();
    Throttled { only_base: base.len() - both, only_head: head.len() - both, both }
}

pub(super) fn of(case: &Case, row: &VerdictRow, pairing: Pairing) -> Vec<String> {
    let Throttled { only_base, only_head, both } = throttled(case);
    let conditions = [
        ("only head was throttled", only_head),
        ("only base was throttled", only_base),
        ("both sides were throttled", both),
        ("the device was shared", rounds_where(case.counted(), is_shared).len()),
    ];
    let mut remarks = Vec::from_iter(failures(case, row));
    for (what, rounds) in conditions.into_iter().filter(|(_, rounds)| *rounds > 0) {
        remarks.push(format!("{what} in {}", count(rounds, "round")));
    }

    let alone = (case.base.times.len() + case.head.times.len()) - 2 * case.pairs.len();
    if pairing == Pairing::Files && !case.pairs.is_empty() && alone > 0 {
        remarks.push(format!("the test leaves out {} with no partner", count(alone, "invocation")));
    }

    if let Some(old) = &case.planned.renamed_from {
        remarks.push(format!("base calls it `{}`", brief(old)));
    }
    let set_aside = case.base.all.iter().chain(&case.head.all).copied();
    let redone =
        rounds_where(set_aside, |m| m.discarded.is_some() && m.result.status == Status::Ok);
    if !redone.is_empty() {
        remarks.push(format!("{} done again", count(redone.len(), "round")));
    }
    remarks
}

/// How often each side failed, unless the verdict already says that it always does.
fn failures(case: &Case, row: &VerdictRow) -> Option<String> {
    let (base, head) = (&case.base, &case.head);
    let is_intermittent = |side: &SideResults| side.failures > 0 && !side.times.is_empty();
    if !row.is_flaky() && !is_intermittent(base) && !is_intermittent(head) {
        return None;
    }
    let times = |failures: u32| match failures {
        0 => "never".to_owned(),
        1 => "once".to_owned(),
        _ => format!("{failures} times"),
    };
    let mut remark = format!(
        "in {} it failed {} at head and {} at base",
        count(case.rounds.rounds.len(), "round"),
        times(head.failures),
        times(base.failures)
    );
    if let Some(example) = head.failure().or(base.failure())
        && row.is_flaky()
    {
        remark += &format!(" ({})", status(example, ""));
    }
    Some(remark)
}
