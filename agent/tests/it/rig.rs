//! A scratch repository, a stand-in coordinator and an agent process.

use std::{
    fs,
    io::Write,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::{Child, Command, ExitStatus, Stdio},
    thread,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use primfleet_proto::{complete_request::Outcome, fleet_server::FleetServer, lease::Work, *};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tonic::transport::{Server, server::TcpIncoming};

use crate::coordinator::StandIn;

pub struct Rig {
    pub fleet: StandIn,
    pub recipe: Recipe,
    pub url: String,
    agent: Option<Child>,
    leases: u64,
    /// Builds and cases know it as `$RIG`.
    folder: TempDir,
    _runtime: Runtime,
}

pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

impl Rig {
    /// With no agent yet.
    pub fn new() -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let fleet = StandIn::default();
        let incoming =
            runtime.block_on(async { TcpIncoming::bind(([127, 0, 0, 1], 0).into()) }).unwrap();
        let url = format!("http://{}", incoming.local_addr().unwrap());
        let incoming = incoming.with_nodelay(Some(true));
        let service =
            FleetServer::new(fleet.clone()).max_decoding_message_size(limits::MESSAGE_BYTES);
        runtime.spawn(Server::builder().serve_with_incoming(service, incoming));
        let recipe = Recipe {
            suite: "suite".into(),
            harness: "native".into(),
            binaries: vec!["runner".into()],
            files: vec!["cases".into()],
            ..Default::default()
        };
        let folder = tempfile::tempdir().unwrap();
        let rig = Rig { fleet, recipe, url, agent: None, leases: 0, folder, _runtime: runtime };
        rig.write("toolchain", "one");
        rig.write("repo/runner", include_str!("runner.sh"));
        fs::set_permissions(rig.path("repo/runner"), fs::Permissions::from_mode(0o755)).unwrap();
        rig.git(&["init", "--quiet"], "");
        rig
    }

    pub fn started() -> Self {
        let mut rig = Rig::new();
        rig.start(&[]);
        rig
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    /// Waits until the file has a whole line.
    pub fn read(&self, name: &str) -> String {
        eventually(name, || {
            fs::read_to_string(self.path(name)).ok().filter(|text| text.ends_with('\n'))
        })
    }

    /// It sees the GPUs under `$RIG/sys`, and none of this machine's.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut agent = Command::new(env!("CARGO_BIN_EXE_agent"));
        agent
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("RIG", self.folder.path());
        agent.args(["--coordinator", &self.url, "--data", "data", "--system-root", "."]);
        agent.args(["--toolchain-command", "cat $RIG/toolchain"]).args(arguments);
        agent.env("RUST_LOG", "warn").current_dir(&self.folder);
        agent
    }

    pub fn start(&mut self, arguments: &[&str]) {
        self.spawn(self.command(arguments));
    }

    pub fn spawn(&mut self, mut command: Command) {
        self.agent = Some(command.spawn().unwrap());
    }

    /// The agent's command, as the arguments of a shell script that ends in `exec "$@"`.
    pub fn command_behind(&self, shell: &[&str], arguments: &[&str]) -> Command {
        let (agent, mut command) = (self.command(arguments), Command::new(shell[0]));
        command.args(&shell[1..]).arg("sh").arg(agent.get_program()).args(agent.get_args());
        command.env_clear().envs(agent.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.current_dir(&self.folder);
        command
    }

    pub fn agent_pid(&self) -> u32 {
        self.agent.as_ref().unwrap().id()
    }

    pub fn signal(&mut self, signal: Signal) -> ExitStatus {
        kill(Pid::from_raw(self.agent_pid() as i32), signal).unwrap();
        self.exit_status()
    }

    pub fn exit_status(&mut self) -> ExitStatus {
        eventually("the agent to exit", || self.agent.as_mut().unwrap().try_wait().unwrap())
    }

    fn git(&self, arguments: &[&str], input: &str) -> Vec<u8> {
        let mut git = Command::new("git");
        git.args(["-c", "user.name=test", "-c", "user.email=test@example.invalid"]).args(arguments);
        git.env("GIT_CONFIG_GLOBAL", "/dev/null").current_dir(self.path("repo"));
        let mut git = git.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        git.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let output = git.wait_with_output().unwrap();
        assert!(output.status.success(), "git {arguments:?}");
        output.stdout
    }

    /// Commits these files, with whatever else is in `$RIG/repo`, and leases the commit's build.
    pub fn lease_build(&mut self, files: &[(&str, &str)]) -> u64 {
        files.iter().for_each(|(name, text)| self.write(&format!("repo/{name}"), text));
        self.git(&["add", "--all"], "");
        self.git(&["commit", "--quiet", "--allow-empty", "--message", "change"], "");
        let objects = self.git(&["rev-list", "--objects", "--max-count=1", "HEAD"], "");
        let objects = String::from_utf8(objects).unwrap();
        // A sparse pack lacks the blobs that the tests put under `outside/`.
        let is_sent = |line: &&str| self.recipe.sparse.is_empty() || !line.contains("outside/");
        let wanted: String =
            objects.lines().filter(is_sent).map(|line| format!("{line}\n")).collect();
        let pack = self.git(&["pack-objects", "--quiet", "--stdout"], &wanted);
        self.fleet.state().sources.insert(self.leases + 1, pack);
        self.lease(
            0,
            Work::Build(Build { commit: objects[..40].into(), grid: false, clean: false }),
        )
    }

    pub fn lease(&mut self, device: usize, work: Work) -> u64 {
        self.leases += 1;
        let lease = Lease {
            id: self.leases,
            recipe: Some(self.recipe.clone()),
            base_recipe: None,
            work: Some(work),
        };
        self.fleet.state().waiting.push((device, lease));
        self.leases
    }

    pub fn outcome(&self, lease: u64) -> Outcome {
        eventually("an outcome", || self.fleet.state().outcomes.get(&lease).cloned())
    }

    pub fn try_build(&mut self, files: &[(&str, &str)]) -> Outcome {
        let lease = self.lease_build(files);
        self.outcome(lease)
    }

    pub fn build(&mut self, files: &[(&str, &str)]) -> Built {
        match self.try_build(files) {
            Outcome::Built(built) => built,
            other => panic!("not built: {other:?}"),
        }
    }

    pub fn try_measure(&mut self, shard: Shard) -> Outcome {
        let lease = self.lease(0, Work::Shard(shard));
        self.outcome(lease)
    }

    pub fn measure(&mut self, shard: Shard) -> Vec<Invocation> {
        invocations(self.try_measure(shard))
    }

    /// Waits for the process whose id is in this file to be gone.
    pub fn await_death(&self, pid_file: &str) {
        let stat = format!("/proc/{}/stat", self.read(pid_file).trim());
        let is_running = || fs::read_to_string(&stat).is_ok_and(|stat| !stat.contains(") Z "));
        eventually("a process to die", || (!is_running()).then_some(()));
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if let Some(agent) = &mut self.agent {
            let _ = agent.kill();
            let _ = agent.wait();
        }
    }
}

pub fn invocations(outcome: Outcome) -> Vec<Invocation> {
    match outcome {
        Outcome::Measured(measured) => measured.invocations,
        other => panic!("not measured: {other:?}"),
    }
}

pub fn head_only(head: &Built) -> Shard {
    Shard {
        head_artifact: head.artifact.clone(),
        head_cases: head.cases.clone(),
        ..Default::default()
    }
}

pub fn round(base: &Built, head: &Built) -> Shard {
    Shard {
        base_artifact: base.artifact.clone(),
        base_cases: base.cases.clone(),
        ..head_only(head)
    }
}

/// What each case printed, in order.
pub fn said(invocations: &[Invocation]) -> Vec<&str> {
    invocations.iter().flat_map(|one| &one.results).map(|result| result.path.as_str()).collect()
}

/// The case and status of each result, in order.
pub fn statuses(invocations: &[Invocation]) -> Vec<(&str, Status)> {
    let results = invocations.iter().flat_map(|one| &one.results);
    results.map(|result| (result.case.as_str(), result.status())).collect()
}

/// The case and message of each failure that is not a result, in order.
pub fn failures(invocations: &[Invocation]) -> Vec<(&str, &str)> {
    let failures = invocations.iter().flat_map(|one| &one.failures);
    failures.map(|failure| (failure.case.as_str(), failure.message.as_str())).collect()
}
