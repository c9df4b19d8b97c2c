//! Whose fault a failure is, and how a quarantined device returns.

use primfleet_analysis::Verdict;
use primfleet_proto::{
    BuildFailed, Lease, NodeFault, RegisterRequest, Side, Status, complete_request::Outcome,
    lease::Work,
};

use super::{
    rig::{LEASE_MS, Rig, node, spec},
    rules::{built_commit, fine},
};

fn fault(coordinator_failed: bool) -> Outcome {
    Outcome::NodeFault(NodeFault { reason: "it failed".into(), coordinator_failed })
}

fn is_shard(lease: &Lease) -> bool {
    matches!(lease.work, Some(Work::Shard(_)))
}

impl Rig {
    /// Lets lease terms pass, with the agents alive.
    fn wait(&mut self, terms: u64, agents: &[&str]) {
        for _ in 0..terms {
            agents.iter().for_each(|agent| _ = self.scheduler.heartbeat(agent, &[]).unwrap());
            self.advance(LEASE_MS);
        }
    }

    /// `bad.0` can run no shard, and `good.0` has done a run that shows it.
    fn with_quarantine() -> Rig {
        let (mut rig, run) = Rig::with_run(4, &["bad", "good"]);
        rig.work(&["bad.0", "good.0"], |rig, device, lease| match device {
            "bad.0" if is_shard(lease) => fault(false),
            _ => rig.outcome(lease, fine),
        });
        assert_eq!(rig.analysis(run).exit_status().code(), 0);
        assert_eq!(rig.device("bad.0").0, "quarantined");
        rig.advance(0);
        rig
    }
}

#[test]
fn work_that_fails_everywhere_blames_no_device_however_long_the_others_take() {
    for fails in [|lease: &Lease| built_commit(lease) == Some("head"), is_shard] {
        let (mut rig, run) = Rig::with_run(2, &["a", "busy"]);
        let outcome = |rig: &Rig, _: &str, lease: &Lease| {
            if fails(lease) { fault(false) } else { rig.outcome(lease, fine) }
        };
        let mut tries = 0;
        for _ in 0..8 {
            tries += rig.work(&["a.0"], outcome).iter().filter(|lease| fails(lease)).count();
            rig.wait(1, &["a", "busy"]);
        }
        assert_eq!((tries, rig.device("a.0").0), (3, "idle".into()));
        rig.work(&["busy.0"], outcome);
        assert_eq!(rig.analysis(run).exit_status().code(), 3);
        assert_eq!([rig.device("a.0").0, rig.device("busy.0").0], ["idle", "idle"]);
    }
}

#[test]
fn devices_that_skip_or_fail_every_case_hide_no_slowdown() {
    let devices = ["a.0", "b.0", "c.0", "good.0"];
    for status in [Status::Unsupported, Status::Wrong] {
        for bad in 1..devices.len() {
            let (mut rig, run) = Rig::with_run(12, &["a", "b", "c", "good"]);
            rig.work(&devices, |rig, device, lease| {
                let status = if devices[..bad].contains(&device) { status } else { Status::Ok };
                rig.outcome(lease, |side, _| (status, if side == Side::Head { 2e3 } else { 1e3 }))
            });
            assert_eq!(rig.analysis(run).count(Verdict::Regressed), 12, "{bad} are {status:?}");
            assert_eq!(rig.device("good.0").0, "idle");
        }
    }
}

#[test]
fn a_case_that_no_device_runs_is_tried_on_only_a_few() {
    for (nodes, status, most) in [(1, Status::Unsupported, 1), (9, Status::Unsupported, 4)] {
        let names = Vec::from_iter((0..nodes).map(|n| format!("n{n}")));
        let devices = Vec::from_iter(names.iter().map(|name| format!("{name}.0")));
        let (mut rig, run) = Rig::with_run(1, &Vec::from_iter(names.iter().map(String::as_str)));
        let devices = Vec::from_iter(devices.iter().map(String::as_str));
        let leases = rig.work(&devices, |rig, _, lease| rig.outcome(lease, |_, _| (status, 0.0)));
        assert_eq!(leases.iter().filter(|lease| is_shard(lease)).count(), most);
        assert_eq!(rig.analysis(run).count(Verdict::Unsupported), 1);
    }
}

