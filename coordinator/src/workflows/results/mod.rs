//! Result files that were measured outside the fleet, as the head side of a run.

mod sides;

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use primfleet_analysis::model::{
    InvocationInfo, Measurement, Pairing, PlannedCase, Platform, PlatformInfo, RunData,
};
use primfleet_model::{Side, is_arch};
use primfleet_proto::{ImportedFile, ImportedRow};
use primfleet_suites::results::{ResultFile, check_poolable};
use prost::Message;
use sha2::{Digest, Sha256};
use walkdir::{DirEntry, WalkDir};

pub use self::sides::{Operand, compare};

/// The architecture of a file that does not state one.
const UNKNOWN: &str = "unknown";
/// Of the files that are read from a folder.
const EXTENSIONS: [&str; 4] = ["json", "jsonl", "csv", "tsv"];
/// Of primbench and of the native runner.
const DEFAULT_SEED: u32 = 42;

pub fn parse_arch(typed: &str) -> Result<String, &'static str> {
    let arch = typed.trim().to_lowercase();
    is_arch(&arch).then_some(arch).ok_or("not the name of one architecture, such as gfx942")
}

/// Reads files whose measurements are to be pooled. `arch` is for the rows that state none.
pub fn read(paths: &[PathBuf], arch: Option<&str>) -> anyhow::Result<Vec<ImportedFile>> {
    let (has_folder, paths) =
        (paths.iter().any(|path| path.is_dir()), paths.iter().map(|path| files_of(path)));
    let paths = paths.collect::<anyhow::Result<Vec<_>>>()?.concat();
    let files: Vec<ResultFile> = paths.iter().map(ResultFile::read).collect::<Result<_, _>>()?;
    check_poolable(paths.iter().map(PathBuf::as_path).zip(&files))?;
    if has_folder {
        check_rounds(&paths, &files)?;
    }
    Ok(paths.iter().zip(files).map(|(path, file)| imported(path, file, arch)).collect())
}

/// A file itself; or the result files in and under a folder, in the order of their names.
fn files_of(path: &Path) -> anyhow::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let is_shown = |entry: &DirEntry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let mut files = Vec::new();
    for entry in WalkDir::new(path).follow_links(true).into_iter().filter_entry(is_shown) {
        let path = entry?.into_path();
        let extension = path.extension().unwrap_or_default();
        if path.is_file() && EXTENSIONS.iter().any(|it| extension.eq_ignore_ascii_case(it)) {
            files.push(path);
        }
    }
    anyhow::ensure!(
        !files.is_empty(),
        "{} holds no file that ends in .{}",
        path.display(),
        EXTENSIONS.join(" or .")
    );
    files.sort();
    Ok(files)
}

/// Files that name no binary and share a case are taken as rounds only if their names differ in
/// nothing but numbers. `scan.csv` and `sort.csv` are not, and nor are `gfx942.csv` and `gfx950.csv`.
fn check_rounds(paths: &[PathBuf], files: &[ResultFile]) -> anyhow::Result<()> {
    let numbers = regex::Regex::new(r"(gfx\w+|sm_?\d+)|\d+|_[0-9a-f]{40}\w*")?;
    let mut owners = HashMap::new();
    for (path, file) in paths.iter().zip(files).filter(|(_, file)| file.prefix().is_empty()) {
        let name = numbers.replace_all(&path.to_string_lossy(), "$1").into_owned();
        for row in &file.rows {
            let (first_name, first) =
                owners.entry((&row.result.case, &row.device.arch)).or_insert((name.clone(), path));
            anyhow::ensure!(
                *first_name == name,
                "{} and {} both have `{}`. If they are two rounds of it, name the files and not their folder; \
                 if not, compare them apart",
                first.display(),
                path.display(),
                row.result.case
            );
        }
    }
    Ok(())
}

