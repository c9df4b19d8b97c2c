//! Health, reflection, logs, metrics and completions.

use std::{env, fs, process::Command};

use primfleet_agent::Endpoint;
use serde_json::Value;
use tonic::transport::{Server, server::TcpIncoming};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

use crate::support::{Ran, SCRIPTED_SUITE, Scratch, http::CA_FILE, wait_until};

fn with_a_regression() -> Scratch {
    let scratch = Scratch::new(SCRIPTED_SUITE);
    scratch.commit_cases("base", &[("a/x", 1e3, "ok")]);
    scratch.commit_cases("head", &[("a/x", 2e3, "ok")]);
    scratch
}

#[test]
fn metrics_and_json_logs_follow_a_run() {
    let scratch = with_a_regression();
    let served = scratch.serve(&["--json"]);
    let _agents = served.agents(1);
    served.run(&["submit", "--commit=HEAD", "--wait"]).expect(1);
    let devices = served.run(&["agents", "--json"]).json();
    served.run(&["drain", devices[0]["device"].as_str().unwrap()]).expect(0);
    served.run(&["submit", "--commit=HEAD", "--arch=software"]).expect(0);
    scratch.get(&served.url, &[("origin", "null")]).expect(403);

    let metrics = scratch.get(&format!("{}/metrics", served.url), &[]).expect(200).body;
    let value = |name: &str| -> f64 {
        let line =
            metrics.lines().find_map(|line| line.strip_prefix(&format!("primfleet_{name} ")));
        line.unwrap_or_else(|| panic!("no {name} in {metrics}")).parse().unwrap()
    };
    for (name, expected) in [
        (r#"devices{arch="software",state="drained"}"#, 1.0),
        (r#"devices{arch="software",state="quarantined"}"#, 0.0),
        (r#"runs{state="waiting"}"#, 1.0),
        (r#"last_run_exit_status{suite="demo",origin="submit"}"#, 1.0),
        (r#"last_run_verdicts{suite="demo",origin="submit",verdict="regressed"}"#, 1.0),
        (r#"requests_total{method="/primfleet.v1.Runs/Submit"}"#, 2.0),
        (r#"refusals_total{method="page"}"#, 1.0),
    ] {
        assert_eq!(value(name), expected, "{name}");
    }

    let log = fs::read_to_string(&served.process.log).unwrap();
    let events: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let finished = events.iter().find(|event| event["message"] == "run finished").unwrap();
    assert_eq!([&finished["run"], &finished["exit_status"]], [1, 1]);
}

#[test]
fn the_database_file_is_whole_once_a_local_command_has_ended() {
    let scratch = with_a_regression();
    scratch.run(&["submit", "--local", "--commit=HEAD"]).expect(1);
    fs::create_dir(scratch.path("copy")).unwrap();
    fs::copy(scratch.path("primfleet-data/primfleet.db"), scratch.path("copy/primfleet.db"))
        .unwrap();
    let status = scratch.run(&["status", "1", "--local", "--data=copy", "--json"]).json();
    assert_eq!(status["exit_status"], 1);
}

#[test]
fn what_an_older_coordinator_lacks_is_refused() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let incoming =
        runtime.block_on(async { TcpIncoming::bind(([127, 0, 0, 1], 0).into()) }).unwrap();
    let url = format!("http://{}", incoming.local_addr().unwrap());
    let (_, only_health) = tonic_health::server::health_reporter();
    runtime.spawn(Server::builder().add_service(only_health).serve_with_incoming(incoming));

    let scratch = Scratch::new(SCRIPTED_SUITE);
    let run = |args: &[&str]| scratch.run(&[args, &["--coordinator", &url]].concat()).expect(2);
    run(&["submit", "--commit=HEAD", "--fail-on=removed", "--rebuild"])
        .says("would ignore --fail-on, --rebuild");
    run(&["prune", "--older-than=1day", "--reports"]).says("would ignore --reports");
    run(&["mutes"]).says("older than this client");
}

#[test]
fn health_is_lost_while_a_report_cannot_be_written() {
    let scratch = with_a_regression();
    let served = scratch.serve(&[]);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let health = || {
        runtime.block_on(async {
            let mut client = HealthClient::new(Endpoint::default().channel(&served.url).unwrap());
            client.check(HealthCheckRequest::default()).await.unwrap().into_inner().status()
        })
    };
    assert_eq!(health(), ServingStatus::Serving);
    let obstacle = scratch.path("data/dataset/suite=demo");
    fs::create_dir_all(obstacle.parent().unwrap()).unwrap();
    fs::write(&obstacle, "").unwrap();
    served.run(&["submit", "--commit=HEAD", "--arch=gfx942"]).expect(0);
    served.run(&["cancel", "1"]).expect(0);
    wait_until("health is lost", || health() == ServingStatus::NotServing);
    scratch.get(&format!("{}/runs/1", served.url), &[]).says("cannot be written yet");
    fs::remove_file(obstacle).unwrap();
    wait_until("health returns", || health() == ServingStatus::Serving);
}

#[test]
#[ignore = "needs grpcurl"]
fn grpcurl_finds_and_calls_the_services_by_reflection() {
    let scratch = with_a_regression();
    scratch.set_up_access();
    let served = scratch.serve(&[]);
    let grpcurl = |token: &str, data: &str, what: &[&str]| {
        let mut command = Command::new(env::var_os("GRPCURL").unwrap_or("grpcurl".into()));
        command.arg("-cacert").arg(scratch.path(CA_FILE)).args(["-d", data]);
        command.args(["-H", &format!("authorization: Bearer {token}")]);
        Ran::of(command.arg(served.url.trim_start_matches("https://")).args(what))
    };
    let (submitter, reader) = (scratch.token("submitter"), scratch.token("reader"));
    grpcurl("none", "", &["list"]).says("Unauthenticated");
    grpcurl(&reader, "", &["list"]).expect(0).says("primfleet.v1.Fleet");
    grpcurl(&reader, "", &["describe", "primfleet.v1.Runs"]).expect(0).says("rpc Submit");
    grpcurl(&reader, "", &["grpc.health.v1.Health/Check"]).expect(0).says(r#""SERVING""#);
    let request = r#"{"commit": "HEAD", "archs": ["gfx942"]}"#;
    grpcurl(&reader, request, &["primfleet.v1.Runs/Submit"]).says("PermissionDenied");
    grpcurl(&submitter, request, &["primfleet.v1.Runs/Submit"]).expect(0).says(r#""run": "1""#);
}

#[test]
fn completions_need_no_command_and_bash_can_use_them() {
    let scratch = Scratch::new("");
    for shell in ["zsh", "fish"] {
        scratch.run(&["--completions", shell]).expect(0).says("token-file");
    }
    let script = scratch.run(&["--completions", "bash"]).expect(0).stdout;
    fs::write(scratch.path("script"), script).unwrap();
    let press_tab = "source ./script; COMP_WORDS=(coordinator submit --fil); COMP_CWORD=2; \
        _coordinator coordinator --fil submit; echo $COMPREPLY";
    let mut bash = Command::new("bash");
    assert_eq!(
        Ran::of(bash.current_dir(scratch.path("")).args(["-c", press_tab])).stdout,
        "--filter\n"
    );
    scratch.run(&["--json"]).expect(2).says("name a command");
}
