//! One test for each rule of scheduling.

use primfleet_analysis::{Analysis, Verdict};
use primfleet_proto::{
    BuildFailed, Lease, NodeFault, Side, Status, complete_request::Outcome, journal::Spec,
    lease::Work,
};

use super::rig::{LEASE_MS, Rig, node, spec};
use primfleet_model::RunId;

pub fn fine(_: Side, _: &str) -> (Status, f64) {
    (Status::Ok, 1000.0)
}

fn agent_of(device: &str) -> &str {
    device.split('.').next().unwrap()
}

pub fn built_commit(lease: &Lease) -> Option<&str> {
    match &lease.work {
        Some(Work::Build(build)) => Some(&build.commit),
        _ => None,
    }
}

impl Rig {
    /// Nodes of gfx942 with one device each, and a run of `head` against `base`.
    pub fn with_run(cases: usize, nodes: &[&str]) -> (Rig, RunId) {
        let mut rig = Rig::new(1, cases);
        nodes.iter().for_each(|name| _ = rig.scheduler.register(node(name, "gfx942", 1)));
        let run = rig.submit(spec("base", "head", &["gfx942"]));
        (rig, run)
    }

    pub fn acquire(&mut self, device: &str) -> Option<Lease> {
        self.scheduler.idle(agent_of(device), device).unwrap();
        let lease = self.scheduler.acquire(agent_of(device), device, &self.disk);
        self.commit();
        lease
    }

    pub fn complete(&mut self, device: &str, lease: &Lease, outcome: Outcome) -> bool {
        let accepted = self.scheduler.complete(agent_of(device), lease.id, outcome, &self.disk);
        self.commit();
        accepted
    }

    pub fn succeed(&mut self, device: &str, lease: &Lease) -> bool {
        self.complete(device, lease, self.outcome(lease, fine))
    }

    pub fn build_both(&mut self, device: &str) {
        for _ in 0..2 {
            let lease = self.acquire(device).unwrap();
            assert!(built_commit(&lease).is_some());
            self.succeed(device, &lease);
        }
    }

    /// Lets the devices take turns until none gets work, and returns the leases.
    pub fn work(
        &mut self,
        devices: &[&str],
        outcome: impl Fn(&Rig, &str, &Lease) -> Outcome,
    ) -> Vec<Lease> {
        let mut leases = Vec::new();
        loop {
            let before = leases.len();
            for device in devices {
                if let Some(lease) = self.acquire(device) {
                    assert!(self.complete(device, &lease, outcome(self, device, &lease)));
                    leases.push(lease);
                }
            }
            assert!(leases.len() < 10_000, "the work never ends");
            if leases.len() == before {
                return leases;
            }
        }
    }

    pub fn work_well(&mut self, devices: &[&str]) -> Vec<Lease> {
        self.work(devices, |rig, _, lease| rig.outcome(lease, fine))
    }

    pub fn device(&self, id: &str) -> (String, String) {
        let status = self
            .scheduler
            .device_statuses()
            .into_iter()
            .find(|status| status.device == id)
            .unwrap();
        (status.state.to_string(), status.reason)
    }

    pub fn analysis(&self, run: RunId) -> Analysis {
        assert!(self.has_ended(run));
        Analysis::of(self.data(run))
    }
}

#[test]
fn a_commit_is_built_once_for_all_runs() {
    let (mut rig, first) = Rig::with_run(2, &["a", "b"]);
    let second = rig.submit(spec("base", "other", &["gfx942"]));
    let same = rig.submit(spec("head", "head", &["gfx942"]));
    let leases = rig.work_well(&["a.0", "b.0"]);
    let mut built: Vec<_> = leases.iter().filter_map(built_commit).collect();
    built.sort();
    assert_eq!(built, ["base", "head", "other"]);
    assert!([first, second, same].iter().all(|&run| rig.analysis(run).exit_status().code() == 0));
}

#[test]
fn a_base_cached_before_an_upgrade_is_built_again() {
    let (mut rig, run) = Rig::with_run(1, &["a"]);
    let head = rig.acquire("a.0").unwrap();
    rig.succeed("a.0", &head);
    rig.scheduler.register(primfleet_proto::RegisterRequest {
        toolchain: "cc 2".into(),
        ..node("a", "gfx942", 1)
    });
    let leases = rig.work_well(&["a.0"]);
    assert_eq!(leases.iter().filter_map(built_commit).collect::<Vec<_>>(), ["head", "base"]);
    assert_eq!(rig.data(run).info.platforms[0].toolchain, "cc 2");
}

