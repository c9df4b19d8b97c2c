//! `coordinator compare`.

use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use anyhow::{Error, Result, bail, ensure};
use clap::Args;
use primfleet_analysis::{Analysis, files};
use primfleet_model::{ExitStatus, Renames};

use super::{
    connect::{Location, Needs, Session},
    options::{Global, Strictness},
    output::{show, warn},
    report,
};
use crate::{
    engine::{compile_filter, run_id},
    workflows::results::{self, Operand},
};

#[derive(Args)]
pub struct Compare {
    /// A stored run, a folder that `--out` wrote, or result files of one process each, or their folders
    #[arg(long, value_name = "RUN|FILE|DIR", num_args = 1.., required = true)]
    base: Vec<PathBuf>,
    /// The same for head. The nth files of the two sides form a round
    #[arg(long, value_name = "RUN|FILE|DIR", num_args = 1.., required = true)]
    head: Vec<PathBuf>,
    /// Only the cases whose id this regular expression is found in
    #[arg(long, value_name = "REGEX")]
    filter: Option<String>,
    /// The architecture, for files that do not state theirs
    #[arg(long, value_name = "A", value_parser = results::parse_arch)]
    arch: Option<String>,
    /// Judge by this suite's resolution, smallest effect, metrics and renames
    #[arg(long, value_name = "NAME")]
    suite: Option<String>,
    #[command(flatten)]
    strictness: Strictness,
    /// Write the parquet files and reports here
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    location: Location,
}

impl Compare {
    pub(super) async fn run(self, global: &Global) -> Result<ExitStatus> {
        let filter = compile_filter(self.filter.as_deref().unwrap_or_default())?;
        let mut session = None;
        let base = self.operand(&self.base, global, &mut session).await?;
        let head = self.operand(&self.head, global, &mut session).await?;
        let config = self.suite.as_ref().map(|_| global.config()).transpose()?;
        let suite =
            config.as_ref().map(|config| config.suite(self.suite.as_deref())).transpose()?;
        let renames = Renames::new(match (suite, &head, &base) {
            (Some(suite), ..) => &suite.renames,
            (None, Operand::Run(run), _) | (None, _, Operand::Run(run)) => &run.info.renames,
            _ => &[],
        })?;
        let mut data = results::compare(base, head, &renames).map_err(Error::msg)?;
        let (all, example) = (data.cases.len(), data.cases.first().map(|it| it.case.clone()));
        data.retain_cases(|case| case.ids().iter().any(|id| filter.is_match(id)));
        if let Some(example) = example.filter(|_| data.cases.is_empty()) {
            bail!(
                "the filter `{filter}` matches none of the {all} cases, which look like `{example}`"
            );
        }
        data.info.gate.fail_on.clone_from(&self.strictness.fail_on);
        if let Some(suite) = suite {
            data.info.metrics.clone_from(&suite.metrics);
            data.cases.iter_mut().for_each(|case| case.policy = suite.full_policy(&case.case));
            let ids: Vec<&str> = data.cases.iter().map(|case| case.case.as_str()).collect();
            for pattern in suite.unmatched_policies(&ids) {
                data.info
                    .notes
                    .push(format!("The suite's policy for `{pattern}` matches no case."));
            }
        }

        let mut analysis = Analysis::of(data);
        // The table has them too, but nobody may be reading it.
        if global.json || !io::stdout().is_terminal() {
            analysis.data.info.notes.iter().for_each(|note| warn(note));
        }
        if let Some(out) = &self.out {
            report::prepare(out)?;
            analysis.write_parquet(out)?;
            analysis.drop_samples();
            primfleet_analysis::report::write(&analysis, out)?;
        }
        show(global, &analysis.json(), || analysis.table())?;
        if let Some(out) = &self.out {
            eprintln!("report: {}", out.join(files::PAGE).display());
        }
        Ok(analysis.exit_status())
    }

    /// Connects when it first meets a run.
    async fn operand(
        &self,
        names: &[PathBuf],
        global: &Global,
        session: &mut Option<Session>,
    ) -> Result<Operand> {
        if let Some(report) = names.iter().find(|name| name.join(files::VERDICTS).exists()) {
            ensure!(
                names.len() == 1,
                "{} holds a run, which must be alone on its side",
                report.display()
            );
            return Ok(Operand::Run(Box::new(Analysis::read_parquet(report)?.data)));
        }
        let Some(run) = names.iter().find_map(|name| as_run(name)) else {
            return Ok(Operand::Files(results::read(names, self.arch.as_deref())?));
        };
        if names.len() > 1 {
            bail!("there is no file `{run}`, and a run must be alone on its side");
        }
        let session = match session {
            Some(session) => session,
            None => session.insert(self.location.connect(global, Needs::Reading).await?),
        };
        let folder = tempfile::tempdir()?;
        report::download(
            session,
            run_id(run)?,
            &[files::VERDICTS, files::RESULTS, files::SAMPLES],
            folder.path(),
        )
        .await?;
        ensure!(
            folder.path().join(files::RESULTS).exists(),
            "the results of run {run} have been pruned"
        );
        Ok(Operand::Run(Box::new(Analysis::read_parquet(folder.path())?.data)))
    }
}

fn as_run(name: &Path) -> Option<&str> {
    name.to_str().filter(|text| run_id(text).is_ok() && !name.is_file())
}
