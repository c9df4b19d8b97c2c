//! The spelling of [`Status`] in JSON.

use serde::{Deserialize, Deserializer, Serializer, de::Error};

use crate::Status;

pub fn serialize<S: Serializer>(status: &i32, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(Status::try_from(*status).unwrap_or_default().name())
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i32, D::Error> {
    let name = String::deserialize(deserializer)?;
    let status = name.parse::<Status>();
    status.map(i32::from).map_err(|_| D::Error::custom(format!("unknown status `{name}`")))
}
