//! NVBench. A case's selector is its own name, then the arguments that run it.

use std::collections::HashSet;

use primfleet_proto::ListedCase;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Files, HarnessError, Probe, Progress, Request, Selection, Tool, argument, flags, selector,
    written,
};
use crate::results::{FormatError, Namesakes, case_id, json::Document, nvbench, nvbench_log};

/// In place of 15 s for each measurement: more rounds settle what a longer process cannot.
const TIMEOUT_SECS: &str = "2";
/// Twenty cold samples and no batch measurement, in place of half a second or more of each. An
/// invocation counts once however many samples it has, so more would add little.
const BY_COUNT: [&str; 5] =
    ["--stopping-criterion", "sample-count", "--target-samples", "20", "--no-batch"];
/// The same for an NVBench that lacks those flags. There, `--min-time` bounds the batch too.
const BY_NOISE: [&str; 6] = ["--min-samples", "20", "--min-time", "0.00001", "--max-noise", "100"];
/// A suite that has one of these in its `args` has chosen how long to measure.
const STOPPING_FLAGS: [&str; 8] = [
    "--stopping-criterion",
    "--target-samples",
    "--min-samples",
    "--min-time",
    "--max-noise",
    "--max-angle",
    "--min-r2",
    "--batch-target-time",
];
/// The output of the probe.
const HELP: &str = "help";
/// Half of the least room that Linux gives the arguments and the environment together.
const COMMAND_BYTES: usize = 64 << 10;
/// A few axes can multiply to any number.
const STATES_PER_BINARY: usize = 100_000;
const OURS_WITH_VALUE: [&str; 8] =
    ["--json", "--jsonbin", "--csv", "--md", "--markdown", "-d", "--device", "--devices"];
const OURS: [&str; 7] = ["-l", "--list", "-q", "--quiet", "--color", "--profile", "--run-once"];

pub struct Nvbench;

#[derive(Deserialize)]
struct List {
    benchmarks: Vec<Benchmark>,
}

#[derive(Deserialize)]
struct Benchmark {
    name: String,
    axes: Option<Vec<Axis>>,
}

#[derive(Deserialize)]
struct Axis {
    name: String,
    #[serde(rename = "type")]
    kind: String,
    flags: String,
    values: Vec<AxisValue>,
}

#[derive(Deserialize)]
struct AxisValue {
    input_string: String,
    #[serde(default)]
    value: Value,
}

/// NVBench lists its declared axes whatever these say, and would add their states to every run.
pub fn check_args(args: &[String]) -> Result<(), HarnessError> {
    match ["-b", "--benchmark", "-a", "--axis"].iter().find(|flag| flags::has(args, flag)) {
        Some(flag) => Err(HarnessError::Unusable(format!(
            "`args` cannot hold `{flag}`, because primfleet selects NVBench's states itself: \
             choose cases with --filter"
        ))),
        None => Ok(()),
    }
}

impl Tool for Nvbench {
    fn list(&self, _: &Files, args: &[String], _: bool) -> Result<Vec<String>, HarnessError> {
        Ok([suite_args(args), vec!["--jsonlist-benches".into()]].concat())
    }

    fn probes(&self, files: &Files, args: &[String]) -> Vec<Probe> {
        if STOPPING_FLAGS.iter().any(|flag| flags::has(args, flag)) {
            return Vec::new();
        }
        let args = [suite_args(args), vec!["--help".into()]].concat();
        vec![Probe { args, output: files.scratch.join(HELP) }]
    }

    fn listed(&self, files: &Files) -> Result<Vec<ListedCase>, HarnessError> {
        let stopping = stopping_args(&written(&files.scratch.join(HELP))?);
        let stdout = written(&files.stdout())?;
        // The list is an object from one line's start to another's; a binary with no benchmarks
        // prints none.
        let object: Vec<_> = stdout.lines().skip_while(|line| !line.starts_with('{')).collect();
        let object = object.join("\n");
        let Some(list) = serde_json::Deserializer::from_str(&object).into_iter::<List>().next()
        else {
            return Ok(Vec::new());
        };
        let list = list.map_err(|error| FormatError::new(format!("its list is bad: {error}")))?;

        let total = list.benchmarks.iter().map(Benchmark::states).fold(0, usize::saturating_add);
        if total > STATES_PER_BINARY {
            let cause = format!("it has more states than the limit of {STATES_PER_BINARY}");
            return Err(HarnessError::Unusable(cause));
        }
        let mut namesakes = Namesakes::default();
        let mut cases = Vec::new();
        for (index, benchmark) in list.benchmarks.iter().enumerate() {
            for state in 0..benchmark.states() {
                let mut listed = benchmark.state(index, state);
                listed.case =
                    case_id(files.binary_name(), &namesakes.distinct(&listed.selector[0]));
                listed.selector.extend(stopping.iter().map(|&arg| arg.to_owned()));
                cases.push(listed);
            }
        }
        Ok(cases)
    }

