//! How the scheduler gathers evidence of failures, and builds the two sides.

use primfleet_model::{ExitStatus, Gate, Mute, Rename, Side, Status, Verdict};
use primfleet_proto::{
    BuildFailed, Built, Lease, Wire,
    complete_request::Outcome,
    journal::{CasePair, Spec},
    lease::Work,
};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{
    rig::{LEASE_MS, Rig, node, spec},
    rules::{built_commit, fine},
};

fn one_node(cases: usize, spec: Spec) -> (Rig, u64) {
    let mut rig = Rig::new(1, cases);
    rig.scheduler.register(node("a", "gfx942", 1));
    let run = rig.submit(spec);
    (rig, run)
}

fn plain() -> Spec {
    spec("base", "head", &["gfx942"])
}

/// The outcome of a lease in which the builds of some commits fail.
fn failing(commits: &[&str], configuration: bool) -> impl Fn(&Rig, &str, &Lease) -> Outcome {
    move |rig, _, lease| match built_commit(lease) {
        Some(commit) if commits.contains(&commit) => {
            Outcome::BuildFailed(BuildFailed { configuration, ..BuildFailed::default() })
        }
        _ => rig.outcome(lease, fine),
    }
}

#[test]
fn a_flaky_suite_fails_nothing_is_still_timed_and_costs_the_fleet_no_device() {
    let (mut rig, run) = Rig::with_run(60, &["a", "b", "c"]);
    rig.work(&["a.0", "b.0", "c.0"], |rig, _, lease| {
        let mut random = ChaCha8Rng::seed_from_u64(lease.id);
        rig.outcome(lease, |_, _| {
            (if random.random_bool(0.2) { Status::Failed } else { Status::Ok }, 1e3)
        })
    });
    let analysis = rig.analysis(run);
    assert_eq!(
        (analysis.exit_status(), analysis.count(Verdict::Unchanged)),
        (ExitStatus::Passed, 60)
    );
    let failures: u32 =
        analysis.verdicts.iter().map(|row| row.base_failures + row.head_failures).sum();
    let sent = analysis.data.measurements.iter().filter(|m| m.result.status == Status::Failed);
    assert_eq!(failures as usize, sent.count());
    assert!(["a.0", "b.0", "c.0"].iter().all(|device| rig.device(device).0 == "idle"));
}

#[test]
fn a_crash_after_the_last_result_is_evidence_and_leaves_the_times() {
    for (sides, verdict) in
        [(&[Side::Head][..], Verdict::Broken), (&Side::BOTH, Verdict::Unchanged)]
    {
        let (mut rig, run) = one_node(1, plain());
        rig.work(&["a.0"], |rig, _, lease| {
            let mut outcome = rig.outcome(lease, fine);
            if let Outcome::Measured(measured) = &mut outcome {
                for invocation in
                    measured.invocations.iter_mut().filter(|it| sides.contains(&it.side()))
                {
                    invocation.failures = invocation.results.clone();
                    invocation.failures[0].set_status(Status::Crashed);
                }
            }
            outcome
        });
        let row = rig.analysis(run).verdicts.remove(0);
        assert_eq!((row.verdict, row.head_failures, row.head_ns), (verdict, 10, Some(1e3)));
    }
}

#[test]
fn an_old_crash_at_exit_is_not_blamed_on_a_commit_that_adds_or_reorders_cases() {
    let (mut rig, run) = one_node(4, plain());
    rig.work(&["a.0"], |rig, _, lease| {
        let mut outcome = rig.outcome(lease, fine);
        match (&mut outcome, built_commit(lease)) {
            (Outcome::Built(built), Some("base")) => built.cases.truncate(3),
            (Outcome::Measured(measured), _) => {
                measured.invocations[0].results.reverse();
                for invocation in &mut measured.invocations {
                    invocation.failures.extend(invocation.results.last().cloned());
                    invocation.failures.iter_mut().for_each(|it| it.set_status(Status::Crashed));
                }
            }
            _ => {}
        }
        outcome
    });
    let analysis = rig.analysis(run);
    let failures = analysis.verdicts.iter().map(|row| (row.base_failures, row.head_failures));
    assert_eq!(Vec::from_iter(failures), [(0, 0), (0, 0), (10, 10), (0, 0)]);
    assert_eq!(analysis.exit_status(), ExitStatus::Passed);
}

#[test]
fn a_mute_of_the_last_case_does_not_hide_a_crash_at_exit() {
    let mutes = vec![Mute { cases: "case2".into(), ..Mute::default() }];
    let gate = Some(Gate { mutes, ..Gate::default() }.into_wire());
    let (mut rig, run) = one_node(3, Spec { gate, ..plain() });
    rig.work(&["a.0"], |rig, _, lease| {
        let mut outcome = rig.outcome(lease, fine);
        if let Outcome::Measured(measured) = &mut outcome {
            let head = &mut measured.invocations[1];
            head.failures.extend(head.results.last().cloned());
            head.failures[0].set_status(Status::Crashed);
        }
        outcome
    });
    assert_eq!(rig.analysis(run).exit_status(), ExitStatus::Failed);
}

