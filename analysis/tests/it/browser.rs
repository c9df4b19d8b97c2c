//! The pages in headless Chromium. With `PRIMFLEET_SCREENSHOTS=DIR`, they and pictures of them are kept.

use std::{env, fs, os::unix::fs::MetadataExt, path::Path, process::Command};

use crate::synthetic::SyntheticRun;
use primfleet_analysis::Analysis;
use primfleet_model::{Side, Status};
use serde_json::{Value, json};

use crate::{
    reports::{self, written},
    showcase,
};

fn chromium(page: &Path, arguments: &[&str]) -> String {
    let profile = tempfile::tempdir().unwrap();
    let mut command = Command::new(env::var_os("CHROMIUM").unwrap_or("chromium".into()));
    command.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--hide-scrollbars",
    ]);
    command.args([
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-lcd-text",
    ]);
    // As root it will not start with its sandbox.
    command.args((fs::metadata(&profile).unwrap().uid() == 0).then_some("--no-sandbox"));
    command.arg(format!("--user-data-dir={}", profile.path().display())).args(arguments);
    let output =
        command.arg(format!("file://{}", page.display())).output().expect("chromium is installed");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Loads a page, runs `script` in it and returns what that passed to `say`, and any errors.
fn visit(name: &str, html: &str, script: &str) -> Value {
    let before = r#"<script>
        const said = [], say = (value) => said.push(value), all = (query) => [...document.querySelectorAll(query)];
        const text = (query) => all(query)[0].textContent, click = (query) => all(query)[0].click();
        const enter = (query, value) => Object.assign(all(query)[0], { value }).dispatchEvent(new Event("input"));
        addEventListener("error", (error) => say(error.message));
    </script></head>"#;
    let after = format!(
        "<script>{{ {script} }}</script><script>document.title = btoa(JSON.stringify(said))</script></body>"
    );
    let dir = tempfile::tempdir().unwrap();
    let page = dir.path().join("page.html");
    fs::write(&page, html.replacen("</head>", before, 1).replacen("</body>", &after, 1)).unwrap();
    let dom = chromium(&page, &["--dump-dom"]);

    if let Some(keep) = env::var_os("PRIMFLEET_SCREENSHOTS") {
        fs::create_dir_all(&keep).unwrap();
        let page = fs::canonicalize(keep).unwrap().join(format!("{name}.html"));
        fs::write(&page, html).unwrap();
        chromium(
            &page,
            &[
                "--window-size=1280,900",
                &format!("--screenshot={}", page.with_extension("png").display()),
            ],
        );
    }
    let said = dom.split("<title>").nth(1).unwrap().split("</title>").next().unwrap();
    serde_json::from_slice(
        &base64::Engine::decode(&base64::engine::general_purpose::STANDARD, said).unwrap(),
    )
    .unwrap()
}

#[test]
#[ignore = "needs Chromium"]
fn the_report_filters_sorts_and_opens_a_case() {
    let script = r##"
        say(text("#case-count"));
        all(".finding.regressed a")[1].click(); say(text("#case-count"));
        click("#case-rows tr"); say(all(".detail circle").length === 2 * text("#case-rows td:last-child"));
        say(text(".detail .command code").includes(" --arch gfx942 --filter '^device_reduce_by_key/"));
        click(".heat a.improved"); say(text("#case-count"));
        click(".counts a.regressed"); enter("#search", "IPT -half"); say(text("#case-count"));
        click("#omitted a"); say(text("#case-rows .tag"));
        click("#group"); all("#case-columns button")[3].click(); all("#case-columns button")[3].click();
        say(text("#case-rows .tag"));
        enter("#speed-kind", "paths"); say(all("#speed-rows .tag").map((tag) => tag.textContent.slice(0, 3)));
        click("#summary-rows tr"); say(all("#summary-rows tr:not([hidden])").length);
    "##;
    let expected = json!([
        "40 of 576Show more",
        "12 of 12",
        true,
        true,
        "24 of 24",
        "28 of 28",
        "unsupported",
        "improved",
        ["usu", "usu", "3.0", "sha"],
        13
    ]);
    assert_eq!(visit("report", &written(&showcase::run())[0], script), expected);
}

#[test]
#[ignore = "needs Chromium"]
fn the_view_is_in_the_address_and_the_keyboard_works() {
    let script = r##"
        enter("#search", "gfx942 regressed"); say(all("#case-rows tr").every((row) => /gfx942regressed/.test(row.textContent)));
        enter("#search", "bs: 25"); say(text("#case-count"));
        enter("#search", ""); all("#case-columns button")[3].click();
        const more = all("#case-count button")[0]; more.focus(); more.click(); say(document.activeElement === more);
        const row = all("#case-rows tr")[70], space = new KeyboardEvent("keydown", { key: " ", cancelable: true });
        row.dispatchEvent(space); say([row.role, row.ariaExpanded, space.defaultPrevented]);
        const [address, rows] = [location.href, text("#case-rows").length];
        click(".counts a.improved"); say(text("#case-count"));
        history.replaceState(null, "", address); dispatchEvent(new PopStateEvent("popstate"));
        say([text("#case-count"), all("#verdict")[0].value, all("#case-columns th")[3].ariaSort]);
        queueMicrotask(() => say(text("#case-rows").length === rows));
    "##;
    let expected = json!([
        true,
        "Nothing matches",
        true,
        ["button", "true", true],
        "8 of 8",
        ["80 of 576Show more", "", "descending"],
        true
    ]);
    assert_eq!(visit("address", &written(&showcase::run())[0], script), expected);
}

