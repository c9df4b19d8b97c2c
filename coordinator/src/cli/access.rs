//! `coordinator access`. It works on the data directory's files, whether or not it is being served.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use clap::{Args, Subcommand};
use primfleet_model::ExitStatus;
use serde_json::json;

use super::{
    options::{DEFAULT_DATA, DEFAULT_PORT, Global},
    output::{show, table},
};
use crate::{
    api::access::{Folder, Right, certificate::Issued, create_private},
    engine::data_dir,
};

const DEFAULT_OUT: &str = "primfleet-access";

#[derive(Args)]
pub struct Access {
    /// The data directory of `serve`
    #[arg(long, global = true, value_name = "DIR", default_value = DEFAULT_DATA)]
    data: PathBuf,
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Make a certificate, and a token for each right
    Init {
        /// The host names and IP addresses by which the coordinator is reached
        #[arg(required = true, value_name = "HOST", value_delimiter = ',')]
        hosts: Vec<String>,
        /// Gets the files to hand out: ca.pem and the tokens
        #[arg(long, value_name = "DIR", default_value = DEFAULT_OUT)]
        out: PathBuf,
    },
    /// Make another token
    Add {
        /// Who or what holds it; shown in the log
        name: String,
        #[arg(long)]
        right: Right,
        /// Gets the file NAME.token
        #[arg(long, value_name = "DIR", default_value = DEFAULT_OUT)]
        out: PathBuf,
    },
    /// Stop a token from working, at once
    Revoke { name: String },
    /// Show the tokens' names and rights
    List,
}

impl Access {
    pub(super) async fn run(self, global: &Global) -> Result<ExitStatus> {
        let tokens = || {
            let folder = Folder::if_set_up(&self.data)?.with_context(|| {
                let data = self.data.display();
                format!("{data} has no access set up: run `coordinator access init HOST`, or give --data")
            });
            folder.map(|folder| folder.tokens())
        };
        match &self.action {
            Action::Init { hosts, out } => init(global, &self.data, hosts, out)?,
            Action::Add { name, right, out } => {
                let (tokens, file) = (tokens()?, token_file(out, name));
                create_out(out)?;
                tokens.add(name, *right, &file)?;
                show(global, &json!({ "name": name, "right": right, "file": file }), || {
                    format!("the only copy of {right} token `{name}` is in {}", file.display())
                })?;
            }
            Action::Revoke { name } => {
                tokens()?.revoke(name)?;
                show(global, &json!({ "name": name }), || format!("token `{name}` is revoked"))?;
            }
            Action::List => {
                let holders = tokens()?.holders()?;
                let rows = holders.iter().map(|holder| {
                    let added = holder.added.format("%F").to_string();
                    [holder.name.clone(), holder.right.to_string(), added]
                });
                show(global, &holders, || table(["name", "right", "added"], rows))?;
            }
        }
        Ok(ExitStatus::Passed)
    }
}

fn init(global: &Global, data: &Path, hosts: &[String], out: &Path) -> Result<()> {
    let issued = Issued::new(hosts)?;
    let (folder, authority) = (Folder::of(data), out.join("ca.pem"));
    // A new certificate leaves the tokens as they are.
    let rights = if folder.tokens().holders()?.is_empty() { &Right::ALL[..] } else { &[] };
    let tokens: Vec<_> = rights.iter().map(|right| token_file(out, &right.to_string())).collect();

    let targets = [folder.authority(), folder.certificate(), folder.key(), authority.clone()];
    let taken = targets.iter().chain(&tokens).filter(|path| path.exists());
    let taken: Vec<_> = taken.map(|path| word(path)).collect();
    if !taken.is_empty() {
        bail!(
            "nothing was changed, since these files exist: {}\nFor another token, use `coordinator \
             access add`. For a new certificate, delete them first.",
            taken.join(" ")
        );
    }
    create_out(out)?;
    fs::write(&authority, &issued.authority)
        .with_context(|| format!("cannot create {}", authority.display()))?;
    data_dir::create(data)?;
    issued.save(&folder)?;
    for (right, file) in rights.iter().zip(&tokens) {
        folder.tokens().add(&right.to_string(), *right, file)?;
    }
    let url = format!("https://{}:{DEFAULT_PORT}", issued.host);
    let made = json!({ "url": url, "ca_file": authority, "token_files": tokens });
    show(global, &made, || next_steps(data, out, &url, !tokens.is_empty()))
}

fn next_steps(data: &Path, out: &Path, url: &str, new_tokens: bool) -> String {
    let [agent, submitter, reader] =
        Right::ALL.map(|right| word(&token_file(out, &right.to_string())));
    let (data, authority) = (word(data), word(&out.join("ca.pem")));
    if !new_tokens {
        return format!(
            "Made a new certificate, and kept the tokens.\n\
             Restart the coordinator, and give {authority} to every agent and client."
        );
    }
    let any = if url.contains('[') { "'[::]'" } else { "0.0.0.0" };
    let url = word(url.as_ref());
    format!(
        "Made a certificate and three tokens. {} has the only copy of each token.

Start the coordinator, or restart it:
  coordinator serve --data {data} --listen {any}:{DEFAULT_PORT}
On each node, with copies of the two files:
  agent --coordinator {url} --ca-file {authority} --token-file {agent}
Submit; whoever has this token can run code on every node:
  coordinator submit --commit HEAD --wait --coordinator {url} --ca-file {authority} --token-file {submitter}
Open {url} in a browser that trusts {authority}. The password is in {reader}; any user name will do.",
        out.display()
    )
}

fn token_file(out: &Path, name: &str) -> PathBuf {
    out.join(format!("{name}.token"))
}

/// The default folder is inside the user's checkout.
fn create_out(out: &Path) -> Result<()> {
    if out.exists() { Ok(()) } else { create_private(&out.join(".gitignore"), "*\n") }
}

/// A path as a shell must be given it.
fn word(path: &Path) -> String {
    shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned()
}
