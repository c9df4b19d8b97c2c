//! Slurm's command line: `sbatch`, `squeue` and `scancel`.

use std::{env, process::Stdio, time::Duration};

use anyhow::{Context, ensure};
use primfleet_suites::config::Slurm;
use tokio::{io::AsyncWriteExt, process::Command, time::timeout};

/// A busy controller can keep a command waiting for long.
const LIMIT: Duration = Duration::from_secs(120);

/// A job that has not ended.
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub id: String,
    pub name: String,
    /// Why it has not started, as Slurm puts it; `None` once it has.
    pub pending: Option<String>,
}

/// This user's jobs with any of these names.
pub async fn jobs(names: &[&str]) -> anyhow::Result<Vec<Job>> {
    let names = format!("--name={}", names.join(","));
    let arguments = ["--me", "--all", "--noheader", "--format=%i|%j|%T|%r", &names];
    Ok(run("squeue", &arguments, "").await?.lines().filter_map(parse_job).collect())
}

fn parse_job(line: &str) -> Option<Job> {
    let [id, name, state, reason] = line.splitn(4, '|').collect::<Vec<_>>()[..] else {
        return None;
    };
    Some(Job {
        id: id.into(),
        name: name.into(),
        pending: (state == "PENDING").then(|| reason.into()),
    })
}

/// Submits a job that runs one agent on a node of its own, and returns the job's id.
pub async fn submit(
    name: &str,
    arch: &str,
    settings: &Slurm,
    coordinator: &str,
) -> anyhow::Result<String> {
    let said =
        run("sbatch", &sbatch_arguments(name, settings), &script(arch, settings, coordinator)?)
            .await?;
    // `ID` or `ID;CLUSTER`, after whatever a site's plugins print.
    let id = said.lines().last().and_then(|line| line.split(';').next());
    Ok(id.context("sbatch printed no job id")?.trim().to_owned())
}

/// Leaves the job alone if it has started meanwhile.
pub async fn withdraw(id: &str) -> anyhow::Result<()> {
    run("scancel", &["--state=PENDING", id], "").await.map(drop)
}

fn sbatch_arguments(name: &str, settings: &Slurm) -> Vec<String> {
    let mut arguments = vec![
        format!("--partition={}", settings.partition),
        format!("--time={}", settings.time_limit.as_secs().div_ceil(60).max(1)),
        "--nodes=1".into(),
        "--exclusive".into(),
        // A job that is pre-empted is replaced only if work still waits.
        "--no-requeue".into(),
        "--output=primfleet-agent-%N.log".into(),
        "--open-mode=append".into(),
    ];
    // The coordinator's own folder need not exist on the nodes.
    arguments.extend(env::home_dir().map(|home| format!("--chdir={}", home.display())));
    // The last of a repeated option wins, so a site can override all but the name that we look for.
    arguments.extend(settings.sbatch_args.iter().cloned());
    arguments.extend([format!("--job-name={name}"), "--parsable".into()]);
    arguments
}

/// The agent replaces the shell, so that Slurm's SIGTERM reaches it. `--arch` makes a job that was
/// given no such GPU fail, rather than join the fleet with a software device.
fn script(arch: &str, settings: &Slurm, coordinator: &str) -> anyhow::Result<String> {
    let url = settings.coordinator.as_deref().unwrap_or(coordinator);
    let idle = humantime::format_duration(settings.idle_exit).to_string();
    let words =
        [settings.agent.as_str(), "--coordinator", url, "--arch", arch, "--idle-exit", &idle];
    let words = words.into_iter().chain(settings.agent_args.iter().map(String::as_str));
    Ok(format!("#!/bin/sh\nexec {}\n", shlex::try_join(words)?))
}

async fn run(program: &str, arguments: &[impl AsRef<str>], input: &str) -> anyhow::Result<String> {
    let mut command = Command::new(program);
    command.args(arguments.iter().map(AsRef::as_ref)).kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    // A job inherits this environment, and a user's defaults would hide jobs from the other two.
    for (name, _) in env::vars_os() {
        let prefixes = ["PRIMFLEET_TOKEN", "SQUEUE_", "SCANCEL_"];
        if prefixes.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    let mut child = command.spawn().with_context(|| format!("cannot run {program}"))?;
    if let Some(mut stdin) = child.stdin.take() {
        // A command that refuses its arguments exits without reading.
        let _ = stdin.write_all(input.as_bytes()).await;
    }
    let output = timeout(LIMIT, child.wait_with_output()).await;
    let output = output.with_context(|| format!("{program} does not answer"))??;
    let complaint = String::from_utf8_lossy(&output.stderr).trim().replace('\n', "; ");
    ensure!(output.status.success(), "{program} failed: {complaint}");
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use primfleet_suites::config::Config;

    use super::*;

    #[test]
    fn settings_stay_single_words_in_the_script() {
        let text = "[slurm.gfx942]\npartition = 'p'\nidle_exit = '90s'\ntime_limit = '61s'\n\
                    agent = '/opt/my tools/agent'\nagent_args = ['--data', '$(date); x']";
        let settings = &Config::parse(text, Path::new("/")).unwrap().slurm["gfx942"];
        let script = script("gfx942", settings, "https://host:1").unwrap();
        assert_eq!(
            shlex::split(&script).unwrap().join("|"),
            "exec|/opt/my tools/agent|--coordinator|https://host:1|--arch|gfx942|--idle-exit|1m 30s|--data|$(date); x"
        );
        assert!(sbatch_arguments("name", settings).contains(&"--time=2".to_owned()));
    }
}
