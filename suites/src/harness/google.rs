//! Google Benchmark.

use std::collections::HashSet;

use primfleet_proto::{CaseResult, ListedCase, Status};

use super::{
    Files, HarnessError, Probe, Progress, Request, Selection, Tool, argument,
    flags::{self, Syntax},
    google_listing,
    pattern::{self, Dialect},
    selector, written,
};
use crate::results::{
    Namesakes, case_id,
    google::{self, Names},
    google_name,
    json::Document,
};

/// Three short repetitions in place of one of 0.5 s.
const REPETITIONS: &str = "3";
/// Releases before 1.8 refuse a unit here, and later ones warn without it. A case of a later
/// release has [`MIN_TIME_WITH_UNIT`] as the second element of its selector.
const MIN_TIME: &str = "--benchmark_min_time=0.05";
const MIN_TIME_WITH_UNIT: &str = "--benchmark_min_time=0.05s";
/// The outputs of the two probes.
const HELP: &str = "help";
const EMPTY_LISTING: &str = "empty-listing";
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

    fn probes(&self, files: &Files, args: &[String]) -> Vec<Probe> {
        let args = flags::without(args, Syntax::Joined, &OURS);
        let mut args = flags::without(&args, Syntax::Joined, &["--benchmark_filter"]);
        args.extend(["--benchmark_list_tests=true".into(), "--benchmark_filter=^$".into()]);
        let help = [args.clone(), vec!["--help".into()]].concat();
        vec![
            Probe { args, output: files.scratch.join(EMPTY_LISTING) },
            Probe { args: help, output: files.scratch.join(HELP) },
        ]
    }

    fn listed(&self, files: &Files) -> Result<Vec<ListedCase>, HarnessError> {
        let stdout = written(&files.stdout())?;
        let names = google_listing::names(&stdout, &written(&files.scratch.join(EMPTY_LISTING))?);
        let takes_unit = written(&files.scratch.join(HELP))?.contains("`<float>s`");
        let mut namesakes = Namesakes::default();
        let mut cases = Vec::new();
        for (&name, case_name) in names.iter().zip(google_name::case_names(&names)) {
            let mut selector = vec![name.to_owned()];
            if takes_unit {
                selector.push(MIN_TIME_WITH_UNIT.into());
            }
            cases.push(ListedCase {
                case: case_id(files.binary_name(), &namesakes.distinct(&case_name)),
                parameters: google_name::parameters(&case_name),
                selector,
                ..ListedCase::default()
            });
        }
        Ok(cases)
    }

    fn run(&self, request: Request) -> Result<Selection, HarnessError> {
        let Request { files, args, mut cases, .. } = request;
        let args = flags::without(args, Syntax::Joined, &OURS);
        let mut args = flags::without(&args, Syntax::Joined, &["--benchmark_filter"]);
        if !flags::has(&args, "--benchmark_min_time") {
            args.push(cases[0].selector.get(1).map_or(MIN_TIME, String::as_str).into());
        }
        if !flags::has(&args, "--benchmark_repetitions") {
            args.push(format!("--benchmark_repetitions={REPETITIONS}"));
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
        let file = google::read(&document, Names::AsWritten)?;
        let results = selector::results(file.rows, cases, false);
        let mut progress = Progress { results, damage: file.damage };

        // A log line that the listing could not tell from a name is passed over by the filter. If
        // it is the only case chosen, the file stays empty.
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
