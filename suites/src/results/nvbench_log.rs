//! NVBench's Markdown log. It is flushed line by line, so it outlives a process that dies.
//!
//! ```text
//! Run:  [1/8] copy [Device=0 T=I32]
//! Pass: Cold: 0.412345ms GPU, 0.420001ms CPU, 0.50s total GPU, 0.61s total wall, 1216x
//! Info: Wrote 'results.json-bin/0.bin' in  0.101ms
//! ```

use std::path::Path;

use primfleet_proto::CaseResult;

use super::{ResultFile, Row, measured, nvbench};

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
        // The cold measurement comes before the batch.
        ("Pass", measurement) if result.samples_ns.is_empty() => {
            let (mean_ms, _) = measurement.split_once(": ")?.1.split_once("ms ")?;
            result.samples_ns = vec![mean_ms.parse::<f64>().ok()? * 1e6];
        }
        ("Info", remark) => {
            let (path, _) = remark.strip_prefix("Wrote '")?.rsplit_once('\'')?;
            if !path.contains("-freqs-bin") {
                result.samples_ns = nvbench::samples_ns(folder, path)?;
            }
        }
        _ => {}
    }
    Some(())
}
