//! Google Benchmark.

use std::collections::HashSet;

use primfleet_proto::{CaseResult, ListedCase, Status};

use super::{
    Files, HarnessError, Progress, Request, Selection, Tool, argument,
    flags::{self, Syntax},
    pattern::{self, Dialect},
    written,
};
use crate::results::{Namesakes, case_id, google, json::Document};

/// Three short repetitions in place of one of 0.5 s. Releases before 1.8 refuse a unit here.
const DEFAULTS: [(&str, &str); 2] =
    [("--benchmark_min_time", "0.05"), ("--benchmark_repetitions", "3")];
/// Interleaving would hold every result back to the end. It is dropped rather than switched off
/// because old releases refuse flags that they do not know.
const OURS: [&str; 7] = [
    "--benchmark_list_tests",
    "--benchmark_out",
    "--benchmark_out_format",
    "--benchmark_format",
    "--benchmark_report_aggregates_only",
    "--benchmark_enable_random_interleaving",
    "--benchmark_dry_run",
];

pub struct Google;

impl Tool for Google {
    fn list(&self, _: &Files, args: &[String], _: bool) -> Result<Vec<String>, HarnessError> {
        let mut args = flags::without(args, Syntax::Joined, &OURS);
        args.push("--benchmark_list_tests=true".into());
        Ok(args)
    }

    fn listed(&self, files: &Files) -> Result<Vec<ListedCase>, HarnessError> {
        let mut namesakes = Namesakes::default();
        let stdout = written(&files.stdout())?;
        let cases = stdout.lines().filter(|name| !name.trim().is_empty()).map(|name| ListedCase {
            case: case_id(files.binary_name(), &namesakes.distinct(name)),
            parameters: google::parameters(name),
            selector: vec![name.to_owned()],
            ..ListedCase::default()
        });
        Ok(cases.collect())
    }

    fn run(&self, request: Request) -> Result<Selection, HarnessError> {
        let Request { files, args, mut cases, .. } = request;
        let args = flags::without(args, Syntax::Joined, &OURS);
        let mut args = flags::without(&args, Syntax::Joined, &["--benchmark_filter"]);
        for (flag, value) in DEFAULTS {
            if !flags::has(&args, flag) {
                args.push(format!("{flag}={value}"));
            }
        }
        args.extend([
            format!("--benchmark_filter={}", pattern::exact(&mut cases, Dialect::PosixExtended)),
            format!("--benchmark_out={}", argument(&files.results())),
            "--benchmark_out_format=json".into(),
        ]);
        Ok(Selection { args, cases })
    }

    fn progress(&self, files: &Files, cases: &[ListedCase]) -> Result<Progress, HarnessError> {
        let opened = files.results().exists();
        let text = written(&files.results())?;
        let document = Document::parse(&text)?;
        let mut file = google::read(&document)?;
        file.set_prefix(files.binary_name());
        let mut progress = Progress::from(file);

        // Whatever else a binary prints while listing, such as its device's name, looks like a
        // case. The filter then passes it over, or, if it is alone, leaves the file empty.
        if document.check_whole().is_ok() || (opened && text.is_empty() && cases.len() == 1) {
            let ran: HashSet<_> = progress.results.iter().map(|ran| ran.case.clone()).collect();
            let passed_over = cases.iter().filter(|listed| !ran.contains(&listed.case));
            progress.results.extend(passed_over.map(|listed| CaseResult {
                case: listed.case.clone(),
                status: Status::Unsupported.into(),
                message: "the binary printed this line while listing, but has no such case".into(),
                ..CaseResult::default()
            }));
        }
        Ok(progress)
    }
}
