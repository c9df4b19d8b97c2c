//! A scratch repository, and real `coordinator` and `agent` processes on loopback.

pub mod rounds;

pub mod http;

use std::{
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Child, Command},
    time::{Duration, Instant},
};

use serde_json::Value;
use tempfile::TempDir;

/// Generous, since it only keeps a failing test from hanging.
const PATIENCE: Duration = Duration::from_secs(180);

/// A suite whose cases are scripted by [`Scratch::commit_cases`].
pub const SCRIPTED_SUITE: &str = r#"
[suite.demo]
repo = "repo"
branch = "main"
harness = "native"
build = "sh build.sh"
binaries = ["runner"]
files = ["cases.txt"]
"#;

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// A folder with `primfleet.toml` and the git repository `repo`.
pub struct Scratch {
    folder: TempDir,
}

impl Scratch {
    pub fn new(config: &str) -> Scratch {
        let scratch = Scratch { folder: tempfile::tempdir().unwrap() };
        fs::write(scratch.path("primfleet.toml"), config).unwrap();
        fs::create_dir(scratch.path("repo")).unwrap();
        scratch.git(&["init", "--quiet", "--initial-branch=main"]);
        scratch
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn git(&self, args: &[&str]) -> String {
        self.git_in("repo", args)
    }

    pub fn git_in(&self, folder: &str, args: &[&str]) -> String {
        let mut git = Command::new("git");
        git.current_dir(self.path(folder)).env("GIT_CONFIG_GLOBAL", "/dev/null");
        git.args(["-c", "protocol.file.allow=always"]);
        git.args(["-c", "user.name=test", "-c", "user.email=test@example.org"]).args(args);
        Ran::of(&mut git).expect(0).stdout.trim().to_owned()
    }

    /// Writes a file, and the folders above it.
    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    /// Makes another repository, with one commit.
    pub fn other_repository(&self, name: &str, files: &[(&str, &str)]) {
        files.iter().for_each(|(file, text)| self.write(&format!("{name}/{file}"), text));
        self.git_in(name, &["init", "--quiet", "--initial-branch=main"]);
        self.git_in(name, &["add", "--all"]);
        self.git_in(name, &["commit", "--quiet", "--message", "first"]);
    }

    /// Writes executable files, commits them, and returns the hash.
    pub fn commit(&self, subject: &str, files: &[(&str, &str)]) -> String {
        for (name, text) in files {
            let path = self.path("repo").join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, text).unwrap();
            fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
        }
        self.git(&["add", "--all"]);
        self.git(&["commit", "--quiet", "--allow-empty", "--message", subject]);
        self.git(&["rev-parse", "HEAD"])
    }

    /// A commit of [`SCRIPTED_SUITE`] that builds. Each case is an id without spaces, a time in
    /// nanoseconds, and `ok`, `wrong`, `unsupported` or `crash`.
    pub fn commit_cases(&self, subject: &str, cases: &[(&str, f64, &str)]) -> String {
        let lines: String =
            cases.iter().map(|(id, ns, status)| format!("{id} {ns} {status}\n")).collect();
        let runner = include_str!("scripted.sh");
        self.commit(
            subject,
            &[
                ("cases.txt", &lines),
                ("scripted.sh", runner),
                ("build.sh", "cp scripted.sh runner"),
            ],
        )
    }

