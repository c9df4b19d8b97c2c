//! `junit.xml`: a test suite for each platform, and one for the run's problems.

use std::io;

use primfleet_model::{
    ExitStatus,
    format::{family, one_line, printable, tail},
};
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestRerun, TestSuite};

use super::{
    reproduce,
    view::{Row, View},
};
use crate::Verdict;

const LOG_CHARS: usize = 4000;

pub fn write(view: &View, to: impl io::Write) -> io::Result<()> {
    let mut suites: Vec<TestSuite> =
        view.platforms.iter().map(|label| TestSuite::new(attribute(label))).collect();
    for (index, row) in view.rows.iter().enumerate() {
        suites[row.case.platform].add_test_case(case(view, index, row));
    }
    let mut run = TestSuite::new("run");
    run.add_test_cases(problems(view));
    suites.push(run);
    suites.retain(|suite| suite.tests > 0);

    let mut report = Report::new(attribute(&view.info.suite));
    report.add_test_suites(suites);
    report.serialize(to).map_err(io::Error::other)
}

fn case(view: &View, index: usize, row: &Row) -> TestCase {
    let verdict = row.verdict;
    let message = attribute(&format!("{}: {}", verdict.verdict, verdict.reason));
    let log = row.log.map(|log| printable(tail(log, LOG_CHARS)));
    let has_no_answer = matches!(
        verdict.verdict,
        Verdict::Inconclusive | Verdict::Unsupported | Verdict::Removed | Verdict::Broken
    );
    let mut status = TestCaseStatus::success();
    if verdict.fails_run {
        status = TestCaseStatus::non_success(NonSuccessKind::Failure);
        if let Some(command) = reproduce::command(view, &[index]) {
            status.set_description(printable(&format!("{message}\n{command}")));
        }
    } else if has_no_answer || verdict.is_worse() {
        status = TestCaseStatus::skipped();
    } else if verdict.is_flaky() {
        let mut rerun = TestRerun::new(NonSuccessKind::Failure);
        rerun.set_message(&*message);
        status.add_rerun(rerun);
    }
    status.set_message(&*message);

    // Some readers merge the suites, so the class tells the platforms apart too.
    let class = format!("{}.{}", view.platforms[row.case.platform], family(row.id()));
    let mut test = test(&class, row.id(), status, verdict.head_ns.unwrap_or(0.0));
    // Readers that do not know `flakyFailure` still show a test's output.
    if verdict.is_flaky() {
        test.set_system_out(message);
    }
    if let Some(log) = log {
        test.set_system_err(log);
    }
    test
}

fn problems(view: &View) -> Vec<TestCase> {
    let failed = |name: &str, kind, message: &str, log: &str| {
        let mut status = TestCaseStatus::non_success(kind);
        status.set_message(attribute(message));
        if !log.is_empty() {
            status.set_description(printable(log));
        }
        test("run", name, status, 0.0)
    };
    let problems = &view.info.problems;
    if problems.is_empty() && view.analysis.exit_status() == ExitStatus::Incomplete {
        let message = "no case could be measured at head";
        return vec![failed("Nothing measured", NonSuccessKind::Error, message, "")];
    }
    let each = problems.iter().map(|problem| {
        let kind = match problem.exit_status(problems) {
            ExitStatus::Failed => NonSuccessKind::Failure,
            _ => NonSuccessKind::Error,
        };
        failed(&problem.title(), kind, &problem.message, &problem.log)
    });
    each.collect()
}

fn test(class: &str, name: &str, status: TestCaseStatus, time_ns: f64) -> TestCase {
    let mut test = TestCase::new(attribute(name), status);
    test.set_classname(attribute(class));
    // `set_time` would round a kernel's microseconds to 0.000.
    test.extra.insert("time".into(), format!("{:.9}", time_ns / 1e9).into());
    test
}

fn attribute(text: &str) -> String {
    one_line(&printable(text))
}