/// Twelve cases on three devices. `case1` has `status` if `case0` ran before it and `fails` says so.
fn after_another_case(status: Status, fails: impl Fn(Side, u64) -> bool) -> ExitStatus {
    let (mut rig, run) = Rig::with_run(12, &["a", "b", "c"]);
    let leases = std::cell::Cell::new(0);
    rig.work(&["a.0", "b.0", "c.0"], |rig, _, lease| {
        leases.set(leases.get() + 1);
        let mut corrupted = None;
        rig.outcome(lease, |side, case| {
            if case == "case0" {
                corrupted = Some(side);
            }
            let hit = case == "case1" && corrupted == Some(side) && fails(side, leases.get());
            (if hit { status } else { Status::Ok }, 1e3)
        })
    });
    let analysis = rig.analysis(run);
    assert!(analysis.verdicts[1].head_failures > 0);
    analysis.exit_status()
}

#[test]
fn a_failure_that_needs_another_case_in_its_process_is_tried_beside_it_on_both_sides() {
    assert_eq!(
        after_another_case(Status::Failed, |side, _| side == Side::Head),
        ExitStatus::Failed
    );
    // Wrong at head in the first rounds, and at base only in later ones.
    let flaky = |side, lease| if side == Side::Head { lease < 10 } else { lease > 25 };
    assert_eq!(after_another_case(Status::Wrong, flaky), ExitStatus::Passed);
}

#[test]
fn a_run_can_ask_for_enough_rounds_to_see_a_rare_failure() {
    let (mut rig, run) = one_node(1, Spec { least_rounds: 50, ..plain() });
    rig.work_well(&["a.0"]);
    assert_eq!(rig.analysis(run).verdicts[0].rounds, 50);
}

#[test]
fn forty_hangs_take_two_rounds_each_and_later_shards_are_told() {
    let (mut rig, run) = one_node(50, plain());
    let leases = rig.work(&["a.0"], |rig, _, lease| {
        rig.outcome(lease, |side, case| {
            let hangs = side == Side::Head && case.len() == "case10".len();
            (if hangs { Status::Hung } else { Status::Ok }, 1e3)
        })
    });
    let analysis = rig.analysis(run);
    let hangs: u32 = analysis.verdicts.iter().map(|row| row.head_failures).sum();
    assert_eq!((analysis.count(Verdict::Broken), hangs), (40, 80));
    let told = leases.iter().filter_map(|lease| match &lease.work {
        Some(Work::Shard(shard)) => Some(shard.hung_cases.len()),
        _ => None,
    });
    assert!(told.enumerate().all(|(number, told)| told == if number > 0 { 3 } else { 0 }));
}

#[test]
fn a_shard_that_ends_early_keeps_its_whole_cases_and_the_rest_are_done_again() {
    let (mut rig, run) = one_node(7, plain());
    rig.work(&["a.0"], |rig, _, lease| {
        let mut outcome = rig.outcome(lease, fine);
        if let Outcome::Measured(measured) = &mut outcome {
            measured.invocations[0].results.truncate(3);
            measured.invocations[1].results.truncate(2);
        }
        outcome
    });
    let verdicts = rig.analysis(run).verdicts;
    assert!(
        verdicts.iter().all(|row| row.verdict == Verdict::Unchanged && row.rounds == 5),
        "{verdicts:?}"
    );
}

#[test]
fn sides_that_are_timed_in_different_ways_get_no_further_rounds() {
    let (mut rig, run) = one_node(1, plain());
    rig.work(&["a.0"], |rig, _, lease| {
        let mut outcome = rig.outcome(lease, |side, _| (Status::Ok, f64::from(i32::from(side))));
        if let Outcome::Measured(measured) = &mut outcome {
            measured.invocations[1].results[0].method = "2".into();
        }
        outcome
    });
    let row = rig.analysis(run).verdicts.remove(0);
    assert_eq!((row.verdict, row.rounds), (Verdict::Inconclusive, 5));
}

#[test]
fn head_is_blamed_for_a_failed_build_only_if_base_builds() {
    for (commits, configuration, status) in [
        (&["head"][..], false, ExitStatus::Failed),
        (&["head"], true, ExitStatus::Failed),
        (&["base"], true, ExitStatus::Incomplete),
        (&["base", "head"], false, ExitStatus::Incomplete),
        (&["base", "head"], true, ExitStatus::BadInput),
    ] {
        let (mut rig, run) = one_node(1, plain());
        rig.work(&["a.0"], failing(commits, configuration));
        assert_eq!(rig.analysis(run).exit_status(), status, "{commits:?} {configuration}");
    }
}

#[test]
fn a_base_that_does_not_build_gives_way_to_the_last_ancestor_that_does() {
    let fallback_bases = ["older", "oldest"].map(String::from).into();
    let spec = Spec { fallback_bases, ..plain() };
    let (mut rig, run) = one_node(1, spec.clone());
    rig.work(&["a.0"], failing(&["base", "older"], false));
    let analysis = rig.analysis(run);
    assert_eq!(
        (analysis.exit_status(), &*analysis.data.info.base_commit),
        (ExitStatus::Passed, "oldest")
    );
    assert!(analysis.data.info.notes[0].contains("compared with its ancestor oldest"));

    let (mut rig, run) = one_node(1, spec);
    rig.work(&["a.0"], failing(&["base", "older", "oldest"], false));
    assert_eq!(rig.analysis(run).exit_status(), ExitStatus::Incomplete);
}

