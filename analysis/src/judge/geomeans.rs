//! Geometric means of the changes in time, with their intervals.
//!
//! The cases of a round share their processes, so their errors are not independent. The standard error
//! is therefore clustered by round.

use std::collections::BTreeMap;

use polars::prelude::*;
use primfleet_model::{
    Side,
    format::family,
    rule::{Round, interval_of_mean},
};

use crate::{
    VerdictRow,
    frame::{CASES_AT_ONCE, WELL_FORMED, column, columns},
    model::{GeoMean, Pairing, RunData},
};

/// Where ids have no slash, each case is a family, and means by family say nothing new.
const MOST_FAMILIES: usize = 1000;

/// Of the run, of each platform if there are several, and of each family.
pub(super) fn of(
    data: &RunData,
    rows: &[VerdictRow],
    rounds: &[Vec<Round>],
    compared: &[usize],
) -> Vec<GeoMean> {
    if compared.is_empty() {
        return Vec::new();
    }
    let skipped = rows.iter().filter(|row| row.same_code);
    let rows: Vec<&VerdictRow> = compared.iter().map(|&case| &rows[case]).chain(skipped).collect();
    means(data, &rows, rounds).expect(WELL_FORMED)
}

fn means(
    data: &RunData,
    rows: &[&VerdictRow],
    rounds: &[Vec<Round>],
) -> PolarsResult<Vec<GeoMean>> {
    let family_of = |row: &VerdictRow| family(&data.cases[row.case].case);
    let mut families: BTreeMap<&str, u32> = rows.iter().map(|row| (family_of(row), 0)).collect();
    families.values_mut().zip(0..).for_each(|(number, next)| *number = next);
    let columns = vec![
        column("case", rows, |row| row.case as u32),
        column("run", rows, |_| 0u32),
        column("platform", rows, |row| data.cases[row.case].platform as u32),
        column("family", rows, |row| families[family_of(row)]),
        column("log_ratio", rows, |row| row.change.unwrap_or(0.0).ln_1p()),
        column("rounds", rows, |row| if row.same_code { None } else { Some(row.rounds) }),
    ];
    let cases = DataFrame::new(rows.len(), columns)?;
    let sums = |rows: &[&VerdictRow]| {
        let errors = errors(data.info.pairing, rows, rounds)?;
        let errors = errors.inner_join(cases.clone().lazy(), col("case"), col("case"));
        let sums = errors.group_by(["run", "platform", "family", "cluster"]);
        Ok(sums.agg([col("error").sum()]).collect()?.lazy())
    };
    let sums = rows.chunks(CASES_AT_ONCE).map(sums).collect::<PolarsResult<Vec<_>>>()?;
    let errors = concat(sums, UnionArgs::default())?.collect()?;

    let mut all = Vec::from_iter(by("run", &cases, &errors)?.into_iter().map(|(_, mean)| mean));
    if data.info.platforms.len() > 1 {
        let each = by("platform", &cases, &errors)?.into_iter();
        all.extend(each.map(|(at, mean)| GeoMean { platform_index: Some(at), ..mean }));
    }
    if families.len() <= MOST_FAMILIES {
        let each = by("family", &cases, &errors)?.into_iter().zip(families.keys());
        all.extend(each.map(|((_, mean), &name)| GeoMean { family: Some(name.into()), ..mean }));
    }
    Ok(all)
}

/// For each invocation of a case: its part in the error of the case's mean log ratio.
fn errors(
    pairing: Pairing,
    rows: &[&VerdictRow],
    rounds: &[Vec<Round>],
) -> PolarsResult<LazyFrame> {
    struct Timed {
        case: u32,
        cluster: u32,
        sign: i32,
        time_ns: f64,
    }
    let mut timed = Vec::new();
    for row in rows {
        for (number, round) in (0..).zip(&rounds[row.case]) {
            for (side, sign) in [(Side::Base, -1), (Side::Head, 1)] {
                let apart = u32::from(pairing == Pairing::Unpaired && side == Side::Head);
                let (case, cluster) = (row.case as u32, 2 * number + apart);
                timed.extend(round.side(side).time_ns.map(|time_ns| Timed {
                    case,
                    cluster,
                    sign,
                    time_ns,
                }));
            }
        }
    }
    let columns = vec![
        column("case", &timed, |it| it.case),
        column("cluster", &timed, |it| it.cluster),
        column("sign", &timed, |it| it.sign),
        column("log", &timed, |it| it.time_ns.ln()),
    ];
    let side = [col("case"), col("sign")];
    let count = col("log").count().over(side.clone())?.cast(DataType::Float64);
    let residual = col("sign") * (col("log") - col("log").mean().over(side)?);
    let error = residual / (count.clone() * (count - lit(1.0))).sqrt();
    Ok(DataFrame::new(timed.len(), columns)?.lazy().with_column(error.alias("error")))
}

/// A mean for each value of the column `key`, in order.
fn by(key: &str, cases: &DataFrame, errors: &DataFrame) -> PolarsResult<Vec<(usize, GeoMean)>> {
    let variances = (errors.clone().lazy().group_by([col(key), col("cluster")]))
        .agg([col("error").sum()])
        .group_by([col(key)])
        .agg([(col("error") * col("error")).sum().alias("variance")]);
    let means = (cases.clone().lazy().group_by([col(key)]))
        .agg([col("log_ratio").mean(), col("case").count().alias("count"), col("rounds").min()])
        .left_join(variances, col(key), col(key))
        .with_column(col(key).alias("group"))
        .sort(["group"], SortMultipleOptions::default())
        .collect()?;
    columns! { means; u32: group, count, rounds; f64: log_ratio, variance; }
    let mean = |row: usize| {
        let (centre, cases) = (log_ratio.get(row).unwrap_or(0.0), count.get(row).unwrap_or(0));
        let error = variance.get(row).unwrap_or(0.0).sqrt() / f64::from(cases);
        let (change_low, change_high) = match rounds.get(row) {
            // Every case is the same code.
            None => Some((0.0, 0.0)),
            Some(0 | 1) => None,
            Some(rounds) => Some(interval_of_mean(centre, error, f64::from(rounds - 1))),
        }
        .unzip();
        let mean = GeoMean {
            cases: cases as usize,
            change: centre.exp_m1(),
            change_low,
            change_high,
            ..GeoMean::default()
        };
        (group.get(row).unwrap_or(0) as usize, mean)
    };
    Ok((0..means.height()).map(mean).collect())
}
