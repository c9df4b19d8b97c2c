//! `coordinator history`.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::Args;
use primfleet_analysis::history::History;
use primfleet_model::ExitStatus;
use primfleet_proto::{HistoryRequest, histories_client::HistoriesClient};
use serde_json::Value;

use super::{
    connect::{Location, Needs},
    options::Global,
    output::show,
    report::prepare,
};
use crate::{
    api::grpc::{HISTORY_FILES, HISTORY_JSON, HISTORY_TEXT},
    engine::compile_filter,
};

#[derive(Args)]
pub struct Show {
    /// Read this CSV or parquet file, with columns case, commit and time_ns, in place of stored runs
    #[arg(long, value_name = "FILE", conflicts_with = "suite")]
    from: Option<PathBuf>,
    /// The suite; may be left out where there is one
    #[arg(long, value_name = "NAME")]
    suite: Option<String>,
    /// Only the cases whose id this regular expression is found in
    #[arg(long, value_name = "REGEX")]
    filter: Option<String>,
    /// Write history.html and changepoints.parquet here
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    location: Location,
}

impl Show {
    pub(super) async fn run(self, global: &Global) -> Result<ExitStatus> {
        self.out.as_deref().map(prepare).transpose()?;
        let (json, text) = match &self.from {
            Some(file) => self.read(file)?,
            None => self.fetch(global).await?,
        };
        show(global, &json, || text)?;
        if let Some(out) = &self.out {
            eprintln!("history: {}", out.join("history.html").display());
        }
        if json["series"] == 0 {
            let which = if self.filter.is_some() { " that matches the filter" } else { "" };
            eprintln!("no case{which} has a time at a commit of the branch");
            return Ok(ExitStatus::Incomplete);
        }
        Ok(ExitStatus::Passed)
    }

    fn read(&self, file: &Path) -> Result<(Value, String)> {
        let filter = self.filter.as_deref().map(compile_filter).transpose()?;
        let history = History::from_file(file, filter.as_ref())?;
        self.out.as_deref().map(|out| history.write(out)).transpose()?;
        Ok((history.to_json(), history.table()))
    }

    async fn fetch(&self, global: &Global) -> Result<(Value, String)> {
        let session = self.location.connect(global, Needs::Reading).await?;
        let request = HistoryRequest {
            suite: self.suite.clone().unwrap_or_default(),
            filter: self.filter.clone().unwrap_or_default(),
            with_files: self.out.is_some(),
        };
        let mut client = HistoriesClient::new(session.connection.clone());
        let mut chunks = client.fetch_history(request).await?.into_inner();
        let mut files = HashMap::<String, Vec<u8>>::new();
        while let Some(chunk) = chunks.message().await? {
            files.entry(chunk.name).or_default().extend(chunk.data);
        }
        let mut take =
            |name| files.remove(name).with_context(|| format!("the coordinator sent no {name}"));
        if let Some(out) = &self.out {
            for name in HISTORY_FILES {
                primfleet_analysis::files::replace(&out.join(name), &take(name)?)?;
            }
        }
        Ok((serde_json::from_slice(&take(HISTORY_JSON)?)?, String::from_utf8(take(HISTORY_TEXT)?)?))
    }
}
