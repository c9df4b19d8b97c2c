//! The rounds of a run's cases on one platform.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use primfleet_model::{
    Millis, Platform, Side, Status,
    rule::{Round, TimingMethods},
};
use primfleet_proto::{
    Described, Device,
    journal::{self, ShardGrant, ShardResult, Spec, Wave},
};

use super::{
    costs::Costs,
    describe::{Description, Stage},
    planned::PlannedCase,
    results::{self, ShardCaseResult, items},
    run::Site,
};

/// Where one of a case's rounds stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    Waiting,
    Leased,
    Done,
    /// No longer wanted.
    Dropped,
}

/// A round in which every side failed, or every side skipped, which may be the device's doing.
pub struct Suspicion {
    pub site: Site,
    pub lease: u64,
    /// Other cases of that shard failed on one side only, as they do in a flaky suite.
    pub among_flaky_cases: bool,
    /// A later round of the case has had a time.
    pub cleared: bool,
}

#[derive(Default)]
pub struct CaseState {
    pub slots: Vec<Slot>,
    /// What has come of each slot so far.
    pub rounds: Vec<Round>,
    pub methods: TimingMethods,
    /// For each of the run's metrics: its values at base and at head, by round.
    pub counters: Vec<BTreeMap<usize, (f64, f64)>>,
    /// It gets no rounds, since both sides run the same code on the same input.
    pub same_code: bool,
    /// How many of the slots are waiting.
    pub waiting: usize,
    /// The number of the device that ran it last, which has its kernels compiled and verified.
    pub home: Option<usize>,
    pub suspicions: Vec<Suspicion>,
    /// The cases of the last process in which it failed at head, itself included. One of them may
    /// have caused that.
    pub neighbours: Arc<[usize]>,
}

impl CaseState {
    pub fn count(&self, wanted: Slot) -> usize {
        self.slots.iter().filter(|&&slot| slot == wanted).count()
    }
}

pub struct PlatformRun {
    pub platform: Platform,
    pub cases: Vec<CaseState>,
    pub costs: Costs,
    /// A number for each device that has had a shard.
    pub homes: HashMap<String, usize>,
    /// The devices that have given a time.
    pub proven: HashSet<String>,
    /// The cases of the current wave, costliest first.
    pub wave: Vec<usize>,
    pub waiting: usize,
    pub leased: usize,
    pub done: usize,
    pub finished: bool,
    /// The first few cases that have hung. After those, agents wait less long for the next.
    pub hung_cases: Vec<String>,
    /// The length of all invocations, discarded ones too.
    pub busy_ms: u64,
    /// What that was when the time budget was first drawn on.
    pub busy_before_budget_ms: Option<Millis>,
    /// Set while the budget pays for the wave: what `busy_ms` will be when that is spent.
    pub budget_end_ms: Option<Millis>,
    pub description: Description,
}

impl PlatformRun {
    pub fn new(
        spec: &Spec,
        arch: &str,
        platform: &journal::Platform,
        cases: &[PlannedCase],
    ) -> PlatformRun {
        let state = |case: &PlannedCase| CaseState {
            counters: vec![BTreeMap::new(); spec.metrics.len()],
            same_code: case.same_code,
            ..CaseState::default()
        };
        PlatformRun {
            platform: Platform {
                arch: arch.to_owned(),
                model: platform.model.clone(),
                partition: platform.partition.clone(),
            },
            cases: cases.iter().map(state).collect(),
            costs: Costs::new(&cases.iter().map(|case| case.cost).collect::<Vec<_>>()),
            homes: HashMap::new(),
            proven: HashSet::new(),
            wave: Vec::new(),
            waiting: 0,
            leased: 0,
            done: 0,
            finished: false,
            hung_cases: Vec::new(),
            busy_ms: 0,
            busy_before_budget_ms: None,
            budget_end_ms: None,
            // Tuning compares no commits.
            description: Description::of(if spec.grid { &[] } else { cases }),
        }
    }

    pub fn has(&self, device: &Device) -> bool {
        device.model == self.platform.model && device.partition == self.platform.partition
    }

