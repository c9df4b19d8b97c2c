//! primbench, from schema 2 on: schema 1 has neither `--dry` nor `--filter`.

use primfleet_proto::{CaseResult, ListedCase, Status};

use super::{
    Files, HarnessError, Progress, Request, Selection, Tool, argument,
    flags::{self, Syntax},
    pattern::{self, Dialect},
    written,
};
use crate::results::{json::Document, primbench};

/// In place of primbench's 1 s and 10 s: more rounds settle what a longer process cannot.
const MIN_SECS: f64 = 0.1;
const NOISE_TIMEOUT_SECS: f64 = 0.5;
/// primbench's own default. Some binaries raise it to 100 ms, and a case takes ten batches or more.
const BATCH_MS: f64 = 10.0;
/// A gate that is always open. primbench exits when it cannot reach its own, of 50 to 60 °C.
const CELSIUS: [(&str, u16); 2] = [("--min-gpu-temp", 0), ("--max-gpu-temp", 200)];
/// Raw batches hold the time of every call: megabytes for one case of a short kernel.
const CASES_PER_PROCESS: usize = 64;
const OURS: [&str; 6] =
    ["--json-out", "--csv-out", "--dry", "--help", "--output-batches", "--spaces-per-indent"];

pub struct Primbench;

impl Tool for Primbench {
    fn list(&self, files: &Files, args: &[String], _: bool) -> Result<Vec<String>, HarnessError> {
        let mut args = flags::without(args, Syntax::Words, &OURS);
        args.extend(limits(&args));
        args.extend(["--dry".into(), "--json-out".into(), argument(&files.results())]);
        Ok(args)
    }

    fn listed(&self, files: &Files) -> Result<Vec<ListedCase>, HarnessError> {
        let document = Document::parse(&written(&files.results())?)?;
        document.check_whole()?;
        Ok(primbench::listing(&document)?)
    }

    fn run(&self, request: Request) -> Result<Selection, HarnessError> {
        let Request { files, args, mut cases, inputs } = request;
        cases.truncate(CASES_PER_PROCESS);
        let mut args = flags::without(args, Syntax::Words, &OURS);
        args.extend(limits(&args));
        for (flag, value) in [
            ("--size", inputs.size.map(|size| size.to_string())),
            ("--seed", inputs.seed.map(|seed| seed.to_string())),
            ("--filter", Some(pattern::exact(&mut cases, Dialect::EcmaScript))),
            ("--json-out", Some(argument(&files.results()))),
            ("--spaces-per-indent", Some("0".into())),
        ] {
            if let Some(value) = value {
                args = flags::without(&args, Syntax::Words, &[flag]);
                args.extend([flag.to_owned(), value]);
            }
        }
        args.push("--output-batches".into());
        Ok(Selection { args, cases })
    }

    fn progress(&self, files: &Files, cases: &[ListedCase]) -> Result<Progress, HarnessError> {
        let text = written(&files.results())?;
        let document = Document::parse(&text)?;
        let mut progress = Progress::from(primbench::read(&document)?);
        // primbench has no record of a skip: a case that returns without running leaves no row.
        // Cases run in order, so that is known once a later one has a row, or the file is whole.
        let has_row = |case: &ListedCase| progress.results.iter().any(|it| it.case == case.case);
        let passed = match document.check_whole() {
            Ok(()) => cases.len(),
            Err(_) => cases.iter().rposition(has_row).unwrap_or(0),
        };
        let skipped = cases[..passed].iter().filter(|case| !has_row(case)).map(|case| CaseResult {
            case: case.case.clone(),
            status: Status::Unsupported.into(),
            message: "the case returned without running".into(),
            ..CaseResult::default()
        });
        let skipped: Vec<CaseResult> = skipped.collect();
        progress.results.extend(skipped);
        Ok(progress)
    }
}

/// The limits that the suite leaves open. primbench refuses a floor above its timeout.
fn limits(args: &[String]) -> Vec<String> {
    let floor = flags::number(args, "--min-secs").unwrap_or(0.0);
    let timeout = flags::number(args, "--noise-timeout-secs").unwrap_or(f64::INFINITY);
    let times = [
        ("--min-secs", MIN_SECS.min(timeout)),
        ("--noise-timeout-secs", NOISE_TIMEOUT_SECS.max(floor)),
        ("--min-gpu-ms-per-batch", BATCH_MS),
    ];
    let limits = times.into_iter().chain(CELSIUS.map(|(flag, value)| (flag, f64::from(value))));
    limits
        .filter(|(flag, _)| !flags::has(args, flag))
        .flat_map(|(flag, value)| [flag.to_owned(), value.to_string()])
        .collect()
}
