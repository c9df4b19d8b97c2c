//! Two stored runs as the sides of one.

use std::collections::BTreeMap;

use primfleet_proto::Side;

use crate::{
    Error,
    model::{
        Measurement, Pairing, PlannedCase, PlatformInfo, Problem, ProblemKind, RunData, RunInfo,
    },
};

/// The head side of `base` against the head side of `head`, matched by case and platform.
///
/// The runs may be of different suites. Platforms that only one of them has are left out, with a
/// note. Fails if no platform is left, or if the runs asked for different sizes or seeds.
pub fn unpaired(base: &RunData, head: &RunData) -> Result<RunData, Error> {
    let mut data = RunData { info: info(&base.info, &head.info)?, ..RunData::default() };
    let mut known: BTreeMap<(usize, &str), usize> = BTreeMap::new();
    // Head goes first, so that its order, parameters and policies stand.
    for (side, run) in [(Side::Head, head), (Side::Base, base)] {
        let mut places = vec![None; run.cases.len()];
        for (index, case) in run.cases.iter().enumerate().filter(|(_, case)| case.in_head) {
            let common = data
                .info
                .platforms
                .iter()
                .position(|info| info.platform == *run.platform_of(index));
            let Some(platform) = common else { continue };
            let place = *known.entry((platform, &case.case)).or_insert_with(|| {
                data.cases.push(PlannedCase {
                    platform,
                    in_base: false,
                    in_head: side == Side::Head,
                    ..case.clone()
                });
                data.cases.len() - 1
            });
            data.cases[place].in_base = side == Side::Base;
            places[index] = Some(place);
        }
        let own = run.measurements.iter().filter(|m| m.side == Side::Head);
        data.measurements.extend(
            own.filter_map(|m| Some(Measurement { case: places[m.case]?, side, ..m.clone() })),
        );
    }
    Ok(data)
}

fn info(base: &RunInfo, head: &RunInfo) -> Result<RunInfo, Error> {
    let refuse = |what: &str, of_base: String, of_head: String| {
        Error::Input(format!(
            "runs {} and {} cannot be compared: their {what} differ ({of_base}, and {of_head})",
            base.run, head.run
        ))
    };
    // A default size may equal a requested one: the verdicts compare the sizes that cases report.
    if let Some((of_base, of_head)) = base.size.zip(head.size).filter(|(a, b)| a != b) {
        return Err(refuse("sizes", format!("{of_base} bytes"), format!("{of_head} bytes")));
    }
    if base.suite == head.suite && base.seed != head.seed {
        let seed = |info: &RunInfo| info.seed.map_or("the default".into(), |seed| seed.to_string());
        return Err(refuse("seeds", seed(base), seed(head)));
    }

    let (mut platforms, mut notes) = (Vec::new(), Vec::new());
    for ours in &head.platforms {
        let Some(theirs) = base.platforms.iter().find(|info| info.platform == ours.platform) else {
            continue;
        };
        if theirs.toolchain != ours.toolchain
            && !theirs.toolchain.is_empty()
            && !ours.toolchain.is_empty()
        {
            notes.push(format!(
                "{}: the toolchain changed from {} to {}",
                name(ours),
                theirs.toolchain,
                ours.toolchain
            ));
        }
        platforms
            .push(PlatformInfo { base_artifact: theirs.head_artifact.clone(), ..ours.clone() });
    }
    if platforms.is_empty() {
        let names = |info: &RunInfo| match info.platforms.len() {
            0 => "none".into(),
            _ => info.platforms.iter().map(name).collect::<Vec<_>>().join(" or "),
        };
        return Err(refuse("platforms", names(base), names(head)));
    }
    let share = 1.0 / platforms.len() as f64;
    platforms.iter_mut().for_each(|info| info.share = share);
    for run in [base, head] {
        let alone = run
            .platforms
            .iter()
            .filter(|info| platforms.iter().all(|kept| kept.platform != info.platform));
        notes.extend(
            alone.map(|info| format!("{} is left out: only run {} has it", name(info), run.run)),
        );
    }
    if base.suite != head.suite {
        notes.push(format!("base is of suite {}, and head of suite {}", base.suite, head.suite));
    }

    Ok(RunInfo {
        run: format!("{}..{}", base.run, head.run),
        base_commit: base.head_commit.clone(),
        started_unix_ms: base.started_unix_ms.min(head.started_unix_ms),
        finished_unix_ms: base.finished_unix_ms.max(head.finished_unix_ms),
        pairing: Pairing::Unpaired,
        platforms,
        problems: (problems(base, ProblemKind::BaseDoesNotBuild))
            .chain(problems(head, ProblemKind::HeadDoesNotBuild))
            .collect(),
        notes,
        ..head.clone()
    })
}

/// The problems of a run that bear on its head side.
fn problems(run: &RunInfo, failed_build: ProblemKind) -> impl Iterator<Item = Problem> {
    run.problems.iter().filter_map(move |problem| {
        let kind = match problem.kind {
            ProblemKind::BaseDoesNotBuild => return None,
            ProblemKind::HeadDoesNotBuild => failed_build,
            kind => kind,
        };
        Some(Problem {
            kind,
            message: format!("run {}: {}", run.run, problem.message),
            ..problem.clone()
        })
    })
}

fn name(info: &PlatformInfo) -> String {
    let parts = [&info.platform.arch, &info.platform.model, &info.platform.partition];
    parts.map(String::as_str).join(" ").trim().into()
}
