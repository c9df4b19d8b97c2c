//! primbench's JSON. Schemas differ mostly in their context, so any whose rows fit is read.

use std::collections::BTreeMap;

use primfleet_proto::{CaseResult, ListedCase};
use serde::Deserialize;
use serde_json::Value;

use super::{
    Device, FormatError, ResultFile, Row, case_id,
    json::{Document, Number, string_at},
    measured, positive,
};

/// The relative error of a quotient of two figures that primbench has printed to six digits.
const PRINTED: f64 = 1e-5;

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    context: Value,
    specializations: Vec<Specialization>,
}

#[derive(Deserialize)]
struct Specialization {
    name: String,
    /// Schema 1 has the name here, and encoded JSON in `name`.
    human_name: Option<String>,
    #[serde(default)]
    bytes_per_second: Number,
    items_per_second: Number,
    #[serde(default)]
    bytes_per_item: Number,
    items: Number,
    #[serde(default)]
    noise_timeout: bool,
    #[serde(default)]
    noise_percent: Number,
    #[serde(default)]
    elapsed_secs: Elapsed,
    #[serde(default)]
    calls: Calls,
    #[serde(default)]
    batches: Vec<Batch>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Elapsed {
    gpu: Number,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Calls {
    kernel_calls_per_batch: Number,
    kernel_calls: Number,
}

#[derive(Deserialize)]
struct Batch {
    batch_ms: Number,
}

pub fn listing(document: &Document) -> Result<Vec<ListedCase>, FormatError> {
    let (File { context, specializations }, _) = document.read("primbench")?;
    let algorithm = string_at(&context, &["/general/algorithm"]);
    let cases = specializations.iter().map(|row| ListedCase {
        case: case_id(&algorithm, row.name()),
        parameters: parameters(row.name()),
        selector: vec![row.name().to_owned()],
        ..ListedCase::default()
    });
    Ok(cases.collect())
}

pub fn read(document: &Document) -> Result<ResultFile, FormatError> {
    let (File { context, specializations }, mut file) = document.read("primbench")?;
    let general = &context["general"];
    let settings = context.get("settings").unwrap_or(&context["cli_settings"]);
    if settings["dry"] == true {
        return Err(FormatError::new("no usable row: it is the output of --dry, with no times"));
    }
    let promised = general["specialization_count"].as_u64().unwrap_or(0);
    if promised > specializations.len() as u64 {
        file.warnings.push(format!("it holds {} of {promised} cases", specializations.len()));
    }
    file.hostname = string_at(general, &["/host_name"]);
    file.driver = string_at(general, &["/backend/driver_version"]);
    file.toolchain = string_at(general, &["/backend/compiler/version", "/clang_version"]);
    file.seed = settings["seed"].as_u64().and_then(|seed| seed.try_into().ok());

    let mut arch = string_at(general, &["/gpu/arch", "/gpu_arch"]);
    // On CUDA it is the compute capability.
    if let Some((major, minor)) = arch.split_once('.') {
        arch = format!("sm_{major}{minor}");
    }
    let device = Device { arch, model: string_at(general, &["/gpu/name", "/gpu_name"]) };
    let size = settings["size"].as_u64().or(settings["bytes"].as_u64()).unwrap_or(0);
    file.rows.extend(specializations.iter().map(|row| Row {
        name: row.name().to_owned(),
        device: device.clone(),
        parameters: parameters(row.name()),
        result: CaseResult { size, ..row.result() },
    }));
    // primbench states no version but that of its format.
    file.set_library_version(&string_at(&context, &["/results_version"]));
    Ok(file.finish(&string_at(general, &["/algorithm"])))
}

impl Specialization {
    fn name(&self) -> &str {
        self.human_name.as_deref().unwrap_or(&self.name)
    }

    fn result(&self) -> CaseResult {
        let mut result = measured(self.samples_ns());
        result.items = positive(self.items.0);
        // `bytes_per_item` is rounded down, so it serves only where the rates agree with it.
        let by_rates = self.bytes_per_second.0 / self.items_per_second.0;
        let whole = (self.bytes_per_item.0 / by_rates - 1.0).abs() <= PRINTED;
        let per_item = if whole { self.bytes_per_item.0 } else { by_rates };
        result.bytes = positive(self.items.0 * per_item);
        if self.noise_percent.0.is_finite() {
            result.details.insert("noise_percent".into(), self.noise_percent.0.to_string());
        }
        if self.noise_timeout {
            result.details.insert("noise_timeout".into(), "true".into());
        }
        result
    }

    /// Time per call: of each batch, else of all together, else of the last, which is all that the
    /// rates describe.
    fn samples_ns(&self) -> Vec<f64> {
        if let Some(calls) = positive(self.calls.kernel_calls_per_batch.0)
            && !self.batches.is_empty()
        {
            return self.batches.iter().map(|batch| batch.batch_ms.0 * 1e6 / calls).collect();
        }
        let mean = positive(self.elapsed_secs.gpu.0 / self.calls.kernel_calls.0);
        vec![mean.unwrap_or(self.items.0 / self.items_per_second.0) * 1e9]
    }
}

/// The pairs of a name such as `cfg: { bs: 256 }, key_type: i32`, with nesting flattened.
pub fn parameters(name: &str) -> BTreeMap<String, String> {
    let mut pairs: Vec<(String, String)> = Vec::new();
    for piece in name.split(", ") {
        let piece = piece.rsplit("{ ").next().unwrap_or(piece).trim_end_matches(" }");
        match (piece.split_once(": "), pairs.last_mut()) {
            (Some((key, value)), _) => pairs.push((key.to_owned(), value.to_owned())),
            (None, Some((_, value))) => value.extend([", ", piece]),
            (None, None) => {}
        }
    }
    pairs.into_iter().collect()
}
