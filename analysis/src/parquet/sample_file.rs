//! A run's samples in a temporary file, so that the memory for its report does not grow with them.

use std::{
    fs::File,
    io::{self, BufReader, BufWriter, Read, Seek, Write},
    path::Path,
};

use crate::model::Measurement;

pub struct SampleFile {
    file: BufWriter<File>,
    /// How many samples each measurement had.
    counts: Vec<u32>,
}

impl SampleFile {
    /// The file has no name, so nothing is left in `folder` whatever happens.
    pub fn new(folder: &Path) -> io::Result<SampleFile> {
        Ok(SampleFile { file: BufWriter::new(tempfile::tempfile_in(folder)?), counts: Vec::new() })
    }

    /// Moves a measurement's samples here, and leaves it its time. Call it for each of a run's
    /// measurements, in their order.
    pub fn take_from(&mut self, measurement: &mut Measurement) -> io::Result<()> {
        measurement.samples_ns.iter().try_for_each(|ns| self.file.write_all(&ns.to_ne_bytes()))?;
        self.counts.push(measurement.samples_ns.len() as u32);
        measurement.drop_samples();
        Ok(())
    }

    /// The counts, and all the samples in order.
    pub(super) fn read(self) -> io::Result<(Vec<u32>, impl Iterator<Item = io::Result<f64>>)> {
        let mut file = self.file.into_inner()?;
        file.rewind()?;
        let mut reader = BufReader::new(file);
        let samples = std::iter::repeat_with(move || {
            let mut bytes = [0; size_of::<f64>()];
            reader.read_exact(&mut bytes).map(|()| f64::from_ne_bytes(bytes))
        });
        Ok((self.counts, samples))
    }
}
