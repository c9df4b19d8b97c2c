//! `coordinator compare`.

use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use anyhow::{Error, Result, bail};
use clap::Args;
use primfleet_analysis::Analysis;

use super::{
    Global,
    connect::{Location, Needs, Session},
    output::{printable, show},
    report,
};
use crate::{
    coordinator::run_id,
    dispatcher::suite_policy,
    results::{self, Operand},
};

#[derive(Args)]
pub struct Compare {
    /// A stored run, or result files of one process each
    #[arg(long, value_name = "RUN|FILE", num_args = 1.., required = true)]
    base: Vec<PathBuf>,
    /// The same for head. The nth files of the two sides form a round
    #[arg(long, value_name = "RUN|FILE", num_args = 1.., required = true)]
    head: Vec<PathBuf>,
    /// The architecture, for files that do not state theirs
    #[arg(long, value_name = "A", value_parser = results::parse_arch)]
    arch: Option<String>,
    /// Judge by this suite's resolution and smallest effect
    #[arg(long, value_name = "NAME")]
    suite: Option<String>,
    /// Write the parquet files and reports here
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    location: Location,
}

impl Compare {
    pub(super) async fn run(self, global: &Global) -> Result<u8> {
        let mut session = None;
        let base = self.operand(&self.base, global, &mut session).await?;
        let head = self.operand(&self.head, global, &mut session).await?;
        let mut data = results::compare(base, head).map_err(Error::msg)?;
        if let Some(name) = &self.suite {
            let config = global.config()?;
            let suite = config.suite(Some(name))?;
            data.cases.iter_mut().for_each(|case| case.policy = suite_policy(suite, &case.case));
        }
        // The table has them too, but nobody may be reading it.
        if global.json || !io::stdout().is_terminal() {
            data.info.notes.iter().for_each(|note| eprintln!("warning: {}", printable(note)));
        }

        let analysis = Analysis::of(data);
        if let Some(out) = &self.out {
            report::prepare(out)?;
            analysis.write_parquet(out)?;
            primfleet_analysis::report::write(&Analysis::read_results(out)?, out)?;
        }
        show(global, &analysis.to_json(), || analysis.table())?;
        if let Some(out) = &self.out {
            eprintln!("report: {}", out.join("report.html").display());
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
        let Some(run) = names.iter().find_map(|name| as_run(name)) else {
            let files = names.iter().map(|path| results::read(path, self.arch.as_deref()));
            return Ok(Operand::Files(files.collect::<Result<_, _>>()?));
        };
        if names.len() > 1 {
            bail!("there is no file `{run}`, and a run must be alone on its side");
        }
        let session = match session {
            Some(session) => session,
            None => session.insert(self.location.connect(global, Needs::Stored).await?),
        };
        let folder = tempfile::tempdir()?;
        report::download(session, run, folder.path()).await?;
        Ok(Operand::Run(Box::new(Analysis::read_parquet(folder.path())?.data)))
    }
}

fn as_run(name: &Path) -> Option<&str> {
    name.to_str().filter(|text| run_id(text).is_ok() && !name.is_file())
}
