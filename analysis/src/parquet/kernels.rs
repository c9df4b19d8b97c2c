//! `kernels.parquet`.

use polars::prelude::*;
use primfleet_model::{KernelRow, Resources};

use super::read::{damaged, text};
use crate::frame::{column, columns};

pub fn frame(rows: &[KernelRow]) -> PolarsResult<DataFrame> {
    let mut columns = vec![
        column("binary", rows, |row| row.binary.as_str()),
        column("arch", rows, |row| row.arch.as_str()),
        column("kernel", rows, |row| row.kernel.as_str()),
        column("short_name", rows, |row| row.short_name.as_str()),
        column("base_kernel", rows, |row| row.base_kernel.as_deref()),
        column("name_change", rows, |row| row.name_change.as_deref()),
        column("state", rows, |row| row.state.name()),
    ];
    columns.extend(side_columns("base", &Vec::from_iter(rows.iter().map(|row| row.base))));
    columns.extend(side_columns("head", &Vec::from_iter(rows.iter().map(|row| row.head))));
    columns.push(column("diff", rows, |row| row.diff.as_deref()));
    let mut sets = ListPrimitiveChunkedBuilder::<UInt32Type>::new(
        "kernel_sets".into(),
        rows.len(),
        rows.len(),
        DataType::UInt32,
    );
    rows.iter().for_each(|row| sets.append_slice(&row.kernel_sets));
    columns.push(sets.finish().into_column());
    DataFrame::new(rows.len(), columns)
}

fn side_columns(side: &str, rows: &[Option<Resources>]) -> [Column; 6] {
    let name = |resource: &str| format!("{side}_{resource}");
    [
        column(&name("registers"), rows, |it| it.map(|it| it.registers)),
        column(&name("shared_bytes"), rows, |it| it.map(|it| it.shared_bytes)),
        column(&name("scratch_bytes"), rows, |it| it.map(|it| it.scratch_bytes)),
        column(&name("spills"), rows, |it| it.and_then(|it| it.spills)),
        column(&name("code_bytes"), rows, |it| it.map(|it| it.code_bytes)),
        column(&name("occupancy"), rows, |it| it.and_then(|it| it.occupancy)),
    ]
}

pub(super) fn rows(frame: &DataFrame) -> PolarsResult<Vec<KernelRow>> {
    columns! { frame;
        str: binary, arch, kernel, short_name, base_kernel, name_change, state, diff;
        list: kernel_sets;
    }
    let sides = side(frame, "base")?.into_iter().zip(side(frame, "head")?);
    let stored = |(row, (base, head))| {
        let name = state.get(row).unwrap_or_default();
        let sets = kernel_sets
            .get_as_series(row)
            .ok_or_else(|| damaged("`kernel_sets` is null".into()))?;
        Ok(KernelRow {
            binary: text(binary.get(row)),
            arch: text(arch.get(row)),
            kernel: text(kernel.get(row)),
            short_name: text(short_name.get(row)),
            base_kernel: base_kernel.get(row).map(String::from),
            name_change: name_change.get(row).map(String::from),
            state: name.parse().map_err(|_| damaged(format!("unknown state `{name}`")))?,
            base,
            head,
            diff: diff.get(row).map(String::from),
            kernel_sets: sets.u32()?.iter().flatten().collect(),
        })
    };
    sides.enumerate().map(stored).collect()
}

fn side(frame: &DataFrame, side: &str) -> PolarsResult<Vec<Option<Resources>>> {
    let named = |resource: &str| frame.column(&format!("{side}_{resource}"));
    let (registers, spills) = (named("registers")?.u32()?, named("spills")?.u32()?);
    let (shared, scratch) = (named("shared_bytes")?.u64()?, named("scratch_bytes")?.u64()?);
    let (code, occupancy) = (named("code_bytes")?.u64()?, named("occupancy")?.f64()?);
    let resources = |row: usize| {
        Some(Resources {
            registers: registers.get(row)?,
            shared_bytes: shared.get(row)?,
            scratch_bytes: scratch.get(row)?,
            spills: spills.get(row),
            code_bytes: code.get(row)?,
            occupancy: occupancy.get(row),
        })
    };
    Ok((0..frame.height()).map(resources).collect())
}
