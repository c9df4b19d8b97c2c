//! Compares the kernels that a native runner says its cases launch.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use primfleet_model::{KernelRow, KernelState, Side, format::shortened};
use primfleet_proto::{CaseDescription, LaunchedKernel};

use super::{Compared, Comparison, Diffs, Located, finish, located, names::demangled};

const NAME_CHARS: usize = 200;

pub struct DescribedCase<'a> {
    pub binary: &'a str,
    pub base: &'a CaseDescription,
    pub head: &'a CaseDescription,
}

type Pair<'a> = (Option<&'a LaunchedKernel>, Option<&'a LaunchedKernel>);

/// `objects` has a folder of code objects for each side. Each case gets one of the `sets`.
pub fn compare_described(
    cases: &[DescribedCase],
    arch: &str,
    objects: &Path,
    diffs: Diffs,
) -> Comparison {
    let (mut compared, mut notes) = (Vec::<Compared>::new(), Vec::new());
    let (mut rows, mut first_cases) = (HashMap::new(), Vec::new());
    // Only the code objects of the cases whose kernels differ were made, so those cases go first.
    let mut order: Vec<(u32, &DescribedCase)> = (0..).zip(cases).collect();
    order.sort_by_key(|(_, case)| case.base.has_same_kernels_as(case.head));
    for (set, case) in order {
        for (base, head) in pairs(&case.base.kernels, &case.head.kernels) {
            let key = (case.binary, base.map(|it| &it.digest), head.map(|it| &it.digest));
            let row = *rows.entry(key).or_insert_with(|| {
                let row = KernelRow {
                    binary: case.binary.into(),
                    arch: arch.into(),
                    ..KernelRow::default()
                };
                compared.push(compare(row, (base, head), objects, &mut notes));
                first_cases.push(&case.head.case);
                compared.len() - 1
            });
            compared[row].row.kernel_sets.push(set);
        }
    }

    // Kernels that are made at run time often share a name, and differ by their cases.
    let mut seen = HashSet::new();
    let names = compared.iter().map(|it| it.row.kernel.clone());
    let shared: HashSet<String> = names.filter(|name| !seen.insert(name.clone())).collect();
    for (Compared { row, .. }, case) in compared.iter_mut().zip(first_cases) {
        row.short_name = shortened(&row.kernel, NAME_CHARS);
        if shared.contains(&row.kernel) {
            row.short_name += &format!(" [{}]", case.split_once('/').map_or(&**case, |it| it.1));
            row.kernel += &format!(" [{case}]");
        }
        row.kernel_sets.sort_unstable();
    }
    notes.truncate(1);
    let has_kernels =
        |case: &DescribedCase| !case.base.kernels.is_empty() && !case.head.kernels.is_empty();
    let sets = (0..).zip(cases).map(|(set, case)| has_kernels(case).then_some(set)).collect();
    Comparison { rows: finish(compared, diffs), sets, notes }
}

/// One case's kernels: by digest, then by name, and then by the order of their launches.
fn pairs<'a>(base: &'a [LaunchedKernel], head: &'a [LaunchedKernel]) -> Vec<Pair<'a>> {
    let mut left: Vec<&LaunchedKernel> = base.iter().collect();
    let mut pairs: Vec<Pair> = head.iter().map(|kernel| (None, Some(kernel))).collect();
    let steps: [fn(&LaunchedKernel, &LaunchedKernel) -> bool; 3] =
        [|a, b| a.digest == b.digest, |a, b| a.name == b.name, |_, _| true];
    for is_match in steps {
        for ((old, _), new) in pairs.iter_mut().zip(head).filter(|((old, _), _)| old.is_none()) {
            *old = left.iter().position(|it| is_match(it, new)).map(|at| left.remove(at));
        }
    }
    pairs.extend(left.into_iter().map(|kernel| (Some(kernel), None)));
    pairs
}

/// By their machine code if that is at hand, and otherwise by the runner's digests.
fn compare(
    row: KernelRow,
    (base, head): Pair,
    objects: &Path,
    notes: &mut Vec<String>,
) -> Compared {
    let name = |kernel: &LaunchedKernel| demangled(&kernel.name);
    let row = KernelRow {
        kernel: head.or(base).map(name).unwrap_or_default(),
        base_kernel: base.filter(|base| head.is_some_and(|it| it.name != base.name)).map(name),
        ..row
    };
    let [old, new] = [(Side::Base, base), (Side::Head, head)].map(|(side, kernel)| {
        let kernel = kernel.filter(|kernel| !kernel.object.is_empty())?;
        let read = read(kernel, &objects.join(side.name()));
        let note =
            |error| format!("The code object of `{}` cannot be read: {error:#}.", row.kernel);
        read.map_err(|error| notes.push(note(error))).ok()
    });
    if (old.is_some(), new.is_some()) == (base.is_some(), head.is_some()) {
        return Compared::of(row, old, new);
    }
    let state = match (base, head) {
        (Some(base), Some(head)) if base.digest == head.digest => KernelState::Same,
        (Some(_), Some(_)) => KernelState::Changed,
        (None, _) => KernelState::Added,
        (_, None) => KernelState::Removed,
    };
    Compared { row: KernelRow { state, ..row }, base: None, head: None }
}

fn read(kernel: &LaunchedKernel, folder: &Path) -> Result<Located> {
    let name = Path::new(&kernel.object);
    ensure!(name.file_name() == Some(name.as_os_str()), "`object` is not the name of a file");
    let found = located(&folder.join(name))?.into_iter().find(|it| it.kernel.symbol == kernel.name);
    let Located { path, kernel: found } = found.context("it has no kernel of that name")?;
    Ok(Located { path, kernel: found.launched_with(kernel.dynamic_shared_bytes) })
}
