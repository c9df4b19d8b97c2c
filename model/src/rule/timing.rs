//! When a case's times have had enough rounds, and what they say.

use super::{
    FALSE_ALARMS, FIRST_LOOK, Pair,
    budget::{self, Budget},
    estimate::{Estimate, Look},
};
use crate::{Policy, Verdict, stats::median};

/// Where a policy sets no cap: the most rounds for a case in doubt, and for a suspect.
const DOUBT_CAP: u32 = 30;
pub(super) const SUSPECT_CAP: u32 = 100;
/// With time to spare, such a case goes on as far as this look.
pub const LAST_OPTIONAL_LOOK: u32 = 505;
/// Standard errors from zero that make a suspect, and that keep one going past [`DOUBT_CAP`].
const SUSPECT_ERRORS: f64 = 2.0;
const STRONG_SUSPECT_ERRORS: f64 = 2.5;
/// About how many standard errors a change must measure to be significant over a whole run.
const DETECTABLE_ERRORS: f64 = 4.0;

/// A case's rounds so far, in round order.
#[derive(Clone, Copy, Debug)]
pub struct Evidence<'a> {
    pub policy: Policy,
    pub rounds: &'a [Pair],
}

/// What the rule makes of a case's times.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timing {
    /// `Regressed`, `Improved`, `Unchanged` or `Inconclusive`.
    pub verdict: Verdict,
    pub change: Option<f64>,
    /// Absent with too few rounds.
    pub interval: Option<(f64, f64)>,
    pub basis: Basis,
    /// Whether the case seems to have changed, significantly or not.
    pub suspect: bool,
    /// Whether the rule wants no more rounds.
    pub finished: bool,
    /// About how many rounds in all would decide the case, if more rounds can.
    pub rounds_to_settle: Option<u32>,
}

/// How many rounds a case should have in all before its next look.
#[derive(Clone, Copy, Debug)]
pub(super) struct Wanted {
    pub rounds: u32,
    /// At least as many: what it should have if there is time to spare.
    pub with_time_to_spare: u32,
}

impl Wanted {
    pub fn exactly(rounds: u32) -> Wanted {
        Wanted { rounds, with_time_to_spare: rounds }
    }
}

/// What a change's significance rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// The sign-flip test: only that each round's order was drawn at random.
    SignFlip,
    /// That the noise is roughly normal.
    Student,
    /// That processes differ by no more than [`ALLOWANCE`](super::fixed::ALLOWANCE).
    Allowance,
}

/// For the timed cases of one platform: how many rounds each should have in all before the next
/// look. Equal to `rounds.len()` when the case is finished.
///
/// This is [`assess`](super::assess) for cases that never fail.
pub fn wanted_rounds(cases: &[Evidence], share: f64) -> Vec<u32> {
    assess(cases, share).map(|(_, wanted)| wanted.rounds).collect()
}

/// What the rounds that [`wanted_rounds`] asked for say, whether or not all of them are in.
pub fn decide(cases: &[Evidence], share: f64) -> Vec<Timing> {
    assess(cases, share).map(|(timing, _)| timing).collect()
}

pub(super) fn assess(cases: &[Evidence], share: f64) -> impl Iterator<Item = (Timing, Wanted)> {
    let budgets = budget::split(cases, FALSE_ALARMS * share);
    cases.iter().zip(budgets).map(|(case, budget)| assess_case(case, &budget))
}