#[test]
fn a_node_that_builds_measures_nothing_and_partitions_take_turns() {
    let mut rig = Rig::new(1, 8);
    let mut partitioned = node("a", "gfx942", 3);
    partitioned.devices[..2].iter_mut().for_each(|device| device.package = "p".into());
    rig.scheduler.register(partitioned);
    rig.submit(spec("base", "head", &["gfx942"]));
    let build = rig.acquire("a.0").unwrap();
    assert_eq!(rig.acquire("a.2"), None);
    rig.succeed("a.0", &build);
    let build = rig.acquire("a.2").unwrap();
    rig.succeed("a.2", &build);
    assert!(rig.acquire("a.0").is_some());
    assert_eq!(rig.acquire("a.1"), None);
    assert!(rig.acquire("a.2").is_some());
}

#[test]
fn a_person_goes_ahead_of_the_nightly() {
    let mut rig = Rig::new(1, 1);
    rig.scheduler.register(node("a", "gfx942", 1));
    rig.submit(Spec { background: true, ..spec("old", "tip", &["gfx942"]) });
    rig.build_both("a.0");
    let person = rig.submit(spec("base", "head", &["gfx942"]));
    while !rig.has_ended(person) {
        let lease = rig.acquire("a.0").unwrap();
        assert!(!format!("{lease:?}").contains("tip"), "{lease:?}");
        rig.succeed("a.0", &lease);
    }
    assert!(format!("{:?}", rig.acquire("a.0")).contains("artifact of tip"));
}

#[test]
fn the_order_of_a_round_is_a_fair_coin() {
    let mut rig = Rig::new(1, 1);
    rig.scheduler.register(node("a", "gfx942", 1));
    rig.submit(Spec { fixed_rounds: 400, ..spec("base", "head", &["gfx942"]) });
    let leases = rig.work_well(&["a.0"]);
    let head_first =
        |lease: &&Lease| matches!(&lease.work, Some(Work::Shard(shard)) if shard.head_first);
    assert!((160..=240).contains(&leases.iter().filter(head_first).count()));
}

#[test]
fn a_late_or_repeated_outcome_does_not_count() {
    let (mut rig, _) = Rig::with_run(1, &["a"]);
    rig.build_both("a.0");
    let timely = rig.acquire("a.0").unwrap();
    assert!(!rig.succeed("stranger.0", &timely));
    assert!(rig.succeed("a.0", &timely));
    assert!(!rig.succeed("a.0", &timely));
    let late = rig.acquire("a.0").unwrap();
    rig.advance(LEASE_MS + 1);
    assert!(!rig.succeed("a.0", &late));
    assert_eq!(rig.data(1).measurements.len(), 2);
}

#[test]
fn a_case_that_fails_on_two_nodes_is_the_commits_fault() {
    let (mut rig, run) = Rig::with_run(2, &["a", "b"]);
    rig.work(&["a.0", "b.0"], |rig, _, lease| {
        rig.outcome(lease, |side, case| {
            (if side == Side::Head && case == "case0" { Status::Wrong } else { Status::Ok }, 1e3)
        })
    });
    let analysis = rig.analysis(run);
    assert_eq!(
        analysis.verdicts.iter().map(|row| row.verdict).collect::<Vec<_>>(),
        [Verdict::Broken, Verdict::Unchanged]
    );
    let failures = analysis.data.measurements.iter().filter(|m| m.result.status == Status::Wrong);
    let hosts: std::collections::BTreeSet<_> =
        failures.map(|m| m.invocation.hostname.as_str()).collect();
    assert_eq!(hosts, ["a", "b"].into());
    assert_eq!([rig.device("a.0").0, rig.device("b.0").0], ["idle", "idle"]);
}

#[test]
fn a_device_that_keeps_failing_is_quarantined_until_it_is_restored() {
    let (mut rig, run) = Rig::with_run(40, &["bad", "good"]);
    rig.work(&["bad.0", "good.0"], |rig, device, lease| {
        rig.outcome(lease, |_, _| {
            (if device == "bad.0" { Status::Crashed } else { Status::Ok }, 1e3)
        })
    });
    assert_eq!(rig.analysis(run).count(Verdict::Unchanged), 40);
    rig.restart();
    let (state, reason) = rig.device("bad.0");
    assert!(state == "quarantined" && reason.contains("passed on good.0"), "{state}: {reason}");
    rig.submit(spec("base", "head", &["gfx942"]));
    assert_eq!(rig.acquire("bad.0"), None);
    rig.scheduler.set_drained("bad", None);
    assert!(rig.acquire("bad.0").is_some());
}

#[test]
fn a_build_that_fails_on_one_node_only_is_not_the_commits_fault() {
    for (failing, exit_status) in [(&["a.0"][..], 0), (&["a.0", "b.0"], 1)] {
        let (mut rig, run) = Rig::with_run(1, &["a", "b"]);
        rig.work(&["a.0", "b.0"], |rig, device, lease| match built_commit(lease) {
            Some("head") if failing.contains(&device) => {
                Outcome::BuildFailed(BuildFailed::default())
            }
            _ => rig.outcome(lease, fine),
        });
        assert_eq!(rig.analysis(run).exit_status().code(), exit_status);
    }
}

