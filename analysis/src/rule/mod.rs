//! The rule: when a case has had enough rounds, and what they say. It sees only numbers.
//! `docs/method.md` gives the argument.

mod budget;
mod coin;
pub(crate) mod estimate;
pub(crate) mod fixed;

use budget::Budget;
pub use estimate::invocation_time;
use estimate::{Estimate, Look};

use crate::{Verdict, model::Policy};

/// The most that a run of unchanged code risks any `regressed`, and likewise any `improved`.
pub const FALSE_ALARMS: f64 = 0.008;
/// The least chance that an interval holds the true change, whenever its rounds stopped.
pub const COVERAGE: f64 = 0.90;

/// Rounds after which a case is first looked at.
const FIRST_LOOK: u32 = 5;
/// Where a policy sets no cap: the most rounds for a case in doubt, and for a suspect.
const DOUBT_CAP: u32 = 30;
const SUSPECT_CAP: u32 = 100;
/// Standard errors from zero that make a suspect, and that keep one going past [`DOUBT_CAP`].
const SUSPECT_ERRORS: f64 = 2.0;
const STRONG_SUSPECT_ERRORS: f64 = 2.5;
/// About how many standard errors a change must measure to be significant over a whole run.
const DETECTABLE_ERRORS: f64 = 4.0;

/// The two invocation times of a round, each positive and finite.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pair {
    pub base_ns: f64,
    pub head_ns: f64,
}

impl Pair {
    fn log_ratio(&self) -> f64 {
        // A difference of logarithms, so that swapping the sides changes the sign and nothing else.
        self.head_ns.ln() - self.base_ns.ln()
    }
}

/// A case's rounds so far, in round order.
#[derive(Clone, Copy, Debug)]
pub struct Evidence<'a> {
    pub policy: Policy,
    pub rounds: &'a [Pair],
}

/// What the rule makes of a case's times.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Finding {
    /// `Regressed`, `Improved`, `Unchanged` or `Inconclusive`.
    pub verdict: Verdict,
    pub change: Option<f64>,
    /// Absent with too few rounds.
    pub interval: Option<(f64, f64)>,
    pub(crate) basis: Basis,
    /// Whether the case seems to have changed, significantly or not.
    pub(crate) suspect: bool,
    /// Whether the rule wants no more rounds.
    pub(crate) finished: bool,
    /// About how many rounds in all would decide the case, if more rounds can.
    pub(crate) rounds_to_settle: Option<u32>,
}

/// What a finding's significance rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Basis {
    /// Only that each round's order was drawn at random.
    Coin,
    /// That the noise is roughly normal.
    Student,
    /// That processes differ by no more than [`fixed::ALLOWANCE`].
    Allowance,
}

/// For the timed cases of one platform: how many rounds each should have in all before the next
/// look. Equal to `rounds.len()` when the case is finished.
///
/// Call it first with no rounds, then each time that all wanted rounds are in. `share` is the
/// platform's part of the run's false-alarm budget. The order within every round must be a fresh,
/// fair coin flip, which the cases of a shard may share.
pub fn wanted_rounds(cases: &[Evidence], share: f64) -> Vec<u32> {
    assess(cases, share).map(|(_, wanted)| wanted).collect()
}

/// What the rounds that [`wanted_rounds`] asked for say, whether or not all of them are in.
pub fn decide(cases: &[Evidence], share: f64) -> Vec<Finding> {
    assess(cases, share).map(|(finding, _)| finding).collect()
}

fn assess(cases: &[Evidence], share: f64) -> impl Iterator<Item = (Finding, u32)> {
    let budgets = budget::split(cases, FALSE_ALARMS * share);
    cases.iter().zip(budgets).map(|(case, budget)| assess_case(case, &budget))
}

fn assess_case(case: &Evidence, budget: &Budget) -> (Finding, u32) {
    let Evidence { policy, rounds } = *case;
    let done = rounds.len() as u32;
    let estimate = Estimate::of_rounds(rounds);
    let first_look = FIRST_LOOK.min(budget.cap);
    let Some(estimate) = estimate.filter(|_| done >= first_look) else {
        let change = (!rounds.is_empty())
            .then(|| estimate::median(rounds.iter().map(Pair::log_ratio)).exp_m1());
        let finding = Finding { finished: done >= first_look, ..Finding::open(change) };
        return (finding, first_look.max(done));
    };

    let ratios: Vec<f64> = rounds.iter().map(Pair::log_ratio).collect();
    let toward_change: Vec<f64> = ratios.iter().map(|d| d * estimate.centre.signum()).collect();
    let basis = if budget.coin_can_decide() { Basis::Coin } else { Basis::Student };
    let significant = || match basis {
        Basis::Coin => budget.is_beaten_by(&toward_change),
        _ => done >= budget.cap && estimate.tail_beyond(0.0) <= budget.level,
    };
    let look = if done <= DOUBT_CAP { Look::Early } else { Look::Late };
    let mut finding = Finding::of(&estimate, look, policy, basis, significant);

    let doubt_cap = policy.max_rounds.map_or(DOUBT_CAP, |_| budget.cap);
    let errors = if done < doubt_cap { SUSPECT_ERRORS } else { STRONG_SUSPECT_ERRORS };
    let worth_confirming = finding.suspect && estimate.centre.abs() > errors * estimate.error;
    let next_look = budget::next_look(done).min(budget.cap);
    let wanted = match finding.verdict {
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
    finding.finished = wanted == done;
    (finding, wanted)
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

impl Finding {
    /// The finding of too few rounds to estimate the noise.
    fn open(change: Option<f64>) -> Finding {
        Finding {
            verdict: Verdict::Inconclusive,
            change,
            interval: None,
            basis: Basis::Coin,
            suspect: false,
            finished: true,
            rounds_to_settle: None,
        }
    }

    fn of(
        estimate: &Estimate,
        look: Look,
        policy: Policy,
        basis: Basis,
        significant: impl FnOnce() -> bool,
    ) -> Finding {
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
        Finding {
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

fn verdict(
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
