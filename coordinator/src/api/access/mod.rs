//! Who may do what: the certificate and tokens of a data directory, and the check of each request.

pub mod certificate;
mod guard;
mod rights;
pub mod tokens;

use std::{
    fs::{DirBuilder, File},
    io::Write,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
pub use guard::{Admission, Caller, Guard};
use primfleet_analysis::files;
pub use rights::Right;

/// The `access` folder of a data directory. While it exists, nothing is served without a token.
#[derive(Clone)]
pub struct Folder(PathBuf);

impl Folder {
    pub fn of(data: &Path) -> Folder {
        Folder(data.join(crate::engine::data_dir::ACCESS))
    }

    pub fn if_set_up(data: &Path) -> Result<Option<Folder>> {
        let folder = Folder::of(data);
        let exists = folder.0.try_exists();
        Ok(exists.with_context(|| format!("cannot read {}", folder.0.display()))?.then_some(folder))
    }

    pub fn authority(&self) -> PathBuf {
        self.0.join("ca.pem")
    }

    pub fn certificate(&self) -> PathBuf {
        self.0.join("server.pem")
    }

    pub fn key(&self) -> PathBuf {
        self.0.join("server.key")
    }

    /// Holds the host name by which other machines reach the coordinator.
    pub fn host(&self) -> PathBuf {
        self.0.join("host")
    }

    pub fn tokens(&self) -> tokens::Tokens {
        tokens::Tokens(self.0.join("tokens"))
    }
}

/// The files that lead `--local` to a running coordinator. Only their owner can read them.
pub struct OwnerFiles {
    pub url: PathBuf,
    /// New at each start.
    pub token: PathBuf,
}

impl OwnerFiles {
    pub fn of(data: &Path) -> Result<OwnerFiles> {
        let folder = Folder::if_set_up(data)?.map_or(data.to_owned(), |folder| folder.0);
        Ok(OwnerFiles { url: folder.join("local.url"), token: folder.join("local.token") })
    }

    pub fn write(&self, url: &str, token: &str) -> Result<()> {
        self.remove()?;
        create_private(&self.token, token)?;
        create_private(&self.url, url)
    }

    pub fn remove(&self) -> Result<()> {
        files::remove(&self.url)?;
        Ok(files::remove(&self.token)?)
    }
}

/// Creates a file, and any folders above it, for this user alone. It never replaces one.
pub fn create_private(path: &Path, text: &str) -> Result<()> {
    let create = || {
        DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
        file.write_all(text.as_bytes())?;
        file.sync_all()
    };
    create().with_context(|| format!("cannot create {}", path.display()))
}
