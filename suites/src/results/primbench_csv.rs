//! primbench's CSV, as it writes it or as a spreadsheet saves it again.
//!
//! The file has rates but no item count, so its samples are times per item.

use std::{path::Path, sync::LazyLock};

use primfleet_proto::CaseResult;
use regex::Regex;

use super::{Device, FormatError, PER_ITEM, ResultFile, Row, measured, positive, primbench};
use crate::{CsvRow, CsvTable, text::is_remark};

/// What a spreadsheet keeps of a number that it shows as `7.56E+11`.
const SPREADSHEET_DIGITS: usize = 3;

/// rocPRIM's scripts name a file after its binary and architecture, which the file itself lacks.
static FILE_NAME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^benchmark_(.+)_(gfx[0-9a-f]+|sm_[0-9]+)$").expect("the pattern is valid")
});

struct Header {
    delimiter: u8,
    columns: usize,
    name: usize,
    items: usize,
    bytes: Option<usize>,
}

/// `None` if the text has no header of primbench's.
pub fn read(text: &str, path: &Path) -> Option<Result<ResultFile, FormatError>> {
    let (table, header) = CsvTable::find(text, Header::parse)?;
    let file =
        header.and_then(|header| Header { delimiter: table.separator, ..header }.read(&table));
    Some(file.map(|mut file| {
        let titles =
            table.titles().lines().filter(|line| !is_remark(line.trim_matches([',', ';', '"'])));
        let titles: Vec<_> = titles.map(str::to_owned).collect();
        file.warn("lines above the header were left out", &titles);

        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let [algorithm, arch] = FILE_NAME.captures(&stem).map_or([""; 2], |name| name.extract().1);
        for row in &mut file.rows {
            row.device = Device { arch: arch.to_owned(), model: String::new() };
        }
        file.finish(algorithm)
    }))
}

/// The number of cells up to the last that holds something.
fn width(cells: &[&str]) -> usize {
    cells.len() - cells.iter().rev().take_while(|cell| cell.is_empty()).count()
}

impl Header {
    /// `None` if the line is not meant as primbench's header.
    fn parse(cells: &[&str]) -> Option<Result<Header, FormatError>> {
        let column = |name: &str| {
            cells.iter().position(|cell| cell.replace(' ', "_").eq_ignore_ascii_case(name))
        };
        let bytes = column("bytes_per_second");
        // Google Benchmark's CSV has the rates too.
        let is_googles = column("real_time").is_some() && column("noise_percent").is_none();
        if is_googles || bytes.or(column("items_per_second")).is_none() {
            return None;
        }
        let needed =
            |name| column(name).ok_or(FormatError(format!("the header lacks the column `{name}`")));
        Some(needed("name").and_then(|name| {
            let items = needed("items_per_second")?;
            Ok(Header { delimiter: b',', columns: width(cells), name, items, bytes })
        }))
    }

    fn read(&self, table: &CsvTable) -> Result<ResultFile, FormatError> {
        let mut file = ResultFile::default();
        let mut rounded = true;
        let read_row = |CsvRow { line, cells, is_unended }: CsvRow| {
            if width(&cells) == 0 {
                return Ok(());
            }
            if cells.len() < self.columns && is_unended {
                file.warnings.push("cut off: only whole rows were read".into());
                return Ok(());
            }
            file.rows.push(self.row(&cells).map_err(|cause| format!("line {line}: {cause}"))?);
            rounded &= cells[self.items].split_once('E').is_some_and(|(digits, _)| {
                digits.bytes().filter(u8::is_ascii_digit).count() <= SPREADSHEET_DIGITS
            });
            Ok(())
        };
        table.for_each_row(read_row).map_err(FormatError)?;
        if rounded && !file.rows.is_empty() {
            file.warnings.push(
                "a spreadsheet has rounded the rates to three digits, which moves each by up to \
                 0.5%: use the file that primbench wrote"
                    .into(),
            );
        }
        Ok(file)
    }

    fn row(&self, record: &[&str]) -> Result<Row, String> {
        if record.len() < self.columns || width(record) > self.columns {
            return Err(format!("{} cells under a header of {}", record.len(), self.columns));
        }
        let name = record[self.name];
        if name.is_empty() {
            return Err("the name is empty".into());
        }
        let items = self.number(record[self.items])?;
        let bytes = self.bytes.map(|column| self.number(record[column])).transpose()?;
        Ok(Row {
            name: name.to_owned(),
            parameters: primbench::parameters(name),
            result: CaseResult {
                method: PER_ITEM.into(),
                items: Some(1.0),
                bytes: bytes.and_then(|bytes| positive(bytes / items)),
                ..measured(vec![1e9 / items])
            },
            ..Row::default()
        })
    }

    /// A lone mark before three digits may be a decimal mark or a thousands separator. It is taken
    /// for the first only in primbench's own notation.
    fn number(&self, cell: &str) -> Result<f64, String> {
        let text: String = cell.chars().filter(|&c| !c.is_whitespace() && c != '\'').collect();
        let marks: Vec<_> = text.match_indices(['.', ',']).collect();
        let plain = match marks[..] {
            [] if text.is_empty() => return Ok(f64::NAN),
            [] => text.clone(),
            [(at, mark)] => {
                let grouped = (1..=3).contains(&at) && text.len() - at == 4;
                if grouped && (mark == "," || self.delimiter == b';') {
                    return Err(format!(
                        "`{cell}` may have a decimal mark or a thousands separator: \
                         save the file without separators"
                    ));
                }
                text.replace(',', ".")
            }
            [(_, first), .., (_, last)] if first == last => text.replace(first, ""),
            [(_, first), ..] => text.replace(first, "").replace(',', "."),
        };
        plain.parse().map_err(|_| format!("`{cell}` is not a number"))
    }
}
