//! Printing for people and for programs.

use std::io::{self, Write};

use anyhow::Result;
use comfy_table::{Table, presets};
use serde::Serialize;

use super::Global;

/// Prints `value` as JSON under `--json`, and otherwise `text`.
pub fn show(global: &Global, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
    let text =
        if global.json { serde_json::to_string(value)? } else { printable(text().trim_end()) };
    match writeln!(io::stdout(), "{text}") {
        // The reader, such as `head`, has all that it wants, and the exit status must still be true.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

/// Commit subjects and logs are other people's text, and must not steer the terminal.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "")
}

pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().for_each(|column| {
        column.set_padding((0, 2));
    });
    table.trim_fmt()
}
