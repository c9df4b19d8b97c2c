//! The agent on a made-up sysfs tree, whose sensors the cases themselves move.

use primfleet_proto::{Invocation, Side, Status, complete_request::Outcome, lease::Work};

use crate::rig::{Rig, head_only, invocations, round, said, statuses};

const PCI: &str = "sys/bus/pci/devices/0000:05:00.0";
pub const PROCESSES: &str = "sys/class/kfd/kfd/proc";

/// Two partitions of one MI300.
fn node(arguments: &[&str]) -> Rig {
    node_of(90402, arguments)
}

fn node_of(gfx_version: u32, arguments: &[&str]) -> Rig {
    let mut rig = node_without_agent(gfx_version);
    rig.start(arguments);
    rig
}

pub fn node_without_agent(gfx_version: u32) -> Rig {
    let rig = Rig::new();
    for index in 0..2 {
        let (folder, minor) = (format!("sys/class/kfd/kfd/topology/nodes/{index}"), 128 + index);
        let properties = format!("simd_count 1\ngfx_target_version {gfx_version}\nunique_id 7");
        let place = format!("location_id {}\ndrm_render_minor {minor}", 0x500 + index);
        rig.write(&format!("{folder}/properties"), &format!("{properties}\n{place}"));
        rig.write(&format!("{folder}/gpu_id"), &format!("10{index}"));
        rig.write(&format!("dev/dri/renderD{minor}"), "");
    }
    rig.write(&format!("{PROCESSES}/1/pasid"), "0");
    rig.write(&format!("{PCI}/hwmon/hwmon0/temp2_label"), "junction");
    rig.write(&format!("{PCI}/hwmon/hwmon0/temp2_input"), "45000");
    rig.write(&format!("{PCI}/hwmon/hwmon0/freq1_input"), "2100000000");
    rig.write(&format!("{PCI}/pp_dpm_sclk"), "0: 500Mhz\n1: 2100Mhz *");
    rig.write(&format!("{PCI}/power_dpm_force_performance_level"), "auto");
    rig.write(&format!("{PCI}/gpu_busy_percent"), "0");
    rig
}

/// A script that waits until the agent has read the sensors several times. For each reading it puts
/// a named pipe in a sensor's place, and opening that blocks until the agent opens it too.
fn await_readings() -> String {
    let sensor = format!("$RIG/{PCI}/hwmon/hwmon0/temp2_input");
    format!(
        "for _ in 1 2 3 4 5; do mkfifo $RIG/pipe; ln -f $RIG/pipe $RIG/new; mv $RIG/new {sensor}; \
         exec 3>$RIG/pipe; echo 45000 >$RIG/new; mv $RIG/new {sensor}; echo 45000 >&3; exec 3>&-; \
         rm $RIG/pipe; done"
    )
}

/// Each invocation's side, and the first word of why it was discarded.
fn fates(invocations: &[Invocation]) -> Vec<(Side, &str)> {
    invocations.iter().map(|one| (one.side(), one.discarded.split(':').next().unwrap())).collect()
}

#[test]
fn a_shared_round_is_kept_marked_and_done_again() {
    let mut rig = node(&[]);
    let queues = format!("$RIG/{PROCESSES}/own/queues/0 $RIG/{PROCESSES}/other/queues/0");
    let intrude = format!(
        "for q in {queues}; do mkdir -p $q; echo 100 >$q/gpuid; done; {}; rm -r {queues}",
        await_readings()
    );
    let base = rig.build(&[("cases", "a true\n")]);
    let head =
        rig.build(&[("cases", &format!("a [ -e $RIG/once ] || {{ >$RIG/once; {intrude}; }}\n"))]);
    let invocations = rig.measure(round(&base, &head));
    assert_eq!(
        fates(&invocations),
        [(Side::Base, "shared"), (Side::Head, "shared"), (Side::Base, ""), (Side::Head, "")]
    );
    let sensors: Vec<_> = invocations.iter().map(|one| one.sensors.unwrap()).collect();
    assert_eq!(Vec::from_iter(sensors.iter().map(|one| one.other_users.unwrap())), [0, 1, 0, 0]);
    assert_eq!((sensors[3].start_celsius, sensors[3].peak_watts), (Some(45.0), None));
}

