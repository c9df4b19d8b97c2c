use std::{
    io,
    path::{Path, PathBuf},
};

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

impl Error {
    pub(crate) fn io(path: &Path) -> impl Fn(io::Error) -> Error {
        move |cause| Error::Io { path: path.into(), cause }
    }

    pub(crate) fn parquet(path: &Path) -> impl Fn(PolarsError) -> Error {
        move |cause| Error::Parquet { path: path.into(), cause }
    }
}