#[test]
fn a_rebuild_passes_the_cache_over_and_the_report_says_who_built_in_what() {
    let (mut rig, _) = one_node(1, plain());
    rig.work_well(&["a.0"]);
    let run = rig.submit(Spec { rebuild: true, ..plain() });
    let leases =
        rig.work(&["a.0"], |rig, _, lease| match (rig.outcome(lease, fine), built_commit(lease)) {
            (Outcome::Built(built), Some(commit)) => {
                let environment =
                    [("SAME", "1"), ("OPT", commit)].map(|(k, v)| (k.into(), v.into())).into();
                Outcome::Built(Built { environment, ..built })
            }
            (outcome, _) => outcome,
        });
    let clean = leases
        .iter()
        .filter(|lease| matches!(&lease.work, Some(Work::Build(build)) if build.clean));
    assert_eq!(clean.count(), 2);
    let info = rig.data(run).info;
    assert_eq!([&info.platforms[0].base_builder, &info.platforms[0].head_builder], ["a", "a"]);
    assert!(info.notes[0].contains("differ in OPT."), "{:?}", info.notes);
}

#[test]
fn a_run_supersedes_only_those_with_its_key() {
    let keyed = |key: &str| Spec { supersede_key: key.into(), ..plain() };
    let (mut rig, first) = one_node(1, keyed("pr 1"));
    let others = [keyed("pr 2"), keyed(""), keyed(""), keyed("pr 1")].map(|spec| rig.submit(spec));
    rig.commit();
    assert!(others.iter().all(|&run| !rig.has_ended(run)));
    let problem = rig.analysis(first).data.info.problems.remove(0);
    assert!(problem.cancelled && problem.message.ends_with("superseded by run 5"));
}

#[test]
fn a_run_whose_submitter_has_gone_is_cancelled_a_lease_later() {
    let (mut rig, run) = one_node(1, Spec { cancel_if_unattended: true, ..plain() });
    let other = rig.submit(plain());
    for _ in 0..3 {
        rig.scheduler.attend(run);
        rig.advance(LEASE_MS);
    }
    rig.restart();
    rig.advance(LEASE_MS);
    assert!(!rig.has_ended(run));
    rig.advance(1);
    assert!(rig.has_ended(run) && !rig.has_ended(other));
}

#[test]
fn a_needed_architecture_that_is_drained_or_skips_everything_makes_the_run_incomplete() {
    for drained in [true, false] {
        let gate = Gate { required_archs: vec!["gfx90a".into()], ..Gate::default() };
        let (mut rig, run) = one_node(
            1,
            Spec { gate: Some(gate.into_wire()), ..spec("base", "head", &["gfx90a", "gfx942"]) },
        );
        rig.scheduler.register(node("b", "gfx90a", 1));
        rig.scheduler.set_drained("b", drained.then_some("repair"));
        rig.work(&["a.0", "b.0"], |rig, device, lease| {
            rig.outcome(lease, |_, _| {
                (if device == "b.0" { Status::Unsupported } else { Status::Ok }, 1e3)
            })
        });
        rig.advance(10_000);
        let analysis = rig.analysis(run);
        assert_eq!(
            (analysis.exit_status(), analysis.count(Verdict::Unchanged)),
            (ExitStatus::Incomplete, 1)
        );
        assert_eq!(analysis.data.info.problems[0].arch, "gfx90a");
    }
}

#[test]
fn a_renamed_case_is_compared_whichever_of_its_ids_is_asked_for() {
    let by_id =
        |id: &str| Spec { cases: vec![CasePair { base: id.into(), head: id.into() }], ..plain() };
    for spec in [Spec { filter: "old1".into(), ..plain() }, by_id("old1"), by_id("case1")] {
        let renames = vec![Rename { from: "^old".into(), to: "case".into() }].into_wire();
        let (mut rig, run) = one_node(2, Spec { renames, ..spec });
        rig.work(&["a.0"], |rig, _, lease| {
            let mut outcome =
                rig.outcome(lease, |_, case| (Status::Ok, if case == "case1" { 2e3 } else { 1e3 }));
            if let (Outcome::Built(built), Some("base")) = (&mut outcome, built_commit(lease)) {
                built
                    .cases
                    .iter_mut()
                    .for_each(|listed| listed.case = listed.case.replace("case", "old"));
            }
            outcome
        });
        let analysis = rig.analysis(run);
        let [case] = &analysis.data.cases[..] else { panic!("{:?}", analysis.data.cases) };
        assert_eq!((&*case.case, case.renamed_from.as_deref()), ("case1", Some("old1")));
        assert_eq!(analysis.verdicts[0].verdict, Verdict::Regressed);
    }
}
