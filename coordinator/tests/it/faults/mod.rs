//! One run through fifty faults of real processes.

mod proxy;

use std::{collections::HashSet, fs, process::Command, thread, time::Duration};

use primfleet_analysis::Analysis;
use rand::{Rng, SeedableRng, seq::SliceRandom};
use rand_chacha::ChaCha8Rng;

use self::proxy::FaultyProxy;
use crate::support::{
    Process, Ran, Scratch, Served,
    rounds::{always_in_doubt, assert_whole_rounds},
    wait_until,
};

const AGENTS: usize = 3;
const CASES: usize = 12;
const ROUNDS: u32 = 100;
const FAULTS: usize = 50;
const SERVE: [&str; 2] = ["--lease-timeout", "2s"];

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillAgent,
    KillCoordinator,
    /// It wakes once the coordinator has given its leases to others.
    StopAgent,
    CutConnection,
    /// The agent is left not knowing what the coordinator has received.
    LoseAnswers,
}

struct Fleet<'a> {
    scratch: &'a Scratch,
    served: Served<'a>,
    proxies: Vec<FaultyProxy>,
    agents: Vec<Process>,
}

impl<'a> Fleet<'a> {
    fn start(scratch: &'a Scratch) -> Fleet<'a> {
        let served = scratch.serve(&SERVE);
        let proxies = (0..AGENTS).map(|_| FaultyProxy::to(&served.url)).collect();
        let mut fleet = Fleet { scratch, served, proxies, agents: Vec::new() };
        fleet.agents = (0..AGENTS).map(|at| fleet.agent(at)).collect();
        fleet
    }

    fn agent(&self, at: usize) -> Process {
        let (name, url) = (format!("agent{at}"), &self.proxies[at].url);
        let args = ["--coordinator", url, "--data", &name, "--toolchain-command", "echo test"];
        let mut agent = self.scratch.command("agent", &args);
        self.scratch.spawn(&format!("{name}.log"), agent.env("PACE", self.scratch.path("")))
    }

    fn is_online(&self, at: usize) -> bool {
        let id =
            fs::read_to_string(self.scratch.path(&format!("agent{at}/id"))).unwrap_or_default();
        let devices = self.served.run(&["agents", "--json"]).json();
        let mut devices = devices.as_array().unwrap().iter();
        devices.any(|device| device["agent"] == id.trim() && device["state"] != "offline")
    }

    fn inflict(&mut self, fault: Fault, at: usize) {
        match fault {
            Fault::KillAgent => {
                kill(&mut self.agents[at]);
                self.agents[at] = self.agent(at);
            }
            Fault::KillCoordinator => {
                kill(&mut self.served.process);
                self.proxies.iter().for_each(|proxy| proxy.plug_into(""));
                self.served = self.scratch.serve(&SERVE);
                self.proxies.iter().for_each(|proxy| proxy.plug_into(&self.served.url));
            }
            Fault::StopAgent => {
                wait_until("the agent is online", || self.is_online(at));
                signal(&self.agents[at], "STOP");
                wait_until("its lease runs out", || !self.is_online(at));
                signal(&self.agents[at], "CONT");
            }
            Fault::CutConnection => self.proxies[at].cut(),
            Fault::LoseAnswers => {
                self.proxies[at].lose_answers();
                thread::sleep(Duration::from_millis(300));
                self.proxies[at].cut();
            }
        }
    }

    /// Lets the runners go on until they have run this many cases in all.
    fn allow(&self, cases: usize) {
        fs::write(self.scratch.path("allowance"), format!("{cases}\n")).unwrap();
    }

    fn ledger(&self) -> String {
        fs::read_to_string(self.scratch.path("ledger")).unwrap()
    }
}

fn kill(process: &mut Process) {
    assert_eq!(process.child.try_wait().unwrap(), None, "it had already ended");
    process.child.kill().unwrap();
    process.child.wait().unwrap();
}

fn signal(process: &Process, name: &str) {
    let script = format!("kill -s {name} {}", process.child.id());
    Ran::of(Command::new("sh").args(["-c", &script])).expect(0);
}

#[test]
fn fifty_faults_leave_no_round_missing_or_doubled() {
    let scratch = Scratch::new(&always_in_doubt(ROUNDS));
    for time in [1000, 1020] {
        let cases: String = (0..CASES).map(|case| format!("a/{case} {time}\n")).collect();
        let build = "sleep 0.3; cp paced.sh runner";
        let runner = include_str!("paced.sh");
        scratch
            .commit("change", &[("cases.txt", &cases), ("paced.sh", runner), ("build.sh", build)]);
    }
    fs::write(scratch.path("ledger"), "").unwrap();
    let mut fleet = Fleet::start(&scratch);
    wait_until("the agents register", || (0..AGENTS).all(|at| fleet.is_online(at)));
    fleet.allow(0);
    fleet.served.run(&["submit", "--commit", "HEAD"]).expect(0);

    let seed = std::env::var("FAULT_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    use Fault::*;
    let mut faults =
        [KillAgent, KillCoordinator, StopAgent, CutConnection, LoseAnswers].repeat(FAULTS / 5);
    faults.shuffle(&mut random);
    // Each fault lands in a burst of work, the first among the builds. Even if nothing were lost,
    // all the bursts together would not finish the run.
    let needed = CASES * ROUNDS as usize * 2;
    let burst = needed / (FAULTS + 5);
    for (count, fault) in (1..).zip(faults) {
        fleet.allow(count * burst);
        thread::sleep(Duration::from_millis(random.random_range(0..200)));
        fleet.inflict(fault, random.random_range(0..AGENTS));
        if count >= 3 {
            let what = format!("work goes on after fault {count}, {fault:?}");
            wait_until(&what, || fleet.ledger().lines().count() >= count * burst);
        }
    }
    let status = || fleet.served.run(&["status", "1", "--json"]).json();
    assert_ne!(status()["state"], "finished");
    fleet.allow(needed * 100);
    wait_until("the run finishes", || status()["state"] == "finished");

    fleet.served.run(&["report", "1", "--out", "out"]).expect(0);
    let data = Analysis::read_results(&scratch.path("out")).unwrap().data;
    assert_whole_rounds(&data, CASES, ROUNDS);
    let ledger = fleet.ledger();
    let mut uncounted: HashSet<&str> = ledger.lines().collect();
    for measurement in &data.measurements {
        let line = format!(
            "{} {}",
            data.cases[measurement.case].case, measurement.result.details["process"]
        );
        assert!(uncounted.remove(line.as_str()), "{line} counts twice, or never ran");
    }
    println!("{needed} results count; {} more were lost to faults and made again", uncounted.len());
    assert!(!uncounted.is_empty(), "no fault met any work");
    let devices = fleet.served.run(&["agents", "--json"]).stdout;
    assert!(!devices.contains("quarantined"), "{devices}");
}
