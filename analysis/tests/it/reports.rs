//! The three reports, as people and other programs read them.

use std::fs;

use crate::synthetic::SyntheticRun;
use primfleet_analysis::{
    Analysis, BrokenCase, FailureLog, Verdict,
    model::{Pairing, Problem, ProblemKind, RunData},
    report,
};
use primfleet_model::{ExitStatus, Mute};
use primfleet_proto::{Side, Status};
use pulldown_cmark::{Event, Options, Parser, Tag};
use quick_xml::events::Event as Xml;
use regex::Regex;
use serde_json::Value;

use crate::showcase::{self, HOSTILE};

/// `report.html`, `summary.md` and `junit.xml`.
pub fn written(analysis: &Analysis) -> [String; 3] {
    let dir = tempfile::tempdir().unwrap();
    report::write(analysis, dir.path()).unwrap();
    ["report.html", "summary.md", "junit.xml"]
        .map(|name| fs::read_to_string(dir.path().join(name)).unwrap())
}

fn page_data(html: &str) -> Value {
    let json = html
        .split(r#"type="application/json">"#)
        .nth(1)
        .unwrap()
        .split("</script>")
        .next()
        .unwrap();
    serde_json::from_str(json).unwrap()
}

fn title(data: RunData) -> String {
    let [html, summary, _] = written(&Analysis::of(data));
    let title = summary.lines().next().unwrap().splitn(3, ' ').nth(2).unwrap().to_owned();
    assert!(html.contains(&format!("<h1>{title}</h1>")));
    title
}

fn findings(data: RunData) -> Vec<String> {
    let summary = report::summary(&Analysis::of(data));
    let lines = summary.lines().filter_map(|line| line.strip_prefix("- **regressed** "));
    lines.map(|line| line.split(", +").next().unwrap().replace('`', "")).collect()
}

fn commands(summary: &str) -> Vec<Vec<String>> {
    summary
        .lines()
        .filter(|line| line.starts_with("coordinator "))
        .map(|line| shlex::split(line).unwrap())
        .collect()
}

fn option<'a>(command: &'a [String], name: &str) -> &'a str {
    &command[command.iter().position(|word| word == name).unwrap() + 1]
}

pub fn failed_build() -> RunData {
    let mut data = SyntheticRun::new(1).cases(0).build();
    let log =
        "Compiling kernels\n\u{1b}[31merror\u{1b}[0m: expected `;`, found <EOF>\n```\n".to_owned();
    let message = "the build exited with status 101".into();
    data.info.problems.push(Problem {
        cancelled: false,
        kind: ProblemKind::HeadDoesNotBuild,
        arch: "gfx942".into(),
        message,
        log,
    });
    data
}

pub fn hostile() -> Analysis {
    let mut data = SyntheticRun::new(1)
        .case_ids(vec![HOSTILE.into()])
        .platforms(&["<i>"])
        .change(|_, _| 0.2)
        .build();
    (data.info.head_subject, data.info.suite, data.info.notes) =
        (HOSTILE.into(), HOSTILE.into(), vec![HOSTILE.into()]);
    let (message, log) = (HOSTILE.into(), HOSTILE.into());
    data.info.problems.push(Problem {
        cancelled: false,
        kind: ProblemKind::Incomplete,
        arch: HOSTILE.into(),
        message,
        log,
    });
    Analysis::of(data)
}

#[test]
fn the_summary_of_a_run_with_findings() {
    insta::assert_snapshot!(report::summary(&showcase::run()));
}

#[test]
fn the_summary_and_junit_of_a_failed_build() {
    let [html, summary, junit] = written(&Analysis::of(failed_build()));
    assert!(html.contains("error: expected `;`, found &lt;EOF&gt;"));
    insta::assert_snapshot!(summary + &junit);
}

#[test]
fn junit_fails_what_fails_the_run_and_skips_what_has_no_answer() {
    let mut data = SyntheticRun::new(1)
        .cases(4)
        .change(|case, _| f64::from(case.starts_with("block")) / 10.0)
        .build();
    showcase::end(&mut data, |case, _| case.contains("reduce"), Status::Crashed, "signal 11");
    showcase::end(&mut data, |case, _| case.contains("search"), Status::Unsupported, "too large");
    insta::assert_snapshot!(written(&Analysis::of(data))[2]);
}

