//! Which configuration to measure on which input next. It sees only numbers.
//!
//! A score is the mean logarithm of a candidate's times on all inputs. Its *shortfall* is the sum,
//! over the inputs that it has run, of how far it is behind the best time on that input. Running
//! more inputs can only add to that, so a candidate whose shortfall already matches the leader's need
//! not run them. Nothing is dropped for good: a new best time on some input can bring it back.

use primfleet_model::tuning::CandidateStatus;

/// The candidate that is the current default. The others are challengers.
pub const DEFAULT: usize = 0;

/// The best of the probe that run every input, whatever their shortfall: this share, or this many.
const FRONT_SHARE: usize = 10;
const LEAST_FRONT: usize = 4;
/// A candidate goes on only if its score might still beat the leader's by this much.
const WORTH_FINDING: f64 = 0.005;
/// How much of a shortfall may be the noise of a single invocation.
const NOISE: f64 = 0.02;
/// So that one lucky invocation does not win, the closest few are measured again.
const FINALISTS: usize = 4;
const FINALIST_GAP: f64 = 0.05;
const FINAL_ROUNDS: usize = 2;

/// Why a candidate is out.
#[derive(Clone, Debug, PartialEq)]
pub struct Exclusion {
    pub kind: CandidateStatus,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cell {
    pub candidate: usize,
    pub input: usize,
}

pub struct Search {
    /// By candidate and input: the logarithm of each invocation's time, ascending.
    times: Vec<Vec<Vec<f64>>>,
    exclusions: Vec<Option<Exclusion>>,
    inputs: usize,
    /// The input that every challenger runs first.
    probe: Option<usize>,
    exhaustive: bool,
}

impl Search {
    pub fn new(candidates: usize, inputs: usize, exhaustive: bool) -> Search {
        let times = vec![vec![Vec::new(); inputs]; candidates];
        Search { times, exclusions: vec![None; candidates], inputs, probe: None, exhaustive }
    }

    pub fn record(&mut self, Cell { candidate, input }: Cell, log_time: f64) {
        if candidate != DEFAULT {
            self.probe.get_or_insert(input);
        }
        let times = &mut self.times[candidate][input];
        times.insert(times.partition_point(|&time| time < log_time), log_time);
    }

    /// A candidate keeps its gravest exclusion.
    pub fn exclude(&mut self, candidate: usize, exclusion: Exclusion) {
        if self.exclusion(candidate).is_none_or(|earlier| earlier.kind < exclusion.kind) {
            self.exclusions[candidate] = Some(exclusion);
        }
    }

    pub fn exclusion(&self, candidate: usize) -> Option<&Exclusion> {
        self.exclusions[candidate].as_ref()
    }

    pub fn inputs_measured(&self, candidate: usize) -> usize {
        self.times[candidate].iter().filter(|times| !times.is_empty()).count()
    }

    /// Absent unless the candidate has run every input without an exclusion.
    pub fn score(&self, candidate: usize) -> Option<f64> {
        let sum: Option<f64> = (0..self.inputs).map(|input| self.time(candidate, input)).sum();
        sum.filter(|_| self.exclusion(candidate).is_none()).map(|sum| sum / self.inputs as f64)
    }

    /// The challenger with the best score.
    pub fn winner(&self) -> Option<usize> {
        self.ranked(|candidate| self.score(candidate)).first().copied()
    }

    /// The next stage. It is empty when the search is over.
    pub fn wanted(&self) -> Vec<Cell> {
        let unmeasured = |candidate: &usize| self.inputs_measured(*candidate) == 0;
        let fresh: Vec<usize> = self.challengers().filter(unmeasured).collect();
        if fresh.is_empty() {
            if self.exhaustive { Vec::new() } else { self.later_stage() }
        } else if self.exhaustive {
            // The default runs beside them, so that its score is as good as theirs.
            self.whole(self.running().take_while(|&candidate| candidate == DEFAULT).chain(fresh))
        } else {
            let input = self.probe.unwrap_or_else(|| self.slowest_input());
            fresh.into_iter().map(|candidate| Cell { candidate, input }).collect()
        }
    }

