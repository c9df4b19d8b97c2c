//! A week or a release, summed up from the nights that measured it.

mod page;

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Result, bail};
use primfleet_analysis::{Analysis, model::GeoMean};
use primfleet_model::{
    Finding, Platform,
    format::{family, short_commit},
};
use serde::Serialize;

pub use self::page::{FILES, Links};
use super::nightly::Nightly;
use crate::{engine::Runs, error::RequestError};

const DEFAULT_SPAN: &str = "7d";

pub struct Reviewer(pub Runs);

/// Whether the repository is fetched. A page that anyone may load does not do that.
#[derive(PartialEq)]
pub enum Fetch {
    First,
    No,
}

#[derive(Serialize)]
pub struct Review {
    pub suite: String,
    pub from: Named,
    pub to: Named,
    pub commits: usize,
    /// The tags after `from`, up to `to`.
    pub tags: Vec<String>,
    pub nights: Vec<u64>,
    pub platforms: Vec<PlatformChange>,
    /// Those whose culprits lie in the range, as they stand today.
    pub findings: Vec<Finding>,
    pub notes: Vec<String>,
}

#[derive(Clone, Serialize)]
pub struct Named {
    pub commit: String,
    /// Its tags, or else its abbreviated hash.
    pub name: String,
}

#[derive(Serialize)]
pub struct PlatformChange {
    pub platform: Platform,
    /// What its nights cover, which need not be the whole range.
    pub from: Named,
    pub to: Named,
    pub geomean: Change,
    /// Each family's geometric mean, less 1.
    pub families: BTreeMap<String, f64>,
}

/// The product of some runs' geometric means of head time / base time, less 1; with a 90% interval.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Change {
    pub change: f64,
    pub change_low: f64,
    pub change_high: f64,
}

impl Change {
    /// The runs are independent, so the half-widths of their intervals add in quadrature.
    fn multiply(&mut self, by: &GeoMean) {
        let reach = |high: f64, change: f64| high.ln_1p() - change.ln_1p();
        let reach = reach(self.change_high, self.change)
            .hypot(reach(by.change_high.unwrap_or(by.change), by.change));
        let log = self.change.ln_1p() + by.change.ln_1p();
        [self.change, self.change_low, self.change_high] =
            [log, log - reach, log + reach].map(f64::exp_m1);
    }
}

impl Reviewer {
    /// `from` is a revision, or a duration that counts back from `to`. Either may be empty.
    pub async fn review(&self, suite: &str, from: &str, to: &str, fetch: Fetch) -> Result<Review> {
        let (suite, repository) = self.0.suite(suite)?;
        if fetch == Fetch::First {
            repository.fetch().await?;
        }
        let to = if to.trim().is_empty() {
            repository.tip().await?
        } else {
            repository.resolve(to).await?
        };
        let from = Some(from.trim()).filter(|from| !from.is_empty()).unwrap_or(DEFAULT_SPAN);
        // `1234567d` is a hash, and nobody reviews that many days.
        let from = match humantime::parse_duration(from)
            .ok()
            .filter(|_| from.len() < 7 || from.contains(' '))
        {
            Some(span) => repository.older_by(&to, span.as_secs()).await?,
            None => repository.resolve(from).await?,
        };
        let line = repository.first_parents(Some(&from), &to).await?;
        if line.is_empty() {
            bail!(RequestError::BadInput(format!(
                "{to:.12} has no commit that {from:.12} lacks: are they the wrong way round?"
            )));
        }
        let tags = repository.tags().await?;
        let named = |commit: &str| Named {
            commit: commit.to_owned(),
            name: tags
                .get(commit)
                .map_or_else(|| short_commit(commit).to_owned(), |names| names.join(", ")),
        };

        let (name, within) = (suite.name.clone(), HashSet::<&String>::from_iter(&line));
        let mut nights = self.0.read(move |store| store.nights(Some(&name), u32::MAX)).await?;
        nights.retain(|night| night.exit_status.is_some() && within.contains(&night.head_commit));
        nights.reverse();
        let (mut platforms, mut left_out, mut notes) = (BTreeMap::new(), 0, Vec::new());
        for night in &nights {
            for &run in night.reference_runs.iter().chain(&night.runs) {
                let unread =
                    |error| format!("Run {run} is left out, since it cannot be read: {error:#}");
                let spec = self.0.spec_of(run).await.map_err(|error| notes.push(unread(error)));
                let Ok(spec) = spec else { continue };
                // Of the reference runs, only a whole one of a toolchain shows what no night's own does.
                let is_wanted = if night.runs.contains(&run) {
                    spec.base_commit != spec.head_commit
                } else {
                    spec.base_built.is_some() && spec.cases.is_empty()
                };
                if is_wanted {
                    // The repository may have lost the base.
                    let own = repository.first_parents(Some(&spec.base_commit), &spec.head_commit);
                    let own = own.await.unwrap_or_default();
                    match self.0.outcome(run).await {
                        Ok(analysis) => {
                            left_out += add_run(&mut platforms, &analysis, &own, &mut notes, named)
                        }
                        Err(error) => notes.push(unread(error)),
                    }
                }
            }
        }

        let measure = format!(
            "To measure the whole range: coordinator submit --suite {} --base {from:.12} --commit {to:.12}",
            suite.name
        );
        if platforms.is_empty() {
            notes.push(format!("No night has compared these commits. {measure}"));
        } else if platforms.values().any(|it| it.from.commit != from || it.to.commit != to) {
            notes.push(format!(
                "The nights do not begin and end where this range does, so neither do the means. {measure}"
            ));
        }
        if left_out > 0 {
            notes.push(format!(
                "Comparisons that are left out, as incomplete or as overlapping others: {left_out}."
            ));
        }
        let nights = Vec::from_iter(nights.iter().map(|night| night.night));
        let mut findings = Nightly { runs: self.0.clone() }.findings(&suite.name, None).await?;
        findings.retain(|finding| {
            if finding.causes.is_empty() || finding.blames_toolchain() {
                return nights.contains(&finding.night);
            }
            finding
                .causes
                .iter()
                .any(|it| within.contains(&it.commit) || within.contains(&it.merge))
        });
        Ok(Review {
            suite: suite.name.clone(),
            from: named(&from),
            to: named(&to),
            commits: line.len(),
            tags: line.iter().filter_map(|commit| tags.get(commit)).flatten().cloned().collect(),
            nights,
            platforms: platforms.into_values().collect(),
            findings,
            notes,
        })
    }
}

