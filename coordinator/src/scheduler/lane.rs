//! The rounds of a run's cases on one platform.

use std::collections::HashMap;

use primfleet_analysis::rule::{Pair, invocation_time};
use primfleet_proto::{
    CaseResult, Device, Invocation, Side, Status,
    journal::{PlannedCase, Platform, ShardGrant, ShardResult, Wave},
};

use super::{costs::Costs, run::Site};

#[derive(Clone, Copy, Debug)]
pub enum Round {
    Waiting,
    Leased,
    /// With its times, if both sides have one.
    Done(Option<Pair>),
    /// No longer wanted: the case was closed first.
    Dropped,
}

/// A failure that has not been confirmed.
pub struct Suspicion {
    pub site: Site,
    pub lease: u64,
    pub base: bool,
    pub head: bool,
    /// A later round of the case has ended well.
    pub cleared: bool,
}

#[derive(Default)]
pub struct CaseState {
    pub rounds: Vec<Round>,
    /// How many of them are waiting.
    pub waiting: usize,
    /// It is broken or unsupported, so more rounds would tell nothing.
    pub closed: bool,
    /// The number of the device that ran it last, which has its kernels compiled and verified.
    pub home: Option<usize>,
    pub suspicions: Vec<Suspicion>,
}

impl CaseState {
    pub fn count(&self, wanted: fn(&Round) -> bool) -> usize {
        self.rounds.iter().filter(|round| wanted(round)).count()
    }

    pub fn pairs(&self) -> Vec<Pair> {
        let pair = |round: &Round| if let Round::Done(pair) = round { *pair } else { None };
        self.rounds.iter().filter_map(pair).collect()
    }
}

pub struct Lane {
    pub platform: Platform,
    pub cases: Vec<CaseState>,
    pub costs: Costs,
    /// A number for each device that has had a shard.
    pub homes: HashMap<String, usize>,
    /// The cases of the current wave, costliest first.
    pub wave: Vec<usize>,
    pub waiting: usize,
    pub leased: usize,
    pub done: usize,
    pub finished: bool,
    /// The length of all invocations, discarded ones too.
    pub busy_ms: u64,
}

impl Lane {
    pub fn new(platform: &Platform, cases: &[PlannedCase]) -> Lane {
        let guess =
            |case: &PlannedCase| case.head.iter().chain(&case.base).next().map_or(0.0, |c| c.cost);
        Lane {
            platform: platform.clone(),
            cases: cases.iter().map(|_| CaseState::default()).collect(),
            costs: Costs::new(&cases.iter().map(guess).collect::<Vec<_>>()),
            homes: HashMap::new(),
            wave: Vec::new(),
            waiting: 0,
            leased: 0,
            done: 0,
            finished: false,
            busy_ms: 0,
        }
    }

    pub fn has(&self, device: &Device) -> bool {
        device.model == self.platform.model && device.partition == self.platform.partition
    }

    /// The expected device time of the rounds that are planned and not done.
    pub fn seconds_left(&self) -> f64 {
        let open = |round: &Round| matches!(round, Round::Waiting | Round::Leased);
        self.wave
            .iter()
            .map(|&case| self.costs.of(case) * self.cases[case].count(open) as f64)
            .sum()
    }

    pub fn add_wave(&mut self, wave: &Wave) {
        self.finished = wave.cases.is_empty();
        self.wave = wave.cases.iter().map(|&case| case as usize).collect();
        for (&case, &total) in self.wave.iter().zip(&wave.rounds) {
            let state = &mut self.cases[case];
            state.waiting = total as usize - state.rounds.len();
            state.rounds.resize(total as usize, Round::Waiting);
            self.waiting += state.waiting;
        }
        self.wave.sort_by(|&a, &b| self.costs.of(b).total_cmp(&self.costs.of(a)));
    }

    pub fn lease(&mut self, shard: &ShardGrant, device: &str) {
        let next = self.homes.len();
        let home = *self.homes.entry(device.to_owned()).or_insert(next);
        for (case, round) in items(shard) {
            self.set(case, round, Round::Leased);
            self.cases[case].home = Some(home);
        }
    }

    pub fn release(&mut self, shard: &ShardGrant) {
        items(shard).for_each(|(case, round)| self.set(case, round, Round::Waiting));
    }

