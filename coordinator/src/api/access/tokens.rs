//! Tokens, each kept as a small file that is named by its hash. Every request reads its own file,
//! so that a token works, or stops working, at once.

use std::{fs, io, path::PathBuf};

use anyhow::{Context, Result, ensure};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Right, create_private};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Holder {
    format: u32,
    pub name: String,
    pub right: Right,
    pub added: DateTime<Utc>,
}

/// The prefix lets a scanner for leaked secrets know it.
pub fn generate() -> String {
    format!("primfleet_{}", hex::encode(rand::random::<[u8; 32]>()))
}

/// A token has 256 random bits, so a quick hash with no salt is enough.
pub fn hash(token: &str) -> String {
    hex::encode(Sha256::digest(token))
}

pub struct Tokens(pub(super) PathBuf);

impl Tokens {
    pub fn holder(&self, token: &str) -> Result<Option<Holder>> {
        self.read(&hash(token))
    }

    /// Oldest first.
    pub fn holders(&self) -> Result<Vec<Holder>> {
        Ok(self.entries()?.into_iter().map(|(_, holder)| holder).collect())
    }

    /// Makes a token, and writes it to a new file: its only copy.
    pub fn add(&self, name: &str, right: Right, file: &std::path::Path) -> Result<()> {
        let plain = |c: char| c.is_ascii_alphanumeric() || "_-.@".contains(c);
        ensure!(
            name.len() <= 64 && name.starts_with(char::is_alphanumeric) && name.chars().all(plain),
            "a token's name is up to 64 letters, digits and `_-.@`, and begins with a letter or digit"
        );
        ensure!(
            self.holders()?.iter().all(|holder| holder.name != name),
            "there is already a token called `{name}`: revoke it, or choose another name"
        );
        let token = generate();
        create_private(file, &format!("{token}\n"))?;
        let holder = Holder { format: FORMAT, name: name.to_owned(), right, added: Utc::now() };
        create_private(&self.0.join(hash(&token)), &serde_json::to_string(&holder)?)
    }

    pub fn revoke(&self, name: &str) -> Result<()> {
        let mut entries = self.entries()?;
        entries.retain(|(_, holder)| holder.name == name);
        ensure!(!entries.is_empty(), "no token is called `{name}`: see `coordinator access list`");
        Ok(entries.iter().try_for_each(|(hash, _)| fs::remove_file(self.0.join(hash)))?)
    }

    fn entries(&self) -> Result<Vec<(String, Holder)>> {
        let listing = match fs::read_dir(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            listing => listing.with_context(|| format!("cannot read {}", self.0.display()))?,
        };
        let mut entries = Vec::new();
        for entry in listing {
            let hash = entry?.file_name().to_string_lossy().into_owned();
            entries.extend(self.read(&hash)?.map(|holder| (hash, holder)));
        }
        entries.sort_by_key(|(_, holder)| holder.added);
        Ok(entries)
    }

    fn read(&self, hash: &str) -> Result<Option<Holder>> {
        let path = self.0.join(hash);
        let read = || match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            bytes => {
                let holder: Holder = serde_json::from_slice(&bytes?)?;
                ensure!(holder.format <= FORMAT, "it is from a later release: upgrade primfleet");
                Ok(Some(holder))
            }
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }
}
