//! `junit.xml`: a test suite for each platform, and one for the run's problems.

use std::io;

use quick_xml::{
    Writer,
    events::{BytesDecl, BytesText, Event},
};

use super::{
    headline::problem_title,
    reproduce,
    view::{Row, View},
};
use crate::{
    Verdict,
    model::ProblemKind,
    text::one_line,
    words::{self, printable},
};

struct Test {
    class: String,
    name: String,
    seconds: f64,
    /// `failure`, `error` or `skipped`, unless it passed.
    outcome: Option<&'static str>,
    message: String,
    body: String,
}

pub fn render(view: &View) -> String {
    let mut suites: Vec<(&str, Vec<Test>)> =
        view.platforms.iter().map(|label| (label.as_str(), Vec::new())).collect();
    for (index, row) in view.rows.iter().enumerate() {
        suites[row.case.platform].1.push(case(view, index, row));
    }
    suites.push(("run", problems(view)));
    suites.retain(|(_, tests)| !tests.is_empty());

    let mut writer = Writer::new_with_indent(Vec::new(), b' ', 2);
    write(&mut writer, &view.info.suite, &suites).expect("memory can be written to");
    String::from_utf8(writer.into_inner()).expect("only text was written") + "\n"
}

fn case(view: &View, index: usize, row: &Row) -> Test {
    let verdict = row.verdict;
    let outcome = match verdict.verdict {
        _ if verdict.fails_run() => Some("failure"),
        Verdict::Inconclusive | Verdict::Unsupported | Verdict::Removed | Verdict::Broken => {
            Some("skipped")
        }
        _ => None,
    };
    let command = verdict.fails_run().then(|| reproduce::command(view, &[index])).flatten();
    let message = format!("{}: {}", verdict.verdict.name(), verdict.reason);
    Test {
        // Some readers merge the suites, so the class tells the platforms apart too.
        class: format!("{}.{}", view.platforms[row.case.platform], words::family(row.id())),
        name: row.id().to_owned(),
        seconds: verdict.head_ns.unwrap_or(0.0) / 1e9,
        outcome,
        body: command.map(|command| format!("{message}\n{command}")).unwrap_or_default(),
        message,
    }
}

fn problems(view: &View) -> Vec<Test> {
    let test = |name: String, outcome, message: &str, body: &str| Test {
        class: "run".to_owned(),
        name,
        seconds: 0.0,
        outcome: Some(outcome),
        message: message.to_owned(),
        body: body.to_owned(),
    };
    let each = view.info.problems.iter().map(|problem| {
        let outcome =
            if problem.kind == ProblemKind::HeadDoesNotBuild { "failure" } else { "error" };
        test(problem_title(problem), outcome, &problem.message, &problem.log)
    });
    let mut tests: Vec<Test> = each.collect();
    if tests.is_empty()
        && view.rows.iter().all(|row| {
            row.verdict.head_ns.or(row.verdict.base_ns).is_none() && !row.verdict.fails_run()
        })
    {
        tests.push(test("Nothing measured".to_owned(), "error", "no case could be measured", ""));
    }
    tests
}

fn write(writer: &mut Writer<Vec<u8>>, name: &str, suites: &[(&str, Vec<Test>)]) -> io::Result<()> {
    writer.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    let all = totals(name, suites.iter().flat_map(|(_, tests)| tests));
    writer.create_element("testsuites").with_attributes(pairs(&all)).write_inner_content(
        |writer| {
            for (name, tests) in suites {
                let totals = totals(name, tests.iter());
                let suite = writer.create_element("testsuite").with_attributes(pairs(&totals));
                suite.write_inner_content(|writer| {
                    tests.iter().try_for_each(|test| write_test(writer, test))
                })?;
            }
            Ok(())
        },
    )?;
    Ok(())
}

fn write_test(writer: &mut Writer<Vec<u8>>, test: &Test) -> io::Result<()> {
    let attributes = [
        ("classname", attribute(&test.class)),
        ("name", attribute(&test.name)),
        ("time", format!("{:.9}", test.seconds)),
    ];
    let element = writer.create_element("testcase").with_attributes(pairs(&attributes));
    let Some(outcome) = test.outcome else { return element.write_empty().map(drop) };
    element.write_inner_content(|writer| {
        let element = writer
            .create_element(outcome)
            .with_attribute(("message", attribute(&test.message).as_str()));
        match printable(&test.body).as_str() {
            "" => element.write_empty().map(drop),
            body => element.write_text_content(BytesText::new(body)).map(drop),
        }
    })?;
    Ok(())
}

fn totals<'a>(
    name: &str,
    tests: impl Iterator<Item = &'a Test> + Clone,
) -> [(&'static str, String); 5] {
    let with =
        |outcome| tests.clone().filter(|test| test.outcome == Some(outcome)).count().to_string();
    [
        ("name", attribute(name)),
        ("tests", tests.clone().count().to_string()),
        ("failures", with("failure")),
        ("errors", with("error")),
        ("skipped", with("skipped")),
    ]
}

fn attribute(text: &str) -> String {
    one_line(&printable(text))
}

fn pairs<'a>(attributes: &'a [(&'static str, String)]) -> impl Iterator<Item = (&'a str, &'a str)> {
    attributes.iter().map(|(name, value)| (*name, value.as_str()))
}
