use std::fs;

use primfleet_proto::{Shard, Side, complete_request::Outcome};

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