#[test]
fn the_title_gives_the_answer() {
    let quiet = || SyntheticRun::new(1).build();
    let with = |kind| {
        let mut data = quiet();
        data.info.problems.push(Problem {
            cancelled: false,
            kind,
            arch: String::new(),
            message: "why".into(),
            log: String::new(),
        });
        data
    };
    let mut head_only = quiet();
    head_only.cases.iter_mut().for_each(|case| case.in_base = false);
    head_only.measurements.retain(|each| each.side == Side::Head);

    assert_eq!(title(quiet()), "Safe to merge: nothing regressed");
    assert_eq!(title(with(ProblemKind::Incomplete)), "No answer: the run is incomplete");
    assert_eq!(title(with(ProblemKind::BaseDoesNotBuild)), "No answer: base does not build");
    assert_eq!(title(with(ProblemKind::BadInput)), "No answer: the run could not be carried out");
    assert_eq!(
        title(RunData { measurements: Vec::new(), ..quiet() }),
        "No answer: nothing could be measured"
    );
    assert_eq!(title(RunData::default()), "No answer: nothing could be measured");
    assert_eq!(title(head_only), "Measured, but no case on both sides: nothing to compare");
    assert_eq!(
        title(SyntheticRun::new(1).noise(0.2).rounds(4).build()),
        "No regression found, but most cases are inconclusive"
    );
}

#[test]
fn a_pass_that_did_not_check_everything_warns_and_says_why() {
    let warning = |data| {
        let analysis = Analysis::of(data);
        assert_eq!(analysis.exit_status(), ExitStatus::Passed);
        let summary = report::summary(&analysis);
        summary.lines().next().unwrap().replace("## ⚠️ No regression found, but ", "")
    };
    let quiet = || SyntheticRun::new(1).cases(10).build();
    let broken = |cases, muted: bool| {
        let mut data = quiet();
        for each in data.measurements.iter_mut().filter(|each| each.case < cases) {
            each.result_mut().status = Status::Failed;
            each.samples_ns.clear();
        }
        if muted {
            data.info.gate.mutes.push(Mute { cases: ".".into(), ..Mute::default() });
        }
        data
    };
    assert_eq!(warning(broken(1, false)), "1 case broken on both sides");
    assert_eq!(warning(broken(9, true)), "9 cases broken on both sides");
    assert_eq!(title(broken(1, true)), "Safe to merge: nothing regressed");

    let mut data = quiet();
    data.info.platforms[0].fallback_base = Some("older".into());
    assert_eq!(warning(data), "an ancestor stood in for a base that does not build");
    let mut data = quiet();
    data.info.gate.left_out_archs = vec!["gfx90a".into()];
    assert_eq!(warning(data), "the run left out gfx90a");
}

#[test]
fn the_terminal_tells_a_mistake_in_the_configuration_once() {
    let error = "error while loading shared libraries";
    let mut data = SyntheticRun::new(1).cases(0).build();
    data.info.problems.push(Problem::new(ProblemKind::BadInput, "gfx942", "both fail"));
    for kind in [ProblemKind::HeadDoesNotBuild, ProblemKind::BaseDoesNotBuild] {
        let problem = Problem::new(kind, "gfx942", format!("it exited: {error}"));
        data.info.problems.push(Problem { log: format!("{error}\n"), ..problem });
    }
    let table = Analysis::of(data).table();
    assert!(table.starts_with("No answer: the suite's configuration seems wrong"), "{table}");
    assert_eq!(table.matches(error).count(), 1, "{table}");
}

#[test]
fn the_terminal_quotes_a_log_without_passing_rows_and_not_for_a_muted_case() {
    let mut data = SyntheticRun::new(1).case_ids(vec!["bench/BM_a".into()]).build();
    showcase::end(&mut data, |_, _| true, Status::Failed, "why");
    let mut log = FailureLog { arch: "gfx942".into(), ..FailureLog::default() };
    log.cases.push(BrokenCase { case: "bench/BM_a".into(), ..BrokenCase::default() });
    log.log = "BM_a ERROR OCCURRED: 'why'\n".to_owned() + &"BM_b  1 ns  1 ns  9\n".repeat(30);
    data.logs.logs.push(log);
    let quoted = |data: &RunData| -> Vec<String> {
        let table = Analysis::of(data.clone()).table();
        table.lines().filter_map(|line| line.strip_prefix("  | ")).map(String::from).collect()
    };
    assert_eq!(quoted(&data), ["BM_a ERROR OCCURRED: 'why'"]);
    data.info.gate.mutes.push(Mute { cases: "BM_a".into(), ..Mute::default() });
    assert!(quoted(&data).is_empty());
}

