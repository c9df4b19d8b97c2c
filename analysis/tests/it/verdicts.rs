//! From measurements to verdicts, reasons and exit statuses.

use std::sync::Arc;

use crate::synthetic::SyntheticRun;
use primfleet_analysis::{
    Analysis, Verdict, VerdictRow,
    model::{Measurement, Pairing, Problem, ProblemKind, RunData},
    unpaired,
};
use primfleet_proto::{Side, Status};

/// One case, with the rounds that the rule asks for.
fn one_case(change: f64) -> RunData {
    SyntheticRun::new(1).cases(1).change(move |_, _| change).build()
}

fn files(count: u32, change: f64) -> RunData {
    let mut data = SyntheticRun::new(1).cases(1).rounds(count).change(move |_, _| change).build();
    data.info.pairing = Pairing::Files;
    data
}

fn edited(mut data: RunData, side: Side, edit: impl FnMut(&mut Measurement)) -> RunData {
    data.measurements.iter_mut().filter(|m| m.side == side).for_each(edit);
    data
}

fn ending(status: Status) -> impl Fn(&mut Measurement) {
    move |m| {
        m.samples_ns.clear();
        let result = m.result_mut();
        (result.status, result.message) = (status, "why".into());
    }
}

fn without(mut data: RunData, side: Side) -> RunData {
    data.measurements.retain(|m| m.side != side);
    (data.cases[0].in_base, data.cases[0].in_head) = (side != Side::Base, side != Side::Head);
    data
}

#[track_caller]
fn check(data: RunData, verdict: Verdict, reason: &str) -> VerdictRow {
    let row = Analysis::of(data).verdicts.remove(0);
    assert!(row.verdict == verdict && row.reason.contains(reason), "{row:?}");
    row
}

#[test]
fn a_timed_case_has_its_figures() {
    let row = check(one_case(0.25), Verdict::Regressed, "slower in 8 rounds");
    let (low, high) = (row.change_low.unwrap(), row.change_high.unwrap());
    assert!(0.23 < low && low < 0.25 && 0.25 < high && high < 0.27, "{row:?}");
    assert!((row.head_ns.unwrap() / row.base_ns.unwrap() - 1.25).abs() < 0.01);
    assert!(row.rounds == 8 && row.fails_run);
    assert!(!check(one_case(-0.25), Verdict::Improved, "faster in 8 rounds").fails_run);
    check(one_case(0.0), Verdict::Unchanged, "a change of 2% is ruled out by 5 rounds");
    check(
        SyntheticRun::new(1).cases(1).noise(0.05).build(),
        Verdict::Inconclusive,
        "would settle it",
    );
}

#[test]
fn a_change_between_the_thresholds_names_them() {
    let mut data = one_case(0.05);
    data.cases[0].policy.smallest_effect = 0.1;
    check(data, Verdict::Inconclusive, "a lower smallest_effect, or a higher resolution");
}

#[test]
fn statuses_go_before_times() {
    for status in [Status::Wrong, Status::Failed, Status::Crashed, Status::Hung] {
        let at = |data, side| edited(data, side, ending(status));
        assert!(check(at(one_case(0.0), Side::Head), Verdict::Broken, "at head: why").fails_run);
        assert!(!check(at(one_case(0.0), Side::Base), Verdict::Fixed, "at base: why").fails_run);
        assert!(
            !check(at(at(one_case(0.0), Side::Base), Side::Head), Verdict::Broken, "base too")
                .fails_run
        );
        let new = without(one_case(0.0), Side::Base);
        assert!(check(at(new, Side::Head), Verdict::Broken, "base does not have").fails_run);
    }
    let refusing = |side| edited(one_case(0.0), side, ending(Status::Unsupported));
    assert!(check(refusing(Side::Head), Verdict::Unsupported, "(base runs it): why").fails_run);
    check(refusing(Side::Base), Verdict::New, "unsupported at base");
    assert!(check(without(one_case(0.0), Side::Base), Verdict::New, "only head").head_ns.is_some());
    assert!(
        check(without(one_case(0.0), Side::Head), Verdict::Removed, "only base").base_ns.is_some()
    );
    let timeless = edited(one_case(0.0), Side::Head, |m| m.samples_ns = vec![0.0, f64::NAN].into());
    assert!(check(timeless, Verdict::Broken, "no positive, finite time at head").fails_run);
}

#[test]
fn a_run_that_is_cut_short_claims_nothing_early() {
    for (rounds, reason) in
        [(0, "not measured"), (1, "only 1 round"), (4, "only 4 rounds"), (7, "not significant")]
    {
        let mut data = one_case(0.25);
        data.measurements.retain(|m| m.round < rounds);
        assert_eq!(check(data, Verdict::Inconclusive, reason).rounds, rounds);
    }
    let mut data = one_case(0.25);
    data.measurements.retain(|m| m.round < 7);
    let kind = primfleet_model::ProblemKind::Incomplete;
    data.info.problems.push(primfleet_model::Problem { kind, ..Default::default() });
    check(data, Verdict::Inconclusive, "ended first");
}

