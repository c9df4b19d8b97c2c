//! A folder of folders, kept within a size by removing those unused for longest.

use std::{
    collections::HashMap,
    fs::{self, File},
    io,
    path::PathBuf,
    sync::{Arc, Mutex, Weak},
    time::SystemTime,
};

use walkdir::WalkDir;

pub struct Cache {
    folder: PathBuf,
    limit: u64,
    in_use: Mutex<HashMap<PathBuf, Weak<PathBuf>>>,
}

/// An entry's folder, which is not removed while this lives.
pub type Entry = Arc<PathBuf>;

impl Cache {
    pub fn open(folder: PathBuf, limit: u64) -> io::Result<Self> {
        fs::create_dir_all(&folder)?;
        Ok(Cache { folder, limit, in_use: Mutex::default() })
    }

    /// Makes the entry if need be, and marks it as the latest used.
    pub fn entry(&self, name: &str) -> io::Result<Entry> {
        let mut in_use = self.in_use.lock().expect("no holder panics");
        in_use.retain(|_, entry| entry.strong_count() > 0);
        let path = self.folder.join(name);
        fs::create_dir_all(&path)?;
        File::open(&path)?.set_modified(SystemTime::now())?;
        let entry =
            in_use.get(&path).and_then(Weak::upgrade).unwrap_or_else(|| path.clone().into());
        in_use.insert(path, Arc::downgrade(&entry));
        Ok(entry)
    }

    pub fn folders(&self) -> io::Result<Vec<PathBuf>> {
        fs::read_dir(&self.folder)?.map(|entry| Ok(entry?.path())).collect()
    }

    /// Brings the cache within its limit, as far as the entries in use allow.
    pub fn trim(&self) -> io::Result<()> {
        self.trim_to(self.limit)
    }

    pub fn trim_to(&self, limit: u64) -> io::Result<()> {
        let in_use = self.in_use.lock().expect("no holder panics");
        let mut entries = Vec::new();
        for path in self.folders()? {
            let files =
                WalkDir::new(&path).into_iter().filter_map(|file| file.ok()?.metadata().ok());
            let bytes: u64 = files.filter(|file| file.is_file()).map(|file| file.len()).sum();
            entries.push((path.metadata()?.modified()?, bytes, path));
        }
        entries.sort();
        let mut total: u64 = entries.iter().map(|(_, bytes, _)| bytes).sum();
        for (_, bytes, path) in entries {
            if total > limit && in_use.get(&path).is_none_or(|entry| entry.strong_count() == 0) {
                tracing::info!(bytes, "removing {} from the cache", path.display());
                super::remove(&path)?;
                total -= bytes;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_unused_go_first_and_those_in_use_stay() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::open(folder.path().into(), 300).unwrap();
        for name in ["held", "revisited", "old", "new"] {
            fs::write(cache.entry(name).unwrap().join("file"), [0; 100]).unwrap();
        }
        let _held = cache.entry("held").unwrap();
        for name in ["old", "new", "revisited"] {
            cache.entry(name).unwrap();
        }
        let left =
            || ["held", "revisited", "old", "new"].map(|name| folder.path().join(name).exists());
        cache.trim().unwrap();
        assert_eq!(left(), [true, true, false, true]);
        cache.trim_to(0).unwrap();
        assert_eq!(left(), [true, false, false, false]);
    }
}