#[test]
fn unpaired_runs_say_so_and_files_have_no_command() {
    let mut data = SyntheticRun::new(1).rounds(10).change(|_, _| 0.3).build();
    data.info.pairing = Pairing::Unpaired;
    let [html, summary, _] = written(&Analysis::of(data.clone()));
    assert!(
        html.contains("The two sides were not paired")
            && summary.contains("The two sides were not paired")
    );

    (data.info.pairing, data.info.head_commit, data.info.base_commit) =
        (Pairing::Files, String::new(), String::new());
    let reports = written(&Analysis::of(data));
    assert!(reports[1].contains("12 cases regressed"));
    assert!(reports.iter().all(|report| !report.contains("coordinator submit")));
}

#[test]
fn findings_name_what_their_cases_share() {
    let run = |change: fn(&str, &str) -> bool| {
        let change = move |case: &str, arch: &str| {
            if case.starts_with("warp") && change(case, arch) { 0.1 } else { 0.0 }
        };
        SyntheticRun::new(1).cases(180).platforms(&["a", "b"]).samples(1).change(change).build()
    };
    assert_eq!(findings(run(|_, _| true)), ["warp scan, both architectures: 72 cases"]);
    assert_eq!(
        findings(run(|case, arch| arch == "b" && case.ends_with("64"))),
        ["warp scan, 8-byte values, b only: 12 cases"]
    );
    assert_eq!(
        findings(run(|case, _| case.contains("key_type: i8") && case.ends_with("32"))),
        ["warp scan, i8 keys, 4-byte values, both architectures: 4 cases"]
    );
    assert_eq!(
        findings(run(|case, arch| arch == "a" && (case.ends_with("i8") || case.ends_with("f32")))),
        ["warp scan, f32 or i8 values, a only: 12 cases"]
    );

    let unrelated = |case: &str, arch: &str| {
        arch == "a"
            && ["i8", "i32", "i128"]
                .iter()
                .any(|name| case.ends_with(&format!("{name}, length: 1, value_type: {name}")))
    };
    assert_eq!(findings(run(unrelated)), ["warp scan, scattered, a only: 3 cases"]);

    let mut unmeasured = run(|_, _| true);
    unmeasured.measurements.retain(|each| each.case < 180);
    assert_eq!(findings(unmeasured), ["warp scan, on a (not ruled out on b): 36 cases"]);
}

#[test]
fn a_case_that_head_no_longer_runs_fails_the_run() {
    let mut data = SyntheticRun::new(1).build();
    showcase::end(&mut data, |case, _| case.starts_with("warp"), Status::Unsupported, "");
    assert!(
        report::summary(&Analysis::of(data))
            .starts_with("## ❌ Do not merge: 2 cases skipped at head")
    );
}

#[test]
fn a_filter_does_not_take_a_value_for_one_that_it_begins() {
    let ids = (0..3).flat_map(|n| [8, 80].map(|ipt| format!("scan/cfg: {{ ipt: {ipt} }}, n: {n}")));
    let data = SyntheticRun::new(1)
        .case_ids(ids.collect())
        .change(|case, _| f64::from(case.contains("8 ")))
        .build();
    assert_eq!(
        option(&commands(&report::summary(&Analysis::of(data)))[0], "--filter"),
        "^scan/.*ipt: 8 "
    );
}

#[test]
fn cases_without_parameters_are_grouped_by_their_names() {
    let ids = ["BM_copy", "BM_sort"]
        .iter()
        .flat_map(|name| [8, 64, 512].map(|size| format!("bench/{name}/{size}")));
    let data = SyntheticRun::new(1)
        .case_ids(ids.collect())
        .change(|case, _| f64::from(case.contains("sort")))
        .build();
    assert_eq!(findings(data), ["bench, BM_sort, on gfx942: 3 cases"]);
}

