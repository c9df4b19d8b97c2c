//! Matching a process's rows with the cases that it was told to run.

use std::collections::HashMap;

use primfleet_proto::{CaseResult, ListedCase};

use crate::results::Row;

/// Gives each case the row that has its selector's name. A selector picks out all of its namesakes,
/// whose rows are numbered as their ids are, unless the tool `may_run_alone` each of them.
pub fn results(rows: Vec<Row>, cases: &[ListedCase], may_run_alone: bool) -> Vec<CaseResult> {
    let mut rows: HashMap<_, _> = rows.into_iter().map(|row| (row.name, row.result)).collect();
    let result_of = |listed: &ListedCase| {
        let name = &listed.selector[0];
        let number = listed.case.rsplit_once(" #").map(|(_, number)| number);
        let result = match number.filter(|number| number.parse::<u32>().is_ok()) {
            Some(number) if !listed.case.ends_with(name) => {
                let numbered = rows.remove(&format!("{name} #{number}"));
                if numbered.is_none() && may_run_alone { rows.remove(name) } else { numbered }
            }
            _ => rows.remove(name),
        };
        Some(CaseResult { case: listed.case.clone(), ..result? })
    };
    cases.iter().filter_map(result_of).collect()
}