    /// A binary of ours, to be run in this folder with none of the caller's settings.
    pub fn command(&self, binary: &str, args: &[&str]) -> Command {
        let path = Path::new(env!("CARGO_BIN_EXE_coordinator")).with_file_name(binary);
        assert!(path.exists(), "{} is not built: test the whole workspace", path.display());
        let mut command = Command::new(path);
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("PRIMFLEET_")) {
            command.env_remove(name);
        }
        command.current_dir(self.folder.path()).env("PRIMFLEET_SOFTWARE", "1").args(args);
        command
    }

    /// Runs `coordinator` to its end.
    pub fn run(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.command("coordinator", args))
    }

    /// Runs `coordinator` to its end, in a folder within this one.
    pub fn run_in(&self, folder: &str, args: &[&str]) -> Ran {
        Ran::of(self.command("coordinator", args).current_dir(self.path(folder)))
    }

    /// Starts a process whose output is added to the file `log`.
    pub fn spawn(&self, log: &str, command: &mut Command) -> Process {
        let log = self.path(log);
        let file = File::options().create(true).append(true).open(&log).unwrap();
        Process {
            child: command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap(),
            log,
        }
    }

    /// Starts `coordinator serve` with the data directory `data`; on a free port unless `args` names one.
    pub fn serve(&self, args: &[&str]) -> Served<'_> {
        let url_file = self.path("data/url");
        let _ = fs::remove_file(&url_file);
        let mut command = self.command("coordinator", &["serve", "--data", "data"]);
        if !args.contains(&"--listen") {
            command.args(["--listen", "127.0.0.1:0"]);
        }
        let mut process = self.spawn("coordinator.log", command.args(args));
        let url = || fs::read_to_string(&url_file).unwrap_or_default();
        wait_until("the coordinator listens", || {
            assert!(process.child.try_wait().unwrap().is_none(), "the coordinator ended");
            !url().is_empty()
        });
        Served { scratch: self, url: url(), process }
    }

    /// Starts an agent with one software device. `name` is its data directory.
    pub fn agent(&self, name: &str, url: &str, args: &[&str]) -> Process {
        let mut command = self.command("agent", &["--coordinator", url, "--data", name]);
        if !args.contains(&"--toolchain-command") {
            command.args(["--toolchain-command", "echo test"]);
        }
        self.spawn(&format!("{name}.log"), command.args(args))
    }
}

/// A running `coordinator serve`.
pub struct Served<'a> {
    pub scratch: &'a Scratch,
    pub url: String,
    pub process: Process,
}

impl Served<'_> {
    /// Runs a client command against this coordinator.
    pub fn run(&self, args: &[&str]) -> Ran {
        Ran::of(self.scratch.command("coordinator", args).env("PRIMFLEET_COORDINATOR", &self.url))
    }

    /// Starts a client command, whose output is added to the file `log`.
    pub fn spawn(&self, log: &str, args: &[&str]) -> Process {
        let mut command = self.scratch.command("coordinator", args);
        self.scratch.spawn(log, command.env("PRIMFLEET_COORDINATOR", &self.url))
    }

    /// Starts agents, and returns once they have all registered.
    pub fn agents(&self, count: usize) -> Vec<Process> {
        let agents =
            (0..count).map(|n| self.scratch.agent(&format!("agent{n}"), &self.url, &[])).collect();
        self.wait_for_devices(count);
        agents
    }

    pub fn wait_for_devices(&self, count: usize) {
        wait_until("the agents register", || {
            let devices = self.run(&["agents", "--json"]).json();
            devices.as_array().unwrap().iter().filter(|device| device["state"] != "offline").count()
                >= count
        });
    }
}

/// Killed when dropped. If the test is failing, its log is shown.
pub struct Process {
    pub child: Child,
    pub log: PathBuf,
}

impl Process {
    pub fn wait_until_it_says(&self, text: &str) {
        wait_until(text, || fs::read_to_string(&self.log).unwrap().contains(text));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!(
                "--- {}\n{}",
                self.log.display(),
                fs::read_to_string(&self.log).unwrap_or_default()
            );
        }
    }
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Ran {
        let output = command.output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Ran { status: output.status.code(), stdout, stderr }
    }

    #[track_caller]
    pub fn expect(self, status: i32) -> Ran {
        assert_eq!(self.status, Some(status), "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that one of the two outputs holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Ran {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no {text:?} in\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Ran {
        let said = format!("{}\n{}", self.stdout, self.stderr);
        assert!(!said.contains(text), "{text:?} is in\n{said}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error} in\n{}\n{}", self.stdout, self.stderr))
    }

    /// The verdict on a case, from `--json` output.
    #[track_caller]
    pub fn verdict(&self, case: &str) -> String {
        let json = self.json();
        let row = json["verdicts"].as_array().unwrap().iter().find(|row| row["case"] == case);
        row.unwrap_or_else(|| panic!("no {case} in {json}"))["verdict"].as_str().unwrap().to_owned()
    }
}
