//! Runners that speak [`primfleet_proto::runner`].

use std::fs;

use primfleet_proto::{ListedCase, runner::PROTOCOL};

use super::{Files, HarnessError, Progress, Request, Selection, Tool, argument, flags, written};
use crate::results::native;

pub struct Native;

impl Tool for Native {
    fn list(&self, _: &Files, args: &[String], grid: bool) -> Result<Vec<String>, HarnessError> {
        let own = ["list", "--json"].into_iter().chain(grid.then_some("--grid"));
        let suite = flags::without(args, flags::Syntax::Words, &["--json", "--size", "--seed"]);
        Ok(own.map(String::from).chain(suite).collect())
    }

    fn listed(&self, files: &Files) -> Result<Vec<ListedCase>, HarnessError> {
        Ok(native::listing(&written(&files.stdout())?)?)
    }

    fn run(&self, request: Request) -> Result<Selection, HarnessError> {
        Ok(Selection { args: arguments("run", &request)?, cases: request.cases })
    }

    fn progress(&self, files: &Files, _: &[ListedCase]) -> Result<Progress, HarnessError> {
        Ok(native::read_live(&written(&files.stdout())?).into())
    }
}

/// For `run` and for `describe`.
pub fn arguments(command: &str, request: &Request) -> Result<Vec<String>, HarnessError> {
    let Request { files, args: suite, cases, inputs } = request;
    let list = files.scratch.join("cases");
    fs::write(&list, cases.iter().flat_map(|case| [&case.case, "\n"]).collect::<String>())?;

    let mut args = vec![command.into(), "--json".into()];
    args.extend(["--protocol".into(), PROTOCOL.to_string(), "--cases".into(), argument(&list)]);
    let mut ours = vec!["--json", "--protocol", "--cases", "--filter"];
    for (flag, value) in [("--size", inputs.size), ("--seed", inputs.seed.map(u64::from))] {
        if let Some(value) = value {
            args.extend([flag.to_owned(), value.to_string()]);
            ours.push(flag);
        }
    }
    args.extend(flags::without(suite, flags::Syntax::Words, &ours));
    Ok(args)
}