    /// The expected device time of the rounds that are planned and not done.
    pub fn seconds_left(&self) -> f64 {
        let open = |case: usize| self.cases[case].waiting + self.cases[case].count(Slot::Leased);
        self.wave.iter().map(|&case| self.costs.of(case) * open(case) as f64).sum()
    }

    pub fn is_finished(&self) -> bool {
        self.finished && self.description.stage == Stage::Done
    }

    pub fn describe(&mut self, spec: &Spec, described: &Described) {
        let description = &mut self.description;
        description.stage = Stage::Done;
        description.objects.clone_from(&described.objects);
        description.problem.clone_from(&described.problem);
        for (&case, (base, head)) in
            description.cases.iter().zip(described.base.iter().zip(&described.head))
        {
            self.cases[case].same_code = spec.skips_same_code() && base.is_same_as(head);
        }
    }

    pub fn add_wave(&mut self, wave: &Wave) {
        self.finished = wave.cases.is_empty();
        self.budget_end_ms = wave.budget_left_ms.map(|left| self.busy_ms.saturating_add(left));
        if self.budget_end_ms.is_some() {
            self.busy_before_budget_ms.get_or_insert(self.busy_ms);
        }
        for (&case, &total) in wave.cases.iter().zip(&wave.rounds) {
            let state = &mut self.cases[case as usize];
            let added = total as usize - state.slots.len();
            state.rounds.reserve_exact(added);
            state.slots.resize(total as usize, Slot::Waiting);
            state.rounds.resize(total as usize, Round::default());
            state.waiting += added;
            self.waiting += added;
        }
        self.wave = (0..self.cases.len()).filter(|&case| self.cases[case].waiting > 0).collect();
        self.wave.sort_by(|&a, &b| self.costs.of(b).total_cmp(&self.costs.of(a)));
    }

    pub fn lease(&mut self, shard: &ShardGrant, device: &str) {
        let next = self.homes.len();
        let home = *self.homes.entry(device.to_owned()).or_insert(next);
        for (case, round) in items(shard) {
            self.set(case, round, Slot::Leased);
            self.cases[case].home = Some(home);
        }
    }

    pub fn release(&mut self, shard: &ShardGrant) {
        items(shard).for_each(|(case, round)| self.set(case, round, Slot::Waiting));
    }

    pub fn record(
        &mut self,
        spec: &Spec,
        plan: &[PlannedCase],
        shard: &ShardGrant,
        site: &Site,
        result: &ShardResult,
    ) {
        let durations = result.invocations.iter().map(|invocation| invocation.duration_ms);
        self.busy_ms = durations.fold(self.busy_ms, u64::saturating_add);
        let sent = results::case_results(plan, shard, &result.invocations, &result.retried);
        let mut seconds_sampled: HashMap<usize, f64> = HashMap::new();
        for each in sent.iter().filter(|each| each.discarded.is_none()) {
            let result = each.result;
            self.cases[each.case].methods.add(result.status(), &result.method, result.size);
            *seconds_sampled.entry(each.case).or_default() +=
                result.samples_ns.iter().sum::<f64>() / 1e9;
        }
        self.note_neighbours(&sent);
        self.note_counters(spec, &sent);
        let rounds = results::rounds(&sent);
        let among_flaky_cases = rounds.iter().any(|(&case, round)| {
            let paired = plan[case].base.is_some() && plan[case].head.is_some();
            paired && (round.base.failures > 0) != (round.head.failures > 0)
        });

        // A skip shows only in a round that counts, so these are the rounds as the agent sent them.
        let as_sent = match result.retried[..] {
            [] => HashMap::new(),
            _ => results::rounds(&results::case_results(plan, shard, &result.invocations, &[])),
        };

        let mut sampled = Vec::new();
        for (case, slot) in items(shard) {
            let (state, round) =
                (&mut self.cases[case], rounds.get(&case).copied().unwrap_or_default());
            state.rounds[slot] = Round::total([&state.rounds[slot], &round]);
            if result.retried.binary_search(&(case as u32)).is_ok() {
                if results::fails_everywhere(&plan[case], &round)
                    || as_sent
                        .get(&case)
                        .is_some_and(|it| results::is_skipped_everywhere(&plan[case], it))
                {
                    let (site, lease) = (site.clone(), result.lease);
                    state.suspicions.push(Suspicion {
                        site,
                        lease,
                        among_flaky_cases,
                        cleared: false,
                    });
                }
                self.set(case, slot, Slot::Waiting);
                continue;
            }
            if round.base.is_timed() || round.head.is_timed() {
                state.suspicions.iter_mut().for_each(|suspicion| suspicion.cleared = true);
                sampled.push((case, seconds_sampled[&case]));
            }
            self.set(case, slot, Slot::Done);
            self.pause_if_hopeless(case);
        }
        if !sampled.is_empty() {
            self.proven.insert(site.device.id.clone());
        }
        // A hang or a redone round says nothing of what the next shard will take.
        let counted =
            result.invocations.iter().filter(|invocation| invocation.discarded.is_empty());
        let mut hung = false;
        for hang in sent.iter().filter(|each| each.result.status() == Status::Hung) {
            hung = true;
            let has_room = self.hung_cases.len() < primfleet_proto::limits::HUNG_CASES;
            if has_room && !self.hung_cases.contains(&hang.result.case) {
                self.hung_cases.push(hang.result.case.clone());
            }
        }
        if !hung && !sampled.is_empty() {
            self.costs.observe(&sampled, counted.map(|i| i.duration_ms as f64 / 1e3).sum());
        }
        if self.budget_end_ms.is_some_and(|end| self.busy_ms >= end) {
            self.wave.clone().into_iter().for_each(|case| self.drop_waiting(case));
        }
    }

