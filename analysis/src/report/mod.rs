//! What people read of a run: `report.html`, `summary.md` and `junit.xml`.

mod architectures;
mod groups;
mod headline;
mod html;
mod inspection;
mod junit;
mod kernels;
mod markdown;
mod reproduce;
mod terminal;
mod traits;
mod view;

use std::{fs, path::Path};

use crate::{Analysis, Error, files};
pub use inspection::Inspection;
use view::View;

/// What was learnt of a run after it ended, such as its culprits, in plain text.
#[derive(Clone, Debug)]
pub struct Section {
    pub title: &'static str,
    pub lines: Vec<String>,
}

/// Writes the three reports into `dir`, which is made if need be.
pub fn write(analysis: &Analysis, dir: &Path) -> Result<(), Error> {
    write_view(View::new(analysis), dir)
}

/// As [`write()`], for a night's run: `sections` go under the headline of the page and the summary.
pub fn write_nightly(analysis: &Analysis, sections: &[Section], dir: &Path) -> Result<(), Error> {
    let sections = sections.iter().filter(|section| !section.lines.is_empty()).collect();
    write_view(View { merged: true, sections, ..View::new(analysis) }, dir)
}

fn write_view(view: View, dir: &Path) -> Result<(), Error> {
    let reports = [
        (files::PAGE, html::render(&view)),
        (files::SUMMARY, markdown::render(&view)),
        (files::JUNIT, junit::render(&view)),
    ];
    fs::create_dir_all(dir).map_err(Error::io(dir))?;
    reports
        .into_iter()
        .try_for_each(|(name, text)| files::replace(&dir.join(name), text.as_bytes()))
}

/// The text of `summary.md`, which fits a pull-request comment whatever the run.
pub fn summary(analysis: &Analysis) -> String {
    markdown::render(&View::new(analysis))
}
