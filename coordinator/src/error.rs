//! Errors that are the caller's to mend.

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("{0}")]
    BadInput(String),
    #[error("{0}")]
    NotFound(String),
    /// The request is sound, but the fleet or the run is not in a state to serve it.
    #[error("{0}")]
    NotNow(String),
}

impl RequestError {
    pub fn bad_input(cause: impl ToString) -> RequestError {
        RequestError::BadInput(cause.to_string())
    }
}
