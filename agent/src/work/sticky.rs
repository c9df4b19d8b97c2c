//! Telling a case's own error from one that an earlier case left behind.
//!
//! After some faults, such as an illegal memory access, every call to the GPU fails until the
//! process ends. Such an error is called sticky. Most harnesses carry on regardless, and report each
//! later case as failed.

use std::{collections::HashSet, mem};

use primfleet_proto::{CaseResult, Invocation, Status};

/// How CUDA, HIP and Vulkan word their sticky errors, in lower case and with letters only.
const DEVICE_FAULTS: [&str; 12] = [
    "illegalmemory",
    "illegaladdress",
    "illegalinstruction",
    "misalignedaddress",
    "launchfail",
    "launchtime",
    "memoryaccessfault",
    "devicesideassert",
    "errorassert",
    "hardwarestack",
    "uncorrectable",
    "devicelost",
];
/// So many failures in a row, up to the end of a process, are no coincidence.
const FOLLOWERS_OF_ONE_CAUSE: usize = 3;

/// The errors of one binary that are known not to be sticky.
#[derive(Default)]
pub struct HarmlessErrors(HashSet<String>);

impl HarmlessErrors {
    /// Takes out of an invocation's results those failures that an earlier one may have caused, and
    /// records them in its `failures`. Returns their cases, which must be run again.
    pub fn set_aside_doubtful(&mut self, invocation: &mut Invocation) -> Vec<String> {
        // A case that ran to its end shows that no error before it was sticky.
        let has_run = |result: &CaseResult| matches!(result.status(), Status::Ok | Status::Wrong);
        let proven = invocation.results.iter().rposition(has_run).unwrap_or(0);
        let failed = invocation.results[..proven].iter().filter(|result| has_failed(result));
        self.0.extend(failed.map(wording));

        let (mut first, mut doubtful) = (None, Vec::new());
        for result in mem::take(&mut invocation.results) {
            if has_failed(&result) && !self.0.contains(&wording(&result)) {
                if first.is_some() {
                    doubtful.push(result);
                    continue;
                }
                first = Some(result.clone());
            }
            invocation.results.push(result);
        }
        let cases = doubtful.iter().map(|result| result.case.clone()).collect();
        if let Some(first) = first {
            invocation.failures.extend(on_record(first, doubtful));
        }
        cases
    }

    /// Notes what the last of some doubtful cases did in a process of its own. If it fails there
    /// too, the cases before it that fail in the same words are believed as well.
    pub fn note_alone(&mut self, result: &CaseResult) {
        if has_failed(result) && !is_device_fault(result) {
            self.0.insert(wording(result));
        }
    }
}

/// The failures to record for the `doubtful` results that follow `first`. Those that evidently have
/// one cause become a single failure of the case that began them, so that no other is blamed.
fn on_record(first: CaseResult, mut doubtful: Vec<CaseResult>) -> Vec<CaseResult> {
    let (cause, own) = match doubtful.iter().position(is_device_fault) {
        _ if is_device_fault(&first) => (first, 0),
        Some(at) => (doubtful[at].clone(), at + 1),
        None if doubtful.len() >= FOLLOWERS_OF_ONE_CAUSE => (first, 0),
        None => return doubtful,
    };
    let followers = doubtful.split_off(own);
    if let Some(next) = followers.first() {
        let message = format!(
            "{}; the process then failed {} more, which were run again, from `{}`: {}",
            cause.message,
            followers.len(),
            next.case,
            next.message
        );
        doubtful.push(CaseResult { message, ..cause });
    }
    doubtful
}

/// Whether a result reports an error that is known to be sticky.
pub fn is_device_fault(result: &CaseResult) -> bool {
    has_failed(result) && {
        let wording = wording(result);
        DEVICE_FAULTS.iter().any(|fault| wording.contains(fault))
    }
}

fn has_failed(result: &CaseResult) -> bool {
    result.status() == Status::Failed
}

/// A message's letters, so that "tile 16 is too large" and "tile 32 is too large" are one error.
fn wording(result: &CaseResult) -> String {
    result.message.to_lowercase().chars().filter(|letter| letter.is_alphabetic()).collect()
}
