//! The answer to "may this be merged?"

use std::collections::BTreeSet;

use super::view::{Row, View};
use crate::{
    Verdict,
    model::{Pairing, Problem, ProblemKind},
    words::{count, list, number},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Fail,
    /// The run did not find out.
    Unknown,
    Pass,
    /// There was nothing to compare with.
    Info,
}

pub struct Headline {
    pub answer: Answer,
    pub title: String,
    /// One or two sentences.
    pub detail: String,
    /// What a reader must know before trusting the figures.
    pub caveats: Vec<String>,
}

impl Headline {
    pub fn of(view: &View) -> Headline {
        let (answer, title) = answer(view);
        Headline { answer, title, detail: detail(view), caveats: caveats(view) }
    }
}

fn answer(view: &View) -> (Answer, String) {
    let has = |kind| view.info.problems.iter().any(|problem| problem.kind == kind);
    let unknown = |why: &str| (Answer::Unknown, format!("No answer: {why}"));
    let broke = view.rows.iter().filter(|row| row.verdict.fails_run()).count()
        - view.count(Verdict::Regressed);
    let faults = [
        has(ProblemKind::HeadDoesNotBuild).then(|| "head does not build".to_owned()),
        (broke > 0).then(|| format!("{} broke", count(broke, "case"))),
        Some(view.count(Verdict::Regressed))
            .filter(|&n| n > 0)
            .map(|n| format!("{} regressed", count(n, "case"))),
    ];
    let faults: Vec<String> = faults.into_iter().flatten().collect();
    let decided = [Verdict::Unchanged, Verdict::Improved]
        .map(|verdict| view.count(verdict))
        .iter()
        .sum::<usize>();
    let in_doubt = view.count(Verdict::Inconclusive);
    // A night's commits are merged already.
    let [fail, pass] =
        if view.nightly { ["Failed", "Passed"] } else { ["Do not merge", "Safe to merge"] };

    if has(ProblemKind::BadInput) {
        unknown("the run could not be carried out")
    } else if !faults.is_empty() {
        (Answer::Fail, format!("{fail}: {}", list(&faults, "and")))
    } else if has(ProblemKind::BaseDoesNotBuild) {
        unknown("base does not build")
    } else if has(ProblemKind::Incomplete) {
        unknown("the run is incomplete")
    } else if view.rows.iter().all(|row| row.verdict.head_ns.or(row.verdict.base_ns).is_none()) {
        unknown("nothing could be measured")
    } else if view
        .rows
        .iter()
        .all(|row| row.verdict.head_ns.is_none() || row.verdict.base_ns.is_none())
    {
        (Answer::Info, "Measured, but no case on both sides: nothing to compare".to_owned())
    } else if in_doubt > decided {
        (Answer::Unknown, "No regression found, but most cases are inconclusive".to_owned())
    } else if in_doubt > 0 {
        (Answer::Pass, format!("No regression found; {} inconclusive", count(in_doubt, "case")))
    } else {
        (Answer::Pass, format!("{pass}: nothing regressed"))
    }
}

fn detail(view: &View) -> String {
    if view.rows.is_empty() {
        return "No case was run.".to_owned();
    }
    let cases: BTreeSet<&str> = view.rows.iter().map(|row| row.id()).collect();
    let everywhere: Vec<usize> = (0..view.rows.len()).collect();
    let extent = format!("{} on {}", count(cases.len(), "case"), view.platforms_of(&everywhere));
    if cases.len() == view.rows.len() {
        format!("{extent}.")
    } else {
        format!("{extent}, counted once for each: {} verdicts.", number(view.rows.len()))
    }
}

fn caveats(view: &View) -> Vec<String> {
    let mut caveats = Vec::new();
    let compared = view.rows.iter().any(|row| row.verdict.change.is_some());
    match view.info.pairing {
        Pairing::Unpaired if compared => caveats.push(
            "The two sides were not paired: they were measured at different times, so a change may \
             be the machine's and not the commit's."
                .to_owned(),
        ),
        Pairing::Files if compared => caveats.push(
            "Compared from result files, the nth of each side forming a round. That holds only if \
             the sides took turns on one device."
                .to_owned(),
        ),
        _ => {}
    }
    let platforms = view.info.platforms.iter().zip(&view.platforms);
    let identical = platforms.filter(|(info, _)| {
        !info.head_artifact.is_empty() && info.head_artifact == info.base_artifact
    });
    let identical: Vec<&String> = identical.map(|(_, label)| label).collect();
    if !identical.is_empty() {
        let on = list(&identical, "and");
        caveats.push(format!("Base and head built to the same artifact for {on}: any change there is the fleet's noise."));
    }
    let lost =
        |row: &&Row| row.verdict.verdict == Verdict::Unsupported && row.verdict.base_ns.is_some();
    let lost = view.rows.iter().filter(lost).count();
    caveats
        .extend((lost > 0).then(|| format!("Head skips {} that base runs.", count(lost, "case"))));
    caveats.extend(view.info.notes.iter().cloned());
    caveats
}

/// `Head does not build on gfx942`
pub fn problem_title(problem: &Problem) -> String {
    let what = match problem.kind {
        ProblemKind::BadInput => "Bad input",
        ProblemKind::HeadDoesNotBuild => "Head does not build",
        ProblemKind::BaseDoesNotBuild => "Base does not build",
        ProblemKind::Incomplete => "Incomplete",
    };
    if problem.arch.is_empty() { what.to_owned() } else { format!("{what} on {}", problem.arch) }
}
