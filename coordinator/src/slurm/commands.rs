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
    /// Why it has not started, as Slurm puts it; `None` once it has.
    pub pending: Option<String>,
    /// `None` for the cluster that Slurm's commands use by default.
    pub cluster: Option<String>,
}

/// This user's jobs of that name, on the clusters that `sbatch` may choose from.
pub async fn jobs(name: &str, settings: &Slurm) -> anyhow::Result<Vec<Job>> {
    let (name, mut jobs) = (format!("--name={name}"), Vec::new());
    for cluster in clusters(&settings.sbatch_args, env::var("SBATCH_CLUSTERS").ok()) {
        let mut arguments =
            ["--me", "--all", "--format=%i|%T|%r", &name].map(String::from).to_vec();
        arguments.extend(cluster.iter().map(|cluster| format!("--clusters={cluster}")));
        jobs.extend(parse_jobs(&run("squeue", &arguments, "").await?, cluster));
    }
    Ok(jobs)
}

/// With `--clusters=all`, a header names each cluster before its jobs.
fn parse_jobs(listing: &str, mut cluster: Option<String>) -> Vec<Job> {
    let mut jobs = Vec::new();
    for line in listing.lines() {
        if let Some(name) = line.strip_prefix("CLUSTER: ") {
            cluster = Some(name.trim().into());
        } else if let [id, state, reason] = line.splitn(3, '|').collect::<Vec<_>>()[..]
            && id != "JOBID"
        {
            let pending = (state == "PENDING").then(|| reason.into());
            jobs.push(Job { id: id.into(), pending, cluster: cluster.clone() });
        }
    }
    jobs
}

