//! How often the gate is right about failures, in runs of 300 made-up cases.

use std::fs;

use primfleet_analysis::{Analysis, files, report};
use primfleet_model::{Side, Status, Verdict};
use rand::Rng;
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;

use crate::{
    count,
    fleet::{CASE_TIMEOUT_MS, Ran, Simulated, Suite, case_id, simulate},
    in_parallel, is_red, percent, row,
};

const CASES: usize = 300;
const CASE_MS: u64 = 50;
/// The noise between processes. It is low, so that most cases stop at the first look, and a rare
/// failure has the fewest chances to be seen.
const NOISE: f64 = 0.004;
/// The case that a scenario singles out, and how many are flaky or hang.
const ONE: usize = 7;
const FLAKY: usize = 60;
const HANGING: usize = 40;

/// How a case ends in one process of a side, and its true time as a multiple of base's.
type Behaviour = fn(Side, usize, &mut ChaCha8Rng) -> (Status, f64);

impl Suite for Behaviour {
    fn cases(&self) -> usize {
        CASES
    }

    fn start_process(&mut self, _: &mut ChaCha8Rng) -> u64 {
        0
    }

    fn run(&mut self, side: Side, case: usize, random: &mut ChaCha8Rng) -> Ran {
        let (status, factor) = self(side, case, random);
        let noise = (NOISE * random.sample::<f64, _>(StandardNormal)).exp();
        let samples_ns = if status == Status::Ok { vec![1e5 * factor * noise] } else { Vec::new() };
        Ran { status, samples_ns, duration_ms: CASE_MS }
    }
}

/// Prints the table, and returns whether every target is met.
pub fn report(runs: u64) -> bool {
    println!("| Of {CASES} cases, in {runs} runs | Measured | Target |\n|---|---|---|");
    let met =
        [wrong_at_times(runs), crashes_at_times(runs), flaky(runs), hangs(runs), timing(runs)];
    !met.contains(&false)
}

/// What `look` makes of each run.
fn each<T: Send>(runs: u64, behaviour: Behaviour, look: impl Fn(&Simulated) -> T + Sync) -> Vec<T> {
    in_parallel(runs, |seed| look(&simulate(seed, behaviour)))
}

fn by_chance(chance: f64, status: Status, random: &mut ChaCha8Rng) -> Status {
    if random.random_bool(chance) { status } else { Status::Ok }
}

fn wrong_at_times(runs: u64) -> bool {
    let behaviour: Behaviour = |side, case, random| match (side, case) {
        (Side::Head, ONE) => (by_chance(0.1, Status::Wrong, random), 1.0),
        _ => (Status::Ok, 1.0),
    };
    let all = each(runs, behaviour, |run| (run.head_failures > 0, is_red(run)));
    let (saw, red) = (count(&all, |&(saw, _)| saw), count(&all, |&(saw, red)| saw && red));
    row(
        "One is wrong in 10% of head's processes",
        &format!("{saw} runs see it, and {red} of those exit 1"),
        "Every run that sees it exits 1",
        saw > 0 && red == saw,
    )
}

fn crashes_at_times(runs: u64) -> bool {
    let behaviour: Behaviour = |side, case, random| match (side, case) {
        (Side::Head, ONE) => (by_chance(0.3, Status::Crashed, random), 1.0),
        _ => (Status::Ok, 1.0),
    };
    let all = each(runs, behaviour, |run| {
        (run.head_failures > 0, is_red(run), tells_of_crash(&run.analysis))
    });
    let red = percent(count(&all, |&(_, red, _)| red), runs);
    let (saw, told) = (count(&all, |&(saw, ..)| saw), count(&all, |&(saw, _, told)| saw && told));
    row(
        "One crashes in 30% of head's processes",
        &format!("{red:.1}% exit 1; {saw} runs see a crash, and {told} of those say so"),
        "At least 75% exit 1; all say so in the terminal, summary.md and JUnit",
        red >= 75.0 && told == saw,
    )
}

fn tells_of_crash(analysis: &Analysis) -> bool {
    let folder = tempfile::tempdir().expect("there is a temporary folder");
    report::write(analysis, folder.path()).expect("the reports can be written");
    let read = |name| fs::read_to_string(folder.path().join(name)).expect("it was written");
    let texts = [analysis.table(), read(files::SUMMARY), read(files::JUNIT)];
    texts.iter().all(|text| text.contains("crashed at head") && text.contains(&case_id(ONE)))
}

fn flaky(runs: u64) -> bool {
    fn fails(case: usize, status: Status, random: &mut ChaCha8Rng) -> (Status, f64) {
        (if case < FLAKY { by_chance(0.2, status, random) } else { Status::Ok }, 1.0)
    }
    let kinds: [(&str, Behaviour); 3] = [
        ("report an error", |_, case, random| fails(case, Status::Failed, random)),
        ("crash", |_, case, random| fails(case, Status::Crashed, random)),
        ("are wrong", |_, case, random| fails(case, Status::Wrong, random)),
    ];
    let met = kinds.map(|(how, behaviour)| {
        let timed = |run: &Simulated| {
            count(&run.analysis.verdicts[..FLAKY], |row| row.change_low.is_some())
        };
        let all = each(runs, behaviour, |run| (is_red(run), timed(run)));
        let red = percent(count(&all, |&(red, _)| red), runs);
        let timed = percent(all.iter().map(|(_, timed)| timed).sum(), runs * FLAKY as u64);
        row(
            &format!("Sixty {how} in 20% of processes on both sides"),
            &format!("{red:.1}% exit 1; {timed:.1}% of the sixty are timed"),
            "At most 2% exit 1",
            red <= 2.0,
        )
    });
    !met.contains(&false)
}

fn hangs(runs: u64) -> bool {
    let behaviour: Behaviour = |side, case, _| match side {
        Side::Head if case < HANGING => (Status::Hung, 1.0),
        _ => (Status::Ok, 1.0),
    };
    let all = each(runs, behaviour, |run| {
        (run.analysis.count(Verdict::Broken) == HANGING, run.device_ms)
    });
    let found = count(&all, |&(found, _)| found);
    let longest = all.iter().map(|&(_, ms)| ms).max().unwrap_or(0) as f64 / CASE_TIMEOUT_MS as f64;
    row(
        "Forty hang at head",
        &format!("All forty are `broken` in {found} runs, within {longest:.1} timeouts"),
        "`broken` within 24 timeouts",
        found == all.len() && longest <= 24.0,
    )
}

/// The rule's own benchmark has the figures for timing. These show that failures do not spoil it.
fn timing(runs: u64) -> bool {
    let red = |behaviour| percent(count(&each(runs, behaviour, is_red), |&red| red), runs);
    let unchanged = red(|_, _, _| (Status::Ok, 1.0));
    let slower = red(|side, case, random| {
        let status = if case < FLAKY { by_chance(0.2, Status::Failed, random) } else { Status::Ok };
        (status, if (side, case) == (Side::Head, ONE) { 1.05 } else { 1.0 })
    });
    let quiet =
        row("None changes", &format!("{unchanged:.1}% exit 1"), "At most 0.8%", unchanged <= 0.8);
    let scenario = "Sixty are flaky, and one of those is 5% slower";
    row(scenario, &format!("{slower:.1}% exit 1"), "At least 99%", slower >= 99.0) && quiet
}
