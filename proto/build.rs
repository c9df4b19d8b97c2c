//! Compiles the `.proto` files with protox, so that no `protoc` is needed.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

const FILES: &[&str] = &[
    "primfleet/v1/runner.proto",
    "primfleet/v1/bisect.proto",
    "primfleet/v1/nightly.proto",
    "primfleet/journal/nightly.proto",
    "primfleet/v1/fleet.proto",
    "primfleet/v1/coordinator.proto",
    "primfleet/v1/tuning.proto",
    "primfleet/journal/journal.proto",
];
/// The messages that are printed as JSON.
const JSON_MESSAGES: &[&str] =
    &["ListedCase", "Candidate", "CaseResult", "CaseDescription", "LaunchedKernel", "Pruned"];
/// The enums that the model defines, so that each has one type on both sides of the wire.
const MODEL_ENUMS: &[(&str, &str)] = &[
    (".primfleet.v1.Side", "::primfleet_model::Side"),
    (".primfleet.v1.Status", "::primfleet_model::Status"),
    (".primfleet.journal.Origin", "::primfleet_model::Origin"),
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let descriptors = protox::compile(FILES, ["proto"])?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;

    let grpc = env::var_os("CARGO_FEATURE_GRPC").is_some();
    let mut builder = tonic_prost_build::configure()
        .build_client(grpc)
        .build_server(grpc)
        .btree_map(".")
        .boxed(".primfleet.journal.PlannedCase.base")
        .boxed(".primfleet.journal.PlannedCase.head")
        .field_attribute(".primfleet.v1.CaseResult.status", r#"#[serde(with = "crate::status")]"#);
    for (message, path) in MODEL_ENUMS {
        builder = builder.extern_path(message, path);
    }
    for message in JSON_MESSAGES {
        builder = builder.message_attribute(
            format!(".primfleet.v1.{message}"),
            "#[derive(serde::Serialize, serde::Deserialize)] #[serde(default)]",
        );
    }
    Ok(builder.compile_fds(descriptors)?)
}
