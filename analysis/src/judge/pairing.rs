//! Pairs the two sides of each round.

use polars::prelude::*;
use primfleet_model::{
    Side,
    rule::{Round, Tally},
};

use crate::{
    frame::{CASES_AT_ONCE, WELL_FORMED, column, columns},
    model::Measurement,
};

/// The fields of a [`Tally`] that add up.
const COUNTS: [&str; 6] = ["results", "skips", "failures", "wrong", "crashes", "hangs"];

/// Each case's rounds, in order.
pub(super) fn rounds(by_case: &[Vec<&Measurement>]) -> Vec<Vec<Round>> {
    let mut rounds = vec![Vec::new(); by_case.len()];
    for cases in by_case.chunks(CASES_AT_ONCE) {
        pair(&cases.concat(), &mut rounds).expect(WELL_FORMED);
    }
    rounds.iter_mut().for_each(Vec::shrink_to_fit);
    rounds
}

fn pair(measurements: &[&Measurement], rounds: &mut [Vec<Round>]) -> PolarsResult<()> {
    let processes = processes(measurements)?.lazy();
    let keys = [col("case"), col("round")];
    let side = |side: Side| {
        let totals = COUNTS.map(|count| col(count).sum());
        (processes.clone().filter(col("side").eq(lit(i32::from(side)))))
            .group_by(keys.clone())
            .agg([&totals[..], &[col("time_ns").median()]].concat())
    };
    let both = JoinArgs::new(JoinType::Full)
        .with_coalesce(JoinCoalesce::CoalesceColumns)
        .with_suffix(Some("_head".into()));
    let mut paired = (side(Side::Base).join(side(Side::Head), keys.clone(), keys.clone(), both))
        .sort(["case", "round"], SortMultipleOptions::default())
        .collect()?;
    paired.rechunk_mut();

    columns! { paired; u32: case; }
    let sides = tallies(&paired, "")?.zip(tallies(&paired, "_head")?);
    for (case, (base, head)) in case.into_no_null_iter().zip(sides) {
        rounds[case as usize].push(Round { base, head });
    }
    Ok(())
}

/// A row for each case in each process.
fn processes(measurements: &[&Measurement]) -> PolarsResult<DataFrame> {
    let tallies: Vec<Tally> = measurements.iter().map(|each| each.tally()).collect();
    let columns = vec![
        column("case", measurements, |each| each.case as u32),
        column("round", measurements, |each| each.round),
        column("side", measurements, |each| i32::from(each.side)),
        column("time_ns", &tallies, |tally| tally.time_ns),
        column("results", &tallies, |tally| tally.results),
        column("skips", &tallies, |tally| tally.skips),
        column("failures", &tallies, |tally| tally.failures),
        column("wrong", &tallies, |tally| tally.wrong),
        column("crashes", &tallies, |tally| tally.crashes),
        column("hangs", &tallies, |tally| tally.hangs),
    ];
    DataFrame::new(measurements.len(), columns)
}

/// One side of each row. A side that did not run has an empty tally.
fn tallies<'a>(
    paired: &'a DataFrame,
    suffix: &str,
) -> PolarsResult<impl Iterator<Item = Tally> + use<'a>> {
    let named = |name: &str| paired.column(&format!("{name}{suffix}"));
    let times = named("time_ns")?.f64()?;
    let counts: Vec<_> = COUNTS.iter().map(|name| named(name)?.u32()).collect::<Result<_, _>>()?;
    Ok(times.iter().enumerate().map(move |(row, time_ns)| {
        let [results, skips, failures, wrong, crashes, hangs] =
            std::array::from_fn(|at| counts[at].get(row).unwrap_or(0));
        Tally { time_ns, results, skips, failures, wrong, crashes, hangs }
    }))
}
