//! Gives a night's findings their culprits, and accepts or opens each by its culprits' waivers.

use std::collections::BTreeMap;

use anyhow::Result;
use primfleet_analysis::Analysis;
use primfleet_model::{CaseKey, Culprit, Finding, FindingState, Millis, Night, Verdict, Waiver};

use super::{
    Nightly, findings,
    overlap::Range,
    waived::{self, Step},
};
use crate::engine::wall_clock;

impl Nightly {
    /// `runs` are the night's own and those against references, each with its range. `known` are the
    /// suite's findings, tonight's among them.
    pub(super) async fn record_culprits(
        &self,
        night: &Night,
        runs: &[Analysis],
        ranges: &[Range],
        known: &[Finding],
    ) -> Result<()> {
        let (_, repository) = self.runs.suite(&night.suite)?;
        let mut spans = Vec::new();
        for culprit in night.culprits.iter().filter(|culprit| culprit.change.is_empty()) {
            let commits = repository.first_parents(Some(&culprit.good_commit), culprit.on_branch());
            spans.push((culprit, commits.await?));
        }
        let mut unclaimed = BTreeMap::<&CaseKey, Vec<(&Culprit, Step)>>::new();
        for (culprit, commits) in &spans {
            for effect in &culprit.cases {
                let step = Step { commits, change: effect.change };
                unclaimed.entry(&effect.key).or_default().push((culprit, step));
            }
        }
        let mut waivers = BTreeMap::new();
        for (at, analysis) in runs.iter().enumerate() {
            for (key, row) in analysis.rows().filter(|(_, row)| row.verdict == Verdict::Regressed) {
                waivers.insert((at, key), waived::of_case(analysis, row.case));
            }
        }

        // Of two findings of one case, the first has the shorter range.
        let mut blames = BTreeMap::new();
        for finding in known.iter().filter(|it| it.night == night.night && !it.blames_toolchain()) {
            let (key, run) = (&finding.effect.key, finding.run.to_string());
            let at = runs.iter().position(|it| it.data.info.run == run);
            let (Some(at), Some(unclaimed)) = (at, unclaimed.get_mut(key)) else { continue };
            let position =
                |(culprit, _): &(&Culprit, Step)| ranges[at].position(culprit.on_branch());
            let mut own = Vec::from_iter(unclaimed.extract_if(.., |it| position(it).is_some()));
            own.sort_by_key(position);
            let (culprits, steps): (Vec<_>, Vec<_>) = own.into_iter().unzip();
            if culprits.is_empty() {
                continue;
            }
            let offered = waivers.get(&(at, key.clone())).zip(finding.effect.change);
            let allowing = offered.and_then(|(all, total)| waived::allowing(total, &steps, all));
            let blame = Blame {
                culprits: culprits.into_iter().map(findings::without_cases).collect(),
                waivers: allowing.into_iter().flatten().cloned().collect(),
            };
            blames.insert(finding.finding, blame);
        }

        let (suite, now) = (night.suite.clone(), wall_clock());
        let recorded = self.runs.transact(move |store| {
            for mut finding in store.findings(Some(&suite), None)? {
                if let Some(blame) = blames.get(&finding.finding) {
                    blame.apply(&mut finding, now);
                    store.save_finding(&finding)?;
                }
            }
            Ok(())
        });
        recorded.await
    }
}

/// What bisection found of one finding.
struct Blame {
    /// Oldest first.
    culprits: Vec<Culprit>,
    /// Empty unless they cover all of the culprits.
    waivers: Vec<Waiver>,
}

impl Blame {
    fn apply(&self, finding: &mut Finding, now: Millis) {
        finding.good_commit.clone_from(&self.culprits[0].good_commit);
        findings::blame(finding, &Vec::from_iter(&self.culprits));
        // A person may have decided on it during the bisection.
        if !finding.by.is_empty()
            || (finding.state != FindingState::Open && !waived::is_waived(finding))
        {
            return;
        }
        if self.waivers.is_empty() {
            waived::reopen(finding);
        } else {
            waived::accept(finding, &Vec::from_iter(&self.waivers));
            finding.closed_unix_ms.get_or_insert(now);
        }
    }
}
