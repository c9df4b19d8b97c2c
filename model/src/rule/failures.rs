//! Compares the sides' failures, as the rest of the rule compares their times.
//!
//! If the sides are the same code, a round in which just one of them fails is as likely to blame base
//! as head, because the order is a coin flip. So those rounds get a sign test. It is sequential: its
//! statistic is an e-value, which by Ville's inequality may be looked at after any round.

use super::{Assessment, CaseRounds, FIRST_LOOK, Round, Tally};

/// The most rounds that failures can earn a case.
pub(super) const MOST_ROUNDS: u32 = 100;
/// A case with any failure gets at least this many.
const LEAST_ROUNDS: u32 = 10;
/// A case that only one side has is checked and timed, but there is nothing to compare.
const ONE_SIDED_ROUNDS: u32 = 3;
/// The part of the level that goes to each of the two tests across cases. The cases share the rest
/// evenly.
const ACROSS_CASES_PART: f64 = 0.1;
/// A failure may need the cases that shared its process. They run beside the case for this many
/// rounds for each one in which head alone failed.
const NEIGHBOUR_ROUNDS_PER_FAILURE: u32 = 10;
/// Wrong output fails the run even once, so base gets this many rounds in all to show it too.
const NEIGHBOUR_ROUNDS_IF_WRONG: u32 = 50;
/// The alternatives that the e-value mixes: the chance that a one-sided failure is head's, and the
/// alternative's weight.
const ALTERNATIVES: [(f64, f64); 3] = [(1.0, 0.5), (0.9, 0.3), (0.75, 0.2)];

/// What a case's failures, skips and presence say, before its times are compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    /// Both sides have a time, or may yet get one. Either may fail now and then.
    Works,
    /// Head fails where base does not, or significantly more often.
    Broke,
    BrokenOnBothSides,
    /// Head has only failed, but the run ended before that could be told from chance.
    Unconfirmed,
    /// Head skips a case that base runs.
    SkippedAtHead,
    /// Head skips it, and base has no time either.
    Skipped,
    Fixed,
    New,
    Removed,
}

pub(super) struct Comparison {
    /// Without their timings.
    pub cases: Vec<Assessment>,
    /// Whether any case had a one-sided failure to test.
    pub spent_budget: bool,
}

/// `level` is the chance, over all the cases, of blaming head for failures that base has as often.
pub(super) fn compare(cases: &[CaseRounds], level: f64) -> Comparison {
    let mut summaries: Vec<Summary> = cases.iter().map(Summary::of).collect();
    let case_level = case_level(&summaries, level);

    // Each crash or hang takes a process of its own, so many cases that always die at head, against
    // few that always die at base, are evidence together. That spares each the rounds of its own test.
    let count = |dies: fn(&Summary) -> bool| summaries.iter().filter(|it| dies(it)).count() as u32;
    let (at_head, at_base) =
        (count(Summary::always_dies_at_head), count(Summary::always_dies_at_base));
    let many_die = e_value(at_head, at_base) * level * ACROSS_CASES_PART >= 1.0;

    // Failures that are rare in each case may be common in the suite.
    let undecided = cases.iter().zip(&summaries).filter(|(_, it)| {
        it.base.is_timed() && it.head.is_timed() && !it.is_significant(case_level)
    });
    let (at_head, at_base) = rounds_with_more_failures(undecided.map(|(case, _)| case.rounds));
    let many_fail = e_value(at_head, at_base) * level * ACROSS_CASES_PART >= 1.0;
    for summary in summaries.iter_mut().filter(|it| it.fails_only_at_head()) {
        summary.lead = summary.lead.max(at_head.saturating_sub(at_base));
    }

    let assessed = cases.iter().zip(&summaries).map(|(case, summary)| {
        let significant = summary.is_significant(case_level)
            || (many_die && summary.always_dies_at_head())
            || (many_fail && summary.fails_only_at_head());
        let (health, wanted) = summary.assess(case, significant, case_level);
        let more_rounds = wanted.saturating_sub(summary.rounds);
        let needs_neighbours = more_rounds > 0 && summary.needs_neighbours();
        Assessment {
            health,
            timing: None,
            counters: vec![None; case.counters.len()],
            more_rounds,
            rounds_for_failures: more_rounds,
            optional_rounds: 0,
            needs_neighbours,
        }
    });
    Comparison { cases: assessed.collect(), spent_budget: summaries.iter().any(Summary::is_tested) }
}

