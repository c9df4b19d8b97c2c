//! The kernels of two binaries, with no run behind them.

use std::path::Path;

use primfleet_model::{
    KernelRow,
    format::{count, one_line},
};
use serde::Serialize;

use super::{html, kernels, markdown};
use crate::{Error, files, page, parquet};

#[derive(Debug, Serialize)]
pub struct Inspection {
    /// The two files or folders, as they were named.
    pub base: String,
    pub head: String,
    /// The most telling first.
    pub kernels: Vec<KernelRow>,
    pub notes: Vec<String>,
}

impl Inspection {
    pub fn table(&self) -> String {
        let mut lines = vec![self.title(), String::new()];
        let is_one_binary = self.kernels.iter().all(|it| it.binary == self.kernels[0].binary);
        lines.extend(self.differing().map(|kernel| match is_one_binary {
            true => kernels::line(kernel),
            false => format!("{}: {}", one_line(&kernel.binary), kernels::line(kernel)),
        }));
        lines.extend(self.notes.iter().map(|note| format!("note: {}", one_line(note))));
        if !self.kernels.is_empty() {
            lines.extend([String::new(), kernels::tally(&self.kernels)]);
        }
        lines.dedup_by(|line, before| line.is_empty() && before.is_empty());
        lines.join("\n")
    }

    /// Writes `kernels.parquet`, `summary.md` and `report.html` into `dir`, which must exist.
    pub fn write(&self, dir: &Path) -> Result<(), Error> {
        let path = dir.join(files::KERNELS);
        let mut frame = parquet::kernels::frame(&self.kernels).map_err(Error::parquet(&path))?;
        parquet::write_frame(&path, &mut frame, &[])?;
        let summary =
            markdown::of_kernels(&self.title(), &self.notes, &Vec::from_iter(self.differing()));
        files::replace(&dir.join(files::SUMMARY), summary.as_bytes())?;
        let body = maud::html! {
            header.info {
                h1 { (self.title()) }
                p.soft { code { (self.head) } " against " code { (self.base) } }
                @for note in &self.notes { p.note { (note) } }
            }
            (html::kernels::section(&self.kernels, ""))
        };
        let page = page::document(&self.title(), body, &(), "");
        files::replace(&dir.join(files::PAGE), page.as_bytes())
    }

    fn differing(&self) -> impl Iterator<Item = &KernelRow> {
        self.kernels.iter().filter(|kernel| kernel.differs())
    }

    fn title(&self) -> String {
        match self.differing().count() {
            0 if !self.notes.is_empty() => "Some kernels could not be read".into(),
            0 if self.kernels.is_empty() => "Neither side has machine code for a GPU".into(),
            0 => "Nothing differs: no kernel changed".into(),
            differing => format!("{} changed", count(differing, "kernel")),
        }
    }
}
