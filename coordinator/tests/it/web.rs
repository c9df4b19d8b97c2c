//! The web page. With `PRIMFLEET_SCREENSHOTS=DIR`, the browser's test keeps pictures of it.

use std::{env, fs, os::unix::fs::MetadataExt, process::Command};

use primfleet_proto::{Device, RegisterRequest, connection::Endpoint, fleet_client::FleetClient};

use crate::{
    morning,
    quarantine::quarantine,
    support::{Ran, SCRIPTED_SUITE, Scratch, wait_until},
};

const MARKUP: &str = "<i>&amp;</i><script>document.title='taken'</script>";
const AS_TEXT: &str = "&lt;i&gt;&amp;amp;&lt;/i&gt;&lt;script&gt;";

/// Run 1 has a regression and a crash, run 2 does not build, and run 3 waits. Subjects, case names,
/// logs and a device's note all hold markup.
fn make_runs(scratch: &Scratch, run: impl Fn(&[&str]) -> Ran) {
    let dies = "a/<i>dies</i>";
    scratch
        .commit_cases("base", &[("a/same", 1e3, "ok"), ("a/slow", 1e3, "ok"), (dies, 1e3, "ok")]);
    scratch.commit_cases(
        "Unroll the scan",
        &[("a/same", 1e3, "ok"), ("a/slow", 2e3, "ok"), (dies, 1e3, "crash")],
    );
    let noisy = include_str!("support/scripted.sh")
        .replace("\nsleep", &format!("\necho \"memory fault {MARKUP}\" >&2\nsleep"));
    scratch.commit(MARKUP, &[("scripted.sh", &noisy)]);
    run(&["submit", "--commit=HEAD", "--base=HEAD~2", "--arch=software", "--wait"]).expect(1);
    scratch.commit(
        "Drop a header",
        &[("build.sh", &format!("echo \"no such file {MARKUP}\"; false"))],
    );
    run(&["submit", "--commit=HEAD", "--wait"]).expect(1);
    let devices = run(&["agents", "--json"]).json();
    run(&["drain", devices[0]["device"].as_str().unwrap(), "--reason", MARKUP]).expect(0);
    run(&["submit", "--commit=HEAD~", "--arch=software"]).expect(0);
}

/// `load` gives the HTML at a path.
fn check_pages(load: impl Fn(&str) -> String) {
    for (path, texts) in [
        ("/", &["device is drained", "1 regressed", ">drained<", "/runs/1/report.html"][..]),
        ("/runs/1", &["Run 1: failed", ">crashed<", "a/&lt;i&gt;dies", "memory fault &lt;i&gt;"]),
        ("/runs/2", &["does not build", "no such file &lt;i&gt;"]),
        ("/runs/3", &["Run 3: waiting"]),
    ] {
        let page = load(path);
        for text in texts.iter().chain([&AS_TEXT]) {
            assert!(page.contains(text), "no {text:?} in {path}: {page}");
        }
        assert!(!page.contains("<i>") && !page.contains("<script>"), "{path}: {page}");
    }
}

#[test]
fn the_pages_show_the_fleet_and_serve_only_a_runs_reports() {
    let scratch = Scratch::new(SCRIPTED_SUITE);
    let served = scratch.serve(&[]);
    let get = |path: &str| scratch.get(&format!("{}{path}", served.url), &[]);
    get("/").expect(200).says("No agent has registered");
    let _agents = served.agents(1);
    make_runs(&scratch, |args| served.run(args));
    check_pages(|path| get(path).expect(200).body);

    let policy = |path| get(path).expect(200).header("content-security-policy").to_owned();
    assert!(
        policy("/").starts_with("default-src 'none'") && policy("/").contains("script-src 'self';")
    );
    assert!(policy("/runs/1/report.html").contains("script-src 'unsafe-inline';"));
    let junit = get("/runs/1/junit.xml").expect(200);
    assert!(junit.header("content-type").starts_with("text/plain"));
    get("/runs/1/verdicts.parquet").expect(200).says("PAR1");
    get("/runs/1/..%2F..%2F..%2Fprimfleet.db").expect(404);
    get("/runs/3/report.html").expect(409).says("still waiting");
    assert!(policy("/suites/demo/history").contains("script-src 'unsafe-inline';"));
    get("/suites/demo").expect(200).says("No nightly run has a finding");
    get("/suites/demo/history").expect(200).says("a/slow");
    assert!(!get("/suites/demo/history?filter=same").expect(200).body.contains("a/slow"));
    get("/suites/demo/history?filter=(").expect(400).says("not a regular expression");
    get("/runs/4").expect(404).says("there is no run 4");
    get("/runs/%3Ci%3E").expect(400).says("&lt;i&gt;");
}

