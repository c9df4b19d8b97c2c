//! A run as parquet files. `docs/parquet.md` describes their columns.

pub(crate) mod culprits;
pub(crate) mod kernels;
mod metrics;
mod read;
mod sample_file;
mod write;

use std::{
    fs::{self, File},
    io::{BufWriter, Write},
    path::Path,
};

use polars::prelude::{
    DataFrame, KeyValueMetadata, ParquetReader, ParquetWriter, PolarsResult, SerReader,
};

pub use sample_file::SampleFile;

use crate::{Error, files::Draft};

/// The version of the parquet files and of `--json`. Adding a column does not change it.
pub const FORMAT_VERSION: u32 = 1;

const VERSION_KEY: &str = "primfleet.format_version";
/// Holds the [`RunInfo`](crate::model::RunInfo) as JSON, the same in each file of a run.
const RUN_KEY: &str = "primfleet.run";

/// Results are written and read this many at a time, which bounds the memory that their columns take.
const GROUP_RESULTS: usize = 1 << 14;

/// Writes a file with the format version in its metadata. A reader sees all of it or none.
pub(crate) fn write_frame(
    path: &Path,
    frame: &mut DataFrame,
    metadata: &[(&str, &str)],
) -> Result<(), Error> {
    draft(path, metadata, |writer| writer.finish(frame))?.publish()
}

type Writer<'a, 'file> = ParquetWriter<&'a mut BufWriter<&'file File>>;

/// Writes a whole file, which is yet to take its place.
fn draft(
    path: &Path,
    metadata: &[(&str, &str)],
    fill: impl FnOnce(Writer) -> PolarsResult<u64>,
) -> Result<Draft, Error> {
    let dir = path.parent().unwrap_or(path);
    fs::create_dir_all(dir).map_err(Error::io(dir))?;
    let draft = Draft::new(path)?;
    let mut pairs = vec![(VERSION_KEY.to_owned(), FORMAT_VERSION.to_string())];
    pairs.extend(metadata.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())));
    let mut buffer = BufWriter::new(draft.file());
    let metadata = Some(KeyValueMetadata::from_static(pairs));
    fill(ParquetWriter::new(&mut buffer).with_key_value_metadata(metadata))
        .map_err(Error::parquet(path))?;
    buffer.flush().map_err(Error::io(path))?;
    drop(buffer);
    Ok(draft)
}

/// Opens a file that primfleet wrote, and gives the value of one key of its metadata.
pub(crate) fn open(path: &Path, key: &str) -> Result<(ParquetReader<File>, String), Error> {
    let mut reader = ParquetReader::new(File::open(path).map_err(Error::io(path))?);
    let metadata = reader.get_metadata().map_err(Error::parquet(path))?.key_value_metadata();
    let value = |key| metadata.iter().flatten().find(|pair| pair.key == key)?.value.clone();
    match (value(VERSION_KEY).and_then(|version| version.parse().ok()), value(key)) {
        (Some(found), _) if found > FORMAT_VERSION => {
            Err(Error::NewerFormat { path: path.into(), found })
        }
        (Some(_), Some(value)) => Ok((reader, value)),
        _ => Err(Error::Input(format!(
            "{} is not as primfleet wrote it: its metadata lacks {VERSION_KEY} or {key}",
            path.display()
        ))),
    }
}
