//! Finding, in the output of a process that failed, the lines that say why.

use std::sync::LazyLock;

use regex::Regex;

const CAUSE_CHARS: usize = 300;

/// Google Benchmark 1.8 prints this with no line end, so an error can follow on the same line.
static MIN_TIME_WARNING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(-- LOG\(0\): )?Value passed to --benchmark_min_time should have a suffix\..*?seconds\.",
    )
});
/// A case that did not fail: a native runner's line or tally, NVBench's log or table, or Google
/// Benchmark's console.
static PASSED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"^\{.*"status": ?"(ok|unsupported)"|^\d+ ok, |^\||^(Run|Pass|Skip): |\d (ns|us|ms|s) +[\d.]+ (ns|us|ms|s)\b|\d % +[\d.]+ %|SKIPPED: '"#,
    )
});
/// Any other line of results.
static FAILED: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\{|ERROR OCCURRED: '"));
static WARNING: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)\bwarn(ing)?\b"));
static ERROR: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)error|\bfail|fatal|\bfault|assert|panic|exception|abort|illegal|invalid|cannot|can't|out of memory|not found|no such|what\(\)|terminate called",
    )
});
/// Log lines that a process prints when all is well.
static ROUTINE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)^\W*note:|\b(info|debug)[:\]]|(?-i:\b(INFO|DEBUG)\b)"));
/// What a harness prints around its results: its description of the host, headings and rules.
static BANNER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^\d{4}-\d\d-\d\d[T ][\d:+-]+$|^(Running |Run on \(|CPU Caches:|L\d \w+ \d|Load Average:|\*{3}WARNING\*{3})|^Benchmark +Time +CPU|^Status +Noise|^#+ |^\* [\w ]+: |^\W*$",
    )
});

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// The likeliest cause of a death, from the ends of the two streams: the last error on standard
/// error, else the last on standard output since the last result, else the last thing out of the
/// ordinary on standard error, and then on standard output. It is never a warning or a result.
pub fn cause_of_death(stdout: &str, stderr: &str) -> Option<String> {
    let [stdout, stderr] = [stdout, stderr].map(|text| MIN_TIME_WARNING.replace_all(text, ""));
    let (stdout, stderr) = (since_last_result(&stdout), since_last_result(&stderr));
    let line = last_error(&stderr)
        .or_else(|| last_error(&stdout))
        .or_else(|| stderr.last().map(|line| line.to_string()))
        // This may be an error without a keyword, or only the program's own log.
        .or_else(|| stdout.last().map(|line| format!("its last output was: {line}")))?;
    Some(line.chars().take(CAUSE_CHARS).collect())
}

/// A failed process's log without the harness's banner and the cases that passed. Other cases'
/// failures are left out too, if a line can be seen to be that of `case`.
pub fn log_excerpt(log: &str, case: &str) -> String {
    let log = MIN_TIME_WARNING.replace_all(log, "");
    let mut lines: Vec<&str> = log.lines().collect();
    lines.retain(|line| !PASSED.is_match(line.trim()) && !BANNER.is_match(line.trim()));
    let name = case.split_once('/').map_or(case, |(_, name)| name);
    let is_own = |line: &str| {
        line.contains(&format!("\"{case}\""))
            || line.strip_prefix(name).is_some_and(|rest| rest.starts_with([' ', '/']))
    };
    if lines.iter().any(|line| FAILED.is_match(line) && is_own(line)) {
        lines.retain(|line| !FAILED.is_match(line) || is_own(line));
    }
    lines.dedup();
    lines.join("\n")
}

/// The lines that can belong to the case that was running, less warnings and routine.
fn since_last_result(text: &str) -> Vec<&str> {
    let is_result = |line: &str| PASSED.is_match(line) || FAILED.is_match(line);
    let is_ordinary = |line: &str| [&WARNING, &ROUTINE, &BANNER].iter().any(|it| it.is_match(line));
    let lines = text.lines().map(str::trim).rev().take_while(|line| !is_result(line));
    let mut lines: Vec<_> = lines.filter(|line| !is_ordinary(line)).collect();
    lines.reverse();
    lines
}

/// A line that ends in a colon, as a Rust panic's does, is joined with the next.
fn last_error(lines: &[&str]) -> Option<String> {
    let at = lines.iter().rposition(|line| ERROR.is_match(line))?;
    match lines.get(at + 1) {
        Some(next) if lines[at].ends_with(':') => Some(format!("{} {next}", lines[at])),
        _ => Some(lines[at].to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOST: &str = "2026-01-21T01:50:29-05:00\nRunning ./error_bench\nRun on (4 X 3300 MHz CPU s)\n\
        CPU Caches:\n  L1 Data 32 KiB (x2)\nLoad Average: 1.45, 1.06, 0.86\n\
        ***WARNING*** Library was built as DEBUG. Timings may be affected.\n\
        -- LOG(0): Value passed to --benchmark_min_time should have a suffix. Eg., `30s` for 30-seconds.";
    const RESULTS: &str = "error: an earlier case's\nBM_a ERROR OCCURRED: 'too big'\n\
        BM_error_diffusion/8     12.5 ns     12.5 ns     1000\n";

    #[test]
    fn neither_a_warning_nor_a_result_is_a_cause() {
        assert_eq!(cause_of_death(RESULTS, HOST), None);
        let failed = r#"{"case":"a","status":"failed","message":"error"}"#;
        assert_eq!(cause_of_death(failed, "Warning: cannot set the clock"), None);
    }

    #[test]
    fn an_error_on_standard_output_needs_no_keyword() {
        for error in ["CUDA driver version is insufficient", "no ROCm-capable device is detected"] {
            let cause = cause_of_death(&format!("{RESULTS}{error}\n"), HOST).unwrap();
            assert_eq!(cause, format!("its last output was: {error}"));
        }
        let headings = "# Devices\n* SM Version: 900\n-----\nBenchmark   Time   CPU   Iterations\n";
        assert_eq!(cause_of_death(headings, HOST), None);
    }

    #[test]
    fn an_excerpt_keeps_what_bears_on_the_case() {
        let log = format!("{RESULTS}BM_ab ERROR OCCURRED: 'other'\n{HOST}out of memory\n");
        assert_eq!(
            log_excerpt(&log, "bench/BM_a"),
            "error: an earlier case's\nBM_a ERROR OCCURRED: 'too big'\nout of memory"
        );
        let [ok, wrong] = [r#"{"case":"f/a","status":"ok"}"#, r#"{"case":"f/b","status":"wrong"}"#];
        assert_eq!(log_excerpt(&format!("{wrong}\n{ok}\n"), "f/b"), wrong);
    }

    #[test]
    fn the_error_is_found_in_either_stream() {
        let hip = "HIP error: 700 line: 41";
        assert_eq!(cause_of_death(&format!("{RESULTS}{hip}\n"), HOST).unwrap(), hip);
        assert_eq!(cause_of_death(hip, "seed: 7").unwrap(), hip);
        assert_eq!(cause_of_death(RESULTS, &format!("{HOST}{hip}\n")).unwrap(), hip);
        assert_eq!(cause_of_death("", "free(): double free\n").unwrap(), "free(): double free");
        let panic = "thread 'main' panicked at a.rs:1:2:\nno room\nnote: run with a backtrace\n";
        assert_eq!(
            cause_of_death("", panic).unwrap(),
            "thread 'main' panicked at a.rs:1:2: no room"
        );
    }
}