#[test]
fn a_discarded_time_is_no_evidence_but_a_discarded_failure_is_counted() {
    let mut data = one_case(0.0);
    let clean = Analysis::of(data.clone()).verdicts.remove(0);
    let [mut slow, mut crashed] = [0, 3].map(|index| data.measurements[index].clone());
    slow.samples_ns = vec![1e12].into();
    ending(Status::Crashed)(&mut crashed);
    data.measurements
        .extend([slow, crashed].map(|m| Measurement { discarded: Some("redone".into()), ..m }));
    let row = check(
        data,
        Verdict::Unchanged,
        "failed once at head and never at base (crashed at head: why); 1 round done again",
    );
    assert_eq!(
        VerdictRow { reason: clean.reason.clone(), ..row },
        VerdictRow { head_failures: 1, ..clean }
    );
}

#[test]
fn times_that_were_taken_differently_are_not_compared() {
    let method = edited(one_case(0.5), Side::Head, |m| m.result_mut().method = "2".into());
    check(method, Verdict::Inconclusive, "the timing method differs (`1` at base, `2` at head)");
    let size = edited(one_case(0.5), Side::Head, |m| m.result_mut().size = 64);
    check(
        size,
        Verdict::Inconclusive,
        "the size differs (134217728 bytes at base, 64 bytes at head)",
    );
    check(
        edited(one_case(0.5), Side::Head, |m| m.result_mut().size = 0),
        Verdict::Regressed,
        "slower",
    );
}

#[test]
fn throttling_on_one_side_is_a_finding() {
    let throttled =
        |m: &mut Measurement| Arc::make_mut(&mut m.invocation).sensors.throttled = Some(true);
    check(
        edited(one_case(0.25), Side::Head, throttled),
        Verdict::Regressed,
        "only head was throttled in 8 rounds",
    );
}

#[test]
fn only_coin_flips_convict_on_a_shared_device() {
    let shared =
        |m: &mut Measurement| Arc::make_mut(&mut m.invocation).sensors.other_users = Some(1);
    check(
        edited(one_case(0.25), Side::Head, shared),
        Verdict::Regressed,
        "the device was shared in 8 rounds",
    );
    let capped = SyntheticRun::new(1).cases(1).rounds(5).change(|_, _| 0.25).build();
    check(capped.clone(), Verdict::Regressed, "judged by Student's t");
    check(
        edited(capped, Side::Head, shared),
        Verdict::Inconclusive,
        "seems slower, but on a disturbed device",
    );
}

#[test]
fn files_are_judged_by_an_allowance_until_they_show_their_noise() {
    check(files(1, 0.06), Verdict::Inconclusive, "an allowance of 10%");
    check(files(1, 0.0), Verdict::Inconclusive, "five or more files a side");
    check(files(1, -0.2), Verdict::Improved, "an allowance of 10%");
    for count in 1..=6 {
        assert_eq!(check(files(count, 0.2), Verdict::Regressed, "slower").rounds, count);
    }
    check(files(5, 0.06), Verdict::Regressed, "slower in 5 rounds");
    check(files(5, 0.0), Verdict::Unchanged, "ruled out");

    let mut uneven = files(5, 0.2);
    uneven.measurements.retain(|m| m.side == Side::Head || m.round < 3);
    assert_eq!(
        check(uneven, Verdict::Regressed, "leaves out 2 invocations with no partner").rounds,
        3
    );
}

#[test]
fn two_runs_are_matched_by_case_and_platform() {
    let ids = |ids: [&str; 3]| ids.map(String::from).to_vec();
    let base = SyntheticRun::new(1)
        .case_ids(ids(["a", "b", "gone"]))
        .platforms(&["gfx942", "gfx90a"])
        .build();
    let mut head = SyntheticRun::new(2)
        .case_ids(ids(["a", "b", "added"]))
        .change(|id, _| if id == "b" { 0.08 } else { 0.0 })
        .build();
    head.info.suite = "another".into();
    let analysis = Analysis::of(unpaired(&base, &head).unwrap());
    let found: Vec<_> = analysis
        .verdicts
        .iter()
        .map(|row| (analysis.data.cases[row.case].case.as_str(), row.verdict))
        .collect();
    let expected = [
        ("a", Verdict::Unchanged),
        ("b", Verdict::Regressed),
        ("added", Verdict::New),
        ("gone", Verdict::Removed),
    ];
    assert_eq!(found, expected);
    assert!(analysis.verdicts[..2].iter().all(|row| row.reason.contains("not paired")));
    assert!(analysis.table().contains("gfx90a Synthetic is left out: only run 1 has it"));
}

#[test]
fn two_runs_pool_only_what_may_be_pooled() {
    let refusal = |edit: fn(&mut RunData)| {
        let mut head = one_case(0.0);
        edit(&mut head);
        unpaired(&one_case(0.0), &head).unwrap_err().to_string()
    };
    assert!(refusal(|run| run.info.size = Some(64)).contains("sizes differ"));
    assert!(refusal(|run| run.info.seed = Some(7)).contains("seeds differ (the default, and 7)"));
    assert!(
        refusal(|run| run.info.platforms[0].platform.partition = "CPX".into())
            .contains("platforms differ")
    );

    let upgraded = edited(one_case(0.25), Side::Head, |m| {
        Arc::make_mut(&mut m.invocation).driver = "2.0".into()
    });
    check(
        unpaired(&one_case(0.0), &upgraded).unwrap(),
        Verdict::Inconclusive,
        "the driver changed from 1.0 to 2.0",
    );
}

