//! The real `coordinator serve` on loopback, under simulated devices that measure nothing.
//!
//! `cargo bench --workspace --bench load [-- throughput | balance | memory]`

mod devices;

use std::{
    fs,
    io::Read,
    process::{Command, Stdio},
    sync::{Arc, LazyLock, atomic::Ordering},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use devices::{Fleet, Workload};
use primfleet_proto::{ListDevicesRequest, RunRequest, SubmitRequest, runs_client::RunsClient};
use prost::Message;
use tempfile::TempDir;
use tokio::runtime::Runtime;

const CASES: usize = 11_310;
static ARCHS: [&str; 4] = ["gfx90a", "gfx942", "gfx1100", "gfx1201"];
const TIME_LIMIT: Duration = Duration::from_secs(600);
const CONFIG: &str = "[suite.load]\nrepo = \".\"\nharness = \"native\"\nbinaries = [\"runner\"]\n";

/// The nodes have threads of their own, so that the time of `status` is not their queue's.
static NODES: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("threads can be started"));

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let chosen = std::env::args().skip(1).find(|arg| !arg.starts_with('-'));
    if chosen.as_deref().is_none_or(|name| name == "throughput") {
        throughput().await?;
    }
    if chosen.as_deref().is_none_or(|name| name == "balance") {
        balance().await?;
    }
    if chosen.as_deref().is_none_or(|name| name == "memory") {
        memory().await?;
    }
    Ok(())
}

/// Devices answer at once, so the coordinator is the limit.
async fn throughput() -> Result<()> {
    let workload = Arc::new(Workload::new(CASES, false));
    let run = measure(&workload, &ARCHS, 1000).await?;
    let results = workload.results.load(Ordering::Relaxed);
    let mut latencies = run.status_latencies;
    latencies.sort();
    println!("1,000 devices, 4 architectures, {CASES} cases each");
    println!("  results stored      {results} in {:.1?}", run.measuring);
    println!("  a second            {:.0}", results as f64 / run.measuring.as_secs_f64());
    println!(
        "  peer                {:.0} (SQLite alone, a row and a commit for each result)",
        sqlite_rate(&workload)?
    );
    println!("  report written in   {:.1?}", run.reporting);
    println!(
        "  peak memory         {} MiB measuring, {} MiB with the report",
        run.peak_mib[0], run.peak_mib[1]
    );
    let (median, most) = (latencies[latencies.len() / 2], latencies[latencies.len() - 1]);
    println!(
        "  status              median {median:.1?}, slowest {most:.1?} of {}",
        latencies.len()
    );
    Ok(())
}

/// A run of 100,000 cases, and the client that fetches it.
async fn memory() -> Result<()> {
    for archs in [&ARCHS[..], &ARCHS[..1]] {
        let workload = Arc::new(Workload::new(100_000 / archs.len(), false));
        let run = measure(&workload, archs, 32).await?;
        let results = workload.results.load(Ordering::Relaxed);
        println!("100,000 cases in {} lists, {results} results of 10 samples", archs.len());
        println!(
            "  coordinator         {} MiB measuring, {} MiB with the report",
            run.peak_mib[0], run.peak_mib[1]
        );
        println!("  report written in   {:.1?}", run.reporting);
        println!("  report --json --out {} MiB", run.client_mib);
    }
    Ok(())
}

/// Devices take as long as their cases cost, which the coordinator is not told beforehand.
async fn balance() -> Result<()> {
    const DEVICES: usize = 64;
    let workload = Arc::new(Workload::new(CASES, true));
    let run = measure(&workload, &["gfx942"], DEVICES).await?;
    let rounds = workload.rounds();
    let work: Vec<f64> =
        workload.costs.iter().zip(&rounds).map(|(cost, &n)| 2.0 * cost * f64::from(n)).collect();
    let ideal = work.iter().sum::<f64>() / DEVICES as f64;
    let fixed =
        work.chunks(CASES.div_ceil(DEVICES)).map(|part| part.iter().sum()).fold(0.0, f64::max);
    let mut costs = workload.costs.clone();
    costs.sort_by(f64::total_cmp);
    println!(
        "{DEVICES} devices, {CASES} cases: median {:.1} ms, costliest {:.0} ms",
        costs[CASES / 2] * 1e3,
        costs[CASES - 1] * 1e3
    );
    println!("  rounds a case       {:.1}", f64::from(rounds.iter().sum::<u32>()) / CASES as f64);
    println!(
        "  ideal               {ideal:.1} s (the same rounds, evenly spread, with no start-up)"
    );
    println!(
        "  measured            {:.1?}: {:.3} times the ideal",
        run.measuring,
        run.measuring.as_secs_f64() / ideal
    );
    println!(
        "  peer                {:.3} times (computed: equal numbers of cases, dealt beforehand)",
        fixed / ideal
    );
    Ok(())
}

