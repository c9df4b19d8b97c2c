//! Compiler processes. hiprtc compiles one program at a time in a process, and a compiler that
//! crashes should cost one kernel.

use std::{
    env,
    io::{self, BufRead, BufReader, Write},
    process::{Child, ChildStdout, Command, Stdio},
    sync::Mutex,
};

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};

use super::{Object, hiprtc, nvrtc};
use crate::device::Backend;

/// The hidden subcommand that runs [`serve`].
pub const SUBCOMMAND: &str = "compiler-process";

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub backend: Backend,
    pub target: String,
    pub source: String,
}

type Reply = Result<Object, String>;

/// Answers requests on standard input until it closes.
pub fn serve() -> Result<()> {
    let (mut input, mut output) = (io::stdin().lock(), io::stdout().lock());
    while !input.fill_buf()?.is_empty() {
        let Request { backend, target, source } = rmp_serde::from_read(&mut input)?;
        let compile = if backend == Backend::Hip { hiprtc::compile } else { nvrtc::compile };
        let reply: Reply = compile(&source, &target).map_err(|error| format!("{error:#}"));
        output.write_all(&rmp_serde::to_vec(&reply)?)?;
        output.flush()?;
    }
    Ok(())
}

/// The idle workers. A caller that finds none starts one, so there are as many as threads.
#[derive(Default)]
pub struct Workers(Mutex<Vec<Worker>>);

impl Workers {
    pub fn compile(&self, request: &Request) -> Result<Object> {
        let idle = self.0.lock().unwrap().pop();
        let mut worker = idle.map_or_else(Worker::start, Ok)?;
        let reply = worker.ask(request).context("the compiler's process died")?;
        self.0.lock().unwrap().push(worker);
        reply.map_err(|message| anyhow!(message))
    }
}

struct Worker {
    child: Child,
    replies: BufReader<ChildStdout>,
}

impl Worker {
    fn start() -> Result<Self> {
        let mut command = Command::new(env::current_exe()?);
        command.arg(SUBCOMMAND).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().context("cannot start a compiler process")?;
        Ok(Worker { replies: BufReader::new(child.stdout.take().expect("it is piped")), child })
    }

    fn ask(&mut self, request: &Request) -> Result<Reply> {
        self.child.stdin.as_mut().expect("it is piped").write_all(&rmp_serde::to_vec(request)?)?;
        Ok(rmp_serde::from_read(&mut self.replies)?)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // It keeps nothing, and a compiler's own clean-up is slow.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
