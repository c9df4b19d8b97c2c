//! Turns an ended run's journal into parquet files and reports.

use std::{fs, path::Path};

use anyhow::Result;
use primfleet_analysis::{Analysis, SampleFile, history::Dataset, model::RunData, report};
use primfleet_model::{Origin, RunState, RunStatus};

use super::{
    Assembly, artifacts::Artifacts, data_dir, kernels::KernelReader, memory, store::Store,
};

/// Writes a run into the dataset, and completes its status. It blocks, and may be repeated.
pub(super) fn finish(
    data_dir: &Path,
    dataset: &Dataset,
    artifacts: &Artifacts,
    status: RunStatus,
) -> Result<RunStatus> {
    memory::release();
    let folder = dataset.run_dir(&status.suite, &status.run.to_string());
    let (data, samples) = replay(data_dir, artifacts, &status, &folder)?;
    memory::release();
    let analysis = Analysis::of(data);
    memory::release();
    analysis.write_parquet_with(&folder, samples)?;
    memory::release();
    let finished = write_rest(dataset, analysis, status);
    memory::release();
    finished
}

/// As [`finish`], for measurements that were made elsewhere.
pub(super) fn publish(dataset: &Dataset, data: RunData, status: RunStatus) -> Result<RunStatus> {
    let mut analysis = Analysis::of(data);
    analysis.write_parquet(&dataset.run_dir(&status.suite, &status.run.to_string()))?;
    analysis.drop_samples();
    write_rest(dataset, analysis, status)
}

fn replay(
    data_dir: &Path,
    artifacts: &Artifacts,
    status: &RunStatus,
    folder: &Path,
) -> Result<(RunData, SampleFile)> {
    // A connection of its own, since a replay is long.
    let store = Store::open_read_only(&data_dir::database(data_dir))?;
    let scratch = data_dir::unpacked(data_dir).join(status.run.to_string());
    let mut kernels = KernelReader::new(artifacts, scratch);
    fs::create_dir_all(folder)?;
    let (mut assembly, mut samples) = (Assembly::default(), SampleFile::new(folder)?);
    let ended = store.replay(status.run, |run, fact| {
        kernels.visit(fact);
        let known = assembly.measurements_mut().len();
        assembly.visit(run, fact);
        let new = &mut assembly.measurements_mut()[known..];
        Ok(new.iter_mut().try_for_each(|measurement| samples.take_from(measurement))?)
    })?;
    let mut data = assembly.finish(status.run, &ended);
    // Tuning has one build, and compares no kernels.
    if !ended.spec.grid {
        kernels.add_to(&mut data, &ended);
    }
    Ok((data, samples))
}

/// The summary is written last, so a folder that has it holds the whole run.
fn write_rest(dataset: &Dataset, analysis: Analysis, status: RunStatus) -> Result<RunStatus> {
    // These time configurations and edits that no commit ships.
    if !matches!(status.origin, Origin::Tune | Origin::Try | Origin::Check) {
        dataset.add(&analysis)?;
        memory::release();
    }
    report::write(&analysis, &dataset.run_dir(&status.suite, &status.run.to_string()))?;
    Ok(completed(status, analysis))
}

pub(super) fn completed(status: RunStatus, analysis: Analysis) -> RunStatus {
    RunStatus {
        state: RunState::Finished,
        seconds_left: None,
        exit_status: Some(analysis.exit_status()),
        verdicts: analysis.counts().into_iter().map(|(verdict, n)| (verdict, n as u64)).collect(),
        base_commit: analysis.data.info.base_commit,
        problems: analysis.data.info.problems,
        notes: analysis.data.info.notes,
        ..status
    }
}
