//! Child processes that cannot outlive the agent, even one that is killed.

use std::{
    collections::VecDeque,
    env,
    ffi::OsStr,
    fs::{self, File},
    io::{self, Read},
    os::unix::process::CommandExt,
    process::{Child, Command, ExitStatus, Stdio},
    sync::{Arc, Mutex, mpsc},
    thread,
    time::{Duration, Instant},
};

use backon::{BlockingRetryable, ConstantBuilder};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::{Pid, getpgid},
};
use primfleet_proto::limits::LOG_BYTES;
use tokio::sync::mpsc::UnboundedSender;
use tokio_util::sync::CancellationToken;

use primfleet_proto::connection::TOKEN_VARIABLE;

use crate::sandbox::Instance;

/// The longest time between two looks at a running process. Its end is noticed at once.
const TICK: Duration = Duration::from_millis(50);
/// How long a killed process may take to go.
const KILL_GRACE: Duration = Duration::from_secs(30);
/// How long to wait for the sweep, and for output that an escaped process may be holding open.
const SWEEP_GRACE: Duration = Duration::from_secs(5);

/// Marks every descendant of one child, so that those that leave its process group, as ninja's
/// compilers and daemons do, can still be found.
pub const TAG_VARIABLE: &str = "PRIMFLEET_PROCESS_TAG";

/// Leads the child's process group and waits for its standard input to close. The agent holds the
/// only other end, so that happens when the child is done with, or when the agent dies in any way.
const WATCHDOG: &str = r#"
trap '' HUP INT TERM
read -r _
kill -s TERM 0
for _ in 1 2 3 4 5; do
    tagged=$(grep -lszxF "$1" /proc/[0-9]*/environ)
    [ -n "$tagged" ] || break
    for file in $tagged; do
        pid=${file#/proc/}
        kill -s KILL "${pid%/environ}"
    done
done
kill -s KILL 0
"#;

/// A command with no standard input, no token, and no tie to a git repository of the agent's.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.stdin(Stdio::null());
    for (name, _) in env::vars_os() {
        if name.to_string_lossy().starts_with(TOKEN_VARIABLE) {
            command.env_remove(name);
        }
    }
    for name in ["DIR", "WORK_TREE", "INDEX_FILE", "OBJECT_DIRECTORY", "COMMON_DIR"] {
        command.env_remove(format!("GIT_{name}"));
    }
    command
}

pub fn shell(script: &str) -> Command {
    let mut shell = command("/bin/sh");
    shell.arg("-c").arg(script);
    shell
}

/// A command, and what goes with it while it runs.
pub struct Process {
    pub command: Command,
    /// Is closed when the process is to be gone. See [`crate::launcher`].
    pub lifeline: Option<File>,
    /// Is given all that goes into [`Ended::log`], as it comes.
    pub output: Option<UnboundedSender<Vec<u8>>>,
    /// Where the command runs, if not on the node itself.
    pub sandbox: Option<Instance>,
}

impl From<Command> for Process {
    fn from(command: Command) -> Self {
        Process { command, lifeline: None, output: None, sandbox: None }
    }
}

/// How a process came to an end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Exited(ExitStatus),
    /// Killed for passing a limit.
    Overran,
    /// Killed because its work is no longer wanted.
    Stopped,
}

#[derive(Debug)]
pub struct Ended {
    pub end: End,
    /// When it exited, or was about to be killed.
    pub at: Instant,
    pub started: Instant,
    /// The end of its standard error, and of its standard output unless that went to a file.
    pub log: String,
    /// Keeps its temporary files, so that a disk which they filled is still seen to be full.
    _sandbox: Option<Instance>,
}

impl Ended {
    pub fn succeeded(&self) -> bool {
        matches!(self.end, End::Exited(status) if status.success())
    }
}

/// A process that has not ended yet.
pub struct Running<'a> {
    group: Pid,
    child: Pid,
    tail: &'a Mutex<Tail>,
}

