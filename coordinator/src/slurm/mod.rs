//! Starts agents as Slurm jobs while work waits for them.
//!
//! Nothing is stored. Slurm knows the jobs by their names, so a restarted coordinator finds its own.

mod commands;
mod pool;

use std::{collections::HashSet, os::unix::ffi::OsStrExt, sync::Arc, time::Duration};

use anyhow::Result;
use primfleet_suites::config::Slurm;
use sha2::{Digest, Sha256};

use self::pool::{Demand, Pool};
use crate::{coordinator::Coordinator, scheduler::Millis};

/// How often `squeue` is called, while there are jobs or work waits.
const POLL: Duration = Duration::from_secs(5);

/// One architecture's jobs.
struct Partition<'a> {
    arch: &'a str,
    settings: &'a Slurm,
    job_name: String,
    pool: Pool,
}

/// What the scheduler says at one moment.
struct Outlook {
    now: Millis,
    /// By partition.
    demands: Vec<Demand>,
    registered: HashSet<String>,
}

impl Coordinator {
    /// Runs for ever. `url` is for agents whose `[slurm.ARCH]` table names none.
    pub async fn start_agents(self: Arc<Self>, url: String) {
        // Several coordinators may submit as one user.
        let hostname = std::fs::read("/proc/sys/kernel/hostname").unwrap_or_default();
        let identity =
            Sha256::new().chain_update(hostname).chain_update(self.data.as_os_str().as_bytes());
        let identity = hex::encode(&identity.finalize()[..4]);
        let partitions = self.config.slurm.iter().map(|(arch, settings)| Partition {
            arch,
            settings,
            job_name: format!("primfleet-{arch}-{identity}"),
            pool: Pool::default(),
        });
        let mut partitions: Vec<Partition> = partitions.collect();
        while !partitions.is_empty() {
            if let Err(error) = self.review_jobs(&mut partitions, &url).await {
                tracing::warn!("cannot review Slurm jobs: {error:#}");
            }
            tokio::time::sleep(POLL).await;
        }
    }

    async fn review_jobs(&self, partitions: &mut [Partition<'_>], url: &str) -> Result<()> {
        let demands = self.outlook(partitions).await?.demands;
        if !partitions.iter().zip(demands).any(|(one, demand)| one.pool.is_active(demand)) {
            return Ok(());
        }
        let names: Vec<&str> = partitions.iter().map(|one| one.job_name.as_str()).collect();
        let jobs = commands::jobs(&names).await;
        // Taken after the list, so that an agent which came and went meanwhile is known to have come.
        let Outlook { now, demands, registered } = self.outlook(partitions).await?;
        let mut notes = Vec::new();
        for (partition, demand) in partitions.iter_mut().zip(demands) {
            let Partition { arch, settings, job_name, pool } = partition;
            match &jobs {
                Ok(jobs) => {
                    let own: Vec<_> = jobs.iter().filter(|job| job.name == *job_name).collect();
                    let orders =
                        pool.review(now, settings.max_jobs as usize, demand, &own, &registered);
                    for job in orders.withdraw {
                        tracing::info!(
                            job,
                            arch,
                            "withdrawing a Slurm job that is no longer needed"
                        );
                        commands::withdraw(&job)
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
                Err(error) => pool.blinded(format!("{error:#}")),
            }
            notes.extend(pool.note().map(|note| (arch.to_string(), note)));
        }
        self.dispatcher
            .call(|core| {
                core.scheduler.starter_notes = notes.into_iter().collect();
                Ok(())
            })
            .await
    }

    async fn outlook(&self, partitions: &[Partition<'_>]) -> Result<Outlook> {
        let archs: Vec<String> = partitions.iter().map(|one| one.arch.to_owned()).collect();
        self.dispatcher
            .call(move |core| {
                let scheduler = &core.scheduler;
                let (waiting, devices) = (scheduler.demand(), scheduler.device_statuses());
                let demand = |arch: &String| Demand {
                    unfinished: scheduler.needs(arch),
                    nodes: waiting.get(arch).copied().unwrap_or_default(),
                };
                let demands = archs.iter().map(demand).collect();
                let registered = devices.into_iter().map(|device| device.slurm_job).collect();
                Ok(Outlook { now: scheduler.now(), demands, registered })
            })
            .await
    }
}
