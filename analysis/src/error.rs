use std::{io, path::PathBuf};

use polars::error::PolarsError;

/// Each message holds its cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// What was asked for cannot be done with what was given.
    #[error("{0}")]
    Input(String),
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{}: {cause}", path.display())]
    Parquet { path: PathBuf, cause: PolarsError },
    #[error(
        "{} has format version {found}, but this primfleet reads up to {}: upgrade primfleet",
        path.display(),
        crate::FORMAT_VERSION
    )]
    NewerFormat { path: PathBuf, found: u32 },
}