fn assess_case(case: &Evidence, budget: &Budget) -> (Timing, Wanted) {
    let Evidence { policy, rounds } = *case;
    let done = rounds.len() as u32;
    let estimate = Estimate::of_rounds(rounds);
    let first_look = FIRST_LOOK.min(budget.cap);
    let Some(estimate) = estimate.filter(|_| done >= first_look) else {
        let change =
            (!rounds.is_empty()).then(|| median(rounds.iter().map(Pair::log_ratio)).exp_m1());
        let timing = Timing { finished: done >= first_look, ..Timing::open(change) };
        return (timing, Wanted::exactly(first_look.max(done)));
    };

    let ratios: Vec<f64> = rounds.iter().map(Pair::log_ratio).collect();
    let toward_change: Vec<f64> = ratios.iter().map(|d| d * estimate.centre.signum()).collect();
    let basis = if budget.sign_flips_can_decide() { Basis::SignFlip } else { Basis::Student };
    let significant = || match basis {
        Basis::SignFlip => budget.is_significant(&toward_change),
        _ => done >= budget.cap && estimate.tail_beyond(0.0) <= budget.level,
    };
    let look = if done <= DOUBT_CAP { Look::Early } else { Look::Late };
    let mut timing = Timing::of(&estimate, look, policy, basis, significant);

    let doubt_cap = policy.max_rounds.map_or(DOUBT_CAP, |_| budget.cap);
    let errors = if done < doubt_cap { SUSPECT_ERRORS } else { STRONG_SUSPECT_ERRORS };
    let worth_confirming = timing.suspect && estimate.centre.abs() > errors * estimate.error;
    let next_look = budget::next_look(done).min(budget.cap);
    let wanted = match timing.verdict {
        Verdict::Regressed | Verdict::Improved => done,
        _ if done >= budget.cap => done,
        _ if worth_confirming => {
            let clear = estimate.centre.abs() > estimate.half_width(look);
            let sweeping = clear && done < budget.sweep && toward_change.iter().all(|&d| d > 0.0);
            if sweeping { budget.sweep.min(budget.cap) } else { next_look }
        }
        Verdict::Unchanged => done,
        _ if done >= doubt_cap || is_futile(&estimate, policy, doubt_cap) => done,
        _ => next_look,
    };
    timing.finished = wanted == done;
    let in_doubt = match timing.verdict {
        Verdict::Regressed | Verdict::Improved => false,
        Verdict::Unchanged => worth_confirming,
        _ => worth_confirming || !is_too_noisy(&estimate, policy),
    };
    let may_go_on = timing.finished && in_doubt && budget.is_open_ended;
    let further = if may_go_on { budget::next_look(done).min(LAST_OPTIONAL_LOOK) } else { 0 };
    (timing, Wanted { rounds: wanted, with_time_to_spare: wanted.max(further) })
}

/// Whether even the last optional look could not rule out the resolution. The factor allows for the
/// error in an estimate of the noise from few rounds.
fn is_too_noisy(estimate: &Estimate, policy: Policy) -> bool {
    estimate.projected_to(LAST_OPTIONAL_LOOK).half_width(Look::Late) > 2.0 * policy.resolution
}

/// Whether rounds up to the cap are likely to show neither a slowdown nor that nothing changed.
fn is_futile(estimate: &Estimate, policy: Policy, cap: u32) -> bool {
    let at_cap = estimate.projected_to(cap);
    let worth_finding = policy.resolution.ln_1p().max(DETECTABLE_ERRORS * at_cap.error);
    let slowdown_unlikely = estimate.centre + SUSPECT_ERRORS * estimate.error < worth_finding;
    slowdown_unlikely && !rules_out(at_cap.interval(Look::Early), policy)
}

fn rules_out((low, high): (f64, f64), policy: Policy) -> bool {
    -policy.resolution < low && high < policy.resolution
}

impl Timing {
    /// What can be said with too few rounds to estimate the noise.
    pub(super) fn open(change: Option<f64>) -> Timing {
        Timing {
            verdict: Verdict::Inconclusive,
            change,
            interval: None,
            basis: Basis::SignFlip,
            suspect: false,
            finished: true,
            rounds_to_settle: None,
        }
    }

    pub(super) fn of(
        estimate: &Estimate,
        look: Look,
        policy: Policy,
        basis: Basis,
        significant: impl FnOnce() -> bool,
    ) -> Timing {
        let (change, interval) = (estimate.centre.exp_m1(), estimate.interval(look));
        let suspect =
            matters(change, policy) && estimate.centre.abs() > SUSPECT_ERRORS * estimate.error;
        // The width that an interval must shrink to, and how wide one of the needed level is now.
        let (room, width) = if suspect || change.abs() >= policy.resolution {
            (estimate.centre.abs(), (DETECTABLE_ERRORS + 1.0) * estimate.error)
        } else {
            (policy.resolution - change.abs(), (SUSPECT_ERRORS + 1.0) * estimate.error)
        };
        let rounds_to_settle = (f64::from(estimate.count) * (width / room).powi(2)).ceil();
        Timing {
            verdict: verdict(change, interval, policy, significant),
            change: Some(change),
            interval: Some(interval),
            basis,
            suspect,
            finished: true,
            rounds_to_settle: (rounds_to_settle <= 1000.0)
                .then(|| (rounds_to_settle as u32).max(2 * estimate.count)),
        }
    }
}

fn matters(change: f64, policy: Policy) -> bool {
    change != 0.0 && change.abs() >= policy.smallest_effect
}

pub(super) fn verdict(
    change: f64,
    interval: (f64, f64),
    policy: Policy,
    significant: impl FnOnce() -> bool,
) -> Verdict {
    if matters(change, policy) && significant() {
        if change > 0.0 { Verdict::Regressed } else { Verdict::Improved }
    } else if rules_out(interval, policy) {
        Verdict::Unchanged
    } else {
        Verdict::Inconclusive
    }
}
