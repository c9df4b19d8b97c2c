//! Which configuration to measure on which input next. It sees only numbers.
//!
//! A score is the mean logarithm of an entrant's times on all inputs. Its *shortfall* is the sum,
//! over the inputs that it has run, of how far it is behind the best time on that input. Running
//! more inputs can only add to that, so an entrant whose shortfall already matches the leader's need
//! not run them. Nothing is dropped for good: a new best time on some input can bring it back.

/// The entrant that is the current default. The others are challengers.
pub const DEFAULT: usize = 0;

/// The best of the probe that run every input, whatever their shortfall: this share, or this many.
const FRONT_SHARE: usize = 10;
const LEAST_FRONT: usize = 4;
/// An entrant goes on only if its score might still beat the leader's by this much.
const WORTH_FINDING: f64 = 0.005;
/// How much of a shortfall may be the noise of a single invocation.
const NOISE: f64 = 0.02;
/// So that one lucky invocation does not win, the closest few are measured again.
const FINALISTS: usize = 4;
const FINALIST_GAP: f64 = 0.05;
const FINAL_ROUNDS: usize = 2;

/// Why an entrant is out.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub kind: FaultKind,
    pub message: String,
}

/// Mildest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FaultKind {
    Unsupported,
    Failed,
    Wrong,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cell {
    pub entrant: usize,
    pub input: usize,
}

pub struct Race {
    /// By entrant and input: the logarithm of each invocation's time, ascending.
    times: Vec<Vec<Vec<f64>>>,
    faults: Vec<Option<Fault>>,
    inputs: usize,
    /// The input that every challenger runs first.
    probe: Option<usize>,
    exhaustive: bool,
}

impl Race {
    pub fn new(entrants: usize, inputs: usize, exhaustive: bool) -> Race {
        let times = vec![vec![Vec::new(); inputs]; entrants];
        Race { times, faults: vec![None; entrants], inputs, probe: None, exhaustive }
    }

    pub fn record(&mut self, Cell { entrant, input }: Cell, log_time: f64) {
        if entrant != DEFAULT {
            self.probe.get_or_insert(input);
        }
        let times = &mut self.times[entrant][input];
        times.insert(times.partition_point(|&time| time < log_time), log_time);
    }

    /// An entrant keeps its gravest fault.
    pub fn exclude(&mut self, entrant: usize, fault: Fault) {
        if self.fault(entrant).is_none_or(|earlier| earlier.kind < fault.kind) {
            self.faults[entrant] = Some(fault);
        }
    }

    pub fn fault(&self, entrant: usize) -> Option<&Fault> {
        self.faults[entrant].as_ref()
    }

    pub fn inputs_measured(&self, entrant: usize) -> usize {
        self.times[entrant].iter().filter(|times| !times.is_empty()).count()
    }

    /// Absent unless the entrant has run every input without a fault.
    pub fn score(&self, entrant: usize) -> Option<f64> {
        let sum: Option<f64> = (0..self.inputs).map(|input| self.time(entrant, input)).sum();
        sum.filter(|_| self.fault(entrant).is_none()).map(|sum| sum / self.inputs as f64)
    }

    /// The challenger with the best score.
    pub fn winner(&self) -> Option<usize> {
        self.ranked(|entrant| self.score(entrant)).first().copied()
    }

    /// The next stage. It is empty when the race is over.
    pub fn wanted(&self) -> Vec<Cell> {
        let unmeasured = |entrant: &usize| self.inputs_measured(*entrant) == 0;
        let fresh: Vec<usize> = self.challengers().filter(unmeasured).collect();
        if fresh.is_empty() {
            if self.exhaustive { Vec::new() } else { self.later_stage() }
        } else if self.exhaustive {
            // The default runs beside them, so that its score is as good as theirs.
            self.whole(self.running().take_while(|&entrant| entrant == DEFAULT).chain(fresh))
        } else {
            let input = self.probe.unwrap_or_else(|| self.slowest_input());
            fresh.into_iter().map(|entrant| Cell { entrant, input }).collect()
        }
    }

