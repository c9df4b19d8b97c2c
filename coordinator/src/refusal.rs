//! Errors that are the caller's to mend, and how any error crosses gRPC.

use std::io;

use tonic::Status;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    BadInput(String),
    #[error("{0}")]
    NotFound(String),
    /// The request is sound, but the fleet or the run is not in a state to serve it.
    #[error("{0}")]
    NotNow(String),
}

impl Refusal {
    pub fn bad_input(cause: impl ToString) -> Refusal {
        Refusal::BadInput(cause.to_string())
    }
}

pub fn to_status(error: anyhow::Error) -> Status {
    let message = format!("{error:#}");
    let disk_is_full =
        error.downcast_ref::<io::Error>().is_some_and(|io| io.kind() == io::ErrorKind::StorageFull);
    match error.downcast_ref() {
        Some(Refusal::BadInput(_)) => Status::invalid_argument(message),
        Some(Refusal::NotFound(_)) => Status::not_found(message),
        Some(Refusal::NotNow(_)) => Status::failed_precondition(message),
        None if disk_is_full => {
            Status::resource_exhausted(format!("the coordinator's disk is full: {message}"))
        }
        None => {
            tracing::error!("{message}");
            Status::internal(message)
        }
    }
}
