//! A CSV table as people save it: with any common separator, and perhaps with titles above its header.

use csv::StringRecord;

/// How many lines of titles and remarks may stand above the header.
const TITLE_LINES: usize = 100;
const SEPARATORS: &[u8] = b",;\t|";

pub struct CsvTable<'a> {
    text: &'a str,
    /// The offset of the header.
    start: usize,
    pub separator: u8,
}

pub struct CsvRow<'a> {
    /// Counted from 1, over the whole file.
    pub line: usize,
    /// Without the spaces around them.
    pub cells: Vec<&'a str>,
    /// Whether the file ends in this row, with no line end. It may then have been cut off.
    pub is_unended: bool,
}

impl<'a> CsvTable<'a> {
    /// Tries each of the first lines with each separator, until `header` makes something of one.
    pub fn find<H>(
        text: &'a str,
        mut header: impl FnMut(&[&str]) -> Option<H>,
    ) -> Option<(CsvTable<'a>, H)> {
        let mut start = 0;
        // CR LF counts as two here.
        for line in text.split_inclusive(['\n', '\r']).take(2 * TITLE_LINES) {
            for &separator in SEPARATORS {
                let Some(Ok(record)) = reader(line, separator).into_records().next() else {
                    continue;
                };
                if let Some(found) = header(&cells(&record)) {
                    return Some((CsvTable { text, start, separator }, found));
                }
            }
            start += line.len();
        }
        None
    }

    /// The text above the header.
    pub fn titles(&self) -> &'a str {
        &self.text[..self.start]
    }

    /// Visits the rows below the header, until `visit` fails.
    pub fn for_each_row(
        &self,
        mut visit: impl FnMut(CsvRow) -> Result<(), String>,
    ) -> Result<(), String> {
        let text = self.text;
        let mut reader = reader(&text[self.start..], self.separator);
        let (mut record, mut is_header) = (StringRecord::new(), true);
        let (mut counted, mut line) = (0, 1);
        while reader.read_record(&mut record).map_err(|cause| cause.to_string())? {
            // A record's position lies before the line ends that precede it.
            let position = self.start + record.position().map_or(0, |it| it.byte() as usize);
            let at = text.len() - text[position..].trim_start_matches(['\r', '\n']).len();
            let passed = &text[counted..at];
            line += passed.matches('\n').count().max(passed.matches('\r').count());
            counted = at;
            let is_last = self.start + reader.position().byte() as usize == text.len();
            if !std::mem::take(&mut is_header) {
                let is_unended = is_last && !text.ends_with(['\n', '\r']);
                visit(CsvRow { line, cells: cells(&record), is_unended })?;
            }
        }
        Ok(())
    }
}

fn reader(text: &str, separator: u8) -> csv::Reader<&[u8]> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes())
}

fn cells(record: &StringRecord) -> Vec<&str> {
    record.iter().map(unpadded).collect()
}

/// After a space, the reader takes quotes for text.
fn unpadded(cell: &str) -> &str {
    let trimmed = cell.trim();
    let quoted = trimmed.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    quoted.filter(|_| cell.starts_with(' ')).unwrap_or(trimmed)
}
