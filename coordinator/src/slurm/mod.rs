//! Starts agents as Slurm jobs while work waits for them.
//!
//! Nothing is stored. Slurm knows the jobs by their names, so a restarted coordinator finds its own.

mod commands;
mod pool;

use std::{os::unix::ffi::OsStrExt, time::Duration};

use anyhow::Result;
use primfleet_suites::config::Slurm;
use sha2::{Digest, Sha256};

use self::pool::{Demand, Pool};
use crate::engine::{self, Runs};

/// How often `squeue` is called, while there are jobs or work waits.
const POLL: Duration = Duration::from_secs(5);

/// One architecture's jobs.
struct Partition {
    arch: String,
    settings: Slurm,
    job_name: String,
    pool: Pool,
}

pub struct SlurmStarter(pub Runs);

impl SlurmStarter {
    /// Runs for ever. `url` is for agents whose `[slurm.ARCH]` table names none.
    pub async fn run(self, url: String) {
        // Several coordinators may submit as one user.
        let hostname = std::fs::read("/proc/sys/kernel/hostname").unwrap_or_default();
        let identity = Sha256::new()
            .chain_update(hostname)
            .chain_update(self.0.data_dir().as_os_str().as_bytes());
        let identity = hex::encode(&identity.finalize()[..4]);
        let mut partitions: Vec<Partition> = Vec::new();
        loop {
            let config = self.0.config();
            // A table that a reload has removed gets no more jobs. Those that it has end when idle.
            partitions.retain(|partition| config.slurm.contains_key(&partition.arch));
            for (arch, settings) in config.slurm.clone() {
                match partitions.iter_mut().find(|partition| partition.arch == arch) {
                    Some(partition) => partition.settings = settings,
                    None => {
                        if settings.sandbox.is_none() {
                            tracing::warn!(
                                "the jobs of [slurm.{arch}] go without a sandbox on nodes where it \
                                 cannot work: set `sandbox = true` to refuse those"
                            );
                        }
                        let job_name = format!("primfleet-{arch}-{identity}");
                        partitions.push(Partition {
                            arch,
                            settings,
                            job_name,
                            pool: Pool::default(),
                        });
                    }
                }
            }
            if let Err(error) = self.review_jobs(&mut partitions, &url).await {
                tracing::warn!("cannot review Slurm jobs: {error:#}");
            }
            tokio::time::sleep(POLL).await;
        }
    }

    async fn review_jobs(&self, partitions: &mut [Partition], url: &str) -> Result<()> {
        let fleet = self.0.fleet();
        let before = fleet.demand().await?;
        if !partitions.iter().any(|one| one.pool.is_active(one.demand(&before))) {
            return Ok(());
        }
        let mut listings = Vec::new();
        for partition in partitions.iter() {
            listings.push(commands::jobs(&partition.job_name, &partition.settings).await);
        }
        // Taken after the list, so that an agent which came and went meanwhile is known to have come.
        let of_fleet = fleet.demand().await?;
        let (now, registered) = (of_fleet.now, &of_fleet.registered_jobs);
        let mut notes = Vec::new();
        for (partition, jobs) in partitions.iter_mut().zip(listings) {
            let demand = partition.demand(&of_fleet);
            let Partition { arch, settings, job_name, pool } = partition;
            match jobs {
                Ok(jobs) => {
                    let own = Vec::from_iter(&jobs);
                    let orders =
                        pool.review(now, settings.max_jobs as usize, demand, &own, registered);
                    for job in jobs.iter().filter(|job| orders.withdraw.contains(&job.id)) {
                        tracing::info!(
                            job = job.id,
                            arch,
                            "withdrawing a Slurm job that is no longer needed"
                        );
                        commands::withdraw(job)
                            .await
                            .unwrap_or_else(|error| tracing::warn!("{error:#}"));
                    }
                    for _ in 0..orders.submit {
                        match commands::submit(job_name, arch, settings, url).await {
                            Ok(job) => {
                                tracing::info!(job, arch, "submitted a Slurm job");
                                pool.submitted(job);
                            }
                            Err(error) => {
                                pool.failed(now, format!("{error:#}"));
                                break;
                            }
                        }
                    }
                }
                // Without the list the limit cannot be kept, so nothing is submitted.
                Err(error) => pool.cannot_list(format!("{error:#}")),
            }
            notes.extend(pool.note().map(|note| (arch.to_string(), note)));
        }
        fleet.set_start_delays(notes.into_iter().collect()).await
    }
}

impl Partition {
    fn demand(&self, of_fleet: &engine::Demand) -> Demand {
        let nodes = of_fleet.devices.get(&self.arch).copied();
        Demand { unfinished: nodes.is_some(), nodes: nodes.unwrap_or_default() }
    }
}