struct Measured {
    /// From the first shard's lease to the last one's acknowledgement.
    measuring: Duration,
    reporting: Duration,
    peak_mib: [u64; 2],
    client_mib: u64,
    status_latencies: Vec<Duration>,
}

async fn measure(
    workload: &Arc<Workload>,
    archs: &'static [&str],
    devices: usize,
) -> Result<Measured> {
    let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR"))?;
    fs::write(folder.path().join("primfleet.toml"), CONFIG)?;
    let commit = [
        "-c",
        "user.name=bench",
        "-c",
        "user.email=bench@example.org",
        "commit",
        "-q",
        "--allow-empty",
        "-m.",
    ];
    for args in [&["init", "-q"][..], &commit, &commit] {
        ensure!(
            Command::new("git").current_dir(&folder).args(args).status()?.success(),
            "git failed"
        );
    }
    let coordinator = tokio::process::Command::new(env!("CARGO_BIN_EXE_coordinator"))
        .args(["serve", "--listen", "127.0.0.1:0"])
        .current_dir(&folder)
        .env("RUST_LOG", "warn")
        .stdout(Stdio::null())
        .kill_on_drop(true)
        .spawn()?;
    let pid = coordinator.id().context("the coordinator has ended")?;
    let started = Instant::now();
    let pause = || async {
        tokio::time::sleep(Duration::from_millis(50)).await;
        ensure!(started.elapsed() < TIME_LIMIT, "the benchmark ran past its time limit");
        Ok(())
    };
    let url = loop {
        match fs::read_to_string(folder.path().join("primfleet-data/url")) {
            Ok(url) if !url.is_empty() => break url,
            _ => pause().await?,
        }
    };

    let nodes = (url.clone(), workload.clone());
    let mut fleet = NODES
        .spawn(async move { Fleet::start(&nodes.0, &nodes.1, archs, devices).await })
        .await??;
    let mut runs = RunsClient::connect(url.clone()).await?;
    ensure!(runs.list_devices(ListDevicesRequest {}).await?.get_ref().devices.len() == devices);
    let run = runs
        .submit(SubmitRequest { commit: "HEAD".into(), ..Default::default() })
        .await?
        .into_inner()
        .run;
    let (mut status_latencies, mut measuring_mib) = (Vec::new(), 0);
    let status = loop {
        let asked = Instant::now();
        let status =
            runs.get_run(RunRequest { run: run.clone(), ..Default::default() }).await?.into_inner();
        status_latencies.push(asked.elapsed());
        if status.exit_status.is_some() {
            break status;
        } else if status.state != "reporting" {
            measuring_mib = peak_mib(pid)?;
        }
        fleet.check()?;
        pause().await?;
    };
    ensure!(status.problems.is_empty(), "{:?}", status.problems);
    ensure!(
        status.verdicts.values().sum::<u64>() as usize == workload.costs.len() * archs.len(),
        "{:?}",
        status.verdicts
    );
    let (first, last) = workload.span().context("nothing was measured")?;
    let reporting = last.elapsed();
    let mut client = Command::new(env!("CARGO_BIN_EXE_coordinator"));
    client.args(["report", &run, "--json", "--out", "out", "--coordinator", &url]);
    let mut client = client.current_dir(&folder).stdout(Stdio::piped()).spawn()?;
    // It prints last, and cannot end before all of that is read.
    client.stdout.as_mut().context("it has no output")?.read_exact(&mut [0])?;
    let client_mib = peak_mib(client.id())?;
    ensure!(client.wait_with_output()?.status.code() <= Some(1), "the client failed");
    Ok(Measured {
        measuring: last - first,
        reporting,
        client_mib,
        peak_mib: [measuring_mib, peak_mib(pid)?],
        status_latencies,
    })
}

fn peak_mib(pid: u32) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    Ok(line.trim().trim_end_matches(" kB").parse::<u64>()? / 1024)
}

/// Results a second for the plain way to make each durable before it is acknowledged.
fn sqlite_rate(workload: &Workload) -> Result<f64> {
    const ROWS: usize = 2000;
    let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR"))?;
    let database = rusqlite::Connection::open(folder.path().join("peer.db"))?;
    database.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE results (result BLOB)",
    )?;
    let mut insert = database.prepare("INSERT INTO results VALUES (?)")?;
    let started = Instant::now();
    for case in 0..ROWS {
        insert.execute([workload.result(case, &mut rand::rng()).encode_to_vec()])?;
    }
    Ok(ROWS as f64 / started.elapsed().as_secs_f64())
}
