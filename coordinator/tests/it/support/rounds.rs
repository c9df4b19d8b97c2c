//! Runs with a known number of rounds.

use primfleet_analysis::model::RunData;
use primfleet_proto::{Side, Status};

use super::SCRIPTED_SUITE;

/// A suite in which a change of 2% is neither worth reporting nor small enough to rule out, so that
/// such a case gets exactly `rounds` rounds.
pub fn always_in_doubt(rounds: u32) -> String {
    format!("{SCRIPTED_SUITE}resolution = '0.5%'\nsmallest_effect = '5%'\nmax_rounds = {rounds}\n")
}

/// Every case has each round once: one good result a side, both from one device.
pub fn assert_whole_rounds(data: &RunData, cases: usize, rounds: u32) {
    assert_eq!((data.cases.len(), &data.info.problems[..]), (cases, &[][..]));
    for case in data.measurements_by_case() {
        assert_eq!(case.len(), 2 * rounds as usize);
        let first = case[0].round;
        for (round, pair) in (first..).zip(case.chunks(2)) {
            assert_eq!([pair[0].round, pair[1].round], [round; 2]);
            assert_eq!(pair.iter().filter(|one| one.side == Side::Base).count(), 1);
            assert_eq!(pair[0].invocation.device, pair[1].invocation.device);
            assert!(
                pair.iter().all(|one| one.result.status == Status::Ok && one.discarded.is_none())
            );
        }
    }
}