fn imported(path: &Path, file: ResultFile, arch: Option<&str>) -> ImportedFile {
    let prefix = file.prefix().to_owned();
    let rows = file.rows.into_iter().map(|row| ImportedRow {
        arch: match row.device.arch.as_str() {
            "" => arch.unwrap_or(UNKNOWN).to_owned(),
            _ => row.device.arch,
        },
        model: row.device.model,
        parameters: row.parameters,
        result: Some(row.result),
    });
    ImportedFile {
        name: path.display().to_string(),
        warnings: file.warnings,
        prefix,
        hostname: file.hostname,
        driver: file.driver,
        toolchain: file.toolchain,
        seed: file.seed,
        rows: rows.collect(),
    }
}

/// Equal for files that hold the same measurements, whatever their names and encodings.
pub fn fingerprint(file: &ImportedFile) -> String {
    let mut hash = Sha256::new();
    for row in &file.rows {
        hash.update(row.encode_length_delimited_to_vec());
    }
    hex::encode(hash.finalize())
}

/// Each file is one invocation, and a binary's nth file is its nth round. The files' warnings
/// become the run's notes.
pub fn run_of(files: &[ImportedFile]) -> Result<RunData, String> {
    let mut data = RunData::default();
    data.info.pairing = Pairing::Unpaired;
    data.info.seed = common_seed(files)?;
    let mut seen = HashMap::new();
    let mut rounds: HashMap<&str, u32> = HashMap::new();
    let mut cases = HashMap::new();
    for file in files {
        let round = *rounds.entry(&file.prefix).and_modify(|round| *round += 1).or_default();
        // A copy would pass for a second process that agrees exactly with the first.
        if let Some(twin) = seen.insert(fingerprint(file), &file.name) {
            let note =
                format!("{} holds the same measurements as {twin}: it counts once", file.name);
            data.info.notes.push(note);
            continue;
        }
        data.info.notes.extend(file.warnings.iter().map(|text| format!("{}: {text}", file.name)));
        let invocation = Arc::new(InvocationInfo {
            hostname: file.hostname.clone(),
            driver: file.driver.clone(),
            ..InvocationInfo::default()
        });
        let mut in_file = HashSet::new();
        for row in &file.rows {
            let result = row.result.clone().unwrap_or_default();
            let platform = place_platform(&mut data.info.platforms, row, &file.toolchain);
            let case = *cases.entry((platform, result.case.clone())).or_insert_with(|| {
                data.cases.push(PlannedCase {
                    case: result.case.clone(),
                    platform,
                    parameters: row.parameters.clone().into(),
                    in_head: true,
                    ..PlannedCase::default()
                });
                data.cases.len() - 1
            });
            if result.case.is_empty() || !in_file.insert(case) {
                return Err(format!(
                    "{}: the id `{}` is empty or repeated",
                    file.name, result.case
                ));
            }
            data.measurements.push(Measurement::new(
                case,
                Side::Head,
                round,
                invocation.clone(),
                result,
            ));
        }
    }
    let share = 1.0 / data.info.platforms.len() as f64;
    data.info.platforms.iter_mut().for_each(|info| info.share = share);
    Ok(data)
}

fn place_platform(platforms: &mut Vec<PlatformInfo>, row: &ImportedRow, toolchain: &str) -> usize {
    let platform =
        Platform { arch: row.arch.clone(), model: row.model.clone(), ..Platform::default() };
    platforms.iter().position(|info| info.platform == platform).unwrap_or_else(|| {
        platforms.push(PlatformInfo {
            platform,
            toolchain: toolchain.into(),
            ..Default::default()
        });
        platforms.len() - 1
    })
}

/// Times pool only within one seed. The default seed is recorded as none, as `submit` records it.
fn common_seed(files: &[ImportedFile]) -> Result<Option<u32>, String> {
    let mut seeds = files.iter().filter_map(|file| Some((file.seed?, &file.name)));
    let Some((seed, name)) = seeds.next() else { return Ok(None) };
    match seeds.find(|&(other, _)| other != seed) {
        Some((other, its)) => Err(format!("{name} has seed {seed}, but {its} has seed {other}")),
        None => Ok((seed != DEFAULT_SEED).then_some(seed)),
    }
}
