use std::fs;

use primfleet_proto::{Shard, Side, Status, complete_request::Outcome};

use crate::rig::{Rig, head_only, round, said};

#[test]
fn the_sides_run_in_the_given_order_each_with_its_own_state() {
    let mut rig = Rig::started();
    let count = "echo $PRIMFLEET_BACKEND >>$PRIMFLEET_STATE_DIR/runs; cat $PRIMFLEET_STATE_DIR/runs | xargs";
    let base = rig.build(&[("cases", &format!("a {count}\n"))]);
    let head = rig
        .build(&[("cases", &format!("a {count}\nb [ -d $PRIMFLEET_CACHE_DIR ] && echo cache\n"))]);
    let first = rig.measure(round(&base, &head));
    assert_eq!(Vec::from_iter(first.iter().map(|one| one.side())), [Side::Base, Side::Head]);
    assert_eq!(said(&first), ["vulkan", "vulkan", "cache"]);
    let second = rig.measure(Shard { head_first: true, ..round(&base, &head) });
    assert_eq!(Vec::from_iter(second.iter().map(|one| one.side())), [Side::Head, Side::Base]);
    assert_eq!(said(&second), ["vulkan vulkan", "cache", "vulkan vulkan"]);
}

#[test]
fn a_crash_or_a_hang_costs_one_case() {
    let mut rig = Rig::started();
    let cases = "first true\n\
                 crash echo last words >&2; kill -s SEGV $$\n\
                 flaky [ -e $RIG/once ] || { >$RIG/once; kill -s ABRT $$; }\n\
                 hang sleep 600 & echo $! >$RIG/pid; wait\n\
                 last true\n";
    let head = rig.build(&[("cases", cases)]);
    rig.recipe.case_timeout_ms = 3000;
    let invocations = rig.measure(head_only(&head));
    let results: Vec<_> = invocations.iter().flat_map(|one| &one.results).collect();
    assert_eq!(
        Vec::from_iter(results.iter().map(|result| (result.case.as_str(), result.status()))),
        [
            ("first", Status::Ok),
            ("crash", Status::Crashed),
            ("flaky", Status::Ok),
            ("hang", Status::Hung),
            ("last", Status::Ok)
        ]
    );
    assert_eq!(results[1].message, "the process was killed by SIGSEGV: last words");
    assert!(invocations[1].log.contains("last words"));
    rig.await_death("pid");
}

#[test]
fn each_case_has_the_time_limit_to_itself() {
    let mut rig = Rig::started();
    let head =
        rig.build(&[("cases", &(0..6).map(|n| format!("c{n} sleep 1\n")).collect::<String>())]);
    rig.recipe.case_timeout_ms = 5000;
    assert_eq!(
        Vec::from_iter(rig.measure(head_only(&head)).iter().map(|one| one.results.len())),
        [6]
    );
}

#[test]
fn a_damaged_artifact_is_fetched_again_and_checked() {
    let mut rig = Rig::started();
    let head = rig.build(&[("cases", "a echo whole\n")]);
    let cached = rig.path(&format!("data/artifacts/{}/root/cases", head.artifact));
    fs::write(&cached, "a echo damaged\n").unwrap();
    assert_eq!(said(&rig.measure(head_only(&head))), ["whole"]);

    fs::remove_file(&cached).unwrap();
    rig.fleet.state().artifacts.get_mut(&head.artifact).unwrap()[20] ^= 1;
    let outcome = rig.try_measure(head_only(&head));
    assert!(
        matches!(&outcome, Outcome::NodeFault(fault) if fault.reason.contains("corrupt")),
        "{outcome:?}"
    );

    rig.fleet.state().artifacts.clear();
    assert!(matches!(rig.try_measure(head_only(&head)), Outcome::HandedBack(_)));
}
