//! Where and how the run was measured.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};

use crate::{model::Measurement, report::view::View};
use primfleet_model::format::{self, number, short_commit};

pub fn render(view: &View) -> Markup {
    let info = view.info;
    let started = chrono::DateTime::from_timestamp_millis(info.started_unix_ms as i64)
        .filter(|_| info.started_unix_ms > 0);
    let seconds = info.finished_unix_ms.saturating_sub(info.started_unix_ms) / 1000;
    let run = [
        ("Run", info.run.clone()),
        ("Head", info.head_commit.clone()),
        ("Base", info.base_commit.clone()),
        ("Size", info.size.map(format::size).unwrap_or_default()),
        ("Seed", info.seed.map(|seed| seed.to_string()).unwrap_or_default()),
        ("Started", started.map(|time| time.format("%F %R UTC").to_string()).unwrap_or_default()),
        (
            "Took",
            started
                .filter(|_| seconds > 0)
                .map(|_| format!("{} min {} s", seconds / 60, seconds % 60))
                .unwrap_or_default(),
        ),
    ];
    let platforms: Vec<_> =
        (0..view.platforms.len()).map(|platform| facts(view, platform)).collect();
    let known = |&fact: &usize| platforms.iter().any(|facts| !facts[fact].1.is_empty());
    html! {
        section #environment {
            h2 { "Environment" }
            .scroll { table {
                thead { tr { th {} @for label in &view.platforms { th { (label) } } } }
                tbody {
                    @for fact in (0..platforms.first().map_or(0, Vec::len)).filter(known) {
                        tr { th.soft { (platforms[0][fact].0) } @for facts in &platforms { td { (facts[fact].1) } } }
                    }
                    @for (name, value) in run.iter().filter(|(_, value)| !value.is_empty()) {
                        tr { th.soft { (name) } td colspan=(platforms.len().max(1)) { (value) } }
                    }
                }
            } }
        }
    }
}

fn facts(view: &View, platform: usize) -> Vec<(&'static str, String)> {
    let info = &view.info.platforms[platform];
    let rows = || view.rows.iter().filter(move |row| row.case.platform == platform);
    let all: Vec<&Measurement> = rows().flat_map(|row| &row.measurements).copied().collect();
    let distinct = |of: fn(&Measurement) -> &str| {
        let values: BTreeSet<&str> =
            all.iter().map(|each| of(each)).filter(|value| !value.is_empty()).collect();
        values.into_iter().collect::<Vec<_>>().join(", ")
    };
    let range = |unit: &str, of: fn(&Measurement) -> Option<f64>| {
        let values = || all.iter().filter_map(|each| of(each)).map(f64::round);
        match values().min_by(f64::total_cmp).zip(values().max_by(f64::total_cmp)) {
            Some((low, high)) if low < high => format!("{low} to {high} {unit}"),
            Some((only, _)) => format!("{only} {unit}"),
            None => String::new(),
        }
    };
    let how_many = |n: usize| if n == 0 { String::new() } else { number(n) };
    let with = |is: fn(&Measurement) -> bool| how_many(all.iter().filter(|each| is(each)).count());
    let mut discarded = BTreeMap::<&str, usize>::new();
    for reason in all.iter().filter_map(|each| each.discarded.as_deref()) {
        *discarded.entry(reason).or_default() += 1;
    }
    let discarded: Vec<String> =
        discarded.iter().map(|(reason, &n)| format!("{}: {reason}", number(n))).collect();
    vec![
        ("Model", info.platform.model.clone()),
        ("Partition", info.platform.partition.clone()),
        ("Toolchain", info.toolchain.clone()),
        ("Base's toolchain", info.base_toolchain.clone().unwrap_or_default()),
        ("Driver", distinct(|each| &each.invocation.driver)),
        ("Nodes", distinct(|each| &each.invocation.hostname)),
        ("Devices", distinct(|each| &each.invocation.device)),
        ("Base, as a fallback", info.fallback_base.clone().unwrap_or_default()),
        ("Base built on", info.base_builder.clone()),
        ("Head built on", info.head_builder.clone()),
        ("Base artifact", short_commit(&info.base_artifact).to_owned()),
        ("Head artifact", short_commit(&info.head_artifact).to_owned()),
        ("Copy bandwidth", range("GB/s", |each| each.copy_bytes_per_second.map(|rate| rate / 1e9))),
        ("Temperature", range("°C", |each| each.invocation.sensors.end_celsius)),
        ("Core clock", range("MHz", |each| each.invocation.sensors.core_mhz)),
        ("Memory clock", range("MHz", |each| each.invocation.sensors.memory_mhz)),
        ("Peak power", range("W", |each| each.invocation.sensors.peak_watts)),
        ("Results", how_many(all.len())),
        ("Results while throttled", with(|each| each.invocation.sensors.throttled == Some(true))),
        ("Results on a shared device", with(|each| each.invocation.sensors.other_users > Some(0))),
        ("Results discarded", discarded.join("; ")),
    ]
}