#[test]
fn each_command_selects_exactly_its_finding() {
    let analysis = showcase::run();
    let mut selected = Vec::new();
    for command in commands(&report::summary(&analysis)) {
        assert_eq!(
            [option(&command, "--commit"), option(&command, "--size")],
            [&analysis.data.info.head_commit, "128MiB"]
        );
        let filter = Regex::new(option(&command, "--filter")).unwrap();
        selected.extend((0..analysis.data.cases.len()).filter(|&case| {
            option(&command, "--arch")
                .split(',')
                .any(|arch| arch == analysis.data.platform_of(case).arch)
                && filter.is_match(&analysis.data.cases[case].case)
        }));
    }
    selected.sort_unstable();
    let failing: Vec<usize> =
        analysis.verdicts.iter().filter(|row| row.fails_run).map(|row| row.case).collect();
    assert_eq!((selected.len(), selected), (45, failing));
}

#[test]
fn architectures_are_compared_by_throughput_share_and_peers() {
    let data = page_data(&written(&showcase::run())[0]);
    let rows = data["rows"].as_array().unwrap();
    let unusual: Vec<&Value> = rows.iter().filter(|row| !row["unusual"].is_null()).collect();
    assert_eq!(unusual.len(), 1);
    assert_eq!(
        data["cases"][unusual[0]["case"].as_u64().unwrap() as usize][0],
        "warp_scan/cfg: { bs: 256 }, key_type: f64, ws: 64"
    );
    assert_eq!(unusual[0]["platform"], 2);
    assert!((unusual[0]["unusual"].as_f64().unwrap() - 3.0).abs() < 0.05);

    // The first case moves twice the bytes that it counts, at 30% of a copy's 4 TB/s.
    let speed = |at: usize| rows[0]["speed"][at].as_f64().unwrap();
    assert!((speed(1) / 0.6e12 - 1.0).abs() < 0.01 && (speed(3) - 0.3).abs() < 0.003);
    assert_eq!(data["summaries"].as_array().unwrap().len(), 5 * (1 + 8));
}

#[test]
fn a_name_that_holds_markup_stays_text() {
    let [html, summary, junit] = written(&hostile());
    assert!(!html.contains("<img") && !html.contains("<i>"));
    assert_eq!(html.matches("</script>").count(), 2);
    assert_eq!(page_data(&html)["cases"][0][0], HOSTILE);

    let mut in_code = false;
    for event in Parser::new_ext(&summary, Options::all()) {
        match &event {
            Event::Html(html) | Event::InlineHtml(html) => {
                assert!(html.contains("details>"), "{html}")
            }
            Event::Start(tag) => {
                assert!(!matches!(
                    tag,
                    Tag::Link { .. } | Tag::Image { .. } | Tag::Emphasis | Tag::Table(_)
                ));
                in_code = matches!(tag, Tag::CodeBlock(_));
            }
            Event::Text(text) => assert!(in_code || !text.contains(['@', '#', '<']), "{text}"),
            _ => {}
        }
    }
    assert!(Regex::new(option(&commands(&summary)[0], "--filter")).unwrap().is_match(HOSTILE));

    let mut reader = quick_xml::Reader::from_str(&junit);
    let elements = std::iter::from_fn(|| {
        Some(reader.read_event().unwrap()).filter(|event| *event != Xml::Eof)
    });
    assert_eq!(elements.filter(|event| matches!(event, Xml::Start(_) | Xml::Empty(_))).count(), 7);
    assert!(!junit.contains('\u{1b}'));
}

#[test]
fn the_summary_fits_a_comment_however_much_regressed() {
    let ids = (0..300).map(|n| format!("{n}{}/case", "`é".repeat(400))).collect();
    let analysis =
        Analysis::of(SyntheticRun::new(1).case_ids(ids).samples(1).change(|_, _| 0.5).build());
    assert_eq!(analysis.count(Verdict::Regressed), 300);
    let summary = report::summary(&analysis);
    assert!(summary.len() < 65_536 && summary.contains("and 290 more"));
}

#[test]
fn reports_are_the_same_once_samples_are_pruned() {
    let (analysis, dir) = (showcase::run(), tempfile::tempdir().unwrap());
    analysis.write_parquet(dir.path()).unwrap();
    fs::remove_file(dir.path().join("samples.parquet")).unwrap();
    assert!(written(&Analysis::read_parquet(dir.path()).unwrap()) == written(&analysis));
}
