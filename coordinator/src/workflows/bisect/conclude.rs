//! A search's conclusions, in commits and words.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use primfleet_analysis::Analysis;
use primfleet_model::{Bisection, Culprit, Effect, ExitStatus, Verdict};

use super::{Bisector, case_bisection::Limit, search::Search};

impl Bisector {
    /// Finishes `status`. `last` is the outcome of its last comparison.
    pub(super) async fn conclude(
        &self,
        status: &mut Bisection,
        search: &Search,
        commits: &[String],
        last: Option<&Analysis>,
    ) -> Result<()> {
        let (_, repository) = self.runs.suite(&status.suite)?;
        // Only the problems and the metrics of the ends bear on the answer.
        let (mut problems, mut metrics) = (BTreeSet::new(), BTreeMap::new());
        for &run in &status.runs {
            let ends = self.runs.status(run).await?;
            if (&ends.base_commit, &ends.head_commit) == (&status.good_commit, &status.bad_commit) {
                problems.extend(ends.problems.iter().map(|p| format!("{}: {}", p.arch, p.message)));
                let analysis = self.runs.outcome(run).await?;
                metrics.extend(
                    analysis.rows().filter_map(|(key, row)| Some((key, row.metric.clone()?))),
                );
            }
        }
        let mut groups = BTreeMap::<_, Vec<Effect>>::new();
        for (on, suspect) in search.suspects() {
            let effect = Effect::new(on.clone(), suspect.slowdown.map(f64::exp_m1));
            let effect = Effect { metric: metrics.get(on).cloned(), ..effect };
            groups.entry((suspect.span, suspect.limit)).or_default().push(effect);
        }
        for ((span, limit), mut cases) in groups {
            let severity = |effect: &Effect| effect.change.unwrap_or(f64::INFINITY);
            cases.sort_by(|a, b| severity(b).total_cmp(&severity(a)));
            status.culprits.push(Culprit {
                commit: commits[span.head].clone(),
                subject: repository.subject(&commits[span.head]).await?,
                first_commit: commits[span.base + 1].clone(),
                commits: span.commits() as u32,
                good_commit: commits[span.base].clone(),
                reason: reason(limit).into(),
                cases,
            });
        }
        status.unbuildable = search.unbuildable().iter().map(|&at| commits[at].clone()).collect();

        let abandoned = search.abandoned().join(", ");
        if status.stopped.is_empty() && !abandoned.is_empty() {
            status.stopped = format!("the fleet keeps failing to compare commits on {abandoned}");
        }
        status.notes.extend(problems);
        let doubtful = last.map_or(0, |last| last.count(Verdict::Inconclusive));
        if status.culprits.is_empty() && doubtful > 0 {
            status.notes.push(format!("Cases that are inconclusive between the ends: {doubtful}."));
        }
        status.exit_status = Some(match last {
            _ if !status.culprits.is_empty() => ExitStatus::Failed,
            Some(ends) if status.stopped.is_empty() => ends.exit_status(),
            _ => ExitStatus::Incomplete,
        });
        Ok(())
    }
}

fn reason(limit: Limit) -> &'static str {
    match limit {
        Limit::OneCommit => "",
        Limit::Unmeasurable => "those before the last do not build, or cannot run the case",
        Limit::Diffuse => "no part of them shows the change alone: it is gradual or in the noise",
        Limit::Unfinished => "the search stopped early",
    }
}