    fn note_counters(&mut self, spec: &Spec, sent: &[ShardCaseResult]) {
        for (at, metric) in spec.metrics.iter().enumerate() {
            let values = |side: Side| {
                let counted =
                    sent.iter().filter(move |it| it.side == side && it.discarded.is_none());
                counted
                    .filter_map(|it| Some(((it.case, it.round), it.result.counter(&metric.name)?)))
            };
            let at_base: HashMap<_, _> = values(Side::Base).collect();
            for ((case, round), head) in values(Side::Head) {
                if let Some(&base) = at_base.get(&(case, round)) {
                    self.cases[case].counters[at].insert(round, (base, head));
                }
            }
        }
    }

    fn note_neighbours(&mut self, sent: &[ShardCaseResult]) {
        let has_failed =
            |each: &&ShardCaseResult| each.side == Side::Head && each.result.status().is_broken();
        for process in sent.chunk_by(|a, b| a.invocation == b.invocation) {
            let cases: Arc<[usize]> = process.iter().map(|each| each.case).collect();
            for each in process.iter().filter(has_failed) {
                self.cases[each.case].neighbours = cases.clone();
            }
        }
    }

    /// Rounds of a side that never works can be slow, so such a case waits for the rule's next look,
    /// which may need no more of them.
    fn pause_if_hopeless(&mut self, case: usize) {
        let total = Round::total(&self.cases[case].rounds);
        if total.base.never_works() || total.head.never_works() {
            self.drop_waiting(case);
        }
    }

    fn drop_waiting(&mut self, case: usize) {
        for slot in 0..self.cases[case].slots.len() {
            if self.cases[case].slots[slot] == Slot::Waiting {
                self.set(case, slot, Slot::Dropped);
            }
        }
    }

    fn set(&mut self, case: usize, slot: usize, new: Slot) {
        let state = &mut self.cases[case];
        let old = std::mem::replace(&mut state.slots[slot], new);
        state.waiting += usize::from(new == Slot::Waiting);
        state.waiting -= usize::from(old == Slot::Waiting);
        if let Some(count) = self.counter(old) {
            *count -= 1;
        }
        if let Some(count) = self.counter(new) {
            *count += 1;
        }
    }

    fn counter(&mut self, slot: Slot) -> Option<&mut usize> {
        match slot {
            Slot::Waiting => Some(&mut self.waiting),
            Slot::Leased => Some(&mut self.leased),
            Slot::Done => Some(&mut self.done),
            Slot::Dropped => None,
        }
    }
}