    pub fn record(
        &mut self,
        plan: &[PlannedCase],
        shard: &ShardGrant,
        site: &Site,
        result: &ShardResult,
    ) {
        let durations = result.invocations.iter().map(|invocation| invocation.duration_ms);
        self.busy_ms = durations.fold(self.busy_ms, u64::saturating_add);
        let counted = Counted::of(&result.invocations);
        let mut sampled = Vec::new();
        for (case, round) in items(shard) {
            let sides = counted.sides(&plan[case]);
            if result.retried.binary_search(&(case as u32)).is_ok() {
                let [base, head] = sides.map(is_broken);
                let (site, lease) = (site.clone(), result.lease);
                self.cases[case].suspicions.push(Suspicion {
                    site,
                    lease,
                    base,
                    head,
                    cleared: false,
                });
                self.set(case, round, Round::Waiting);
                continue;
            }
            let results = || sides.into_iter().flatten();
            if results().all(|result| result.status() == Status::Ok) {
                let [base, head] = sides.map(|side| invocation_time(&side?.samples_ns));
                let pair = base.zip(head).map(|(base_ns, head_ns)| Pair { base_ns, head_ns });
                self.set(case, round, Round::Done(pair));
                self.cases[case]
                    .suspicions
                    .iter_mut()
                    .for_each(|suspicion| suspicion.cleared = true);
                sampled.push((case, results().flat_map(|r| &r.samples_ns).sum::<f64>() / 1e9));
            } else {
                self.set(case, round, Round::Done(None));
                self.close(case);
            }
        }
        // A hang or a redone round says nothing of what the next shard will take.
        let counted =
            result.invocations.iter().filter(|invocation| invocation.discarded.is_empty());
        let hung = counted.clone().flat_map(|i| &i.results).any(|r| r.status() == Status::Hung);
        if !hung && !sampled.is_empty() {
            self.costs.observe(&sampled, counted.map(|i| i.duration_ms as f64 / 1e3).sum());
        }
    }

    fn close(&mut self, case: usize) {
        self.cases[case].closed = true;
        for round in 0..self.cases[case].rounds.len() {
            if matches!(self.cases[case].rounds[round], Round::Waiting) {
                self.set(case, round, Round::Dropped);
            }
        }
    }

    fn set(&mut self, case: usize, round: usize, new: Round) {
        let state = &mut self.cases[case];
        let new = if state.closed && matches!(new, Round::Waiting) { Round::Dropped } else { new };
        let old = std::mem::replace(&mut state.rounds[round], new);
        state.waiting += usize::from(matches!(new, Round::Waiting));
        state.waiting -= usize::from(matches!(old, Round::Waiting));
        if let Some(count) = self.counter(old) {
            *count -= 1;
        }
        if let Some(count) = self.counter(new) {
            *count += 1;
        }
    }

    fn counter(&mut self, round: Round) -> Option<&mut usize> {
        match round {
            Round::Waiting => Some(&mut self.waiting),
            Round::Leased => Some(&mut self.leased),
            Round::Done(_) => Some(&mut self.done),
            Round::Dropped => None,
        }
    }
}

/// A shard's cases, each with its round.
pub fn items(shard: &ShardGrant) -> impl Iterator<Item = (usize, usize)> {
    shard.cases.iter().zip(&shard.rounds).map(|(&case, &round)| (case as usize, round as usize))
}

pub fn is_broken(result: Option<&CaseResult>) -> bool {
    result.is_some_and(|result| result.status().is_broken())
}

/// The results of a shard that the agent did not discard.
pub struct Counted<'a>(HashMap<(Side, &'a str), &'a CaseResult>);

impl<'a> Counted<'a> {
    pub fn of(invocations: &'a [Invocation]) -> Counted<'a> {
        let counted = invocations.iter().filter(|invocation| invocation.discarded.is_empty());
        let keyed =
            counted.flat_map(|i| i.results.iter().map(|r| ((i.side(), r.case.as_str()), r)));
        Counted(keyed.collect())
    }

    /// Base's result, then head's.
    pub fn sides(&self, case: &PlannedCase) -> [Option<&'a CaseResult>; 2] {
        [(Side::Base, &case.base), (Side::Head, &case.head)]
            .map(|(side, listed)| self.0.get(&(side, listed.as_ref()?.case.as_str())).copied())
    }
}
