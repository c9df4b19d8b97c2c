//! The spelling of [`Status`] in JSON and in columns.

use serde::{Deserialize, Deserializer, Serializer, de::Error};

use crate::Status;

impl Status {
    /// The lower-case name.
    pub fn name(self) -> &'static str {
        match self {
            Status::Unspecified => "unspecified",
            Status::Ok => "ok",
            Status::Wrong => "wrong",
            Status::Failed => "failed",
            Status::Unsupported => "unsupported",
            Status::Crashed => "crashed",
            Status::Hung => "hung",
        }
    }

    /// Whether the case ran, or tried to, and did not end well.
    pub fn is_broken(self) -> bool {
        !matches!(self, Status::Ok | Status::Unsupported)
    }
}

pub fn serialize<S: Serializer>(status: &i32, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(Status::try_from(*status).unwrap_or_default().name())
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i32, D::Error> {
    let name = String::deserialize(deserializer)?;
    Status::from_str_name(&format!("STATUS_{}", name.to_uppercase()))
        .map(i32::from)
        .ok_or_else(|| D::Error::custom(format!("unknown status `{name}`")))
}
