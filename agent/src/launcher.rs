//! Starts a build or a binary with its suite's `env`, and behind its `wrapper`. A sandbox goes
//! around all of that.
//!
//! A wrapper may clear the environment, choose another working directory, and have a daemon start the
//! process, as `docker run` does. So a script inside the wrapper sets all of that again. It also reads a
//! named pipe that only the agent writes to, and kills the process once that is closed.

use std::{
    env,
    ffi::OsStr,
    fs::File,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use nix::{sys::stat::Mode, unistd::mkfifo};
use primfleet_proto::{
    Recipe,
    runner::{MOUNT_VARIABLE, ROOT_VARIABLE},
};
use regex::Regex;

use crate::{
    process::{self, Process, TAG_VARIABLE},
    sandbox::{Access, Instance, Sandbox},
};

const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";

/// Its arguments are the working directory, the pipe, and the command. Opening the pipe for writing
/// first keeps the second open from blocking if the agent has gone.
const INSIDE: &str = r#"
cd "$1" || exit 126
exec 3<>"$2" 4<"$2" 3>&-
shift 2
"$@" 4<&- &
child=$!
{ read -r _ <&4; kill -s KILL "$child"; } >/dev/null 2>&1 &
reader=$!
wait "$child"
status=$?
kill -s KILL "$reader" 2>/dev/null
exit "$status"
"#;

pub struct Launcher<'a> {
    pub recipe: &'a Recipe,
    /// The top of the checkout or the artifact.
    pub root: PathBuf,
    pub workdir: PathBuf,
    /// Folders to search for libraries before any others.
    pub libraries: Vec<PathBuf>,
    /// The agent's data directory, which holds all of the other folders.
    pub mount: &'a Path,
    pub scratch: &'a Path,
    pub sandbox: Option<&'a Sandbox>,
    /// What the process may use, if there is a sandbox.
    pub access: Access,
}

impl Launcher<'_> {
    /// `set_own` sets the agent's own variables. Arguments that are added later reach `program`.
    pub fn process(
        &self,
        program: impl AsRef<OsStr>,
        set_own: impl FnOnce(&mut Command),
    ) -> Result<Process> {
        let is_wrapped = !self.recipe.wrapper.is_empty();
        let mut command =
            process::command(if is_wrapped { "/bin/sh".as_ref() } else { program.as_ref() });
        command.env(ROOT_VARIABLE, &self.root);
        set_own(&mut command);
        let mut sandbox = self.sandbox.map(|sandbox| sandbox.instance(&self.access)).transpose()?;
        let process = if is_wrapped {
            self.wrapped(command, program.as_ref(), sandbox.as_mut())?
        } else {
            self.direct(command)?
        };
        Ok(Process { sandbox, ..process })
    }

    pub fn shell(&self, script: &str, set_own: impl FnOnce(&mut Command)) -> Result<Process> {
        let mut process = self.process("/bin/sh", set_own)?;
        process.command.args(["-c", script]);
        Ok(process)
    }

    fn direct(&self, mut command: Command) -> Result<Process> {
        command.envs(self.recipe.env.keys().map(|name| (name, self.value(name))));
        if !self.libraries.is_empty() {
            let others = self.value(LIBRARY_PATH);
            let others = env::split_paths(&others).filter(|path| !path.as_os_str().is_empty());
            let is_own = self.recipe.env.contains_key(LIBRARY_PATH);
            let others = others.filter(|path| is_own || path.is_absolute());
            command
                .env(LIBRARY_PATH, env::join_paths(self.libraries.iter().cloned().chain(others))?);
        }
        command.env("PWD", &self.workdir).current_dir(&self.workdir);
        Ok(command.into())
    }

    /// What a variable is, in the agent's environment with the recipe's laid over it.
    pub fn value(&self, name: &str) -> String {
        let inherited = env::var(name).unwrap_or_default();
        match self.recipe.env.get(name) {
            Some(value) => around_own_name(name, value).join(&inherited),
            None => inherited,
        }
    }

    fn wrapped(
        &self,
        mut command: Command,
        program: &OsStr,
        sandbox: Option<&mut Instance>,
    ) -> Result<Process> {
        let mut script = format!("export {TAG_VARIABLE}=\"$1\"\nshift\n");
        for (name, value) in &self.recipe.env {
            let parts = around_own_name(name, value).into_iter().map(quote);
            let value = parts.collect::<Result<Vec<_>>>()?.join(&format!("\"${name}\""));
            script += &format!("export {name}={value}\n");
        }
        for (name, value) in command.get_envs() {
            script += &match value {
                Some(value) => format!("export {}={}\n", name.display(), quote(value)?),
                None => format!("unset {}\n", quote(name)?),
            };
        }
        if !self.libraries.is_empty() {
            let own = quote(env::join_paths(&self.libraries)?)?;
            script +=
                &format!("export {LIBRARY_PATH}={own}\"${{{LIBRARY_PATH}:+:${LIBRARY_PATH}}}\"\n");
        }
        let name = format!("lifeline-{:016x}", rand::random::<u64>());
        let pipe = match sandbox {
            Some(sandbox) => sandbox.add_file(&name),
            None => self.scratch.join(name),
        };
        mkfifo(&pipe, Mode::from_bits_truncate(0o666)).context("cannot make a named pipe")?;
        let lifeline = File::options().read(true).write(true).open(&pipe)?;

        // The wrapper may use the recipe's variables. The search paths among them are for the inside.
        let usable =
            self.recipe.env.keys().filter(|name| *name != "PATH" && !name.starts_with("LD_"));
        command.envs(usable.map(|name| (name, self.value(name))));
        let outside = format!(
            "inside=$1; shift; {} /bin/sh -c \"$inside\" sh \"${TAG_VARIABLE}\" \"$@\"",
            self.recipe.wrapper
        );
        command
            .args(["-c", &outside, "wrapper"])
            .arg(script + INSIDE)
            .arg(&self.workdir)
            .arg(pipe)
            .arg(program);
        command.env(MOUNT_VARIABLE, self.mount).env("PWD", &self.root).current_dir(&self.root);
        Ok(Process { lifeline: Some(lifeline), ..command.into() })
    }
}

/// The pieces of a variable's value between its own `$NAME` or `${NAME}`.
fn around_own_name<'a>(name: &str, value: &'a str) -> Vec<&'a str> {
    let name = regex::escape(name);
    let own = Regex::new(&format!(r"\$({name}\b|\{{{name}\}})")).expect("the name is escaped");
    own.split(value).collect()
}

fn quote(text: impl AsRef<OsStr>) -> Result<String> {
    Ok(shlex::try_quote(&text.as_ref().to_string_lossy())?.into_owned())
}