#[test]
fn a_suite_shows_its_open_findings_with_their_culprits() {
    let never = "[suite.demo.nightly]\nschedule = \"0 0 0 1 1 * 2020\"";
    let scratch = Scratch::new(&format!("{SCRIPTED_SUITE}{never}"));
    scratch.commit_cases("base", &[("a/<i>", 1e3, "ok")]);
    let culprit = scratch.commit_cases("head", &[("a/<i>", 2e3, "ok")]);
    let served = scratch.serve(&[]);
    let _agents = served.agents(1);
    served.run(&["nightly", "--base=HEAD~", "--wait"]).expect(1);
    let get = |path: &str| scratch.get(&format!("{}{path}", served.url), &[]).expect(200);
    get("/").says(">1</b> open<");
    get("/suites/demo").says(&culprit);
    get(&format!("/suites/demo/culprits/{culprit}")).says("a/&lt;i&gt;").says("regressed +");
    get("/metrics").says(r#"primfleet_open_findings{suite="demo"} 1"#);
}

fn chromium(scratch: &Scratch, url: &str, arguments: &[&str]) -> String {
    let mut command = Command::new(env::var_os("CHROMIUM").unwrap_or("chromium".into()));
    command.args(["--headless", "--disable-gpu", "--no-first-run", "--no-proxy-server"]);
    command.args(["--disable-background-networking", "--disable-component-update"]);
    // Chromium takes an authority only from the user's own store. Other tests check the certificate.
    command.args(["--ignore-certificate-errors", "--hide-scrollbars"]);
    // As root it will not start with its sandbox.
    command.args((fs::metadata(scratch.path("")).unwrap().uid() == 0).then_some("--no-sandbox"));
    let profile = tempfile::tempdir().unwrap();
    command.arg(format!("--user-data-dir={}", profile.path().display()));
    Ran::of(command.args(arguments).arg(url)).expect(0).stdout
}

#[test]
#[ignore = "needs Chromium"]
fn a_browser_signs_in_with_a_readers_token() {
    let scratch = Scratch::new(SCRIPTED_SUITE);
    scratch.set_up_access();
    let served = scratch.serve(&[]);
    let _agent = scratch.trusted_agent(&served.url, "info");
    make_runs(&scratch, |args| scratch.run_as("submitter", &served.url, args));
    let signed_in = served.url.replace("//", &format!("//me:{}@", scratch.token("reader")));
    let load = |path: &str| chromium(&scratch, &format!("{signed_in}{path}"), &["--dump-dom"]);
    check_pages(load);
    // Only the report's script, which the policy must let run, writes this.
    assert!(load("/runs/1/report.html").contains(">3 of 3<"));
    assert!(!chromium(&scratch, &served.url, &["--dump-dom"]).contains("Queue"));

    if let Some(keep) = env::var_os("PRIMFLEET_SCREENSHOTS") {
        fs::create_dir_all(&keep).unwrap();
        for (name, path) in [("fleet", "/"), ("run", "/runs/1")] {
            let picture = format!("--screenshot={}/{name}.png", keep.display());
            chromium(
                &scratch,
                &format!("{signed_in}{path}"),
                &["--window-size=1280,900", &picture],
            );
        }
    }
}

/// A proxy that adds `probe.js` to each page, which the pages' own policy would refuse.
const PROBE: &str = r#"
import http.server, sys, urllib.request
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        answer = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(sys.argv[1] + self.path)
        body = answer.read().replace(b"</body>", b"<script>" + open("probe.js", "rb").read() + b"</script></body>")
        self.send_response(200)
        self.send_header("content-type", answer.headers["content-type"])
        self.end_headers()
        self.wfile.write(body)
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print("port", server.server_port, flush=True)
server.serve_forever()
"#;

#[test]
#[ignore = "needs Chromium"]
fn the_pages_fit_a_phone_and_the_front_page_stays_live_without_losing_the_readers_place() {
    let scratch = Scratch::new(&format!("{SCRIPTED_SUITE}{}", morning::NIGHTLY));
    let served = scratch.serve(&[]);
    let _agents = served.agents(1);
    let culprit = morning::three_nights(&scratch, &served);
    let proxy = scratch.spawn(
        "proxy.log",
        Command::new("python3").args(["-c", PROBE, &served.url]).current_dir(scratch.path("")),
    );
    let log = || fs::read_to_string(&proxy.log).unwrap();
    wait_until("the proxy listens", || log().contains('\n'));
    let port = log().split_whitespace().nth(1).unwrap().to_owned();
    let answer = |path: &str, script: &str| {
        scratch.write("probe.js", script);
        let dom = chromium(
            &scratch,
            &format!("http://127.0.0.1:{port}{path}"),
            &["--dump-dom", "--virtual-time-budget=15000"],
        );
        dom.split_once("<title>").unwrap().1.split_once("</title>").unwrap().0.to_owned()
    };

    // The page is made stale by hand, and must mend itself around the focus and the selection.
    let live = r##"setTimeout(() => {
        const link = document.querySelector("#runs td a"), heading = document.querySelector("h1");
        link.focus(); getSelection().selectAllChildren(heading);
        document.querySelector("#runs tbody tr:last-child").remove();
        const rows = () => document.querySelectorAll("#runs tbody tr").length, before = rows();
        setTimeout(() => document.title = [rows() - before, document.activeElement === link, getSelection()].join(), 12000);
    }, 1000)"##;
    assert_eq!(answer("/#queue", live), "1,true,demo: night 3 failed");

    let paths = [
        "/",
        "/suites/demo",
        &format!("/suites/demo/culprits/{culprit}"),
        "/suites/demo/review",
        "/nights/2",
        "/runs/2",
        "/runs/2/report.html",
    ];
    // Headless Chromium has no window that narrow, so each page is in a frame.
    let narrow = format!(
        r#"if (window === top) {{
            const cut = [];
            for (const src of {paths:?}) {{
                const frame = Object.assign(document.createElement("iframe"), {{ src, width: 390, height: 900 }});
                frame.onload = () => {{
                    const all = [...frame.contentDocument.querySelectorAll("h1, .tag, .figure, .links a")];
                    cut.push(all.some((it) => it.getBoundingClientRect().right > 390) ? src : "fits");
                    document.title = cut.join();
                }};
                document.body.append(frame);
            }}
        }}"#
    );
    assert_eq!(answer("/suites/demo", &narrow), ["fits"; 7].join(","));

    if let Some(keep) = env::var_os("PRIMFLEET_SCREENSHOTS") {
        fs::create_dir_all(&keep).unwrap();
        let frames = paths
            .map(|path| format!("<iframe src='{path}' width=390 height=1300></iframe>"))
            .concat();
        scratch.write(
            "probe.js",
            &format!("if (window === top) document.body.innerHTML = {frames:?}"),
        );
        let phones = format!("http://127.0.0.1:{port}/suites/demo");
        for (name, url, size) in
            [("morning", &served.url, "1280,1300"), ("phones", &phones, "2800,1320")]
        {
            let picture = format!("--screenshot={}/{name}.png", keep.display());
            chromium(
                &scratch,
                url,
                &[&format!("--window-size={size}"), "--virtual-time-budget=5000", &picture],
            );
        }
    }
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn a_quarantined_device_a_left_out_architecture_and_a_long_build_log_are_drawn() {
    let scratch = Scratch::new(SCRIPTED_SUITE);
    let served = scratch.serve(&[]);
    let _agents = quarantine(&served);
    let load = |path: &str| chromium(&scratch, &format!("{}{path}", served.url), &["--dump-dom"]);
    assert!(load("/").contains("class=\"tag quarantined\"") && load("/").contains("ECC error"));

    let long = "yes \"a long line of a compiler's output\" | head -n 1500; echo the cause; exit 1";
    scratch.commit("does not build", &[("build.sh", long)]);
    scratch.commit("nor does this", &[]);
    let submit =
        |more: &[&str]| served.run(&[&["submit", "--commit", "main", "--json"], more].concat());
    let page = |ran: Ran| format!("/runs/{}", ran.json()["run"].as_str().unwrap());
    let run = page(submit(&["--base", "main~1", "--wait"]).expect(3));
    assert!(load(&run).contains("the cause"));
    assert!(
        load(&format!("{run}/report.html")).contains("<h1>No answer: neither base nor head builds")
    );

    let mut fleet = FleetClient::new(Endpoint::default().channel(&served.url).unwrap());
    let devices = ["gfx942", "gfx90a"].map(|arch| Device {
        id: arch.into(),
        arch: arch.into(),
        ..Default::default()
    });
    let request =
        RegisterRequest { agent: "a".into(), devices: devices.into(), ..Default::default() };
    fleet.register(request).await.unwrap();
    served.run(&["drain", "gfx942"]).expect(0);
    assert!(load(&page(submit(&[]).expect(0))).contains(">left out gfx942<"));
}

#[test]
#[ignore = "needs Chromium"]
fn a_page_in_the_browser_cannot_submit_to_an_open_coordinator() {
    let scratch = Scratch::new(SCRIPTED_SUITE);
    scratch.commit_cases("base", &[]);
    scratch.commit_cases("head", &[]);
    let served = scratch.serve(&[]);
    // A whole gRPC frame: commit HEAD on architecture x.
    let page = format!(
        r#"<script>for (const mode of ["no-cors", "cors"]) fetch("{}/primfleet.v1.Runs/Submit", {{
            method: "POST", mode, headers: {{ "content-type": "application/grpc" }},
            body: "\0\0\0\0\x09\x12\x04HEAD\x2a\x01x" }})</script>"#,
        served.url
    );
    fs::write(scratch.path("site.html"), page).unwrap();
    let site = format!("file://{}", scratch.path("site.html").display());
    chromium(&scratch, &site, &["--dump-dom", "--virtual-time-budget=5000"]);
    wait_until("both requests are refused", || {
        fs::read_to_string(&served.process.log).unwrap().matches("refused").count() == 2
    });
    served.run(&["status"]).says("no runs");
}
