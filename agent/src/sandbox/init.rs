//! Process 1 of a sandbox, and the agent's channel to it.
//!
//! Its standard input is a socket. It reads one [`Request`] there, runs that command, writes one
//! [`Report`] and exits. It also exits when the agent closes the socket. Either way, the kernel then
//! kills every other process of the sandbox.
//!
//! The report is needed because bubblewrap gives a signal as an exit status of 128 plus its number,
//! and because a command's wall time must not include the making of the sandbox.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs::{self, File},
    io::{self, BufRead, Read, Write},
    net::Shutdown,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{net::UnixStream, process::ExitStatusExt},
    },
    process::{self, Command, ExitStatus, Stdio},
    thread,
    time::{Duration, Instant},
};

use nix::sys::prctl;
use serde::{Deserialize, Serialize};

/// The only argument with which the `agent` binary becomes process 1.
pub const FLAG: &str = "--sandbox-init";
/// The report is written before bubblewrap exits, so this is only a safeguard.
const REPORT_LIMIT: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
struct Request {
    program: OsString,
    arguments: Vec<OsString>,
    environment: Vec<(OsString, OsString)>,
    workdir: OsString,
}

#[derive(Serialize, Deserialize)]
enum Report {
    NotStarted { errno: i32 },
    Ended { wait_status: i32, wall_time: Duration },
}

/// The agent's end of the socket.
pub struct Channel(UnixStream);

impl Channel {
    /// Sends `command`, whose variables are laid over `inherited`. Also returns the other end.
    pub fn open(
        command: &Command,
        inherited: &BTreeMap<OsString, OsString>,
    ) -> io::Result<(Channel, OwnedFd)> {
        let mut environment = inherited.clone();
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => environment.insert(name.into(), value.into()),
                None => environment.remove(name),
            };
        }
        let mut line = serde_json::to_vec(&Request {
            program: command.get_program().into(),
            arguments: command.get_args().map(OsString::from).collect(),
            environment: environment.into_iter().collect(),
            workdir: command.get_current_dir().map_or("/".into(), OsString::from),
        })?;
        line.push(b'\n');
        let (near, far) = UnixStream::pair()?;
        near.set_read_timeout(Some(REPORT_LIMIT))?;
        // A long request does not fit in the socket until process 1 reads it.
        let mut writer = near.try_clone()?;
        thread::spawn(move || writer.write_all(&line));
        Ok((Channel(near), far.into()))
    }

    /// Ends the sandbox. bubblewrap exits once all of its processes are gone.
    pub fn close(&self) {
        let _ = self.0.shutdown(Shutdown::Write);
    }

    /// The command's status and wall time, once bubblewrap has exited with `status` and printed `log`.
    /// The time is unknown if the sandbox was killed from outside.
    pub fn outcome(
        mut self,
        status: ExitStatus,
        log: &str,
    ) -> io::Result<(ExitStatus, Option<Duration>)> {
        let mut bytes = Vec::new();
        let _ = self.0.read_to_end(&mut bytes);
        match (serde_json::from_slice(&bytes), status.code()) {
            (Ok(Report::Ended { wait_status, wall_time }), _) => {
                Ok((ExitStatus::from_raw(wait_status), Some(wall_time)))
            }
            (Ok(Report::NotStarted { errno }), _) => Err(io::Error::from_raw_os_error(errno)),
            (Err(_), None) => Ok((status, None)),
            (Err(_), Some(code @ 129..160)) => Ok((ExitStatus::from_raw(code - 128), None)),
            (Err(_), Some(_)) => {
                Err(io::Error::other(format!("the sandbox does not start: {}", log.trim())))
            }
        }
    }
}

/// The whole life of process 1.
pub fn run() -> io::Result<()> {
    // The command runs as the same user, and must not trace this process or take its socket.
    prctl::set_dumpable(false)?;
    close_inherited_files()?;
    let mut line = String::new();
    io::stdin().lock().read_line(&mut line)?;
    let request: Request = serde_json::from_str(&line)?;
    let mut socket = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    thread::spawn(|| {
        let _ = io::stdin().read(&mut [0]);
        process::exit(1);
    });

    let mut command = Command::new(request.program);
    command.args(request.arguments).env_clear().envs(request.environment);
    command.current_dir(request.workdir).stdin(Stdio::null());
    let report = match crate::process::spawn(command) {
        Ok((child, started)) => Report::Ended {
            wait_status: wait_for(child.id())?,
            wall_time: Instant::now() - started,
        },
        Err(error) => Report::NotStarted { errno: error.raw_os_error().unwrap_or(libc::EINVAL) },
    };
    socket.write_all(&serde_json::to_vec(&report)?)
}

/// Whatever started the agent may have left a file open for it, such as the token's.
fn close_inherited_files() -> io::Result<()> {
    let names = fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.file_name());
    let open: Vec<i32> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|descriptor| *descriptor > 2) {
        // SAFETY: this process has one thread, and nothing in it owns any of these descriptors.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}

/// The child's raw wait status. Orphans become children of process 1, and are reaped meanwhile.
fn wait_for(child: u32) -> io::Result<i32> {
    loop {
        let mut status = 0;
        // SAFETY: the pointer is to a live integer.
        let ended = unsafe { libc::wait(&mut status) };
        if ended == child as i32 {
            return Ok(status);
        }
        let error = io::Error::last_os_error();
        if ended < 0 && error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
}
