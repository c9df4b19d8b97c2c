//! What people read of a run: `report.html`, `summary.md` and `junit.xml`.

mod architectures;
mod groups;
mod headline;
mod html;
mod inspection;
mod junit;
mod kernels;
mod markdown;
mod night;
mod reproduce;
mod terminal;
mod traits;
mod view;

use std::{fs, path::Path};

pub use inspection::Inspection;
pub use markdown::text as markdown_text;
use night::NightView;
use primfleet_model::{Finding, Night};

use crate::{Analysis, Error, files, parquet::culprits};
use view::View;

/// Writes the three reports into `dir`, which is made if need be. The summary comes last.
pub fn write(analysis: &Analysis, dir: &Path) -> Result<(), Error> {
    write_view(View::new(analysis), dir)
}

/// As [`write()`], for one of a night's runs, with `culprits.parquet`. `open` holds the suite's open
/// findings.
pub fn write_nightly(
    analysis: &Analysis,
    night: &Night,
    open: &[Finding],
    dir: &Path,
) -> Result<(), Error> {
    culprits::write(night, &dir.join(files::CULPRITS))?;
    write_view(View { night: Some(NightView::new(night, open)), ..View::new(analysis) }, dir)
}

fn write_view(view: View, dir: &Path) -> Result<(), Error> {
    fs::create_dir_all(dir).map_err(Error::io(dir))?;
    files::replace_with(&dir.join(files::PAGE), |file| html::write(&view, file))?;
    files::replace_with(&dir.join(files::JUNIT), |file| junit::write(&view, file))?;
    files::replace(&dir.join(files::SUMMARY), markdown::render(&view).as_bytes())
}

/// The text of `summary.md`, which fits a pull-request comment whatever the run.
pub fn summary(analysis: &Analysis) -> String {
    markdown::render(&View::new(analysis))
}