#[test]
fn a_fault_on_every_device_ends_the_run_and_blames_none() {
    for nodes in [&["a"][..], &["a", "b", "c", "d"]] {
        let (mut rig, run) = Rig::with_run(1, nodes);
        let devices: Vec<_> = nodes.iter().map(|name| format!("{name}.0")).collect();
        let devices: Vec<_> = devices.iter().map(String::as_str).collect();
        rig.work(&devices, |_, _, _| {
            Outcome::NodeFault(NodeFault {
                reason: "the disk is full".into(),
                ..Default::default()
            })
        });
        let analysis = rig.analysis(run);
        assert_eq!(analysis.exit_status().code(), 3);
        assert!(analysis.data.info.problems[0].message.contains("the disk is full"));
        assert!(devices.iter().all(|device| rig.device(device).0 == "idle"));
    }
}

#[test]
fn an_architecture_whose_agents_vanish_ends_at_the_deadline_with_the_rest_reported() {
    let mut rig = Rig::new(1, 1);
    rig.scheduler.register(node("a", "gfx942", 1));
    rig.scheduler.register(node("b", "gfx90a", 1));
    let run = rig.submit(Spec {
        deadline_unix_ms: 10 * LEASE_MS,
        ..spec("base", "head", &["gfx942", "gfx90a"])
    });
    rig.work_well(&["a.0"]);
    rig.advance(9 * LEASE_MS);
    assert!(!rig.has_ended(run));
    rig.advance(LEASE_MS);
    let analysis = rig.analysis(run);
    assert_eq!((analysis.exit_status().code(), analysis.count(Verdict::Unchanged)), (3, 1));
    assert_eq!(
        analysis.data.info.problems[0].message,
        "the run reached its deadline: no agent for gfx90a is online"
    );
}

#[test]
fn each_platform_of_an_architecture_gets_its_own_verdicts() {
    let (mut rig, run) = Rig::with_run(2, &["a"]);
    let mut other = node("b", "gfx942", 1);
    other.devices[0].partition = "CPX".into();
    rig.scheduler.register(other);
    rig.work_well(&["a.0", "b.0"]);
    let data = rig.analysis(run).data;
    assert_eq!(
        data.info.platforms.iter().map(|platform| platform.share).collect::<Vec<_>>(),
        [0.5, 0.5]
    );
    for measurement in &data.measurements {
        let partitioned =
            data.info.platforms[data.cases[measurement.case].platform].platform.partition == "CPX";
        assert_eq!(partitioned, measurement.invocation.hostname == "b");
    }
}

#[test]
fn a_run_that_is_stuck_does_not_keep_the_nightly_from_building() {
    let (mut rig, stuck) = Rig::with_run(1, &["a"]);
    let mut other = node("b", "gfx942", 1);
    other.devices[0].partition = "CPX".into();
    rig.scheduler.register(other);
    rig.build_both("a.0");
    rig.scheduler.leave("b");
    let night = rig.submit(Spec { background: true, ..spec("old", "tip", &["gfx942"]) });
    rig.work_well(&["a.0"]);
    assert_eq!([rig.has_ended(stuck), rig.has_ended(night)], [false, true]);
}

#[test]
fn a_shard_that_never_ends_does_not_idle_its_node_for_a_build() {
    let mut rig = Rig::new(1, 8);
    rig.scheduler.register(node("a", "gfx942", 2));
    rig.submit(spec("base", "head", &["gfx942"]));
    rig.build_both("a.0");
    let endless = rig.acquire("a.0").unwrap().id;
    rig.submit(spec("base", "unbuilt", &["gfx942"]));
    let built = rig.submit(spec("head", "base", &["gfx942"]));
    for minute in 0..6 {
        rig.work_well(&["a.1"]);
        assert_eq!(rig.has_ended(built), minute == 5);
        rig.scheduler.heartbeat("a", &[endless]).unwrap();
        rig.advance(60_000);
    }
}

#[test]
fn a_run_from_a_clock_that_was_ahead_keeps_its_own_time_limit() {
    let (mut rig, _) = Rig::with_run(1, &["a"]);
    let ahead = 365 * 86_400_000;
    let dated = Spec {
        submitted_unix_ms: ahead,
        deadline_unix_ms: ahead + 5000,
        ..spec("a", "b", &["gfx942"])
    };
    let run = rig.submit(dated);
    rig.restart();
    rig.advance(4999);
    assert!(!rig.has_ended(run));
    rig.advance(1);
    assert_eq!(rig.analysis(run).data.info.finished_unix_ms, ahead + 5000);
}

#[test]
fn a_driver_change_is_noted() {
    let (mut rig, _) = Rig::with_run(1, &["a"]);
    let mut rebooted = node("a", "gfx942", 1);
    rebooted.devices[0].driver = "2".into();
    rig.scheduler.register(rebooted);
    assert_eq!(rig.device("a.0"), ("idle".into(), "the driver was 1 before".into()));
}