/// Multiplies a run's means into those of its platforms. Returns how many platforms it leaves out.
/// `commits` are those that head has and base lacks.
fn add_run(
    platforms: &mut BTreeMap<Platform, PlatformChange>,
    analysis: &Analysis,
    commits: &[String],
    notes: &mut Vec<String>,
    named: impl Fn(&str) -> Named,
) -> usize {
    let (info, mut left_out) = (&analysis.data.info, 0);
    let is_of_toolchain = info.base_commit == info.head_commit;
    for (index, platform) in info.platforms.iter().map(|it| &it.platform).enumerate() {
        let is_whole = |it: &&GeoMean| {
            it.family.is_none() && (it.platform_index == Some(index) || info.platforms.len() == 1)
        };
        let follows = is_of_toolchain
            || platforms.get(platform).is_none_or(|so_far| !commits.contains(&so_far.to.commit));
        let is_complete = info.problems.iter().all(|problem| problem.arch != platform.arch);
        let Some(whole) = info.geomeans.iter().find(is_whole).filter(|_| follows && is_complete)
        else {
            left_out += 1;
            continue;
        };
        if let Some(so_far) = platforms.get(platform)
            && so_far.to.commit != info.base_commit
            && !is_of_toolchain
        {
            let (from, to) = (&so_far.to.name, named(&info.base_commit).name);
            notes.push(format!(
                "The means of {} lack what lies between {from} and {to}.",
                platform.arch
            ));
        }
        let so_far = platforms.entry(platform.clone()).or_insert_with(|| PlatformChange {
            platform: platform.clone(),
            from: named(&info.base_commit),
            to: named(&info.head_commit),
            geomean: Change::default(),
            families: BTreeMap::new(),
        });
        if !is_of_toolchain {
            so_far.to = named(&info.head_commit);
        }
        so_far.geomean.multiply(whole);
        // A run's means by family take in all of its platforms, so these come from the cases.
        let mut families = HashMap::<&str, Vec<f64>>::new();
        for (row, case) in analysis
            .verdicts
            .iter()
            .zip(&analysis.data.cases)
            .filter(|(_, case)| case.platform == index)
        {
            let change = if row.same_code { Some(0.0) } else { row.change };
            families.entry(family(&case.case)).or_default().extend(change.map(f64::ln_1p));
        }
        for (family, logs) in families.into_iter().filter(|(_, logs)| !logs.is_empty()) {
            let change = so_far.families.entry(family.to_owned()).or_default();
            *change = (change.ln_1p() + logs.iter().sum::<f64>() / logs.len() as f64).exp_m1();
        }
    }
    left_out
}
