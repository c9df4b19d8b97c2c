//! A run as three parquet files. `docs/parquet.md` describes their columns.

mod read;
mod write;

use std::{
    fs::{self, File, Permissions},
    io::{self, BufWriter, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use polars::prelude::{DataFrame, KeyValueMetadata, ParquetWriter, PolarsError, PolarsResult};
use tempfile::NamedTempFile;

use crate::Error;

/// The version of the parquet files and of `--json`. Adding a column does not change it.
pub const FORMAT_VERSION: u32 = 1;

pub(crate) const VERSION_KEY: &str = "primfleet.format_version";
/// Holds the [`RunInfo`](crate::model::RunInfo) as JSON, the same in each file of a run.
const RUN_KEY: &str = "primfleet.run";

/// Results are written and read this many at a time, which bounds the memory that their columns take.
const GROUP_RESULTS: usize = 1 << 15;

const SAMPLES: &str = "samples.parquet";
const RESULTS: &str = "results.parquet";
const VERDICTS: &str = "verdicts.parquet";

/// Writes a file with the format version in its metadata. A reader sees all of it or none.
pub(crate) fn write_frame(
    path: &Path,
    frame: &mut DataFrame,
    metadata: &[(&str, &str)],
) -> Result<(), Error> {
    Staged::write(path, metadata, |writer| writer.finish(frame))?.publish()
}

/// A whole file on disk, under a temporary name beside its own.
struct Staged {
    file: NamedTempFile,
    path: PathBuf,
}

type Writer<'a, 'file> = ParquetWriter<&'a mut BufWriter<&'file File>>;

impl Staged {
    fn write(
        path: &Path,
        metadata: &[(&str, &str)],
        fill: impl FnOnce(Writer) -> PolarsResult<u64>,
    ) -> Result<Staged, Error> {
        let dir = path.parent().unwrap_or(path);
        fs::create_dir_all(dir).map_err(io_error(dir))?;
        // The umask applies, as for any new file.
        let permissions = Permissions::from_mode(0o666);
        let file = tempfile::Builder::new()
            .permissions(permissions)
            .tempfile_in(dir)
            .map_err(io_error(path))?;

        let mut pairs = vec![(VERSION_KEY.to_owned(), FORMAT_VERSION.to_string())];
        pairs.extend(metadata.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())));
        let mut buffer = BufWriter::new(file.as_file());
        fill(
            ParquetWriter::new(&mut buffer)
                .with_key_value_metadata(Some(KeyValueMetadata::from_static(pairs))),
        )
        .map_err(parquet_error(path))?;
        buffer.flush().and_then(|()| file.as_file().sync_all()).map_err(io_error(path))?;
        drop(buffer);
        Ok(Staged { file, path: path.into() })
    }

    fn publish(self) -> Result<(), Error> {
        self.file
            .persist(&self.path)
            .map(drop)
            .map_err(|failure| io_error(&self.path)(failure.error))
    }
}

fn io_error(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::Io { path: path.into(), cause }
}

fn parquet_error(path: &Path) -> impl Fn(PolarsError) -> Error {
    move |cause| Error::Parquet { path: path.into(), cause }
}
