//! Two sets of measurements as the sides of one run, though they were not made to be compared.

use std::collections::{BTreeSet, HashMap};

use primfleet_analysis::{
    model::{Pairing, Platform, RunData},
    unpaired,
};
use primfleet_model::{Renames, Side};
use primfleet_proto::ImportedFile;
use primfleet_suites::results::PER_ITEM;

use super::{UNKNOWN, run_of};

/// What `--base` or `--head` names.
pub enum Operand {
    Files(Vec<ImportedFile>),
    Run(Box<RunData>),
}

/// One side: the head of `data`.
struct Half {
    data: RunData,
    /// What the ids of its files begin with; empty for a stored run.
    prefixes: BTreeSet<String>,
}

/// Whatever is assumed in order to match the sides is told in the run's notes. Errors are the user's.
pub fn compare(base: Operand, head: Operand, renames: &Renames) -> Result<RunData, String> {
    let (mut base, mut head) = (Half::of(base, "base")?, Half::of(head, "head")?);
    let mut notes = [base.own_notes(), head.own_notes()].concat();
    notes.extend(match_platforms(&mut base, &mut head));
    notes.extend(match_names(&mut base, &mut head));
    let old_ids = follow_renames(&mut base.data, &head.data, renames);
    if base.is_files() != head.is_files() {
        let (files, run) = if base.is_files() { (&mut base, &head) } else { (&mut head, &base) };
        files.data.info.suite.clone_from(&run.data.info.suite);
    }
    to_time_per_call(&mut base.data, &head.data);
    to_time_per_call(&mut head.data, &base.data);
    notes.extend(match_methods(&mut base.data, &mut head.data));

    let mut data = unpaired(&base.data, &head.data).map_err(|error| error.to_string())?;
    for case in &mut data.cases {
        case.renamed_from = old_ids.get(&case.case).cloned();
    }
    if base.is_files() && head.is_files() {
        match (base.rounds(), head.rounds()) {
            (of_base, of_head) if of_base == of_head => data.info.pairing = Pairing::Files,
            (of_base, of_head) => notes.push(format!(
                "the files were not paired, because base has {of_base} and head {of_head}"
            )),
        }
    }
    if !data.cases.iter().any(|case| case.in_base && case.in_head) {
        notes.push("the sides have no case in common".into());
    }
    data.info.notes.splice(0..0, notes);
    Ok(data)
}

impl Half {
    fn of(operand: Operand, side: &str) -> Result<Half, String> {
        Ok(match operand {
            Operand::Files(files) => {
                let mut data = run_of(&files)?;
                data.info.run = side.to_owned();
                Half { data, prefixes: files.into_iter().map(|file| file.prefix).collect() }
            }
            Operand::Run(mut data) => {
                data.measurements.retain(|measurement| measurement.side == Side::Head);
                Half { data: *data, prefixes: BTreeSet::new() }
            }
        })
    }

    fn is_files(&self) -> bool {
        !self.prefixes.is_empty()
    }

    /// Whether it came from files, now or by import.
    fn is_outside(&self) -> bool {
        self.data.info.pairing != Pairing::Adaptive
    }

    /// A stored run's notes were told when it ended.
    fn own_notes(&self) -> Vec<String> {
        if self.is_files() { self.data.info.notes.clone() } else { Vec::new() }
    }

    fn rounds(&self) -> u32 {
        self.data.measurements.iter().map(|measurement| measurement.round + 1).max().unwrap_or(0)
    }

    fn platforms(&self) -> Vec<Platform> {
        self.data.info.platforms.iter().map(|info| info.platform.clone()).collect()
    }

    fn only_prefix(&self) -> Option<String> {
        self.prefixes.first().filter(|_| self.prefixes.len() == 1).cloned()
    }

    fn rename(&mut self, from: &str, to: &str) {
        for case in &mut self.data.cases {
            let name = case.case.strip_prefix(&format!("{from}/")).filter(|_| !from.is_empty());
            case.case = format!("{to}/{}", name.unwrap_or(&case.case));
        }
    }
}