/// Takes the cases' first rounds together, then their second rounds, and so on. Returns in how many
/// of those more cases failed at head alone than at base alone, and in how many it was the reverse.
fn rounds_with_more_failures<'a>(cases: impl Iterator<Item = &'a [Round]>) -> (u32, u32) {
    let mut balances = [0; MOST_ROUNDS as usize];
    for rounds in cases {
        for (balance, round) in balances.iter_mut().zip(rounds) {
            *balance += i32::from(fails_alone(round.head, round.base));
            *balance -= i32::from(fails_alone(round.base, round.head));
        }
    }
    let count = |sign: i32| balances.iter().filter(|it: &&i32| it.signum() == sign).count() as u32;
    (count(1), count(-1))
}

/// Where no round can be added, head is also blamed if it fails in at least half of its rounds, and
/// base never does.
pub(super) fn compare_fixed(cases: &[CaseRounds], level: f64) -> Vec<Health> {
    let summaries: Vec<Summary> = cases.iter().map(Summary::of).collect();
    let case_level = case_level(&summaries, level);
    let assessed = cases.iter().zip(&summaries).map(|(case, summary)| {
        let (base, head) = (summary.base, summary.head);
        let mostly_fails =
            base.is_clean() && head.failures > 0 && 2 * summary.failed_at_head >= head.results;
        match summary.assess(case, mostly_fails || summary.is_significant(case_level), case_level).0
        {
            Health::Unconfirmed if head.only_skips() => Health::SkippedAtHead,
            Health::Unconfirmed => Health::Broke,
            health => health,
        }
    });
    assessed.collect()
}

/// A Bonferroni split among the cases that have something to test. Which cases those are does not
/// depend on which side failed.
fn case_level(summaries: &[Summary], level: f64) -> f64 {
    let tested = summaries.iter().filter(|summary| summary.is_tested()).count();
    level * (1.0 - 2.0 * ACROSS_CASES_PART) / tested.max(1) as f64
}

/// The likelihood ratio of "head fails more" to "the sides are alike".
fn e_value(only_head: u32, only_base: u32) -> f64 {
    let ratio = |(chance, weight): (f64, f64)| {
        let log_of = |chance: f64, count: u32| match count {
            0 => 0.0,
            _ => f64::from(count) * (2.0 * chance).ln(),
        };
        weight * (log_of(chance, only_head) + log_of(1.0 - chance, only_base)).exp()
    };
    ALTERNATIVES.into_iter().map(ratio).sum()
}

struct Summary {
    base: Tally,
    head: Tally,
    rounds: u32,
    /// Rounds in which both sides ran, and just that one failed or skipped.
    only_head: u32,
    only_base: u32,
    /// How far the first outnumber the second, or else how far they do across cases.
    lead: u32,
    /// Rounds in which head failed, whatever base did.
    failed_at_head: u32,
    /// Those of them in which head has no time.
    lost_at_head: u32,
}

impl Summary {
    fn of(case: &CaseRounds) -> Summary {
        let count =
            |holds: fn(&Round) -> bool| case.rounds.iter().filter(|it| holds(it)).count() as u32;
        let Round { base, head } = Round::total(case.rounds);
        let only_head = count(|round| fails_alone(round.head, round.base));
        let only_base = count(|round| fails_alone(round.base, round.head));
        Summary {
            base,
            head,
            rounds: count(|round| round.base.results + round.head.results > 0),
            only_head,
            only_base,
            lead: only_head.saturating_sub(only_base),
            lost_at_head: count(|round| round.head.failures > 0 && !round.head.is_timed()),
            failed_at_head: count(|round| round.head.failures > 0),
        }
    }

    fn is_tested(&self) -> bool {
        self.only_head + self.only_base > 0
    }

    fn is_significant(&self, level: f64) -> bool {
        e_value(self.only_head, self.only_base) * level >= 1.0
    }

    fn fails_only_at_head(&self) -> bool {
        self.only_head > 0 && self.head.failures > 0 && self.base.is_clean()
    }

    /// The first extra rounds go without them, since most failures come back anyway.
    fn needs_neighbours(&self) -> bool {
        let is_in_question = self.head.failures > 0 && self.base.is_clean();
        let if_wrong = if self.head.wrong > 0 { NEIGHBOUR_ROUNDS_IF_WRONG } else { 0 };
        let until = if_wrong.max(self.lead * NEIGHBOUR_ROUNDS_PER_FAILURE);
        is_in_question && (LEAST_ROUNDS..until).contains(&self.rounds)
    }

