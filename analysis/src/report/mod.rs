//! What people read of a run: `report.html`, `summary.md` and `junit.xml`.

mod architectures;
mod findings;
mod headline;
mod html;
mod junit;
mod markdown;
mod reproduce;
mod traits;
mod view;

use std::{fs, path::Path};

use crate::{Analysis, Error};
use view::View;

/// Writes the three reports into `dir`, which is made if need be.
pub fn write(analysis: &Analysis, dir: &Path) -> Result<(), Error> {
    let view = View::new(analysis);
    let files = [
        ("report.html", html::render(&view)),
        ("summary.md", markdown::render(&view)),
        ("junit.xml", junit::render(&view)),
    ];
    fs::create_dir_all(dir).map_err(|cause| Error::Io { path: dir.to_owned(), cause })?;
    files.into_iter().try_for_each(|(name, text)| crate::page::save(&dir.join(name), &text))
}

/// The text of `summary.md`, which fits a pull-request comment whatever the run.
pub fn summary(analysis: &Analysis) -> String {
    markdown::render(&View::new(analysis))
}
