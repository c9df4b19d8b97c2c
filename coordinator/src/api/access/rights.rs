//! The rights, and which of them each gRPC method needs.

use serde::{Deserialize, Serialize};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Right {
    /// Take work, fetch source and artifacts, and hand in results
    Agent,
    /// Run code on every node; fetch artifacts, cancel, waive, mute, accept, import, prune and drain; includes reader
    Submitter,
    /// See runs, reports, the web page and the metrics
    Reader,
}

impl Right {
    pub const ALL: [Right; 3] = [Right::Agent, Right::Submitter, Right::Reader];

    /// A submitter must be able to follow a run and fetch its report.
    pub fn includes(self, other: Right) -> bool {
        self == other || (self, other) == (Right::Submitter, Right::Reader)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Nothing,
    AnyToken,
    Right(Right),
}

const AGENT: Need = Need::Right(Right::Agent);
const SUBMITTER: Need = Need::Right(Right::Submitter);
pub const READER: Need = Need::Right(Right::Reader);

/// No token may call a method that is not listed.
const METHODS: &[(&str, Need)] = &[
    ("/grpc.health.v1.Health/Check", Need::Nothing),
    ("/grpc.health.v1.Health/Watch", Need::Nothing),
    ("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", Need::AnyToken),
    ("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", Need::AnyToken),
    ("/primfleet.v1.Bisections/GetBisection", READER),
    ("/primfleet.v1.Bisections/StartBisection", SUBMITTER),
    ("/primfleet.v1.Fleet/Acquire", AGENT),
    ("/primfleet.v1.Fleet/AppendLog", AGENT),
    ("/primfleet.v1.Fleet/Complete", AGENT),
    ("/primfleet.v1.Fleet/FetchArtifact", AGENT),
    ("/primfleet.v1.Fleet/FetchSource", AGENT),
    ("/primfleet.v1.Fleet/Heartbeat", AGENT),
    ("/primfleet.v1.Fleet/Leave", AGENT),
    ("/primfleet.v1.Fleet/Register", AGENT),
    ("/primfleet.v1.Fleet/UploadArtifact", AGENT),
    ("/primfleet.v1.Histories/Backfill", SUBMITTER),
    ("/primfleet.v1.Histories/ExcludeRun", SUBMITTER),
    ("/primfleet.v1.Histories/FetchHistory", READER),
    ("/primfleet.v1.Histories/GetDisk", READER),
    ("/primfleet.v1.Histories/PruneSamples", SUBMITTER),
    ("/primfleet.v1.Mutes/AddMute", SUBMITTER),
    ("/primfleet.v1.Mutes/ListMutes", READER),
    ("/primfleet.v1.Mutes/RemoveMute", SUBMITTER),
    ("/primfleet.v1.Nights/AcceptFindings", SUBMITTER),
    ("/primfleet.v1.Nights/FetchReview", READER),
    ("/primfleet.v1.Nights/GetNight", READER),
    ("/primfleet.v1.Nights/ListFindings", READER),
    ("/primfleet.v1.Nights/ListNights", READER),
    ("/primfleet.v1.Nights/ListReferences", READER),
    ("/primfleet.v1.Nights/ReopenFindings", SUBMITTER),
    ("/primfleet.v1.Nights/StartNight", SUBMITTER),
    ("/primfleet.v1.Runs/Cancel", SUBMITTER),
    ("/primfleet.v1.Runs/FetchArtifacts", SUBMITTER),
    ("/primfleet.v1.Runs/FetchReport", READER),
    ("/primfleet.v1.Runs/GetRun", READER),
    ("/primfleet.v1.Runs/Import", SUBMITTER),
    ("/primfleet.v1.Runs/ListDevices", READER),
    ("/primfleet.v1.Runs/ListRuns", READER),
    ("/primfleet.v1.Runs/ReadLogs", READER),
    ("/primfleet.v1.Runs/SetDevice", SUBMITTER),
    ("/primfleet.v1.Runs/Submit", SUBMITTER),
    ("/primfleet.v1.Sources/FindCommits", SUBMITTER),
    ("/primfleet.v1.Sources/GetFetch", READER),
    ("/primfleet.v1.Sources/UploadCommits", SUBMITTER),
    ("/primfleet.v1.Tuning/Tune", SUBMITTER),
];

/// The listed method with this path, and what it needs.
pub fn method(path: &str) -> Option<(&'static str, Need)> {
    METHODS.iter().copied().find(|(listed, _)| *listed == path)
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use prost_types::FileDescriptorSet;

    use super::*;

    #[test]
    fn every_method_of_ours_needs_a_right() {
        let mut paths = Vec::new();
        for file in FileDescriptorSet::decode(primfleet_proto::DESCRIPTORS).unwrap().file {
            for service in &file.service {
                let path = |name| format!("/{}.{}/{name}", file.package(), service.name());
                paths.extend(service.method.iter().map(|method| path(method.name())));
            }
        }
        assert!(paths.contains(&"/primfleet.v1.Runs/Submit".to_owned()));
        paths.retain(|path| !matches!(method(path), Some((_, Need::Right(_)))));
        assert!(paths.is_empty(), "add to METHODS: {paths:?}");
    }
}