#[test]
fn the_first_exit_status_that_applies_wins() {
    use ProblemKind::*;
    let status = |mut data: RunData, kinds: &[ProblemKind]| {
        let problem = |&kind| Problem {
            cancelled: false,
            kind,
            arch: String::new(),
            message: String::new(),
            log: String::new(),
        };
        data.info.problems = kinds.iter().map(problem).collect();
        Analysis::of(data).exit_status().code()
    };
    assert_eq!(status(one_case(0.25), &[Incomplete, BadInput]), 2);
    assert_eq!(status(one_case(0.25), &[Incomplete]), 1);
    assert_eq!(status(one_case(0.0), &[Incomplete, HeadDoesNotBuild]), 1);
    assert_eq!(status(one_case(0.0), &[BaseDoesNotBuild, HeadDoesNotBuild]), 3);
    assert_eq!(status(without(one_case(0.0), Side::Head), &[]), 3);
    assert_eq!(status(one_case(0.0), &[Incomplete]), 3);
    assert_eq!(status(one_case(0.0), &[BaseDoesNotBuild]), 3);
    assert_eq!(status(RunData::default(), &[]), 3);
    assert_eq!(status(one_case(-0.25), &[]), 0);
    assert_eq!(status(without(one_case(0.0), Side::Base), &[]), 0);
}

/// A run with every verdict, a problem, a discarded round and awkward names.
pub fn varied_run() -> RunData {
    let ids = ["slow", "fast", "same", "cut", "wrong", "old", "fixed", "new", "gone", "skip"];
    let mut data = SyntheticRun::new(7)
        .case_ids(ids.map(|id| format!("{id}/key_type: i32, Size: 1")).to_vec())
        .change(|id, _| {
            [("slow", 0.3), ("fast", -0.2)]
                .iter()
                .filter(|(name, _)| id.starts_with(name))
                .map(|pair| pair.1)
                .sum()
        })
        .build();
    for m in &mut data.measurements {
        match (ids[m.case], m.side) {
            ("wrong", Side::Head) => ending(Status::Wrong)(m),
            ("old", _) | ("fixed", Side::Base) => ending(Status::Crashed)(m),
            ("skip", _) => ending(Status::Unsupported)(m),
            _ => drop(m.result_mut().details.insert("check".into(), "exact".into())),
        }
    }
    data.measurements.retain(|m| {
        !matches!(
            (ids[m.case], m.side, m.round),
            ("new", Side::Base, _) | ("gone", Side::Head, _) | ("cut", _, 2..)
        )
    });
    data.measurements.push(Measurement {
        discarded: Some("the device was shared".into()),
        ..data.measurements[0].clone()
    });
    (data.cases[7].in_base, data.cases[8].in_head) = (false, false);
    let (message, log) = ("no agent came".into(), "waiting\n\x1b[31mgave up\n".into());
    data.info.problems.push(Problem {
        cancelled: false,
        kind: ProblemKind::Incomplete,
        arch: "gfx90a".into(),
        message,
        log,
    });
    data
}

#[test]
fn the_table_leads_with_the_answer_and_ends_with_counts() {
    insta::assert_snapshot!(Analysis::of(varied_run()).table());
}

#[test]
fn a_long_table_says_what_it_leaves_out() {
    let table = Analysis::of(SyntheticRun::new(1).cases(60).change(|_, _| 0.3).build()).table();
    assert!(table.contains("... and 7 more cases\n\nGeometric mean: +30.0%"), "{table}");
    assert!(table.ends_with("\n\n60 verdicts: 60 regressed\n"), "{table}");
}

#[test]
fn a_change_of_benchmark_library_is_named() {
    let version = |text: &'static str| {
        move |m: &mut Measurement| {
            m.result_mut().details.insert("library_version".into(), text.into());
        }
    };
    let same =
        edited(edited(one_case(0.0), Side::Base, version("v1.8.5")), Side::Head, version("v1.8.5"));
    assert!(Analysis::of(same.clone()).data.info.notes.is_empty());
    let notes = Analysis::of(edited(same, Side::Head, version("v1.9.0"))).data.info.notes;
    assert!(notes[0].contains("v1.8.5 at base and v1.9.0 at head"), "{notes:?}");
}

#[test]
fn json_has_every_verdict() {
    let json = serde_json::json!(Analysis::of(varied_run()).json());
    assert_eq!(
        (json["exit_status"].as_u64(), json["counts"]["broken"].as_u64()),
        (Some(1), Some(2))
    );
    assert_eq!(json["verdicts"].as_array().unwrap().len(), 10);
    assert_eq!(json["verdicts"][0]["verdict"], "regressed");
    assert_eq!(json["problems"][0]["kind"], "incomplete");
}