#[test]
#[ignore = "needs Chromium"]
fn cases_without_a_plain_verdict_are_drawn_and_a_long_log_shows_its_end() {
    let ids = ["a/doubt", "a/new", "a/removed", "a/skipped"].map(String::from);
    let mut data = SyntheticRun::new(1)
        .case_ids(ids.into())
        .platforms(&["gfx942"])
        .noise(0.3)
        .rounds(5)
        .build();
    (data.cases[1].in_base, data.cases[2].in_head) = (false, false);
    data.measurements.retain(|it| !matches!((it.case, it.side), (1, Side::Base) | (2, Side::Head)));
    for each in data.measurements.iter_mut().filter(|it| it.case == 3) {
        each.result_mut().status = Status::Unsupported;
        each.samples_ns.clear();
    }
    let script = r##"
        for (const row of all("#case-rows tr")) {
            row.click();
            say([row.className, row.nextSibling.querySelector("p").textContent.length > 10, /NaN|undefined|null/.test(row.outerHTML + row.nextSibling.outerHTML)]);
        }
    "##;
    let expected =
        ["inconclusive", "new", "removed", "unsupported"].map(|it| json!([it, true, false]));
    assert_eq!(visit("states", &written(&Analysis::of(data))[0], script), json!(expected));

    let mut data = reports::failed_build();
    data.info.problems[0].log = "a line\n".repeat(5000) + "the cause";
    let script = r#"const [log] = all(".log"); say(log.clientHeight < 400); say(log.scrollHeight - log.scrollTop < 400);"#;
    assert_eq!(visit("log", &written(&Analysis::of(data))[0], script), json!([true, true]));
}

#[test]
#[ignore = "needs Chromium"]
fn a_full_matrix_draws_only_a_page_of_rows() {
    let run =
        SyntheticRun::new(1).cases(1131).platforms(&["a", "b", "c", "d"]).rounds(10).samples(1);
    let script = r##"say(text("#case-count")); say(all("*").length < 3000);"##;
    assert_eq!(
        visit("large", &written(&Analysis::of(run.build()))[0], script),
        json!(["40 of 4,524Show more", true])
    );
}

#[test]
#[ignore = "needs Chromium"]
fn odd_runs_load_without_errors_and_names_stay_text() {
    let script =
        r##"click("#case-rows tr"); say(all("img, i").length); say(text("#case-rows td"));"##;
    assert_eq!(
        visit("markup", &written(&reports::hostile())[0], script),
        json!([0, showcase::HOSTILE])
    );
    let failed = &written(&Analysis::of(reports::failed_build()))[0];
    assert_eq!(
        visit("failed", failed, r#"say(text("h1"))"#),
        json!(["Do not merge: head does not build"])
    );
}

#[test]
#[ignore = "needs Chromium"]
fn the_history_names_commits_as_text_and_keeps_its_view_in_its_address() {
    let hash = showcase::commit(16);
    let script = format!(
        r##"
        const go = (query) => (history.pushState(null, "", `?${{query}}`), dispatchEvent(new Event("popstate")));
        say(all("img, i").length); say(all("#event-rows li").length); say(all(".step-list li").length);
        say(text("#event-rows").includes("<i>x</i> 17, by ann"));
        enter("#search", "{hash}"); say(text("#plot-count")); say(location.search);
        go(new URL(all("figcaption a")[0].href).searchParams); say(text("#plot-count"));
        say([all("#search")[0].value, text("#narrowed code") === text("#plots figcaption a")]);
        go("search=1234567"); say(text("#sought"));
        go("order=nonsense&event=nonsense"); say(text("#plot-count"));
        "##
    );
    let expected = json!([
        0,
        3,
        3,
        true,
        "2 of 2",
        format!("?search={hash}"),
        "1 of 1",
        ["", true],
        "No step is put down to this commit. It has no time in this history.",
        "3 of 3"
    ]);
    let page = crate::history::partly_bisected("<i>x</i>").html();
    assert_eq!(visit("history-culprits", &page, &script), expected);
}

#[test]
#[ignore = "needs Chromium"]
fn the_history_plots_cases_with_their_steps() {
    let dir = tempfile::tempdir().unwrap();
    let (dataset, order) = showcase::nights(dir.path());
    let script = r##"
        say(text("#plot-count")); say(all("#event-rows .tag").map((tag) => tag.textContent));
        all("#event-rows tr")[1].click(); say(all("#plots .step").length); say(all("#plots .environment").length);
        const step = all("#plots .step")[0], clientX = step.getBoundingClientRect().x;
        step.dispatchEvent(new PointerEvent("pointermove", { clientX, bubbles: true }));
        say(text("#plots .readout").slice(0, 12));
        click("#group"); enter("#search", "warp i8 -f32"); say(text("#plot-count"));
    "##;
    let expected = json!([
        "12 of 20Show more",
        ["slower", "environment", "slower"],
        4,
        4,
        order[40][..12],
        "3 of 3"
    ]);
    assert_eq!(
        visit(
            "history",
            &dataset.history("synthetic", &order, None, &Default::default()).unwrap().html(),
            script
        ),
        expected
    );
}