#[test]
fn work_that_fails_now_and_then_everywhere_blames_no_device() {
    let (mut rig, _) = Rig::with_run(1, &["a", "b"]);
    rig.build_both("a.0");
    for (device, fails) in [("b.0", true), ("a.0", true), ("b.0", false)] {
        let lease = rig.acquire(device).unwrap();
        rig.complete(device, &lease, if fails { fault(false) } else { rig.outcome(&lease, fine) });
    }
    assert_eq!(rig.scheduler.fleet.standing("a.0").unwrap().strikes, 0);
}

#[test]
fn a_fault_of_the_coordinator_blames_no_device() {
    let (mut rig, run) = Rig::with_run(4, &["a", "b"]);
    rig.work(&["a.0", "b.0"], |rig, device, lease| match device {
        "a.0" => fault(true),
        _ => rig.outcome(lease, fine),
    });
    assert_eq!((rig.analysis(run).exit_status().code(), rig.device("a.0").0), (0, "idle".into()));
}

#[test]
fn failed_builds_count_only_against_a_builder_which_returns_on_probation() {
    for (builds_only, source_incomplete, state) in
        [(false, false, "idle"), (true, true, "idle"), (true, false, "quarantined")]
    {
        let mut rig = Rig::new(1, 1);
        let mut bad = RegisterRequest { knows_variants: true, ..node("bad", "gfx942", 1) };
        bad.devices[0].builds_only = builds_only;
        rig.scheduler.register(bad);
        rig.scheduler.register(node("good", "gfx942", 1));
        let fail_once = |rig: &mut Rig, head: &str| {
            rig.submit(spec("", head, &["gfx942"]));
            let build = rig.acquire("bad.0").unwrap();
            let failure = BuildFailed { source_incomplete, ..BuildFailed::default() };
            rig.complete("bad.0", &build, Outcome::BuildFailed(failure));
            rig.work_well(&["good.0"]);
            rig.device("bad.0").0
        };
        assert_eq!(["1", "2", "3"].map(|head| fail_once(&mut rig, head)), ["idle", "idle", state]);
        rig.wait(2, &["bad", "good"]);
        assert_eq!(fail_once(&mut rig, "4"), state);
    }
}

#[test]
fn a_device_returns_once_it_passes_its_probes_and_they_touch_no_run() {
    let mut rig = Rig::with_quarantine();
    let facts = rig.disk.facts.len();
    rig.restart();
    rig.advance(0);
    for (terms, status) in [(1, Status::Crashed), (2, Status::Unsupported), (4, Status::Ok)] {
        rig.wait(terms - 1, &["bad", "good"]);
        assert_eq!(rig.acquire("bad.0"), None, "the pause doubles");
        rig.wait(1, &["bad", "good"]);
        assert_eq!(rig.device("bad.0").0, "quarantined");
        let probes = rig.work(&["bad.0"], |rig, _, lease| rig.outcome(lease, |_, _| (status, 1e3)));
        assert_eq!(probes.len(), if status == Status::Ok { 3 } else { 1 });
        rig.advance(0);
    }
    rig.restart();
    assert_eq!((rig.device("bad.0").0, rig.disk.facts.len()), ("idle".into(), facts));
}

#[test]
fn a_probe_keeps_its_artifacts_and_a_drained_device_gets_none() {
    let mut rig = Rig::with_quarantine();
    rig.scheduler.forget(1);
    assert_eq!(rig.scheduler.artifacts_in_use(), ["artifact of base", "artifact of head"]);
    rig.scheduler.set_drained("bad", Some("to be replaced"));
    rig.wait(3, &["bad", "good"]);
    assert_eq!((rig.acquire("bad.0"), rig.device("bad.0").0), (None, "drained".into()));
    assert!(rig.scheduler.artifacts_in_use().is_empty());
}
