//! Checking many HIP kernels in one program.
//!
//! hiprtc spends most of its time on the headers and libraries that every program shares, so this is
//! several times quicker. Nothing compiled so is ever timed: a kernel's place in the code object
//! would depend on which others were chosen with it.

use std::{collections::BTreeSet, fmt::Write, fs, path::PathBuf};

use anyhow::{Result, ensure};

use super::{Compiler, Usage, write_whole};
use crate::gpu::{Launch, Source};

impl Compiler {
    /// Each kernel's entry point and usage. Figures are kept by the hash of the kernel's source.
    pub fn check_together(&self, launches: &[&Launch]) -> Result<Vec<(String, Usage)>> {
        let sources =
            launches.iter().map(|launch| self.source(launch)).collect::<Result<Vec<_>>>()?;
        let missing: Vec<_> = sources.iter().filter(|s| !self.usage_path(s).exists()).collect();
        if !missing.is_empty() {
            let usages = self.ask(program(&missing)?)?.usages;
            ensure!(usages.len() == missing.len(), "the program lost a kernel");
            for (source, usage) in missing.into_iter().zip(usages) {
                write_whole(&self.usage_path(source), &rmp_serde::to_vec(&usage)?)?;
            }
        }
        let figures = |source: Source| {
            let usage: Usage = rmp_serde::from_slice(&fs::read(self.usage_path(&source))?)?;
            Ok((source.entry.clone(), usage.with_dynamic(&source)))
        };
        sources.into_iter().map(figures).collect()
    }

    fn usage_path(&self, source: &Source) -> PathBuf {
        self.object_path(source).with_extension("usage")
    }
}

/// The sources, each in a namespace, with entry points renamed so that they sort in this order.
fn program(sources: &[&Source]) -> Result<String> {
    let (mut includes, mut body) = (BTreeSet::new(), String::new());
    for (index, Source { text, entry, .. }) in sources.iter().enumerate() {
        writeln!(body, "namespace part_{index} {{")?;
        for line in text.replace(&format!(" {entry}("), &format!(" kernel_{index:04}(")).lines() {
            match line.starts_with("#include") {
                true => drop(includes.insert(format!("{line}\n"))),
                false => writeln!(body, "{line}")?,
            }
        }
        writeln!(body, "}}")?;
    }
    Ok(String::from_iter(includes) + &body)
}