/// A file says little or nothing of its device, and may spell the model in another way than an
/// agent does. So a side's one platform stands for the other side's one, or its one of that arch.
fn match_platforms(base: &mut Half, head: &mut Half) -> Option<String> {
    let (of_base, of_head) = (base.platforms(), head.platforms());
    if of_base.iter().any(|platform| of_head.contains(platform)) {
        return None;
    }
    let is_lone = |half: &Half| half.is_outside() && half.data.info.platforms.len() == 1;
    let (lone, theirs) = match (is_lone(base), is_lone(head)) {
        (true, true) if of_head[0].arch == UNKNOWN => (head, of_base),
        (true, _) => (base, of_head),
        (_, true) => (head, of_base),
        _ => return None,
    };
    let ours = &mut lone.data.info.platforms[0].platform;
    let mut fitting = theirs.iter().filter(|other| theirs.len() == 1 || other.arch == ours.arch);
    let other = fitting.next().filter(|_| fitting.next().is_none())?;
    let ours = std::mem::replace(ours, other.clone());

    let models_differ = !ours.model.is_empty() && !other.model.is_empty();
    (ours.arch != UNKNOWN && (ours.arch != other.arch || models_differ)).then(|| {
        let [ours, other] = [&ours, other].map(|it| format!("{} {}", it.arch, it.model));
        let (ours, other) = (ours.trim_end(), other.trim_end());
        format!("one side ran on {ours} and the other on {other}: a change may be the device's")
    })
}

/// `old_bench` against `new_bench`, or a CSV that names no algorithm against a JSON file.
fn match_names(base: &mut Half, head: &mut Half) -> Option<String> {
    let (of_base, of_head) = (base.only_prefix()?, head.only_prefix()?);
    let ids: BTreeSet<_> = base.data.cases.iter().map(|case| &case.case).collect();
    if of_base == of_head || head.data.cases.iter().any(|case| ids.contains(&case.case)) {
        return None;
    }
    let (renamed, from, to) =
        if of_head.is_empty() { (head, &of_head, &of_base) } else { (base, &of_base, &of_head) };
    renamed.rename(from, to);
    (!from.is_empty()).then(|| {
        format!("base is of `{from}` and head of `{to}`: their cases were matched by name")
    })
}

/// Gives base's cases the ids that they have at head. Returns the old id of each new one.
fn follow_renames(
    base: &mut RunData,
    head: &RunData,
    renames: &Renames,
) -> HashMap<String, String> {
    let [older, newer] = [&*base, head].map(|run| {
        Vec::from_iter(run.cases.iter().filter(|case| case.in_head).map(|case| case.case.as_str()))
    });
    let pairs = renames.pairs(&older, &newer).into_iter();
    let new_ids: HashMap<String, String> =
        pairs.map(|(new, old)| (old.into(), new.into())).collect();
    for case in &mut base.cases {
        if let Some(new) = new_ids.get(&case.case) {
            case.case.clone_from(new);
        }
    }
    new_ids.into_iter().map(|(old, new)| (new, old)).collect()
}

/// primbench's CSV has no item count, but the other side may have it.
fn to_time_per_call(data: &mut RunData, other: &RunData) {
    let per_call = other.measurements.iter().filter(|m| m.result.method != PER_ITEM);
    let counts: HashMap<_, _> =
        per_call.filter_map(|m| Some((&other.cases[m.case].case, m.result.items?))).collect();
    for measurement in data.measurements.iter_mut().filter(|m| m.result.method == PER_ITEM) {
        if let Some(&items) = counts.get(&data.cases[measurement.case].case) {
            measurement.samples_ns.iter_mut().for_each(|ns| *ns *= items);
            let result = measurement.result_mut();
            (result.items, result.bytes) = (Some(items), result.bytes.map(|bytes| bytes * items));
            result.method.clear();
        }
    }
}

/// Only native runners state a timing method, so it cannot be held against another harness.
fn match_methods(base: &mut RunData, head: &mut RunData) -> Option<String> {
    let is_native = |method: &str| !method.is_empty() && method != PER_ITEM;
    let states = |data: &RunData| data.measurements.iter().any(|m| is_native(&m.result.method));
    let is_timed = |data: &RunData| data.measurements.iter().any(|m| m.time_ns().is_some());
    if states(base) == states(head) || !is_timed(base) || !is_timed(head) {
        return None;
    }
    let all = base.measurements.iter_mut().chain(&mut head.measurements);
    all.filter(|m| is_native(&m.result.method)).for_each(|m| m.result_mut().method.clear());
    Some("different harnesses timed the sides: a change includes that of their methods".into())
}