/// The clusters of the last `--clusters` or `-M`, else those of `inherited`, else the default one.
fn clusters(sbatch_args: &[String], inherited: Option<String>) -> Vec<Option<String>> {
    let (mut list, mut arguments) = (inherited, sbatch_args.iter());
    while let Some(argument) = arguments.next() {
        let joined = ["--clusters=", "--cluster=", "-M"];
        if ["--clusters", "--cluster", "-M"].contains(&argument.as_str()) {
            list = arguments.next().cloned();
        } else if let Some(value) = joined.iter().find_map(|flag| argument.strip_prefix(flag)) {
            list = Some(value.into());
        }
    }
    match list.filter(|list| !list.is_empty()) {
        Some(list) => list.split(',').map(|name| Some(name.into())).collect(),
        None => vec![None],
    }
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
pub async fn withdraw(job: &Job) -> anyhow::Result<()> {
    let mut arguments = vec!["--state=PENDING".to_owned()];
    arguments.extend(job.cluster.iter().map(|cluster| format!("--clusters={cluster}")));
    arguments.push(job.id.clone());
    run("scancel", &arguments, "").await.map(drop)
}

/// `sbatch` refuses two different ways of asking for memory.
fn asks_for_memory(sbatch_args: &[String]) -> bool {
    let mut flags = sbatch_args.iter().filter_map(|argument| argument.split('=').next());
    let variables = ["SBATCH_MEM_PER_NODE", "SBATCH_MEM_PER_CPU", "SBATCH_MEM_PER_GPU"];
    flags.any(|flag| flag == "--mem" || flag.starts_with("--mem-per-"))
        || variables.iter().any(|name| env::var_os(name).is_some())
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
    if !asks_for_memory(&settings.sbatch_args) {
        // All of the node's. `--exclusive` alone gets the site's default, which a build can exceed.
        arguments.push("--mem=0".into());
    }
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
    let agent =
        shlex::try_join(words.into_iter().chain(settings.agent_args.iter().map(String::as_str)))?;
    let has_flag = settings.agent_args.iter().any(|argument| argument == "--sandbox");
    Ok(match settings.sandbox {
        _ if has_flag => format!("#!/bin/sh\nexec {agent}\n"),
        Some(false) => format!("#!/bin/sh\nexec {agent}\n"),
        Some(true) => format!("#!/bin/sh\nexec {agent} --sandbox\n"),
        // The table may be older than the sandbox, and so may its nodes. An agent that cannot have
        // one exits with 2. The shell ignores SIGTERM, so that the agent has time to leave.
        None => format!(
            "#!/bin/sh\ntrap : TERM\n{agent} --sandbox\nstatus=$?\n[ $status = 2 ] || exit $status\n\
             echo 'warning: starting the agent again, with no sandbox' >&2\nexec {agent}\n"
        ),
    })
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
                    sandbox = false\n\
                    agent = '/opt/my tools/agent'\nagent_args = ['--data', '$(date); x']";
        let settings = &Config::parse(text, Path::new("/")).unwrap().slurm["gfx942"];
        let script = script("gfx942", settings, "https://host:1").unwrap();
        assert_eq!(
            shlex::split(&script).unwrap().join("|"),
            "exec|/opt/my tools/agent|--coordinator|https://host:1|--arch|gfx942|--idle-exit|1m 30s|--data|$(date); x"
        );
        assert!(sbatch_arguments("name", settings).contains(&"--time=2".to_owned()));
    }

    fn settings(keys: &str) -> Slurm {
        let text = format!("[slurm.a]\npartition = 'p'\n{keys}");
        Config::parse(&text, Path::new("/")).unwrap().slurm["a"].clone()
    }

    #[test]
    fn a_job_goes_without_a_sandbox_only_if_its_table_allows_that() {
        for (keys, can_have_one, starts) in [
            ("", true, "sandboxed\n"),
            ("", false, "refused\nplain\n"),
            ("sandbox = false", true, "plain\n"),
            ("sandbox = true", true, "sandboxed\n"),
            ("sandbox = true", false, "refused\n"),
            ("agent_args = ['--sandbox']", false, "refused\n"),
        ] {
            let with_flag = if can_have_one { "echo sandboxed" } else { "echo refused; return 2" };
            let agent =
                format!("agent() case $* in *--sandbox*) {with_flag} ;; *) echo plain ;; esac");
            let script = script("a", &settings(keys), "url").unwrap().replace("exec ", "");
            let mut shell = std::process::Command::new("sh");
            let output = shell.arg("-c").arg(format!("{agent}\n{script}")).output();
            assert_eq!(String::from_utf8(output.unwrap().stdout).unwrap(), starts, "{keys}");
        }
    }

    #[test]
    fn a_job_gets_all_memory_unless_its_table_asks_for_some() {
        for (args, gets_all) in [
            ("", true),
            ("'--mem-bind=local'", true),
            ("'--mem', '8G'", false),
            ("'--mem-per-gpu=8G'", false),
        ] {
            let arguments = sbatch_arguments("name", &settings(&format!("sbatch_args = [{args}]")));
            assert_eq!(arguments.contains(&"--mem=0".to_owned()), gets_all, "{args}");
        }
    }

    #[test]
    fn clusters_are_found_in_each_spelling() {
        for (args, inherited, expected) in [
            ("--cluster-constraint=x", None, "-"),
            ("", Some("e"), "e"),
            ("--clusters=a,b", Some("e"), "a b"),
            ("-M a --clusters b", None, "b"),
            ("-Ma", None, "a"),
        ] {
            let found = clusters(&shlex::split(args).unwrap(), inherited.map(String::from));
            let names = Vec::from_iter(found.iter().map(|name| name.as_deref().unwrap_or("-")));
            assert_eq!(names.join(" "), expected, "{args}");
        }
    }

    #[test]
    fn a_job_belongs_to_the_cluster_above_it() {
        let header = "JOBID|STATE|REASON";
        let listing = format!("CLUSTER: a\n{header}\n\nCLUSTER: b\n{header}\n7|PENDING|Priority\n");
        let job =
            Job { id: "7".into(), pending: Some("Priority".into()), cluster: Some("b".into()) };
        assert_eq!(parse_jobs(&listing, Some("all".into())), [job]);
    }
}