    fn always_dies_at_head(&self) -> bool {
        self.only_head >= 2 && always_dies(self.head) && self.base.is_clean()
    }

    fn always_dies_at_base(&self) -> bool {
        self.only_base >= 2 && always_dies(self.base) && self.head.is_clean()
    }

    /// The case's health, and how many rounds it should have in all.
    fn assess(&self, case: &CaseRounds, significant: bool, level: f64) -> (Health, u32) {
        let Summary { base, head, rounds, .. } = *self;
        if !case.in_head {
            return (Health::Removed, if base.is_clean() { ONE_SIDED_ROUNDS } else { rounds });
        }
        if !case.in_base || base.only_skips() {
            return self.assess_head_alone();
        }
        let newly_wrong = head.wrong > 0 && base.wrong == 0;
        let blamed = if head.failures > 0 { Health::Broke } else { Health::SkippedAtHead };
        if significant {
            return (blamed, rounds);
        }
        if base.failures > 0 && !base.is_timed() && head.results > 0 {
            return self.assess_without_base_time(newly_wrong);
        }
        if newly_wrong || (base.is_timed() && !head.is_timed() && !head.is_clean()) {
            // Head stays blamed unless further rounds show that base does the same, or that head works.
            let is_plain = newly_wrong || rounds >= FIRST_LOOK;
            return (if is_plain { blamed } else { Health::Unconfirmed }, self.next_look(level));
        }
        if !base.is_timed() && head.only_skips() {
            return (Health::Skipped, rounds);
        }
        if base.is_clean() && head.is_clean() {
            return (Health::Works, 0);
        }
        let wanted = if self.may_become_significant(level) { self.next_look(level) } else { 0 };
        (Health::Works, wanted.max(LEAST_ROUNDS))
    }

    /// With no base to compare with, a case is broken once two rounds have given it no time. Wrong
    /// output need not repeat.
    fn assess_head_alone(&self) -> (Health, u32) {
        let Summary { head, rounds, .. } = *self;
        if head.wrong > 0 || self.lost_at_head >= 2 {
            (Health::Broke, rounds)
        } else if head.only_skips() {
            (Health::Skipped, rounds)
        } else if head.failures == 0 {
            (Health::New, ONE_SIDED_ROUNDS)
        } else {
            (if head.is_timed() { Health::New } else { Health::Unconfirmed }, LEAST_ROUNDS)
        }
    }

    fn assess_without_base_time(&self, newly_wrong: bool) -> (Health, u32) {
        let Summary { base, head, rounds, .. } = *self;
        let health = match () {
            _ if newly_wrong => Health::Broke,
            _ if head.is_timed() => Health::Fixed,
            _ if head.only_skips() => Health::Skipped,
            _ => Health::BrokenOnBothSides,
        };
        // A base that is merely flaky should get the chance to be timed.
        let is_settled = base.never_works() && (head.never_works() || base.hangs > 0);
        (health, if is_settled { rounds } else { LEAST_ROUNDS })
    }

    /// How far head's one-sided failures must outnumber base's to be significant, at best.
    fn lead_needed(level: f64) -> u32 {
        (1.0 / level).log2().ceil() as u32
    }

    /// Whether head's lead, if it is a little greater than it seems, would do by the last round.
    fn may_become_significant(&self, level: f64) -> bool {
        self.lead > 0 && (self.lead + 1) * MOST_ROUNDS >= Self::lead_needed(level) * self.rounds
    }

    fn next_look(&self, level: f64) -> u32 {
        let lacking = Self::lead_needed(level).saturating_sub(self.only_head);
        (self.rounds + lacking.max(self.rounds / 4).max(1)).min(MOST_ROUNDS)
    }
}

fn fails_alone(side: Tally, other: Tally) -> bool {
    !side.is_clean() && other.results > 0 && other.is_clean()
}

