//! Keeping a shard's outcome well within one message. No failure is ever dropped to make room.

use primfleet_proto::{CaseResult, Invocation, Status, limits::MESSAGE_BYTES};
use prost::Message;

use crate::process;

/// For the results of a side while the other has yet to run.
pub const SIDE_BYTES: usize = 20 << 20;
/// For the results of both sides.
pub const RESULTS_BYTES: usize = 44 << 20;
/// For one result. A shard can pass its limit by one result, so that a case is complete.
const RESULT_BYTES: usize = 12 << 20;
/// For all logs together.
const LOGS_BYTES: usize = 2 << 20;
/// Above this, discarded invocations keep only their failures.
const OUTCOME_BYTES: usize = 48 << 20;
const MESSAGE_CHARS: usize = 2000;
/// What is kept of a failure's message once the results have used up their room.
const SHORT_MESSAGE_CHARS: usize = 200;

const _: () = assert!(RESULTS_BYTES + RESULT_BYTES + LOGS_BYTES < MESSAGE_BYTES);

/// Shortens long messages, and fails a case whose result is too large to send.
pub fn limit_each_result(invocation: &mut Invocation) {
    for result in invocation.results.iter_mut().chain(&mut invocation.failures) {
        shorten(result, MESSAGE_CHARS);
        if result.encoded_len() > RESULT_BYTES {
            let message = format!(
                "its result, with {} samples, is larger than the limit of {} MiB for one case: \
                 have it take fewer samples",
                result.samples_ns.len(),
                RESULT_BYTES >> 20
            );
            let (case, status) = (result.case.clone(), Status::Failed.into());
            *result = CaseResult { case, status, message, ..Default::default() };
        }
    }
}

/// Drops the results that come after the first `bytes`, except failures. Returns whether it did.
pub fn drop_results_beyond(bytes: usize, invocation: &mut Invocation, keep_first: bool) -> bool {
    let (count, mut total) = (invocation.results.len(), 0);
    invocation.results.retain_mut(|result| {
        let is_first = total == 0;
        total += result.encoded_len();
        if total <= bytes || (is_first && keep_first) {
            return true;
        }
        shorten(result, SHORT_MESSAGE_CHARS);
        result.samples_ns.clear();
        result.details.clear();
        result.status().is_broken()
    });
    invocation.results.len() < count
}

/// Shares the room for logs among the invocations that have one, and gives up the times of
/// discarded invocations if they do not fit.
pub fn fit(invocations: &mut [Invocation]) {
    if invocations.iter().map(|one| one.log.len()).sum::<usize>() > LOGS_BYTES {
        let share = LOGS_BYTES / invocations.iter().filter(|one| !one.log.is_empty()).count();
        for invocation in invocations.iter_mut() {
            invocation.log = process::end_of(&invocation.log, share).to_owned();
        }
    }
    if invocations.iter().map(Message::encoded_len).sum::<usize>() > OUTCOME_BYTES {
        for invocation in invocations.iter_mut().filter(|one| !one.discarded.is_empty()) {
            drop_results_beyond(0, invocation, false);
        }
    }
}

fn shorten(result: &mut CaseResult, chars: usize) {
    if let Some((end, _)) = result.message.char_indices().nth(chars) {
        result.message.truncate(end);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn result(status: Status, samples: usize) -> CaseResult {
        CaseResult { status: status.into(), samples_ns: vec![1.0; samples], ..Default::default() }
    }

    #[test]
    fn logs_and_discarded_times_give_way_but_failures_do_not() {
        let noisy = Invocation { log: "x".repeat(64 << 10) + "the end", ..Default::default() };
        let mut invocations = vec![noisy; 100];
        invocations[0].discarded = "shared".into();
        invocations[0].results = vec![result(Status::Ok, 4 << 20), result(Status::Wrong, 0)];
        invocations[1].results = vec![result(Status::Ok, 4 << 20)];
        fit(&mut invocations);
        assert_eq!(invocations[0].results, [result(Status::Wrong, 0)]);
        assert_eq!(invocations[1].results[0].samples_ns.len(), 4 << 20);
        assert!(invocations.iter().all(|one| one.log.ends_with("the end")));
        assert!(invocations.iter().map(|one| one.log.len()).sum::<usize>() <= LOGS_BYTES);
    }

    #[test]
    fn a_result_too_large_to_send_is_that_cases_failure() {
        let results = vec![result(Status::Ok, 2 << 20), result(Status::Ok, 1 << 20)];
        let mut invocation = Invocation { results, ..Default::default() };
        limit_each_result(&mut invocation);
        let statuses = Vec::from_iter(invocation.results.iter().map(CaseResult::status));
        assert_eq!(statuses, [Status::Failed, Status::Ok]);
        assert!(invocation.results[0].message.contains("with 2097152 samples"));
    }
}