    fn run(&self, request: Request) -> Result<Selection, HarnessError> {
        let Request { files, args, cases, .. } = request;
        // Options that precede the first `--benchmark` apply to every one.
        let mut args = suite_args(args);
        if !flags::has(&args, "--timeout") {
            args.extend(["--timeout".into(), TIMEOUT_SECS.into()]);
        }
        args.extend(["--jsonbin".into(), argument(&files.results())]);
        args.extend(["--md".into(), argument(&files.log())]);

        let (mut names, mut selections) = (HashSet::new(), HashSet::new());
        let mut taken = Vec::new();
        let mut bytes = 0;
        for listed in &cases {
            let (name, selection) = (&listed.selector[0], &listed.selector[1..]);
            bytes += selection.iter().map(|arg| arg.len() + 1 + size_of::<usize>()).sum::<usize>();
            if bytes > COMMAND_BYTES && !taken.is_empty() {
                break;
            }
            // Namesakes cannot be told apart in the output, so each waits for another process.
            if names.insert(name) {
                if selections.insert(selection) {
                    args.extend_from_slice(selection);
                }
                taken.push(listed.clone());
            }
        }
        Ok(Selection { args, cases: taken })
    }

    fn progress(&self, files: &Files, cases: &[ListedCase]) -> Result<Progress, HarnessError> {
        // The JSON is written at exit. Until then the log says what has been measured.
        let document = Document::parse(&written(&files.results())?)?;
        let file = match document.check_whole() {
            Ok(()) => nvbench::read(&document, &files.scratch)?,
            Err(_) => nvbench_log::read(&written(&files.log())?, &files.scratch),
        };
        Ok(Progress { results: selector::results(file.rows, cases, true), damage: None })
    }
}

/// The arguments that keep a measurement short, of those that a binary's `--help` offers. They apply
/// to the `--benchmark` before them.
fn stopping_args(help: &str) -> Vec<&'static str> {
    let offers = |flag: &str| help.contains(flag);
    if offers("--target-samples") && offers("--no-batch") {
        BY_COUNT.into()
    } else if offers("--stopping-criterion") && offers("--min-time") {
        // The benchmark's own code may have chosen a criterion that refuses these parameters.
        [&["--stopping-criterion", "stdrel"][..], &BY_NOISE].concat()
    } else if offers("--min-time") {
        BY_NOISE.into()
    } else {
        Vec::new()
    }
}

fn suite_args(args: &[String]) -> Vec<String> {
    let mut kept = Vec::new();
    let mut args = args.iter();
    while let Some(arg) = args.next() {
        if OURS_WITH_VALUE.contains(&arg.as_str()) {
            args.next();
        } else if !OURS.contains(&arg.as_str()) {
            kept.push(arg.clone());
        }
    }
    kept
}

impl Benchmark {
    fn states(&self) -> usize {
        self.axes.iter().flatten().map(|axis| axis.values.len()).fold(1, usize::saturating_mul)
    }

    /// The nth combination of axis values. The benchmark goes by its index, because names may
    /// repeat and NVBench reads one that begins with a digit as an index.
    fn state(&self, index: usize, nth: usize) -> ListedCase {
        let mut listed = ListedCase::default();
        let mut selection = vec!["--benchmark".to_owned(), index.to_string()];
        let mut settings = Vec::new();
        let mut stride = self.states();
        for axis in self.axes.iter().flatten() {
            stride /= axis.values.len();
            let value = &axis.values[nth / stride % axis.values.len()];
            let power = if axis.flags == "pow2" { "2^" } else { "" };
            let shown = format!("{power}{}", value.input_string);
            settings.push(format!("{}={shown}", axis.name));
            listed.parameters.insert(axis.name.clone(), shown);
            selection.extend(axis.pin(value).into_iter().flat_map(|pin| ["--axis".into(), pin]));
        }
        listed.selector = vec![nvbench::name(&self.name, &settings.join(" "))];
        listed.selector.extend(selection);
        listed
    }
}

impl Axis {
    /// The specification that leaves the axis one value. NVBench has no quoting, so some values
    /// have none; the whole axis then runs, and the other states' results are passed over.
    fn pin(&self, value: &AxisValue) -> Option<String> {
        let (name, text) = (&self.name, &value.input_string);
        let unspeakable = text.is_empty() || text.trim() != text || text.contains([',', '[', ']']);
        if unspeakable || name.contains(['[', ':', '=']) {
            return None;
        }
        match self.kind.as_str() {
            "int64" if self.flags == "pow2" => Some(format!("{name}[pow2]={text}")),
            // `input_string` keeps five digits.
            "float64" if value.value.is_number() => Some(format!("{name}={}", value.value)),
            // A colon is allowed only in a list, and a type that is listed twice runs once.
            "type" if text.contains(':') => Some(format!("{name}=[{text},{text}]")),
            _ if text.contains(':') => None,
            _ => Some(format!("{name}={text}")),
        }
    }
}