fn always_dies(side: Tally) -> bool {
    !side.is_timed() && side.skips == 0 && side.crashes + side.hangs == side.failures
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Policy, Status};

    /// A letter for each round: `.` is a time, and the rest are the initials of statuses.
    fn rounds(base: &str, head: &str) -> Vec<Round> {
        let tally = |letter| {
            let status = match letter {
                '.' => Status::Ok,
                'w' => Status::Wrong,
                'c' => Status::Crashed,
                'h' => Status::Hung,
                'u' => Status::Unsupported,
                _ => Status::Failed,
            };
            Tally::of(status, Some(1.0), true)
        };
        base.chars()
            .zip(head.chars())
            .map(|(b, h)| Round { base: tally(b), head: tally(h) })
            .collect()
    }

    fn assessed(base: &str, head: &str, copies: usize) -> (Health, bool) {
        let rounds = &rounds(base, head);
        let policy = Policy::default();
        let case = CaseRounds {
            policy,
            in_base: true,
            in_head: true,
            comparable: true,
            rounds,
            counters: &[],
        };
        let assessment = compare(&vec![case; copies], 0.002).cases.remove(0);
        (assessment.health, assessment.more_rounds > 0)
    }

    #[test]
    fn each_pattern_of_failures_has_its_health_and_earns_rounds_while_in_doubt() {
        for (base, head, health, more) in [
            (".....", ".....", Health::Works, false),
            (".....", "..c..", Health::Works, true),
            ("..c..", ".....", Health::Works, true),
            (".....", "..w..", Health::Broke, true),
            ("w....", "..w..", Health::Works, true),
            ("..f.......", "....f.....", Health::Works, false),
            ("..", "cc", Health::Unconfirmed, true),
            ("..........", "cccccccccc", Health::Broke, false),
            ("..........", "uuuuuuuuuu", Health::SkippedAtHead, false),
            ("ffff", "ffff", Health::BrokenOnBothSides, false),
            ("ff", "ff", Health::BrokenOnBothSides, true),
            ("hh", "hh", Health::BrokenOnBothSides, false),
            ("cccc", "wwww", Health::Broke, false),
            ("cccccccccc", "..........", Health::Fixed, false),
            ("u", "u", Health::Skipped, false),
            ("uuu", "...", Health::New, false),
            ("uu", "cc", Health::Broke, false),
        ] {
            assert_eq!(assessed(base, head, 1), (health, more), "{base} {head}");
        }
    }

    #[test]
    fn many_hangs_confirm_each_other_but_reported_errors_do_not() {
        assert_eq!(assessed("..", "hh", 40), (Health::Broke, false));
        // One process can report all of these at once, so they are not independent.
        assert_eq!(assessed("..", "ff", 40), (Health::Unconfirmed, true));
    }

    #[test]
    fn rare_failures_of_many_cases_add_up_unless_base_has_as_many() {
        let clean = ".".repeat(20);
        let once = |at: usize| format!("{}c{}", &clean[..at], &clean[at + 1..]);
        let broken = |rounds: Vec<Vec<Round>>| {
            let policy = Policy::default();
            let cases = rounds.iter().map(|rounds| CaseRounds {
                policy,
                in_base: true,
                in_head: true,
                comparable: true,
                rounds,
                counters: &[],
            });
            let assessed = compare(&Vec::from_iter(cases), 0.002).cases;
            assessed.iter().filter(|it| it.health == Health::Broke).count()
        };
        let at_head = || (0..20).map(|at| rounds(&clean, &once(at)));
        let at_base = (0..20).map(|at| rounds(&once(at), &clean));
        assert_eq!(broken(at_head().chain([rounds(&clean, &clean)]).collect()), 20);
        assert_eq!(broken(at_head().chain(at_base).collect()), 0);
        // One bad round is one coin flip, however many cases it hit.
        assert_eq!(broken(vec![rounds(&clean, &once(3)); 20]), 0);
    }

    #[test]
    fn fair_coins_reach_the_level_no_more_often_than_it_says_at_any_look() {
        for level in [0.05, 0.002, 1e-5] {
            // `open[h]` is the chance of `h` failures at head so far, and no alarm yet.
            let (mut open, mut alarms) = (vec![1.0], 0.0);
            for flips in 1..=MOST_ROUNDS {
                let before = |h: usize| open.get(h).copied().unwrap_or(0.0);
                open = (0..=flips as usize)
                    .map(|h| (before(h) + before(h.wrapping_sub(1))) / 2.0)
                    .collect();
                for h in (0..=flips).filter(|&h| e_value(h, flips - h) * level >= 1.0) {
                    alarms += std::mem::take(&mut open[h as usize]);
                }
            }
            assert!(level / 3.0 < alarms && alarms <= level, "{alarms} for a level of {level}");
        }
    }
}