    fn later_stage(&self) -> Vec<Cell> {
        let mut front = self.ranked(|entrant| self.time(entrant, self.probe?));
        front.truncate((front.len() / FRONT_SHARE).max(LEAST_FRONT));
        front.retain(|&entrant| self.score(entrant).is_none());
        if !front.is_empty() {
            return self.whole(front);
        }
        let mut cells = self.for_hopefuls();
        cells.extend(self.whole(self.finalists()));
        cells
    }

    /// Each entrant that might still win doubles its inputs, with those that tell the most.
    fn for_hopefuls(&self) -> Vec<Cell> {
        let best: Vec<f64> = (0..self.inputs)
            .map(|input| self.running().filter_map(move |entrant| self.time(entrant, input)))
            .map(|times| times.fold(f64::INFINITY, f64::min))
            .collect();
        let behind = |entrant, input| self.time(entrant, input).map_or(0.0, |t| t - best[input]);
        let shortfall = |entrant| (0..self.inputs).map(|input| behind(entrant, input)).sum::<f64>();
        let (scored, partial): (Vec<usize>, Vec<usize>) =
            self.running().partition(|&entrant| self.score(entrant).is_some());
        let leader = scored.iter().map(|&entrant| shortfall(entrant)).fold(f64::INFINITY, f64::min);
        let limit = leader - WORTH_FINDING * self.inputs as f64 + NOISE;

        let spread = |input| scored.iter().map(|&entrant| behind(entrant, input)).sum::<f64>();
        let mut telling: Vec<usize> = (0..self.inputs).collect();
        telling.sort_by(|&a, &b| spread(b).total_cmp(&spread(a)));
        let hopefuls = partial.into_iter().filter(|&entrant| shortfall(entrant) < limit);
        let cells = hopefuls.flat_map(|entrant| {
            let cells = telling.iter().map(move |&input| Cell { entrant, input });
            let open = cells.filter(|cell| self.time(cell.entrant, cell.input).is_none());
            open.take(self.inputs_measured(entrant).max(1))
        });
        cells.collect()
    }

    /// Nobody, once the winner has had its rounds.
    fn finalists(&self) -> Vec<usize> {
        let owed = |entrant: &usize| self.times[*entrant].iter().any(|t| t.len() < FINAL_ROUNDS);
        let Some(best) = self.winner().filter(owed).and_then(|winner| self.score(winner)) else {
            return Vec::new();
        };
        let close = |entrant| self.score(entrant).filter(|score| score - best < FINALIST_GAP);
        let default = self.score(DEFAULT).map(|_| DEFAULT);
        self.ranked(close).into_iter().take(FINALISTS).chain(default).filter(owed).collect()
    }

    /// Where the default is slowest, a configuration has the most to gain.
    fn slowest_input(&self) -> usize {
        let time = |input| self.time(DEFAULT, input).unwrap_or(f64::NEG_INFINITY);
        (0..self.inputs).max_by(|&a, &b| time(a).total_cmp(&time(b))).unwrap_or_default()
    }

    /// The lower median: a disturbance only ever slows an invocation.
    fn time(&self, entrant: usize, input: usize) -> Option<f64> {
        let times = &self.times[entrant][input];
        times.get(times.len().checked_sub(1)? / 2).copied()
    }

    fn running(&self) -> impl Iterator<Item = usize> {
        (0..self.times.len()).filter(|&entrant| self.fault(entrant).is_none())
    }

    fn challengers(&self) -> impl Iterator<Item = usize> {
        self.running().filter(|&entrant| entrant != DEFAULT)
    }

    /// The challengers that have a key, lowest first.
    fn ranked(&self, key: impl Fn(usize) -> Option<f64>) -> Vec<usize> {
        let mut keyed: Vec<_> = self.challengers().filter_map(|e| Some((key(e)?, e))).collect();
        keyed.sort_by(|a, b| a.0.total_cmp(&b.0));
        keyed.into_iter().map(|(_, entrant)| entrant).collect()
    }

    fn whole(&self, entrants: impl IntoIterator<Item = usize>) -> Vec<Cell> {
        let cells = |entrant| (0..self.inputs).map(move |input| Cell { entrant, input });
        entrants.into_iter().flat_map(cells).collect()
    }
}
