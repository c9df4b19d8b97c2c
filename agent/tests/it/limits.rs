//! Shards that reach their limit of time or of bytes.

use primfleet_proto::{Invocation, Measured, Shard, Side, Status, limits::MESSAGE_BYTES};
use prost::Message;

use crate::rig::{Rig, round, statuses};

fn cases_of(invocations: &[Invocation], side: Side) -> Vec<&str> {
    let results = invocations.iter().filter(|one| one.side() == side).flat_map(|one| &one.results);
    results.map(|result| result.case.as_str()).collect()
}

#[test]
fn at_the_time_limit_the_second_side_runs_only_what_the_first_finished() {
    let mut rig = Rig::started();
    let built = rig.build(&[("cases", "a true\nb sleep 600\nc true\n")]);
    for head_first in [false, true] {
        let invocations =
            rig.measure(Shard { time_limit_ms: 1, head_first, ..round(&built, &built) });
        assert_eq!(statuses(&invocations), [("a", Status::Ok); 2]);
        assert!(invocations.iter().all(|one| one.failures.is_empty() && one.log.is_empty()));
    }
}

#[test]
fn results_that_would_overflow_a_message_are_left_for_another_shard() {
    let mut rig = Rig::started();
    let runner = "#!/bin/sh\n\
        [ $1 = list ] && exec sed 's/.*/{\"case\":\"&\"}/' cases\n\
        while [ $1 != --cases ]; do shift; done\n\
        for name in $(cat $2); do\n\
            printf '{\"case\":\"%s\",\"status\":\"ok\",\"samples_ns\":[1],\"path\":\"' $name\n\
            head -c 6000000 /dev/zero | tr '\\0' x; echo '\"}'\n\
        done\n";
    let built = rig.build(&[("cases", "a\nb\nc\nd\ne\nf\n"), ("runner", runner)]);
    let invocations = rig.measure(Shard { time_limit_ms: 3_600_000, ..round(&built, &built) });
    assert_eq!(cases_of(&invocations, Side::Base), ["a", "b", "c"]);
    assert_eq!(cases_of(&invocations, Side::Head), ["a", "b", "c"]);
    assert!(Measured { invocations }.encoded_len() < MESSAGE_BYTES * 3 / 4);
}
