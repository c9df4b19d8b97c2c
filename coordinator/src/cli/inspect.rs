//! `coordinator inspect`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use primfleet_analysis::{files, report::Inspection};
use primfleet_model::ExitStatus;
use primfleet_suites::binaries::{Comparison, Diffs, compare_files, compare_folders};

use super::{options::Global, output::show, report};

#[derive(Args)]
pub struct Inspect {
    /// A program, a library, an object file or a code object; or a folder of them
    #[arg(long, value_name = "FILE")]
    base: PathBuf,
    /// The same for head
    #[arg(long, value_name = "FILE")]
    head: PathBuf,
    /// Write kernels.parquet, summary.md and report.html here. The page has the diffs of the
    /// instructions, if llvm-objdump or cuobjdump is installed
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

impl Inspect {
    pub(super) fn run(self, global: &Global) -> Result<ExitStatus> {
        let Inspect { base, head, out } = &self;
        for path in [base, head] {
            path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
        }
        ensure!(base.is_dir() == head.is_dir(), "give two files or two folders, not one of each");
        let diffs = if out.is_some() { Diffs::With } else { Diffs::Without };
        let Comparison { rows, notes, .. } = if head.is_dir() {
            compare_folders([base, head], &[], None, diffs)?
        } else {
            Comparison { rows: compare_files(base, head, diffs)?, ..Comparison::default() }
        };
        let [base, head] = [base, head].map(|path| path.display().to_string());
        let inspection = Inspection { base, head, kernels: rows, notes };
        if let Some(out) = out {
            report::prepare(out)?;
            inspection.write(out)?;
        }
        show(global, &inspection, || inspection.table())?;
        if let Some(out) = out {
            eprintln!("report: {}", out.join(files::PAGE).display());
        }
        Ok(ExitStatus::Passed)
    }
}