    fn later_stage(&self) -> Vec<Cell> {
        let mut front = self.ranked(|candidate| self.time(candidate, self.probe?));
        front.truncate((front.len() / FRONT_SHARE).max(LEAST_FRONT));
        front.retain(|&candidate| self.score(candidate).is_none());
        if !front.is_empty() {
            return self.whole(front);
        }
        let mut cells = self.for_contenders();
        cells.extend(self.whole(self.finalists()));
        cells
    }

    /// Each candidate that might still win doubles its inputs, with those that tell the most.
    fn for_contenders(&self) -> Vec<Cell> {
        let best: Vec<f64> = (0..self.inputs)
            .map(|input| self.running().filter_map(move |candidate| self.time(candidate, input)))
            .map(|times| times.fold(f64::INFINITY, f64::min))
            .collect();
        let behind =
            |candidate, input| self.time(candidate, input).map_or(0.0, |t| t - best[input]);
        let shortfall =
            |candidate| (0..self.inputs).map(|input| behind(candidate, input)).sum::<f64>();
        let (scored, partial): (Vec<usize>, Vec<usize>) =
            self.running().partition(|&candidate| self.score(candidate).is_some());
        let leader =
            scored.iter().map(|&candidate| shortfall(candidate)).fold(f64::INFINITY, f64::min);
        let limit = leader - WORTH_FINDING * self.inputs as f64 + NOISE;

        let spread = |input| scored.iter().map(|&candidate| behind(candidate, input)).sum::<f64>();
        let mut telling: Vec<usize> = (0..self.inputs).collect();
        telling.sort_by(|&a, &b| spread(b).total_cmp(&spread(a)));
        let contenders = partial.into_iter().filter(|&candidate| shortfall(candidate) < limit);
        let cells = contenders.flat_map(|candidate| {
            let cells = telling.iter().map(move |&input| Cell { candidate, input });
            let open = cells.filter(|cell| self.time(cell.candidate, cell.input).is_none());
            open.take(self.inputs_measured(candidate).max(1))
        });
        cells.collect()
    }

    /// The candidates close to the best that still need a second round. Empty once the best has had its.
    fn finalists(&self) -> Vec<usize> {
        let owed =
            |candidate: &usize| self.times[*candidate].iter().any(|t| t.len() < FINAL_ROUNDS);
        let Some(best) = self.winner().filter(owed).and_then(|winner| self.score(winner)) else {
            return Vec::new();
        };
        let close = |candidate| self.score(candidate).filter(|score| score - best < FINALIST_GAP);
        let default = self.score(DEFAULT).map(|_| DEFAULT);
        self.ranked(close).into_iter().take(FINALISTS).chain(default).filter(owed).collect()
    }

    /// Where the default is slowest, a configuration has the most to gain.
    fn slowest_input(&self) -> usize {
        let time = |input| self.time(DEFAULT, input).unwrap_or(f64::NEG_INFINITY);
        (0..self.inputs).max_by(|&a, &b| time(a).total_cmp(&time(b))).unwrap_or_default()
    }

    /// The lower median: a disturbance only ever slows an invocation.
    fn time(&self, candidate: usize, input: usize) -> Option<f64> {
        let times = &self.times[candidate][input];
        times.get(times.len().checked_sub(1)? / 2).copied()
    }

    fn running(&self) -> impl Iterator<Item = usize> {
        (0..self.times.len()).filter(|&candidate| self.exclusion(candidate).is_none())
    }

    fn challengers(&self) -> impl Iterator<Item = usize> {
        self.running().filter(|&candidate| candidate != DEFAULT)
    }

    /// The challengers that have a key, lowest first.
    fn ranked(&self, key: impl Fn(usize) -> Option<f64>) -> Vec<usize> {
        let mut keyed: Vec<_> = self.challengers().filter_map(|e| Some((key(e)?, e))).collect();
        keyed.sort_by(|a, b| a.0.total_cmp(&b.0));
        keyed.into_iter().map(|(_, candidate)| candidate).collect()
    }

    fn whole(&self, candidates: impl IntoIterator<Item = usize>) -> Vec<Cell> {
        let cells = |candidate| (0..self.inputs).map(move |input| Cell { candidate, input });
        candidates.into_iter().flat_map(cells).collect()
    }
}
