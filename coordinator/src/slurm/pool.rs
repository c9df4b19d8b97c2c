//! How many jobs one architecture should have. Pure: it is handed the time and what Slurm says.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBuilder};
use primfleet_model::Millis;

use super::commands::Job;

/// The pause after a refusal or a job that ended before its agent registered. It doubles until an
/// agent gets through.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(10))
    .with_max_delay(Duration::from_secs(600))
    .without_max_times();

#[derive(Clone, Copy, Debug)]
pub struct Demand {
    /// Whether any run still needs the architecture, even if none of its work waits just now.
    pub unfinished: bool,
    /// The most further nodes that the waiting work could keep busy.
    pub nodes: usize,
}

#[derive(Debug, Default, PartialEq)]
pub struct Orders {
    pub submit: usize,
    pub withdraw: Vec<String>,
}

#[derive(Default)]
pub struct Pool {
    /// The jobs that were last known to exist, and whether each one's agent is yet to be heard from.
    awaited: BTreeMap<String, bool>,
    has_looked: bool,
    /// Since an agent last got through.
    failures: usize,
    not_before: Millis,
    failure: Option<String>,
    /// Why a job is pending, or why Slurm cannot be asked.
    delay: Option<String>,
}

impl Pool {
    /// Whether there is any reason to ask Slurm. The first look finds an earlier coordinator's jobs.
    pub fn is_active(&self, demand: Demand) -> bool {
        !self.has_looked || demand.nodes > 0 || !self.awaited.is_empty()
    }

    /// `jobs` are this pool's, and `registered` those whose agents the coordinator knows.
    pub fn review(
        &mut self,
        now: Millis,
        max_jobs: usize,
        demand: Demand,
        jobs: &[&Job],
        registered: &HashSet<String>,
    ) -> Orders {
        let first_look = !std::mem::replace(&mut self.has_looked, true);
        for job in jobs {
            self.awaited.entry(job.id.clone()).or_insert(!first_look || job.pending.is_some());
        }
        for (id, awaited) in std::mem::take(&mut self.awaited) {
            let heard = registered.contains(&id);
            if awaited && heard {
                (self.failures, self.not_before, self.failure) = (0, 0, None);
            }
            if jobs.iter().any(|job| job.id == id) {
                self.awaited.insert(id, awaited && !heard);
            } else if awaited && !heard {
                self.failed(
                    now,
                    format!("job {id} ended before its agent registered: see its log"),
                );
            }
        }

        let pending = || jobs.iter().filter_map(|job| Some((&job.id, job.pending.as_ref()?)));
        self.delay = pending().next().map(|(id, reason)| format!("job {id} is pending ({reason})"));
        if !demand.unfinished {
            let withdraw: Vec<String> = pending().map(|(id, _)| id.clone()).collect();
            self.awaited.extend(withdraw.iter().map(|id| (id.clone(), false)));
            return Orders { submit: 0, withdraw };
        }
        let on_their_way = self.awaited.values().filter(|awaited| **awaited).count();
        let wanted =
            demand.nodes.saturating_sub(on_their_way).min(max_jobs.saturating_sub(jobs.len()));
        // The pool at most doubles, so that a short run does not take every node that it may.
        let step = if self.failure.is_some() { 1 } else { jobs.len().max(1) };
        Orders {
            submit: if now < self.not_before { 0 } else { wanted.min(step) },
            withdraw: Vec::new(),
        }
    }

    pub fn submitted(&mut self, id: String) {
        self.awaited.insert(id, true);
    }

    pub fn failed(&mut self, now: Millis, failure: String) {
        tracing::warn!("Slurm: {failure}");
        self.not_before =
            now + PAUSES.build().nth(self.failures).unwrap_or_default().as_millis() as Millis;
        self.failures += 1;
        self.failure = Some(failure);
    }

    /// Slurm could not be asked for its jobs.
    pub fn cannot_list(&mut self, why: String) {
        if self.delay.as_ref() != Some(&why) {
            tracing::warn!("Slurm: {why}");
        }
        self.delay = Some(why);
    }

    /// What to tell someone who waits for an agent.
    pub fn note(&self) -> Option<String> {
        self.delay.as_ref().or(self.failure.as_ref()).map(|note| format!("Slurm: {note}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLENTY: Demand = Demand { unfinished: true, nodes: usize::MAX };
    const NOTHING: Demand = Demand { unfinished: false, nodes: 0 };

    /// A letter a job, numbered from 0: `p`ending, `s`tarting, `r`egistered, or `-` for gone.
    fn review(pool: &mut Pool, now: Millis, demand: Demand, letters: &str) -> Orders {
        let lettered = || letters.chars().enumerate().map(|(id, letter)| (id.to_string(), letter));
        let job = |(id, letter)| Job {
            id,
            cluster: None,
            pending: (letter == 'p').then(|| "Priority".into()),
        };
        let jobs: Vec<Job> = lettered().filter(|(_, letter)| *letter != '-').map(job).collect();
        let registered =
            lettered().filter(|(_, letter)| *letter == 'r').map(|(id, _)| id).collect();
        pool.review(now, 5, demand, &Vec::from_iter(&jobs), &registered)
    }

    #[test]
    fn the_pool_doubles_up_to_its_limit_and_replaces_a_preempted_job() {
        let mut pool = Pool::default();
        let submitted = ["", "s", "rp", "rrpp", "rrrrr", "-rrrr"]
            .map(|jobs| review(&mut pool, 0, PLENTY, jobs).submit);
        assert_eq!(submitted, [1, 1, 2, 1, 0, 1]);
        assert_eq!(pool.note(), None);
    }

    #[test]
    fn jobs_on_their_way_count_against_the_demand() {
        let one = Demand { unfinished: true, nodes: 1 };
        let mut pool = Pool::default();
        assert_eq!(
            ["", "p", "s", "r"].map(|jobs| review(&mut pool, 0, one, jobs).submit),
            [1, 0, 0, 1]
        );
    }

    #[test]
    fn pending_jobs_keep_their_place_until_the_work_is_done() {
        let mut pool = Pool::default();
        let between_waves = Demand { unfinished: true, nodes: 0 };
        assert_eq!(review(&mut pool, 0, between_waves, "rp"), Orders::default());
        assert_eq!(pool.note().unwrap(), "Slurm: job 1 is pending (Priority)");
        assert_eq!(review(&mut pool, 0, NOTHING, "rp").withdraw, ["1"]);
        review(&mut pool, 0, NOTHING, "--");
        assert!(!pool.is_active(NOTHING) && pool.note().is_none());
    }

    #[test]
    fn failures_back_off_until_an_agent_gets_through() {
        let mut pool = Pool::default();
        pool.failed(0, "refused".into());
        assert_eq!([9_999, 10_000].map(|now| review(&mut pool, now, PLENTY, "").submit), [0, 1]);
        pool.submitted("0".into());
        assert_eq!(
            [11_000, 30_999, 31_000].map(|now| review(&mut pool, now, PLENTY, "-").submit),
            [0, 0, 1]
        );
        assert!(pool.note().unwrap().contains("job 0 ended before its agent registered"));
        pool.submitted("1".into());
        assert_eq!((review(&mut pool, 32_000, PLENTY, "-r").submit, pool.note()), (1, None));
    }
}