impl Running<'_> {
    /// Whether a process is in its group or descends from it. Those in a sandbox have other groups.
    pub fn includes(&self, pid: Pid) -> bool {
        let mut ancestors = std::iter::successors(Some(pid), |&pid| parent_of(pid));
        getpgid(Some(pid)) == Ok(self.group) || ancestors.any(|pid| pid == self.child)
    }

    /// The last line of its log that is not blank. A carriage return also ends a line.
    pub fn last_line(&self) -> Option<String> {
        let mut tail = self.tail.lock().expect("the reader does not panic");
        let mut lines = tail.0.make_contiguous().rsplit(|byte| matches!(byte, b'\n' | b'\r'));
        let line = lines.find(|line| !line.trim_ascii().is_empty())?;
        Some(String::from_utf8_lossy(line.trim_ascii()).into_owned())
    }
}

fn parent_of(pid: Pid) -> Option<Pid> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The fields after the name, which may hold anything, are the state and then the parent.
    let stat = String::from_utf8_lossy(&stat);
    Some(Pid::from_raw(stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()?))
}

/// Runs a command for at most `limit`.
pub fn run(
    process: impl Into<Process>,
    stdout: Option<File>,
    limit: Duration,
    stop: &CancellationToken,
) -> io::Result<Ended> {
    let started = Instant::now();
    supervise(process, stdout, stop, |_| limit.checked_sub(started.elapsed()))
}

/// Runs a command until `time_left` gives `None`. That is asked again within the time that it gives,
/// and at least once a [`TICK`]. When this returns, nothing that the command started is running.
pub fn supervise(
    process: impl Into<Process>,
    stdout: Option<File>,
    stop: &CancellationToken,
    mut time_left: impl FnMut(&Running) -> Option<Duration>,
) -> io::Result<Ended> {
    let Process { mut command, lifeline, output: copy, sandbox } = process.into();
    let tag = format!("{:032x}", rand::random::<u128>());
    let group = Group::new(&tag)?;
    command.env(TAG_VARIABLE, tag);
    let mut channel = None;
    if let Some(sandbox) = &sandbox {
        let (bwrap, opened) = sandbox.wrap(&command)?;
        (command, channel) = (bwrap, Some(opened));
    }
    let (output, writer) = io::pipe()?;
    match stdout {
        Some(file) => command.stdout(file),
        None => command.stdout(writer.try_clone()?),
    };
    command.stderr(writer).process_group(group.id.as_raw());
    let (mut child, mut started) = match spawn(command) {
        // Callers take the kind of the error to be about their own program.
        Err(error) if sandbox.is_some() => {
            return Err(io::Error::other(format!("cannot run bubblewrap's `bwrap`: {error}")));
        }
        spawned => spawned?,
    };
    let pid = Pid::from_raw(child.id() as i32);
    let exit = in_background(move || (child.wait(), Instant::now()));
    let tail = Arc::new(Mutex::new(Tail::default()));
    let drained = in_background({
        let tail = tail.clone();
        move || Tail::follow(&tail, output, copy)
    });

    let running = Running { group: group.id, child: pid, tail: &tail };
    let (mut end, at) = loop {
        if let Some(sandbox) = &sandbox {
            sandbox.check_running();
        }
        let left = time_left(&running);
        if let Ok((status, at)) = exit.recv_timeout(left.unwrap_or_default().min(TICK)) {
            break (End::Exited(status?), at);
        } else if stop.is_cancelled() {
            break (End::Stopped, Instant::now());
        } else if left.is_none() {
            break (End::Overran, Instant::now());
        }
    };
    drop(lifeline);
    let await_exit = || matches!(end, End::Exited(_)) || exit.recv_timeout(KILL_GRACE).is_ok();
    let is_gone = if let Some(channel) = &channel {
        // bubblewrap is left alive, since its exit shows that the sandbox is empty.
        channel.close();
        let is_gone = await_exit();
        drop(group);
        is_gone
    } else {
        drop(group);
        await_exit()
    };
    if !is_gone {
        return Err(io::Error::other("a process does not die when killed; the driver may be hung"));
    }
    let _ = drained.recv_timeout(SWEEP_GRACE);
    let log = tail.lock().expect("the reader does not panic").text();
    if let (Some(channel), End::Exited(status)) = (channel, end) {
        let (status, wall_time) = channel.outcome(status, &log)?;
        end = End::Exited(status);
        started = wall_time.and_then(|time| at.checked_sub(time)).unwrap_or(started);
    }
    if let Some(sandbox) = &sandbox {
        sandbox.check_ended()?;
    }
    Ok(Ended { end, at, started, log, _sandbox: sandbox })
}

