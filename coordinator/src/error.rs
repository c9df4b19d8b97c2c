//! Errors that are the caller's to mend, or that pass by themselves.

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("{0}")]
    BadInput(String),
    #[error("{0}")]
    NotFound(String),
    /// The request is sound, but the fleet or the run is not in a state to serve it.
    #[error("{0}")]
    NotNow(String),
    /// The run ended without a report, and so will never have one.
    #[error("{0}")]
    NoReport(String),
}

impl RequestError {
    pub fn bad_input(cause: impl ToString) -> RequestError {
        RequestError::BadInput(cause.to_string())
    }
}

/// Whether room on the coordinator's disk would cure it. This goes by the words, since the error may
/// have come through git, SQLite or polars.
pub fn is_disk_full(error: &anyhow::Error) -> bool {
    let text = format!("{error:#}");
    let signs = ["No space left on device", "Disk quota exceeded", "database or disk is full"];
    signs.iter().any(|sign| text.contains(sign))
}
