//! NVBench's Markdown log. It is flushed line by line, so it outlives a process that dies.
//!
//! ```text
//! Run:  [1/8] copy [Device=0 T=I32]
//! Pass: Cold: 0.412345ms GPU, 0.420001ms CPU, 0.50s total GPU, 0.61s total wall, 1216x
//! Info: Wrote 'results.json-bin/0.bin' in  0.101ms
//! ```

use std::path::Path;

use primfleet_proto::{CaseResult, Status};

use super::{ResultFile, Row, measured, nvbench, positive};

/// The states that have ended. One has when the next begins, or the log's code block closes.
pub fn read(log: &str, folder: &Path) -> ResultFile {
    let mut file = ResultFile::default();
    let mut running: Option<Row> = None;
    for line in log.lines() {
        let begun = line.strip_prefix("Run:").and_then(state_name);
        if begun.is_some() || line == "```" {
            file.rows.extend(running.take());
            running =
                begun.map(|name| Row { name, result: measured(Vec::new()), ..Row::default() });
        } else if let Some(row) = &mut running {
            note(&mut row.result, line, folder);
        }
    }
    file.finish("")
}

fn state_name(description: &str) -> Option<String> {
    let description = description.trim().strip_suffix(']')?;
    let counted = description.strip_prefix('[').and_then(|rest| rest.split_once("] "));
    let description = counted.map_or(description, |(_, rest)| rest);
    let at = description.find(" [Device=").or_else(|| description.find(" ["))?;
    Some(nvbench::name(&description[..at], &description[at + 2..]))
}

fn note(result: &mut CaseResult, line: &str, folder: &Path) -> Option<()> {
    match line.split_once(": ")? {
        ("Skip" | "Fail", reason) => *result = nvbench::skipped(reason),
        ("Warn", warning)
            if warning.starts_with("GPU throttled") && result.samples_ns.is_empty() =>
        {
            // It stands unless the cold measurement goes on to give a time.
            *result = nvbench::without_cold_samples();
        }
        ("Pass", measurement) => {
            let (kind, figures) = measurement.split_once(": ")?;
            let mean_ms = figures.split_once("ms ")?.0.parse().ok().and_then(positive);
            let is_first = result.status() == Status::Ok && result.samples_ns.is_empty();
            match mean_ms {
                Some(ms) if kind == "Cold" || is_first => *result = measured(vec![ms * 1e6]),
                None if kind == "Cold" => *result = nvbench::without_cold_samples(),
                _ => {}
            }
        }
        ("Info", remark) if result.status() == Status::Ok => {
            let (path, _) = remark.strip_prefix("Wrote '")?.rsplit_once('\'')?;
            if !path.contains("-freqs-bin") {
                result.samples_ns = nvbench::samples_ns(folder, path)?;
            }
        }
        _ => {}
    }
    Some(())
}