#[test]
fn throttling_that_follows_one_side_is_evidence() {
    let mut rig = node(&["--redos=5"]);
    let set = |mhz, busy| {
        format!("echo {mhz}000000 >hwmon/hwmon0/freq1_input; echo {busy} >gpu_busy_percent")
    };
    let base = rig.build(&[("cases", "a true\n")]);
    let cases =
        format!("a cd $RIG/{PCI}; {}; {}; {}\n", set(700, 100), await_readings(), set(2100, 0));
    let head = rig.build(&[("cases", &cases)]);
    let invocations = rig.measure(round(&base, &head));
    assert_eq!(
        fates(&invocations),
        [(Side::Base, "throttled"), (Side::Head, "throttled"), (Side::Base, ""), (Side::Head, "")]
    );
    let [base, head] = [2, 3].map(|at| invocations[at].sensors.unwrap());
    assert_eq!(
        (base.throttled, head.throttled, head.core_mhz),
        (Some(false), Some(true), Some(700.0))
    );
}

#[test]
fn with_a_user_that_stays_the_last_attempt_counts_and_says_so() {
    let mut rig = node(&["--health-wait=0s", "--redos=1"]);
    let built = rig.build(&[("cases", "a true\n")]);
    rig.write(&format!("{PROCESSES}/other/queues/0/gpuid"), "101");
    rig.write(&format!("{PCI}/gpu_busy_percent"), "100");
    let invocations = rig.measure(round(&built, &built));
    assert_eq!(fates(&invocations), [(Side::Base, "shared"), (Side::Base, ""), (Side::Head, "")]);
    assert!(invocations.iter().all(|one| one.sensors.unwrap().other_users == Some(1)));
}

#[test]
fn on_rdna_3_an_idle_user_that_reads_as_full_load_spoils_no_round() {
    let mut rig = node_of(110000, &["--health-wait=0s"]);
    let built = rig.build(&[("cases", "a true\n")]);
    rig.write(&format!("{PROCESSES}/other/queues/0/gpuid"), "100");
    rig.write(&format!("{PCI}/gpu_busy_percent"), "100");
    let invocations = rig.measure(round(&built, &built));
    assert_eq!(fates(&invocations), [(Side::Base, ""), (Side::Head, "")]);
    assert!(invocations.iter().all(|one| one.sensors.unwrap().other_users == Some(1)));
}

#[test]
fn a_runner_s_exit_3_is_the_node_s_fault_unless_the_other_side_runs() {
    let mut rig = node(&[]);
    let base = rig.build(&[("cases", "a true\nb true\n")]);
    let runner = include_str!("runner.sh")
        .replace("\nwhile [", "\necho 'error: there is no ROCm' >&2; exit 3\nwhile [");
    let head = rig.build(&[("runner", &runner)]);

    let outcome = rig.try_measure(round(&head, &head));
    let Outcome::NodeFault(fault) = outcome else { panic!("{outcome:?}") };
    assert!(fault.reason.contains("cannot use the device: error: there is no ROCm"), "{fault:?}");

    let invocations =
        rig.measure(primfleet_proto::Shard { head_first: true, ..round(&base, &head) });
    let (crashed, ok) = (Status::Crashed, Status::Ok);
    assert_eq!(statuses(&invocations), [("a", crashed), ("b", crashed), ("a", ok), ("b", ok)]);
}

#[test]
fn partitions_and_builds_take_turns_even_if_leased_together() {
    let mut rig = node(&[]);
    let alone =
        "mkdir $RIG/busy && sleep 0.5 && rmdir $RIG/busy && echo alone $ROCR_VISIBLE_DEVICES";
    let head = rig.build(&[("cases", &format!("a {alone}\n"))]);
    let leases = [0, 1].map(|device| rig.lease(device, Work::Shard(head_only(&head))));
    for (lease, expected) in leases.into_iter().zip(["alone 0", "alone 1"]) {
        assert_eq!(said(&invocations(rig.outcome(lease))), [expected]);
    }

    rig.recipe.build = "mkdir $RIG/busy; echo >$RIG/building; sleep 1; rmdir $RIG/busy".into();
    rig.lease_build(&[]);
    rig.read("building");
    let lease = rig.lease(1, Work::Shard(head_only(&head)));
    assert_eq!(said(&invocations(rig.outcome(lease))), ["alone 1"]);
}