/// Takes the command, so that its ends of the pipe close.
pub fn spawn(mut command: Command) -> io::Result<(Child, Instant)> {
    // A file that was just written stays busy while another thread is between fork and exec.
    let attempt = || {
        let started = Instant::now();
        Ok::<_, io::Error>((command.spawn()?, started))
    };
    attempt
        .retry(ConstantBuilder::new().with_delay(TICK).with_max_times(100))
        .when(|error| error.kind() == io::ErrorKind::ExecutableFileBusy)
        .call()
}

fn in_background<T: Send + 'static>(job: impl FnOnce() -> T + Send + 'static) -> mpsc::Receiver<T> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(job()));
    receiver
}

/// A process group that is killed, with all its descendants, when this is dropped.
struct Group {
    id: Pid,
    watchdog: Option<Child>,
}

impl Group {
    fn new(tag: &str) -> io::Result<Self> {
        let watchdog = shell(WATCHDOG)
            .args(["primfleet-watchdog", &format!("{TAG_VARIABLE}={tag}")])
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        Ok(Group { id: Pid::from_raw(watchdog.id() as i32), watchdog: Some(watchdog) })
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let Some(mut watchdog) = self.watchdog.take() else { return };
        // `wait` closes the watchdog's input, which sets it off.
        let _ = in_background(move || watchdog.wait()).recv_timeout(SWEEP_GRACE);
        // In case the watchdog is stuck, or was itself killed.
        let _ = killpg(self.id, Signal::SIGKILL);
    }
}

/// The last [`LOG_BYTES`] of a stream.
#[derive(Default)]
struct Tail(VecDeque<u8>);

impl Tail {
    fn follow(tail: &Mutex<Tail>, mut stream: impl Read, copy: Option<UnboundedSender<Vec<u8>>>) {
        let mut buffer = [0; 8192];
        while let Ok(count @ 1..) = stream.read(&mut buffer) {
            if let Some(copy) = &copy {
                let _ = copy.send(buffer[..count].to_vec());
            }
            let kept = &mut tail.lock().expect("the other holder does not panic").0;
            kept.extend(&buffer[..count]);
            kept.drain(..kept.len().saturating_sub(LOG_BYTES));
        }
    }

    fn text(&mut self) -> String {
        end_of(&String::from_utf8_lossy(self.0.make_contiguous()), LOG_BYTES).to_owned()
    }
}

/// As much of the end of `text` as fits in `bytes`.
pub fn end_of(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_running(pid: &str) -> bool {
        fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
    }

    #[test]
    fn a_log_keeps_only_the_end_of_both_streams() {
        let script = "head -c 300000 /dev/zero | tr '\\0' '\\377'; echo out; echo err >&2; exit 3";
        let ended = run(shell(script), None, Duration::MAX, &CancellationToken::new()).unwrap();
        assert!(matches!(ended.end, End::Exited(status) if status.code() == Some(3)));
        assert!(ended.log.ends_with("out\nerr\n"));
        assert!((LOG_BYTES - 4..=LOG_BYTES).contains(&ended.log.len()));
    }

    #[test]
    fn an_overrun_kills_the_group_and_what_left_it() {
        let folder = tempfile::tempdir().unwrap();
        let mut script = shell(
            "trap '' TERM; env -i sleep 600 & echo $!; setsid sleep 600 & echo $!; >ready; wait",
        );
        script.current_dir(&folder);
        let until_ready = |_: &Running| (!folder.path().join("ready").exists()).then_some(TICK);
        let ended = supervise(script, None, &CancellationToken::new(), until_ready).unwrap();
        assert_eq!(ended.end, End::Overran);
        let pids: Vec<&str> = ended.log.lines().take(2).collect();
        assert_eq!(pids.len(), 2);
        let deadline = Instant::now() + KILL_GRACE;
        while pids.iter().any(|pid| is_running(pid)) {
            assert!(Instant::now() < deadline, "{pids:?} survived");
            thread::sleep(TICK);
        }
    }
}
