//! What a coordinator's data directory holds.

use serde::Serialize;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Disk {
    /// The largest first.
    pub parts: Vec<DiskPart>,
    /// Of the file system.
    pub free_bytes: u64,
    pub total_bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct DiskPart {
    pub part: String,
    /// Empty unless it is a part of the dataset.
    pub suite: String,
    pub bytes: u64,
    /// For how long it is kept, or up to what size. Empty if there is no limit.
    pub limit: String,
}

impl Disk {
    /// `1.2 GiB in use; 80.0 GiB free of 100.0 GiB`
    pub fn summary(&self) -> String {
        let used = self.parts.iter().map(|part| part.bytes).sum();
        let [used, free, total] =
            [used, self.free_bytes, self.total_bytes].map(crate::format::rough_size);
        format!("{used} in use; {free} free of {total}")
    }
}
