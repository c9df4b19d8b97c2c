//! A native runner's JSON lines.

use std::collections::HashMap;

use primfleet_proto::{CaseDescription, CaseResult, ListedCase, Status, runner::PROTOCOL};

use super::{FormatError, ResultFile, Row, primbench};
use crate::text::is_remark;

/// Whether a file's first line is, or begins like, a runner's.
pub fn is_result(line: &str) -> bool {
    is_object(line)
        && serde_json::from_str::<CaseResult>(line).map_or_else(
            |_| line.contains("\"case\"") && line.contains("\"status\""),
            |result| !result.case.is_empty(),
        )
}

fn is_object(line: &str) -> bool {
    line.trim_start().starts_with('{')
}

/// The lines that hold an object, numbered from 1. A driver may print others among them.
fn objects(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.split_inclusive('\n')).filter(|(_, line)| is_object(line))
}

fn at_line(number: usize, error: &serde_json::Error) -> String {
    let cause = error.to_string();
    let cause = cause.rsplit_once(" at line ").map_or(cause.as_str(), |(cause, _)| cause);
    format!("line {number}, column {}: {cause}", error.column())
}

pub fn listing(text: &str) -> Result<Vec<ListedCase>, FormatError> {
    let cases = objects(text).map(|(number, line)| match serde_json::from_str(line) {
        Ok(ListedCase { case, .. }) if case.is_empty() || case.contains(['\n', '\r']) => {
            Err(FormatError(format!("line {number} has no `case` of one line")))
        }
        Ok(listed) => Ok(listed),
        Err(error) => Err(FormatError(at_line(number, &error))),
    });
    cases.collect()
}

pub fn descriptions(text: &str) -> Result<Vec<CaseDescription>, FormatError> {
    const MOST_KERNELS: usize = 1000;
    let each = objects(text).map(|(number, line)| match serde_json::from_str(line) {
        Ok(CaseDescription { kernels, .. }) if kernels.len() > MOST_KERNELS => {
            Err(FormatError(format!("line {number} has more than {MOST_KERNELS} kernels")))
        }
        Ok(CaseDescription { kernels, .. }) if kernels.iter().any(|it| it.digest.is_empty()) => {
            Err(FormatError(format!("line {number} has a kernel without a `digest`")))
        }
        Ok(description) => Ok(description),
        Err(error) => Err(FormatError(at_line(number, &error))),
    });
    each.collect()
}

/// A stored file, in which lines that share an id are different cases.
pub fn read(text: &str) -> ResultFile {
    rows(text).finish("")
}

/// The output of a process that was asked for each case once. Of the lines that share an id the
/// worst stands, so that no failure is lost.
pub fn read_live(text: &str) -> ResultFile {
    let severity = |row: &Row| match row.result.status() {
        Status::Wrong => 2,
        status if status.is_broken() => 1,
        _ => 0,
    };
    let mut file = rows(text);
    let mut places = HashMap::new();
    for row in std::mem::take(&mut file.rows) {
        let place = *places.entry(row.name.clone()).or_insert(file.rows.len());
        match file.rows.get_mut(place) {
            None => file.rows.push(row),
            Some(earlier) if severity(&row) > severity(earlier) => *earlier = row,
            Some(_) => {}
        }
    }
    file.finish("")
}

fn rows(text: &str) -> ResultFile {
    let mut file = ResultFile::default();
    for (number, line) in objects(text) {
        let fault = match serde_json::from_str::<CaseResult>(line) {
            Ok(result) if result.protocol > PROTOCOL => format!(
                "line {number} is in runner protocol {}, and this release reads up to {PROTOCOL}",
                result.protocol
            ),
            Ok(result) if result.case.is_empty() || result.status() == Status::Unspecified => {
                format!("line {number} lacks `case` or `status`")
            }
            Ok(result) => {
                let name = result.case.clone();
                let parameters = primbench::parameters(name.split_once('/').unwrap_or_default().1);
                file.rows.push(Row { name, parameters, result, ..Row::default() });
                continue;
            }
            Err(error) if error.is_eof() && !line.ends_with('\n') => {
                file.warnings.push(format!("cut off in line {number}: only whole rows were read"));
                continue;
            }
            Err(error) => at_line(number, &error),
        };
        file.damage.get_or_insert(fault);
    }
    let others = text.lines().filter(|line| !is_remark(line) && !is_object(line));
    let others: Vec<_> = others.map(|line| line.chars().take(80).collect()).collect();
    file.warn("lines that are not JSON objects were left out", &others);
    file
}
