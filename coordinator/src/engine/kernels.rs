//! Reads the kernels of an ended run's artifacts, and joins them to its cases.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    path::PathBuf,
};

use anyhow::{Context, Result};
use primfleet_analysis::model::RunData;
use primfleet_model::{KernelRow, Side, format::shortened};
use primfleet_proto::{
    Described,
    journal::{Fact, fact::Kind},
};
use primfleet_suites::{
    archive,
    binaries::{Comparison, DescribedCase, Diffs, compare_described, compare_folders},
};

use super::{
    artifacts::Artifacts,
    scheduler::{Run, run::ArchRun},
};

const MOST_NOTES: usize = 5;

pub struct KernelReader<'a> {
    artifacts: &'a Artifacts,
    /// Where they are unpacked. It is this reader's alone.
    scratch: PathBuf,
    /// By architecture and platform.
    descriptions: HashMap<(usize, usize), Described>,
    rows: Vec<KernelRow>,
    /// How many kernel sets have their numbers.
    sets: u32,
    notes: BTreeSet<String>,
}

impl<'a> KernelReader<'a> {
    pub fn new(artifacts: &'a Artifacts, scratch: PathBuf) -> KernelReader<'a> {
        let (descriptions, rows, notes) = Default::default();
        KernelReader { artifacts, scratch, descriptions, rows, sets: 0, notes }
    }

    /// For each fact of the run's journal.
    pub fn visit(&mut self, fact: &Fact) {
        if let Some(Kind::Described(it)) = &fact.kind {
            let place = (fact.target as usize, it.platform as usize);
            self.descriptions.insert(place, it.described.clone().unwrap_or_default());
        }
    }

    /// `data` has the run's cases platform by platform. What cannot be read becomes a note.
    pub fn add_to(mut self, data: &mut RunData, run: &Run) {
        let mut cases = data.cases.iter_mut();
        // Architectures whose builds are the same share their rows.
        let mut compared = HashMap::new();
        for (index, arch_run) in run.archs.iter().enumerate() {
            let is_shared =
                run.archs.iter().filter(|it| it.artifacts().eq(arch_run.artifacts())).count() > 1;
            let of_binaries: &HashMap<String, u32> = compared
                .entry(Vec::from_iter(arch_run.artifacts()))
                .or_insert_with(|| self.compare_artifacts(arch_run, is_shared));
            for platform in 0..arch_run.platforms.len() {
                let of_cases = self.compare_described(arch_run, (index, platform));
                for (number, case) in cases.by_ref().take(arch_run.cases.len()).enumerate() {
                    case.kernel_set =
                        of_cases.get(&number).or(of_binaries.get(&case.binary)).copied();
                }
            }
        }
        let _ = fs::remove_dir_all(&self.scratch);
        self.rows.sort_by_cached_key(KernelRow::rank);
        data.kernels = self.rows;
        data.info.notes.extend(self.notes.iter().take(MOST_NOTES).map(|note| shortened(note, 600)));
    }

    /// Returns each binary's kernel set.
    fn compare_artifacts(
        &mut self,
        arch_run: &ArchRun,
        for_all_archs: bool,
    ) -> HashMap<String, u32> {
        let [base, head] = Side::BOTH.map(|side| arch_run.artifact(side));
        let listed = arch_run.cases.iter().filter_map(|case| case.head.as_ref());
        let binaries = Vec::from_iter(BTreeSet::from_iter(listed.map(|case| &*case.binary)));
        if base.is_empty() || head.is_empty() || binaries.is_empty() {
            return HashMap::new();
        }
        let compared = self.empty_scratch().and_then(|()| {
            let folders = [self.unpacked(base)?, self.unpacked(head)?];
            let arch = if for_all_archs { None } else { Some(arch_run.arch.as_str()) };
            compare_folders(folders.each_ref().map(PathBuf::as_path), &binaries, arch, Diffs::With)
        });
        let sets = self.keep(&arch_run.arch, compared);
        binaries
            .into_iter()
            .zip(sets)
            .filter_map(|(name, set)| Some((name.to_owned(), set?)))
            .collect()
    }

    /// Returns the kernel set of each described case, by its index in the plan.
    fn compare_described(
        &mut self,
        arch_run: &ArchRun,
        place: (usize, usize),
    ) -> HashMap<usize, u32> {
        let Some(described) = self.descriptions.remove(&place) else { return HashMap::new() };
        let chosen = &arch_run.platforms[place.1].description.cases;
        let sides = described.base.iter().zip(&described.head);
        let cases = chosen.iter().zip(sides).map(|(&case, (base, head))| {
            let binary = arch_run.cases[case].head.as_ref().map_or("", |listed| &listed.binary);
            DescribedCase { binary, base, head }
        });
        let objects = self.empty_scratch().and_then(|()| match described.objects.as_str() {
            "" => Ok(self.scratch.clone()),
            hash => self.unpacked(hash),
        });
        let cases = Vec::from_iter(cases);
        let compare =
            |objects: PathBuf| compare_described(&cases, &arch_run.arch, &objects, Diffs::With);
        let sets = self.keep(&arch_run.arch, objects.map(compare));
        chosen.iter().zip(sets).filter_map(|(&case, set)| Some((case, set?))).collect()
    }

    /// Returns the comparison's sets, under numbers of their own in the run.
    fn keep(&mut self, arch: &str, compared: Result<Comparison>) -> Vec<Option<u32>> {
        let Comparison { mut rows, sets, notes } = compared.unwrap_or_else(|error| Comparison {
            notes: vec![format!("The kernels for {arch} cannot be read: {error:#}.")],
            ..Comparison::default()
        });
        let first = self.sets;
        rows.iter_mut().flat_map(|row| &mut row.kernel_sets).for_each(|set| *set += first);
        self.sets += sets.len() as u32;
        self.rows.extend(rows);
        self.notes.extend(notes);
        sets.into_iter().map(|set| Some(first + set?)).collect()
    }

    fn empty_scratch(&self) -> Result<()> {
        if self.scratch.exists() {
            fs::remove_dir_all(&self.scratch)?;
        }
        Ok(fs::create_dir_all(&self.scratch)?)
    }

    fn unpacked(&self, hash: &str) -> Result<PathBuf> {
        let (packed, folder) = (self.artifacts.path(hash)?, self.scratch.join(hash));
        if !folder.exists() {
            archive::unpack(&packed, &folder).with_context(|| format!("artifact {hash:.12}"))?;
        }
        Ok(folder)
    }
}
