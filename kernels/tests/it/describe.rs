//! `kernels describe`: a fingerprint changes with all that a case's time depends on, and nothing else.

use primfleet_proto::CaseDescription;

use crate::{KERNELS, command, doubles::pretend, folder, objects};

const SEARCH: &str = "^device_search_n/.*<6>, data_type: i32$";
const REDUCE: &str =
    "^device_reduce_by_key/key_type: i32, max_segment_length: 10, value_type: i32$";

fn describe(filter: &str, arguments: &[&str]) -> Vec<CaseDescription> {
    let folder = folder();
    let mut command = command(KERNELS, &folder);
    objects(command.args(["describe", "--json", "--filter", filter]).args(arguments), 0)
}

#[test]
fn a_case_s_description_does_not_depend_on_the_process_or_on_other_cases() {
    let all = describe("i32", &["--cover"]);
    assert!(all.len() > 10);
    for family in [
        "block_discontinuity",
        "device_reduce_by_key",
        "device_search_n",
        "device_segmented_scan",
        "warp_scan",
    ] {
        let is_known =
            |it: &&CaseDescription| it.case.starts_with(family) && !it.fingerprint.is_empty();
        let last = all.iter().rfind(is_known).expect(family);
        assert!(!last.kernels.is_empty());
        assert_eq!(
            describe(&format!("^{}$", regex::escape(&last.case)), &[]),
            std::slice::from_ref(last)
        );
    }
}

#[test]
fn the_kernels_the_launches_the_input_and_the_method_each_change_the_fingerprint() {
    for (filter, edit, has_other_kernels) in [
        (SEARCH, &["--set", "bs=64"][..], true),
        (SEARCH, &["--size", "128KiB"], false),
        (SEARCH, &["--hot"], false),
        (REDUCE, &["--seed", "7"], false),
    ] {
        let (base, head) = (describe(filter, &[]).remove(0), describe(filter, edit).remove(0));
        assert!(!base.fingerprint.is_empty() && !head.fingerprint.is_empty());
        assert_ne!(base.fingerprint, head.fingerprint, "{edit:?}");
        assert_eq!(!base.has_same_kernels_as(&head), has_other_kernels, "{edit:?}");
    }
}

#[test]
fn a_case_that_cannot_be_launched_has_no_fingerprint() {
    let described = describe(SEARCH, &["--set", "ipt=100000"]).remove(0);
    assert_eq!((&*described.fingerprint, described.kernels.len()), ("", 0));
}

#[test]
#[ignore = "needs hiprtc, in the folder named by PRIMFLEET_ROCM"]
fn each_timed_kernel_has_its_code_object() {
    let folder = folder();
    let arguments =
        ["describe", "--json", "--filter", REDUCE, "--size", "1MiB", "--objects", "objects"];
    let described: Vec<CaseDescription> = objects(pretend(&folder).args(arguments), 0);
    assert!(described[0].kernels.iter().any(|kernel| kernel.dynamic_shared_bytes > 0));
    for kernel in &described[0].kernels {
        let object = std::fs::read(folder.path().join("objects").join(&kernel.object)).unwrap();
        let descriptor = format!("{}.kd", kernel.name);
        assert!(object.windows(descriptor.len()).any(|bytes| bytes == descriptor.as_bytes()));
    }
}
